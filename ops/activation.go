package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Sigmoid returns 1/(1+e^-x). Its gradient keeps its precision where the result rounds to 1.
func Sigmoid(x *graph.Node) *graph.Node {
	return pointwise("Sigmoid", x, ir.Sigmoid, func(x, _, g node) node { return Mul(g, sigmoidSlope(x)) })
}

// sigmoidSlope is σ(x)·σ(-x), computed from the smaller factor, since 1-σ(x) cancels.
func sigmoidSlope(x node) node {
	return begin("SigmoidSlope", x).apply(func(in []*ir.Value) *ir.Value {
		small := in[0].Map(ir.Abs).Map(ir.Neg).Map(ir.Sigmoid)
		return small.Map(ir.Mul, small.Like(1).Map(ir.Sub, small))
	}, func(at backward, _ int) node { return Mul(at.Grad, Mul(at.Out, Tanh(Mul(at.In[0], -0.5)))) })
}

// ReLU returns max(x, 0), and NaN for NaN. Its gradient at zero is zero.
func ReLU(x *graph.Node) *graph.Node {
	c := begin("ReLU", x).numbers()
	return c.is(c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Map(ir.Max, in[0].Like(0)) },
		func(at backward, _ int) node { return Where(LessEqual(at.Out, 0), 0, at.Grad) }))
}

// LeakyReLU returns x where it is positive, and slope·x elsewhere. PyTorch's default slope is 0.01.
func LeakyReLU(x *graph.Node, slope float64) *graph.Node {
	c := begin("LeakyReLU", x).floats()
	leaky := func(v node) node { return Where(Greater(x, 0), v, Mul(v, slope)) }
	return c.as(c.name, Custom(leaky(x), c.in, func(_, g node) []node { return []node{leaky(g)} }), slope)
}

// gated applies fn, which is x times a gate that rises from 0 to 1. slope is its derivative, and bend gives the second.
func gated(name string, x node, fn, slope *ir.Fn, bend func(x node) node) node {
	return pointwise(name, x, fn, func(x, _, g node) node {
		return Mul(g, pointwise(name+"Slope", x, slope, func(x, _, g node) node {
			return Mul(g, bend(Clamp(x, -1000, 1000))) // beyond, the gate is flat, and x would turn its zero slope into NaN
		}))
	})
}

// SiLU returns x·Sigmoid(x).
func SiLU(x *graph.Node) *graph.Node {
	return gated("SiLU", x, ir.SiLU, ir.SiLUSlope, func(x node) node { return Mul(sigmoidSlope(x), Sub(2, Mul(x, Tanh(Mul(x, 0.5))))) })
}

// GELU returns x·Φ(x), where Φ is the normal distribution function.
func GELU(x *graph.Node) *graph.Node {
	return gated("GELU", x, ir.GELU, ir.GELUSlope, func(x node) node {
		return Mul(Mul(Exp(Mul(Mul(x, x), -0.5)), 1/(math.Sqrt2*math.SqrtPi)), Sub(2, Mul(x, x)))
	})
}

// GELUTanh is the approximation of GELU by a hyperbolic tangent that GPT-2 uses.
func GELUTanh(x *graph.Node) *graph.Node {
	return gated("GELUTanh", x, ir.GELUTanh, ir.GELUTanhSlope, func(x node) node {
		// The function is x·σ(u), since (1+tanh(u/2))/2 = σ(u).
		const linear, cubic = 2 * math.Sqrt2 / math.SqrtPi, 2 * math.Sqrt2 / math.SqrtPi * 0.044715
		square := Mul(x, x)
		u, rate := Mul(x, Add(Mul(square, cubic), linear)), Add(Mul(square, 3*cubic), linear)
		bend := Mul(Mul(x, Mul(rate, rate)), Tanh(Mul(u, -0.5)))
		return Mul(sigmoidSlope(u), Add(Add(Mul(square, 12*cubic), 2*linear), bend))
	})
}

