package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// CumSum returns the running sums along an axis: element i is the sum of elements
// 0 to i. Each is as accurate as Sum, and is finite if it fits the type, even where
// an earlier one does not. Integers and bools give Int64.
func CumSum(x *graph.Node, axis int) *graph.Node {
	c := begin("CumSum", x)
	axis = c.axis(axis)
	outer, size, inner := around(x.Shape(), axis)
	return c.is(c.apply(func(in []*ir.Value) *ir.Value {
		terms := computable(in[0]).Reshape(outer, size, inner)
		sums := terms.Builder().Call(ir.CumSum{}, terms.Type, terms.Shape, terms).Reshape(in[0].Shape...)
		if dtype.IsFloat(in[0].Type) {
			return sums.Cast(in[0].Type)
		}
		return sums
	}, func(at backward, _ int) node { return Flip(CumSum(Flip(at.Grad, axis), axis), axis) }), axis)
}
