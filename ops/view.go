package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Reshape returns the elements of x, in row-major order, in another shape. One size may be -1.
func Reshape(x *graph.Node, shape ...int) *graph.Node {
	c := begin("Reshape", x)
	shape, err := layout.Resolve(shapeOf(x), shape)
	c.check(err)
	return c.reshape(shape)
}

func (c call) reshape(shape []int) node {
	if slices.Equal(shape, shapeOf(c.in[0])) {
		return c.as("Reshape", c.in[0], 0)
	}
	return c.as("Reshape", c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Reshape(shape...) },
		func(at backward, _ int) node { return Reshape(at.Grad, shapeOf(at.In[0])...) }), 0)
}

// Flatten merges the axes from start on into one. With a start of 1 it keeps the batch axis.
func Flatten(x *graph.Node, start int) *graph.Node {
	c := begin("Flatten", x)
	if rank(x) == 0 && (start == 0 || start == -1) {
		return c.reshape([]int{1})
	}
	start = c.axis(start)
	return c.reshape(append(x.Shape()[:start], layout.Count(x.Shape()[start:])))
}

// Unsqueeze inserts axes of size 1 at the given places of the result.
func Unsqueeze(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Unsqueeze", x)
	axes, err := layout.Axes(axes, rank(x)+len(axes))
	c.check(err)
	shape := x.Shape()
	for _, axis := range slices.Sorted(slices.Values(axes)) {
		shape = slices.Insert(shape, axis, 1)
	}
	return c.reshape(shape)
}

// Squeeze drops the given axes, which must have size 1, or with none given, all that do.
func Squeeze(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Squeeze", x)
	if len(axes) == 0 {
		return c.reshape(slices.DeleteFunc(x.Shape(), func(size int) bool { return size == 1 }))
	}
	axes = c.axes(axes)
	for _, axis := range axes {
		if size := shapeOf(x)[axis]; size != 1 {
			c.fail("axis %d has size %d, not 1", axis, size)
		}
	}
	return c.reshape(layout.Without(shapeOf(x), axes))
}

// Transpose makes axis perm[i] of x the result's axis i. With no perm it reverses the axes.
func Transpose(x *graph.Node, perm ...int) *graph.Node {
	c := begin("Transpose", x)
	perm, err := layout.Permutation(perm, rank(x))
	c.check(err)
	return c.is(c.apply(func(in []*ir.Value) *ir.Value { return in[0].Permute(perm...) }, func(at backward, _ int) node {
		inverse := make([]int, len(perm))
		for i, axis := range perm {
			inverse[axis] = i
		}
		return Transpose(at.Grad, inverse...)
	}), perm...)
}

// SwapAxes exchanges two axes, as PyTorch's transpose does.
func SwapAxes(x *graph.Node, a, b int) *graph.Node {
	c := begin("SwapAxes", x)
	perm := layout.AllAxes(rank(x))
	perm[c.axis(a)], perm[c.axis(b)] = c.axis(b), c.axis(a)
	return Transpose(x, perm...)
}

// Broadcast repeats x to a shape, by NumPy's rules.
func Broadcast(x *graph.Node, shape ...int) *graph.Node {
	c, shape := begin("Broadcast", x), slices.Clone(shape)
	if slices.Equal(shape, shapeOf(x)) {
		return c.is(x)
	}
	c.check(layout.Check(shape, x.DataType().Size()))
	if !layout.Broadcasts(shapeOf(x), shape) {
		c.fail("it does not broadcast to %v", shape)
	}
	return c.is(c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Broadcast(shape) },
		func(at backward, _ int) node { return sumTo(at.Grad, shapeOf(at.In[0])) }))
}

// sumTo undoes the broadcast of shape to that of x.
func sumTo(x node, shape []int) node {
	if slices.Equal(shapeOf(x), shape) {
		return x
	}
	var axes []int
	for i, size := range shapeOf(x) {
		if own := i - rank(x) + len(shape); size != 1 && (own < 0 || shape[own] == 1) {
			axes = append(axes, i)
		}
	}
	if len(axes) > 0 {
		x = Sum(x, axes...)
	}
	return Reshape(x, shape...)
}
