package driver

import (
	"errors"
	"runtime"
	"time"
	"unsafe"
)

// context is the Context that calls the driver's library directly. The driver keeps
// the current context per thread, and goroutines move, so every call binds it anew.
type context struct {
	handle     uintptr
	properties Properties
}

func (c *context) Properties() Properties { return c.properties }

func (c *context) Bind() error {
	runtime.LockOSThread()
	err := check(&cu.setCurrent, cu.setCurrent.callHeap(c.handle))
	if err != nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (c *context) Unbind() { runtime.UnlockOSThread() }

// do and doHeap treat pointers as function's call and callHeap do.
//
//go:uintptrescapes
func (c *context) do(f *function, args ...uintptr) error { return c.doHeap(f, args...) }

func (c *context) doHeap(f *function, args ...uintptr) error {
	if err := c.Bind(); err != nil {
		return err
	}
	defer c.Unbind()
	return check(f, f.callHeap(args...))
}

func (c *context) Alloc(bytes int) (address uint64, err error) {
	err = c.do(&cu.alloc, uintptr(unsafe.Pointer(&address)), uintptr(bytes))
	return address, err
}

func (c *context) Free(address uint64) error { return c.doHeap(&cu.free, uintptr(address)) }

func (c *context) AllocPinned(bytes int) (host []byte, address uint64, err error) {
	var p *byte
	if err := c.do(&cu.hostAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes), hostAllocPortable|hostAllocDeviceMap); err != nil {
		return nil, 0, err
	}
	err = c.do(&cu.hostAddress, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(p)), 0)
	return unsafe.Slice(p, bytes), address, err
}

func (c *context) Zero(s Stream, dst uint64, bytes int) error {
	return c.doHeap(&cu.memset, uintptr(dst), 0, uintptr(bytes), uintptr(s))
}

// The slices and structs below are on the heap, because they came through an interface.

func (c *context) Upload(s Stream, dst uint64, src []byte) error {
	defer runtime.KeepAlive(&src[0])
	return c.doHeap(&cu.upload, uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), uintptr(s))
}

func (c *context) Download(s Stream, dst []byte, src uint64) error {
	defer runtime.KeepAlive(&dst[0])
	if err := c.doHeap(&cu.download, uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)), uintptr(s)); err != nil {
		return err
	}
	return c.Synchronize(s)
}

func (c *context) Copy(s Stream, dst, src uint64, bytes int) error {
	return c.doHeap(&cu.copy, uintptr(dst), uintptr(src), uintptr(bytes), uintptr(s))
}

func (c *context) EnablePeer(other Context) error {
	peer, ok := other.(*context)
	if !ok {
		return errOtherDriver
	}
	return unlessEnabled(c.doHeap(&cu.enablePeer, peer.handle, 0))
}

var errOtherDriver = errors.New("the other device has another driver")

func unlessEnabled(err error) error {
	if hasCode(err, errorPeerEnabled) { // by another library
		return nil
	}
	return err
}

func (c *context) NewStream() (s Stream, err error) {
	err = c.do(&cu.streamCreate, uintptr(unsafe.Pointer(&s)), streamNonBlocking)
	return s, err
}

func (c *context) Synchronize(s Stream) error { return c.doHeap(&cu.streamSync, uintptr(s)) }

func (c *context) IsIdle(s Stream) (bool, error) {
	if err := c.Bind(); err != nil {
		return false, err
	}
	defer c.Unbind()
	result := cu.streamQuery.callHeap(uintptr(s))
	if uint32(result) == errorNotReady {
		return false, nil
	}
	return uint32(result) == 0, check(&cu.streamQuery, result)
}

func (c *context) NewEvent() (e Event, err error) {
	err = c.do(&cu.eventCreate, uintptr(unsafe.Pointer(&e)), eventDisableTiming)
	return e, err
}

func (c *context) NewTimer() (e Event, err error) {
	err = c.do(&cu.eventCreate, uintptr(unsafe.Pointer(&e)), 0)
	return e, err
}

func (c *context) Elapsed(from, to Event) (time.Duration, error) {
	var milliseconds float32
	err := c.do(&cu.eventElapsed, uintptr(unsafe.Pointer(&milliseconds)), uintptr(from), uintptr(to))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}

func (c *context) DestroyEvent(e Event) error { return c.doHeap(&cu.eventDestroy, uintptr(e)) }

func (c *context) Record(e Event, s Stream) error {
	return c.doHeap(&cu.eventRecord, uintptr(e), uintptr(s))
}

func (c *context) Wait(e Event) error { return c.doHeap(&cu.eventSync, uintptr(e)) }

func (c *context) Follow(s Stream, e Event) error {
	return c.doHeap(&cu.streamWait, uintptr(s), uintptr(e), 0)
}

