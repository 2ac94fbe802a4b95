package export

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]rule{
		"Read": read, "Copy": converted, "Const": literal, "Full": full, "Transpose": transpose, "Slice": slice, "Broadcast": broadcast,
		"Pad": pad("constant"), "ReflectPad": pad("reflect"), "ReplicatePad": pad("edge"), "CircularPad": pad("wrap"),
		"Tril": triangle(0), "Triu": triangle(1),
		"Arange":  func(c *call) *tensor { return c.arange(c.shape()[0]) },
		"Reshape": func(c *call) *tensor { return c.reshape(c.args[0], c.in[0].shape, c.shape()) },
		"Flip":    func(c *call) *tensor { return c.flip(c.args[0], c.static(c.settings...)...) },
		"Concat":  func(c *call) *tensor { return c.concat(c.int(0), c.args...) },
	})
	rules["Split"] = func(c *call) []*tensor {
		var parts []size
		for _, v := range c.out {
			parts = append(parts, v.shape[c.int(0)])
		}
		return c.many("Split", typesOf(c.out), c.args[0], c.sizes(parts...), attr{"axis", c.int(0)})
	}
}

func typesOf(values []*value) (types []storage.DataType) {
	for _, v := range values {
		types = append(types, v.dt)
	}
	return types
}

func read(c *call) *tensor {
	v := c.held.(*graph.Variable)
	c.weights[v], c.variables = c.newTensor(v.DataType(), nil), append(c.variables, v)
	return c.weights[v]
}

// converted makes floats saturate as integers, with NaN as 0. ONNX leaves that open, and ONNX Runtime wraps.
func converted(c *call) *tensor {
	x, dt := c.args[0], c.out[0].dt
	if !x.dt.IsFloat() || dt.IsFloat() || dt == storage.Bool {
		return x
	}
	highest := int64(math.MaxInt64) >> (64 - 8*dt.Size())
	lowest := -highest - 1
	if dt == storage.Uint8 {
		lowest, highest = 0, math.MaxUint8
	}
	if x.dt != storage.Float64 {
		x = c.cast(x, storage.Float32)
	}
	x, dt = c.op("Where", c.op("Equal", x, x), c.op("Max", x, float64(lowest)), 0.0), cmp.Or(wider[dt], dt)
	return c.op("Where", c.op("Less", x, float64(highest)+1), c.cast(x, dt), c.constant(storage.Scalar(highest), dt))
}

func literal(c *call) *tensor {
	if c.content == nil {
		return c.sizes(c.settings...)
	}
	return c.shared(&node{op: "Constant", attrs: []attr{{"value", c.held}}}, c.content.(string), c.out[0].dt)
}

func full(c *call) *tensor {
	if dt := c.out[0].dt; !dt.IsFloat() {
		return c.filled(c.scalar(c.settings[0], dt), c.shape()...)
	}
	return c.filled(c.real(c.out[0].dt), c.shape()...)
}

func broadcast(c *call) *tensor {
	if sameShape(c.in[0].shape, c.shape()) {
		return c.args[0]
	}
	return c.filled(c.args[0], c.shape()...)
}

func transpose(c *call) *tensor { return c.permute(c.args[0], c.static(c.settings...)) }

func (c *call) permute(x *tensor, perm []int) *tensor {
	if slices.IsSorted(perm) {
		return x
	}
	return c.op("Transpose", x, attr{"perm", perm})
}

func (c *call) concat(axis int, parts ...*tensor) *tensor {
	if len(parts) == 1 {
		return parts[0]
	}
	return c.op("Concat", parts[0], parts[1:], attr{"axis", axis})
}

// inserted returns the axes of size 1 that turn one shape into another, if those do.
func inserted(from, to []size) (axes []int, ok bool) {
	for axis, s := range to {
		if len(from) > 0 && from[0].equals(s) {
			from = from[1:]
		} else if axes = append(axes, axis); !s.is(1) {
			return nil, false
		}
	}
	return axes, len(from) == 0
}

// reshape leaves dynamic sizes to the runtime where it can.
func (c *call) reshape(x *tensor, from, to []size) *tensor {
	if axes, ok := inserted(from, to); ok && axes == nil {
		return x
	} else if ok {
		return c.op("Unsqueeze", x, axes)
	} else if axes, ok := inserted(to, from); ok {
		return c.op("Squeeze", x, axes)
	}
	if c.learn(x, from); slices.Contains(c.product(to...), 0) {
		return c.op("Reshape", x, c.sizes(to...), attr{"allowzero", 1})
	}
	to, isInferred := slices.Clone(to), false
	for axis, s := range slices.Backward(to) {
		if !s.isStatic() && axis < len(from) && from[axis].equals(s) {
			to[axis] = c.fixed(0)
		} else if !s.isStatic() && !isInferred {
			to[axis], isInferred = c.fixed(-1), true
		}
	}
	return c.op("Reshape", x, c.sizes(to...))
}

func (c *call) flip(x *tensor, axes ...int) *tensor {
	if len(axes) == 0 {
		return x
	}
	each := func(n int) []int { return slices.Repeat([]int{n}, len(axes)) }
	return c.op("Slice", x, each(-1), each(-math.MaxInt), axes, each(-1))
}

// slice has the settings of ops.SliceStep. It never walks backwards, where ONNX clamps unlike Python.
func slice(c *call) *tensor {
	x, axis, start, stop, step := c.args[0], c.int(0), c.settings[1], c.settings[2], c.int(3)
	if step < 0 {
		last := c.fixed(-1)
		x, start, stop, step = c.flip(x, axis), last.with(start, arithmetic["Sub"]), last.with(stop, arithmetic["Sub"]), -max(step, -math.MaxInt)
	}
	if stop.equals(c.in[0].shape[axis]) {
		stop = c.fixed(math.MaxInt)
	}
	return c.op("Slice", x, c.sizes(start), c.sizes(stop), []int{axis}, []int{step})
}

// padding returns the widths of ONNX's Pad, for all axes.
func (c *call) padding(axis int, before, after size) *tensor {
	rank := len(c.shape())
	widths := slices.Repeat([]size{c.fixed(0)}, 2*rank)
	widths[axis], widths[rank+axis] = before, after
	return c.sizes(widths...)
}

func pad(mode string) rule {
	return func(c *call) *tensor {
		axis, before, after := c.int(0), c.settings[1], c.settings[2]
		n := c.in[0].shape[axis]
		if mode == "constant" || mode == "edge" || n.isStatic() && max(slices.Max(before), slices.Max(after)) < n[0] {
			return c.op("Pad", c.args[0], c.padding(axis, before, after), c.args[1:], attr{"mode", mode})
		}
		// Runtimes differ on a border that is wider than the axis.
		length := c.scalar(n, storage.Int64)
		period := length
		if mode == "reflect" {
			period = c.op("Max", c.op("Sub", c.op("Add", length, length), 2.0), 1.0)
		}
		at := c.op("Mod", c.op("Range", c.op("Neg", c.scalar(before, storage.Int64)), c.op("Add", length, c.scalar(after, storage.Int64)), 1.0), period)
		if mode == "reflect" {
			at = c.op("Min", at, c.op("Sub", period, at))
		}
		return c.op("Gather", c.args[0], at, attr{"axis", axis})
	}
}

func triangle(upper int) rule {
	return func(c *call) *tensor {
		x := c.args[0]
		if !x.dt.IsFloat() {
			x = c.cast(x, storage.Int64) // ONNX Runtime has no other integers
		}
		return c.op("Trilu", x, c.scalar(c.settings[0], storage.Int64), attr{"upper", upper})
	}
}
