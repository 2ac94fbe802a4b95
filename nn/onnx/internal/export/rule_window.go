package export

import (
	"math/bits"
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]rule{
		"Conv": window("Conv"), "ConvTranspose": window("ConvTranspose"), "MaxPool": window("MaxPool"), "AvgPool": window("AveragePool"),
		"AdaptiveMaxPool": adaptive("MaxPool"), "AdaptiveAvgPool": adaptive("AveragePool"),
		"Interpolate": interpolate, "GridSample": gridSample,
	})
}

// batched calls f with the first input as [batch, channels, space...], for some spatial axes.
func (c *call) batched(axes int, f func(x *tensor) *tensor) *tensor {
	fold := func(shape []size) []size {
		shape = append([]size{c.fixed(1), c.fixed(1)}, shape...)
		lead := len(shape) - axes - 1
		return append([]size{c.product(shape[:lead]...)}, shape[lead:]...)
	}
	return c.reshape(f(c.reshape(c.args[0], c.in[0].shape, fold(c.in[0].shape))), fold(c.shape()), c.shape())
}

// window has the settings of sliding.windowed in package ops.
func window(op string) rule {
	return func(c *call) *tensor {
		settings := c.static(c.settings...)
		var lists [5][]int
		for i, n := range settings[3:] {
			lists[i%5] = append(lists[i%5], n)
		}
		args := []any{c.args[1:], attr{"strides", lists[1]}, attr{"pads", slices.Repeat(lists[2], 2)}, attr{"dilations", lists[3]}}
		if len(c.args) == 1 {
			args = append(args, attr{"kernel_shape", lists[0]}, attr{"ceil_mode", settings[1]})
		} else {
			args = append(args, attr{"kernel_shape", c.static(c.in[1].shape[2:]...)}, attr{"group", settings[0]})
		}
		switch op {
		case "AveragePool":
			args = append(args, attr{"count_include_pad", 1 - settings[2]})
		case "ConvTranspose":
			args = append(args, attr{"output_padding", lists[4]})
		}
		if settings[1] == 1 {
			c.opset = 22 // the first to drop a window that begins in the padding
		}
		return c.batched(len(lists[0]), func(x *tensor) *tensor { return c.op(op, append([]any{x}, args...)...) })
	}
}

func adaptive(op string) rule {
	return func(c *call) *tensor {
		axes, lead := len(c.settings), len(c.shape())-len(c.settings)
		if c.product(c.settings...).is(1) {
			return c.batched(axes, func(x *tensor) *tensor { return c.op("Global"+op, x) })
		}
		var kernel []int
		for i, n := range c.in[0].shape[lead:] {
			if m := c.settings[i]; n.isStatic() && m.isStatic() && n[0]%m[0] == 0 {
				kernel = append(kernel, n[0]/m[0])
			}
		}
		if len(kernel) == axes {
			return c.batched(axes, func(x *tensor) *tensor { return c.op(op, x, attr{"kernel_shape", kernel}, attr{"strides", kernel}) })
		}
		x := c.unhalved(c.args[0])
		for axis := lead; axis < len(c.shape()); axis++ {
			x = c.unevenPool(x, axis, op == "MaxPool")
		}
		return x
	}
}

// unevenPool gathers windows of the greatest length, in which a shorter one repeats its last element.
func (c *call) unevenPool(x *tensor, axis int, isMax bool) *tensor {
	n, m := c.scalar(c.in[0].shape[axis], storage.Int64), c.scalar(c.shape()[axis], storage.Int64)
	scaled := c.op("Mul", c.op("Unsqueeze", c.arange(c.shape()[axis]), []int{1}), n)
	first, last := c.op("Div", scaled, m), c.op("Div", c.op("Sub", c.op("Add", scaled, n), 1.0), m)
	at := c.op("Add", first, c.op("Range", 0.0, c.op("Add", c.op("Div", n, m), 2.0), 1.0))
	x = c.op("Gather", x, c.op("Min", at, last), attr{"axis", axis})
	total := func(op string, x *tensor) *tensor { return c.op(op, x, []int{axis + 1}, attr{"keepdims", 0}) }
	if isMax {
		return total("ReduceMax", x)
	}
	inside := c.op("Reshape", c.op("LessOrEqual", at, last), slices.Concat([]int{0, 0}, slices.Repeat([]int{1}, len(c.shape())-axis-1)))
	return c.op("Div", total("ReduceSum", c.op("Where", inside, x, 0.0)), c.op("ReduceSum", c.cast(inside, x.dt), []int{1}, attr{"keepdims", 0}))
}

var modeNames = map[ops.Interpolation]string{ops.Nearest: "nearest", ops.NearestExact: "nearest", ops.Linear: "linear", ops.Cubic: "cubic"}

// interpolate has the mode, the number of axes, AlignCorners and Antialias as its settings.
func interpolate(c *call) *tensor {
	x, from, to, mode := c.args[0], slices.Clone(c.in[0].shape), c.shape(), ops.Interpolation(c.int(0))
	isRounded := false // whether a runtime might take the other of two nearest elements
	for axis, n := range from {
		factor := to[axis].with(n, func(m, n int) int { return m / max(n, 1) })
		isRounded = isRounded || mode < ops.Linear && !to[axis].equals(n) && (!to[axis].equals(c.product(n, factor)) || !factor.isStatic() || bits.OnesCount(uint(factor[0])) != 1)
	}
	if !isRounded && len(to) == 4 && c.int(1) <= 2 && !sameShape(from, to) {
		return c.resize(x, to)
	}
	for axis, m := range to {
		n := from[axis]
		if n.equals(m) {
			continue
		} else if mode < ops.Linear { // in the arithmetic of package ops
			step := c.cast(c.op("Div", c.scalar(n, storage.Float64), c.scalar(m, storage.Float64)), storage.Float32)
			at := c.op("Mul", c.op("Add", c.cast(c.arange(m), storage.Float32), float64(mode)/2), step)
			x = c.op("Gather", x, c.op("Min", c.cast(at, storage.Int64), c.op("Sub", c.scalar(n, storage.Int64), 1.0)), attr{"axis", axis})
			continue
		}
		// ONNX Runtime resizes only images.
		image := func(n size) []size {
			return []size{c.product(from[:axis]...), c.fixed(1), n, c.product(from[axis+1:]...)}
		}
		x = c.resize(c.reshape(x, from, image(n)), image(m))
		from[axis] = m
		x = c.reshape(x, image(m), from)
	}
	return x
}

func (c *call) resize(x *tensor, to []size) *tensor {
	mode := ops.Interpolation(c.int(0))
	args := []any{x, []*tensor{nil, nil, c.sizes(to...)}, attr{"mode", modeNames[mode]}}
	switch {
	case mode < ops.Linear:
		args = append(args, attr{"coordinate_transformation_mode", "asymmetric"}, attr{"nearest_mode", "floor"})
	case c.int(2) == 1:
		args = append(args, attr{"coordinate_transformation_mode", "align_corners"})
	case c.int(3) == 1:
		args = append(args, attr{"antialias", 1}, attr{"exclude_outside", 1}, attr{"cubic_coeff_a", -0.5})
	}
	return c.op("Resize", args...)
}

// gridSample has the mode, AlignCorners and the padding as its settings.
func gridSample(c *call) *tensor {
	return c.op("GridSample", c.args[0], c.args[1], attr{"mode", modeNames[ops.Interpolation(c.int(0))]},
		attr{"align_corners", c.int(1)}, attr{"padding_mode", []string{"zeros", "border", "reflection"}[c.int(2)]})
}
