package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Norm returns (Σ|x|^p)^(1/p) over the axes, taken together as one vector. p may
// be fractional or negative. For p = ±Inf it is the largest or smallest |x|, and
// ties share the gradient. For p = 0 it counts the elements that are not zero,
// NaN among them, and its gradient is zero.
//
// It neither overflows nor underflows on the way to a result that fits, and its
// error does not grow with the number of elements. At zeros its gradient is zero.
func Norm(x *graph.Node, p float64, axes ...int) *graph.Node {
	c := begin("Norm", x).floats()
	if axes = c.axes(axes); math.IsNaN(p) {
		c.fail("p is NaN")
	}
	return c.as(c.name, c.widened(func(c call) node {
		switch {
		case p == 0:
			return c.reduce(ir.Reduction{Kind: ir.NonZeros}, axes, func(_, _, _ node) node { return nil })
		case p == 1:
			return c.reduce(ir.Reduction{Kind: ir.SumAbs}, axes, func(x, _, g node) node { return Mul(g, Sign(x)) })
		case p == 2:
			return c.reduce(ir.Reduction{Kind: ir.RootSquare}, axes, euclideanGrad(axes))
		case math.IsInf(p, 0):
			return c.reduce(ir.Reduction{Kind: extremeAbs(p)}, axes, func(x, n, g node) node {
				return Mul(shareAmong(attains(Abs(x), Unsqueeze(n, axes...)), g, axes), Sign(x))
			})
		case ir.HasRootPower(dtype.Type(c.in[0].DataType()), p):
			return c.reduce(ir.Reduction{Kind: ir.RootPower, P: p}, axes, func(x, n, g node) node { return Mul(g, normSlope(x, Unsqueeze(n, axes...), p)) })
		case math.Abs(p) < 1:
			return fractionalNorm(c.in[0], p, axes)
		}
		return scaledNorm(c.in[0], p, axes)
	}), p, axes...)
}

func euclideanGrad(axes []int) func(x, n, g node) node {
	return func(x, n, g node) node { return Mul(g, Div(x, nonZero(Unsqueeze(n, axes...)))) }
}

func extremeAbs(p float64) ir.Reducer {
	if p > 0 {
		return ir.MaxAbs
	}
	return ir.MinAbs
}

// nonZero replaces zeros by ones, for a divisor whose numerator is then zero too.
func nonZero(x node) node { return Where(Equal(x, 0), 1, x) }

// normSlope is sign(x)·(|x|/n)^(p-1), in the order that keeps each step in range.
func normSlope(x, n node, p float64) node {
	switch {
	case p >= 2:
		return Mul(Sign(x), Pow(Div(Abs(x), nonZero(n)), p-1))
	case p > 0:
		return Mul(Sign(x), Div(Pow(nonZero(Abs(x)), p-1), Pow(nonZero(n), p-1)))
	}
	return Mul(Sign(x), Pow(Div(n, nonZero(Abs(x))), 1-p))
}

// fractionalNorm takes |p| < 1, for which the terms and their sum fit a Float64 if the result does.
func fractionalNorm(x node, p float64, axes []int) node {
	wide := Cast(x, storage.Float64)
	sum := Sum(Pow(Abs(wide), p), axes...)
	// The logarithm of the sum magnifies the rounding of 1/p, so what that lost is put back.
	lost := math.FMA(-1/p, p, 1) / p
	if math.Abs(p) < 1e-10 {
		lost = 0 // the sum's own rounding is worse, and the factor could be 0 beside an infinite root
	}
	root := Mul(Pow(sum, 1/p), Exp(Mul(Log(Clamp(sum, 1e-300, 1e300)), lost)))
	return Cast(Custom(root, []node{wide}, func(n, g node) []node {
		return []node{Mul(Unsqueeze(g, axes...), normSlope(wide, Unsqueeze(n, axes...), p))}
	}), x.DataType())
}

// scaledNorm takes |p| >= 1 and two passes. The first finds the element with the
// largest term, so that the second adds terms between 0 and 1.
func scaledNorm(x node, p float64, axes []int) node {
	if p = min(max(p, -1e30), 1e30); count(x, axes) == 0 {
		return Norm(x, math.Copysign(math.Inf(1), p), axes...)
	}
	// A norm is homogeneous, so any constant scale gives the right derivatives.
	scale := Unsqueeze(StopGradient(Norm(x, math.Copysign(math.Inf(1), p), axes...)), axes...)
	settled := Or(Equal(scale, 0), Not(IsFinite(scale))) // the scale is the norm
	above, below := Abs(x), scale
	if p < 0 {
		above, below = below, above
	}
	sum := Where(settled, 1, keep(Sum, Pow(Div(above, nonZero(below)), math.Abs(p)), axes))
	return Custom(Squeeze(Mul(scale, Pow(sum, 1/p)), axes...), []node{x}, func(_, g node) []node {
		return []node{Mul(Mul(Unsqueeze(g, axes...), Pow(sum, 1/p-1)), normSlope(x, scale, p))}
	})
}

