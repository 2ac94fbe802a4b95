package cuda

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

func slice(v *ir.Value, axis, first, count, step int) *ir.Value {
	return v.View(layout.Contiguous(v.Shape).Slice(axis, first, count, step))
}

// everyAccess reads and writes a matrix in each way that a kernel can, with exact arithmetic.
func everyAccess(in []*ir.Value) []*ir.Value {
	x, b := in[0], in[0].Builder()
	rows, cols := x.Shape[0], x.Shape[1]
	whole, iota := layout.Contiguous(x.Shape), b.Iota(x.Len()).Reshape(rows, cols)
	return []*ir.Value{
		x.Map(ir.Mul, x).Map(ir.Add, x),
		x.Map(ir.Add, slice(x, 0, 1, 1, 1)).Map(ir.Max, slice(x, 1, 2, 1, 1)),
		x.Permute(1, 0),
		slice(x, 0, 0, rows/2*2, 1).Reshape(2, rows/2, cols).Permute(0, 2, 1).Map(ir.Neg),
		slice(x, 1, 1, cols-4, 1).Map(ir.Sub, slice(x, 1, 4, cols-4, 1)),
		slice(x, 1, cols-1, cols, -1).Map(ir.Less, x),
		iota.Permute(1, 0).Cast(dtype.Int32),
		x.Gather(iota.Map(ir.Div, b.Int(dtype.Int64, 3))),
		b.Assemble(x.Shape, []*ir.Value{slice(x, 1, 0, cols-4, 1), slice(x, 1, 0, 4, 1)},
			[]layout.Layout{whole.Slice(1, 4, cols-4, 1), whole.Slice(1, 0, 4, 1)}),
	}
}

func TestMapsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64, storage.Float16, storage.Int8} {
		for _, shape := range [][]int{{5, 7}, {301, 333}, {256, 512}, {1008, 37}, {3001, 3003}} {
			t.Run(fmt.Sprint(dt, shape), func(t *testing.T) {
				t.Parallel()
				x := filled(dt, normal(1, 10), shape...)
				got := primitives(everyAccess).compile(dev, like(dt, shape...))(x)
				for i, want := range primitives(everyAccess).compile(graph.CPU(), like(dt, shape...))(x) {
					expectEqual(t, fmt.Sprint("result ", i), values(got[i]), values(want))
				}
			})
		}
	}
}

// byColumn has each element meet four values of its column, as a batch norm does.
func byColumn(in []*ir.Value) []*ir.Value {
	y := in[0].Widen()
	for i, fn := range []*ir.Fn{ir.Sub, ir.Mul, ir.Max, ir.Add} {
		y = y.Map(fn, slice(in[1], 0, i, 1, 1))
	}
	return []*ir.Value{y.Cast(in[0].Type)}
}

func TestLargeMapsLoadWhatGoesWithAColumnOnce(t *testing.T) {
	for _, c := range []struct {
		dt            storage.DataType
		rows, columns int
		inStep        bool
	}{{storage.BFloat16, 1 << 15, 128, true}, {storage.Float16, 22_003, 96, true}, {storage.Float32, 9001, 1000, true}, {storage.Float32, 8300, 254, false}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			shapes := []*ir.Value{like(c.dt, c.rows, c.columns), like(storage.Float32, 4, c.columns)}
			if got := strings.Contains(sourceOf(byColumn, shapes...).exact, "map_in_step"); got != c.inStep {
				t.Errorf("its threads are in step: %t", got)
			}
			got := primitives(byColumn).compile(openTwice(t), shapes...)
			in := []*storage.Tensor{filled(c.dt, normal(1, 1), c.rows, c.columns), filled(storage.Float32, normal(2, 1), 4, c.columns)}
			expectEqual(t, "the result", values(got(in...)[0]), values(primitives(byColumn).compile(graph.CPU(), shapes...)(in...)[0]))
		})
	}
}

var roundedFns = []*ir.Fn{ir.Exp, ir.Expm1, ir.Log, ir.Log1p, ir.Tanh, ir.Sigmoid, ir.Sqrt, ir.SiLU, ir.GELU, ir.GELUTanh, ir.Pow}

