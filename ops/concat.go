package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Concat joins nodes of one type along an axis. Their other sizes must be equal.
func Concat(axis int, xs ...*graph.Node) *graph.Node {
	c := beginJoin("Concat", xs)
	axis = c.axis(axis)
	for i, x := range xs {
		if rank(x) != rank(xs[0]) || !slices.Equal(resized(x, axis, 0), resized(xs[0], axis, 0)) {
			c.fail("the shapes of inputs 0 and %d must be equal on all axes but %d", i, axis)
		}
	}
	return c.concat(axis)
}

// Stack joins nodes of one type and shape along a new axis, given by its place in the result.
func Stack(axis int, xs ...*graph.Node) *graph.Node {
	c := beginJoin("Stack", xs)
	axis, err := layout.Axis(axis, rank(xs[0])+1)
	c.check(err)
	parts := make([]node, len(xs))
	for i, x := range xs {
		if !slices.Equal(x.Shape(), xs[0].Shape()) {
			c.fail("the shapes of inputs 0 and %d differ", i)
		}
		parts[i] = Unsqueeze(x, axis)
	}
	return call{c.name, parts}.concat(axis)
}

// Pad extends one axis with copies of a value, before its first index and after its last.
func Pad[N Number](x *graph.Node, axis, before, after int, value N) *graph.Node {
	c := begin("Pad", x)
	axis = c.widths(axis, before, after)
	border := func(width int) []node {
		if width == 0 {
			return nil // a stock machine cannot hold an empty value
		}
		shape := resized(x, axis, width)
		c.check(layout.Check(shape, x.DataType().Size()))
		return []node{c.fill(x.Graph(), x.DataType(), value, shape)}
	}
	y := call{c.name, slices.Concat(border(before), []node{x}, border(after))}.concat(axis)
	if c.isRecorded() {
		return call{c.name, []node{x, c.number(value, x)}}.is(y, axis, before, after)
	}
	return y
}

func beginJoin(name string, xs []node) call {
	if len(xs) == 0 {
		call{name: name}.fail("there are no nodes to join")
	}
	return begin(name, xs...).sameType(xs...)
}

func (c call) concat(axis int) node {
	shape := resized(c.in[0], axis, 0)
	for _, x := range c.in {
		shape[axis] += shapeOf(x)[axis]
	}
	c.check(layout.Check(shape, c.in[0].DataType().Size()))
	places, first := make([]layout.Layout, len(c.in)), 0
	for i, x := range c.in {
		places[i] = layout.Contiguous(shape).Slice(axis, first, shapeOf(x)[axis], 1)
		first += shapeOf(x)[axis]
	}
	return c.as("Concat", c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Builder().Assemble(shape, in, places) },
		func(at backward, i int) node { return begin("Slice", at.Grad).region(places[i]) }), 0, axis)
}

// resized returns the shape of x with another size on one axis.
func resized(x node, axis, size int) []int {
	shape := x.Shape()
	shape[axis] = size
	return shape
}