func (c *context) Load(image []byte) (m Module, err error) {
	err = c.do(&cu.load, uintptr(unsafe.Pointer(&m)), uintptr(unsafe.Pointer(&image[0])))
	return m, err
}

func (c *context) Unload(m Module) error { return c.doHeap(&cu.unload, uintptr(m)) }

func (c *context) Function(m Module, name string, sharedBytes int) (f Function, err error) {
	err = c.do(&cu.function, uintptr(unsafe.Pointer(&f)), uintptr(m), uintptr(unsafe.Pointer(cString(name))))
	if err == nil && sharedBytes > 0 {
		err = c.doHeap(&cu.setAttribute, uintptr(f), functionMaxDynamicShared, uintptr(sharedBytes))
	}
	return f, err
}

func (c *context) Launch(s Stream, l *Launch) error {
	defer runtime.KeepAlive(l)
	f := frames.Get().(*frame)
	defer frames.Put(f)
	f.launch = launchConfig{grid: [3]uint32{uint32(l.Blocks), 1, 1}, block: [3]uint32{uint32(l.Threads), 1, 1}, sharedBytes: uint32(l.SharedBytes), stream: s}
	attributes := f.attributes[:0]
	if l.Cluster > 1 {
		attributes = append(attributes, launchAttribute{launchClusterDimension, [8]uint64{1<<32 | uint64(l.Cluster), 1}}) // x, y and z
	}
	if l.Cooperates {
		attributes = append(attributes, cooperates)
	} else if l.Follows && c.properties.Arch >= 90 && c.properties.DriverVersion >= 12030 { // since when a graph keeps the overlap
		attributes = append(attributes, startsEarly)
	}
	f.launch.attributes, f.launch.count = &f.attributes[0], uint32(len(attributes))
	return c.doHeap(&cu.launch, uintptr(unsafe.Pointer(&f.launch)), uintptr(l.Function), uintptr(unsafe.Pointer(unsafe.SliceData(l.Args))), 0)
}

// A relaxed capture is not tied to a thread, and forbids other threads nothing.
func (c *context) BeginCapture(s Stream) error {
	return c.doHeap(&cu.beginCapture, uintptr(s), captureModeRelaxed)
}

func (c *context) CaptureRecord(e Event, s Stream) error {
	return c.doHeap(&cu.eventRecordFlags, uintptr(e), uintptr(s), eventRecordExternal)
}

func (c *context) LastNode(s Stream) (Node, error) {
	var status int32
	var nodes *Node
	var count uintptr
	if err := c.do(&cu.captureInfo, uintptr(s), uintptr(unsafe.Pointer(&status)), 0, 0,
		uintptr(unsafe.Pointer(&nodes)), uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, err
	}
	if count != 1 {
		return 0, errors.New("the capture does not end in one launch")
	}
	return *nodes, nil
}

func (c *context) EndCapture(s Stream) (g Graph, err error) {
	err = c.do(&cu.endCapture, uintptr(s), uintptr(unsafe.Pointer(&g)))
	return g, err
}

func (c *context) DestroyGraph(g Graph) error { return c.doHeap(&cu.graphDestroy, uintptr(g)) }

func (c *context) Instantiate(g Graph) (r Replay, err error) {
	err = c.do(&cu.instantiate, uintptr(unsafe.Pointer(&r)), uintptr(g), 0)
	return r, err
}

func (c *context) SetLaunch(r Replay, n Node, l *Launch) error {
	f := frames.Get().(*frame)
	f.node = kernelNodeParams{
		function: l.Function, grid: [3]uint32{uint32(l.Blocks), 1, 1}, block: [3]uint32{uint32(l.Threads), 1, 1},
		sharedBytes: uint32(l.SharedBytes), args: unsafe.SliceData(l.Args),
	}
	err := c.doHeap(&cu.setParams, uintptr(r), uintptr(n), uintptr(unsafe.Pointer(&f.node)))
	f.node.args = nil
	frames.Put(f)
	return err
}

func (c *context) Update(r Replay, g Graph) (bool, error) {
	var info [3]uintptr // CUgraphExecUpdateResultInfo
	err := c.do(&cu.update, uintptr(r), uintptr(g), uintptr(unsafe.Pointer(&info)))
	if hasCode(err, errorGraphUpdate) {
		return false, nil
	}
	return err == nil, err
}

func (c *context) LaunchReplay(s Stream, r Replay) error {
	return c.doHeap(&cu.graphLaunch, uintptr(r), uintptr(s))
}

func (c *context) DestroyReplay(r Replay) error { return c.doHeap(&cu.execDestroy, uintptr(r)) }
