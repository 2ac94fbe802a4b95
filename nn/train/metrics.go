package train

import (
	"cmp"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

const lossName = "loss"

// Objective builds the metrics of a batch from its tensors. Training minimises the
// one called "loss". Like the build callback of a graph.Func, it must have no side
// effects. g.Training tells training from evaluation.
type Objective func(g *graph.Graph, batch []*graph.Node) Metrics

// Metrics are scalars by name, each a mean over the examples of one batch.
type Metrics map[string]*graph.Node

// Scores are the means of Metrics over many batches. Each batch counts by its
// size, which is that of the first axis of its first tensor.
type Scores map[string]float64

// Names returns the names in order: "loss", and then the others sorted.
func (s Scores) Names() []string { return sortedNames(s) }

func sortedNames[V any](m map[string]V) []string {
	key := func(name string) string {
		if name == lossName {
			return ""
		}
		return "." + name
	}
	return slices.SortedFunc(maps.Keys(m), func(a, b string) int { return cmp.Compare(key(a), key(b)) })
}

// Accuracy returns the Float64 share of the labels that are the index of the first
// largest logit. The classes are the last axis of logits, which labels lacks, and
// there must be at least two. Negative labels are padding, and do not count. If there are
// no others the share is NaN, as is the loss with nn.IgnoreIndex.
func Accuracy(logits, labels *graph.Node) *graph.Node {
	graphs.Check("Accuracy", logits, labels)
	if shape := logits.Shape(); len(shape) == 0 || !slices.Equal(shape[:len(shape)-1], labels.Shape()) || labels.DataType().IsFloat() {
		panic(graphs.Error("Accuracy", []*graph.Node{logits, labels}, "the labels must be integers, in the shape of the logits without their last axis"))
	}
	if shape := logits.Shape(); shape[len(shape)-1] < 2 {
		panic(graphs.Error("Accuracy", []*graph.Node{logits, labels}, "the logits must have at least two classes on their last axis; "+
			"for the single logit of BCEWithLogits, put a column of zeros before it with Concat"))
	}
	labels = ops.Cast(labels, storage.Int64)
	count := func(mask *graph.Node) *graph.Node { return ops.Sum(ops.Cast(mask, storage.Float64)) }
	return ops.Div(count(ops.Equal(ops.ArgMax(logits, -1), labels)), count(ops.GreaterEqual(labels, 0)))
}
