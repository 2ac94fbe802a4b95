package ir

import (
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// ByteProduct is the routine for (a - aZero)·(w - wZero) in exact Int32 sums, which wrap. A Float32 result is their cast.
// It takes Uint8 a [M,K], Float32 aZero [M], Int8 or Uint8 w [K,N], or [N,K] if Transposed, and perhaps Float32 wZero [N].
// The zeros are values of their operand's type, and 4 divides K.
//
// One that Rounds is all of Quantized.RoundsInput. It takes Float32 x [M,K], the Float32 scales [N] and the codes.
// One that Convolves has the windows of images as its rows, so [Arrange] follows the order of its result.
type ByteProduct struct{ Transposed, Rounds, Convolves bool }

// Name implements Routine.
func (ByteProduct) Name() string { return "byte_product" }

func convolvesBytes(r Routine) bool {
	product, _ := r.(ByteProduct)
	return product.Convolves
}

// Of returns the Int32 product, for any K and on any device. a may be Int8 too, and aZero and wZero,
// which may be nil, have any type and broadcast to [M,1] and [1,N].
func (r ByteProduct) Of(a, aZero, w, wZero *Value) *Value {
	b, m, k, n := a.builder, a.Shape[0], a.Shape[1], w.Shape[1]
	if r.Transposed {
		n = w.Shape[0]
	}
	if aZero == nil {
		aZero = b.Float(dtype.Float32, 0)
	}
	aZero = aZero.Cast(dtype.Float32)
	if !b.Target.Quantized.Bytes || k == 0 || k%4 != 0 {
		if r.Transposed {
			w = w.Permute(1, 0)
		}
		if w = w.Cast(dtype.Float32); wZero != nil {
			w = w.Map(Sub, wZero.Cast(dtype.Float32))
		}
		return a.Cast(dtype.Float32).Map(Sub, aZero).Reshape(1, m, k).WholeProduct(w.Reshape(1, k, n)).Reshape(m, n)
	}
	if a.Type == dtype.Int8 {
		a, aZero = a.Cast(dtype.Float32).Map(Add, aZero.Like(128)).Cast(dtype.Uint8), aZero.Map(Add, aZero.Like(128))
	}
	args := []*Value{a, aZero.Broadcast([]int{m, 1}).Reshape(m), w}
	if wZero != nil {
		args = append(args, wZero.Cast(dtype.Float32).Broadcast([]int{1, n}).Reshape(n))
	}
	return b.Call(r, dtype.Int32, []int{m, n}, args...)
}

// WholeProduct is MatMul for Float32 whole numbers from -255 to 255, with an exact Int32 result.
// It multiplies pieces that are short enough for their sums to fit Float32.
func (v *Value) WholeProduct(w *Value) *Value {
	const piece = 1 << 24 / (256 * 256)
	k := v.Shape[2]
	sum := v.builder.Int(dtype.Int64, 0).Broadcast([]int{v.Shape[0], v.Shape[1], w.Shape[2]})
	for first := 0; first < k; first += piece {
		cut := func(x *Value, axis int) *Value {
			return x.View(layout.Contiguous(x.Shape).Slice(axis, first, min(piece, k-first), 1))
		}
		sum = sum.Map(Add, cut(v, 2).product(cut(w, 1)).Cast(dtype.Int64))
	}
	return sum.Cast(dtype.Int32)
}

// floatSums returns a ByteProduct, or a view of one, as the routine itself casts it to Float32.
func (v *Value) floatSums() *Value {
	if v.Op == View {
		return v.Args[0].floatSums().View(v.Layout)
	}
	return v.builder.Call(v.Routine, dtype.Float32, v.Shape, v.Args...)
}

func (v *Value) isByteSums() bool {
	for v.Op == View {
		v = v.Args[0]
	}
	_, ok := v.Routine.(ByteProduct)
	return ok && v.Type == dtype.Int32
}
