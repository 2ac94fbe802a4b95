package storage

import (
	"errors"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Tensor is a view of a Storage: a shape, strides and an offset. These never
// change, while the elements may.
type Tensor struct {
	storage *Storage
	holder
}

type holder = mem.Holder

func init() { mem.NewTensor = func(v mem.View) mem.Tensor { return fromView(v) } }

func (t *Tensor) view() *mem.View { return mem.ViewOf(t) }

var errNil = errors.New("the tensor is nil")

func (t *Tensor) isNil() bool { return t == nil || t.storage == nil }

func fromView(v mem.View) *Tensor { return &Tensor{&Storage{DataType(v.Type), v.Block}, mem.Hold(v)} }

func (t *Tensor) with(l layout.Layout) *Tensor {
	return &Tensor{t.storage, mem.Hold(mem.View{Block: t.view().Block, Type: t.view().Type, Layout: l})}
}

// New returns a tensor of zeros. With no shape it has rank 0.
func New(dt DataType, shape ...int) (*Tensor, error) {
	if err := checkShape(dt, shape); err != nil {
		return nil, wrap("New", err)
	}
	return fromView(mem.NewView(dtype.Type(dt), append([]int{}, shape...))), nil
}

// FromSlice returns a row-major tensor that shares data. With no shape it is 1-D,
// and one size may be -1. Reef cannot see writes to data, so a GPU receives the
// tensor anew on every call; To makes a copy that stays there.
func FromSlice[T Element](data []T, shape ...int) (*Tensor, error) {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	shape, err := layout.Resolve([]int{len(data)}, shape)
	if err != nil {
		return nil, wrap("FromSlice", err)
	}
	dt := DataTypeOf[T]()
	return borrow(dt, kernel.Slice[byte](kernel.Pointer(data), len(data)*dt.Size()), layout.Contiguous(shape)), nil
}

func borrow(dt DataType, bytes []byte, l layout.Layout) *Tensor {
	if len(bytes) == 0 {
		bytes = kernel.Aligned(0)
	}
	return fromView(mem.View{Block: mem.Borrow(bytes), Type: dtype.Type(dt), Layout: l})
}

// FromStorage returns a row-major view of all of s. With no shape it is 1-D, and one size may be -1.
func FromStorage(s *Storage, shape ...int) (*Tensor, error) {
	if s.isNil() {
		return nil, wrap("FromStorage", errNilStorage)
	}
	if len(shape) == 0 {
		shape = []int{s.Len()}
	}
	shape, err := layout.Resolve([]int{s.Len()}, shape)
	if err != nil {
		return nil, wrap("FromStorage", err)
	}
	return &Tensor{s, mem.Hold(mem.View{Block: s.block, Type: dtype.Type(s.dataType), Layout: layout.Contiguous(shape)})}, nil
}

// Scalar returns a tensor of rank 0.
func Scalar[T Element](v T) *Tensor {
	t := fromView(mem.NewView(dtype.Type(DataTypeOf[T]()), []int{}))
	_ = Write(t.storage, func(data []T) { data[0] = v }) // new storage of T on Go's heap cannot fail
	return t
}

// Int returns an Int64 tensor of rank 0.
func Int(v int) *Tensor { return Scalar(int64(v)) }

// FromInts returns an Int64 tensor with a copy of data. The shape is as for FromSlice.
func FromInts(data []int, shape ...int) (*Tensor, error) {
	wide := make([]int64, len(data))
	for i, v := range data {
		wide[i] = int64(v)
	}
	return FromSlice(wide, shape...)
}

// orNothing lets a nil tensor describe itself as having no type and no elements.
func (t *Tensor) orNothing() *Tensor {
	if t.isNil() {
		return &nothing
	}
	return t
}

var nothing = Tensor{holder: mem.Hold(mem.View{Layout: layout.Contiguous([]int{0})})}

// Storage returns the memory that t views.
func (t *Tensor) Storage() *Storage { return t.orNothing().storage }

// DataType returns the type of the elements.
func (t *Tensor) DataType() DataType { return DataType(t.orNothing().view().Type) }

// Shape returns a copy of the sizes of the axes.
func (t *Tensor) Shape() []int { return slices.Clone(t.orNothing().view().Layout.Shape) }

// Strides returns how many elements of the storage lie between neighbours on each axis.
func (t *Tensor) Strides() []int { return slices.Clone(t.orNothing().view().Layout.Strides) }

// Offset returns the index in the storage of the first element.
func (t *Tensor) Offset() int { return t.orNothing().view().Layout.Offset }

// Len returns the number of elements.
func (t *Tensor) Len() int { return t.orNothing().view().Layout.Len() }

// IsContiguous reports whether the elements are adjacent and in row-major order.
func (t *Tensor) IsContiguous() bool { return t.orNothing().view().Layout.IsContiguous() }

// Slice returns a view of the indices from start up to stop on one axis. As in
// Python, negative bounds count from the end and both are clamped to the axis.
func (t *Tensor) Slice(axis, start, stop int) (*Tensor, error) {
	if t.isNil() {
		return nil, wrap("Slice", errNil)
	}
	l := t.view().Layout
	axis, err := layout.Axis(axis, len(l.Shape))
	if err != nil {
		return nil, t.fail("Slice", err)
	}
	first, count := layout.Range(start, stop, 1, l.Shape[axis])
	return t.with(l.Slice(axis, first, count, 1)), nil
}

// Transpose returns a view whose axis i is axis perm[i] of t. With no perm it reverses the axes.
func (t *Tensor) Transpose(perm ...int) (*Tensor, error) {
	if t.isNil() {
		return nil, wrap("Transpose", errNil)
	}
	perm, err := layout.Permutation(perm, len(t.view().Layout.Shape))
	if err != nil {
		return nil, t.fail("Transpose", err)
	}
	return t.with(t.view().Layout.Permute(perm)), nil
}

// Reshape returns the elements in another shape, of which one size may be -1. As
// in NumPy, the result is a view if strides can express it and a copy if not.
func (t *Tensor) Reshape(shape ...int) (*Tensor, error) {
	if t.isNil() {
		return nil, wrap("Reshape", errNil)
	}
	shape, err := layout.Resolve(t.view().Layout.Shape, shape)
	if err != nil {
		return nil, t.fail("Reshape", err)
	}
	if l, ok := t.view().Layout.Reshape(shape); ok {
		return t.with(l), nil
	}
	out, err := t.clone(t.DataType(), t.view().Block.Status().Device)
	if err != nil {
		return nil, t.fail("Reshape", err)
	}
	return out.with(layout.Contiguous(shape)), nil
}

// Broadcast returns a view that repeats t to the given shape, by NumPy's rules.
func (t *Tensor) Broadcast(shape ...int) (*Tensor, error) {
	if t.isNil() {
		return nil, wrap("Broadcast", errNil)
	}
	if err := checkShape(t.DataType(), shape); err != nil {
		return nil, t.fail("Broadcast", err)
	}
	l, ok := t.view().Layout.Broadcast(append([]int{}, shape...))
	if !ok {
		return nil, t.fail("Broadcast", fmt.Errorf("it does not broadcast to %v", shape))
	}
	return t.with(l), nil
}

func (t *Tensor) fail(method string, err error) error {
	return explain(fmt.Sprintf("storage: %s of %v%v", method, t.DataType(), t.view().Layout.Shape), err)
}
