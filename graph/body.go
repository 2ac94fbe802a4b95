package graph

import (
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// body is the inside of a loop. Its nodes belong to the same Graph as those around it, and take
// them as inputs like any other. Only their values lie apart, in the builder of the ir.Loop.
type body struct {
	*ir.Loop
	name   string
	parent *body
	open   bool
	stock  *stockGraph

	inputs   []input // by slot
	captured map[*Node]*ir.Value
	nodes    []*Node // that ops made, in order
	rngs     []*rngUse
	counter  int // the slot of the carry that counts the steps, if there is a Test
	watched  int // the slot of the first carry of a watch, if there is one

	// standIns has, for each node of a closed body that this one repeats, the node here.
	// Gradient rules may have kept the former.
	standIns map[*Node]*Node

	recomputing bool // whether a Recompute is under way
	thrifty     bool // whether there has been one
}

// input is a slot of a body, and what the loop's node takes for it.
type input struct {
	outer *Node
	inner *Node // nil for a node that the body only captures
	next  *Node // of a carry
}

// effort is what it takes to have the value of a body's node again.
type effort uint8

const (
	light      effort = iota // elementwise work and views
	heavy                    // a product, a reduction or a routine
	recomputed               // heavy, but marked by Recompute
)

// within calls build with b, which may be nil, as the current body.
func (g *Graph) within(b *body, build func()) {
	defer func(b *body, builder *ir.Builder) { g.body, g.builder = b, builder }(g.body, g.builder)
	if g.body, g.builder = b, g.root; b != nil {
		g.builder = b.Body
	}
	build()
}

// homeOf returns the Gorgonia side of the body that n was made in, or of g.
func (g *Graph) homeOf(n *Node) *stockGraph {
	if n.body != nil {
		return n.body.stock
	}
	return g.stock
}

// checkOutside fails in a body.
func (g *Graph) checkOutside(op, advice string, in ...*Node) {
	if g.body != nil {
		panic(newError(op, in, "it cannot be used inside %s: %s", g.body.name, advice))
	}
}

// resolve returns the node that n stands for in the current body, or nil if it cannot be used there.
func (g *Graph) resolve(n *Node) *Node {
	if n.body == nil || n.body.open {
		return n
	}
	for b := g.body; b != nil; b = b.parent {
		if standIn := b.standIns[n]; standIn != nil {
			return standIn
		}
	}
	return nil
}

func (g *Graph) applyInBody(op bridge.Op[*Node], in []*Node) *Node {
	if op.Tap != nil {
		g.checkOutside(op.Name, "return the value from there, and tap the result", in...)
	}
	if len(in) == 0 { // it may need a slot of the program
		return g.newNode(op, op.Lower(g.root, nil), nil)
	}
	b := g.body
	n, first := b.newNode(g, op, in), b.Body.NextID()
	n.value = op.Lower(b.Body, slices.Clip(g.operands))
	if slices.ContainsFunc(b.Body.Since(first), func(v *ir.Value) bool { return v.Op == ir.MatMul || v.Op == ir.Reduce || v.Op == ir.Call }) {
		if n.effort = heavy; b.recomputing {
			n.effort = recomputed
		}
	}
	return n
}

// newNode returns a node that has no value yet. It leaves those of its inputs in g.operands.
func (b *body) newNode(g *Graph, op bridge.Op[*Node], in []*Node) *Node {
	n := g.newNode(op, nil, in)
	n.body, b.nodes, g.operands = b, append(b.nodes, n), g.operands[:0]
	for i, given := range in {
		n.in[i] = g.resolve(given)
		g.operands = append(g.operands, b.valueOf(n.in[i]))
	}
	return n
}

// valueOf returns the value of a node of b, or captures one from outside.
func (b *body) valueOf(n *Node) *ir.Value {
	if n.body == b {
		return n.value
	}
	if b.captured[n] == nil {
		b.captured[n], b.inputs = b.Input(ir.Whole, n.value), append(b.inputs, input{outer: n})
	}
	return b.captured[n]
}

// input adds a slot, and returns the node that has its value in a step.
func (b *body) input(g *Graph, role ir.Role, outer *Node) *Node {
	outer = g.resolve(outer)
	n := g.newNode(bridge.Op[*Node]{Name: b.name + " input"}, b.Input(role, outer.value), nil)
	n.body, b.inputs = b, append(b.inputs, input{outer: outer, inner: n})
	b.stock.add(n)
	return n
}

func (b *body) setNext(slot int, next *Node) {
	next = next.graph.resolve(next)
	value := b.valueOf(next)
	b.inputs[slot].next, b.Inputs[slot].Next = next, value
}
