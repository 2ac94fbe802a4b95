package dlpack

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Import returns a tensor that shares the memory of m. If that is on a GPU, dev
// must be that GPU. CUDA's managed memory is accepted with any GPU, and host memory
// with any device. The storage is tied to where it is, as after [Export]. Since Reef
// has no read-only tensors, one that is marked so is copied.
//
// Import takes over m, even if it fails, and calls its deleter exactly once: when
// the storage is closed or collected, or at once if nothing is shared. After
// storage.ToDense or ToMat, only closing calls it. It may run on any thread, so a
// caller must not hold a lock that it takes, such as Python's, while it waits for Reef.
func Import(m *Managed, dev storage.Device) (*storage.Tensor, error) {
	if m == nil {
		return nil, errors.New("dlpack.Import: the tensor is nil")
	}
	if err := claim(m.deleter, unsafe.Pointer(m)); err != nil {
		return nil, fmt.Errorf("dlpack.Import: %w", err)
	}
	if major, minor := m.major, m.minor; major != majorVersion {
		m.giveBack() // the only field that every version keeps in place
		return nil, fmt.Errorf("dlpack.Import: the tensor is of DLPack %d.%d, and Reef knows %d.x", major, minor, majorVersion)
	}
	readOnly := m.flags&flagReadOnly != 0
	t, err := borrow(&m.tensor, dev, m.giveBack)
	if err == nil && readOnly {
		t, err = replaceWithCopy(t)
	}
	if err != nil {
		return nil, fmt.Errorf("dlpack.Import: %w", err)
	}
	return t, nil
}

// ImportLegacy is [Import] for the older form.
func ImportLegacy(m *Legacy, dev storage.Device) (*storage.Tensor, error) {
	if m == nil {
		return nil, errors.New("dlpack.ImportLegacy: the tensor is nil")
	}
	if err := claim(m.deleter, unsafe.Pointer(m)); err != nil {
		return nil, fmt.Errorf("dlpack.ImportLegacy: %w", err)
	}
	t, err := borrow(&m.tensor, dev, m.giveBack)
	if err != nil {
		return nil, fmt.Errorf("dlpack.ImportLegacy: %w", err)
	}
	return t, nil
}

func replaceWithCopy(t *storage.Tensor) (*storage.Tensor, error) {
	defer t.Storage().Close()
	out, err := storage.New(t.DataType(), t.Shape()...)
	if err != nil {
		return nil, err
	}
	return out, storage.Copy(out, t)
}

// borrow calls giveBack itself, unless the result has taken that over.
func borrow(d *description, dev storage.Device, giveBack func()) (*storage.Tensor, error) {
	var view mem.View
	defer func() {
		if view.Block == nil {
			giveBack()
		}
	}()
	dt := storage.DataType(max(slices.Index(dataTypes, d.dataType), 0))
	if dt == 0 {
		return nil, fmt.Errorf("type %v has no counterpart in Reef", d.dataType)
	}
	l, err := d.layout(dt.Size())
	if err != nil {
		return nil, err
	}
	peer, err := d.peer(dev)
	if err != nil {
		return nil, err
	}
	if l.Len() == 0 {
		return storage.New(dt, l.Shape...)
	}
	size, first := dt.Size(), uint64(d.data)+d.byteOffset
	if d.data == 0 || first%uint64(size) != 0 {
		return nil, fmt.Errorf("the address of the data, %#x, is null or not aligned for %v", first, dt)
	}

	lo, hi := l.Span() // around the first element
	if peer == nil {
		data := *(*unsafe.Pointer)(unsafe.Pointer(&d.data))
		view.Block = mem.BorrowHost(kernel.Slice[byte](unsafe.Add(data, int(d.byteOffset)+lo*size), (hi-lo)*size), giveBack)
	} else {
		if err := peer.Drain(); err != nil {
			return nil, err
		}
		// Programs expect a block to be aligned. CUDA's allocations are, so the bytes before are of the same one.
		lo -= int((first+uint64(lo*size))%mem.Alignment) / size
		view.Block = mem.BorrowDevice(peer, first+uint64(lo*size), (hi-lo)*size, func() {
			_ = peer.Drain() // a device that cannot be waited for runs no more kernels
			giveBack()
		})
	}
	l.Offset = -lo
	view.Type, view.Layout = dtype.Type(dt), l
	return bridge.TensorOf(view), nil
}

func (d *description) layout(elementSize int) (layout.Layout, error) {
	if d.rank < 0 || d.rank > layout.MaxRank {
		return layout.Layout{}, fmt.Errorf("rank %d is not between 0 and %d", d.rank, layout.MaxRank)
	}
	if d.rank > 0 && d.shape == nil {
		return layout.Layout{}, errors.New("the shape is null")
	}
	shape := make([]int, d.rank)
	for i, size := range unsafe.Slice(d.shape, d.rank) {
		shape[i] = int(size)
	}
	if err := layout.Check(shape, elementSize); err != nil {
		return layout.Layout{}, err
	}
	l := layout.Contiguous(shape)
	if d.strides == nil || l.Len() == 0 {
		return l, nil
	}
	strides, room := unsafe.Slice(d.strides, d.rank), int64(layout.MaxBytes/elementSize)
	for i, stride := range strides {
		steps := int64(shape[i] - 1)
		if steps == 0 {
			continue // producers put anything here
		}
		if stride > room/steps || stride < -room/steps {
			return layout.Layout{}, fmt.Errorf("shape %v with strides %v is above the limit of %d bytes per tensor", shape, strides, layout.MaxBytes)
		}
		l.Strides[i], room = int(stride), room-steps*max(stride, -stride)
	}
	return l, nil
}

// peer returns the memory of dev if the tensor is there, and nil if it is on the host.
func (d *description) peer(dev storage.Device) (mem.Peer, error) {
	switch d.deviceType {
	case deviceCPU, deviceCUDAHost:
		return nil, nil
	case deviceCUDAManaged: // which every GPU can use, and whose deviceID is 0 whichever that is
		peer, err := peerOf(dev)
		if err == nil && peer == nil {
			err = fmt.Errorf("the tensor is in CUDA's managed memory, which needs a GPU, but the device given is %v", dev)
		}
		return peer, err
	case deviceCUDA:
		peer, err := peerOf(dev)
		if err == nil && (peer == nil || peer.Ordinal() != int(d.deviceID)) {
			err = fmt.Errorf("the tensor is on cuda:%d, but the device given is %v", d.deviceID, dev)
		}
		return peer, err
	}
	return nil, fmt.Errorf("the tensor is on a device of type %d, which is neither the host nor CUDA", d.deviceType)
}

func (t dataType) String() string {
	name := fmt.Sprintf("code %d of %d bits", t.code, t.bits)
	kinds := map[uint8]string{codeInt: "int", codeUint: "uint", codeFloat: "float", codeBFloat: "bfloat", codeComplex: "complex", codeBool: "bool"}
	if kind, ok := kinds[t.code]; ok {
		name = fmt.Sprint(kind, t.bits)
	} else if t.code >= codeFirstSmallFloat && t.code <= codeLastSmallFloat {
		name = fmt.Sprintf("float%d (code %d)", t.bits, t.code)
	}
	if t.lanes != 1 {
		name += fmt.Sprintf(" in %d lanes", t.lanes)
	}
	return name
}
