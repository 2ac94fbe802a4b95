package linalg

import (
	"fmt"

	"gonum.org/v1/gonum/blas"

	"github.com/reef-ml/reef/internal/kernel"
)

// Cholesky takes the lower triangle of [N,N], and returns its lower factor.
type Cholesky struct{ N int }

// Name implements ir.Computer.
func (Cholesky) Name() string { return "cholesky" }

// Work implements ir.Computer.
func (c Cholesky) Work() float64 { return float64(c.N) / 3 }

// Compute implements ir.Computer.
func (c Cholesky) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	n := c.N
	return each(len(out)/(n*n), volume(n, n, n), s, func(i int, s *kernel.Scratch) error {
		a := matrixAt(out, i, n, n)
		if copy(a.data, item(in[0], i, n*n)); !cholesky(a, s) {
			return indefinite(a)
		}
		for k := range n {
			clear(a.row(k)[k+1:])
		}
		return nil
	})
}

// band is how many rows of a product are made at once, where only a triangle of it is needed.
const band = 96

// cholesky factorises in place, with the upper triangle as working memory.
func cholesky(a matrix, s *kernel.Scratch) (ok bool) {
	const smallest = 16
	n := a.rows
	if n <= smallest {
		return lapack.Dpotf2(blas.Lower, n, a.data, a.down)
	}
	corner, below, beside, rest := a.quarters()
	if !cholesky(corner, s) {
		return false
	}
	beside.set(1, below.transposed())
	triangle{matrix: corner}.solveNegated(beside, s)
	below.set(-1, beside.transposed())
	for top := 0; top < rest.rows; top += band {
		end := min(top+band, rest.rows)
		rest.block(top, end, 0, end).addProduct(below.block(top, end, 0, below.cols), beside.block(0, beside.rows, 0, end), s)
	}
	return cholesky(rest, s)
}

// indefinite describes a matrix whose factorisation has stopped, and left the pivot at fault on the diagonal.
func indefinite(a matrix) error {
	k := 0
	for k < a.rows-1 && a.at(k, k) > 0 {
		k++
	}
	return fmt.Errorf("is not positive definite: its leading minor of order %d has the pivot %.3g", k+1, a.at(k, k))
}

// CholeskyGrad takes a factor [N,N] and its gradient, and returns the symmetric gradient of the matrix.
type CholeskyGrad struct{ N int }

// Name implements ir.Computer.
func (CholeskyGrad) Name() string { return "cholesky_grad" }

// Work implements ir.Computer.
func (c CholeskyGrad) Work() float64 { return float64(c.N) }

// Compute implements ir.Computer.
func (c CholeskyGrad) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	n := c.N
	return each(len(out)/(n*n), volume(n, n, n), s, func(i int, s *kernel.Scratch) error {
		grad := matrixAt(out, i, n, n)
		grad.set(-0.5, matrixAt(in[1], i, n, n).transposed())
		choleskyGrad(matrixAt(in[0], i, n, n), grad, s)
		return nil
	})
}

// choleskyGrad goes back through the steps of cholesky. At first the upper triangle of grad has -½ of the transposed gradient of l.
func choleskyGrad(l, grad matrix, s *kernel.Scratch) {
	if l.rows == 1 {
		grad.data[0] /= -l.data[0]
		return
	}
	lCorner, lBelow, _, lRest := l.quarters()
	corner, below, beside, rest := grad.quarters()
	choleskyGrad(lRest, rest, s)
	beside.addProduct(lBelow.transposed(), rest, s)
	triangle{matrix: lCorner}.transposed().solveNegated(beside, s)
	below.set(1, beside.transposed())
	for top, h := 0, corner.rows; top < h; top += band {
		end := min(top+band, h)
		corner.block(top, end, top, h).addProduct(lBelow.transposed().block(top, end, 0, below.rows), below.block(0, below.rows, top, h), s)
	}
	choleskyGrad(lCorner, corner, s)
}
