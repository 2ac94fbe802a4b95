package cuda

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// reduceShapes has [outer, reduced, inner] for every template, with and without
// vectors, ragged ends and splits.
var reduceShapes = [][3]int{
	{1, 1, 1}, {1, 7, 1}, {1, 5000, 1}, {1, 1 << 20, 1}, {1, 1_000_003, 1}, {3, 300_001, 1},
	{33, 10, 1}, {1_100_001, 2, 1}, {300_001, 8, 1}, {50_001, 3, 1}, {40_000, 44, 1}, {9000, 131, 1}, {1100, 2048, 1},
	{1, 100, 10}, {1, 128, 512}, {1, 200_000, 8}, {1, 300_001, 3}, {1, 3001, 1000}, {1, 1500, 1001}, {5, 20_001, 6},
	{30_000, 4, 3}, {2200, 3, 1024},
}

func reductionsOf(t dtype.Type) []ir.Reduction {
	all := []ir.Reduction{{Kind: ir.Sum}, {Kind: ir.Product}, {Kind: ir.Largest}, {Kind: ir.Smallest}}
	if dtype.IsFloat(t) {
		all[0].Divisor = 3
		all = append(all, ir.Reduction{Kind: ir.SumAbs}, ir.Reduction{Kind: ir.RootSquare, Divisor: 3},
			ir.Reduction{Kind: ir.NonZeros}, ir.Reduction{Kind: ir.MaxAbs}, ir.Reduction{Kind: ir.MinAbs})
	}
	for _, p := range []float64{2.5, 0.3, -5.7} {
		if ir.HasRootPower(t, p) {
			all = append(all, ir.Reduction{Kind: ir.RootPower, P: p})
		}
	}
	return all
}

// everyReduction ends with the mean and the mean magnitude in float64.
func everyReduction(in []*ir.Value) (out []*ir.Value) {
	x := in[0]
	for _, r := range reductionsOf(x.Type) {
		out = append(out, x.Reduce(r, []int{1}, dtype.Compute(x.Type)))
	}
	if mean := (ir.Reduction{Kind: ir.Sum, Divisor: float64(x.Shape[1])}); dtype.IsFloat(x.Type) {
		out = append(out, x.Reduce(mean, []int{1}, dtype.Float64), x.Map(ir.Abs).Reduce(mean, []int{1}, dtype.Float64))
	}
	return out
}

func reduceData(dt storage.DataType, n int) map[string]func(int) float64 {
	if !dt.IsFloat() {
		next := normal(1, 1e8)
		return map[string]func(int) float64{"odd": func(i int) float64 { return 2*math.Round(next(i)) + 1 }}
	}
	huge, tiny := 4e37, 1e-39
	if dt == storage.Float64 {
		huge, tiny = 2e307, 1e-305
	}
	unit := normal(2, 1)
	special := []float64{0, math.Inf(1), 0, math.NaN(), math.Inf(-1), 0}
	return map[string]func(int) float64{
		"normal":   normal(3, 1),
		"huge":     normal(4, huge),
		"tiny":     normal(5, tiny),
		"near one": func(i int) float64 { return 1 + unit(i)/1024 },
		"spread":   func(i int) float64 { return unit(i) * math.Pow(huge, math.Sin(float64(i/37))) },
		"sparse":   func(i int) float64 { return unit(i) * float64(i/100%2) },
		"special": func(i int) float64 {
			if step := n/len(special) + 1; i%step == step/2 {
				return special[i/step]
			}
			return unit(i)
		},
	}
}

func TestReductionsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64, storage.BFloat16, storage.Int32} {
		for _, shape := range reduceShapes {
			t.Run(fmt.Sprint(dt, shape), func(t *testing.T) {
				t.Parallel()
				testReductions(t, dev, dt, shape[:], everyReduction)
			})
		}
	}
}

