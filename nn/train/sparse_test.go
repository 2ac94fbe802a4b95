package train_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
)

// An epoch has four batches, so the checkpoint falls inside an accumulation.
func TestSparseEmbeddingsResume(t *testing.T) {
	run := func(epochs int, checkpoint string) []float64 {
		l := disttest.NewSparseLoop(dist.Single(), optim.Accumulate(3))
		objective := l.Objective
		l.Objective = func(g *graph.Graph, batch []*graph.Node) (metrics train.Metrics) {
			g.Recompute(func() { metrics = objective(g, batch) })
			return metrics
		}
		l.Epochs, l.Checkpoint, l.Options = epochs, checkpoint, []graph.Option{graph.MixedPrecision()}
		must(l.Run(t.Context()))
		return disttest.Weights(nn.Params(l.Model))
	}
	path := filepath.Join(t.TempDir(), "run.safetensors")
	early, want := run(1, path), run(3, "")
	if !slices.Equal(run(3, path), want) {
		t.Error("the resumed run differs")
	}
	if slices.Equal(early, want) || !slices.Equal(early[:4], want[:4]) {
		t.Error("training must change the rows that are used, and only those")
	}
}
