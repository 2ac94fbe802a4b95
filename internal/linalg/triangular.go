package linalg

import (
	"fmt"

	"github.com/reef-ml/reef/internal/kernel"
)

// SolveTriangular takes a triangle of [N,N] and [N,M], and returns the [N,M] that the first, or its transpose, takes to the second.
type SolveTriangular struct {
	N, M              int
	Upper, Transposed bool
}

// Name implements ir.Computer.
func (SolveTriangular) Name() string { return "solve_triangular" }

// Work implements ir.Computer.
func (t SolveTriangular) Work() float64 { return float64(t.N) }

// Compute implements ir.Computer.
func (t SolveTriangular) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	return each(len(out)/(t.N*t.M), volume(t.N, t.N, t.M), s, func(i int, s *kernel.Scratch) error {
		a, x := triangle{matrix: matrixAt(in[0], i, t.N, t.N), upper: t.Upper}, matrixAt(out, i, t.N, t.M)
		for k := range t.N {
			if a.at(k, k) == 0 {
				return fmt.Errorf("is singular: element %d of its triangle's diagonal is zero", k)
			}
		}
		if t.Transposed {
			a = a.transposed()
		}
		x.set(-1, matrixAt(in[1], i, t.N, t.M))
		a.solveNegated(x, s)
		return nil
	})
}

// triangle is one half of a square matrix. The other is never read, and nor is a unit diagonal.
type triangle struct {
	matrix
	upper, unit bool
}

func (t triangle) transposed() triangle { return triangle{t.matrix.transposed(), !t.upper, t.unit} }

// solveNegated replaces b by -t⁻¹b. With that sign each step adds a product, as a Gemm can.
func (t triangle) solveNegated(b matrix, s *kernel.Scratch) {
	if b.cols <= groupCols { // with no allocation
		t.substitute(0, t.rows, b, s)
		return
	}
	inColumns(b.cols, s, func(left, right int, s *kernel.Scratch) {
		t.substitute(0, t.rows, b.block(0, b.rows, left, right), s)
	})
}

// substitute solves for the rows from first up to end, given that b has the terms of all others.
func (t triangle) substitute(first, end int, b matrix, s *kernel.Scratch) {
	if end-first <= 8 {
		t.substituteRows(first, end, b)
		return
	}
	middle := first + half(end-first)
	known, rest := [2]int{first, middle}, [2]int{middle, end}
	if t.upper {
		known, rest = rest, known
	}
	t.substitute(known[0], known[1], b, s)
	b.block(rest[0], rest[1], 0, b.cols).addProduct(t.block(rest[0], rest[1], known[0], known[1]), b.block(known[0], known[1], 0, b.cols), s)
	t.substitute(rest[0], rest[1], b, s)
}

// substituteRows is substitute for one row after another.
func (t triangle) substituteRows(first, end int, b matrix) {
	for done := range end - first {
		i, known := first+done, first
		if t.upper {
			i, known = end-1-done, end-done
		}
		row, factors, divisor := b.row(i), i*t.down+known*t.across, -1.0
		if !t.unit {
			divisor = -t.at(i, i)
		}
		if len(row) >= 8 {
			b.dense(known, known+done, 0).AddRows(row, t.data[min(factors, len(t.data)):], t.across)
			kernel.Divide(row, divisor)
			continue
		}
		for j, sum := range row {
			for k := range done {
				sum += t.data[factors+k*t.across] * b.data[(known+k)*b.down+j]
			}
			row[j] = sum/divisor + 0 // not -0
		}
	}
}