func everyRoundedFn(in []*ir.Value) (out []*ir.Value) {
	for _, fn := range roundedFns {
		if fn == ir.Pow {
			out = append(out, in[0].Map(ir.Abs).Map(fn, in[1]))
		} else {
			out = append(out, in[0].Map(fn))
		}
	}
	return out
}

func TestFunctionsAreWithinFourUlp(t *testing.T) {
	const n = 1 << 21
	dev, unit := openTwice(t), normal(1, 1)
	x := filled(storage.Float32, func(i int) float64 { return unit(i) * math.Exp2(float64(i%16-9)) }, n)
	y := filled(storage.Float32, normal(2, 8), n)
	wide := func(t *storage.Tensor) *storage.Tensor { return must(storage.FromSlice(values(t))) }
	got := primitives(everyRoundedFn).compile(dev, like(storage.Float32, n), like(storage.Float32, n))(x, y)
	exact := primitives(everyRoundedFn).compile(graph.CPU(), like(storage.Float64, n), like(storage.Float64, n))(wide(x), wide(y))
	for k, fn := range roundedFns {
		worst, want := 0.0, values(exact[k])
		for i, g := range values(got[k]) {
			if w := math.Abs(want[i]); w >= 0x1p-126 && w <= math.MaxFloat32 {
				worst = max(worst, math.Abs(g-want[i])/math.Ldexp(1, math.Ilogb(w)-23))
			}
		}
		if t.Logf("%s is within %.2f ulp", fn.Name, worst); !(worst <= 4) {
			t.Fail()
		}
	}
}

// The slope passes through zero, so its error is measured against its two terms.
func TestTheSlopeOfGELUIsWithinFourUlpOfItsTerms(t *testing.T) {
	const n = 1 << 20
	x := filled(storage.Float32, func(i int) float64 { return float64(i-n/2) * 40 / n }, n)
	slope := primitives(func(in []*ir.Value) []*ir.Value { return []*ir.Value{in[0].Map(ir.GELUSlope)} })
	at, want, terms := values(x), make([]float64, n), make([]float64, n)
	for i, a := range at {
		below, density := math.Erfc(-a/math.Sqrt2)/2, a*math.Exp(-a*a/2)/math.Sqrt(2*math.Pi)
		want[i], terms[i] = below+density, below+math.Abs(density)
	}
	got := slope.compile(openTwice(t), like(storage.Float32, n))(x)[0]
	expectNear(t, "the slope", values(got), want, func(i int) float64 { return 4*0x1p-23*terms[i] + 0x1p-149 })
}

func everyCast(in []*ir.Value) (out []*ir.Value) {
	for to := dtype.Bool; to <= dtype.Float64; to++ {
		out = append(out, in[0].Cast(to))
	}
	return out
}

// castInputs has the edges of every type's range and rounding, and then random bits.
func castInputs(dt storage.DataType) *storage.Tensor {
	const n = 1 << 16
	rng := rand.New(rand.NewPCG(1, 2))
	if !dt.IsFloat() {
		ints := []int64{math.MinInt64, math.MaxInt64, 0, 1<<62 + 1<<54 + 1, 1<<30 + 1<<22 + 1, 65519, 65520, 2049, -129}
		for len(ints) < n {
			ints = append(ints, int64(rng.Uint64())>>rng.IntN(65))
		}
		t := must(storage.New(dt, n))
		check(storage.Copy(t, must(storage.FromSlice(ints))))
		return t
	}
	edges := []float64{0, math.Copysign(0, -1), math.NaN(), math.Inf(1), math.Inf(-1), 1 + 0x1p-8 + 0x1p-30, 1 + 0x1p-11 + 0x1p-40,
		65519, 65520, 255.9, 256, -128.9, -0.9, 3e9, 0x1p31, -0x1p31, 0x1p63, -0x1p63, 1e300, 1e-300, 0x1p-134, 0x1p-25, 0x1.0000001p-25}
	return filled(dt, func(i int) float64 {
		if i < len(edges) {
			return edges[i]
		}
		return math.Ldexp(rng.NormFloat64(), rng.IntN(300)/(1+i%4*2)-150/(1+i%4*2))
	}, n)
}

