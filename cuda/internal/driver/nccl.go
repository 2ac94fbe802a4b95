package driver

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// NCCL is one communicator on one device. One goroutine at a time may use it.
type NCCL struct {
	context Context
	handle  uintptr
	id      NCCLID // here so that it is on the heap

	errorString, lastError, uniqueID, initRank, destroy, abort function
	broadcast, reduce, allReduce, allGather, reduceScatter     function
}

// NCCLID is ncclUniqueId.
type NCCLID = [128]byte

// NCCLOp is ncclRedOp_t.
type NCCLOp uintptr

// The values of nccl.h.
const (
	NCCLSum NCCLOp = iota
	NCCLProduct
	NCCLMax
	NCCLMin
)

var ncclLibrary = library{title: "NCCL", files: []string{"libnccl.so.2"}, advice: fmt.Sprintf(
	"install it from https://developer.nvidia.com/nccl or conda-forge's nccl, or set %s to the directory that has it", PathVariable)}

// LoadNCCL finds the library. The result is not connected yet.
func LoadNCCL(c Context) (*NCCL, error) {
	if runtime.GOOS != "linux" {
		return nil, errors.New("NVIDIA has NCCL only for Linux")
	}
	n := &NCCL{context: c}
	return n, ncclLibrary.load(map[string]*function{
		"ncclGetErrorString": &n.errorString, "ncclGetLastError": &n.lastError,
		"ncclGetUniqueId": &n.uniqueID, "ncclCommInitRank": &n.initRank, "ncclCommDestroy": &n.destroy, "ncclCommAbort": &n.abort,
		"ncclBroadcast": &n.broadcast, "ncclReduce": &n.reduce, "ncclAllReduce": &n.allReduce,
		"ncclAllGather": &n.allGather, "ncclReduceScatter": &n.reduceScatter,
	})
}

// do binds the context, from which NCCL learns the device. Its arguments are as for callHeap.
func (n *NCCL) do(f *function, args ...uintptr) error {
	if err := n.context.Bind(); err != nil {
		return err
	}
	defer n.context.Unbind()
	result := uintptr(uint32(f.callHeap(args...)))
	if result == 0 {
		return nil
	}
	text := goString(n.errorString.callHeap(result))
	if detail := goString(n.lastError.callHeap(n.handle)); detail != "" {
		text += ": " + detail
	}
	return fmt.Errorf("%s: %s", f.name, text)
}

// NewID returns the address of a listener that this process has started.
func (n *NCCL) NewID() (NCCLID, error) {
	err := n.do(&n.uniqueID, uintptr(unsafe.Pointer(&n.id)))
	return n.id, err
}

// Connect returns once all ranks have called it.
func (n *NCCL) Connect(id NCCLID, rank, size int) error {
	out := uintptr(unsafe.Pointer(&n.handle))
	// The id is passed by value. On arm64 that means the address of a copy.
	if runtime.GOARCH == "arm64" {
		n.id = id
		return n.do(&n.initRank, out, uintptr(size), uintptr(unsafe.Pointer(&n.id)), uintptr(rank))
	}
	// On amd64 it lies on the stack, which follows the six registers that the other arguments begin.
	args := []uintptr{out, uintptr(size), uintptr(rank), 0, 0, 0}
	for at := 0; at < len(id); at += 8 {
		args = append(args, uintptr(binary.LittleEndian.Uint64(id[at:])))
	}
	return n.do(&n.initRank, args...)
}

// Reduces reports whether NCCL has arithmetic for a type.
func (*NCCL) Reduces(t dtype.Type) bool {
	_, ok := ncclTypes.codes[t]
	return ok
}

// Transfer is what every collective takes. For a gather or a scatter, Count is that of one rank's part.
type Transfer struct {
	Stream   Stream
	Dst, Src uint64
	Type     dtype.Type
	Count    int
}

func (n *NCCL) queue(f *function, t Transfer, settings ...uintptr) error {
	args := append(make([]uintptr, 0, 8), uintptr(t.Src), uintptr(t.Dst), uintptr(t.Count), uintptr(ncclTypes.codes[t.Type]))
	return n.do(f, append(append(args, settings...), n.handle, uintptr(t.Stream))...)
}

// Broadcast queues ncclBroadcast.
func (n *NCCL) Broadcast(t Transfer, root int) error { return n.queue(&n.broadcast, t, uintptr(root)) }

// Reduce queues ncclReduce.
func (n *NCCL) Reduce(t Transfer, op NCCLOp, root int) error {
	return n.queue(&n.reduce, t, uintptr(op), uintptr(root))
}

// AllReduce queues ncclAllReduce.
func (n *NCCL) AllReduce(t Transfer, op NCCLOp) error { return n.queue(&n.allReduce, t, uintptr(op)) }

// AllGather queues ncclAllGather.
func (n *NCCL) AllGather(t Transfer) error { return n.queue(&n.allGather, t) }

// ReduceScatter queues ncclReduceScatter.
func (n *NCCL) ReduceScatter(t Transfer, op NCCLOp) error {
	return n.queue(&n.reduceScatter, t, uintptr(op))
}

// Destroy may wait for the other ranks to call it.
func (n *NCCL) Destroy() error {
	handle := n.handle
	n.handle = 0
	return n.do(&n.destroy, handle)
}

// Abort ends the collectives that are queued, and the communicator. Another goroutine may be waiting for their stream.
func (n *NCCL) Abort() error {
	if err := n.context.Bind(); err != nil {
		return err
	}
	defer n.context.Unbind()
	if result := uint32(n.abort.call(n.handle)); result != 0 { // do would ask the freed communicator for details
		return fmt.Errorf("%s: %s", n.abort.name, goString(n.errorString.call(uintptr(result))))
	}
	return nil
}
