package onnx

import (
	"math"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"Abs": unary(ops.Abs), "Neg": unary(ops.Neg), "Sign": unary(ops.Sign), "Reciprocal": unary(ops.Reciprocal),
		"Ceil": unary(ops.Ceil), "Floor": unary(ops.Floor), "Round": unary(ops.Round),
		"Exp": unary(ops.Exp), "Log": unary(ops.Log), "Sqrt": unary(ops.Sqrt), "Erf": unary(ops.Erf),
		"Add": binary(ops.Add), "Sub": binary(ops.Sub), "Mul": binary(ops.Mul), "Div": binary(divideOp), "Mod": modOp, "Pow": powOp,
		"Sum": variadic(ops.Add), "Max": variadic(ops.Maximum), "Min": variadic(ops.Minimum),
		"Mean":  func(c *call) node { return ops.Div(variadic(ops.Add)(c), len(c.args)) },
		"Equal": binary(ops.Equal), "Less": binary(ops.Less), "LessOrEqual": binary(ops.LessEqual),
		"Greater": binary(ops.Greater), "GreaterOrEqual": binary(ops.GreaterEqual),
		"Not": unary(ops.Not), "And": binary(ops.And), "Or": binary(ops.Or), "Xor": binary(ops.Xor),
		"IsNaN": unary(ops.IsNaN), "IsInf": isInfOp, "Clip": clipOp,
		"Where": func(c *call) node { return ops.Where(c.in(0), c.in(1), c.in(2)) },
		"Cast":  func(c *call) node { return ops.Cast(c.in(0), c.dataType("to", 0)) },
		"ai.onnx.ml.Binarizer": func(c *call) node {
			return ops.Cast(ops.Greater(c.in(0), c.float("threshold", 0)), c.in(0).DataType())
		},
	})
}

func variadic(f func(a, b node) node) func(*call) node {
	return func(c *call) node {
		y := c.in(0)
		for _, x := range c.all()[1:] {
			y = f(y, x)
		}
		return y
	}
}

// divideOp rounds the quotient of integers towards zero.
func divideOp(a, b node) node {
	if a.DataType().IsFloat() {
		return ops.Div(a, b)
	}
	return ops.FloorDiv(ops.Sub(a, remainder(a, b)), b)
}

// remainder has the sign of a, as C's fmod does.
func remainder(a, b node) node {
	if a.DataType().IsFloat() {
		// Long division, 28 bits at a time, is exact in Float64 for all the narrower types.
		r, unit := ops.Cast(ops.Abs(a), storage.Float64), ops.Cast(ops.Abs(b), storage.Float64)
		for shift := 9 * 28; shift >= 0; shift -= 28 {
			m := ops.Mul(unit, math.Ldexp(1, shift))
			r = ops.Where(ops.Less(r, m), r, ops.Sub(r, ops.Mul(ops.Floor(ops.Div(r, m)), m)))
		}
		r = ops.Cast(r, a.DataType())
		return ops.Where(ops.Less(a, 0), ops.Neg(r), r)
	}
	r := ops.Mod(a, b)
	return ops.Where(ops.And(ops.NotEqual(r, 0), ops.Xor(ops.Less(a, 0), ops.Less(b, 0))), ops.Sub(r, b), r)
}

func modOp(c *call) node {
	if c.flag("fmod") {
		return remainder(c.in(0), c.in(1))
	}
	return ops.Mod(c.in(0), c.in(1))
}

func powOp(c *call) node {
	x, power := c.in(0), c.in(1)
	switch dt := x.DataType(); {
	case power.DataType() == dt:
		return ops.Pow(x, power)
	case dt.IsFloat() && dt.Size() >= 4, !dt.IsFloat() && !power.DataType().IsFloat():
		return ops.Pow(x, ops.Cast(power, dt))
	}
	return ops.Cast(ops.Pow(ops.Cast(x, storage.Float64), ops.Cast(power, storage.Float64)), x.DataType())
}

func isInfOp(c *call) node {
	y := ops.Zeros(c.g, storage.Bool, c.in(0).Shape()...)
	if c.int("detect_negative", 1) != 0 {
		y = ops.Equal(c.in(0), math.Inf(-1))
	}
	if c.int("detect_positive", 1) != 0 {
		y = ops.Or(y, ops.Equal(c.in(0), math.Inf(1)))
	}
	return y
}

func clipOp(c *call) node {
	switch x := c.in(0); {
	case c.opset < 11:
		return ops.Clamp(x, c.float("min", math.Inf(-1)), c.float("max", math.Inf(1)))
	case c.has(1) && c.has(2):
		return ops.Clamp(x, ops.Reshape(c.in(1)), ops.Reshape(c.in(2)))
	case c.has(1):
		return ops.Where(ops.Less(x, ops.Reshape(c.in(1))), ops.Reshape(c.in(1)), x)
	case c.has(2):
		return ops.Where(ops.Greater(x, ops.Reshape(c.in(2))), ops.Reshape(c.in(2)), x)
	default:
		return x
	}
}
