package onnx

import "github.com/reef-ml/reef/ops"

func init() {
	define(map[string]func(*call) node{
		"Conv":          func(c *call) node { return biased(c.convolve(c.in(0), c.in(1)), c.optional(2)) },
		"ConvTranspose": convTransposeOp,
		"DeformConv":    deformConvOp,
		"Col2Im":        col2ImOp,
	})
}

type convolution = func(x, weight node, opts ...ops.WindowOption) node

func (c *call) convolution(w windows, kinds ...convolution) convolution {
	c.require(len(w.in) <= len(kinds), "%d spatial axes are not supported", len(w.in))
	return func(x, weight node, opts ...ops.WindowOption) node {
		return kinds[len(w.in)-1](x, weight, append(opts, ops.Stride(w.strides...), ops.Dilation(w.dilations...), ops.Groups(c.int("group", 1)))...)
	}
}

func biased(y, bias node) node {
	if bias == nil {
		return y
	}
	return ops.Add(y, perChannel(bias, y))
}

func (c *call) convolve(x, weight node) node {
	w := c.windowsOver(spatial(x), spatial(weight))
	both := make([]int, len(w.in))
	for i := range both {
		both[i] = min(w.before[i], w.after[i])
		x = padOrCrop(x, 2+i, w.before[i]-both[i], w.after[i]-both[i], 0)
	}
	return c.convolution(w, ops.Conv1D, ops.Conv2D, ops.Conv3D)(x, weight, ops.Padding(both...))
}

func convTransposeOp(c *call) node {
	w := c.windowSettings(spatial(c.in(0)), spatial(c.in(1)))
	n, wanted := len(w.in), c.ints("output_shape")
	c.require(len(wanted) == 0 || len(wanted) == n || len(wanted) == n+2, "its output_shape %v does not suit %d spatial axes", wanted, n)
	isSame, isUpper := c.autoPad()
	extra, both := c.perAxis("output_padding", n, 0), make([]int, n)
	for i, stride := range w.strides {
		full := (w.in[i]-1)*stride + w.extent(i) + extra[i]
		switch {
		case len(wanted) > 0:
			total := full - wanted[len(wanted)-n+i]
			w.share(i, max(total, 0), isUpper)
			w.after[i] += min(total, 0)
		case isSame:
			w.share(i, max(full-w.in[i]*stride, 0), isUpper)
		}
		// The op trims both ends alike, and gives back less than a stride at the far one. Any rest is done afterwards.
		w.after[i] -= extra[i]
		both[i] = max(min(w.before[i], w.after[i]+stride-1), 0)
		extra[i] = min(max(both[i]-w.after[i], 0), stride-1)
	}
	y := c.convolution(w, ops.ConvTranspose1D, ops.ConvTranspose2D, ops.ConvTranspose3D)(c.in(0), c.in(1), ops.Padding(both...), ops.OutputPadding(extra...))
	for i := range n {
		y = padOrCrop(y, 2+i, both[i]-w.before[i], both[i]-extra[i]-w.after[i], 0)
	}
	return biased(y, c.optional(2))
}

func deformConvOp(c *call) node {
	x, weight := unhalved(c.in(0)), unhalved(c.in(1))
	c.require(rank(x) == 4, "%d spatial axes are not supported", rank(x)-2)
	w, groups, fields := c.windowsOver(spatial(x), spatial(weight)), c.int("group", 1), c.int("offset_group", 1)
	batch, channels := size(x, 0), size(x, 1)
	c.require(min(groups, fields) > 0 && channels%fields == 0 && channels == groups*size(weight, 1), "its group or offset_group does not suit %d channels", channels)
	images, taps, points := batch*fields, count(w.kernel), count(w.out)
	offsets := ops.Reshape(unhalved(c.in(2)), images, w.kernel[0], w.kernel[1], 2, w.out[0], w.out[1])
	coordinate := func(i int) node {
		regular := ops.Sub(ops.Add(c.steps(w.kernel[i], w.dilations[i], i, 4), c.steps(w.out[i], w.strides[i], 2+i, 4)), w.before[i])
		return ops.Add(ops.Squeeze(ops.Slice(offsets, 3, i, i+1), 3), ops.Cast(regular, x.DataType()))
	}
	pixels := ops.Transpose(ops.Reshape(x, images, channels/fields, w.in[0], w.in[1]), 0, 2, 3, 1)
	columns := bilinear(pixels, c.steps(images, 1, 0, 5), coordinate(0), coordinate(1), ops.Add)
	if c.has(4) {
		columns = ops.Mul(columns, ops.Reshape(unhalved(c.in(4)), append(columns.Shape()[:5], 1)...))
	}
	columns = ops.Reshape(ops.Transpose(columns, 0, 5, 1, 2, 3, 4), batch, groups, channels/groups*taps, points)
	y := ops.MatMul(ops.Reshape(weight, groups, -1, channels/groups*taps), columns)
	return biased(ops.Cast(ops.Reshape(y, batch, size(weight, 0), w.out[0], w.out[1]), c.in(0).DataType()), c.optional(3))
}

func col2ImOp(c *call) node {
	x, w := c.in(0), c.windowsOver(c.knownInts(1), c.knownInts(2))
	shape := []int{size(x, 0), size(x, 1) / count(w.kernel)}
	columns := ops.Reshape(x, shape[0], shape[1], count(w.kernel), count(w.out))
	for i := range w.in {
		shape = append(shape, w.reach(i))
	}
	y := ops.Reshape(ops.IndexAdd(ops.Flatten(ops.Zeros(c.g, x.DataType(), shape...), 2), 2, c.taps(w), columns), shape...)
	for i, before := range w.before {
		y = padOrCrop(y, 2+i, -before, before+w.in[i]-w.reach(i), 0)
	}
	return y
}
