package nn_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestRecomputeTrainsToTheSameCheckpoint(t *testing.T) {
	train := func(wrap func(nn.Layer) nn.Layer) (file []byte, products int) {
		rng := rand.New(rand.NewPCG(1, 2))
		model := nn.Sequential{
			wrap(nn.NewTransformerBlock(rng, 4, 2, 8, nn.DropoutRate(0.5))),
			wrap(nn.Sequential{nn.NewBatchNorm(2), wrap(nn.NewDropout(rng, 0.5)), nn.NewLinear(rng, 4, 2)}),
		}
		opt := optim.NewAdam(nn.Params(model), 0.1)
		step := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			opt.Minimize(ops.Sum(ops.Sin(model.Forward(in[0]))))
			return nil
		}, graph.Training())
		x := tensortest.Of(storage.Float32, []int{1, 2, 4}, 1, -2, 3, 4, 0, 6, -7, 8)
		for range 3 {
			tensortest.Must(step.Call(x))
		}
		path := filepath.Join(t.TempDir(), "state.safetensors")
		if err := checkpoint.Save(path, &struct{ Model, Optimizer any }{model, opt}); err != nil {
			t.Fatal(err)
		}
		return tensortest.Must(os.ReadFile(path)), strings.Count(tensortest.Must(step.Plan(x)), "matmul")
	}
	want, fewer := train(func(l nn.Layer) nn.Layer { return l })
	got, products := train(nn.Recompute)
	if !bytes.Equal(got, want) {
		t.Error("the checkpoints differ")
	}
	if products <= fewer {
		t.Errorf("there are %d products, and %d without Recompute", products, fewer)
	}
}
