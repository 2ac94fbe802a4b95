package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["optimizers follow PyTorch"] = optimizerTrajectories
	suites["optimizers resume from their state"] = optimizerState
	suites["optimizers flush only their own subnormals"] = optimizerSubnormals
	suites["mixed-precision training"] = mixedPrecisionTraining
}

type newOptimizer func(p nn.Parameters) optim.Optimizer

func withOptions[O optim.Optimizer](create func(nn.Parameters, float64, ...optim.Option) O, lr float64, opts ...optim.Option) newOptimizer {
	return func(p nn.Parameters) optim.Optimizer { return create(p, lr, opts...) }
}

// optimizerCases mirror those of fixtures/optimizers.py.
var optimizerCases = map[string]newOptimizer{
	"SGD":           withOptions(optim.NewSGD, 0.05),
	"SGD momentum":  withOptions(optim.NewSGD, 0.05, optim.Momentum(0.9), optim.WeightDecay(0.1)),
	"SGD Nesterov":  withOptions(optim.NewSGD, 0.05, optim.Momentum(0.8), optim.Nesterov()),
	"Adam":          withOptions(optim.NewAdam, 0.05),
	"Adam options":  withOptions(optim.NewAdam, 0.05, optim.Betas(0.5, 0.9), optim.Eps(0.01), optim.WeightDecay(0.1)),
	"AdamW":         withOptions(optim.NewAdamW, 0.05),
	"AdamW options": withOptions(optim.NewAdamW, 0.05, optim.Betas(0, 0.95), optim.Eps(0.01), optim.WeightDecay(0.3)),
	"RMSProp":       withOptions(optim.NewRMSProp, 0.01),
	"RMSProp options": withOptions(optim.NewRMSProp, 0.01,
		optim.Alpha(0.9), optim.Eps(0.01), optim.WeightDecay(0.1), optim.Momentum(0.5), optim.Centered()),
	"AdamW groups": func(p nn.Parameters) optim.Optimizer {
		rest := optim.Group(p[1:], optim.LRScale(0.1), optim.WeightDecay(0), optim.Betas(0.6, 0.8), optim.Eps(0.1))
		return optim.NewAdamW(p, 0.05, rest, optim.WeightDecay(0.2), optim.Warmup(4), optim.Cosine(18, 0))
	},
	"SGD groups": func(p nn.Parameters) optim.Optimizer {
		return optim.NewSGD(p, 0.05, optim.Group(p[:1], optim.Momentum(0.9), optim.LRScale(2)))
	},
	"warm-up":      withOptions(optim.NewSGD, 0.05, optim.Warmup(5)),
	"cosine":       withOptions(optim.NewAdam, 0.05, optim.Cosine(18, 0.1)),
	"step decay":   withOptions(optim.NewRMSProp, 0.01, optim.StepDecay(3, 0.5)),
	"clipping":     withOptions(optim.NewSGD, 0.1, optim.Momentum(0.5), optim.WeightDecay(0.1), optim.ClipNorm(2.5)),
	"accumulation": withOptions(optim.NewSGD, 0.05, optim.Momentum(0.9), optim.Accumulate(3)),
	"everything":   withOptions(optim.NewAdamW, 0.05, optim.StepDecay(2, 0.7), optim.ClipNorm(1.5), optim.Accumulate(2)),
}

// descent is the problem of fixtures/optimizers.py, whose loss leaves out some parameters in some calls.
type descent struct {
	device
	params nn.Parameters
	opt    optim.Optimizer
	steps  map[[3]bool]*graph.Func
}

func newDescent(d device, dt storage.DataType, create newOptimizer) *descent {
	values := []float64{-0.5, -0.125, 0.25, 0.625, 1, 1.375}
	p := &descent{device: d, steps: map[[3]bool]*graph.Func{}}
	for i, a := range []array{vector(values...).shaped(2, 3), vector(values[:3]...), vector(values[0]).shaped()} {
		p.params = append(p.params, nn.Parameter{Name: fmt.Sprint(i), Variable: graph.NewVariable(d.tensor(dt, a))})
	}
	p.opt = create(p.params)
	return p
}

