package export

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/storage"
)

func init() {
	along := func(op string) rule {
		return func(c *call) *tensor { return c.op(op, c.args[0], attr{"axis", c.int(0)}) }
	}
	reduction := func(op string) rule { return func(c *call) *tensor { return c.reduce(op, c.summable(), 0) } }
	define(map[string]rule{
		"Softmax": along("Softmax"), "LogSoftmax": along("LogSoftmax"),
		"Sum": reduction("ReduceSum"), "Mean": reduction("ReduceMean"), "Prod": reduction("ReduceProd"), "Max": reduction("ReduceMax"), "Min": reduction("ReduceMin"),
		"ArgMax": argExtreme("ArgMax"), "ArgMin": argExtreme("ArgMin"),
		"Norm": norm, "Var": variance, "Standardize": standardize, "BatchNorm": batchNorm,
		"Std":        func(c *call) *tensor { return c.op("Sqrt", variance(c)) },
		"RMSNorm":    func(c *call) *tensor { return c.overSpread(c.unhalved(c.args[0])) },
		"Any":        func(c *call) *tensor { return c.any(c.cast(c.args[0], storage.Bool)) },
		"All":        func(c *call) *tensor { return c.op("Not", c.any(c.op("Not", c.cast(c.args[0], storage.Bool)))) },
		"CumSum":     func(c *call) *tensor { return c.op("CumSum", c.summable(), c.scalar(c.settings[0], storage.Int64)) },
		"MeanSquare": func(c *call) *tensor { return c.op("ReduceMean", c.op("Pow", c.args[0], 2.0), attr{"keepdims", 0}) },
	})
}

// summable returns the first input in the type that Reef adds it in.
func (c *call) summable() *tensor {
	if c.out[0].dt == storage.Int64 {
		return c.cast(c.args[0], storage.Int64)
	}
	return c.unhalved(c.args[0])
}

// reduce folds the axes that are the step's settings.
func (c *call) reduce(op string, x *tensor, keep int) *tensor {
	if len(c.settings) == 0 { // a scalar
		return c.op(op, x, attr{"keepdims", 0})
	}
	return c.op(op, x, c.static(c.settings...), attr{"keepdims", keep})
}

func (c *call) any(mask *tensor) *tensor {
	return c.cast(c.reduce("ReduceSum", c.cast(mask, storage.Int64), 0), storage.Bool)
}

func argExtreme(op string) rule {
	return func(c *call) *tensor {
		x, shape, axes := c.args[0], c.in[0].shape, c.static(c.settings...)
		if len(axes) != 1 {
			perm := append(slices.DeleteFunc(span(0, len(shape)), func(axis int) bool { return slices.Contains(axes, axis) }), axes...)
			x, axes = c.reshape(c.permute(x, perm), pick(shape, perm), append(slices.Clip(c.shape()), c.product(pick(shape, axes)...))), []int{-1}
		}
		return c.op(op, x, attr{"axis", axes[0]}, attr{"keepdims", 0})
	}
}

func norm(c *call) *tensor {
	x := c.unhalved(c.args[0])
	switch p := c.float(); p {
	case 0:
		return c.reduce("ReduceSum", c.cast(c.cast(x, storage.Bool), storage.Int64), 0)
	case 1:
		return c.reduce("ReduceL1", x, 0)
	case 2:
		return c.reduce("ReduceL2", x, 0)
	case math.Inf(1):
		return c.reduce("ReduceMax", c.op("Abs", x), 0)
	case math.Inf(-1):
		return c.reduce("ReduceMin", c.op("Abs", x), 0)
	default:
		return c.op("Pow", c.reduce("ReduceSum", c.op("Pow", c.op("Abs", c.cast(x, storage.Float64)), p), 0), 1/p)
	}
}

func (c *call) centred(x *tensor) *tensor { return c.op("Sub", x, c.reduce("ReduceMean", x, 1)) }

func variance(c *call) *tensor {
	x := c.args[0]
	count := c.scalar(c.product(pick(c.in[0].shape, c.static(c.settings...))...), x.dt)
	return c.op("Div", c.reduce("ReduceSumSquare", c.centred(x), 0), c.op("Max", c.op("Sub", count, c.float()), 0.0))
}

func (c *call) overSpread(x *tensor) *tensor {
	return c.op("Div", x, c.op("Sqrt", c.op("Add", c.reduce("ReduceMean", c.op("Pow", x, 2.0), 1), c.float())))
}

func standardize(c *call) *tensor {
	x, axes, rank := c.args[0], slices.Sorted(slices.Values(c.static(c.settings...))), len(c.shape())
	if len(axes) == 0 || !slices.Equal(axes, span(rank-len(axes), rank)) {
		return c.overSpread(c.centred(c.unhalved(x)))
	}
	return c.op("LayerNormalization", x, c.filled(c.one(x.dt), pick(c.shape(), axes)...), attr{"axis", -len(axes)}, attr{"epsilon", c.float()})
}

// batchNorm has the inputs of ONNX's, but may lack the weight and the bias.
func batchNorm(c *call) *tensor {
	dt := c.args[0].dt
	for i, fill := range []*tensor{c.one(dt), c.zero(dt)} {
		if c.args[1+i] == nil {
			c.args[1+i] = c.filled(fill, c.shape()[1])
		}
		c.args[1+i] = c.cast(c.args[1+i], dt)
	}
	return c.op("BatchNormalization", c.args[0], c.args[1:], attr{"epsilon", c.float()})
}
