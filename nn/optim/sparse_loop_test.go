package optim_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Momentum would move the rows of the first batch again if the second one updated the whole table, or row 0 for the steps that did not run.
func TestAnEmbeddingStaysSparseInControlFlow(t *testing.T) {
	type nodes = []*graph.Node
	for name, around := range map[string]func(runs *graph.Node, h nodes, step func(nodes) nodes) nodes{
		"twice": func(_ *graph.Node, h nodes, step func(nodes) nodes) nodes { return step(step(h)) },
		"Recompute": func(runs *graph.Node, h nodes, step func(nodes) nodes) nodes {
			runs.Graph().Recompute(func() { h = step(h) })
			return h
		},
		"Cond": func(runs *graph.Node, h nodes, step func(nodes) nodes) nodes {
			return ops.Cond(runs, func() nodes { return step(h) }, func() nodes { return h })
		},
		"While": func(runs *graph.Node, h nodes, step func(nodes) nodes) nodes {
			return ops.While(2, h, func(nodes) *graph.Node { return runs }, step)
		},
	} {
		table := nn.NewEmbedding(rand.New(rand.NewPCG(1, 2)), 100, 1, nn.Sparse())
		opt := optim.NewAdam(nn.Params(table), 0.1)
		f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in nodes) nodes {
			final, _ := ops.Scan(3, nodes{ops.Zeros(g, storage.Float32, 1)}, in, func(h, id nodes) (_, _ nodes) {
				return around(ops.Less(id[0], 50), h, func(h nodes) nodes { return nodes{ops.Sin(ops.Add(h[0], table.Forward(id[0])))} }), nil
			})
			opt.Minimize(ops.Sum(final[0]))
			return nil
		})
		weights := func() []float32 {
			return tensortest.Must(storage.ToSlice[float32](tensortest.Must(table.Weight.Value())))
		}
		for _, ids := range [][]float64{{0, 1, 70}, {2, 80, 3}} {
			before := weights()
			tensortest.Must(f.Call(tensortest.Of(storage.Int64, []int{3}, ids...)))
			for row, w := range weights() {
				isUsed := slices.Contains(ids, float64(row)) && (row < 50 || name == "twice" || name == "Recompute")
				if moved := w != before[row]; moved != isUsed {
					t.Errorf("%s of %v: row %d went from %v to %v", name, ids, row, before[row], w)
				}
			}
		}
	}
}
