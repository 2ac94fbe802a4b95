package mpi

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"slices"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/signals"
	"github.com/reef-ml/reef/nn/dist/internal/launcher"
)

// engine is the collective.Engine of MPI_COMM_WORLD.
type engine struct {
	*library
	rank, size int
	finalize   chan chan error
	limit      time.Duration
	timedOut   error // after which a collective is pending, and MPI takes no more

	// What calls point at lies here, on the heap, so that they allocate nothing.
	args    [9]uintptr
	request uintptr
	done    int32
	wide    []int32
}

// start loads and initializes MPI on a thread that stays, since the same one must finalize it.
func start(job launcher.Job, limit time.Duration) (*engine, error) {
	l, err := load(job)
	if err != nil {
		return nil, err
	}
	e, ready := &engine{library: l, limit: limit, finalize: make(chan chan error)}, make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // a thread that ended would run destructors of the unloaded library
		ready <- e.initialize()
		result := <-e.finalize
		result <- l.finish()
	}()
	return e, <-ready
}

func (e *engine) initialize() error {
	var threads, rank, size int32
	if err := e.call("MPI_Init_thread", 0, 0, threadSerialized, uintptr(unsafe.Pointer(&threads))); err != nil {
		return err
	}
	if threads < threadSerialized {
		return fmt.Errorf("%s lacks MPI_THREAD_SERIALIZED, which goroutines need", e.path)
	}
	world := e.handles[commWorld]
	err := cmp.Or(
		e.call("MPI_Comm_set_errhandler", world, e.handles[errorsReturn]),
		e.call("MPI_Comm_rank", world, uintptr(unsafe.Pointer(&rank))),
		e.call("MPI_Comm_size", world, uintptr(unsafe.Pointer(&size))),
	)
	e.rank, e.size = int(rank), int(size)
	return err
}

func (*engine) Name() string     { return "MPI" }
func (*engine) Space() mem.Space { return nil }

func (*engine) Reduces(t dtype.Type) bool {
	_, ok := types[t]
	return ok
}

// Close leaves MPI_Finalize out of a job that has failed. The launcher then ends the other ranks along with this one.
func (e *engine) Close(together bool) (err error) {
	if !together {
		return nil
	}
	result := make(chan error)
	signals.Restoring(func() {
		e.finalize <- result
		err = <-result
	})
	return err
}

// pieceBytes keeps counts, and the sizes that libraries compute from them, within C's int.
const pieceBytes = 1 << 30

func (e *engine) Run(r collective.Request, dst, src mem.Ref) error {
	if e.timedOut != nil {
		return e.timedOut
	}
	run, sentSize := (*engine).runPiece, r.Type.Size()
	if sentSize < dtype.Int32.Size() && r.Kind != collective.Broadcast && r.Kind != collective.AllGather {
		run, sentSize = (*engine).runWidened, dtype.Int32.Size()
	}
	if r.Kind == collective.AllGather || r.Kind == collective.ReduceScatter {
		if r.Count > math.MaxInt32 {
			return fmt.Errorf("MPI counts at most %d items in the part of a rank, but this one has %d", math.MaxInt32, r.Count)
		}
		return run(e, r, dst.Host, src.Host)
	}
	size := r.Type.Size()
	for at, end := 0, r.Count*size; at < end; at += r.Count * size {
		r.Count = min(pieceBytes/sentSize, (end-at)/size)
		if err := run(e, r, dst.Add(at).Host, src.Add(at).Host); err != nil {
			return err
		}
	}
	return nil
}

// runWidened reduces narrow integers as Int32. MPICH 4.0 compares bytes as if they had a sign, and
// Open MPI 4.1 saturates sums of 8 and 16 bits where it uses vector instructions, and wraps them elsewhere.
func (e *engine) runWidened(r collective.Request, dst, src unsafe.Pointer) error {
	narrow, sent := r.Type, r.Count
	if r.Type = dtype.Int32; r.Kind == collective.ReduceScatter {
		sent *= e.size
	}
	if err := mem.Afford((sent + r.Count) * r.Type.Size()); err != nil {
		return err
	}
	e.wide = make([]int32, sent+r.Count)
	defer func() { e.wide = nil }()
	from, to := kernel.Pointer(e.wide), kernel.Pointer(e.wide[sent:])
	kernel.Cast(r.Type, narrow)(&kernel.Args{Dst: from, N: sent, Src: [3]kernel.Operand{{Ptr: src, Mask: kernel.Varying}}})
	if err := e.runPiece(r, to, from); err != nil || r.Kind == collective.Reduce && e.rank != r.Root {
		return err
	}
	kernel.Cast(narrow, r.Type)(&kernel.Args{Dst: dst, N: r.Count, Src: [3]kernel.Operand{{Ptr: to, Mask: kernel.Varying}}})
	return nil
}

// patientBytes is the size up to which a collective is mostly a wait for the slowest
// rank. MPI would spin through that, and keep the core from a rank that shares it.
const patientBytes = 4 << 10

func (e *engine) runPiece(r collective.Request, dst, src unsafe.Pointer) error {
	if r.Kind == collective.Reduce && e.rank == r.Root {
		// MPICH 4.0 crashes on MPI_IN_PLACE at a root other than 0.
		src = kernel.Pointer(slices.Clone(kernel.Slice[byte](src, r.Count*r.Type.Size())))
	}
	defer runtime.KeepAlive(dst)
	defer runtime.KeepAlive(src)
	to, from := uintptr(dst), uintptr(src)
	count, t, op, root := uintptr(r.Count), e.handles[types[r.Type]], e.handles[ops[r.Op]], uintptr(r.Root)
	if r.Kind == collective.Reduce && e.rank != r.Root {
		to = 0
	} else if to == from {
		from = e.inPlace
	}
	args := e.args[:0]
	switch r.Kind {
	case collective.Broadcast:
		args = append(args, to, count, t, root)
	case collective.Reduce:
		args = append(args, from, to, count, t, op, root)
	case collective.AllGather:
		args = append(args, from, count, t, to, count, t)
	default:
		args = append(args, from, to, count, t, op)
	}
	if args = append(args, e.handles[commWorld]); r.Count*r.Type.Size() > patientBytes {
		return e.block(collectives[r.Kind][0], args, dst, src)
	}
	if err := e.callHeap(collectives[r.Kind][1], append(args, uintptr(unsafe.Pointer(&e.request)))); err != nil {
		return err
	}
	return e.wait(r.Untimed)
}
