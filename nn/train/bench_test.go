package train_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// BenchmarkStep times the steps of a Loop over an MLP, with their checks.
func BenchmarkStep(b *testing.B) {
	for _, c := range []struct{ in, hidden, batch int }{{16, 32, 16}, {784, 256, 64}, {1024, 1024, 8}} {
		b.Run(fmt.Sprint(c), func(b *testing.B) {
			rng := rand.New(rand.NewPCG(1, 2))
			model := nn.Sequential{nn.NewLinear(rng, c.in, c.hidden), nn.LayerFunc(ops.Tanh), nn.NewLinear(rng, c.hidden, 10)}
			x, labels := make([]float32, 100*c.batch*c.in), make([]int, 100*c.batch)
			for i := range x {
				x[i], labels[i/c.in] = rng.Float32()-0.5, rng.IntN(10)
			}
			source := must(data.Tensors(must(storage.FromSlice(x, len(labels), c.in)), must(storage.FromInts(labels))))
			must(train.Loop{
				Device: graph.CPU(), Model: model, Optimizer: optim.NewAdamW(nn.Params(model), 1e-4), Progress: io.Discard,
				Data: must(data.NewLoader(source, c.batch)), Epochs: 1 + b.N,
				Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
					return train.Metrics{"loss": nn.CrossEntropy(model.Forward(batch[0]), batch[1])}
				},
				AfterEpoch: func(h train.History) error {
					if len(h.Epochs) == 1 {
						b.ResetTimer()
					}
					return nil
				},
			}.Run(b.Context()))
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(100*b.N), "µs/step")
		})
	}
}
