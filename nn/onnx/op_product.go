package onnx

import (
	"strings"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"MatMul": binary(ops.MatMul), "Gemm": gemmOp, "Det": detOp,
		"Einsum": func(c *call) node {
			return ops.Einsum(strings.ReplaceAll(c.string("equation", ""), " ", ""), c.all()...)
		},
	})
}

// matrix returns an input of a Gemm, transposed if an attribute says so.
func (c *call) matrix(i int, transposed string) node {
	if c.require(rank(c.in(i)) == 2, "it takes matrices"); c.flag(transposed) {
		return ops.Transpose(c.in(i))
	}
	return c.in(i)
}

// times multiplies x by an attribute, if there is one.
func (c *call) times(x node, factor string) node {
	if c.float(factor, 1) == 1 {
		return x
	}
	return ops.Mul(x, c.float(factor, 1))
}

func gemmOp(c *call) node {
	y := c.times(ops.MatMul(c.matrix(0, "transA"), c.matrix(1, "transB")), "alpha")
	if c.has(2) && c.float("beta", 1) != 0 {
		y = ops.Add(y, ops.Broadcast(c.times(c.in(2), "beta"), y.Shape()...))
	}
	return y
}

// detOp eliminates one column in each step, with its largest element as the pivot.
func detOp(c *call) node {
	const maxSize = 256
	x := ops.Cast(c.in(0), storage.Float64)
	c.require(rank(x) >= 2 && size(x, -1) == size(x, -2) && size(x, -1) <= maxSize, "it takes square matrices of at most %d rows", maxSize)
	det := ops.Ones(c.g, storage.Float64, append(x.Shape()[:rank(x)-2], 1, 1)...)
	for n := size(x, -1); n > 0; n-- {
		best := ops.Unsqueeze(ops.ArgMax(ops.Abs(ops.Slice(x, -1, 0, 1)), -2), -2)
		isBest := ops.Equal(c.positions(n, rank(x)-2, rank(x)), best)
		row := ops.Unsqueeze(ops.Sum(ops.Where(isBest, x, 0), -2), -2)
		pivot, rest := ops.Slice(row, -1, 0, 1), ops.Slice(ops.Where(isBest, ops.Slice(x, -2, 0, 1), x), -2, 1, n)
		det = ops.Mul(det, ops.Where(ops.Equal(best, 0), pivot, ops.Neg(pivot)))
		factors := ops.Div(ops.Slice(rest, -1, 0, 1), ops.Where(ops.Equal(pivot, 0), 1, pivot))
		x = ops.Slice(ops.Sub(rest, ops.Mul(factors, row)), -1, 1, n)
	}
	return ops.Cast(ops.Squeeze(det, -2, -1), c.in(0).DataType())
}
