package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"InstanceNormalization":     func(c *call) node { return c.groupNorm(size(c.in(0), 1), false) },
		"GroupNormalization":        func(c *call) node { return c.groupNorm(c.int("num_groups", 0), c.opset < 21) },
		"RMSNormalization":          rmsNormOp,
		"MeanVarianceNormalization": func(c *call) node { return ops.Standardize(c.in(0), 1e-18, c.ints("axes", 0, 2, 3)...) },
		"LpNormalization": func(c *call) node {
			axis := c.axis(c.int("axis", -1), rank(c.in(0)))
			norm := ops.Unsqueeze(ops.Norm(c.in(0), float64(c.int("p", 2)), axis), axis)
			return ops.Div(c.in(0), ops.Where(ops.Equal(norm, 0), 1, norm))
		},
		"LRN":                       lrnOp,
		"NegativeLogLikelihoodLoss": func(c *call) node { return c.likelihoodLoss(c.in(0)) },
	})
	defineMany(map[string]func(*call) []node{
		"BatchNormalization": batchNormOp,
		"LayerNormalization": layerNormOp,
		"SoftmaxCrossEntropyLoss": func(c *call) []node {
			logs := ops.LogSoftmax(c.in(0), 1)
			return []node{c.likelihoodLoss(logs), logs}
		},
	})
}

// unhalved casts halves to Float32.
func unhalved(x node) node {
	if dt := x.DataType(); dt == storage.Float16 || dt == storage.BFloat16 {
		return ops.Cast(x, storage.Float32)
	}
	return x
}

// perChannel shapes a vector, or nil, to broadcast along axis 1 of x.
func perChannel(v, x node) node {
	if v == nil {
		return nil
	}
	return ops.Reshape(v, onAxis(count(v.Shape()), 1, rank(x))...)
}

func scaleAndShift(x, scale, bias node) node {
	if x = ops.Mul(x, ops.Cast(scale, x.DataType())); bias != nil {
		x = ops.Add(x, ops.Cast(bias, x.DataType()))
	}
	return x
}

func (c *call) epsilon() float64 { return c.float("epsilon", 1e-5) }

func (c *call) normAxes() []int { return span(c.axis(c.int("axis", -1), rank(c.in(0))), rank(c.in(0))) }

func rmsNormOp(c *call) node {
	return ops.Cast(scaleAndShift(ops.RMSNorm(unhalved(c.in(0)), c.epsilon(), c.normAxes()...), c.in(1), nil), c.in(1).DataType())
}

func layerNormOp(c *call) []node {
	x, axes := unhalved(c.in(0)), c.normAxes()
	y := ops.Cast(scaleAndShift(ops.Standardize(x, c.epsilon(), axes...), c.in(1), c.optional(2)), c.in(0).DataType())
	if !c.wants(1) && !c.wants(2) {
		return []node{y}
	}
	stash := func(n node) node {
		return ops.Cast(ops.Unsqueeze(n, axes...), c.dataType("stash_type", storage.Float32))
	}
	return []node{y, stash(ops.Mean(x, axes...)), stash(ops.Rsqrt(ops.Add(ops.Var(x, 0, axes...), c.epsilon())))}
}

func (c *call) groupNorm(groups int, scalesGroups bool) node {
	x := c.in(0)
	c.require(groups > 0 && size(x, 1)%groups == 0, "%d channels do not split into %d groups", size(x, 1), groups)
	y := ops.Standardize(ops.Reshape(unhalved(x), size(x, 0), groups, count(x.Shape()[1:])/groups), c.epsilon(), -1)
	if !scalesGroups {
		y = ops.Reshape(y, x.Shape()...)
	}
	return ops.Cast(ops.Reshape(scaleAndShift(y, perChannel(c.in(1), y), perChannel(c.in(2), y)), x.Shape()...), x.DataType())
}

func batchNormOp(c *call) []node {
	x := unhalved(c.in(0))
	if rank(x) == 1 {
		x = ops.Unsqueeze(x, 1)
	}
	c.require(c.int("spatial", 1) == 1, "its spatial 0 is not supported")
	vector := func(i int) node { return perChannel(ops.Cast(c.in(i), x.DataType()), x) }
	result := func(y node) node { return ops.Cast(ops.Reshape(y, c.in(0).Shape()...), c.in(0).DataType()) }
	if !c.flag("training_mode") && !c.wants(1) {
		scale := ops.Div(vector(1), ops.Sqrt(ops.Add(ops.StopGradient(vector(4)), c.epsilon())))
		return []node{result(scaleAndShift(ops.Sub(x, ops.StopGradient(vector(3))), scale, vector(2)))}
	}
	c.require(!c.wants(3) && !c.wants(4), "its outputs saved_mean and saved_var are not supported")
	axes, momentum := slices.Delete(span(0, rank(x)), 1, 2), c.float("momentum", 0.9)
	running := func(old, batch node) node {
		return ops.Cast(ops.Add(ops.Mul(ops.Cast(old, x.DataType()), momentum), ops.Mul(batch, 1-momentum)), old.DataType())
	}
	y := scaleAndShift(ops.Standardize(x, c.epsilon(), axes...), vector(1), vector(2))
	return []node{result(y), running(c.in(3), ops.Mean(x, axes...)), running(c.in(4), ops.Var(x, 0, axes...))}
}

func lrnOp(c *call) node {
	x, n := unhalved(c.in(0)), c.int("size", 0)
	c.require(n > 0, "its size must be positive, not %d", n)
	squares := ops.Pad(ops.Flatten(ops.Mul(x, x), 2), 1, (n-1)/2, n/2, 0)
	mean := ops.Reshape(ops.AvgPool2D(squares, n, ops.KernelWidth(1), ops.Stride(1)), x.Shape()...)
	divisor := ops.Pow(ops.Add(ops.Mul(mean, c.float("alpha", 1e-4)), c.float("bias", 1)), c.float("beta", 0.75))
	return ops.Cast(ops.Div(x, divisor), c.in(0).DataType())
}

func (c *call) likelihoodLoss(logs node) node {
	dt, labels := logs.DataType(), ops.Cast(c.in(1), storage.Int64)
	c.require(slices.Equal(labels.Shape(), slices.Delete(logs.Shape(), 1, 2)), "it needs a label for each vector of classes")
	logs, ignored := unhalved(logs), ops.Zeros(c.g, storage.Bool, labels.Shape()...)
	if c.hasAttr("ignore_index") {
		ignored = ops.Equal(labels, c.int("ignore_index", 0))
	}
	labels, weights := ops.Where(ignored, 0, labels), ops.Ones(c.g, logs.DataType())
	if c.has(2) {
		weights = ops.IndexSelect(unhalved(c.in(2)), 0, labels)
	}
	losses := ops.Where(ignored, 0, ops.Neg(ops.Mul(ops.Squeeze(ops.Gather(logs, 1, ops.Unsqueeze(labels, 1)), 1), weights)))
	return ops.Cast(choice(c, "reduction", "mean", map[string]node{
		"none": losses, "sum": ops.Sum(losses), "mean": ops.Div(ops.Sum(losses), ops.Sum(ops.Where(ignored, 0, weights))),
	}), dt)
}
