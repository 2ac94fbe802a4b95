package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// MatMul multiplies the matrices in the last two axes, and broadcasts the others.
// As in NumPy, a vector is a row on the left and a column on the right, and the
// result lacks that axis. Halves are summed in Float32.
func MatMul(a, b *graph.Node) *graph.Node {
	c := begin("MatMul", a, b).numbers()
	left, right := shapeOf(a), shapeOf(b)
	if len(left) == 0 || len(right) == 0 {
		c.fail("a scalar is no matrix; use Mul")
	}
	inner, rightInner := left[len(left)-1], right[max(len(right)-2, 0)]
	if inner != rightInner {
		c.fail("the inner sizes %d and %d differ", inner, rightInner)
	}
	switch {
	case len(right) == 1:
		return Squeeze(MatMul(a, Unsqueeze(b, -1)), -1)
	case len(right) == 2:
		// One tall product is faster than a batch, and needs no sum for b's gradient.
		lead := left[:len(left)-1]
		return c.is(Reshape(product(Reshape(a, layout.Count(lead), inner), b), slices.Concat(lead, right[1:])...))
	case len(left) == 1:
		return Squeeze(MatMul(Unsqueeze(a, 0), b), -2)
	}
	batch, err := layout.Broadcast(left[:len(left)-2], right[:len(right)-2])
	c.check(err)
	return c.is(product(Broadcast(a, slices.Concat(batch, left[len(left)-2:])...), Broadcast(b, slices.Concat(batch, right[len(right)-2:])...)))
}

// product is MatMul for operands with equal leading axes.
func product(a, b node) node {
	lead := a.Shape()[:rank(a)-2]
	batch, m, k, n := layout.Count(lead), shapeOf(a)[len(lead)], shapeOf(a)[len(lead)+1], shapeOf(b)[len(lead)+1]
	shape := append(lead, m, n)
	c := begin("MatMul", a, b)
	c.check(layout.Check(shape, a.DataType().Size()))
	return c.apply(func(in []*ir.Value) *ir.Value {
		return in[0].Reshape(batch, m, k).MatMul(in[1].Reshape(batch, k, n)).Reshape(shape...)
	}, func(at backward, i int) node {
		flip := func(x node) node { return SwapAxes(x, -1, -2) }
		left, right := at.Grad, at.Grad
		if i == 0 {
			right = flip(at.In[1])
		} else {
			left = flip(at.In[0])
		}
		// The gradient of a transposed operand, such as a Linear's weight, is laid out as its source is.
		if v := graphs.Value(at.In[i]); v.Op == ir.View && v.Layout.Strides[len(lead)] == 1 && v.Layout.Strides[len(lead)+1] > 1 {
			return flip(product(flip(right), flip(left)))
		}
		return product(left, right)
	})
}
