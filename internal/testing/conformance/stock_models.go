package conformance

import (
	"math"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

func init() {
	stockSuite("MLP", func(d device) {
		trainsLikeTape(d, storage.Float64, gorgonia.NewAdamSolver, stockMLP, 16, 6)
		trainsLikeTape(d, storage.Float32, gorgonia.NewAdamSolver, stockMLP, 16, 6)
		trainsLikeTape(d, storage.Float64, gorgonia.NewVanillaSolver, stockMLP, 1, 6)
	})
	stockSuite("convnet", func(d device) { trainsLikeTape(d, storage.Float32, gorgonia.NewMomentum, stockConvnet, 6, 2, 8, 8) })
	stockSuite("LSTM", func(d device) { trainsLikeTape(d, storage.Float64, gorgonia.NewRMSPropSolver, stockLSTM, 5, 4, 3) })
	stockSuite("dropout", stockDropout)
	stockSuite("batch norm", stockBatchNorm)
}

const stockClasses = 3

func (p *stockProgram) linear(x stockNode, out int) stockNode {
	in := x.Shape()[1]
	product := must(gorgonia.Mul(x, p.param(1/math.Sqrt(float64(in)), in, out)))
	return must(gorgonia.BroadcastAdd(product, p.param(0.1, 1, out), nil, []byte{0}))
}

func stockMLP(p *stockProgram, x stockNode) stockNode {
	hidden := must(gorgonia.Rectify(p.linear(x, 12)))
	return p.linear(must(gorgonia.Sigmoid(p.linear(hidden, 8))), stockClasses)
}

func stockConvnet(p *stockProgram, x stockNode) stockNode {
	for _, filters := range []int{4, 6} {
		x = must(gorgonia.Conv2d(x, p.param(0.3, filters, x.Shape()[1], 3, 3), tensor.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
		normal, _, _, _, err := gorgonia.BatchNorm(x, p.param(1, 1, filters, 1, 1), p.param(0.1, 1, filters, 1, 1), 0.1, 1e-5)
		x = must(gorgonia.MaxPool2D(must(gorgonia.Rectify(must(normal, err))), tensor.Shape{2, 2}, []int{0, 0}, []int{2, 2}))
	}
	return p.linear(must(gorgonia.Reshape(x, tensor.Shape{x.Shape()[0], -1})), stockClasses)
}

// stockLSTM takes [batch, time, features].
func stockLSTM(p *stockProgram, x stockNode) stockNode {
	const width = 5
	batch, features := x.Shape()[0], x.Shape()[2]
	weight, bias := p.param(0.4, features+width, 4*width), p.param(0.1, 1, 4*width)
	h, c := p.input(p.dt, p.normal(0, batch, width)), p.input(p.dt, p.normal(0, batch, width))
	for t := range x.Shape()[1] {
		joined := must(gorgonia.Concat(1, must(gorgonia.Slice(x, nil, gorgonia.S(t))), h))
		gates := must(gorgonia.BroadcastAdd(must(gorgonia.Mul(joined, weight)), bias, nil, []byte{0}))
		gate := func(i int, activation stockUnary) stockNode {
			return must(activation(must(gorgonia.Slice(gates, nil, gorgonia.S(i*width, (i+1)*width)))))
		}
		written := must(gorgonia.HadamardProd(gate(0, gorgonia.Sigmoid), gate(1, gorgonia.Tanh)))
		c = must(gorgonia.Add(must(gorgonia.HadamardProd(gate(2, gorgonia.Sigmoid), c)), written))
		h = must(gorgonia.HadamardProd(gate(3, gorgonia.Sigmoid), must(gorgonia.Tanh(c))))
	}
	return p.linear(h, stockClasses)
}

// trainsLikeTape trains a classifier on two batches in turn, on both machines.
func trainsLikeTape[S gorgonia.Solver](
	d device, dt storage.DataType, newSolver func(...gorgonia.SolverOpt) S, model func(p *stockProgram, x stockNode) stockNode, shape ...int,
) {
	train := func(newMachine func(p *stockProgram) gorgonia.VM) (p *stockProgram, results []array) {
		p = d.newStockProgram("model", dt)
		x, y := p.input(dt, p.normal(1, shape...)), p.input(dt, p.normal(0, shape[0], stockClasses))
		logs := must(gorgonia.Log(must(gorgonia.SoftMax(model(p, x)))))
		cost := must(gorgonia.Neg(must(gorgonia.Mean(must(gorgonia.HadamardProd(logs, y))))))
		var costValue gorgonia.Value
		gorgonia.Read(cost, &costValue)
		p.differentiate(cost)
		var inputs, targets [2]array
		for i := range inputs {
			inputs[i], targets[i] = p.normal(1, shape...), p.normal(0, y.Shape()...)
			for row := range shape[0] {
				targets[i].data[row*stockClasses+p.rng.IntN(stockClasses)] = 1
			}
		}
		m, solver, losses := newMachine(p), newSolver(gorgonia.WithLearnRate(0.02)), vector()
		defer m.Close()
		for step := range 22 {
			p.let(x, inputs[step%2])
			p.let(y, targets[step%2])
			d.runAll(m)
			d.check(solver.Step(gorgonia.NodesToValueGrads(p.params)))
			losses = vector(append(losses.data, d.stockArray(cost, costValue).data[0])...)
		}
		if own, ok := m.(*graph.Machine); ok {
			d.compiled(own)
		}
		if l := losses.data; l[20]+l[21] >= l[0]+l[1] {
			d.Errorf("the losses do not fall: %v", l)
		}
		return p, []array{losses, d.valueOf(p.params[0])}
	}
	_, want := train(func(p *stockProgram) gorgonia.VM {
		return gorgonia.NewTapeMachine(p.eg, gorgonia.BindDualValues(p.params...))
	})
	p, got := train(func(p *stockProgram) gorgonia.VM { return p.machine(graph.BindDualValues(p.params...)) })
	p.agree("losses and weights", got, want)
	_, got = train(func(p *stockProgram) gorgonia.VM { return p.machine() })
	p.agree("without dual values, losses and weights", got, want)
}

func stockDropout(d device) {
	const n, chance = 4000, 0.25
	p := d.newStockProgram("dropout", storage.Float32)
	x := p.param(1, n)
	y := must(gorgonia.Dropout(x, chance))
	p.differentiate(must(gorgonia.Sum(y)))
	m, in := p.machine(), d.valueOf(x)
	var masks [2]array
	for i := range masks {
		d.compiled(m)
		masks[i] = d.gradOf(x)
		want, dropped := vector(slices.Clone(in.data)...), 0.0
		for j, factor := range masks[i].data {
			if want.data[j] /= 1 - chance; factor == 0 {
				want.data[j], dropped = 0, dropped+1
			} else if math.Abs(factor-1/(1-chance)) > 1e-6 {
				d.Fatalf("the gradient of a kept element is %v", factor)
			}
		}
		if d.near("the result", d.valueOf(y), want, 1e-6, 0); math.Abs(dropped/n-chance) > 0.05 { // 7 deviations
			d.Errorf("it dropped %v of %d", dropped, n)
		}
	}
	if slices.Equal(masks[0].data, masks[1].data) {
		d.Error("two runs have the same mask")
	}
	d.compiled(p.machine(graph.EvalMode()))
	d.equal("the result in evaluation", d.valueOf(y), in)
	d.equal("the gradient in evaluation", d.gradOf(x), vector(slices.Repeat([]float64{1}, n)...))
}

// stockBatchNorm trains, and then evaluates on the same machine with the statistics that it has gathered.
func stockBatchNorm(d device) {
	run := func(newMachine func(p *stockProgram) gorgonia.VM) (p *stockProgram, m gorgonia.VM, cost stockNode, results []array) {
		p = d.newStockProgram("batch norm", storage.Float64)
		x := p.param(1, 4, 3, 2, 2)
		y, _, _, op, err := gorgonia.BatchNorm(x, p.param(1, 1, 3, 1, 1), p.param(1, 1, 3, 1, 1), 0.25, 1e-3)
		cost = p.weighted(must(y, err))
		p.differentiate(cost)
		m = newMachine(p)
		for step := range 5 {
			if step == 3 {
				d.check(op.SetTraining(false))
			}
			p.let(x, p.normal(2, x.Shape()...))
			d.runAll(m)
			mean, variance := op.Stats()
			results = append(results, d.valueOf(cost), vector(slices.Concat(mean.Data().([]float64), variance.Data().([]float64))...))
		}
		return p, m, cost, results
	}
	_, _, _, want := run(func(p *stockProgram) gorgonia.VM { return gorgonia.NewTapeMachine(p.eg) })
	p, m, cost, got := run(func(p *stockProgram) gorgonia.VM { return p.machine() })
	p.agree("cost and statistics", got, want)
	p.slopes(m, cost)
}
