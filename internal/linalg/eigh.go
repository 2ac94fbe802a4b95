package linalg

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"

	"github.com/reef-ml/reef/internal/kernel"
)

// eigh reflects the lower triangle of given to tridiagonal form, and rotates that to a diagonal. vectors may be empty.
func eigh(given matrix, values, vectors []float64, s *kernel.Scratch) error {
	n := given.rows
	padded := newMatrix(n, (n+3)&^3)
	a := padded.block(0, n, 0, n)
	a.set(1, given.transposed())
	for i := range n {
		top := i &^ (bandRows - 1)
		clear(a.row(i)[:top])
		copy(a.row(i)[top:i], given.row(i)[top:])
	}
	factor := normalise(a)
	t, h := tridiagonalise(padded, values, s)
	switch {
	case s.Stopped():
	case len(vectors) == 0:
		if err := t.eigenvalues(s); err != nil {
			return err
		}
	default:
		q := matrixAt(vectors, 0, n, n)
		h.expand(q, s)
		b := newBasis(q)
		if err := t.converge(s, func(block twoDiagonals) { block.eigenStep(b) }, b); err != nil {
			return err
		}
		t.sort(1)
		b.write(q, t.columns, s)
	}
	kernel.Divide(values, factor)
	return nil
}

// smallEigenvalues is eigh without vectors, for a side below spectralSide.
func smallEigenvalues(given matrix, values []float64, s *kernel.Scratch) error {
	n := given.rows
	a, t := newMatrix(n+1, n), newTwoDiagonals(values)
	for i := range n {
		copy(a.row(i), given.row(i)[:i+1])
	}
	defer kernel.Divide(values, normalise(a))
	lapack.Dsytd2(blas.Lower, n, a.data, a.down, t.d, t.e, a.row(n))
	return t.eigenvalues(s)
}

// eigenvalues leaves those of a normalised symmetric matrix in d. Dsterf works with the squares of e, and
// loses even the largest values if those underflow, so a matrix that may come near that is rotated instead.
func (t twoDiagonals) eigenvalues(s *kernel.Scratch) error {
	if slices.ContainsFunc(t.e, func(v float64) bool { return v != 0 && math.Abs(v) < 0x1p-100 }) {
		unused := newBasis(newMatrix(1, len(t.d)))
		defer t.sort(1)
		return t.converge(s, func(block twoDiagonals) { block.eigenStep(unused) }, unused)
	}
	if !lapack.Dsterf(len(t.d), t.d, t.e) {
		return errNoConvergence
	}
	return nil
}

// tridiagonalise reads each band of a symmetric matrix from its square on the diagonal on, and leaves the reflections there.
// Any further columns are zero. One pass applies a reflection, as the addition of v·wᵀ + w·vᵀ, and multiplies by the next.
func tridiagonalise(a matrix, d []float64, s *kernel.Scratch) (twoDiagonals, reflections) {
	n := a.rows
	t, h := newTwoDiagonals(d), newReflections(a.block(0, n-1, 1, n))
	all, v, w := newPasses(n, a.cols), kernel.Make[float64](a.cols), kernel.Make[float64](a.cols)
	next := v
	onBand := func(top, bottom int, sum []float64) {
		var dots [bandRows]float64
		left := top &^ (bandRows - 1)
		band := a.dense(top, bottom, left)
		band.AddOuters(v[top:], w[left:], w[top:], v[left:])
		band.MulVec(dots[:], next[left:])
		for i, dot := range dots[:bottom-top] {
			sum[top+i] += dot
		}
		a.dense(top, bottom, bottom).AddRows(sum[bottom:], next[top:], 1)
	}
	for k := 0; k < n && !s.Stopped(); k++ {
		next = a.row(k)
		a.dense(k, k+1, k).AddOuters(v[k:], w[k:], w[k:], v[k:])
		if d[k] = next[k]; k == n-1 {
			break
		}
		clear(next[:k+1])
		t.e[k], h.tau[k] = householder(next[k+1 : n])
		product, tau := all.run(k+1, (n-k)*(n-k)/2, s, onBand), h.tau[k]
		v = next
		clear(w)
		addScaled(w[k+1:], -tau, product[k+1:])
		addScaled(w[k+1:], -tau/2*dot(w[k+1:], v[k+1:]), v[k+1:])
	}
	return t, h
}

// eigenStep splits a symmetric block, or else makes one implicit QR step with Wilkinson's shift.
func (t twoDiagonals) eigenStep(b *basis) {
	const unit = 0x1p-53
	d, e, last := t.d, t.e, len(t.e)
	most, least, at := math.Abs(d[last]), math.Inf(1), 0
	for i, v := range e {
		v, above, below := math.Abs(v), math.Abs(d[i]), math.Abs(d[i+1])
		if v <= unit*(above+below) && v <= unit*math.Sqrt(above)*math.Sqrt(below) {
			e[i] = 0
			return
		}
		if v < least {
			least, at = v, i
		}
		if v+above > most {
			most = v + above
		}
	}
	if least < 0x1p-511*math.Sqrt(most) { // the bulge would underflow there
		e[at] = 0
		return
	}
	g := (d[last-1] - d[last]) / (2 * e[last-1])
	g = d[0] - d[last] + e[last-1]/(g+math.Copysign(math.Hypot(g, 1), g))
	turns, turn, moved := b.sweep(t.columns), kernel.Turn{Cos: 1, Sin: 1}, 0.0
	for i := range e {
		bulge, kept, r := turn.Sin*e[i], turn.Cos*e[i], 0.0
		if turn, r = givens(g, bulge); i > 0 {
			e[i-1] = r
		}
		g = d[i] - moved
		r = (d[i+1]-g)*turn.Sin + 2*turn.Cos*kept
		moved = turn.Sin * r
		d[i], g, turns[i] = g+moved, turn.Cos*r-kept, turn
	}
	d[last], e[last-1] = d[last]-moved, g
}
