// Package driver binds NVIDIA's driver, NVRTC, cuBLAS and cuDNN, which it loads at run time.
package driver

import (
	"errors"
	"time"
	"unsafe"
)

// Handles to the driver's objects.
type (
	// Stream is a queue of work.
	Stream uintptr
	// Event marks a point in a Stream.
	Event uintptr
	// Module is loaded code.
	Module uintptr
	// Function is a kernel of a Module.
	Function uintptr
	// Graph is captured work.
	Graph uintptr
	// Node is one launch of a Graph.
	Node uintptr
	// Replay is a Graph that is ready to launch.
	Replay uintptr
)

// ErrOutOfMemory is matched by the error of a call that found the device full.
var ErrOutOfMemory = errors.New("out of memory")

// Properties describes a device.
type Properties struct {
	Name            string
	Arch            int // the compute capability, such as 90 for 9.0
	Multiprocessors int
	Memory          int // bytes
	DriverVersion   int // the newest CUDA that the driver supports, such as 13000 for 13.0
	// CooperativeBytes is the most shared memory of a block whose Launch Cooperates, or zero if none can.
	CooperativeBytes int
}

// Launch is a kernel with its arguments, which are read when it is passed to the driver.
type Launch struct {
	Function        Function
	Blocks, Threads int
	Cluster         int // blocks, if above one
	SharedBytes     int
	Args            []unsafe.Pointer
	TakesStructs    bool // whether any argument has other than eight bytes
	// Follows says that the kernel waits by itself for the one before, so it may start early.
	Follows bool
	// Cooperates says that its blocks wait for each other. They then all run at once, and never early, or the launch fails.
	Cooperates bool
}

// Context is all that Reef needs of the driver for one device. Any goroutine may
// call any method, and many at once.
type Context interface {
	Properties() Properties
	// Bind makes the context current for another library, until the goroutine calls Unbind.
	Bind() error
	Unbind()

	Memory
	Queues
	Code
	Graphs
}

// Memory allocates and moves bytes.
type Memory interface {
	Alloc(bytes int) (uint64, error)
	Free(address uint64) error
	// AllocPinned returns host memory, never to be freed, and its address on the device.
	AllocPinned(bytes int) ([]byte, uint64, error)
	Zero(s Stream, dst uint64, bytes int) error
	// Upload reads src later if that is pinned, and before it returns if not.
	Upload(s Stream, dst uint64, src []byte) error
	// Download waits for the stream.
	Download(s Stream, dst []byte, src uint64) error
	// Copy may read the memory of a peer.
	Copy(s Stream, dst, src uint64, bytes int) error
	// EnablePeer lets this device use another's memory, and fails if it cannot.
	EnablePeer(other Context) error
}

// Queues orders work.
type Queues interface {
	NewStream() (Stream, error)
	Synchronize(s Stream) error
	IsIdle(s Stream) (bool, error)
	NewEvent() (Event, error)
	// NewTimer returns an event that Elapsed takes.
	NewTimer() (Event, error)
	Elapsed(from, to Event) (time.Duration, error)
	DestroyEvent(e Event) error
	Record(e Event, s Stream) error
	Wait(e Event) error
	// Follow makes the stream's later work wait for the event's latest Record.
	Follow(s Stream, e Event) error
}

// Code loads and launches kernels.
type Code interface {
	Load(image []byte) (Module, error)
	Unload(m Module) error
	// Function takes the dynamic shared memory of its launches.
	Function(m Module, name string, sharedBytes int) (Function, error)
	Launch(s Stream, l *Launch) error
}

// Graphs captures and replays launches. Changes to a Replay do not affect launches made before.
type Graphs interface {
	BeginCapture(s Stream) error
	// CaptureRecord makes each launch of the Graph record the event.
	CaptureRecord(e Event, s Stream) error
	// LastNode returns the node of the launch that was just captured.
	LastNode(s Stream) (Node, error)
	EndCapture(s Stream) (Graph, error)
	DestroyGraph(g Graph) error
	Instantiate(g Graph) (Replay, error)
	// SetLaunch takes a node of the Graph that r was instantiated from.
	SetLaunch(r Replay, n Node, l *Launch) error
	// Update gives r the arguments of g, and reports false if g differs in more than these.
	Update(r Replay, g Graph) (bool, error)
	LaunchReplay(s Stream, r Replay) error
	DestroyReplay(r Replay) error
}