// Normalize divides x by its p-norm over the axes, or by 1e-12 if that is larger, as PyTorch does.
func Normalize(x *graph.Node, p float64, axes ...int) *graph.Node {
	return normalize(begin("Normalize", x).floats(), p, 1e-12, axes)
}

func normalize(c call, p, floor float64, axes []int) node {
	axes = c.axes(axes)
	return c.widened(func(c call) node {
		x, n, shrink := shrunk(c.in[0], p, axes)
		return Div(x, Clamp(n, Mul(shrink, floor), math.Inf(1)))
	})
}

// shrunk scales down those vectors whose norms overflow. It returns the norms after that and the factors too, with the axes kept.
func shrunk(x node, p float64, axes []int) (scaled, norm, factor node) {
	normOf := func(scaled, _ node) node { return Norm(scaled, p, axes...) }
	if p == 2 && x.DataType() == storage.Float32 { // whose norm fits a Float64, so one pass gives both
		normOf = func(scaled, factor node) node {
			n := begin("Norm", x, factor).apply(func(in []*ir.Value) *ir.Value {
				wide := in[0].Reduce(ir.Reduction{Kind: ir.RootSquare}, axes, float64Type)
				return wide.Map(ir.Mul, in[1].Cast(float64Type)).Cast(float32Type)
			}, nil)
			return call{"Norm", []node{scaled}}.as("Norm", Custom(n, []node{scaled}, func(n, g node) []node {
				return []node{euclideanGrad(axes)(scaled, n, Unsqueeze(g, axes...))}
			}), p, axes...)
		}
	}
	one := Ones(x.Graph(), x.DataType())
	shrink := Where(Equal(normOf(x, one), math.Inf(1)), 0x1p-64, one)
	factor = Unsqueeze(shrink, axes...)
	scaled = Mul(x, factor)
	return scaled, Unsqueeze(normOf(scaled, shrink), axes...), factor
}

// Dist returns the p-norm of a - b over the axes.
func Dist(a, b *graph.Node, p float64, axes ...int) *graph.Node {
	return begin("Dist", a, b).floats().broadcasts().widened(func(c call) node { return Norm(Sub(c.in[0], c.in[1]), p, axes...) })
}

// CosineSimilarity returns the cosine of the angle between a and b, which it
// broadcasts, along an axis. As in PyTorch, a norm below 1e-8 counts as 1e-8.
func CosineSimilarity(a, b *graph.Node, axis int) *graph.Node {
	return begin("CosineSimilarity", a, b).floats().broadcasts().widened(func(c call) node {
		shape, _ := layout.Join(shapeOf(a), shapeOf(b)) // they broadcast
		unit := func(x node) node { return normalize(begin(c.name, Broadcast(x, shape...)), 2, 1e-8, []int{axis}) }
		return Sum(Mul(unit(c.in[0]), unit(c.in[1])), axis)
	})
}

// Renorm scales down each slice of x along an axis whose p-norm is above maxNorm
// to that norm. p must be positive and maxNorm not negative.
func Renorm(x *graph.Node, p float64, axis int, maxNorm float64) *graph.Node {
	c := begin("Renorm", x).floats()
	if axis = c.axis(axis); !(p > 0) || !(maxNorm >= 0) {
		c.fail("p must be positive and maxNorm not negative, but they are %v and %v", p, maxNorm)
	}
	return c.widened(func(c call) node {
		// A leading axis of size 1 leaves a vector something to reduce over.
		x := Unsqueeze(c.in[0], 0)
		others := slices.Delete(layout.AllAxes(rank(x)), axis+1, axis+2)
		_, n, shrink := shrunk(x, p, others)
		within := LessEqual(n, Mul(shrink, maxNorm))
		if maxNorm == 0 {
			within = Less(n, 0) // every slice maps to zeros, so even at zero the gradient is zero
		}
		// Each of the two steps only shrinks, so the first underflows only if the result does.
		divisor := Where(within, 1, nonZero(Div(n, max(maxNorm, 1))))
		y := Div(Mul(x, Where(within, 1, shrink)), divisor)
		if maxNorm < 1 {
			y = Mul(y, Where(within, 1, Full(x.Graph(), x.DataType(), maxNorm)))
		}
		return Squeeze(y, 0)
	})
}
