package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
)

func init() {
	define(map[string]func(*call) node{"Pad": padOp, "CenterCropPad": centerCropPadOp, "DepthToSpace": depthToSpaceOp, "SpaceToDepth": spaceToDepthOp})
}

// cropped drops as many elements from each end of an axis as its width is below zero.
func cropped(x node, axis, before, after int) node {
	if before >= 0 && after >= 0 {
		return x
	}
	return ops.Slice(x, axis, max(-before, 0), max(size(x, axis)+min(after, 0), 0))
}

// padOrCrop is ops.Pad for widths of either sign.
func padOrCrop(x node, axis, before, after int, fill float64) node {
	if before > 0 || after > 0 {
		x = ops.Pad(x, axis, max(before, 0), max(after, 0), fill)
	}
	return cropped(x, axis, before, after)
}

// padWith pads an axis with a scalar that need not be known while tracing.
func padWith(x node, axis, before, after int, fill node) node {
	border := func(width int) node { return ops.Broadcast(fill, slices.Replace(x.Shape(), axis, axis+1, width)...) }
	return ops.Concat(axis, border(before), x, border(after))
}

// axesOr checks a list of axes. An empty one stands for all.
func (c *call) axesOr(axes []int, rank int) []int {
	if len(axes) == 0 {
		return span(0, rank)
	}
	for i := range axes {
		axes[i] = c.axis(axes[i], rank)
	}
	return axes
}

func padOp(c *call) node {
	x, pads := c.in(0), c.ints("pads", c.knownInts(1)...)
	axes := c.axesOr(c.knownInts(3), rank(x))
	c.require(len(pads) == 2*len(axes), "it has %d pads for %d axes", len(pads), len(axes))
	fill := ops.Full(c.g, x.DataType(), c.float("value", 0))
	if c.has(2) && count(c.in(2).Shape()) > 0 {
		fill = ops.Reshape(c.in(2))
	}
	pad := choice(c, "mode", "constant", map[string]func(x node, axis, before, after int) node{
		"reflect": ops.ReflectPad, "edge": ops.ReplicatePad, "wrap": ops.CircularPad,
		"constant": func(x node, axis, before, after int) node { return padWith(x, axis, before, after, fill) },
	})
	for i, axis := range axes {
		before, after := pads[i], pads[len(axes)+i]
		c.require(min(before, 0)+min(after, 0) >= -size(x, axis), "its pads %v crop more than there is", pads)
		if x = cropped(x, axis, before, after); before > 0 || after > 0 {
			x = pad(x, axis, max(before, 0), max(after, 0))
		}
	}
	return x
}

func centerCropPadOp(c *call) node {
	x, sizes := c.in(0), c.knownInts(1)
	axes := c.axesOr(c.ints("axes"), rank(x))
	c.require(len(sizes) == len(axes) && slices.Min(sizes) >= 0, "its shape %v does not suit %d axes", sizes, len(axes))
	for i, axis := range axes {
		more := sizes[i] - size(x, axis)
		x = padOrCrop(x, axis, more/2, more-more/2, 0)
	}
	return x
}

// blocks returns the shape of an image and the side of its blocks.
func (c *call) blocks() (batch, channels, height, width, side int) {
	shape, side := c.in(0).Shape(), c.int("blocksize", 0)
	c.require(len(shape) == 4 && side > 0 && side <= maxWindowSetting, "it takes four axes and a positive blocksize, not %d and %d", len(shape), side)
	return shape[0], shape[1], shape[2], shape[3], side
}

func depthToSpaceOp(c *call) node {
	n, channels, h, w, b := c.blocks()
	channels /= b * b
	order := choice(c, "mode", "DCR", map[string][2][]int{
		"DCR": {{n, b, b, channels, h, w}, {0, 3, 4, 1, 5, 2}},
		"CRD": {{n, channels, b, b, h, w}, {0, 1, 4, 2, 5, 3}},
	})
	return ops.Reshape(ops.Transpose(ops.Reshape(c.in(0), order[0]...), order[1]...), n, channels, h*b, w*b)
}

func spaceToDepthOp(c *call) node {
	n, channels, h, w, b := c.blocks()
	order := choice(c, "mode", "DCR", map[string][]int{"DCR": {0, 3, 5, 1, 2, 4}, "CRD": {0, 1, 3, 5, 2, 4}})
	return ops.Reshape(ops.Transpose(ops.Reshape(c.in(0), n, channels, h/b, b, w/b, b), order...), n, channels*b*b, h/b, w/b)
}
