//go:build gorgoniacu

package driver

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"unsafe"

	gorgonia "gorgonia.org/cu"
)

// cuContext is the Context that goes through gorgonia.org/cu. That has no stream capture
// and no pinned memory, so these, and the events that serve them, are the embedded one's.
type cuContext struct {
	*context
	primary gorgonia.CUContext
}

func bind(c *context, ordinal int) (Context, error) {
	device, err := gorgonia.GetDevice(ordinal)
	if err != nil {
		return nil, translate("cu.GetDevice", err)
	}
	primary, err := device.RetainPrimaryCtx()
	if err != nil {
		return nil, translate("cu.Device.RetainPrimaryCtx", err)
	}
	return &cuContext{c, primary}, nil
}

// translate gives an error of cu, whose type is a private integer, the text and meaning of the driver's own.
func translate(function string, err error) error {
	if code := reflect.ValueOf(err); code.CanInt() {
		return &callError{function, uint32(code.Int())}
	}
	return err
}

// as converts between a handle and cu's struct around it, which cu offers no way to do.
func as[To, From any](handle From) To { return *(*To)(unsafe.Pointer(&handle)) }

func (c *cuContext) Bind() error {
	runtime.LockOSThread()
	err := gorgonia.SetCurrentContext(c.primary)
	if err != nil {
		runtime.UnlockOSThread()
	}
	return translate("cu.SetCurrentContext", err)
}

func (c *cuContext) bound(function string, call func() error) error {
	if err := c.Bind(); err != nil {
		return err
	}
	defer c.Unbind()
	return translate(function, call())
}

func (c *cuContext) Alloc(bytes int) (address uint64, err error) {
	err = c.bound("cu.MemAlloc", func() error {
		p, err := gorgonia.MemAlloc(int64(bytes))
		address = uint64(p)
		return err
	})
	return address, err
}

func (c *cuContext) Free(address uint64) error {
	return c.bound("cu.MemFree", func() error { return gorgonia.MemFree(gorgonia.DevicePtr(address)) })
}

func (c *cuContext) Zero(s Stream, dst uint64, bytes int) error {
	return c.bound("cu.MemsetD8Async", func() error {
		return gorgonia.MemsetD8Async(gorgonia.DevicePtr(dst), 0, int64(bytes), as[gorgonia.Stream](s))
	})
}

func (c *cuContext) Upload(s Stream, dst uint64, src []byte) error {
	return c.bound("cu.MemcpyHtoDAsync", func() error {
		return gorgonia.MemcpyHtoDAsync(gorgonia.DevicePtr(dst), unsafe.Pointer(&src[0]), int64(len(src)), as[gorgonia.Stream](s))
	})
}

// Download goes through a buffer, since dst may be part of a struct with pointers, which cgo refuses.
func (c *cuContext) Download(s Stream, dst []byte, src uint64) error {
	buffer := make([]byte, min(len(dst), 4<<20))
	for done := 0; done < len(dst); done += copy(dst[done:], buffer) {
		if err := c.bound("cu.MemcpyDtoHAsync", func() error {
			from, bytes := gorgonia.DevicePtr(src+uint64(done)), int64(min(len(buffer), len(dst)-done))
			return gorgonia.MemcpyDtoHAsync(unsafe.Pointer(&buffer[0]), from, bytes, as[gorgonia.Stream](s))
		}); err != nil {
			return err
		}
		if err := c.Synchronize(s); err != nil {
			return err
		}
	}
	return nil
}

func (c *cuContext) Copy(s Stream, dst, src uint64, bytes int) error {
	return c.bound("cu.MemcpyDtoDAsync", func() error {
		return gorgonia.MemcpyDtoDAsync(gorgonia.DevicePtr(dst), gorgonia.DevicePtr(src), int64(bytes), as[gorgonia.Stream](s))
	})
}

func (c *cuContext) EnablePeer(other Context) error {
	peer, ok := other.(*cuContext)
	if !ok {
		return errOtherDriver
	}
	return unlessEnabled(c.bound("cu.CUContext.EnablePeerAccess", func() error { return peer.primary.EnablePeerAccess(0) }))
}

func (c *cuContext) NewStream() (s Stream, err error) {
	err = c.bound("cu.MakeStream", func() error {
		stream, err := gorgonia.MakeStream(streamNonBlocking)
		s = as[Stream](stream)
		return err
	})
	return s, err
}

func (c *cuContext) Synchronize(s Stream) error {
	return c.bound("cu.Stream.Synchronize", as[gorgonia.Stream](s).Synchronize)
}

func (c *cuContext) Load(image []byte) (m Module, err error) {
	err = c.bound("cu.LoadData", func() error {
		module, err := gorgonia.LoadData(string(image))
		m = as[Module](module)
		return err
	})
	return m, err
}

func (c *cuContext) Unload(m Module) error {
	return c.bound("cu.Module.Unload", as[gorgonia.Module](m).Unload)
}

func (c *cuContext) Function(m Module, name string, sharedBytes int) (f Function, err error) {
	if sharedBytes > 0 { // which cu cannot allow
		return c.context.Function(m, name, sharedBytes)
	}
	err = c.bound("cu.Module.Function", func() error {
		function, err := as[gorgonia.Module](m).Function(name)
		f = as[Function](function)
		return err
	})
	return f, err
}

func (c *cuContext) Launch(s Stream, l *Launch) error {
	if l.TakesStructs || l.Cooperates || l.Cluster > 1 { // cu would pass only the first eight bytes of a struct, and no attribute
		return c.context.Launch(s, l)
	}
	return c.bound("cu.Function.Launch", func() error {
		return as[gorgonia.Function](l.Function).Launch(l.Blocks, 1, 1, l.Threads, 1, 1, l.SharedBytes, as[gorgonia.Stream](s), l.Args)
	})
}

const pointerContext = 1 // CU_POINTER_ATTRIBUTE_CONTEXT

var pointerAttribute function

func init() { driverFunctions["cuPointerGetAttribute"] = &pointerAttribute }

// Room returns the bytes from p to the end of its allocation, which must be of a Context that Open returned.
func Room(of Context, p gorgonia.DevicePtr) (bytes int, err error) {
	c := of.(*cuContext)
	var owner uintptr // cu's PtrAttribute gives the driver no place for its answer
	if err := c.do(&pointerAttribute, uintptr(unsafe.Pointer(&owner)), pointerContext, uintptr(p)); err != nil {
		return 0, fmt.Errorf("it is not in a live allocation: %w", err)
	}
	if owner != c.handle {
		return 0, errors.New("it was not allocated in this GPU's primary context, which cu.Device.RetainPrimaryCtx returns")
	}
	err = c.bound("cu.DevicePtr.AddressRange", func() error {
		size, base, err := p.AddressRange()
		bytes = int(size) - int(p-base)
		return err
	})
	return bytes, err
}
