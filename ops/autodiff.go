package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/storage"
)

// StopGradient returns the value of x as a constant: no gradient flows through it.
func StopGradient(x *graph.Node) *graph.Node {
	c := begin("StopGradient", x)
	return c.as("Copy", c.apply(first, nil), 0)
}

// Custom defines an op with a gradient of its own. The result has the value of
// y, but gradients skip the nodes that y was made from and flow to in.
//
// grad gets the result and its gradient, and returns one gradient per node of in,
// or nil for a zero one. Built from ops, it gives higher derivatives too.
func Custom(y *graph.Node, in []*graph.Node, grad func(out, outGrad *graph.Node) []*graph.Node) *graph.Node {
	c := begin("Custom", append([]node{y}, in...)...)
	if grad == nil {
		c.fail("the gradient function is nil")
	}
	c.in[0] = StopGradient(y)
	var last node
	var grads []node
	return call{c.name, c.in[:1]}.as("Copy", c.apply(first, func(at backward, i int) node {
		if i == 0 {
			return nil
		}
		if at.Grad != last {
			if last, grads = at.Grad, grad(at.Out, at.Grad); len(grads) != len(at.In)-1 {
				c.fail("the gradient function returned %d nodes for %d inputs", len(grads), len(at.In)-1)
			}
		}
		return grads[i-1]
	}), 0)
}

// computedAs returns y for gradients, but takes its value from an equal node that is quicker to compute.
func computedAs(y, equal node) node {
	return Custom(equal, []node{y}, func(_, grad node) []node { return []node{grad} })
}

// Tap is for debugging. It returns x unchanged, and has each call hand the value of x to show, even
// if no result depends on it. So does a call that fails, unless the fault lies on the way to x.
// A call with a tap waits for its GPU.
//
// show runs on the calling goroutine before Call returns, after the assignments,
// and may keep the tensor. Taps run in the order in which they were made. To see
// the gradient of a node, tap what graph.Grad returns for it.
func Tap(x *graph.Node, show func(value *storage.Tensor)) *graph.Node {
	c := begin("Tap", x)
	if show == nil {
		c.fail("the callback is nil")
	}
	return c.as("Copy", graphs.Apply(x.Graph(), op{
		Name: c.name, Tap: show,
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0] },
		Grad:  func(at backward, _ int) node { return at.Grad },
	}, x), 0)
}
