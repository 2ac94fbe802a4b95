package onnx

import (
	"math"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type reducer = func(x node, axes ...int) node

func init() {
	define(map[string]func(*call) node{
		"ReduceSum": reduceOp(ops.Sum), "ReduceProd": reduceOp(ops.Prod), "ReduceMean": reduceOp(inFloats(ops.Mean)),
		"ReduceMax": reduceOp(extreme(ops.Max, ops.Any, -1)), "ReduceMin": reduceOp(extreme(ops.Min, ops.All, 1)),
		"ReduceL1":        reduceOp(func(x node, axes ...int) node { return ops.Sum(ops.Abs(x), axes...) }),
		"ReduceL2":        reduceOp(inFloats(func(x node, axes ...int) node { return ops.Norm(x, 2, axes...) })),
		"ReduceSumSquare": reduceOp(func(x node, axes ...int) node { return ops.Sum(ops.Mul(x, x), axes...) }),
		"ReduceLogSum":    reduceOp(inFloats(func(x node, axes ...int) node { return ops.Log(ops.Sum(x, axes...)) })),
		"ReduceLogSumExp": reduceOp(inFloats(extreme(ops.LogSumExp, nil, -1))),
		"ArgMax":          argOp(ops.ArgMax), "ArgMin": argOp(ops.ArgMin),
		"CumSum": runningOp(ops.CumSum, 0), "CumProd": runningOp(runningProduct, 1),
	})
	defineMany(map[string]func(*call) []node{"TopK": topKOp})
}

func reduceOp(reduce reducer) func(*call) node {
	return func(c *call) node {
		x, axes := c.in(0), c.list("axes", 1)
		if len(axes) == 0 && c.flag("noop_with_empty_axes") { // each element is reduced by itself
			return ops.Cast(reduce(ops.Unsqueeze(x, 0), 0), x.DataType())
		} else if len(axes) == 0 {
			axes = span(0, rank(x))
		}
		for i, axis := range axes {
			axes[i] = c.axis(axis, rank(x))
		}
		return c.keepAxes(ops.Cast(reduce(x, axes...), x.DataType()), axes...)
	}
}

func (c *call) keepAxes(y node, axes ...int) node {
	if c.int("keepdims", 1) == 0 {
		return y
	}
	return ops.Unsqueeze(y, axes...)
}

func inFloats(reduce reducer) reducer {
	return func(x node, axes ...int) node {
		if !x.DataType().IsFloat() {
			x = ops.Cast(x, storage.Float64)
		}
		return reduce(x, axes...)
	}
}

// extreme extends a reducer to Bools, and to nothing, which gives the infinity of a sign.
func extreme(reduce, ofBools reducer, sign int) reducer {
	return func(x node, axes ...int) node {
		if x.DataType() == storage.Bool {
			return ofBools(x, axes...)
		} else if count(x.Shape()) == 0 {
			return ops.Full(x.Graph(), storage.Float64, math.Inf(sign), ops.Sum(x, axes...).Shape()...)
		}
		return reduce(x, axes...)
	}
}

func argOp(find reducer) func(*call) node {
	return func(c *call) node {
		x := c.in(0)
		axis := c.axis(c.int("axis", 0), rank(x))
		if c.flag("select_last_index") {
			return c.keepAxes(ops.Sub(size(x, axis)-1, find(ops.Flip(x, axis), axis)), axis)
		}
		return c.keepAxes(find(x, axis), axis)
	}
}

func runningOp(run func(x node, axis int) node, neutral int) func(*call) node {
	return func(c *call) node {
		x := c.in(0)
		axis := c.axis(c.knownInt(1, 0), rank(x))
		turn := func(x node) node {
			if c.flag("reverse") {
				return ops.Flip(x, axis)
			}
			return x
		}
		if x = turn(x); c.flag("exclusive") {
			x = shifted(x, axis, 1, neutral)
		}
		return turn(ops.Cast(run(x, axis), x.DataType()))
	}
}

func runningProduct(x node, axis int) node {
	for d := 1; d < size(x, axis); d *= 2 {
		x = ops.Mul(x, shifted(x, axis, d, 1))
	}
	return x
}

func topKOp(c *call) []node {
	x, k := c.in(0), c.list("k", 1)
	axis := c.axis(c.int("axis", -1), rank(x))
	c.require(len(k) == 1 && k[0] >= 0 && k[0] <= size(x, axis), "k cannot be %v", k)
	if c.int("largest", 1) != 0 {
		values, indices := ops.TopK(x, k[0], axis)
		return []node{values, indices}
	}
	values, indices := ops.Sort(x, axis)
	return []node{ops.Slice(values, axis, 0, k[0]), ops.Slice(indices, axis, 0, k[0])}
}
