package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/linalg"
	"github.com/reef-ml/reef/storage"
)

// Solve returns the x for which MatMul(a, x) is b. The last two axes of a are square matrices.
// b is one vector, or matrices whose leading axes broadcast with those of a. A matrix
// that is singular, to the last bit of a pivot or by a row or column that is a multiple of another, fails the call.
//
// Like all factorisations, it computes in Float64 whatever the type, and on the host whatever the device.
func Solve(a, b *graph.Node) *graph.Node {
	c := begin("Solve", a, b)
	return c.system(func(a, b node) node { return c.solve(a, b, false) })
}

// SolveTriangular is [Solve] for the upper or the lower triangle of a. It does not read the other.
func SolveTriangular(a, b *graph.Node, upper bool) *graph.Node {
	c := begin("SolveTriangular", a, b)
	return c.system(func(a, b node) node { return c.substitute(a, b, upper, false) })
}

// CholeskySolve is [Solve] for the matrix whose [Cholesky] factor is l.
func CholeskySolve(l, b *graph.Node) *graph.Node {
	c := begin("CholeskySolve", l, b)
	return c.system(func(l, b node) node { return c.substitute(l, c.substitute(l, b, false, false), false, true) })
}

// Inverse returns the inverses of the matrices in the last two axes. A singular one
// fails the call. To multiply by an inverse, [Solve] is faster and more accurate.
func Inverse(a *graph.Node) *graph.Node {
	c := begin("Inverse", a).square()
	return c.inFloat64(func(in []node) node { return c.solve(in[0], identityLike(in[0]), false) })
}

// LogDet returns the logarithm of the magnitude of each matrix's determinant, and its sign.
// For a determinant of zero they are -Inf and 0, and a gradient fails the call.
func LogDet(a *graph.Node) (logAbs, sign *graph.Node) {
	c := begin("LogDet", a).square()
	batch, n, _ := matrices(a)
	lu := linalg.LU{N: n}
	f := c.factorised(lu, lu.Size(), Cast(a, storage.Float64))
	return c.narrowed(f.part(linalg.LogAbsDet, nil, func(a, g node) node {
		return Mul(Reshape(g, append(batch, 1, 1)...), c.solve(a, identityLike(a), true))
	})), c.narrowed(f.part(linalg.SignOfDet, nil, nil))
}

// system checks a system of equations, and hands solve Float64 matrices with equal leading axes.
func (c call) system(solve func(a, b node) node) node {
	return c.square().inFloat64(func(in []node) node {
		a, b := in[0], in[1]
		isVector := rank(b) == 1
		if isVector {
			b = Unsqueeze(b, 1)
		}
		own, n, _ := matrices(a)
		if rank(b) < 2 || shapeOf(b)[rank(b)-2] != n {
			c.fail("b must be a vector of %d elements, or matrices of %[1]d rows; for a batch of vectors, use Unsqueeze(b, -1)", n)
		}
		other, _, m := matrices(b)
		batch, err := layout.Broadcast(own, other)
		c.check(err)
		shape, count := slices.Concat(batch, []int{n, m}), layout.Count(batch)
		x := Broadcast(b, shape...)
		if layout.Count(own) == 1 && count > 1 { // one matrix is factorised once, for the columns of all
			columns := Reshape(SwapAxes(Reshape(x, count, n, m), 0, 1), n, count*m)
			x = Reshape(SwapAxes(Reshape(solve(Reshape(a, n, n), columns), n, count, m), 0, 1), shape...)
		} else {
			x = solve(Broadcast(a, slices.Concat(batch, []int{n, n})...), x)
		}
		if isVector {
			return Squeeze(x, -1)
		}
		return x
	})
}

// solve solves with a or its transpose. All uses of one matrix share its factors, as equal values.
func (c call) solve(a, b node, transposed bool) node {
	batch, n, m := matrices(b)
	lu, blame := linalg.LU{N: n}, c.blame()
	return call{c.name, []node{a, b}}.apply(func(in []*ir.Value) *ir.Value {
		factors := in[0].Builder().Host(lu, blame, append(batch, lu.Size()), in[0])
		return in[0].Builder().Host(linalg.SolveLU{N: n, M: m, Transposed: transposed}, blame, in[1].Shape, factors, in[1])
	}, func(at backward, i int) node {
		return systemGrad(at, i, c.solve(at.In[0], at.Grad, !transposed), transposed)
	})
}

// substitute solves with a triangle of a, or with the transpose of that.
func (c call) substitute(a, b node, upper, transposed bool) node {
	_, n, m := matrices(b)
	return c.onHost(linalg.SolveTriangular{N: n, M: m, Upper: upper, Transposed: transposed}, []node{a, b}, shapeOf(b), func(at backward, i int) node {
		grad := systemGrad(at, i, c.substitute(at.In[0], at.Grad, upper, !transposed), transposed)
		switch {
		case i == 1:
			return grad
		case upper:
			return Triu(grad, 0)
		}
		return Tril(grad, 0)
	})
}

// systemGrad returns the gradient of a system's matrix or of its right side, given the latter.
func systemGrad(at backward, i int, ofRight node, transposed bool) node {
	switch {
	case i == 1:
		return ofRight
	case transposed:
		return MatMul(Neg(at.Out), flipped(ofRight))
	}
	return MatMul(Neg(ofRight), flipped(at.Out))
}

// rectangular requires floats, of which the first are matrices.
func (c call) rectangular() call {
	if c.floats(); rank(c.in[0]) < 2 {
		c.fail("it takes matrices, of rank 2 or more")
	}
	return c
}

// square is rectangular for square matrices.
func (c call) square() call {
	if _, rows, cols := matrices(c.rectangular().in[0]); rows != cols {
		c.fail("the matrix must be square, not %d by %d", rows, cols)
	}
	return c
}

// matrices splits a shape. Appending to batch copies it.
func matrices(x node) (batch []int, rows, cols int) {
	shape, lead := shapeOf(x), rank(x)-2
	return shape[:lead:lead], shape[lead], shape[lead+1]
}

func flipped(x node) node { return SwapAxes(x, -1, -2) }

func identityLike(a node) node {
	_, n, _ := matrices(a)
	return Broadcast(Eye(a.Graph(), a.DataType(), n), shapeOf(a)...)
}
