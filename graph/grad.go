package graph

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Grad returns the gradient of y, which has one element, with respect to each
// node of wrt: zeros for one that y does not depend on. The results are ordinary
// nodes, so Grad can be applied to them in turn.
func Grad(y *Node, wrt ...*Node) []*Node {
	graphOf("Grad", y)
	if y.value.Len() != 1 {
		panic(newError("Grad", []*Node{y}, "y must be a scalar: reduce it with Sum or Mean, or use VJP"))
	}
	return backward("Grad", y, fill(y, 1), wrt)
}

// VJP is Grad for a y of any shape: it returns the gradients of the sum of y
// times weights, which has the shape and type of y and counts as a constant factor.
func VJP(y, weights *Node, wrt ...*Node) []*Node {
	graphOf("VJP", y, weights)
	if !weights.matches(y.DataType(), y.value.Shape) {
		panic(newError("VJP", []*Node{y, weights}, "the weights must have the shape and type of y"))
	}
	return backward("VJP", y, weights, wrt)
}

// backward keeps no state on the nodes. gorgonia.Grad does, which makes its
// second call on a graph silently wrong.
func backward(name string, y, seed *Node, wrt []*Node) []*Node {
	g := y.graph
	defer g.builder.EndPass(g.builder.NextID())
	oldest := int32(math.MaxInt32)
	for _, n := range append([]*Node{y}, wrt...) {
		if g.check(name, n); !n.DataType().IsFloat() {
			panic(newError(name, []*Node{n}, "only floats have gradients; use Cast"))
		}
		oldest = min(oldest, n.order)
	}
	// The nodes before the oldest cannot depend on wrt, so a Grad in a loop does not go through earlier rounds.
	reached := ancestors([]*Node{y}, func(n *Node) bool { return n.order > oldest && n.differentiable() })
	// grads has a key for each node that leads to wrt, and nil for a zero gradient.
	grads := make(map[*Node]*Node, len(reached))
	needed := func(n *Node) bool { _, ok := grads[n]; return ok }
	for _, n := range wrt {
		grads[n] = nil
	}
	for _, n := range reached {
		if n.differentiable() && slices.ContainsFunc(n.in, needed) {
			grads[n] = nil
		}
	}
	grads[y] = seed
	for _, n := range slices.Backward(reached) {
		outer := grads[n]
		if outer == nil || !n.differentiable() {
			continue
		}
		for i, in := range n.in {
			sum, isNeeded := grads[in]
			if !isNeeded {
				continue
			}
			if grad := n.inputGrad(outer, i); grad != nil && sum != nil {
				grads[in] = g.apply(accumulate, sum, grad)
			} else if grad != nil {
				grads[in] = grad
			}
		}
	}
	out := make([]*Node, len(wrt))
	for i, n := range wrt {
		if out[i] = grads[n]; out[i] == nil {
			out[i] = fill(n, 0)
			out[i].unused = !contains(reached, n)
		}
	}
	return out
}

func (n *Node) differentiable() bool { return n.op.Grad != nil && n.DataType().IsFloat() }

// inputGrad applies the op's rule. It returns nil for a zero gradient.
func (n *Node) inputGrad(grad *Node, i int) *Node {
	out := n.op.Grad(bridge.Backward[*Node]{In: n.in, Out: n, Grad: grad}, i)
	if in := n.in[i]; out != nil && (out.graph != n.graph || !out.matches(in.DataType(), in.value.Shape)) {
		panic(newError(n.op.Name, n.in, "the gradient of input %d is %v, but must be a node like that input", i, out))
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
	t, shape := n.value.Type, n.value.Shape
	return n.graph.apply(bridge.Op[*Node]{
		Name:  "Full",
		Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Float(t, number).Broadcast(shape) },
	})
}