func expectSameBits(t *testing.T, what string, got, want *storage.Tensor) {
	t.Helper()
	raw := func(t *storage.Tensor) []byte {
		t = must(t.To(graph.CPU()))
		if t.DataType().IsFloat() { // the payload of a NaN may differ
			v := values(t)
			t = filled(t.DataType(), func(i int) float64 {
				if math.IsNaN(v[i]) {
					return math.NaN()
				}
				return v[i]
			}, len(v))
		}
		out := must(storage.New(storage.Uint8, t.Len()*t.DataType().Size()))
		check(storage.CopyBytes(out.Storage(), t.Storage()))
		return must(storage.ToSlice[uint8](out))
	}
	if !bytes.Equal(raw(got), raw(want)) {
		t.Errorf("%s differs from the CPU's", what)
		expectEqual(t, what, values(got), values(want))
	}
}

func TestCastsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for from := storage.Bool; from <= storage.Float64; from++ {
		t.Run(from.String(), func(t *testing.T) {
			t.Parallel()
			x := castInputs(from)
			onDevice := must(x.To(dev))
			fused := primitives(everyCast).compile(dev, like(from, x.Len()))(onDevice)
			for to := storage.Bool; to <= storage.Float64; to++ {
				want, copied := must(storage.New(to, x.Len())), must(storage.New(to, x.Len()))
				check(storage.Copy(want, x))
				check(storage.Copy(copied, onDevice))
				expectSameBits(t, "the copy to "+to.String(), copied, want)
				expectSameBits(t, "the cast to "+to.String(), fused[to-storage.Bool], want)
			}
		})
	}
}

// everyProduct multiplies stored, transposed, unaligned and broadcast batches of an input of shape [3, 40, 40].
func everyProduct(in []*ir.Value) (out []*ir.Value) {
	x := in[0]
	part := func(rows, cols int) *ir.Value { return slice(slice(x, 1, 1, rows, 1), 2, 3, cols, 1) }
	for _, size := range [][3]int{{16, 24, 32}, {5, 7, 3}, {1, 9, 6}, {6, 9, 1}, {4, 1, 5}} {
		m, k, n := size[0], size[1], size[2]
		for _, a := range []*ir.Value{part(m, k), part(k, m).Permute(0, 2, 1)} {
			for _, b := range []*ir.Value{part(k, n), part(n, k).Permute(0, 2, 1)} {
				first := slice(b, 0, 1, 1, 1)
				out = append(out, a.MatMul(b), a.MatMul(first.Broadcast(b.Shape)), slice(a, 0, 2, 1, 1).MatMul(first))
			}
		}
	}
	return append(out, x.MatMul(x))
}

func TestProductsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for dt := storage.Float16; dt <= storage.Float64; dt++ {
		// The sums of these integers are exact in float32, but the inputs are not in TF32.
		next := normal(1, 3)
		x := filled(dt, func(i int) float64 {
			if dt >= storage.Float32 && i%997 == 45 {
				return 2049
			}
			return math.Round(next(i))
		}, 3, 40, 40)
		onGPU := primitives(everyProduct).compile(dev, like(dt, 3, 40, 40))
		want := primitives(everyProduct).compile(graph.CPU(), like(dt, 3, 40, 40))(x)
		for run := range 3 { // direct, captured, and captured again for new results
			for i, got := range onGPU(x) {
				expectEqual(t, fmt.Sprintf("%v product %d in run %d", dt, i, run), values(got), values(want[i]))
			}
		}
	}
}

// The exact form knows a constant operand, and must not compute otherwise for that.
func TestConstantOperandsGiveTheSameBits(t *testing.T) {
	for dt, relative := range map[storage.DataType]float64{storage.Float32: 1e-6, storage.Float64: 1e-14} {
		next := normal(1, 2)
		expectAsOnTheCPU(t, openTwice(t), relative, func(in []*ir.Value) (out []*ir.Value) {
			for _, c := range []float64{0.3, 1.7, 10000} {
				x, constant := in[0], in[0].Like(c)
				out = append(out, constant.Map(ir.Pow, x), x.Map(ir.Pow, x.Like(1/c)), constant.Map(ir.Atan2, x), x.Map(ir.Atan2, constant),
					constant.Map(ir.Div, x), x.Map(ir.Div, constant))
			}
			return out
		}, filled(dt, func(int) float64 { return min(math.Abs(next(0)), 8) + 0.01 }, 1<<18))
	}
}
