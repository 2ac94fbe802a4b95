package storage

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Copy sets the elements of dst to those of src, which it broadcasts and casts.
// The two may overlap and may be on different devices; dst stays where it is.
//
// Floats round once, to nearest even. Integers wrap. A float becomes an integer
// by truncation and saturates, with NaN as 0. Whatever is not zero is true.
func Copy(dst, src *Tensor) error {
	if dst.isNil() || src.isNil() {
		return wrap("Copy", errNil)
	}
	from := *src.view()
	var ok bool
	if from.Layout, ok = from.Layout.Broadcast(dst.view().Layout.Shape); !ok {
		return fmt.Errorf("storage.Copy: the source's shape %v does not broadcast to the destination's, %v", src.Shape(), dst.Shape())
	}
	if dst.view().Layout.Repeats() {
		return errors.New("storage.Copy: the destination is a broadcast view, whose elements share memory")
	}
	return wrap("Copy", mem.Copy(destination(dst.view().Block, from.Block), dst.view(), &from))
}

// destination picks the side to write: the one that dst is on, or src's if dst is unused.
func destination(dst, src *mem.Block) mem.Space {
	status := dst.Status()
	if !status.OnHost && status.Device == nil {
		return src.Status().Device
	}
	return status.Device
}

// CopyBytes copies the raw bytes of src to dst. Their sizes in bytes must be
// equal, and their types may differ, except that only Bool can be copied to Bool.
func CopyBytes(dst, src *Storage) error {
	if dst.isNil() || src.isNil() {
		return wrap("CopyBytes", errNilStorage)
	}
	size, srcSize := dst.block.Status().Size, src.block.Status().Size
	if size != srcSize {
		return fmt.Errorf("storage.CopyBytes: the source has %d bytes and the destination %d", srcSize, size)
	}
	if dst.dataType == Bool && src.dataType != Bool {
		return fmt.Errorf("storage.CopyBytes: the bytes of %v need not be valid bools; use Copy", src.dataType)
	}
	all := layout.Contiguous([]int{size})
	return wrap("CopyBytes", mem.Copy(destination(dst.block, src.block),
		&mem.View{Block: dst.block, Type: dtype.Uint8, Layout: all}, &mem.View{Block: src.block, Type: dtype.Uint8, Layout: all}))
}

// To returns a contiguous copy that stays on dev.
func (t *Tensor) To(dev Device) (*Tensor, error) {
	if t.isNil() {
		return nil, wrap("To", errNil)
	}
	if err := mem.CheckDevice(dev); err != nil {
		return nil, t.fail("To", err)
	}
	out, err := t.clone(t.DataType(), mem.SpaceOf(dev))
	if err != nil {
		return nil, t.fail("To", err)
	}
	return out, nil
}

func (t *Tensor) clone(dt DataType, space mem.Space) (*Tensor, error) {
	out := mem.NewView(dtype.Type(dt), t.view().Layout.Shape)
	return fromView(out), mem.Copy(space, &out, t.view())
}

// ToSlice returns a row-major copy of the elements. It is an error if T is not the tensor's type.
func ToSlice[T Element](t *Tensor) ([]T, error) {
	if t.isNil() {
		return nil, wrap("ToSlice", errNil)
	}
	if err := checkElement[T](t.DataType()); err != nil {
		return nil, wrap("ToSlice", err)
	}
	data, err := convert[T](t)
	return data, wrap("ToSlice", err)
}

// convert returns the elements cast to T.
func convert[T Element](t *Tensor) ([]T, error) {
	if err := mem.Afford(t.Len() * DataTypeOf[T]().Size()); err != nil {
		return nil, err
	}
	data := make([]T, t.Len())
	out, err := FromSlice(data)
	if err == nil {
		err = mem.Copy(nil, out.view(), t.view())
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// Item returns the only element of a tensor of any rank and type.
func (t *Tensor) Item() (float64, error) {
	if t.isNil() {
		return 0, wrap("Item", errNil)
	}
	if t.Len() != 1 {
		return 0, t.fail("Item", fmt.Errorf("it has %d elements, not one", t.Len()))
	}
	data, err := convert[float64](t)
	if err != nil {
		return 0, t.fail("Item", err)
	}
	return data[0], nil
}
