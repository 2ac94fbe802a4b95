package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// ReflectPad is [Pad] with the mirror image of x about its first and last elements, which are
// not repeated: 1 2 3 becomes 3 2 1 2 3 2 1. As in NumPy, a wider border mirrors again.
func ReflectPad(x *graph.Node, axis, before, after int) *graph.Node {
	return begin("ReflectPad", x).extend(axis, before, after, func(x node, axis, first, width, size int) node {
		if width < size {
			return begin("Slice", x).slice(axis, max(-first, bit(first > 0)*(size-2)), width, -1)
		}
		period := max(2*(size-1), 1)
		i := Mod(Add(Arange(x.Graph(), storage.Int64, width), first), period)
		return indexSelect(x, axis, Minimum(i, Sub(period, i)))
	})
}

// ReplicatePad is [Pad] with copies of the first and last elements: 1 2 3 becomes 1 1 1 2 3 3 3.
func ReplicatePad(x *graph.Node, axis, before, after int) *graph.Node {
	return begin("ReplicatePad", x).extend(axis, before, after, func(x node, axis, first, width, size int) node {
		return Broadcast(begin("Slice", x).slice(axis, min(max(first, 0), size-1), 1, 1), resized(x, axis, width)...)
	})
}

// CircularPad is [Pad] with the elements from the other end: 1 2 3 becomes 2 3 1 2 3 1 2.
func CircularPad(x *graph.Node, axis, before, after int) *graph.Node {
	return begin("CircularPad", x).extend(axis, before, after, func(x node, axis, first, width, size int) node {
		if width <= size {
			return begin("Slice", x).slice(axis, (first+size)%size, width, 1)
		}
		return indexSelect(x, axis, Mod(Add(Arange(x.Graph(), storage.Int64, width), first), size))
	})
}

// extend pads an axis with its own elements. source returns those for the indices from first on, which lie beyond the axis.
func (c call) extend(axis, before, after int, source func(x node, axis, first, width, size int) node) node {
	x := c.in[0]
	axis = c.widths(axis, before, after)
	size := shapeOf(x)[axis]
	pad := func(x node, axis int) node {
		border := func(first, width int) []node {
			if width == 0 {
				return nil
			}
			if c.check(layout.Check(resized(x, axis, width), x.DataType().Size())); size == 0 {
				c.fail("axis %d is empty, so there is nothing to pad it with", axis)
			}
			return []node{source(x, axis, first, width, size)}
		}
		return call{c.name, slices.Concat(border(-before, before), []node{x}, border(size, after))}.concat(axis)
	}
	y := pad(x, axis)
	if graphs.Value(x).Builder().Target.Interprets || needsPlainOps(x) || before+after == 0 || layout.Count(shapeOf(x)) < manyLines*size {
		return c.is(y, axis, before, after)
	}
	// A GPU is slow to write thin borders by themselves, so it reads x at the padded indices, in one pass.
	return computedAs(y, fusedSelect(x, axis, pad(Arange(x.Graph(), storage.Int64, size), 0)))
}

// manyLines is how many lines along a padded axis repay a table of its indices.
const manyLines = 64

// widths checks those of a padding, and resolves its axis.
func (c call) widths(axis, before, after int) int {
	if axis = c.axis(axis); before < 0 || after < 0 {
		c.fail("the widths %d and %d must not be negative; use Slice to crop", before, after)
	}
	return axis
}
