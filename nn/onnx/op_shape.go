package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"Reshape": reshapeOp, "Flatten": flattenOp, "Expand": expandOp, "Tile": tileOp, "Slice": sliceOp,
		"ConstantOfShape": constantOfShapeOp, "Range": rangeOp, "EyeLike": eyeLikeOp, "Trilu": triluOp,
		"Transpose": func(c *call) node { return ops.Transpose(c.in(0), c.ints("perm")...) },
		"Squeeze":   func(c *call) node { return ops.Squeeze(c.in(0), c.list("axes", 1)...) },
		"Unsqueeze": func(c *call) node { return ops.Unsqueeze(c.in(0), c.list("axes", 1)...) },
		"Concat":    concatOp,
	})
	defineMany(map[string]func(*call) []node{"Split": splitOp})
	defineValues(map[string]func(*call) []*value{
		"Identity": func(c *call) []*value { return c.args[:1] },
		"Size":     func(c *call) []*value { return []*value{constantOf(storage.Int(count(c.in(0).Shape())))} },
		"Shape":    shapeOp, "CastLike": castLikeOp,
	})
}

// list returns what older opsets have as an attribute, and newer ones as an input.
func (c *call) list(name string, input int) []int {
	if c.hasAttr(name) {
		return c.ints(name)
	}
	return c.knownInts(input)
}

func shapeOp(c *call) []*value {
	shape := c.in(0).Shape()
	first, n := layout.Range(c.int("start", 0), c.int("end", math.MaxInt), 1, len(shape))
	if n == 0 {
		first = 0
	}
	return []*value{constantOf(must(storage.FromInts(shape[first : first+n])))}
}

// castLikeOp is a Cast, so that its result is static if its first input is.
func castLikeOp(c *call) []*value {
	for code, dt := range dataTypes {
		if dt == c.in(1).DataType() {
			return []*value{c.as("Cast", intAttribute("to", code), c.arg(0))}
		}
	}
	return nil
}

func reshapeOp(c *call) node {
	x, shape := c.in(0), c.sizes(1)
	for i, n := range shape {
		if n == 0 && !c.flag("allowzero") {
			shape[i] = size(x, c.axis(i, rank(x)))
		}
	}
	return ops.Reshape(x, shape...)
}

// sizes returns an input that is a shape.
func (c *call) sizes(i int) []int {
	c.require(count(c.in(i).Shape()) <= layout.MaxRank, "its input %d is too long for a shape", i)
	return c.knownInts(i)
}

func flattenOp(c *call) node {
	x, axis := c.in(0), c.int("axis", 1)
	if axis != rank(x) {
		axis = c.axis(axis, rank(x))
	}
	return ops.Reshape(x, count(x.Shape()[:axis]), count(x.Shape()[axis:]))
}

func expandOp(c *call) node {
	shape, err := layout.Broadcast(c.in(0).Shape(), c.sizes(1))
	c.check(err)
	return ops.Broadcast(c.in(0), shape...)
}

func tileOp(c *call) node {
	x, repeats := c.in(0), c.sizes(1)
	c.require(len(repeats) == rank(x), "it needs a number of repeats for each axis, not %v", repeats)
	for axis, n := range repeats {
		x = mergeAxes(ops.Broadcast(ops.Unsqueeze(x, axis), slices.Insert(x.Shape(), axis, n)...), axis)
	}
	return x
}

// mergeAxes makes one of an axis and the next.
func mergeAxes(x node, axis int) node {
	return ops.Reshape(x, slices.Replace(x.Shape(), axis, axis+2, size(x, axis)*size(x, axis+1))...)
}

func concatOp(c *call) node {
	// PyTorch exports an empty cache as a vector, whatever the rank of the rest.
	parts := slices.DeleteFunc(c.all(), func(x node) bool { return slices.Equal(x.Shape(), []int{0}) })
	if len(parts) == 0 {
		return c.in(0)
	}
	return ops.Concat(c.int("axis", 0), parts...)
}

func sliceOp(c *call) node {
	x, starts, ends, axes, steps := c.in(0), c.list("starts", 1), c.list("ends", 2), c.list("axes", 3), c.knownInts(4)
	if axes == nil {
		axes = span(0, len(starts))
	}
	if steps == nil {
		steps = slices.Repeat([]int{1}, len(starts))
	}
	c.require(len(ends) == len(starts) && len(axes) == len(starts) && len(steps) == len(starts), "its starts, ends, axes and steps differ in length")
	for i, axis := range axes {
		// Unlike in Python, a start before the first element is the first element, also when going backwards.
		n := size(x, c.axis(axis, rank(x)))
		x = ops.SliceStep(x, axis, max(starts[i], -n), ends[i], steps[i])
	}
	return x
}

func splitOp(c *call) []node {
	x, sizes := c.in(0), c.list("split", 1)
	axis := c.axis(c.int("axis", 0), rank(x))
	if sizes == nil {
		n, parts := size(x, axis), len(c.outputs)
		each := layout.CeilDiv(n, parts)
		for i := range parts {
			sizes = append(sizes, min(each, max(n-i*each, 0)))
		}
	}
	c.require(len(sizes) == len(c.outputs), "it has %d outputs for %d parts", len(c.outputs), len(sizes))
	return ops.Split(x, axis, sizes...)
}

func constantOfShapeOp(c *call) node {
	fill := storage.Scalar[float32](0)
	if a := c.attributes["value"]; a != nil {
		fill = a.tensor
	}
	return ops.Broadcast(c.nodeOf(constantOf(must(fill.Reshape()))), c.sizes(0)...)
}

// rangeOp counts in Float64 or Int64, so that no error adds up.
func rangeOp(c *call) node {
	start, delta, dt, wide := c.knownFloat(0, 0), c.knownFloat(2, 1), c.in(0).DataType(), storage.Int64
	n := math.Ceil((c.knownFloat(1, 0) - start) / delta)
	c.require(delta != 0 && n <= layout.MaxBytes, "it cannot count %v steps of %v", n, delta)
	if dt.IsFloat() {
		wide = storage.Float64
	}
	widened := func(i int) node { return ops.Cast(ops.Reshape(c.in(i)), wide) }
	return ops.Cast(ops.Add(widened(0), ops.Mul(ops.Arange(c.g, wide, int(max(n, 0))), widened(2))), dt)
}

func eyeLikeOp(c *call) node {
	x, k := c.in(0), c.int("k", 0)
	return ops.Triu(ops.Tril(ops.Ones(c.g, c.dataType("dtype", x.DataType()), x.Shape()...), k), k)
}

func triluOp(c *call) node {
	if c.int("upper", 1) != 0 {
		return ops.Triu(c.in(0), c.knownInt(1, 0))
	}
	return ops.Tril(c.in(0), c.knownInt(1, 0))
}
