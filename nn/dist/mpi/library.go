package mpi

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
)

const libraryVariable = "REEF_MPI_LIBRARY"

// handle is a predefined object of mpi.h: in MPICH a number, and in Open MPI the address of a symbol.
type handle struct {
	mpich   uintptr
	openMPI string
}

var (
	commWorld    = handle{0x44000000, "ompi_mpi_comm_world"}
	errorsReturn = handle{0x54000001, "ompi_mpi_errors_return"}

	ops = map[collective.Op]handle{
		collective.Max:     {0x58000001, "ompi_mpi_op_max"},
		collective.Min:     {0x58000002, "ompi_mpi_op_min"},
		collective.Sum:     {0x58000003, "ompi_mpi_op_sum"},
		collective.Product: {0x58000004, "ompi_mpi_op_prod"},
	}
	types = map[dtype.Type]handle{
		dtype.Uint8:   {0x4c00013b, "ompi_mpi_uint8_t"},
		dtype.Int8:    {0x4c000137, "ompi_mpi_int8_t"},
		dtype.Int16:   {0x4c000238, "ompi_mpi_int16_t"},
		dtype.Int32:   {0x4c000439, "ompi_mpi_int32_t"},
		dtype.Int64:   {0x4c00083a, "ompi_mpi_int64_t"},
		dtype.Float32: {0x4c00040a, "ompi_mpi_float"},
		dtype.Float64: {0x4c00080b, "ompi_mpi_double"},
	}
	// collectives has the blocking and the nonblocking function of each kind.
	collectives = map[collective.Kind][2]string{
		collective.Broadcast:     {"MPI_Bcast", "MPI_Ibcast"},
		collective.Reduce:        {"MPI_Reduce", "MPI_Ireduce"},
		collective.AllReduce:     {"MPI_Allreduce", "MPI_Iallreduce"},
		collective.AllGather:     {"MPI_Allgather", "MPI_Iallgather"},
		collective.ReduceScatter: {"MPI_Reduce_scatter_block", "MPI_Ireduce_scatter_block"},
	}
	otherFunctions = []string{
		"MPI_Init_thread", "MPI_Finalize", "MPI_Comm_rank", "MPI_Comm_size", "MPI_Comm_set_errhandler", "MPI_Error_string", "MPI_Test",
		"MPI_Isend", "MPI_Iprobe",
	}
)

// Constants that are the same in both.
const (
	threadSerialized = 2
	maxErrorString   = 512 // MPICH's, which is the larger
)

// library is a loaded MPI.
type library struct {
	path      string
	opened    uintptr
	isOpenMPI bool
	functions map[string]uintptr
	handles   map[handle]uintptr
	// MPI_IN_PLACE and MPI_STATUS_IGNORE.
	inPlace, ignoreStatus uintptr
	anySource             int
}

func load(job launcher.Job) (*library, error) {
	files, install := []string{"libmpich.so.12", "libmpi.so.12"}, "MPICH"
	if job.MPI == launcher.PMIx {
		files, install = []string{"libmpi.so.40"}, "Open MPI"
	}
	if path := os.Getenv(libraryVariable); path != "" {
		files = []string{path}
	}
	// UCX, which both may use, would take over the signals by which Go panics on a nil pointer.
	if err := cmp.Or(os.Setenv("UCX_ERROR_SIGNALS", ""), os.Setenv("UCX_DEBUG_SIGNO", "0")); err != nil {
		return nil, err
	}
	var failures error
	for _, file := range files {
		opened, err := openLibrary(file)
		if err == nil {
			return bind(file, opened)
		}
		failures = errors.Join(failures, err)
	}
	return nil, fmt.Errorf("the program was started by %s, but no library loads; install %s, or set %s to its file: %w",
		job.Launcher, install, libraryVariable, failures)
}

func bind(path string, opened uintptr) (l *library, err error) {
	l = &library{path: path, opened: opened, functions: map[string]uintptr{}, handles: map[handle]uintptr{}, inPlace: ^uintptr(0), ignoreStatus: 1, anySource: -2}
	find := func(name string) uintptr {
		address, missing := findSymbol(opened, name)
		if missing != nil && err == nil {
			err = fmt.Errorf("%s is not a library of MPI 3 or later, since it lacks %s", path, name)
		}
		return address
	}
	for _, name := range otherFunctions {
		l.functions[name] = find(name)
	}
	for _, pair := range collectives {
		l.functions[pair[0]], l.functions[pair[1]] = find(pair[0]), find(pair[1])
	}
	resolve := func(h handle) { l.handles[h] = h.mpich }
	if _, notOpenMPI := findSymbol(opened, commWorld.openMPI); notOpenMPI == nil {
		resolve = func(h handle) { l.handles[h] = find(h.openMPI) }
		l.isOpenMPI, l.inPlace, l.ignoreStatus, l.anySource = true, 1, 0, -1
	}
	resolve(commWorld)
	resolve(errorsReturn)
	for _, h := range ops {
		resolve(h)
	}
	for _, h := range types {
		resolve(h)
	}
	return l, err
}

// finish ends MPI. Recent MPICH takes leave of its launcher only in a handler for C's exit,
// which Go never calls, and the launcher then kills the other ranks. Unloading runs that handler.
func (l *library) finish() error {
	if err := l.call("MPI_Finalize"); err != nil || l.isOpenMPI {
		return err
	}
	return closeLibrary(l.opened)
}

// call runs a function. A pointer must be converted to uintptr in the argument list itself.
//
//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) error { return l.callHeap(name, args) }

// callHeap takes only pointers into the heap, which the caller keeps alive.
func (l *library) callHeap(name string, args []uintptr) error {
	if code := int32(callC(l.functions[name], args)); code != 0 {
		return l.failure(name, code)
	}
	return nil
}

func (l *library) failure(name string, code int32) error {
	var text [maxErrorString + 1]byte
	var length int32
	if name == "MPI_Error_string" || l.call("MPI_Error_string", uintptr(code), uintptr(unsafe.Pointer(&text)), uintptr(unsafe.Pointer(&length))) != nil {
		return fmt.Errorf("%s: error %d", name, code)
	}
	return fmt.Errorf("%s: %s", name, text[:bytes.IndexByte(text[:], 0)])
}
