package ir

import (
	"math"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func TestOnlyEqualValuesAreShared(t *testing.T) {
	b := NewBuilder(Target{})
	x, y := b.Param(nil, dtype.Float32, []int{4, 4}), b.Param(nil, dtype.Float32, []int{4, 4})
	whole := layout.Contiguous(x.Shape)
	makeAll := func() []*Value {
		values := []*Value{
			x.Map(Add, y), x.Map(Add, x), y.Map(Add, x), x.Map(Abs), x.Map(Max, y), x.Map(Min, y), x.Map(Mul, y),
			x.Like(0), x.Like(math.Copysign(0, -1)), b.Int(dtype.Int32, 0), x.Like(0).Broadcast([]int{1}),
			x.Permute(1, 0), x.Reshape(16), x.View(whole.Slice(0, 0, 2, 1)), x.View(whole.Slice(0, 2, 2, 1)), x.View(whole.Slice(0, 0, 2, 2)),
			b.Call(ArgSort{}, dtype.Int64, x.Shape, x), b.Call(ArgSort{Descending: true}, dtype.Int64, x.Shape, x), b.Call(CumSum{}, dtype.Int64, x.Shape, x),
			b.Assemble(x.Shape, []*Value{x, y.Like(1).Broadcast([]int{2, 4})}, []layout.Layout{whole, whole.Slice(0, 0, 2, 1)}),
			b.Assemble(x.Shape, []*Value{x, y.Like(1).Broadcast([]int{2, 4})}, []layout.Layout{whole, whole.Slice(0, 0, 2, 2)}),
		}
		for _, r := range []Reduction{{Kind: Sum}, {Kind: Sum, Divisor: 4}, {Kind: SumAbs}, {Kind: RootPower, P: 3}, {Kind: RootPower, P: 4}} {
			values = append(values, x.Reduce(r, []int{0}, x.Type), x.Reduce(r, []int{1}, x.Type))
		}
		for i := range 200_000 { // so many that 32-bit hashes collide
			values = append(values, b.Int(dtype.Int64, int64(i)))
		}
		return values
	}
	first, seen := makeAll(), map[*Value]bool{}
	for i, v := range makeAll() {
		if v != first[i] || seen[v] {
			t.Fatalf("value %d is shared wrongly, or not at all", i)
		}
		seen[v] = true
	}
}

func TestLiteralsAreCastAsByKernels(t *testing.T) {
	for _, f := range []float64{0, math.Copysign(0, -1), 0.1, 1 + 0x1p-24, 1e-40, 1e-46, 0x1.fffffefp127, 0x1.ffffffp127, 1e39, math.Inf(-1), math.NaN()} {
		wide := math.Float64bits(f)
		narrow := castByKernel(dtype.Float32, dtype.Float64, wide)
		if castBits(dtype.Float32, dtype.Float64, wide) != narrow ||
			castBits(dtype.Float64, dtype.Float32, narrow) != castByKernel(dtype.Float64, dtype.Float32, narrow) {
			t.Errorf("%v is cast differently", f)
		}
	}
}
