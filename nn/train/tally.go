package train

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// tally sums metrics on the device, so that no step has to wait for its loss.
type tally struct {
	names []string        // known from the first graph on
	sums  *graph.Variable // the batches, the examples, and each metric times its examples
	// result is that of the latest call. Reading it reports a fault that a GPU found late.
	result [1]*storage.Tensor
	team   *team
}

const (
	batchesAt = iota
	examplesAt
	metricsAt
)

// add makes the graph add the metrics of its batch, and returns the results for its
// Func. If mustBeFinite is not nil and not finite, the call fails and assigns nothing.
func (t *tally) add(g *graph.Graph, batch []*graph.Node, metrics Metrics, mustBeFinite *graph.Node) []*graph.Node {
	names := sortedNames(metrics)
	if t.sums == nil {
		t.start(names, make([]float64, metricsAt+len(names)))
	} else if !slices.Equal(names, t.names) {
		panic(graphs.Error("Objective", nil, "the metrics are %q, but earlier in this run they were %q", names, t.names))
	}
	examples := 1
	if len(batch) > 0 && len(batch[0].Shape()) > 0 {
		examples = batch[0].Shape()[0]
	}
	// Selecting by index makes this one kernel, where stacking would make one per metric.
	sums := g.Read(t.sums)
	index := ops.Arange(g, storage.Int64, metricsAt+len(names))
	added := ops.Ones(g, storage.Float64)
	for i, name := range names {
		metric := metrics[name]
		if graphs.Check(fmt.Sprintf("Metrics[%q]", name), metric); slices.ContainsFunc(metric.Shape(), func(size int) bool { return size != 1 }) {
			panic(graphs.Error("Objective", []*graph.Node{metric}, "the metric %q must be a scalar; take its Mean", name))
		}
		added = ops.Where(ops.Equal(index, metricsAt+i), ops.Cast(ops.Reshape(metric), storage.Float64), added)
	}
	batches := ops.Add(ops.Cast(ops.Reshape(ops.Slice(sums, 0, batchesAt, batchesAt+1)), storage.Int64), 1)
	if mustBeFinite != nil {
		batches = requireFinite(batches, suspect{mustBeFinite, "the loss", notFiniteAdvice})
	}
	g.Assign(t.sums, ops.Where(ops.Equal(index, batchesAt), ops.Cast(batches, storage.Float64), ops.Add(sums, ops.Mul(added, t.team.counted(g, examples)))))
	return []*graph.Node{batches}
}

// call runs a Func whose graph ends in add, on the latest batch of a loader.
func (t *tally) call(f *graph.Func, from *data.Loader, batch []*storage.Tensor) error {
	if err := t.team.weigh(from); err != nil {
		return err
	}
	if t.result[0] == nil {
		t.result[0] = storage.Int(0)
	}
	return f.CallInto(t.result[:], batch...)
}

func (t *tally) start(names []string, sums []float64) {
	values, _ := storage.FromSlice(sums) // with no shape it cannot fail
	t.names, t.sums = names, graph.NewVariable(values)
}

// read waits for the calls so far, and returns a fault that one of them met.
func (t *tally) read() ([]float64, error) {
	if t.result[0] != nil {
		if _, err := t.result[0].Item(); err != nil {
			return nil, err
		}
	}
	if t.sums == nil {
		return nil, nil
	}
	sums, err := t.sums.Value()
	if err != nil {
		return nil, err
	}
	return storage.ToSlice[float64](sums)
}

// total is read for all ranks together.
func (t *tally) total() ([]float64, error) {
	sums, err := t.read()
	if err != nil {
		return nil, err
	}
	return t.team.total(sums)
}

func (t *tally) scores() (Scores, error) {
	sums, err := t.total()
	if err != nil {
		return nil, err
	}
	scores := Scores{}
	for i, name := range t.names {
		scores[name] = sums[metricsAt+i] / sums[examplesAt]
	}
	return scores, nil
}

func (t *tally) reset() error {
	if t.sums == nil {
		return nil
	}
	zeros, err := storage.New(storage.Float64, t.sums.Shape()...)
	if err != nil {
		return err
	}
	return t.sums.Set(zeros)
}
