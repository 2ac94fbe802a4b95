package linalg

import (
	"errors"
	"math"

	"github.com/reef-ml/reef/internal/kernel"
)

// LU takes [N,N], and returns its factors with partial pivoting, in Size elements. It does not fail.
type LU struct{ N int }

// The first elements of an LU's result. The row that each step swapped with follows, and then both triangles.
const (
	LogAbsDet = iota
	SignOfDet
	isSingular
	luHeader
)

// Size returns the elements of the result for one matrix.
func (f LU) Size() int { return luHeader + f.N + f.N*f.N }

func (f LU) unpack(batch []float64, i int) (header, swaps []float64, factors matrix) {
	all := item(batch, i, f.Size())
	return all[:luHeader], all[luHeader:][:f.N], matrixAt(all[luHeader+f.N:], 0, f.N, f.N)
}

// Name implements ir.Computer.
func (LU) Name() string { return "lu" }

// Work implements ir.Computer.
func (f LU) Work() float64 { return float64(f.N+1) / 2 }

// Compute implements ir.Computer.
func (f LU) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	n := f.N
	return each(len(out)/f.Size(), volume(n, n, n), s, func(i int, s *kernel.Scratch) error {
		header, swaps, a := f.unpack(out, i)
		if copy(a.data, item(in[0], i, n*n)); n > 0 {
			eliminate(a, 0, n, swaps, s)
		}
		header[LogAbsDet], header[SignOfDet], header[isSingular] = 0, 1, 0
		for k, other := range swaps {
			pivot := a.at(k, k)
			if header[LogAbsDet] += math.Log(math.Abs(pivot)); pivot < 0 != (int(other) != k) {
				header[SignOfDet] *= -1
			}
			if pivot == 0 || math.IsNaN(pivot) {
				header[SignOfDet] = math.Abs(pivot)
			}
			if isNoise(a, k) {
				header[isSingular] = 1
			}
		}
		header[SignOfDet] += 0 // not -0
		return nil
	})
}

// isNoise reports whether a pivot is zero, or less than one rounding of the terms that were taken from it.
// Unlike a condition number, that does not depend on how rows and columns are scaled.
func isNoise(factors matrix, k int) bool {
	terms := 0.0
	for j, l := range factors.row(k)[:k] {
		terms += math.Abs(l * factors.at(j, k))
	}
	return factors.at(k, k) == 0 || math.Abs(factors.at(k, k)) < 0x1p-52*terms
}

// eliminate factorises the columns from first up to end, and swaps whole rows.
func eliminate(a matrix, first, end int, swaps []float64, s *kernel.Scratch) {
	const smallest = 8
	if end-first <= smallest {
		var room [smallest]int
		pivots := room[:end-first]
		lapack.Dgetf2(a.rows-first, end-first, a.block(first, a.rows, first, end).data, a.down, pivots)
		for k, other := range pivots {
			if swaps[first+k] = float64(first + other); other != k {
				x, y := a.row(first+k), a.row(first+other)
				swap(x[:first], y[:first])
				swap(x[end:], y[end:])
			}
		}
		return
	}
	middle := first + half(end-first)
	eliminate(a, first, middle, swaps, s)
	beside := a.block(first, middle, middle, end)
	triangle{matrix: a.block(first, middle, first, middle), unit: true}.solveNegated(beside, s)
	a.block(middle, a.rows, middle, end).addProduct(a.block(middle, a.rows, first, middle), beside, s)
	beside.set(-1, beside)
	eliminate(a, middle, end, swaps, s)
}

func swap(x, y []float64) {
	for i := range x {
		x[i], y[i] = y[i], x[i]
	}
}

// SolveLU takes the result of an LU and [N,M], and returns the [N,M] that the matrix, or its transpose, takes to the second.
type SolveLU struct {
	N, M       int
	Transposed bool
}

var errSingular = errors.New("is singular")

// Name implements ir.Computer.
func (SolveLU) Name() string { return "solve_lu" }

// Work implements ir.Computer.
func (f SolveLU) Work() float64 { return 2 * float64(f.N) }

// Compute implements ir.Computer.
func (f SolveLU) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	return each(len(out)/(f.N*f.M), 2*volume(f.N, f.N, f.M), s, func(i int, s *kernel.Scratch) error {
		header, swaps, factors := LU{f.N}.unpack(in[0], i)
		if header[isSingular] != 0 {
			return errSingular
		}
		x, l, u := matrixAt(out, i, f.N, f.M), triangle{matrix: factors, unit: true}, triangle{matrix: factors, upper: true}
		if copy(x.data, item(in[1], i, f.N*f.M)); f.Transposed {
			u.transposed().solveNegated(x, s)
			l.transposed().solveNegated(x, s)
			for k := f.N - 1; k >= 0; k-- {
				swap(x.row(k), x.row(int(swaps[k])))
			}
			return nil
		}
		for k, other := range swaps {
			swap(x.row(k), x.row(int(other)))
		}
		l.solveNegated(x, s)
		u.solveNegated(x, s)
		return nil
	})
}
