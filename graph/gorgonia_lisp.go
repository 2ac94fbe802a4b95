package graph

import (
	"fmt"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// reverse is an op's gradient rule, compiled for the Lisp machine.
type reverse struct {
	f      *Func          // from the gradient of the result, and the values of uses, to the gradients of inputs
	uses   gorgonia.Nodes // a rule may use any node of the graph
	inputs []int
	add    *Func
}

// DoDiff adds to the gradients that the inputs hold.
func (o *stockOp) DoDiff(_ gorgonia.ExecutionContext, inputs gorgonia.Nodes, output *gorgonia.Node) (err error) {
	// The machine takes every scalar without a user for a cost, also one that an op has left over.
	isLeftOver := !o.node.exposed.Load() && output.IsScalar() && output.Graph().To(output.ID()).Len() == 0
	if isLeftOver || !slices.Contains(o.DiffWRT(0), true) {
		return nil
	}
	grad, err := stock.Grad(output)
	// The machine also visits the nodes that no gradient reaches, where a rule could make NaN of 0·∞.
	if err != nil || stock.IsZero(grad) {
		return err
	}
	if o.reverse == nil {
		if o.reverse, err = o.node.newReverse(); err != nil {
			return err
		}
	}
	in := []*storage.Tensor{grad}
	for _, n := range o.reverse.uses {
		t, err := stock.Tensor(n, n.Value())
		if err != nil {
			return fmt.Errorf("%v: %w", o, about(n, err))
		}
		in = append(in, t)
	}
	grads, err := o.reverse.f.Call(in...)
	for i, grad := range grads {
		if err == nil {
			err = addGrad(o.reverse.add, inputs[o.reverse.inputs[i]], grad)
		}
	}
	return err
}

// newReverse applies the rule in n's own Graph, since it may have captured nodes of
// that, but with another Gorgonia graph: the machine's must not change as it runs.
func (n *Node) newReverse() (*reverse, error) {
	g, r := n.graph, &reverse{add: newAdder()}
	defer func(own *stockGraph) { g.stock = own }(g.stock)
	g.stock = newStockGraph(nil)
	aside := g.stock

	var leaves, results, steps []*Node
	err := g.build(func() {
		grad := g.given("gradient", g.builder.Param(nil, n.value.Type, n.value.Shape))
		leaves = []*Node{grad}
		for i, in := range n.in {
			if !in.DataType().IsFloat() {
				continue
			}
			if result := n.inputGrad(grad, i); result != nil {
				results, r.inputs = append(results, result), append(r.inputs, i)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	seen := map[*Node]bool{leaves[0]: true}
	var visit func(n *Node)
	visit = func(n *Node) {
		if seen[n] {
			return
		}
		if seen[n] = true; n.home != aside {
			leaves, r.uses = append(leaves, n), append(r.uses, n.stock)
			return
		}
		for _, in := range n.in {
			visit(in)
		}
		steps = append(steps, n)
	}
	for _, result := range results {
		visit(result)
	}
	r.f = NewFunc(CPU(), func(g *Graph, in []*Node) []*Node {
		copies := bind(leaves, in)
		for _, step := range steps {
			copies[step] = g.apply(step.op, copies.pick(step.in)...)
		}
		return copies.pick(results)
	})
	return r, nil
}
