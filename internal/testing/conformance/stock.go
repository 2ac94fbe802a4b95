package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

type stockNode = *gorgonia.Node

var must = gorgonia.Must

// stockTurn is held by each test of stock programs, since Gorgonia's graphs share constants and pools.
var stockTurn sync.Mutex

// stockSuite adds a suite that runs stock programs on a graph.Machine.
func stockSuite(name string, test func(d device)) {
	suites["Machine "+name] = func(d device) {
		stockTurn.Lock()
		defer stockTurn.Unlock()
		test(d)
	}
}

// inTurn runs a subtest to its end.
func (d device) inTurn(name string, test func(d device)) {
	d.Run(name, func(t *testing.T) { test(device{t, d.dev}) })
}

// stockProgram is a Gorgonia graph being built. Equal seeds give equal ones.
type stockProgram struct {
	device
	eg     *gorgonia.ExprGraph
	rng    *rand.Rand
	dt     storage.DataType
	params gorgonia.Nodes
	in     *graph.Graph // the Func that it is built in, if any
}

func (d device) newStockProgram(seed string, dt storage.DataType) *stockProgram {
	return &stockProgram{device: d, eg: gorgonia.NewGraph(), rng: seeded(seed), dt: dt}
}

// normal draws a value.
func (p *stockProgram) normal(scale float64, shape ...int) array {
	a := array{shape, make([]float64, layout.Count(shape))}
	for i := range a.data {
		a.data[i] = scale * p.rng.NormFloat64()
	}
	return a
}

// input adds a node that has a value.
func (p *stockProgram) input(dt storage.DataType, a array) stockNode {
	if p.in != nil {
		return p.in.Read(graph.NewVariable(p.tensor(dt, a))).Gorgonia()
	}
	name := gorgonia.WithName(fmt.Sprint("input ", len(p.eg.AllNodes())))
	n := gorgonia.NewTensor(p.eg, dt.Dtype(), len(a.shape), name, gorgonia.WithShape(a.shape...))
	p.let(n, a)
	return n
}

func (p *stockProgram) let(n stockNode, a array) {
	dt, err := storage.FromDtype(n.Dtype())
	p.check(err)
	v, err := stock.Value(n, p.tensor(dt, a))
	p.check(err)
	p.check(gorgonia.Let(n, v))
}

// param adds an input that the cost is differentiated by.
func (p *stockProgram) param(scale float64, shape ...int) stockNode {
	p.params = append(p.params, p.input(p.dt, p.normal(scale, shape...)))
	return p.params[len(p.params)-1]
}

func (p *stockProgram) number(v float64) stockNode {
	if p.dt == storage.Float32 {
		return gorgonia.NewConstant(float32(v))
	}
	return gorgonia.NewConstant(v)
}

// weighted returns a scalar that depends on each element of y in another way.
func (p *stockProgram) weighted(y stockNode) stockNode {
	if y.IsScalar() {
		return y
	}
	terms := must(gorgonia.HadamardProd(y, p.input(p.dt, p.normal(1, y.Shape()...))))
	return must(gorgonia.Sum(must(gorgonia.Reshape(terms, tensor.Shape{terms.DataSize()}))))
}

func (p *stockProgram) differentiate(cost stockNode) {
	p.Helper()
	_, err := gorgonia.Grad(cost, p.params...)
	p.check(err)
}

func (p *stockProgram) machine(opts ...graph.Option) *graph.Machine {
	p.Helper()
	m, err := graph.NewMachine(p.eg, p.dev, opts...)
	p.check(err)
	return m
}

func (d device) runAll(m gorgonia.VM) {
	d.Helper()
	d.check(m.RunAll())
	m.Reset()
}

// compiled runs a machine that must have translated all ops.
func (d device) compiled(m *graph.Machine) {
	d.Helper()
	if d.runAll(m); len(m.HostOps()) > 0 {
		d.Errorf("these nodes ran on the host: %v", m.HostOps())
	}
}

func (d device) stockArray(n stockNode, v gorgonia.Value) array {
	d.Helper()
	t, err := stock.Tensor(n, v)
	d.check(err)
	return d.array(t)
}

func (d device) valueOf(n stockNode) array { d.Helper(); return d.stockArray(n, n.Value()) }

func (d device) gradOf(n stockNode) array {
	d.Helper()
	v, err := n.Grad()
	d.check(err)
	return d.stockArray(n, v)
}

// grads returns copies of the gradients of the parameters.
func (p *stockProgram) grads() (all []array) {
	for _, n := range p.params {
		all = append(all, p.gradOf(n))
	}
	return all
}

// agree requires that two lists of results differ by rounding alone.
func (p *stockProgram) agree(what string, got, want []array) {
	p.Helper()
	limit := map[storage.DataType]float64{storage.Float64: 1e-10, storage.Float32: 1e-4}[p.dt]
	for i, w := range want {
		p.near(fmt.Sprint(what, " ", i), got[i], w, limit, limit*max(w.largest(), 1))
	}
}

// slopes checks the gradients of the latest run against finite differences of the cost.
func (p *stockProgram) slopes(m gorgonia.VM, cost stockNode) {
	p.Helper()
	const step = 1e-6
	for i, grad := range p.grads() {
		start, along := p.valueOf(p.params[i]), p.normal(1, grad.shape...)
		at := func(distance float64) float64 {
			moved := array{start.shape, slices.Clone(start.data)}
			for j := range moved.data {
				moved.data[j] += distance * along.data[j]
			}
			p.let(p.params[i], moved)
			p.runAll(m)
			return p.valueOf(cost).data[0]
		}
		got, want := 0.0, (at(step)-at(-step))/(2*step)
		for j, g := range grad.data {
			got += g * along.data[j]
		}
		p.let(p.params[i], start)
		p.near(fmt.Sprint("the slope along parameter ", i), vector(got), vector(want), 1e-6, 1e-6)
	}
}
