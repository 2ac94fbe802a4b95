package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// composite is pointwise for a function that value makes of other ops, whose own gradients do not count.
func composite(name string, x node, value func(x node) node, grad func(x, g node) node) node {
	return begin(name, x).floats().widened(func(c call) node {
		return c.is(Custom(value(c.in[0]), c.in, func(_, g node) []node { return []node{grad(c.in[0], g)} }))
	})
}

// oneMinusSquare does not cancel near ±1.
func oneMinusSquare(x node) node { return Mul(Sub(1, x), Add(1, x)) }

// Asin returns the arcsine in radians, and NaN outside [-1, 1].
func Asin(x *graph.Node) *graph.Node {
	return pointwise("Asin", x, ir.Asin, func(x, _, g node) node { return Div(g, Sqrt(oneMinusSquare(x))) })
}

// Acos returns the arccosine in radians, and NaN outside [-1, 1].
func Acos(x *graph.Node) *graph.Node {
	return pointwise("Acos", x, ir.Acos, func(x, _, g node) node { return Neg(Div(g, Sqrt(oneMinusSquare(x)))) })
}

// Sinh returns the hyperbolic sine, accurately near zero.
func Sinh(x *graph.Node) *graph.Node {
	return composite("Sinh", x,
		func(x node) node { return Mul(Tanh(x), Cosh(x)) },
		func(x, g node) node { return Mul(g, Cosh(x)) })
}

// Cosh returns the hyperbolic cosine.
func Cosh(x *graph.Node) *graph.Node {
	return composite("Cosh", x, func(x node) node {
		root := Exp(Mul(Abs(x), 0.5)) // e^|x| overflows before the result does
		return Add(Mul(Mul(root, 0.5), root), Div(0.5, Mul(root, root)))
	}, func(x, g node) node { return Mul(g, Sinh(x)) })
}

// dwarfsOne is a size from which x² ± 1 rounds to x².
const dwarfsOne = 1 << 28

// inverseHyperbolic returns log(1+excess), which for a huge x is log(2x).
func inverseHyperbolic(x, excess node) node {
	huge := Greater(x, dwarfsOne)
	y := Log1p(Where(huge, x, excess))
	return Where(huge, Add(y, math.Ln2), y)
}

// Asinh returns the inverse hyperbolic sine, accurately near zero.
func Asinh(x *graph.Node) *graph.Node {
	return composite("Asinh", x, func(x node) node {
		size, square := Abs(x), Mul(x, x)
		return Mul(Sign(x), inverseHyperbolic(size, Add(size, Div(square, Add(Sqrt(Add(square, 1)), 1)))))
	}, func(x, g node) node {
		huge := Greater(Abs(x), dwarfsOne)
		modest := Where(huge, 0, x)
		return Div(g, Where(huge, Abs(x), Sqrt(Add(Mul(modest, modest), 1))))
	})
}

// Acosh returns the inverse hyperbolic cosine, and NaN below 1.
func Acosh(x *graph.Node) *graph.Node {
	root := func(x node) node { return Mul(Sqrt(Sub(x, 1)), Sqrt(Add(x, 1))) }
	return composite("Acosh", x,
		func(x node) node { return inverseHyperbolic(x, Add(Sub(x, 1), root(x))) },
		func(x, g node) node { return Div(g, root(x)) })
}

// Atanh returns the inverse hyperbolic tangent: ±Inf at ±1, and NaN beyond.
func Atanh(x *graph.Node) *graph.Node {
	return composite("Atanh", x,
		func(x node) node { return Mul(Mul(Sign(x), 0.5), Log1p(Div(Mul(Abs(x), 2), Sub(1, Abs(x))))) },
		func(x, g node) node { return Div(g, oneMinusSquare(x)) })
}
