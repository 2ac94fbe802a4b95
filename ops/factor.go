package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/linalg"
	"github.com/reef-ml/reef/storage"
)

// Cholesky returns the lower triangular l for which l·lᵀ is a, for each matrix in the last two axes. One that is
// not positive definite fails the call. As in PyTorch, it reads only the lower triangle, and its gradient is symmetric.
func Cholesky(a *graph.Node) *graph.Node {
	c := begin("Cholesky", a).square()
	_, n, _ := matrices(a)
	return c.inFloat64(func(in []node) node {
		return c.onHost(linalg.Cholesky{N: n}, in, shapeOf(a), func(at backward, _ int) node {
			l := at.Out
			middle := Mul(mirrorLower(MatMul(flipped(l), at.Grad)), 0.5)
			composed := c.substitute(l, flipped(c.substitute(l, middle, false, true)), false, true)
			// The routine takes a sixth of the work, and the ops serve for higher derivatives.
			direct := c.onHost(linalg.CholeskyGrad{N: n}, []node{l, at.Grad}, shapeOf(l), nil)
			return Custom(direct, []node{composed}, func(_, g node) []node { return []node{g} })
		})
	})
}

// mirrorLower returns the symmetric matrices that have the lower triangles of x.
func mirrorLower(x node) node {
	_, n, _ := matrices(x)
	return Where(Tril(Ones(x.Graph(), storage.Bool, n, n), 0), x, flipped(x))
}

// QR factorises each m×n matrix into q, which is m×k with orthonormal columns, and the upper triangular k×n r,
// where k is the smaller of m and n. The signs are LAPACK's. A gradient needs the first k columns to be independent.
func QR(a *graph.Node) (q, r *graph.Node) {
	c := begin("QR", a).rectangular()
	a = Cast(a, storage.Float64)
	if _, m, n := matrices(a); m < n {
		q, r = c.qr(Slice(a, -1, 0, m))
		r = Concat(-1, r, MatMul(flipped(q), Slice(a, -1, m, n)))
	} else {
		q, r = c.qr(a)
	}
	return c.narrowed(q), c.narrowed(r)
}

// qr takes matrices that are not wide.
func (c call) qr(a node) (q, r node) {
	_, m, n := matrices(a)
	f := c.factorised(linalg.QR{M: m, N: n}, (m+n)*n, a)
	over := func(x, r node) node { return flipped(c.substitute(r, flipped(x), true, false)) } // x·r⁻ᵀ
	q = f.part(0, []int{m, n}, func(a, g node) node {
		q, r := c.qr(a)
		return over(Sub(g, MatMul(q, mirrorLower(MatMul(flipped(g), q)))), r)
	})
	return q, f.part(m*n, []int{n, n}, func(a, g node) node {
		q, r := c.qr(a)
		return over(MatMul(q, mirrorLower(MatMul(r, flipped(g)))), r)
	})
}

// Eigh returns the eigenvalues of each symmetric matrix in ascending order, and their orthonormal vectors
// as columns, whose signs are arbitrary. Like [Cholesky], it reads only the lower triangle. NaN or an infinity
// there fails the call. The gradient of the vectors is not finite where eigenvalues repeat.
func Eigh(a *graph.Node) (values, vectors *graph.Node) {
	c := begin("Eigh", a).square()
	values, vectors = c.eigh(Cast(a, storage.Float64), true)
	return c.narrowed(values), c.narrowed(vectors)
}

// Eigvalsh returns the values of [Eigh], in much less time unless a gradient is taken.
func Eigvalsh(a *graph.Node) *graph.Node {
	c := begin("Eigvalsh", a).square()
	values, _ := c.eigh(Cast(a, storage.Float64), false)
	return c.narrowed(values)
}

func (c call) eigh(a node, withVectors bool) (values, vectors node) {
	_, n, _ := matrices(a)
	routine := linalg.Eigh{N: n, Vectors: withVectors}
	f := c.factorised(routine, routine.Size(), a)
	values = f.part(0, []int{n}, func(a, g node) node {
		_, v := c.eigh(a, true)
		return MatMul(Mul(v, Unsqueeze(g, -2)), flipped(v))
	})
	if !withVectors {
		return values, nil
	}
	return values, f.part(n, []int{n, n}, func(a, g node) node {
		w, v := c.eigh(a, true)
		turn := skewOver(MatMul(flipped(v), g), Mul(Sub(Unsqueeze(w, -2), Unsqueeze(w, -1)), 2))
		return MatMul(MatMul(v, turn), flipped(v))
	})
}

