package train_test

import (
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// augmented serves one source for training, and another as its plain form.
type augmented struct {
	data.Source
	plain data.Source
}

func (a augmented) Plain() data.Source { return a.plain }

func TestEvaluationIsNotAugmented(t *testing.T) {
	of := func(values ...float64) data.Source { return must(data.Tensors(must(storage.FromSlice(values)))) }
	loop, m := walk()
	loop.Epochs, loop.Validation = 1, augmented{of(10, 30), of(1, 3)}
	loop.Data = must(data.NewLoader(loop.Validation, 2))
	loop.Objective = func(g *graph.Graph, batch []*graph.Node) train.Metrics {
		return train.Metrics{"loss": g.Read(m.W), "x": ops.Mean(batch[0])}
	}
	epoch := must(loop.Run(t.Context())).Epochs[0]
	scores := must(train.Evaluate(t.Context(), loop.Device, loop.Objective, loop.Validation, 2))
	if epoch.Train["x"] != 20 || epoch.Validation["x"] != 2 || scores["x"] != 2 {
		t.Errorf("the loop scored %v and Evaluate %v, want an x of 20 in training and else of 2", epoch, scores)
	}
}
