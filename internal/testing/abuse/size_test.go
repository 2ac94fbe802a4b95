package abuse_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
)

type builder = func(g *graph.Graph, in []node) []node

func repeated(opsEach int, layer func(y, x node) node) func(nodes int) builder {
	return func(nodes int) builder {
		return func(_ *graph.Graph, in []node) []node {
			y := in[0]
			for range nodes / opsEach {
				y = layer(y, in[0])
			}
			return graph.Grad(ops.Sum(y), in[0])
		}
	}
}

// largeGraphs make about that many nodes before they differentiate.
var largeGraphs = map[string]func(nodes int) builder{
	"chain":      repeated(2, func(y, x node) node { return ops.Sigmoid(ops.Add(y, x)) }),
	"reductions": repeated(4, func(y, x node) node { return ops.Add(ops.Div(y, ops.Unsqueeze(ops.Norm(y, 2, 1), 1)), x) }),
	"products":   repeated(2, func(y, x node) node { return ops.Tanh(ops.MatMul(y, x)) }),
	"outputs": func(nodes int) builder {
		return func(_ *graph.Graph, in []node) (out []node) {
			for i := range nodes / 2 {
				out = append(out, ops.Mul(in[0], i))
			}
			return out
		}
	},
	"parameters": func(nodes int) builder {
		var model nn.Sequential
		for range nodes / 50 {
			model = append(model, nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 4, 4))
		}
		opt := optim.NewAdamW(nn.Params(model), 1e-3, optim.ClipNorm(1))
		return func(_ *graph.Graph, in []node) []node {
			opt.Minimize(ops.Sum(model.Forward(in[0])))
			return nil
		}
	},
}

// The time for each node should be the same at both sizes.
func BenchmarkLargeGraphs(b *testing.B) {
	for name, sized := range largeGraphs {
		for _, nodes := range []int{10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/nodes=%d", name, nodes), func(b *testing.B) {
				build := sized(nodes)
				for b.Loop() {
					tt.Must(graph.Eval(graph.CPU(), build, batch(4)))
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*nodes), "µs/node")
			})
		}
	}
}
