package train_test

import (
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestAVariableThatTheModelLacksGetsAWarning(t *testing.T) {
	for _, c := range []struct {
		frozen   bool
		use      func(*graph.Node) *graph.Node
		warnings int
	}{{false, ops.Copy, 1}, {true, ops.Copy, 0}, {false, ops.StopGradient, 0}} {
		var progress strings.Builder
		loop, m := walk()
		captured := graph.NewVariable(storage.Scalar(2.0))
		captured.SetFrozen(c.frozen)
		loop.Epochs, loop.Progress, loop.Objective = 2, &progress, func(g *graph.Graph, _ []*graph.Node) train.Metrics {
			return train.Metrics{"loss": ops.Mul(g.Read(m.W), c.use(g.Read(captured)))}
		}
		must(loop.Run(t.Context()))
		if text := progress.String(); strings.Count(text, "warning: ") != c.warnings || strings.Count(text, "unheld_test.go:") != c.warnings || item(m.W) != -8 {
			t.Errorf("W is %v, want -8 and %d warnings in\n%s", item(m.W), c.warnings, text)
		}
	}
}

func TestAWatchedLoopNamesTheOpAndShowsItsTaps(t *testing.T) {
	var seen []float64
	loop, m := walk()
	loop.Options, loop.Objective = []graph.Option{graph.WatchNaN()}, func(g *graph.Graph, _ []*graph.Node) train.Metrics {
		x := ops.Tap(ops.Sub(g.Read(m.W), 1), func(x *storage.Tensor) { seen = append(seen, must(x.Item())) })
		return train.Metrics{"loss": ops.Log(x)}
	}
	_, err := loop.Run(t.Context())
	if err == nil || !strings.Contains(err.Error(), "ops.Log(float64[]): it made a NaN") || len(seen) != 1 || seen[0] != -1 || item(m.W) != 0 {
		t.Errorf("got the error %v, the taps %v and W = %v", err, seen, item(m.W))
	}
	t.Log(err)
}
