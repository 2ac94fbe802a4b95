//go:build gorgoniacu

package cuda

import (
	"fmt"
	"slices"

	"gorgonia.org/cu"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Wrap returns the row-major tensor whose elements begin at p, without a copy. The
// memory must be of the GPU's primary context, and remains the caller's to free,
// once the tensor's storage is closed. Wrap needs the build tag gorgoniacu.
//
// Wrap and Close wait for the work of Reef and of the default stream. In between, call
// Synchronize before cu touches the memory, and wait for cu before Reef does.
func (d *Device) Wrap(p cu.DevicePtr, dt storage.DataType, shape ...int) (*storage.Tensor, error) {
	t, err := d.wrap(p, dt, shape)
	if err != nil {
		return nil, fmt.Errorf("cuda: wrapping %v as %v %v: %w", p, dt, shape, err)
	}
	return t, nil
}

func (d *Device) wrap(p cu.DevicePtr, dt storage.DataType, shape []int) (*storage.Tensor, error) {
	if err := mem.CheckDevice(d); err != nil {
		return nil, err
	}
	if t, err := storage.New(dt, shape...); err != nil || t.Len() == 0 { // which allocates nothing
		return t, err
	}
	l, size := layout.Contiguous(slices.Clone(shape)), dt.Size()
	switch room, err := driver.Room(d.gpu.Context, p); {
	case err != nil:
		return nil, err
	case room < l.Len()*size:
		return nil, fmt.Errorf("that takes %d bytes, but the allocation ends after %d", l.Len()*size, room)
	case int(p)%size != 0:
		return nil, fmt.Errorf("the address is not a multiple of %d", size)
	}
	peer := mem.SpaceOf(d).(mem.Peer)
	if err := peer.Drain(); err != nil {
		return nil, err
	}
	// Programs expect a block to be aligned. CUDA's allocations are, so the bytes before are of the same one.
	before := int(p % mem.Alignment)
	l.Offset = before / size
	block := mem.BorrowDevice(peer, uint64(p)-uint64(before), before+l.Len()*size, func() {
		_ = peer.Drain() // a device that cannot be waited for runs no more kernels
	})
	return bridge.TensorOf(mem.View{Block: block, Type: dtype.Type(dt), Layout: l}), nil
}
