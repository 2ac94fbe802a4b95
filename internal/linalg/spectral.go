package linalg

import (
	"errors"
	"math"

	"gonum.org/v1/gonum/blas"
	lapackapi "gonum.org/v1/gonum/lapack"

	"github.com/reef-ml/reef/internal/kernel"
)

var (
	errNotFinite     = errors.New("has an element that is NaN or infinite")
	errNoConvergence = errors.New("is one for which the iteration does not converge")
)

func isFinite(data []float64) bool { return largest(data) <= math.MaxFloat64 }

// spectralSide is that from which the routines here are faster than gonum's.
const spectralSide = 24

// normalise scales a finite newMatrix by a power of two, so that its largest element is from 1 to 2⁴⁸⁰. It returns the factor.
func normalise(a matrix) float64 {
	_, exponent := math.Frexp(largest(a.data))
	factor := math.Ldexp(1, min(max(1-exponent, 0), 480-exponent, 1000))
	if factor != 1 {
		a.set(factor, a)
	}
	return factor
}

// withWork calls a LAPACK routine twice: to learn how much memory it wants, and with that.
func withWork(routine func(work []float64, size int) (converged bool)) error {
	size := []float64{0}
	if routine(size, -1); !routine(kernel.Make[float64](int(size[0])), int(size[0])) {
		return errNoConvergence
	}
	return nil
}

// Eigh takes the lower triangle of a symmetric [N,N]. It returns the N eigenvalues in
// ascending order, and then perhaps [N,N] with their vectors as columns.
type Eigh struct {
	N       int
	Vectors bool
}

// Size returns the elements of the result for one matrix.
func (f Eigh) Size() int {
	if f.Vectors {
		return f.N + f.N*f.N
	}
	return f.N
}

// Name implements ir.Computer.
func (Eigh) Name() string { return "eigh" }

// Work implements ir.Computer.
func (f Eigh) Work() float64 { return 20 * volume(f.N, f.N, f.N) / float64(f.Size()) }

// Compute implements ir.Computer.
func (f Eigh) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	n := f.N
	return each(len(out)/f.Size(), 20*volume(n, n, n), s, func(i int, s *kernel.Scratch) error {
		result, given := item(out, i, f.Size()), matrixAt(in[0], i, n, n)
		for k := range n {
			if !isFinite(given.row(k)[:k+1]) {
				return errNotFinite
			}
		}
		if n >= spectralSide {
			return eigh(given, result[:n], result[n:], s)
		}
		if !f.Vectors {
			return smallEigenvalues(given, result, s)
		}
		a := result[n:]
		copy(a, given.data)
		return withWork(func(work []float64, size int) bool {
			return lapack.Dsyev(lapackapi.EVCompute, blas.Lower, n, a, n, result[:n], work, size)
		})
	})
}

// SVD takes [M,N] with M at least N. It returns the N singular values in descending
// order, and then perhaps the left vectors as the columns of [M,N], and the right ones as the rows of [N,N].
type SVD struct {
	M, N    int
	Vectors bool
}

// Size returns the elements of the result for one matrix.
func (f SVD) Size() int {
	if f.Vectors {
		return f.N + (f.M+f.N)*f.N
	}
	return f.N
}

// Name implements ir.Computer.
func (SVD) Name() string { return "svd" }

// Work implements ir.Computer.
func (f SVD) Work() float64 { return 40 * volume(f.M, f.N, f.N) / float64(f.Size()) }

// Compute implements ir.Computer.
func (f SVD) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	m, n := f.M, f.N
	return each(len(out)/f.Size(), 40*volume(m, n, n), s, func(i int, s *kernel.Scratch) error {
		result, given := item(out, i, f.Size()), matrixAt(in[0], i, m, n)
		if !isFinite(given.data) {
			return errNotFinite
		}
		a := newMatrix(m, n)
		if a.set(1, given); !f.Vectors {
			return svd(a, result, nil, nil, s)
		}
		return svd(a, result[:n], result[n:][:m*n], result[n+m*n:], s)
	})
}
