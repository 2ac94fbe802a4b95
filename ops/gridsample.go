package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/resample"
	"github.com/reef-ml/reef/storage"
)

// BorderPadding makes [GridSample] read the nearest element where a point lies outside x.
func BorderPadding() SampleOption {
	return func(s *resample.Settings) { s.Border, s.Reflection = true, false }
}

// ReflectionPadding makes [GridSample] read the mirror image of x where a point lies outside it.
func ReflectionPadding() SampleOption {
	return func(s *resample.Settings) { s.Border, s.Reflection = false, true }
}

// GridSample reads x, of shape [batch, channels, height, width], at the points of grid, of shape
// [batch, h, w, 2], and returns [batch, channels, h, w]. A point has its coordinate along the
// width first, and -1 and 1 are the ends of an axis. x may also have one or three spatial axes,
// and a point then as many coordinates. Both x and grid have gradients.
//
// Outside, x is zero. The options are [AlignCorners], [BorderPadding] and [ReflectionPadding].
func GridSample(x, grid *graph.Node, mode Interpolation, opts ...SampleOption) *graph.Node {
	c := begin("GridSample", x, grid).floats()
	s, axes := c.sampling(mode, opts), rank(x)-2
	switch {
	case s.Antialias:
		c.fail("only Interpolate has the option Antialias")
	case axes < 1 || axes > 3 || slices.Contains(shapeOf(x)[2:], 0):
		c.fail("x must have a batch, channels, and one to three spatial axes that are not empty")
	case rank(grid) != rank(x) || shapeOf(grid)[0] != shapeOf(x)[0] || shapeOf(grid)[axes+1] != axes:
		c.fail("the grid must have the rank and the batch of x, and a last axis of %d", axes)
	}
	batch, channels, space := shapeOf(x)[0], shapeOf(x)[1], shapeOf(x)[2:]
	points, size := layout.Count(shapeOf(grid)[1:axes+1]), layout.Count(space)
	return c.widened(func(c call) node {
		// With the channels first, all of them share one list of indices.
		planes := Reshape(SwapAxes(c.in[0], 0, 1), channels, batch*size)
		grid := Reshape(c.in[1], batch, points, axes)
		taps := []gridTap{{
			index:  Reshape(Arange(x.Graph(), storage.Int64, batch), batch, 1),
			weight: Ones(x.Graph(), grid.DataType()), inside: Ones(x.Graph(), storage.Bool),
		}}
		for axis, n := range space {
			var product []gridTap
			for _, b := range gridTaps(Squeeze(Slice(grid, 2, axes-1-axis, axes-axis), 2), n, mode, s) {
				for _, a := range taps {
					product = append(product, gridTap{Add(Mul(a.index, n), b.index), Mul(a.weight, b.weight), And(a.inside, b.inside)})
				}
			}
			taps = product
		}
		sum := Zeros(x.Graph(), grid.DataType())
		for group := range slices.Chunk(taps, jointTaps) {
			for i, values := range readTaps(planes, group) {
				sum = Add(sum, Where(group[i].inside, Mul(values, group[i].weight), 0))
			}
		}
		y := Reshape(SwapAxes(sum, 0, 1), append([]int{batch, channels}, shapeOf(c.in[1])[1:axes+1]...)...)
		if axes != 2 { // few runtimes have these, so an export has their parts
			return y
		}
		return c.is(y, int(mode), bit(s.AlignCorners), bit(s.Border)+2*bit(s.Reflection))
	})
}

// gridTap is one of the elements that each point reads. Its index is in range even where it is not inside.
type gridTap struct{ index, weight, inside node }

// jointTaps is how many taps share a scatter in the gradient, which holds the terms of all at once.
const jointTaps = 4

// readTaps returns the columns of planes at the indices of each tap.
func readTaps(planes node, taps []gridTap) (values []node) {
	var indices []node
	for _, t := range taps {
		indices, values = append(indices, t.index), append(values, indexSelect(planes, 1, t.index))
	}
	if len(taps) == 1 || needsPlainOps(planes) {
		return values
	}
	rows := indexSelect(Transpose(planes), 0, Stack(0, indices...))
	for i := range values {
		values[i] = computedAs(Transpose(Squeeze(Slice(rows, 0, i, i+1), 0), 2, 0, 1), values[i])
	}
	return values
}

// gridTaps returns the taps of coordinates along an axis of the given size.
func gridTaps(at node, size int, mode Interpolation, s resample.Settings) (taps []gridTap) {
	last := float64(size - 1)
	first, span := -0.5, float64(size) // of the axis, in elements
	if s.AlignCorners {
		first, span = 0, last
	}
	pad := func(at node) node {
		if s.Reflection && span > 0 {
			at = Abs(Sub(at, first))
			at = Sub(at, Mul(Floor(Div(at, 2*span)), 2*span))
			at = Add(Where(Less(at, span), at, Sub(2*span, at)), first)
		}
		if s.Reflection || s.Border {
			at = saturated(at, 0, last)
		}
		return at
	}
	add := func(at, weight node) {
		index := Clamp(Cast(at, storage.Int64), 0, size-1)
		taps = append(taps, gridTap{index, weight, Not(Or(Less(at, 0), Greater(at, last)))})
	}
	switch at = Add(Mul(Add(at, 1), span/2), first); mode {
	case Linear:
		at = pad(at)
		left := Floor(at)
		add(left, Sub(1, Sub(at, left)))
		add(Add(left, 1), Sub(at, left))
	case Cubic:
		left := Floor(at)
		t := Sub(at, left)
		u := Sub(1, t)
		near := func(d node) node { return Add(Mul(Sub(Mul(d, cubicSlope+2), cubicSlope+3), Mul(d, d)), 1) }
		far := func(d node) node { return Mul(Mul(Mul(t, u), d), cubicSlope) }
		for i, weight := range []node{far(u), near(t), near(u), far(t)} {
			add(pad(Add(left, i-1)), weight)
		}
	default:
		add(Round(pad(at)), Ones(at.Graph(), at.DataType()))
	}
	return taps
}
