package train

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// warningOfUnheld returns an objective that warns, once, if its loss depends on trainable variables which the
// Model lacks, as it does a layer that a LayerFunc has captured. That is no error, since a teacher's look the same.
func (r *run) warningOfUnheld(objective Objective) Objective {
	warned := false
	return func(g *graph.Graph, batch []*graph.Node) Metrics {
		if warned {
			return objective(g, batch)
		}
		held := map[*graph.Variable]bool{}
		walk.Root(r.Model).All(func(n walk.Node) { held[n.Variable()] = true })
		var unheld []*graph.Node
		var reads []error
		graphs.OnUse(g, func(v *graph.Variable, n *graph.Node) {
			if !held[v] && !v.Frozen() && v.DataType().IsFloat() {
				unheld = append(unheld, n)
				reads = append(reads, graphs.Error("Read", []*graph.Node{n}, "the Model does not hold this variable, so it is neither trained nor saved"))
			}
		})
		metrics := objective(g, batch)
		if graphs.OnUse(g, nil); unheld == nil || metrics[lossName].Graph() != g {
			return metrics
		}
		if first := slices.Index(graphs.Influences(metrics[lossName], unheld), true); first >= 0 {
			warned = true
			r.progress.line("warning: %v; put its layer in an exported field, not in a closure, or if it is meant to stay as it is, use nn.SetFrozen", reads[first])
		}
		return metrics
	}
}