// step returns the learning rate and all the weights after the given call.
func (p *descent) step(call int) array {
	uses := [3]bool{true, call%4 != 3, slices.Contains([]int{1, 6, 8}, call%9)}
	if p.steps[uses] == nil {
		p.steps[uses] = graph.NewFunc(p.dev, func(g *graph.Graph, in []node) []node {
			loss := ops.Zeros(g, in[0].DataType())
			for i, w := range p.params.Read(g) {
				if uses[i] {
					loss = ops.Add(loss, ops.Sum(ops.Add(ops.Div(ops.Pow(ops.Sub(w, in[0]), 2), 2), ops.Sin(w))))
				}
			}
			p.opt.Minimize(loss)
			return nil
		})
	}
	p.call(p.steps[uses], p.tensor(p.params[0].Variable.DataType(), vector(float64(call*7%5)/2-0.8).shaped()))
	lr, err := p.opt.LR()
	p.check(err)
	row := []float64{lr}
	for _, w := range p.params {
		row = append(row, p.value(w.Variable).data...)
	}
	return vector(row...)
}

func optimizerTrajectories(d device) {
	fixtures := loadFixtures(d, "optimizers")
	if len(fixtures) != len(optimizerCases) {
		d.Fatalf("%d fixtures for %d cases", len(fixtures), len(optimizerCases))
	}
	for name, rows := range fixtures {
		d.run(name, func(d device) {
			for dt, tolerance := range map[storage.DataType]float64{storage.Float64: 1e-13, storage.Float32: 2e-6} {
				p := newDescent(d, dt, optimizerCases[name])
				for call, want := range rows {
					d.near(fmt.Sprintf("%v after call %d", dt, call), p.step(call), want, 0, tolerance)
				}
			}
		})
	}
}

// optimizerState stops in the middle of an accumulation, after a change of the learning rate.
func optimizerState(d device) {
	first, second := newDescent(d, storage.Float32, optimizerCases["everything"]), newDescent(d, storage.Float32, optimizerCases["everything"])
	d.check(first.opt.SetLR(0.02))
	for call := range 7 {
		first.step(call)
	}
	to := append(second.opt.State(), second.params...)
	for i, from := range append(first.opt.State(), first.params...) {
		value, err := from.Variable.Value()
		d.check(err)
		d.check(to[i].Variable.Set(value))
	}
	for call := 7; call < 12; call++ {
		d.equal("the resumed run", second.step(call), first.step(call))
	}
}

func optimizerSubnormals(d device) {
	for dt, tiny := range map[storage.DataType]float64{storage.Float32: 0x1p-126, storage.Float64: 0x1p-1022} {
		w := graph.NewVariable(d.tensor(dt, vector(tiny/4, 1, 1, 1)))
		opt := optim.NewSGD(nn.Params(w), 1, optim.Momentum(0.5))
		step := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { opt.Apply(in); return nil })
		d.call(step, d.tensor(dt, vector(0, -tiny, 2*tiny, math.NaN())))
		d.call(step, d.tensor(dt, vector(0, 0, 0, 0)))
		d.equal("the momentum", d.value(opt.State()[1].Variable), vector(0, 0, tiny, math.NaN()))
		d.equal("the weights", d.value(w), vector(tiny/4, 1, 1, math.NaN()))
	}
}

func mixedPrecisionTraining(d device) {
	const rows, features, classes = 128, 16, 4
	rng := rand.New(rand.NewPCG(3, 4))
	x, labels := make([]float64, rows*features), make([]float64, rows)
	for i := range x {
		x[i] = rng.NormFloat64()
	}
	for i := range labels {
		labels[i] = float64(i % classes)
		x[i*features+i%classes] += 1.5
	}
	in := []*storage.Tensor{d.tensor(storage.Float32, vector(x...).shaped(rows, features)), d.tensor(storage.Int64, vector(labels...))}
	train := func(opts ...graph.Option) (losses []float64, weight *graph.Variable) {
		rng := rand.New(rand.NewPCG(1, 2))
		model := struct{ Hidden, Out *nn.Linear }{nn.NewLinear(rng, features, 32), nn.NewLinear(rng, 32, classes)}
		opt := optim.NewAdamW(nn.Params(&model), 0.005)
		step := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
			loss := nn.CrossEntropy(model.Out.Forward(ops.GELU(model.Hidden.Forward(in[0]))), in[1])
			opt.Minimize(loss)
			return []node{loss}
		}, opts...)
		for range 60 {
			losses = append(losses, d.call(step, in...)[0].data[0])
		}
		return losses, model.Hidden.Weight
	}
	want, _ := train()
	got, weight := train(graph.MixedPrecision())
	d.near("the losses", vector(got...), vector(want...), 0.01, 0)
	if slices.Equal(got, want) || !(got[len(got)-1] < got[0]/3) {
		d.Errorf("the losses must fall, and differ from those of Float32 by rounding, but are %v", got)
	}
	if w := d.value(weight); weight.DataType() != storage.Float32 || slices.Equal(w.data, d.rounded(storage.BFloat16, w).data) {
		d.Errorf("the weights are %v, or have only the precision of BFloat16", weight.DataType())
	}
}
