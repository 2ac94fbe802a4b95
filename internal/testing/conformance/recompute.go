package conformance

import (
	"fmt"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["recomputation"] = recomputation }

// marker builds a part of a model, with or without the mark.
type marker func(g *graph.Graph, build func())

func marked(g *graph.Graph, build func())   { g.Recompute(build) }
func unmarked(_ *graph.Graph, build func()) { build() }

func recomputation(d device) {
	for name, c := range map[string]struct {
		run func(d device, mark marker) []array
		// A GPU may order the sums of the two programs differently.
		tolerance float64
	}{
		"transformer":        {func(d device, mark marker) []array { return markedTransformer(d, mark, nil) }, 1e-5},
		"mixed transformer":  {func(d device, mark marker) []array { return markedTransformer(d, mark, graph.MixedPrecision()) }, 0x1p-7},
		"batch norm":         {markedConvolutions, 1e-5},
		"second derivatives": {markedDerivatives, 1e-12},
	} {
		d.run(name, func(d device) {
			if d.dev == graph.CPU() {
				c.tolerance = 0
			}
			want, scale := c.run(d, unmarked), 0.0
			for _, a := range want {
				scale = max(scale, a.largest()) // some gradients are nothing but rounding
			}
			for i, got := range c.run(d, marked) {
				d.near(fmt.Sprint("result ", i), got, want[i], 0, c.tolerance*scale)
			}
		})
	}
}

// twoSteps returns the loss and the gradients of two steps of training.
func twoSteps(d device, model any, forward func(x node) node, x input, opt graph.Option) []array {
	params := nn.Params(model)
	sgd := optim.NewSGD(params, 0.01)
	step := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		loss := ops.Mean(ops.Sin(forward(in[0])))
		grads := graph.Grad(loss, params.Read(g)...)
		sgd.Apply(grads)
		return append(grads, loss)
	}, graph.Training(), opt)
	batch := d.tensor(storage.Float32, x.draw(seeded("recomputation")))
	return append(d.call(step, batch), d.call(step, batch)...)
}

// markedTransformer has dropout, a frozen block, and a block that two parts share.
func markedTransformer(d device, mark marker, opt graph.Option) []array {
	rng := rand.New(rand.NewPCG(1, 2))
	shared, frozen := nn.NewTransformerBlock(rng, 32, 2, 64, nn.DropoutRate(0.25)), nn.NewTransformerBlock(rng, 32, 2, 64)
	nn.SetFrozen(frozen, true)
	blocks := nn.Sequential{shared, frozen, shared}
	return twoSteps(d, blocks, func(x node) node {
		for _, block := range blocks {
			mark(x.Graph(), func() { x = block.Forward(x) })
		}
		return x
	}, floats(2, 12, 32), opt)
}

// markedConvolutions also returns the running statistics, which each step must update once.
func markedConvolutions(d device, mark marker) []array {
	rng, norm := rand.New(rand.NewPCG(1, 2)), nn.NewBatchNorm(4)
	model := nn.Sequential{nn.NewConv2D(rng, 3, 4, 3), norm, nn.LayerFunc(ops.Tanh), nn.NewConv2D(rng, 4, 2, 3)}
	results := twoSteps(d, model, func(x node) node {
		mark(x.Graph(), func() { x = model.Forward(x) })
		return x
	}, floats(4, 3, 8, 8), nil)
	return append(results, d.value(norm.RunningMean), d.value(norm.RunningVar))
}

// markedDerivatives has nested parts with two results, random numbers and three backward passes.
func markedDerivatives(d device, mark marker) []array {
	rng, noise := seeded("recomputation"), graph.NewRNG(1)
	return d.call(graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		x, side := in[0], in[0]
		mark(g, func() {
			for range 2 {
				mark(g, func() {
					h := ops.Dropout(ops.Tanh(ops.MatMul(x, in[1])), 0.25, noise)
					x, side = ops.MatMul(ops.Softmax(h, 1), in[1]), ops.Mul(side, ops.Cos(h))
				})
			}
		})
		first := graph.Grad(ops.Sum(ops.Mul(x, side)), in...)
		second := graph.Grad(ops.Sum(ops.Sin(first[0])), in...)
		return append(append(first, second...), graph.Grad(ops.Sum(side), in[1])[0])
	}, graph.Training()), d.tensor(storage.Float64, small(5, 6).draw(rng)), d.tensor(storage.Float64, small(6, 6).draw(rng)))
}
