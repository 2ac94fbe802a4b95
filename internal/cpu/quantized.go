package cpu

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

var quantizedTarget = ir.QuantizedTarget{MaxRows: math.MaxInt, Multiple: 1, Transposed: true, Bytes: true}

func init() {
	routines[ir.QuantizedProduct{}.Name()], routines[ir.ByteProduct{}.Name()] = newQuantizedProduct, newByteProduct
	finishers[ir.QuantizedProduct{}.Name()] = func(*plan.Kernel) bool { return true }
	finishers[ir.ByteProduct{}.Name()] = func(*plan.Kernel) bool { return true }
}

// multiplyAdds counts those of either routine.
func multiplyAdds(k *plan.Kernel) float64 {
	return float64(k.Out.Layout.Len()) * float64(k.In[0].Layout.Shape[1])
}

// costOf is that of either for a pass, if so many multiply-adds take the time of an addition.
func costOf(k *plan.Kernel, perAddition float64) int {
	return int(min(multiplyAdds(k)/perAddition, math.MaxInt32))
}

func newQuantizedProduct(k *plan.Kernel) step {
	codes := k.Value.Args[1]
	q := kernel.Quantized{
		M: k.Value.Shape[0], N: codes.Shape[0], K: codes.Shape[1], Nibbles: codes.Type == dtype.Uint8,
		Transposed: k.Value.Routine.(ir.QuantizedProduct).Transposed, ScaleType: k.Value.Args[2].Type,
	}
	if q.Nibbles {
		q.K *= 2
	}
	cost := costOf(k, 1) // a weight that comes from memory takes as long as an addition
	threads := min(max(cost/minWork, 1), kernel.Threads())
	return newPass(q.Parts(threads), cost, func(f *frame, part int, s *kernel.Scratch) {
		q.Do(&kernel.QuantizedOperands{
			Y: f.buffers[k.Out.Buffer], X: f.buffers[k.In[0].Buffer], Codes: f.buffers[k.In[1].Buffer], Scales: f.buffers[k.In[2].Buffer], Finisher: f,
		}, part, threads, s)
	})
}

type byteStep struct {
	*plan.Kernel
	kernel.ByteProduct
	key      any
	multiply *pass
}

func newByteProduct(k *plan.Kernel) step {
	weights := kernel.ByteWeights{
		K: k.In[0].Layout.Shape[1], N: k.Value.Shape[1],
		Transposed: k.Value.Routine.(ir.ByteProduct).Transposed, Unsigned: k.Value.Args[2].Type == dtype.Uint8,
	}
	b := &byteStep{Kernel: k, ByteProduct: kernel.ByteProduct{ByteWeights: weights, M: k.Value.Shape[0], Float: k.Value.Type == dtype.Float32}, key: weights}
	rounds, threads := k.Value.Routine.(ir.ByteProduct).Rounds, kernel.Threads()
	b.multiply = newPass(b.Parts(threads), costOf(k, 4), func(f *frame, part int, s *kernel.Scratch) {
		o := kernel.ByteOperands{Y: f.buffers[k.Out.Buffer], A: f.buffers[k.In[0].Buffer], AZeros: f.buffers[k.In[1].Buffer], Packed: f.form, Finisher: f}
		if rounds {
			o.AZeros, o.WScales = nil, elements[float32](f, &k.In[1])
		} else if len(k.In) > 3 {
			o.WZeros = elements[float32](f, &k.In[3])
		}
		b.Do(&o, part, threads, s)
	})
	return b
}

func (b *byteStep) run(f *frame) {
	if f.derived(b.In[2].Buffer, b.key, b.PackedBytes(), b); !f.scratch.Stopped() {
		b.multiply.run(f)
	}
}

func (b *byteStep) fill(f *frame, dst unsafe.Pointer) {
	newPass(b.Panels(), b.K*b.ByteWeights.N, func(f *frame, panel int, _ *kernel.Scratch) {
		b.Pack(dst, f.buffers[b.In[2].Buffer], panel)
	}).run(f)
}