// skewOver returns (x - xᵀ) / gaps, with zeros on the diagonal.
func skewOver(x, gaps node) node {
	_, n, _ := matrices(x)
	return Div(Sub(x, flipped(x)), Where(Eye(x.Graph(), storage.Bool, n), 1, gaps))
}

// SVD factorises each m×n matrix into u·diag(s)·vt. With k the smaller of m and n, u is m×k with orthonormal
// columns, s has the k singular values in descending order, and vt is k×n with orthonormal rows. The sign of each pair
// of vectors is arbitrary. NaN or an infinity fails the call. The gradients of u and vt are not finite where
// singular values repeat, and that of the longer vectors where one is zero.
func SVD(a *graph.Node) (u, s, vt *graph.Node) {
	c := begin("SVD", a).rectangular()
	u, s, vt = c.svd(Cast(a, storage.Float64), true)
	return c.narrowed(u), c.narrowed(s), c.narrowed(vt)
}

// SVDVals returns the s of [SVD], in much less time unless a gradient is taken.
func SVDVals(a *graph.Node) *graph.Node {
	c := begin("SVDVals", a).rectangular()
	_, s, _ := c.svd(Cast(a, storage.Float64), false)
	return c.narrowed(s)
}

func (c call) svd(a node, withVectors bool) (u, s, vt node) {
	_, m, n := matrices(a)
	if m < n {
		if u, s, vt = c.svd(flipped(a), withVectors); withVectors {
			u, vt = flipped(vt), flipped(u)
		}
		return u, s, vt
	}
	routine := linalg.SVD{M: m, N: n, Vectors: withVectors}
	f := c.factorised(routine, routine.Size(), a)
	s = f.part(0, []int{n}, func(a, g node) node {
		u, _, vt := c.svd(a, true)
		return MatMul(Mul(u, Unsqueeze(g, -2)), vt)
	})
	if !withVectors {
		return nil, s, nil
	}
	u = f.part(n, []int{m, n}, func(a, g node) node {
		u, s, vt := c.svd(a, true)
		return leftVectorsGrad(u, s, vt, g)
	})
	return u, s, f.part(n+m*n, []int{n, n}, func(a, g node) node {
		u, s, vt := c.svd(a, true)
		return flipped(leftVectorsGrad(flipped(vt), s, flipped(u), flipped(g)))
	})
}

// leftVectorsGrad returns the gradient of u·diag(s)·vt, given that of u.
func leftVectorsGrad(u, s, vt, g node) node {
	across, down, within := Unsqueeze(s, -2), Unsqueeze(s, -1), MatMul(flipped(u), g)
	grad := MatMul(u, Mul(skewOver(within, Sub(across, down)), Div(across, nonZero(Add(across, down)))))
	if _, m, k := matrices(u); m > k { // the vectors can also leave their span
		grad = Add(grad, Div(Sub(g, MatMul(u, within)), across))
	}
	return MatMul(grad, vt)
}

// factors is what a Computer makes of Float64 matrices: all results for each, one after another.
type factors struct {
	call
	lower func(a *ir.Value) *ir.Value
}

func (c call) factorised(computer ir.Computer, size int, a node) factors {
	batch, _, _ := matrices(a)
	shape, blame := append(batch, size), c.blame()
	c.check(layout.Check(shape, storage.Float64.Size()))
	return factors{call{c.name, []node{a}}, func(a *ir.Value) *ir.Value { return a.Builder().Host(computer, blame, shape, a) }}
}

// part returns one result, which begins at first. Each is a node of its own, so one that is not used adds no term to
// a gradient, not even NaN. They share one factorisation as an equal value, and so does a rule that asks for it again.
func (f factors) part(first int, shape []int, rule func(a, g node) node) node {
	batch, _, _ := matrices(f.in[0])
	lower := f.lower
	var grad func(at backward, _ int) node
	if rule != nil {
		grad = func(at backward, _ int) node { return rule(at.In[0], at.Grad) }
	}
	return f.apply(func(in []*ir.Value) *ir.Value {
		all := lower(in[0])
		return all.View(layout.Contiguous(all.Shape).Slice(len(batch), first, layout.Count(shape), 1)).Reshape(slices.Concat(batch, shape)...)
	}, grad)
}
