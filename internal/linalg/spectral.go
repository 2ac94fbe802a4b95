package linalg

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/blas"
	lapackapi "gonum.org/v1/gonum/lapack"

	"github.com/reef-ml/reef/internal/kernel"
)

var (
	errNotFinite     = errors.New("has an element that is NaN or infinite")
	errNoConvergence = errors.New("is one for which the iteration does not converge")
)

func isFinite(data []float64) bool {
	return !slices.ContainsFunc(data, func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) })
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
	return each(len(out)/f.Size(), 20*volume(n, n, n), s, func(i int, _ *kernel.Scratch) error {
		result, given := item(out, i, f.Size()), matrixAt(in[0], i, n, n)
		for k := range n {
			if !isFinite(given.row(k)[:k+1]) {
				return errNotFinite
			}
		}
		job, a := lapackapi.EVCompute, result[n:]
		if !f.Vectors {
			job, a = lapackapi.EVNone, kernel.Make[float64](n*n)
		}
		copy(a, given.data)
		return withWork(func(work []float64, size int) bool {
			return lapack.Dsyev(job, blas.Lower, n, a, n, result[:n], work, size)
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
		result, a := item(out, i, f.Size()), matrixAt(slices.Clone(item(in[0], i, m*n)), 0, m, n)
		switch {
		case !isFinite(a.data):
			return errNotFinite
		case !f.Vectors:
			return singular(lapackapi.SVDNone, a, result, nil, nil)
		}
		values, u, vt := result[:n], matrixAt(result[n:], 0, m, n), result[n+m*n:]
		if m < 2*n || n < reflectors {
			return singular(lapackapi.SVDStore, a, values, u.data, vt)
		}
		// Most of the work for a tall matrix is then in Gemm.
		memory := kernel.Make[float64](2 * n * n)
		r, inner := matrixAt(memory, 0, n, n), matrixAt(memory, 1, n, n)
		orthogonalise(a, r, s)
		err := singular(lapackapi.SVDStore, r, values, inner.data, vt)
		clear(u.data)
		u.addProduct(a, inner, s)
		return err
	})
}

// singular overwrites a.
func singular(job lapackapi.SVDJob, a matrix, values, u, vt []float64) error {
	return withWork(func(work []float64, size int) bool {
		return lapack.Dgesvd(job, job, a.rows, a.cols, a.data, a.down, values, u, a.cols, vt, a.cols, work, size)
	})
}
