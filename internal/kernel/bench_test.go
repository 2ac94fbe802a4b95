package kernel

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// BenchmarkKernels runs one kernel of each kind on one thread, within the caches. The noasm tag gives their twins.
// An element of a product is one multiplication.
func BenchmarkKernels(b *testing.B) {
	defer SetThreads(1)()
	const side, n = 96, 1024
	rng, s := rand.New(rand.NewPCG(1, 1)), new(Scratch)
	floats, halves := make([]float32, side*side), make([]uint16, side*side)
	for i := range floats {
		floats[i] = 0.1 + rng.Float32()
		halves[i] = uint16(math.Float32bits(floats[i]) >> 16)
	}
	x, w, y := Pointer(floats), Pointer(halves), Pointer(Aligned(4*side*side))
	run := func(name string, elements int, once func()) {
		b.Run(name, func(b *testing.B) {
			for once(); b.Loop(); {
				once()
			}
			b.ReportMetric(float64(elements), "elements/op")
		})
	}
	mapped := func(m Map) func() {
		return func() { m(&Args{Dst: y, N: n, Src: [3]Operand{{x, Varying}, {x, Varying}}}) }
	}
	run("add", n, mapped(Add[dtype.Float32]))
	run("exp", n, mapped(Exp[dtype.Float32]))
	run("gelu", n, mapped(GELU[dtype.Float32]))
	run("toBFloat16", n, mapped(Cast(dtype.BFloat16, dtype.Float32)))
	run("sum", n, func() { Sum32.Rows(Slice[float64](y, 1), x, n) })
	run("transpose", n, func() { move(4, y, 32, 1, x, 1, 32, 32, 32) })

	product := func(rows int, weights Matrix, stored dtype.Type) func() {
		return func() {
			g := Gemm{Type: dtype.Float32, TypeB: stored, Batch: 1, M: rows, N: side, K: side, A: Matrix{x, 0, side, 1}, B: weights, C: Matrix{y, 0, side, 1}}
			Run(&g, g.Split(1), s)
		}
	}
	run("product", 48*side*side, product(48, Matrix{x, 0, 1, side}, dtype.Float32))
	run("rowByBFloat16", side*side, product(1, Matrix{w, 0, 1, side}, dtype.BFloat16))
	for i, name := range []string{"rowByInt8", "rowByInt4"} {
		q := Quantized{M: 1, N: 16, K: 1024, Nibbles: i == 1, ScaleType: dtype.BFloat16}
		run(name, q.N*q.K, func() { q.Do(&QuantizedOperands{Y: y, X: x, Codes: w, Scales: w}, 0, 1, s) })
	}

	p := ByteProduct{ByteWeights{K: 1024, N: 16}, 8, true}
	packed := Pointer(Aligned(p.PackedBytes()))
	p.Pack(packed, w, 0)
	run("productOfBytes", p.M*p.N*p.K, func() { p.Do(&ByteOperands{Y: y, A: x, Packed: packed, WScales: floats}, 0, 1, s) })

	window := layout.Window{In: 12, Out: 12, Size: 3, Stride: 1, Padding: 1, Dilation: 1}
	c := NewConv(dtype.Float32, layout.Conv{Batch: 1, Groups: 1, In: 16, Out: 16, H: window, W: window}, false)
	filters := Pointer(Aligned(c.PackedBytes()))
	for part := range c.PackParts() {
		c.Pack(part, filters, x, s)
	}
	run("convolution", 12*12*9*16*16, func() {
		for part := range c.Parts() {
			c.Do(part, &ConvOperands{Result: y, Source: x, Packed: filters}, s)
		}
	})
}
