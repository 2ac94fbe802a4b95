package storage

import (
	"fmt"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// MaskedSelect returns a new vector, on the host, of the elements where a Bool or
// Uint8 mask is true, in row-major order. The tensor and the mask broadcast.
// Graphs have no such op, because the data would decide the result's shape.
func (t *Tensor) MaskedSelect(mask *Tensor) (*Tensor, error) {
	if t.isNil() || mask.isNil() {
		return nil, wrap("MaskedSelect", errNil)
	}
	out, err := t.maskedSelect(mask)
	if err != nil {
		return nil, t.fail("MaskedSelect", err)
	}
	return out, nil
}

func (t *Tensor) maskedSelect(mask *Tensor) (*Tensor, error) {
	if dt := mask.DataType(); dt != Bool && dt != Uint8 {
		return nil, fmt.Errorf("a mask must be bool or uint8, not %v", dt)
	}
	shape, err := layout.Broadcast(t.Shape(), mask.Shape())
	if err != nil {
		return nil, fmt.Errorf("with a mask of shape %v: %w", mask.Shape(), err)
	}
	if mask, err = mask.Broadcast(shape...); err != nil {
		return nil, err
	}
	chosen, err := convert[uint8](mask)
	if err != nil {
		return nil, err
	}
	spread, _ := layout.Contiguous(t.Shape()).Broadcast(shape)
	spread = spread.Coalesced()
	var positions []int64
	for i, flag := range chosen {
		if flag != 0 {
			positions = append(positions, int64(spread.At(i)))
		}
	}
	return t.pick(positions)
}

// pick returns the elements at the given row-major indices.
func (t *Tensor) pick(positions []int64) (*Tensor, error) {
	all, err := t.clone(t.DataType(), nil)
	if err != nil {
		return nil, err
	}
	from, err := all.view().Acquire(nil, mem.Read)
	if err != nil {
		return nil, err
	}
	defer all.view().Block.Release(nil)
	out := mem.NewView(t.view().Type, []int{len(positions)})
	to, err := out.Acquire(nil, mem.Overwrite)
	if err != nil {
		return nil, err
	}
	defer out.Block.Release(nil)
	kernel.Gather(to.Host, from.Host, out.Type.Size(), positions)
	return fromView(out), nil
}
