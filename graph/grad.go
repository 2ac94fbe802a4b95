package graph

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// Grad returns the gradient of y, which has one element, with respect to each
// node of wrt: zeros for one that y does not depend on. The results are ordinary
// nodes, so Grad can be applied to them in turn.
func Grad(y *Node, wrt ...*Node) []*Node { return gradients("Grad", y, wrt) }

func gradients(name string, y *Node, wrt []*Node) []*Node {
	graphOf(name, y)
	if y.value.Len() != 1 {
		panic(newError(name, []*Node{y}, "y must be a scalar: reduce it with Sum or Mean, or use VJP"))
	}
	return backward(name, []seeded{{y, fill(y, 1)}}, wrt)
}

// VJP is Grad for a y of any shape: it returns the gradients of the sum of y
// times weights, which has the shape and type of y. The weights are held fixed in these
// gradients, but the results depend on them, so a later Grad does reach them.
func VJP(y, weights *Node, wrt ...*Node) []*Node {
	graphOf("VJP", y, weights)
	if !weights.matches(y.DataType(), y.value.Shape) {
		panic(newError("VJP", []*Node{y, weights}, "the weights must have the shape and type of y"))
	}
	return backward("VJP", []seeded{{y, weights}}, wrt)
}

// backward keeps no state on the nodes. gorgonia.Grad does, which makes its
// second call on a graph silently wrong.
func backward(name string, seeds []seeded, wrt []*Node) []*Node {
	g := seeds[0].node.graph
	defer g.builder.EndPass(g.builder.NextID())
	wrt, oldest := slices.Clone(wrt), int32(math.MaxInt32)
	resolved := func(n *Node) *Node {
		if g.check(name, n); !n.DataType().IsFloat() {
			panic(newError(name, []*Node{n}, "only floats have gradients; use Cast"))
		}
		n = g.resolve(n)
		oldest = min(oldest, n.order)
		return n
	}
	for i := range seeds {
		seeds[i].node = resolved(seeds[i].node)
	}
	for i := range wrt {
		wrt[i] = resolved(wrt[i])
	}
	// The nodes before the oldest cannot depend on wrt, so a Grad in a loop does not go through earlier rounds.
	grads, reached := g.sweep(seeds, wrt, func(n *Node) bool { return n.order > oldest })
	out := make([]*Node, len(wrt))
	for i, n := range wrt {
		if out[i] = grads[n]; out[i] == nil {
			out[i] = fill(n, 0)
			out[i].unused = !contains(reached, n)
		}
	}
	return out
}

// seeded is a node and its gradient.
type seeded struct{ node, grad *Node }

// sweep takes gradients from the seeds to wrt, through the nodes that pass. grads has
// a key for each node that leads to wrt, and nil for a zero gradient.
func (g *Graph) sweep(seeds []seeded, wrt []*Node, passes func(*Node) bool) (grads map[*Node]*Node, reached []*Node) {
	roots := make([]*Node, len(seeds))
	for i, s := range seeds {
		roots[i] = s.node
	}
	isOpen := func(n *Node) bool { return passes(n) && n.differentiable() }
	reached = ancestors(roots, isOpen)
	grads = make(map[*Node]*Node, len(reached))
	needed := func(n *Node) bool { _, ok := grads[n]; return ok }
	add := func(n, grad *Node) {
		if sum := grads[n]; grad != nil && sum != nil {
			grads[n] = g.apply(accumulate, sum, grad)
		} else if grad != nil {
			grads[n] = grad
		}
	}
	for _, n := range wrt {
		grads[n] = nil
	}
	for _, n := range reached {
		if isOpen(n) && slices.ContainsFunc(n.in, needed) {
			grads[n] = nil
		}
	}
	for _, s := range seeds {
		if needed(s.node) {
			add(s.node, s.grad)
		}
	}
	results := map[*Node][]seeded{} // by loop, which takes the gradients of all its results back at once
	defer func(was *Node) { g.differentiating = was }(g.differentiating)
	for _, n := range slices.Backward(reached) {
		g.differentiating = n
		switch outer := grads[n]; {
		case results[n] != nil:
			for i, grad := range g.reverse(n, results[n], needed) {
				add(n.in[i], grad)
			}
		case outer == nil || !isOpen(n) || !slices.ContainsFunc(n.in, needed):
		case n.result != nil:
			results[n.in[0]] = append(results[n.in[0]], seeded{n, outer})
		default:
			for i, in := range n.in {
				if needed(in) {
					add(in, n.inputGrad(outer, i))
				}
			}
		}
	}
	return grads, reached
}

func (n *Node) differentiable() bool { return n.op.Grad != nil && n.DataType().IsFloat() }

// inputGrad applies the op's rule. It returns nil for a zero gradient.
func (n *Node) inputGrad(grad *Node, i int) *Node {
	out := n.op.Grad(bridge.Backward[*Node]{In: n.in, Out: n, Grad: grad}, i)
	if in := n.in[i]; out != nil && (out.graph != n.graph || !out.matches(in.DataType(), in.value.Shape)) {
		panic(newError(n.op.Name, n.in, "the gradient of input %d is %v, but must be a node like that input", i, out))
	}
	if out != nil && out.body != nil {
		n.graph.check(n.op.Name, out)
		out = n.graph.resolve(out)
	}
	return out
}

// ancestors returns the roots and all that they depend on through nodes that pass, in the order of their making.
func ancestors(roots []*Node, passes func(*Node) bool) (all []*Node) {
	seen := map[*Node]bool{}
	visit := func(nodes []*Node) {
		for _, n := range nodes {
			if !seen[n] {
				seen[n], all = true, append(all, n)
			}
		}
	}
	visit(roots)
	for i := 0; i < len(all); i++ {
		if all[i].link(); passes(all[i]) {
			visit(all[i].in)
		}
	}
	slices.SortFunc(all, byOrder)
	return all
}

func byOrder(a, b *Node) int { return cmp.Compare(a.order, b.order) }

// contains looks for n among nodes that are sorted byOrder, which may have ties.
func contains(nodes []*Node, n *Node) bool {
	i, _ := slices.BinarySearchFunc(nodes, n, byOrder)
	for ; i < len(nodes) && nodes[i].order == n.order; i++ {
		if nodes[i] == n {
			return true
		}
	}
	return false
}

func passGrad(at bridge.Backward[*Node], _ int) *Node { return at.Grad }

var accumulate = bridge.Op[*Node]{
	Name:  "Add",
	Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Accumulate(in[1]) },
	Grad:  passGrad,
}

// fill returns a constant with the shape and type of n.
func fill(n *Node, number float64) *Node {
	return n.graph.constant(n.value.Type, n.value.Shape, number)
}

func (g *Graph) constant(t dtype.Type, shape []int, number float64) *Node {
	return g.apply(bridge.Op[*Node]{
		Name:  "Full",
		Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Float(t, number).Broadcast(shape) },
	})
}
