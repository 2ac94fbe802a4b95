package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"GlobalAveragePool": globalPool(ops.Mean),
		"GlobalMaxPool":     globalPool(ops.Max),
		"GlobalLpPool": func(c *call) node {
			return globalPool(func(x node, axes ...int) node { return ops.Norm(x, float64(c.int("p", 2)), axes...) })(c)
		},
		"AveragePool": averagePoolOp,
		"LpPool": func(c *call) node {
			return ops.Norm(c.unfolded(c.in(0), c.poolWindows(), 0), float64(c.int("p", 2)), 2)
		},
		"MaxUnpool": maxUnpoolOp,
	})
	defineMany(map[string]func(*call) []node{"MaxPool": maxPoolOp})
}

func globalPool(reduce func(x node, axes ...int) node) func(*call) node {
	return func(c *call) node {
		axes := span(2, rank(c.in(0)))
		c.require(len(axes) > 0, "its input has no spatial axis")
		return ops.Unsqueeze(reduce(c.in(0), axes...), axes...)
	}
}

func (c *call) poolWindows() windows { return c.windowsOver(spatial(c.in(0)), c.ints("kernel_shape")) }

// ownPadding returns the options with which a pool of package ops pads as w does, if there are any.
func (c *call) ownPadding(w windows) (opts []ops.WindowOption, ok bool) {
	for i, before := range w.before {
		if before != w.after[i] || before > w.extent(i)/2 {
			return nil, false
		}
	}
	if isSame, _ := c.autoPad(); c.flag("ceil_mode") && !isSame {
		opts = append(opts, ops.CeilMode())
	}
	return append(opts, ops.Padding(w.before...)), true
}

type pooling = func(x node, size int, opts ...ops.WindowOption) node

// pool calls the one of kinds that is for as many axes as w has.
func (w windows) pool(x node, opts []ops.WindowOption, kinds ...pooling) node {
	n := len(w.kernel)
	oblong := []ops.WindowOption{ops.Stride(w.strides...), ops.KernelWidth(w.kernel[n-1]), ops.KernelDepth(w.kernel[0])}
	return kinds[n-1](x, w.kernel[max(n-2, 0)], append(oblong[:n], opts...)...)
}

func maxPoolOp(c *call) []node {
	x, w, dt := c.in(0), c.poolWindows(), c.in(0).DataType()
	if !dt.IsFloat() {
		c.require(dt.Size() == 1, "it takes floats or bytes, not %v", dt)
		x = ops.Cast(x, storage.Float32)
	}
	var indices node
	if c.wants(1) {
		places := ops.Reshape(ops.Arange(c.g, storage.Int64, count(x.Shape())), x.Shape()...)
		if c.flag("storage_order") { // within each plane, the first axis counts fastest
			reversed, shape := span(0, rank(x)), x.Shape()
			slices.Reverse(reversed[2:])
			slices.Reverse(shape[2:])
			places = ops.Transpose(ops.Reshape(places, shape...), reversed...)
		}
		best := ops.Unsqueeze(ops.ArgMax(c.unfolded(x, w, math.Inf(-1)), 2), 2)
		indices = ops.Squeeze(ops.Gather(c.unfolded(places, w, -1), 2, best), 2)
	}
	if len(w.in) > 3 {
		return []node{ops.Cast(ops.Max(c.unfolded(x, w, math.Inf(-1)), 2), dt), indices}
	}
	opts, ok := c.ownPadding(w)
	if !ok {
		x = w.padded(x, math.Inf(-1))
	}
	return []node{ops.Cast(w.pool(x, append(opts, ops.Dilation(w.dilations...)), ops.MaxPool1D, ops.MaxPool2D, ops.MaxPool3D), dt), indices}
}

func averagePoolOp(c *call) node {
	x, w, countsPadding := c.in(0), c.poolWindows(), c.flag("count_include_pad")
	kinds := []pooling{ops.AvgPool1D, ops.AvgPool2D, ops.AvgPool3D}
	isPlain := len(w.in) <= len(kinds) && slices.Max(w.dilations) == 1
	if opts, ok := c.ownPadding(w); ok && isPlain {
		if !countsPadding {
			opts = append(opts, ops.ExcludePadding())
		}
		return w.pool(x, opts, kinds...)
	}
	mean := func(x node, w windows) node {
		if isPlain {
			return w.pool(w.padded(x, 0), nil, kinds...)
		}
		return ops.Mean(c.unfolded(x, w, 0), 2)
	}
	// The mean of ones is the share of each window that counts.
	counted := w
	if countsPadding {
		counted.in, counted.before = slices.Clone(w.in), make([]int, len(w.in))
		for i := range w.in {
			counted.in[i] += w.before[i] + w.after[i]
		}
	}
	x = unhalved(x)
	return ops.Cast(ops.Div(mean(x, w), mean(ops.Ones(c.g, x.DataType(), append([]int{1, 1}, counted.in...)...), counted)), c.in(0).DataType())
}

func maxUnpoolOp(c *call) node {
	x, shape := c.in(0), c.in(0).Shape()
	w := c.windowSettings(spatial(x), c.ints("kernel_shape"))
	for i, in := range w.in {
		shape[2+i] = (in-1)*w.strides[i] + w.kernel[i] - w.before[i] - w.after[i]
	}
	// The standard's case counts the indices in one of these shapes, and ONNX Runtime in the other.
	c.require(!c.has(2) || slices.Equal(c.knownInts(2), shape), "an output_shape other than %v is not supported", shape)
	// Where indices repeat, the last one counts.
	indices, order := ops.Sort(ops.Flatten(c.in(1), 0), 0)
	isLast := ops.NotEqual(indices, padOrCrop(indices, 0, -1, 1, -1))
	values := ops.Where(isLast, ops.IndexSelect(ops.Flatten(x, 0), 0, order), 0)
	return ops.Reshape(ops.ScatterAdd(ops.Flatten(ops.Zeros(c.g, x.DataType(), shape...), 0), 0, indices, values), shape...)
}
