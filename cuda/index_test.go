package cuda

import (
	"fmt"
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
			sort(false, n/4, 4), sort(true, 2, 9), sort(true, 1, 100),
			b.Call(ir.ScatterAdd{}, t, []int{1, 7, 1}, keys, x),
			b.Call(ir.ScatterAdd{}, t, []int{1, 7, 4}, slice(keys, 1, 0, n/4, 1), x))
	}
	return out
}

func TestIndexRoutinesMatchTheCPU(t *testing.T) {
	expectAsOnTheCPU(t, openTwice(t), 0, everyIndexRoutine,
		filled(storage.Int64, func(i int) float64 { return float64(i * i % 7) }, indexTerms), filled(storage.Int64, normal(1, 100), indexTerms))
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
