package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Slice keeps the indices from start up to stop on one axis. As in Python,
// negative bounds count from the end and both are clamped to the axis.
func Slice(x *graph.Node, axis, start, stop int) *graph.Node {
	c := begin("Slice", x)
	axis = c.axis(axis)
	first, count := layout.Range(start, stop, 1, shapeOf(x)[axis])
	return c.is(c.slice(axis, first, count, 1), axis, start, stop, 1)
}

// SliceStep is Slice with a step, as Python's x[start:stop:step]. A negative step
// walks backwards. For Python's omitted bounds, use math.MaxInt at the axis's end
// and math.MinInt at its beginning.
func SliceStep(x *graph.Node, axis, start, stop, step int) *graph.Node {
	c := begin("SliceStep", x)
	if axis = c.axis(axis); step == 0 {
		c.fail("the step is zero")
	}
	size := shapeOf(x)[axis]
	if step > 0 {
		first, count := layout.Range(start, stop, step, size)
		return c.as("Slice", c.slice(axis, first, count, step), 0, axis, start, stop, step)
	}
	// Index i is index -1-i of the flipped axis.
	first, count := layout.Range(-1-start, -1-stop, -max(step, -math.MaxInt), size)
	return c.as("Slice", c.slice(axis, size-1-first, count, step), 0, axis, start, stop, step)
}

// Flip reverses the order along the given axes, or along all if none is given.
func Flip(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Flip", x)
	l := layout.Contiguous(shapeOf(x))
	axes = c.axes(axes)
	for _, axis := range axes {
		l = l.Slice(axis, l.Shape[axis]-1, l.Shape[axis], -1)
	}
	return c.is(c.flip(l), axes...)
}

// flip reads the first input through a layout that is its own inverse.
func (c call) flip(l layout.Layout) node {
	return c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].View(l) },
		func(at backward, _ int) node { return begin("Flip", at.Grad).flip(l) })
}

// Split cuts x along an axis into parts of the given sizes, which must add up to
// the axis's size. One of them may be -1, for the rest.
func Split(x *graph.Node, axis int, sizes ...int) []*graph.Node {
	c := begin("Split", x)
	axis = c.axis(axis)
	rest, free := shapeOf(x)[axis], slices.Index(sizes, -1)
	for i, size := range sizes {
		if i == free {
			continue
		}
		if size < 0 {
			c.fail("the sizes %v may have one -1 and no other negative number", sizes)
		}
		rest = max(rest-size, -1)
	}
	if rest < 0 || rest > 0 && free < 0 {
		c.fail("the sizes %v do not add up to %d, the size of axis %d", sizes, shapeOf(x)[axis], axis)
	}
	parts, first := make([]node, len(sizes)), 0
	for i, size := range sizes {
		if i == free {
			size = rest
		}
		parts[i] = c.slice(axis, first, size, 1)
		first += size
	}
	return c.note(note{Name: c.name, Out: parts, Ints: []int{axis}})
}

func (c call) slice(axis, first, count, step int) node {
	return c.region(layout.Contiguous(shapeOf(c.in[0])).Slice(axis, first, count, step))
}

// region reads the first input through a layout that repeats no element.
func (c call) region(l layout.Layout) node {
	return c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].View(l) },
		func(at backward, _ int) node { return embed(at.Grad, l, at.In[0].Shape()) })
}

// embed is the reverse of region: it writes x into zeros of the given shape.
func embed(x node, l layout.Layout, shape []int) node {
	return begin("Embed", x).apply(
		func(in []*ir.Value) *ir.Value { return in[0].Builder().Embed(shape, in, []layout.Layout{l}) },
		func(at backward, _ int) node { return begin("Slice", at.Grad).region(l) })
}
