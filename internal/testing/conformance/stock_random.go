package conformance

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

func init() { stockSuite("random graphs", randomStockGraphs) }

// randomGraph adds the named step, among random others that branch and join. It returns the cost and the nodes that lead to it.
func (p *stockProgram) randomGraph(first string) (cost stockNode, steps gorgonia.Nodes, names []string) {
	all := slices.Sorted(maps.Keys(stockSteps))
	var pool gorgonia.Nodes
	for len(pool) == 0 {
		shape := make([]int, p.rng.IntN(5))
		for i := range shape {
			shape[i] = p.size()
		}
		x := p.input(p.dt, p.normal(1, shape...))
		if y := stockSteps[first](p, x); y != nil {
			pool, p.params, names = gorgonia.Nodes{x, y}, append(p.params, x), []string{first}
		}
	}
	unused := gorgonia.Nodes{pool[1]}
	for len(pool) < 9 {
		x, name := pool[len(pool)-1-p.rng.IntN(min(len(pool), 3))], all[p.rng.IntN(len(all))]
		y := stockSteps[name](p, x)
		if y == nil || pool.Contains(y) {
			continue
		}
		if other := pool[p.rng.IntN(len(pool))]; slices.Equal(other.Shape(), y.Shape()) {
			y = must(gorgonia.HadamardProd(y, must(gorgonia.Cos(other))))
		}
		unused = append(slices.DeleteFunc(unused, func(n stockNode) bool { return n == x }), y)
		pool, names = append(pool, y), append(names, name)
	}
	for i, y := range unused {
		unused[i] = p.weighted(y)
	}
	return must(gorgonia.ReduceAdd(unused)), pool[1:], names
}

func randomStockGraphs(d device) {
	rounds := 4
	if testing.Short() || d.dev != graph.CPU() { // a GPU compiles each graph for a while
		rounds = 1
	}
	for round := range rounds {
		for i, first := range slices.Sorted(maps.Keys(stockSteps)) {
			seed, dt := fmt.Sprint(first, " ", round), []storage.DataType{storage.Float64, storage.Float32}[(i+round)%2]
			d.inTurn(seed, func(d device) { agreesWithTape(d, seed, first, dt) })
		}
	}
}

func agreesWithTape(d device, seed, first string, dt storage.DataType) {
	var names []string
	results := func(run func(p *stockProgram, cost stockNode) (grads []array)) (p *stockProgram, values, grads []array) {
		p = d.newStockProgram(seed, dt)
		cost, steps, used := p.randomGraph(first)
		p.differentiate(cost)
		nodes := gorgonia.Nodes{cost, steps[p.rng.IntN(len(steps))], steps[len(steps)-1]}
		read := make([]gorgonia.Value, len(nodes))
		for i, n := range nodes {
			gorgonia.Read(n, &read[i])
		}
		names, grads = used, run(p, cost)
		for i, n := range nodes {
			values = append(values, d.stockArray(n, read[i]))
		}
		return p, values, grads
	}
	_, wantValues, wantGrads := results(func(p *stockProgram, _ stockNode) []array {
		d.runAll(gorgonia.NewTapeMachine(p.eg, gorgonia.BindDualValues(p.params...)))
		return p.grads()
	})
	p, values, grads := results(func(p *stockProgram, cost stockNode) []array {
		m := p.machine()
		d.compiled(m)
		grads := p.grads()
		if dt == storage.Float64 {
			p.slopes(m, cost)
			d.runAll(m)
		}
		return grads
	})
	p.agree(fmt.Sprint(names, ": value"), values, wantValues)
	p.agree(fmt.Sprint(names, ": gradient"), grads, wantGrads)

	if slices.Contains(names, "BatchNorm") || d.dev != graph.CPU() { // a Func has the same kernels, and takes no batch norm
		return
	}
	p.agree(fmt.Sprint(names, " in a Func: result"), d.eval(func(g *graph.Graph, _ []node) []node {
		p := d.newStockProgram(seed, dt)
		p.in = g
		cost, _, _ := p.randomGraph(first)
		var params []node
		for _, n := range p.params {
			params = append(params, g.Adopt(n))
		}
		return append([]node{g.Adopt(cost)}, graph.Grad(g.Adopt(cost), params...)...)
	}), append(wantValues[:1:1], wantGrads...))
}
