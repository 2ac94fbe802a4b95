package optim_test

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
)

func optimizers(p nn.Parameters) map[string]optim.Optimizer {
	return map[string]optim.Optimizer{
		"AdamW":    optim.NewAdamW(p, 1e-6),
		"clipped":  optim.NewAdamW(p, 1e-6, optim.ClipNorm(1)),
		"RMSProp":  optim.NewRMSProp(p, 1e-6),
		"centered": optim.NewRMSProp(p, 1e-6, optim.Centered()),
	}
}

// BenchmarkUpdate times an update alone, of weights that fit the cache and of ones that do not.
func BenchmarkUpdate(b *testing.B) {
	for _, side := range []int{128, 2048} {
		p := nn.Params(nn.NewLinear(rand.New(rand.NewPCG(1, 2)), side, side, nn.NoBias()))
		grad := must(p[0].Variable.Value())
		for name, opt := range optimizers(p) {
			b.Run(name+"/"+strconv.Itoa(side), func(b *testing.B) {
				step := applier(opt)
				must(0, step.CallInto(nil, grad))
				for b.Loop() {
					must(0, step.CallInto(nil, grad))
				}
			})
		}
	}
}

func BenchmarkTrainingStep(b *testing.B) {
	rng := rand.New(rand.NewPCG(1, 2))
	model := nn.Sequential{nn.NewLinear(rng, 784, 256), nn.LayerFunc(ops.Tanh), nn.NewLinear(rng, 256, 10)}
	x := must(nn.NewLinear(rng, 784, 128).Weight.Value())
	for name, opt := range optimizers(nn.Params(model)) {
		b.Run(name, func(b *testing.B) {
			step := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				opt.Minimize(ops.Mean(ops.Exp(model.Forward(in[0]))))
				return nil
			})
			must(0, step.CallInto(nil, x))
			for b.Loop() {
				must(0, step.CallInto(nil, x))
			}
		})
	}
}
