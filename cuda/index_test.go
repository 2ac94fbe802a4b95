package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// indexTerms takes every kernel to its second step, and is few enough for a sanitizer.
const indexTerms = 4 * 1201

// everyIndexRoutine takes Int64 vectors of indexTerms keys below 7, and of any values.
func everyIndexRoutine(in []*ir.Value) (out []*ir.Value) {
	const n = indexTerms
	b, keys := in[0].Builder(), in[0].Reshape(1, n)
	for _, t := range []dtype.Type{dtype.Float32, dtype.Float64, dtype.Int64} {
		x := in[1].Cast(t)
		sort := func(descending bool, rows, k int) *ir.Value {
			return b.Call(ir.ArgSort{Descending: descending}, dtype.Int64, []int{rows, k}, x.Reshape(rows, n/rows))
		}
		out = append(out,
			b.Call(ir.CumSum{}, t, []int{1, n, 1}, x), b.Call(ir.CumSum{}, t, []int{1, n / 4, 4}, x),
			sort(false, n/4, 4), sort(true, 2, 9), sort(true, 1, 100), sort(false, 1, n), sort(true, 2, 2000),
			b.Call(ir.ScatterAdd{}, t, []int{1, 7, 1}, keys, x), b.Call(ir.ScatterAdd{}, t, []int{4, 7, 1}, keys.Reshape(4, n/4), x),
			b.Call(ir.ScatterAdd{}, t, []int{1, 7, 4}, slice(keys, 1, 0, n/4, 1), x))
	}
	return out
}

func TestIndexRoutinesMatchTheCPU(t *testing.T) {
	expectAsOnTheCPU(t, openTwice(t), 0, everyIndexRoutine,
		filled(storage.Int64, func(i int) float64 { return float64(i * i % 7) }, indexTerms), filled(storage.Int64, normal(1, 100), indexTerms))
}

func TestSortsAndRunningSumsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64, storage.Int64} {
		for _, size := range [][3]int{{300, 1, 1}, {70, 13, 13}, {5, 768, 768}, {3, 2048, 33}, {3, 2049, 2049}, {2, 70_001, 32}, {2, 70_000, 512}, {2, 70_001, 513}, {1, 300_000, 300_000}} {
			t.Run(fmt.Sprint(dt, size), func(t *testing.T) {
				t.Parallel()
				rows, n, k := size[0], size[1], size[2]
				rng, special := rand.New(rand.NewPCG(1, 2)), []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 7}
				keys := filled(dt, func(int) float64 {
					if rng.IntN(4) == 0 {
						return special[rng.IntN(len(special))]
					}
					return 1e12 * rng.NormFloat64()
				}, rows, n)
				expectAsOnTheCPU(t, dev, 0, func(in []*ir.Value) []*ir.Value {
					b := in[0].Builder()
					return []*ir.Value{
						b.Call(ir.ArgSort{Descending: k%2 == 0}, dtype.Int64, []int{rows, k}, in[0]), b.Call(ir.CumSum{}, in[1].Type, in[1].Shape, in[1]),
					}
				}, keys, filled(dt, func(int) float64 { return float64(rng.IntN(99) - 49) }, rows, n, 1))
			})
		}
	}
}

// With many lines, a GPU pads by gathering.
func TestPadsOfManyLinesMatchTheCPU(t *testing.T) {
	build := func(_ *graph.Graph, in []*graph.Node) (out []*graph.Node) {
		for i, pad := range []func(*graph.Node, int, int, int) *graph.Node{ops.ReflectPad, ops.ReplicatePad, ops.CircularPad} {
			y := pad(pad(in[0], -1, 2, 8*i), 1, i, 1)
			out = append(out, y, graph.VJP(y, y, in[0])[0])
		}
		return out
	}
	x := filled(storage.Float32, func(i int) float64 { return float64(i % 101) }, 20, 5, 7)
	got := must(graph.NewFunc(openTwice(t), build).Call(x))
	for i, want := range must(graph.NewFunc(graph.CPU(), build).Call(x)) {
		expectEqual(t, fmt.Sprint("result ", i), values(got[i]), values(want))
	}
}

func TestIndexKernelsCompile(t *testing.T) {
	sourceOf(everyIndexRoutine, like(storage.Int64, indexTerms), like(storage.Int64, indexTerms)).expectCompiles(t, "index", 75, 120)
}

func BenchmarkIndexing(b *testing.B) {
	type node = *graph.Node
	dev, rng := open(b), graph.NewRNG(1)
	run := func(name string, op func(in []node) node, in ...*storage.Tensor) {
		f := graph.NewFunc(dev, func(_ *graph.Graph, in []node) []node { return []node{op(in)} }, graph.Training())
		b.Run(fmt.Sprint(name, in[0].Shape()), func(b *testing.B) { timeCalls(b, dev, f, in...) })
	}
	floats := func(shape ...int) *storage.Tensor {
		return must(filled(storage.Float32, normal(1, 1), shape...).To(dev))
	}
	activations := floats(16384, 384)
	for _, rows := range []int{256, 50_000} {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.1, 1, uint64(rows-1))
		table, tokens := floats(rows, 384), must(filled(storage.Int32, func(int) float64 { return float64(zipf.Uint64()) }, 16384).To(dev))
		run("lookup", func(in []node) node { return ops.IndexSelect(in[0], 0, in[1]) }, table, tokens)
		run("gradient", func(in []node) node { return graph.VJP(ops.IndexSelect(in[0], 0, in[1]), in[2], in[0])[0] }, table, tokens, activations)
	}
	run("dropout", func(in []node) node { return ops.Dropout(in[0], 0.1, rng) }, activations)
	for _, shape := range [][]int{{1, -1}, {-1, 16}, {-1, 384}, {128, -1}} {
		x := must(activations.Reshape(shape...))
		run("cumsum", func(in []node) node { return ops.CumSum(in[0], 1) }, x)
		run("sort", func(in []node) node { values, _ := ops.Sort(in[0], 1); return values }, x)
		run("top8", func(in []node) node { values, _ := ops.TopK(in[0], 8, 1); return values }, x)
	}
}
