package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/storage"
)

// Prod multiplies the elements. For floats, only the result can overflow or underflow, and an
// element's gradient is the product of the others, whatever that of all is. Integers and bools give Int64.
func Prod(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Prod", x)
	axes = c.axes(axes)
	if !x.DataType().IsFloat() {
		return c.is(call{c.name, []node{Cast(x, storage.Int64)}}.reduce(ir.Reduction{Kind: ir.Product}, axes, nil), axes...)
	}
	return c.is(c.reduce(ir.Reduction{Kind: ir.Product}, axes, func(x, _, g node) node {
		return Cast(Mul(Cast(g, storage.Float64), productOfOthers(x, axes)), x.DataType())
	}), axes...)
}

// productOfOthers returns a Float64 for each element. Zeros, infinities and NaN cannot be divided out, so it counts them.
func productOfOthers(x node, axes []int) node {
	sumOfOthers := func(x node) node { return Sub(keep(Sum, x, axes), x) }
	others := func(mask node) node { return sumOfOthers(Cast(mask, storage.Float32)) }
	zero, finite := Equal(x, 0), IsFinite(x)
	product := dividedOut(Where(Or(zero, IsNaN(x)), 1, Where(finite, x, Sign(x))), axes)

	// One other zero stays in the formula as itself, for the sake of second derivatives.
	zeros := others(zero)
	rest := Cast(Where(Equal(zeros, 0), 1, Where(Equal(zeros, 1), sumOfOthers(Where(zero, x, 0)), 0)), storage.Float64)
	ordinary := Mul(Where(Equal(zeros, 0), product, Clamp(product, -math.MaxFloat64, math.MaxFloat64)), rest)

	infinite := Mul(Where(Equal(product, 0), Div(1, product), product), math.Inf(1))
	undefined := Or(Greater(zeros, 0), Greater(others(IsNaN(x)), 0))
	return Where(Equal(others(Not(finite)), 0), ordinary, StopGradient(Where(undefined, math.NaN(), infinite)))
}

// dividedOut is productOfOthers for factors that are finite and not zero.
func dividedOut(factors node, axes []int) node {
	wide := Cast(factors, storage.Float64)
	all := keep(Prod, wide, axes)
	if factors.DataType() != storage.Float64 {
		return Div(all, wide) // if all is out of range, so is each result in the narrower type
	}
	// Two more factors bring the product into range, if any result is.
	scale := Where(Less(Abs(all), 0x1p-1022), 0x1p800, Where(IsFinite(all), Ones(all.Graph(), storage.Float64), 0x1p-800))
	column := rowsAlong(scale, axes)
	scaled := Reshape(Prod(Concat(-1, rowsAlong(wide, axes), column, column), -1), all.Shape()...)
	return Div(Div(scaled, Mul(wide, scale)), scale)
}