func TestOnlyALongWaveOfColumnsStartsLate(t *testing.T) {
	for _, c := range []struct {
		side, axis int
		isLate     bool
	}{{1 << 14, 0, true}, {1 << 14, 1, false}, {1 << 11, 0, false}} {
		p, _ := primitives(func(in []*ir.Value) []*ir.Value {
			return []*ir.Value{in[0].Reduce(ir.Reduction{Kind: ir.MaxAbs}, []int{c.axis}, in[0].Type)}
		}).plan(lower.Target, like(storage.Float32, c.side, c.side))
		if steps := lowered(p, new(offline)).All(); len(steps) != 1 || steps[0].StartsLate != c.isLate {
			t.Errorf("%+v takes %d steps, and the first starts late: %t", c, len(steps), steps[0].StartsLate)
		}
	}
}

func TestReductionsOfViews(t *testing.T) {
	dev := openTwice(t)
	for start := 1; start <= 4; start++ {
		for axis := 1; axis <= 2; axis++ {
			t.Run(fmt.Sprint(start, axis), func(t *testing.T) {
				t.Parallel()
				shape := [][]int{1: {50, 4100, 1}, 2: {2, 2000, 68}}[axis]
				testReductions(t, dev, storage.Float32, shape, func(in []*ir.Value) []*ir.Value {
					return everyReduction([]*ir.Value{slice(in[0], axis, start, shape[axis]-4, 1)})
				})
			})
		}
	}
}

func testReductions(t *testing.T, dev *Device, dt storage.DataType, shape []int, program primitives) {
	onGPU, onCPU := program.compile(dev, like(dt, shape...)), program.compile(graph.CPU(), like(dt, shape...))
	reductions := reductionsOf(dtype.Type(dt))
	// Subnormal results are exempt from the relative bound.
	relative, subnormal := 1e-6, 0x1p-148
	if dt == storage.Float64 {
		relative, subnormal = 1e-14, 0x1p-1073
	}
	for name, next := range reduceData(dt, shape[0]*shape[1]*shape[2]) {
		x := filled(dt, next, shape...)
		got, again, want := onGPU(x), onGPU(x), onCPU(x)
		if !dt.IsFloat() {
			for k, r := range reductions {
				if !slices.Equal(must(storage.ToSlice[int64](got[k])), must(storage.ToSlice[int64](want[k]))) {
					t.Errorf("%v differs from the CPU's", r.Kind)
				}
			}
			continue
		}
		magnitude := values(want[len(want)-1])
		for k := range want {
			what, g, w := fmt.Sprintf("float64 mean of %s data", name), values(got[k]), values(want[k])
			bound := func(i int) float64 { return 1e-14*magnitude[i] + 0x1p-1073 }
			if k < len(reductions) {
				r := reductions[k]
				what = fmt.Sprintf("%v of %s data", r, name)
				bound = func(i int) float64 {
					switch r.Kind {
					case ir.Sum:
						return relative*magnitude[i]*float64(shape[1])/r.Divisor + subnormal
					case ir.Product:
						return max(relative, 0x1p-52*float64(shape[1]))*math.Abs(w[i]) + subnormal
					case ir.SumAbs, ir.RootSquare:
						return relative*w[i] + subnormal
					case ir.RootPower:
						return relative/min(math.Abs(r.P), 1)*w[i] + subnormal
					}
					return 0
				}
			}
			expectNear(t, what, g, w, bound)
			expectEqual(t, what+", run again", values(again[k]), g)
		}
	}
}

// The columns are constant, nearly so, far from zero, and huge.
func TestOnePassStatisticsOfBFloat16(t *testing.T) {
	noise := normal(1, 1)
	x := filled(storage.BFloat16, func(i int) float64 {
		return []float64{99.5, 1000 + 4*float64(1/(1+i/8)), 100 + noise(i), noise(i), 1e37 * (3 + noise(i)), 1e-30 * noise(i), 0, -3 * math.Abs(noise(i))}[i%8]
	}, 100_003, 8)
	expectFuncAsOnTheCPU(t, "std", openTwice(t), func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			spread := ops.Std(ops.Cast(in[0], storage.Float32), 1, 0)
			return []*graph.Node{ops.Div(spread, ops.Where(ops.Equal(spread, 0), 1, ops.Cast(ops.Std(ops.Cast(in[0], storage.Float64), 1, 0), storage.Float32)))}
		})
	}, 2e-6, x)
}
