package storage

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"gonum.org/v1/gonum/blas/blas64"
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// Dtype returns Gorgonia's name for the type.
func (dt DataType) Dtype() tensor.Dtype { return tensor.Dtype{Type: dt.info().goType} }

// FromDtype returns the data type that a Gorgonia type is laid out as. Go's int
// is Int64, or Int32 on a 32-bit machine.
func FromDtype(dtype tensor.Dtype) (DataType, error) {
	if dtype == tensor.Int {
		return map[int]DataType{32: Int32, 64: Int64}[strconv.IntSize], nil
	}
	if dt := dataTypeFor(dtype.Type); dt != 0 {
		return dt, nil
	}
	return 0, fmt.Errorf("storage: Reef has no data type for %v", dtype.Type)
}

// FromDense returns a tensor that shares the memory of d, which may be a sliced or transposed view.
func FromDense(d *tensor.Dense) (*Tensor, error) {
	if d == nil {
		return nil, wrap("FromDense", errNil)
	}
	dt, err := FromDtype(d.Dtype())
	if err != nil {
		return nil, err
	}
	if d.IsMasked() || !d.IsNativelyAccessible() {
		return nil, errors.New("storage.FromDense: the Dense is masked or is not in host memory")
	}
	l := layout.Contiguous(append([]int{}, d.Shape()...))
	switch strides := d.Strides(); {
	case len(strides) == len(l.Shape):
		l.Strides = slices.Clone(strides)
	case len(strides) == 1: // a row or column vector has a single stride
		l.Strides = slices.Repeat(strides, len(l.Shape))
	}
	if _, end := l.Span(); end*dt.Size() > len(d.Raw) {
		return nil, fmt.Errorf("storage.FromDense: shape %v with strides %v reaches past the Dense's memory", l.Shape, l.Strides)
	}
	return borrow(dt, d.Raw, l), nil
}

// ToDense returns a Dense that shares the memory of t, which must be contiguous
// and not empty. From then on t is like a tensor from FromSlice.
func ToDense(t *Tensor) (*tensor.Dense, error) {
	if t.isNil() {
		return nil, wrap("ToDense", errNil)
	}
	if !t.IsContiguous() {
		return nil, t.fail("ToDense", errors.New("it is not contiguous; make a copy with To"))
	}
	bytes, err := t.share()
	if err != nil {
		return nil, t.fail("ToDense", err)
	}
	backing := reflect.SliceAt(t.DataType().info().goType, kernel.Pointer(bytes), t.Len())
	return tensor.New(tensor.WithShape(t.Shape()...), tensor.WithBacking(backing.Interface())), nil
}

// share gives away the bytes in view.
func (t *Tensor) share() ([]byte, error) {
	if t.Len() == 0 {
		return nil, errors.New("it is empty, which neither Gorgonia nor gonum allows")
	}
	lo, hi := t.view().Span()
	bytes, err := t.view().Block.Share(hi)
	if err != nil {
		return nil, err
	}
	return bytes[lo:hi], nil
}

// FromMat returns a Float64 matrix that shares the memory of m.
func FromMat(m *mat.Dense) (*Tensor, error) {
	if m == nil {
		return nil, errors.New("storage.FromMat: the matrix is nil")
	}
	raw := m.RawMatrix()
	l := layout.Layout{Shape: []int{raw.Rows, raw.Cols}, Strides: []int{raw.Stride, 1}}
	return borrow(Float64, kernel.Slice[byte](kernel.Pointer(raw.Data), 8*len(raw.Data)), l), nil
}

// ToMat returns a gonum matrix that shares the memory of t, which must be a Float64
// matrix with contiguous rows. From then on t is like a tensor from FromSlice.
func ToMat(t *Tensor) (*mat.Dense, error) {
	if t.isNil() {
		return nil, wrap("ToMat", errNil)
	}
	l := t.view().Layout
	if t.DataType() != Float64 || len(l.Shape) != 2 {
		return nil, t.fail("ToMat", errors.New("gonum holds only float64 matrices"))
	}
	rows, cols, stride := l.Shape[0], l.Shape[1], l.Strides[0]
	if rows == 1 {
		stride = cols
	}
	if cols > 1 && l.Strides[1] != 1 || stride < cols {
		return nil, t.fail("ToMat", errors.New("its rows are not contiguous; make a copy with To"))
	}
	bytes, err := t.share()
	if err != nil {
		return nil, t.fail("ToMat", err)
	}
	m := new(mat.Dense)
	m.SetRawMatrix(blas64.General{Rows: rows, Cols: cols, Stride: stride, Data: kernel.Slice[float64](kernel.Pointer(bytes), len(bytes)/8)})
	return m, nil
}
