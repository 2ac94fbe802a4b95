package stock

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/storage"
)

// fromValue returns a tensor that shares the memory of v.
func fromValue(v gorgonia.Value) (*storage.Tensor, error) {
	switch v := v.(type) {
	case *gorgonia.F64:
		return scalarAt((*float64)(v))
	case *gorgonia.F32:
		return scalarAt((*float32)(v))
	case *gorgonia.I:
		return storage.Int(int(*v)), nil // a copy, since int is no element type
	case *gorgonia.I64:
		return scalarAt((*int64)(v))
	case *gorgonia.I32:
		return scalarAt((*int32)(v))
	case *gorgonia.U8:
		return scalarAt((*uint8)(v))
	case *gorgonia.B:
		return scalarAt((*bool)(v))
	case opaque:
		return v.t, nil
	case *tensor.Dense:
		return storage.FromDense(v)
	}
	return nil, fmt.Errorf("cannot read a value of type %T", v)
}

func scalarAt[T storage.Element](p *T) (*storage.Tensor, error) {
	t, err := storage.FromSlice(unsafe.Slice(p, 1))
	if err != nil {
		return nil, err
	}
	return t.Reshape()
}

// Tensor returns a tensor in the shape of n that shares the memory of v. It checks
// what Let does not: that the value has the shape and type of its node.
func Tensor(n Form, v gorgonia.Value) (*storage.Tensor, error) {
	if v == nil {
		return nil, errors.New("it has no value; bind one with gorgonia.Let")
	}
	t, err := fromValue(v)
	if err != nil {
		return nil, err
	}
	dt, err := storage.FromDtype(n.Dtype())
	if err != nil {
		return nil, err
	}
	// Stock ops freely drop and add axes of size 1.
	if t.DataType() != dt || !slices.Equal(squeezed(t.Shape()), squeezed(n.Shape())) {
		return nil, fmt.Errorf("the value is %v%v, but its node is %v%v", t.DataType(), t.Shape(), dt, []int(n.Shape()))
	}
	return t.Reshape(n.Shape()...)
}

// Form is what converting a value needs of its *gorgonia.Node. Shape returns a copy.
type Form interface {
	Dtype() tensor.Dtype
	Shape() tensor.Shape
}

func squeezed(shape []int) []int {
	return slices.DeleteFunc(shape, func(size int) bool { return size == 1 })
}

// Value gives t to Gorgonia as the value of n. Stock ops take rank 0 only as their own scalar types.
func Value(n Form, t *storage.Tensor) (gorgonia.Value, error) {
	if t.Len() == 0 {
		return opaque{t}, nil
	}
	dense, err := storage.ToDense(t)
	if err != nil {
		return nil, err
	}
	if dt := t.DataType(); dt == storage.Float16 || dt == storage.BFloat16 {
		return opaque{t}, nil
	}
	if n.Dtype() == tensor.Int {
		dense = tensor.New(tensor.WithShape(t.Shape()...), tensor.WithBacking(kernel.Slice[int](kernel.Pointer(dense.Raw), t.Len())))
	}
	if !dense.IsScalar() {
		return dense, nil
	}
	switch v := dense.Data().(type) {
	case int:
		return gorgonia.NewI(v), nil
	case float64:
		return gorgonia.NewF64(v), nil
	case float32:
		return gorgonia.NewF32(v), nil
	case int64:
		return gorgonia.NewI64(v), nil
	case int32:
		return gorgonia.NewI32(v), nil
	case uint8:
		return gorgonia.NewU8(v), nil
	case bool:
		return gorgonia.NewB(v), nil
	}
	return dense, nil
}

// Grad returns a tensor that shares the memory of the gradient that n holds.
func Grad(n *gorgonia.Node) (*storage.Tensor, error) {
	v, err := n.Grad()
	if err != nil {
		return nil, err
	}
	return Tensor(n, v)
}

// IsZero reports whether t is contiguous and all of its bits are zero.
func IsZero(t *storage.Tensor) bool {
	dense, err := storage.ToDense(t)
	return err == nil && !slices.ContainsFunc(dense.Raw, func(b byte) bool { return b != 0 })
}
