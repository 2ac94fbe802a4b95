package train

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Whole returns a metric that is no mean over batches, such as a median or a correlation. Validation and
// [Evaluate] keep the nodes of every batch on the host, and then call score once, with values[i] holding
// all the elements of nodes[i] in the order of the examples. It may change them. Every rank gets those of all ranks.
//
// The result must go into [Metrics] as it is: a call that computes with it fails. The scores of training leave it out.
func Whole(score func(values [][]float64) float64, nodes ...*graph.Node) *graph.Node {
	if score == nil || len(nodes) == 0 {
		panic(graphs.Error("Whole", nil, "it takes a function and at least one node"))
	}
	return newWhole("Whole", func(values [][]float64, name string, into Scores) error {
		into[name] = score(values)
		return nil
	}, nodes...)
}

// whole is a metric of all examples together.
type whole struct {
	nodes []*graph.Node
	score scorer
}

type scorer func(values [][]float64, name string, into Scores) error

// tracing has, for each graph whose Objective is running, the nodes that stand for wholes.
var tracing sync.Map // of *graph.Graph to map[*graph.Node]whole

func newWhole(op string, score scorer, nodes ...*graph.Node) *graph.Node {
	g := graphs.Check(op, nodes...)
	misuse := graphs.Error(op, nil, "this metric has no value for one batch; put it in the Metrics of a Loop or of Evaluate as it is, and not as the loss")
	node := graphs.Apply(g, bridge.Op[*graph.Node]{Name: op, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
		return in[0].Require(in[1], func(int64) error { return misuse })
	}}, ops.Zeros(g, storage.Int64), ops.Zeros(g, storage.Bool))
	node = ops.Cast(node, storage.Float64)
	if wholes, ok := tracing.Load(g); ok {
		wholes.(map[*graph.Node]whole)[node] = whole{slices.Clone(nodes), score}
	}
	return node
}

// trace calls the objective, and tells its means from its wholes.
func (o Objective) trace(g *graph.Graph, batch []*graph.Node) (means Metrics, wholes map[string]whole) {
	made := map[*graph.Node]whole{}
	tracing.Store(g, made)
	defer tracing.Delete(g)
	means, wholes = Metrics{}, map[string]whole{}
	for name, node := range o(g, batch) {
		if w, ok := made[node]; ok {
			wholes[name] = w
		} else {
			means[name] = node
		}
	}
	return means, wholes
}

// collector keeps what the wholes need of each batch.
type collector struct {
	kept map[string]*kept // known from the first graph on
}

type kept struct {
	score   scorer
	latest  []*storage.Tensor // by node
	batches [][][]float64     // by node and batch
}

// watch makes the graph hand over the nodes of its wholes.
func (c *collector) watch(wholes map[string]whole) {
	if c.kept == nil {
		c.kept = map[string]*kept{}
		for name, w := range wholes {
			c.kept[name] = &kept{w.score, make([]*storage.Tensor, len(w.nodes)), make([][][]float64, len(w.nodes))}
		}
	}
	if !maps.EqualFunc(wholes, c.kept, func(w whole, k *kept) bool { return len(w.nodes) == len(k.latest) }) {
		panic(graphs.Error("Objective", nil, "the metrics %q or their nodes differ from the %q of an earlier batch", sortedNames(wholes), sortedNames(c.kept)))
	}
	for _, name := range sortedNames(wholes) {
		latest := c.kept[name].latest
		for i, node := range wholes[name].nodes {
			ops.Tap(ops.Cast(node, storage.Float64), func(value *storage.Tensor) { latest[i] = value })
		}
	}
}

// keep takes the values of the latest call, unless its batch only stood in for an empty share.
func (c *collector) keep(from *data.Loader) error {
	for _, k := range c.kept {
		for i, latest := range k.latest {
			values, err := storage.ToSlice[float64](latest)
			if err != nil {
				return err
			}
			k.batches[i] = append(k.batches[i], values[:len(values)*int(math.Ceil(from.Share()))])
		}
	}
	return nil
}

func (c *collector) forget() {
	for _, k := range c.kept {
		clear(k.batches)
	}
}

// score adds the wholes to the scores.
func (c *collector) score(ranks *team, into Scores) (err error) {
	for _, name := range sortedNames(c.kept) {
		k := c.kept[name]
		values := make([][]float64, len(k.batches))
		for i := range values {
			if values[i], err = ranks.join(k.batches[i]); err != nil {
				return err
			}
		}
		if err := k.score(values, name, into); err != nil {
			return fmt.Errorf("the metric %q: %w", name, err)
		}
	}
	return nil
}
