package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// pointwise applies a primitive of floats. grad gets the input, the result and the result's gradient.
func pointwise(name string, x node, fn *ir.Fn, grad func(x, y, g node) node) node {
	return begin(name, x).floats().widened(func(c call) node {
		return c.elementwise(fn, func(at backward, _ int) node { return grad(at.In[0], at.Out, at.Grad) })
	})
}

func zeroGrad(backward, int) node { return nil }

// stepwise applies a rounding, which leaves integers alone and has a zero gradient.
func stepwise(name string, x node, fn *ir.Fn) node {
	c := begin(name, x).numbers()
	if !x.DataType().IsFloat() {
		return x
	}
	return c.as(fn.Name, c.apply(func(in []*ir.Value) *ir.Value { return in[0].Map(fn) }, zeroGrad), 0)
}

// Abs returns |x|. Its gradient at zero is zero.
func Abs(x *graph.Node) *graph.Node {
	return begin("Abs", x).numbers().elementwise(ir.Abs, func(at backward, _ int) node { return Mul(at.Grad, Sign(at.In[0])) })
}

// Sign returns -1, 0 or 1, and NaN for NaN.
func Sign(x *graph.Node) *graph.Node {
	c := begin("Sign", x).numbers()
	return c.is(c.apply(func(in []*ir.Value) *ir.Value { return in[0].Map(ir.Sign) }, zeroGrad))
}

// Floor rounds down.
func Floor(x *graph.Node) *graph.Node { return stepwise("Floor", x, ir.Floor) }

// Ceil rounds up.
func Ceil(x *graph.Node) *graph.Node { return stepwise("Ceil", x, ir.Ceil) }

// Round rounds to the nearest whole number, with ties to even.
func Round(x *graph.Node) *graph.Node { return stepwise("Round", x, ir.Round) }

// Sqrt returns the square root.
func Sqrt(x *graph.Node) *graph.Node {
	return pointwise("Sqrt", x, ir.Sqrt, func(_, y, g node) node { return Div(g, Mul(y, 2)) })
}

// Rsqrt returns 1/√x.
func Rsqrt(x *graph.Node) *graph.Node {
	return begin("Rsqrt", x).floats().widened(func(c call) node { return Div(1, Sqrt(c.in[0])) })
}

// Reciprocal returns 1/x.
func Reciprocal(x *graph.Node) *graph.Node { return Div(1, begin("Reciprocal", x).floats().in[0]) }

// Exp returns e^x.
func Exp(x *graph.Node) *graph.Node {
	return pointwise("Exp", x, ir.Exp, func(_, y, g node) node { return Mul(g, y) })
}

// Expm1 returns e^x - 1, accurately near zero.
func Expm1(x *graph.Node) *graph.Node {
	return pointwise("Expm1", x, ir.Expm1, func(x, _, g node) node { return Mul(g, Exp(x)) })
}

// Log returns the natural logarithm.
func Log(x *graph.Node) *graph.Node {
	return pointwise("Log", x, ir.Log, func(x, _, g node) node { return Div(g, x) })
}

// Log1p returns log(1+x), accurately near zero.
func Log1p(x *graph.Node) *graph.Node {
	return pointwise("Log1p", x, ir.Log1p, func(x, _, g node) node { return Div(g, Add(x, 1)) })
}

// Sin returns the sine of x radians.
func Sin(x *graph.Node) *graph.Node {
	return pointwise("Sin", x, ir.Sin, func(x, _, g node) node { return Mul(g, Cos(x)) })
}

// Cos returns the cosine of x radians.
func Cos(x *graph.Node) *graph.Node {
	return pointwise("Cos", x, ir.Cos, func(x, _, g node) node { return Neg(Mul(g, Sin(x))) })
}

// Tan returns the tangent of x radians.
func Tan(x *graph.Node) *graph.Node {
	return pointwise("Tan", x, ir.Tan, func(_, y, g node) node { return Mul(g, Add(Mul(y, y), 1)) })
}

// Atan returns the arctangent in radians.
func Atan(x *graph.Node) *graph.Node {
	return pointwise("Atan", x, ir.Atan, func(x, _, g node) node { return Div(g, Add(Mul(x, x), 1)) })
}

// Atan2 returns the angle of the point (x, y). Its gradient at the origin, and at infinity, is zero.
func Atan2[Y, X Operand](y Y, x X) *graph.Node {
	return binary("Atan2", y, x, func(c call) node {
		return c.floats().widened(func(c call) node {
			return c.elementwise(ir.Atan2, func(at backward, i int) node {
				// The squares are taken after scaling, so that they stay in range.
				scale := StopGradient(Maximum(Abs(at.In[0]), Abs(at.In[1])))
				flat := Or(Equal(scale, 0), Equal(scale, math.Inf(1)))
				scale = Where(flat, 1, scale)
				y, x := Div(Where(flat, 0, at.In[0]), scale), Div(Where(flat, 0, at.In[1]), scale)
				other := x
				if i == 1 {
					other = Neg(y)
				}
				slope := Div(Div(other, Where(flat, 1, Add(Mul(x, x), Mul(y, y)))), scale)
				return Mul(at.Grad, slope)
			})
		})
	})
}

// Tanh returns the hyperbolic tangent. Its gradient keeps its precision where the result rounds to ±1.
func Tanh(x *graph.Node) *graph.Node {
	return pointwise("Tanh", x, ir.Tanh, func(x, _, g node) node { return Mul(g, Mul(sigmoidSlope(Mul(x, 2)), 4)) })
}

// Erf returns the error function.
func Erf(x *graph.Node) *graph.Node {
	return pointwise("Erf", x, ir.Erf, func(x, _, g node) node { return Mul(g, Mul(Exp(Neg(Mul(x, x))), 2/math.SqrtPi)) })
}
