package onnx

import (
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	for name, draw := range map[string]func(*call) node{
		"RandomUniform": uniformOp, "RandomUniformLike": uniformOp, "RandomNormal": normalOp, "RandomNormalLike": normalOp,
		"Bernoulli": bernoulliOp, "Multinomial": multinomialOp,
	} {
		register(name, operator{isRandom: true, nodes: func(c *call) []node { return []node{draw(c)} }})
	}
	register("Dropout", operator{isRandom: true, nodes: dropoutOp})
}

// drawn returns the type and the shape of a random op's result.
func (c *call) drawn() (storage.DataType, []int) {
	if c.has(0) {
		return c.dataType("dtype", c.in(0).DataType()), c.in(0).Shape()
	}
	return c.dataType("dtype", storage.Float32), c.ints("shape")
}

func uniformOp(c *call) node {
	dt, shape := c.drawn()
	return ops.Add(ops.Mul(ops.Uniform(c.g, c.rng, dt, shape...), c.float("high", 1)-c.float("low", 0)), c.float("low", 0))
}

func normalOp(c *call) node {
	dt, shape := c.drawn()
	return ops.Add(ops.Mul(ops.Normal(c.g, c.rng, dt, shape...), c.float("scale", 1)), c.float("mean", 0))
}

func bernoulliOp(c *call) node {
	dt, shape := c.drawn()
	return ops.Cast(ops.Less(ops.Uniform(c.g, c.rng, storage.Float64, shape...), ops.Cast(c.in(0), storage.Float64)), dt)
}

func multinomialOp(c *call) node {
	logits := ops.Broadcast(ops.Unsqueeze(c.in(0), 1), size(c.in(0), 0), c.int("sample_size", 1), size(c.in(0), 1))
	return ops.Cast(ops.Categorical(logits, c.rng), c.dataType("dtype", storage.Int32))
}

// dropoutOp drops only if the file's training_mode says so.
func dropoutOp(c *call) []node {
	x := c.in(0)
	if c.knownInt(2, 0) == 0 {
		mask := ops.Ones(c.g, storage.Bool, x.Shape()...)
		if c.opset < 10 {
			mask = ops.Cast(mask, x.DataType())
		}
		return []node{x, mask}
	}
	ratio := c.knownFloat(1, 0.5)
	c.require(ratio >= 0 && ratio < 1, "its ratio must be in [0, 1), not %v", ratio)
	kept := ops.GreaterEqual(ops.Uniform(c.g, c.rng, storage.Float32, x.Shape()...), ratio)
	return []node{ops.Where(kept, ops.Div(x, 1-ratio), 0), kept}
}
