package linalg

import (
	"math"

	lapackapi "gonum.org/v1/gonum/lapack"

	"github.com/reef-ml/reef/internal/kernel"
)

// svd reflects a matrix that is not wide to bidiagonal form, and rotates that to a diagonal. It spoils a. u and vt may be empty.
func svd(a matrix, values, u, vt []float64, s *kernel.Scratch) error {
	m, n := a.rows, a.cols
	defer kernel.Divide(values, normalise(a))
	if 2*m >= 3*n && m >= 2*spectralSide { // most of the work for a tall matrix is then in Gemm
		r := newMatrix(n, n)
		h := triangulate(a, r, s)
		if len(u) == 0 {
			return svd(r, values, nil, nil, s)
		}
		inner, left := matrixAt(kernel.Make[float64](n*n), 0, n, n), matrixAt(u, 0, m, n)
		err := svd(r, values, inner.data, vt, s)
		h.expand(a, s)
		clear(u)
		left.addProduct(a, inner, s)
		return err
	}
	if n < spectralSide {
		job := lapackapi.SVDStore
		if len(u) == 0 {
			job = lapackapi.SVDNone
		}
		return withWork(func(work []float64, size int) bool {
			return lapack.Dgesvd(job, job, m, n, a.data, a.down, values, u, n, vt, n, work, size)
		})
	}
	t, onLeft, onRight := bidiagonalise(a, values, s)
	if s.Stopped() {
		return nil
	}
	if len(u) == 0 {
		if lapack.Dlasq1(n, t.d, t.e, kernel.Make[float64](4*n)) != 0 {
			return errNoConvergence
		}
		return nil
	}
	p, q := matrixAt(u, 0, m, n), matrixAt(vt, 0, n, n)
	onLeft.expand(p, s)
	onRight.expand(q, s)
	left, right := newBasis(p), newBasis(q)
	if err := t.converge(s, func(block twoDiagonals) { block.singularStep(left, right) }, left, right); err != nil {
		return err
	}
	negative := kernel.Make[bool](n)
	for i, v := range t.d {
		t.d[i], negative[t.columns[i]] = math.Abs(v), v < 0
	}
	t.sort(-1)
	left.write(p, t.columns, s)
	right.write(q.transposed(), t.columns, s)
	for i, column := range t.columns {
		if negative[column] {
			kernel.Divide(q.row(i), -1)
		}
	}
	return nil
}

// bidiagonalise leaves the right reflections in a. Each step adds u·yᵀ + x·vᵀ for its two reflections, during the first pass of the next.
func bidiagonalise(a matrix, d []float64, s *kernel.Scratch) (t twoDiagonals, left, right reflections) {
	m, n := a.rows, a.cols
	t = newTwoDiagonals(d)
	left, right = newReflections(newMatrix(n, m)), newReflections(a.block(0, n-1, 1, n))
	a.cols = min((n+3)&^3, a.down) // the rest of a vector is zero
	all, x, y := newPasses(m, a.cols), kernel.Make[float64](m), kernel.Make[float64](a.cols)
	u, v, next, k := x, y, x, 0
	var tau, overlap float64
	reflectLeft := func(top, bottom int, sum []float64) {
		from := k &^ 3
		band := a.dense(top, bottom, from)
		band.AddOuters(u[top:], y[from:], x[top:], v[from:])
		band.AddRows(sum[from:], next[top:], 1)
	}
	reflectRight := func(top, bottom int, _ []float64) {
		from := k &^ 3
		a.dense(top, bottom, from).MulVec(x[top:], v[from:])
		for i := top; i < bottom; i++ {
			x[i] = -tau * (x[i] + overlap*u[i])
		}
	}
	for ; k < n && !s.Stopped(); k++ {
		next = left.v.row(k)
		for i := k; i < m; i++ {
			next[i] = a.data[i*a.down+k] + u[i]*y[k] + x[i]*v[k]
		}
		if d[k], left.tau[k] = householder(next[k:]); k == n-1 {
			break
		}
		product := all.run(k, (m-k)*(n-k), s, reflectLeft)
		u, v = next, a.row(k)
		clear(y)
		addScaled(y[k+1:], -left.tau[k], product[k+1:])
		addScaled(v, 1, y)
		clear(v[:k+1])
		t.e[k], right.tau[k] = householder(v[k+1 : n])
		tau, overlap = right.tau[k], dot(y, v)
		all.run(k+1, (m-k)*(n-k), s, reflectRight)
	}
	return t, left, right
}

// singularStep splits a bidiagonal block, or else makes one implicit QR step. As
// Demmel and Kahan have shown, these tests and shifts keep even the least values accurate.
func (t twoDiagonals) singularStep(left, right *basis) {
	const tolerance, unit = 0x1p-48, 0x1p-53
	d, e, last := t.d, t.e, len(t.e)
	if math.Abs(e[last-1]) <= tolerance*math.Abs(d[last]) {
		e[last-1] = 0
		return
	}
	bound := math.Abs(d[0]) // on the least value of the rows so far
	least, most := bound, bound
	for i, v := range e {
		v, below := math.Abs(v), math.Abs(d[i+1])
		if v <= tolerance*bound || v < 0x1p-1000 {
			e[i] = 0
			return
		}
		if bound = below * (bound / (bound + v)); bound < least {
			least = bound
		}
		if v+below > most {
			most = v + below
		}
	}
	if t.columns[0] > t.columns[1] { // a block that was turned is also transposed
		left, right = right, left
	}
	ofRows, ofColumns := left.sweep(t.columns), right.sweep(t.columns)
	shift, _ := lapack.Dlas2(d[last-1], e[last-1], d[last])
	if float64(len(d))*tolerance*(least/most) <= unit || shift < 0x1p-26*math.Abs(d[0]) {
		t.unshiftedSweep(ofRows, ofColumns)
		return
	}
	f, g := (math.Abs(d[0])-shift)*(math.Copysign(1, d[0])+shift/d[0]), e[0]
	for i := range e {
		column, r := givens(f, g)
		if i > 0 {
			e[i-1] = r
		}
		beside, below := column.Cos*e[i]-column.Sin*d[i], column.Cos*d[i+1]
		row, r := givens(column.Cos*d[i]+column.Sin*e[i], column.Sin*d[i+1])
		d[i], f, d[i+1] = r, row.Cos*beside+row.Sin*below, row.Cos*below-row.Sin*beside
		if i+1 < last {
			g, e[i+1] = row.Sin*e[i+1], row.Cos*e[i+1]
		}
		ofRows[i], ofColumns[i] = row, column
	}
	e[last-1] = f
}

// unshiftedSweep subtracts nothing.
func (t twoDiagonals) unshiftedSweep(ofRows, ofColumns []kernel.Turn) {
	d, e, last := t.d, t.e, len(t.e)
	row, column, r := kernel.Turn{Cos: 1}, kernel.Turn{Cos: 1}, 0.0
	for i := range e {
		if column, r = givens(d[i]*column.Cos, e[i]); i > 0 {
			e[i-1] = row.Sin * r
		}
		row, d[i] = givens(row.Cos*r, d[i+1]*column.Sin)
		ofRows[i], ofColumns[i] = row, column
	}
	d[last], e[last-1] = d[last]*column.Cos*row.Cos, d[last]*column.Cos*row.Sin
}
