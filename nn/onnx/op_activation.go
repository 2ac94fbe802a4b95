package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// activation is an op that a recurrent one can also name. defaults has those of its alpha and beta, if it takes them.
type activation struct {
	defaults []float64
	apply    func(x node, alpha, beta float64) node
}

func plainActivation(f func(x node) node) activation {
	return activation{nil, func(x node, _, _ float64) node { return f(x) }}
}

var activations = map[string]activation{
	"Relu":            plainActivation(ops.ReLU),
	"Tanh":            plainActivation(ops.Tanh),
	"Sigmoid":         plainActivation(ops.Sigmoid),
	"Softplus":        plainActivation(ops.Softplus),
	"Softsign":        plainActivation(func(x node) node { return ops.Div(x, ops.Add(ops.Abs(x), 1)) }),
	"Elu":             {[]float64{1}, func(x node, alpha, _ float64) node { return ops.ELU(x, alpha) }},
	"LeakyRelu":       {[]float64{0.01}, func(x node, alpha, _ float64) node { return ops.LeakyReLU(x, alpha) }},
	"ThresholdedRelu": {[]float64{1}, func(x node, alpha, _ float64) node { return ops.Where(ops.Greater(x, alpha), x, 0) }},
	"HardSigmoid":     {[]float64{0.2, 0.5}, func(x node, alpha, beta float64) node { return ops.Clamp(ops.Add(ops.Mul(x, alpha), beta), 0, 1) }},
	"Affine":          {[]float64{1, 0}, func(x node, alpha, beta float64) node { return ops.Add(ops.Mul(x, alpha), beta) }},
	"ScaledTanh":      {[]float64{1, 1}, func(x node, alpha, beta float64) node { return ops.Mul(ops.Tanh(ops.Mul(x, beta)), alpha) }},
}

func init() {
	for name, a := range activations {
		define(map[string]func(*call) node{name: func(c *call) node {
			return a.apply(c.in(0), c.float("alpha", at(a.defaults, 0)), c.float("beta", at(a.defaults, 1)))
		}})
	}
	define(map[string]func(*call) node{
		"Sin": unary(ops.Sin), "Cos": unary(ops.Cos), "Tan": unary(ops.Tan), "Asin": unary(ops.Asin), "Acos": unary(ops.Acos), "Atan": unary(ops.Atan),
		"Sinh": unary(ops.Sinh), "Cosh": unary(ops.Cosh), "Asinh": unary(ops.Asinh), "Acosh": unary(ops.Acosh), "Atanh": unary(ops.Atanh),

		"BitwiseAnd": binary(ops.BitwiseAnd), "BitwiseOr": binary(ops.BitwiseOr), "BitwiseXor": binary(ops.BitwiseXor), "BitwiseNot": unary(ops.BitwiseNot),
		"BitShift": func(c *call) node {
			return choice(c, "direction", "", map[string]func(a, b node) node{
				"LEFT": ops.BitwiseLeftShift[node, node], "RIGHT": ops.BitwiseRightShift[node, node],
			})(c.in(0), c.in(1))
		},

		"HardSwish": unary(ops.Hardswish),
		"Mish":      unary(ops.Mish),
		"PRelu":     binary(func(x, slope node) node { return ops.Where(ops.Greater(x, 0), x, ops.Mul(x, slope)) }),
		"Gelu": func(c *call) node {
			return choice(c, "approximate", "none", map[string]func(node) node{"none": ops.GELU, "tanh": ops.GELUTanh})(c.in(0))
		},
		"Selu": func(c *call) node {
			return ops.Mul(ops.ELU(c.in(0), c.float("alpha", 1.67326319217681884765625)), c.float("gamma", 1.05070102214813232421875))
		},
		"Celu": func(c *call) node {
			x, alpha := c.in(0), c.float("alpha", 1)
			return ops.Where(ops.Greater(x, 0), x, ops.Mul(ops.Expm1(ops.Div(ops.Clamp(x, math.Inf(-1), 0), alpha)), alpha))
		},
		"Swish":  swishOp,
		"Shrink": shrinkOp,

		"Softmax":    alongClasses(ops.Softmax),
		"LogSoftmax": alongClasses(ops.LogSoftmax),
		"Hardmax": alongClasses(func(x node, axis int) node {
			classes := ops.Reshape(ops.Arange(x.Graph(), storage.Int64, size(x, axis)), onAxis(size(x, axis), axis, rank(x))...)
			return ops.Cast(ops.Equal(ops.Unsqueeze(ops.ArgMax(x, axis), axis), classes), x.DataType())
		}),
	})
}

// choice returns what a string attribute stands for, and refuses a value that the table lacks.
func choice[T any](c *call, name, otherwise string, table map[string]T) T {
	meaning, ok := table[c.string(name, otherwise)]
	c.require(ok, "its %s %q is not supported", name, c.string(name, otherwise))
	return meaning
}

// onAxis is the shape in which n elements broadcast along one axis of a tensor of the given rank.
func onAxis(n, axis, rank int) []int {
	return append([]int{n}, slices.Repeat([]int{1}, rank-axis-1)...)
}

func swishOp(c *call) node {
	if alpha := c.float("alpha", 1); alpha != 1 {
		return ops.Mul(c.in(0), ops.Sigmoid(ops.Mul(c.in(0), alpha)))
	}
	return ops.SiLU(c.in(0))
}

func shrinkOp(c *call) node {
	x, limit, bias := c.in(0), c.float("lambd", 0.5), c.float("bias", 0)
	if !x.DataType().IsFloat() {
		x = ops.Cast(x, storage.Float64)
	}
	return ops.Cast(ops.Where(ops.Less(x, -limit), ops.Add(x, bias), ops.Where(ops.Greater(x, limit), ops.Sub(x, bias), 0)), c.in(0).DataType())
}

// alongClasses makes an op of the Softmax family. Before opset 13 these take all axes from the given one on together.
func alongClasses(f func(x node, axis int) node) func(*call) node {
	return func(c *call) node {
		x := c.in(0)
		if c.opset >= 13 {
			return f(x, c.axis(c.int("axis", -1), rank(x)))
		}
		axis := c.axis(c.int("axis", 1), rank(x))
		return ops.Reshape(f(ops.Flatten(x, axis), axis), x.Shape()...)
	}
}
