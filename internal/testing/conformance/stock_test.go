package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// stockMachines run a graph and leave the gradients of its parameters.
var stockMachines = map[string]func(p *stockProgram, cost stockNode){
	"tape": func(p *stockProgram, cost stockNode) {
		if len(p.params) > 0 {
			p.differentiate(cost)
		}
		p.runAll(gorgonia.NewTapeMachine(p.eg, gorgonia.BindDualValues(p.params...)))
	},
	"Lisp": func(p *stockProgram, _ stockNode) { p.runAll(gorgonia.NewLispMachine(p.eg)) },
	"Reef": func(p *stockProgram, cost stockNode) {
		if len(p.params) > 0 {
			p.differentiate(cost)
		}
		p.compiled(p.machine())
	},
}

// TestOpsInStockPrograms runs the op tables between stock ops, against the same references.
func TestOpsInStockPrograms(t *testing.T) {
	d := device{t, graph.CPU()}
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		references := loadFixtures(d, table)
		for i, c := range tables[table]() {
			want := references[c.name()]
			isEmpty := func(a array) bool { return len(a.data) == 0 }
			// Gorgonia has no empty tensors, and no place for the variables of a layer.
			if slices.ContainsFunc(append(c.inputs(), want...), isEmpty) || strings.Contains(c.torch, "load(") || testing.Short() && i%8 != 0 {
				continue
			}
			// Nor can its machines run control flow.
			if table == "science" && c.loops(d) {
				continue
			}
			for name, machine := range stockMachines {
				d.inTurn(name+"/"+c.name(), func(d device) { c.compareStock(d, typeSets[i%2], want, machine) })
			}
		}
	}
}

// loops reports whether the case's plan has a loop.
func (c opCase) loops(d device) bool {
	var in []*storage.Tensor
	for i, a := range c.inputs() {
		in = append(in, d.tensor(typeSets[0][c.in[i].kind], a))
	}
	listing, err := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{c.op(in)} }).Plan(in...)
	d.check(err)
	return strings.Contains(listing, "loop of")
}

func (c opCase) compareStock(d device, types map[string]storage.DataType, want []array, run func(p *stockProgram, cost stockNode)) {
	p := d.newStockProgram(c.name(), types["float"])
	var in gorgonia.Nodes
	for i, a := range c.inputs() {
		n := p.input(types[c.in[i].kind], a)
		if c.in[i].kind == "float" {
			p.params, n = append(p.params, n), must(gorgonia.HadamardProd(n, p.number(1)))
		}
		in = append(in, n)
	}
	var y, terms stockNode
	d.check(graph.Extend(p.eg, func(g *graph.Graph) {
		var own []node
		for _, n := range in {
			own = append(own, g.Adopt(n))
		}
		result := c.op(own)
		flat := ops.Cast(result, p.dt)
		flat = ops.Reshape(ops.Mul(flat, weights(flat)), -1)
		// gorgonia.Grad refuses a parameter that the cost does not depend on.
		for _, x := range floatsOf(own) {
			flat = ops.Custom(flat, []node{flat, x}, func(_, grad node) []node { return []node{grad, nil} })
		}
		y, terms = result.Gorgonia(), flat.Gorgonia()
	}))
	var value gorgonia.Value
	gorgonia.Read(y, &value)
	run(p, must(gorgonia.Sum(terms)))

	got := append([]array{d.stockArray(y, value)}, p.grads()...)
	for i, w := range want {
		d.near(fmt.Sprint(p.dt, " result ", i), got[i], w, tolerance[p.dt], tolerance[p.dt]*max(w.largest(), 0.25))
	}
}
