package ir

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// Reducer is a way to fold elements. All of them propagate NaN, and none
// overflows, underflows or drifts on the way to its result.
type Reducer uint8

// The reducers. Integers have only Sum, Product, Largest and Smallest.
const (
	Sum        Reducer = iota // Σx / Divisor
	SumAbs                    // Σ|x|
	RootSquare                // √(Σx² / Divisor)
	RootPower                 // (Σ|x|^P)^(1/P), where HasRootPower allows it
	NonZeros
	Product
	Largest
	Smallest
	MaxAbs
	MinAbs
)

func (r Reducer) String() string {
	return [...]string{"sum", "sum_abs", "root_square", "root_power", "non_zeros", "product", "largest", "smallest", "max_abs", "min_abs"}[r]
}

// Reduction is a Reducer with its settings. A Divisor of zero stands for one.
type Reduction struct {
	Kind    Reducer
	P       float64
	Divisor float64
}

// HasRootPower reports whether RootPower takes this type and exponent. A larger
// one overflows its accumulator, and a smaller one magnifies its rounding.
func HasRootPower(t dtype.Type, p float64) bool {
	return dtype.Compute(t) == dtype.Float32 && math.Abs(p) >= 0.25 && math.Abs(p) <= kernel.MaxTermPower
}

// ofNothing returns the result for no elements.
func (r Reduction) ofNothing() float64 {
	switch {
	case r.Kind == Product:
		return 1
	case r.Kind == Largest:
		return math.Inf(-1)
	case r.Kind == Smallest, r.Kind == MinAbs, r.P < 0:
		return math.Inf(1)
	}
	return 0
}

// Reduce folds the given axes away, and rounds once, to the result's type. A result that is
// wider than the elements has the range of its type, but only that of a Sum has more precision.
func (v *Value) Reduce(r Reduction, axes []int, result dtype.Type) *Value {
	shape := layout.Without(v.Shape, axes)
	if r.Divisor == 0 {
		r.Divisor = 1
	}
	switch {
	case v.Len() == 0:
		return v.builder.Float(result, r.ofNothing()).Broadcast(shape)
	case v.Len() == layout.Count(shape) && r.Divisor == 1 && slices.Contains([]Reducer{Sum, Product, Largest, Smallest}, r.Kind):
		return v.Reshape(shape...).Cast(result)
	case v.Type == dtype.Bool:
		v = v.Cast(dtype.Float32) // exact in the accumulator, and it has vector kernels
	}
	s := &settings{Reduction: r, Axes: slices.Sorted(slices.Values(axes))}
	if v = v.Widen(); r.Kind == Sum && result == dtype.Float32 {
		if wide, _, _ := v.builder.find(&Value{Op: Reduce, Type: dtype.Float64, Shape: shape}, s, v); wide != nil {
			return wide.Cast(result) // the same bits, without a second pass
		}
	}
	return v.builder.add(Value{Op: Reduce, Type: result, Shape: shape}, s, v)
}

// MatMul multiplies v, of shape [B,M,K], by w, of shape [B,K,N] and the same type.
func (v *Value) MatMul(w *Value) *Value {
	if y := v.quantizedProduct(w); y != nil {
		return y
	}
	if v.builder.Mixed && v.Type == dtype.Float32 {
		return v.Cast(dtype.BFloat16).product(w.Cast(dtype.BFloat16)).Cast(v.Type)
	}
	return v.product(w)
}

func (v *Value) product(w *Value) *Value {
	batch, m, k, n := v.Shape[0], v.Shape[1], v.Shape[2], w.Shape[2]
	switch {
	case k == 0:
		return v.Like(0).Broadcast([]int{batch, m, n})
	case !dtype.IsFloat(v.Type):
		terms := v.Widen().Reshape(batch, m, k, 1).Map(Mul, w.Widen().Reshape(batch, 1, k, n))
		return terms.Reduce(Reduction{Kind: Sum}, []int{2}, v.Type)
	case v.Type != dtype.Compute(v.Type) && !v.builder.Target.HalfProducts:
		return v.Widen().product(w.Widen()).Cast(v.Type)
	}
	return v.builder.add(Value{Op: MatMul, Type: v.Type, Shape: []int{batch, m, n}}, nil, v, w)
}
