package graph

import (
	"cmp"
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
	needed := map[*Node]bool{}
	for _, n := range append([]*Node{y}, wrt...) {
		if g.check(name, n); !n.DataType().IsFloat() {
			panic(newError(name, []*Node{n}, "only floats have gradients; use Cast"))
		}
	}
	for _, n := range wrt {
		needed[n] = true
	}
	order := ancestors(y)
	for _, n := range order {
		if n.differentiable() && slices.ContainsFunc(n.in, func(in *Node) bool { return needed[in] }) {
			needed[n] = true
		}
	}
	grads, used := map[*Node]*Node{y: seed}, map[*Node]bool{y: true}
	for _, n := range slices.Backward(order) {
		if !used[n] || !n.differentiable() {
			continue
		}
		for i, in := range n.in {
			if used[in] = true; !needed[in] || grads[n] == nil {
				continue
			}
			if grad := n.inputGrad(grads[n], i); grad != nil && grads[in] != nil {
				grads[in] = g.apply(accumulate, grads[in], grad)
			} else if grad != nil {
				grads[in] = grad
			}
		}
	}
	out := make([]*Node, len(wrt))
	for i, n := range wrt {
		if out[i] = grads[n]; out[i] == nil {
			out[i] = fill(n, 0)
			out[i].unused = !used[n]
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

// ancestors returns the roots and all they depend on, in the order in which they were made.
func ancestors(roots ...*Node) (all []*Node) {
	seen := map[*Node]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; !seen[n] {
			n.link()
			seen[n], all, queue = true, append(all, n), append(queue, n.in...)
		}
	}
	slices.SortFunc(all, func(a, b *Node) int { return cmp.Compare(a.order, b.order) })
	return all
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
