package ir

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// Quantized is a matrix W of shape [N,K] in one of two formats, with Scales of a float type other than Float64.
//
// Int8 Codes are [N,K] and their Scales [N,1]. An element is its code times the scale of its row.
//
// Uint8 Codes are [N,K/2] and their Scales [N,K/32]. Each 16 bytes are a group of 32 elements: the low
// four bits of the bytes have the first 16, and the high ones the others. An element is (code - 8) times the scale of its group.
type Quantized struct {
	Codes, Scales *Value
	// RoundsInput says that x·Wᵀ first rounds each row of x to bytes. It is for Int8 codes.
	RoundsInput bool
}

// QuantizedProduct is the routine that takes x [M,K] and the Codes and Scales of a Quantized, and returns
// x·Wᵀ in the type of x, summed in Float32. If Transposed, x is [M,N] and it returns x·W.
type QuantizedProduct struct{ Transposed bool }

// Name implements Routine.
func (QuantizedProduct) Name() string { return "quantized_product" }

// QuantizedTarget says where a device has the routines for quantised weights. The zero value means nowhere.
type QuantizedTarget struct {
	// MaxRows bounds M of a QuantizedProduct, and Multiple must divide its K.
	MaxRows, Multiple int
	// Half says that x may be Float16 or BFloat16, and not only Float32.
	Half bool
	// Transposed says that it has that form too.
	Transposed bool
	// Bytes says that it has ByteProduct.
	Bytes bool
}

// Restored returns W in a float type. A MatMul by that or its transpose reads the codes instead, where the device can.
func (q Quantized) Restored(t dtype.Type) *Value {
	w, b := q.levels().Map(Mul, q.factors()).Reshape(q.shape()).Cast(t), q.Codes.builder
	if b.restored == nil {
		b.restored = map[*Value]Quantized{}
	}
	if w.Op != Const {
		b.restored[w.source()] = q
	}
	return w
}

// Restores reports whether v is the result of Restored, and of what.
func (v *Value) Restores() (q Quantized, ok bool) {
	if q, ok = v.builder.restored[v.source()]; !ok {
		return q, false
	}
	return q, v == q.Restored(v.Type)
}

func (q Quantized) shape() (n, k int) {
	if n, k = q.Codes.Shape[0], q.Codes.Shape[1]; q.Codes.Type == dtype.Uint8 {
		k *= 2
	}
	return n, k
}

// levels returns the elements before their scales, as Float32 [N, groups, halves, bytes].
func (q Quantized) levels() *Value {
	n, k := q.shape()
	codes := q.Codes.Cast(dtype.Float32)
	if q.Codes.Type == dtype.Int8 {
		return codes.Reshape(n, 1, 1, k)
	}
	codes = codes.Reshape(n, k/kernel.Group, 1, kernel.Group/2)
	high := codes.Map(Mul, codes.Like(1.0/16)).Map(Floor)
	isLow := codes.builder.Iota(2).Map(Equal, codes.builder.Int(dtype.Int64, 0)).Reshape(2, 1)
	return isLow.Map(Where, codes.Map(Sub, high.Map(Mul, high.Like(16))), high).Map(Sub, codes.Like(8))
}

func (q Quantized) factors() *Value {
	return q.Scales.Cast(dtype.Float32).Reshape(q.Scales.Shape[0], q.Scales.Shape[1], 1, 1)
}

// quantizedProduct returns v·w if w is a restored matrix or its transpose, or else nil.
func (v *Value) quantizedProduct(w *Value) *Value {
	q, ok := v.builder.restored[w.source()]
	if !ok || v.Shape[0] != 1 || v.Len() == 0 {
		return nil
	}
	n, k := q.shape()
	matrix, m, target := q.Restored(w.Type).Reshape(1, n, k), v.Shape[1], v.builder.Target.Quantized
	forward := w == matrix.View(layout.Contiguous(matrix.Shape).Permute([]int{0, 2, 1}))
	x, columns := v.Reshape(m, v.Shape[2]), w.Shape[2]
	switch {
	case !forward && w != matrix:
		return nil
	case forward && q.RoundsInput && k <= 1<<16: // more terms could overflow their sum
		return q.roundedProduct(x.Cast(dtype.Float32)).Cast(v.Type).Reshape(1, m, n)
	case v.Type != dtype.Float64 && m <= target.MaxRows && k%target.Multiple == 0 && (forward || target.Transposed):
		if !target.Half {
			x = x.Widen()
		}
		return v.builder.Call(QuantizedProduct{!forward}, x.Type, []int{m, columns}, x, q.Codes, q.Scales).Cast(v.Type).Reshape(1, m, columns)
	case forward:
		return nil
	}
	// With its factors swapped this is another value than the forward pass had, which need not keep every weight in floats for it.
	return v.MatMul(q.factors().Map(Mul, q.levels()).Cast(w.Type).Reshape(1, n, k))
}

// roundedProduct maps the range of each row of x, widened to take in zero, to that of a byte.
func (q Quantized) roundedProduct(x *Value) *Value {
	const steps = 255
	scales := q.Scales.Cast(x.Type).Reshape(q.Scales.Len())
	if b, k := x.builder, x.Shape[1]; b.Target.Quantized.Bytes && k%4 == 0 {
		return b.Call(ByteProduct{Transposed: true, Rounds: true}, x.Type, []int{x.Shape[0], scales.Len()}, x, scales, q.Codes)
	}
	end := func(kind Reducer, fn *Fn) *Value {
		return x.Reduce(Reduction{Kind: kind}, []int{1}, x.Type).Reshape(x.Shape[0], 1).Map(fn, x.Like(0)).Map(Mul, x.Like(1.0/steps))
	}
	low := end(Smallest, Min)
	step := end(Largest, Max).Map(Sub, low).Map(Max, x.Like(0x1p-126))
	zero := low.Map(Div, step).Map(Mul, x.Like(-steps)).Map(Round)
	bytes := x.Map(Mul, x.Like(1).Map(Div, step)).Map(Add, zero.Map(Add, x.Like(0.5))).Cast(dtype.Uint8) // which truncates and saturates
	sums := ByteProduct{Transposed: true}.Of(bytes, zero, q.Codes, nil).Cast(x.Type)
	return sums.Map(Mul, step).Map(Mul, scales)
}
