package onnx

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// maxTaps is the most elements of a window that are laid side by side for a product, since each takes a node and a copy of the image.
const maxTaps = 64

func init() {
	define(map[string]func(*call) node{
		"ConvInteger": func(c *call) node { return c.convolveIntegers(c.in(0), c.optional(2), c.arg(1), c.nonZero(3)) },
		"QLinearConv": qLinearConvOp,
	})
}

func qLinearConvOp(c *call) node {
	sums, zero := biased(c.convolveIntegers(c.in(0), c.in(2), c.arg(3), c.nonZero(5)), c.optional(8)), c.in(7)
	scale := perChannel(ops.Div(ops.Mul(c.in(1), c.in(4)), c.in(6)), sums)
	return quantized(ops.Mul(ops.Cast(sums, scale.DataType()), scale), zero, zero.DataType())
}

// convolveIntegers convolves bytes less their zero points, which may be nil, in exact sums.
func (c *call) convolveIntegers(x, xZero node, weight *value, weightZero node) node {
	filters := c.nodeOf(weight)
	c.requireBytes(x, xZero)
	c.requireBytes(filters, weightZero)
	c.require(xZero == nil || count(xZero.Shape()) == 1, "its input must have one zero point")
	if c.takesByteProduct(x, filters) {
		return c.windowProduct(x, xZero, weight, weightZero)
	}
	dt := storage.Float64
	if count(filters.Shape()[1:])*255*255 <= 1<<24 && !graphs.Value(x).Builder().Mixed { // which would round the sums
		dt = storage.Float32
	}
	centred := func(v, zero node) node {
		if v = ops.Cast(v, dt); zero == nil {
			return v
		}
		return ops.Sub(v, ops.Reshape(ops.Cast(zero, dt), onAxis(-1, 0, rank(v))...))
	}
	return ops.Cast(c.convolve(centred(x, xZero), centred(filters, weightZero)), storage.Int32)
}

// takesByteProduct reports whether the device has a kernel for bytes that the convolution suits. An export has no such op.
func (c *call) takesByteProduct(x, filters node) bool {
	return !c.isExport && graphs.Value(x).Builder().Target.Quantized.Bytes && c.int("group", 1) == 1 &&
		min(rank(x), rank(filters)) > 2 && size(x, 1) == size(filters, 1) && count(x.Shape()) > 0 && count(filters.Shape()) > 0 &&
		count(spatial(filters)) <= maxTaps && count(filters.Shape()[1:])%4 == 0
}

// windowProduct multiplies a row for each window by the filters, both with their channels last.
func (c *call) windowProduct(x, xZero node, weight *value, weightZero node) node {
	filters, last := c.nodeOf(weight), rank(x)-1
	w, n := c.windowsOver(spatial(x), spatial(filters)), size(filters, 0)
	channelsLast := slices.Concat([]int{0}, span(2, last+1), []int{1})
	if count(w.kernel) > 1 {
		filters = c.permuted(weight, channelsLast...)
	}
	xZero = ops.Reshape(cmp.Or(xZero, ops.Zeros(c.g, x.DataType())))
	if weightZero != nil {
		weightZero = ops.Reshape(weightZero, -1)
	}
	rows := w.rows(ops.Transpose(x, channelsLast...), xZero)
	sums := c.byteProduct(ir.ByteProduct{Transposed: true, Convolves: true}, n, rows, xZero, ops.Reshape(filters, n, -1), weightZero)
	return ops.Transpose(ops.Reshape(sums, slices.Concat([]int{size(x, 0)}, w.out, []int{n})...), slices.Insert(span(0, last), 1, last)...)
}

// rows returns the matrix of the windows of images whose channels are last. The padding is the scalar fill.
func (w windows) rows(x, fill node) node {
	for i, before := range w.before {
		if before+w.after[i] > 0 {
			x = padWith(x, 1+i, before, w.after[i], fill)
		}
	}
	taps := []node{x}
	for i, stride := range w.strides {
		var next []node
		for _, tap := range taps {
			for first := 0; first < w.extent(i); first += w.dilations[i] {
				next = append(next, ops.SliceStep(tap, 1+i, first, first+(w.out[i]-1)*stride+1, stride))
			}
		}
		taps = next
	}
	return ops.Reshape(ops.Concat(-1, taps...), size(x, 0)*count(w.out), -1)
}