// Softplus returns log(1+e^x).
func Softplus(x *graph.Node) *graph.Node {
	return begin("Softplus", x).floats().widened(func(c call) node {
		return c.is(c.apply(func(in []*ir.Value) *ir.Value { return in[0].Softplus() },
			func(at backward, _ int) node { return Mul(at.Grad, Sigmoid(at.In[0])) }))
	})
}

// LogSigmoid returns log(Sigmoid(x)), accurately in both tails.
func LogSigmoid(x *graph.Node) *graph.Node {
	return Neg(Softplus(Neg(begin("LogSigmoid", x).floats().in[0])))
}

// saturated is Clamp with a zero gradient at the limits.
func saturated(x node, lo, hi float64) node {
	return Custom(Clamp(x, lo, hi), []node{x}, func(y, g node) []node {
		return []node{Where(Or(LessEqual(y, lo), GreaterEqual(y, hi)), 0, g)}
	})
}

// ReLU6 limits x to [0, 6]. Its gradient at both limits is zero.
func ReLU6(x *graph.Node) *graph.Node {
	c := begin("ReLU6", x).numbers()
	return c.is(saturated(x, 0, 6))
}

// Hardsigmoid returns ReLU6(x+3)/6.
func Hardsigmoid(x *graph.Node) *graph.Node {
	return begin("Hardsigmoid", x).floats().widened(func(c call) node { return c.is(Div(Add(saturated(c.in[0], -3, 3), 3), 6)) })
}

// Hardswish returns x·Hardsigmoid(x).
func Hardswish(x *graph.Node) *graph.Node {
	return composite("Hardswish", x, func(x node) node { return Mul(Maximum(x, -3), Hardsigmoid(x)) }, func(x, g node) node {
		return Where(LessEqual(x, -3), 0, Mul(g, Where(GreaterEqual(x, 3), 1, Add(Div(x, 3), 0.5))))
	})
}

// ELU returns x where it is positive, and alpha·(e^x - 1) elsewhere. PyTorch's default alpha is 1.
func ELU(x *graph.Node, alpha float64) *graph.Node {
	return begin("ELU", x).floats().widened(func(c call) node {
		x := c.in[0]
		positive := Greater(x, 0)
		return c.as(c.name, Where(positive, x, Mul(Expm1(Where(positive, 0, x)), alpha)), alpha)
	})
}

// PReLU is [LeakyReLU] with slopes that can be learnt: one, or a vector with one for each channel, on axis 1 of x.
func PReLU(x, slopes *graph.Node) *graph.Node {
	c, shape := begin("PReLU", x, slopes).floats(), []int(nil)
	if n := layout.Count(shapeOf(slopes)); n != 1 || rank(slopes) > 1 {
		if rank(slopes) != 1 || rank(x) < 2 || shapeOf(x)[1] != n {
			c.fail("there must be one slope, or a vector with one for each index of axis 1")
		}
		shape = append([]int{n}, slices.Repeat([]int{1}, rank(x)-2)...)
	}
	return c.widened(func(c call) node {
		x, slopes := c.in[0], Reshape(c.in[1], shape...)
		return call{c.name, []node{x, slopes}}.is(Where(Greater(x, 0), x, Mul(x, slopes)))
	})
}

// Mish returns x·Tanh(Softplus(x)).
func Mish(x *graph.Node) *graph.Node {
	gate := func(x node) node { // one exponential does it, and from 30 on the result is 1
		e := Exp(Clamp(x, math.Inf(-1), 30))
		n := Mul(e, Add(e, 2))
		return Div(n, Add(n, 2))
	}
	return composite("Mish", x, func(x node) node { return Mul(Maximum(x, -1000), gate(x)) }, func(x, g node) node {
		x = Clamp(x, -1000, 1000)
		return Mul(g, Add(gate(x), Mul(Mul(x, Sigmoid(x)), Mul(sigmoidSlope(Mul(Softplus(x), 2)), 4))))
	})
}
