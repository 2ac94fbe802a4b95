package linalg

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// matrix is a view of elements. One of its strides is 1, and unless it is only read, that is across.
type matrix struct {
	data         []float64
	rows, cols   int
	down, across int
}

// matrixAt returns the i-th matrix of a batch.
func matrixAt(batch []float64, i, rows, cols int) matrix {
	return matrix{item(batch, i, rows*cols), rows, cols, cols, 1}
}

func (m matrix) at(i, j int) float64 { return m.data[i*m.down+j*m.across] }

func (m matrix) row(i int) []float64 { return m.data[i*m.down:][:m.cols] }

func (m matrix) transposed() matrix { return matrix{m.data, m.cols, m.rows, m.across, m.down} }

// block returns the rows from top up to bottom of the columns from left up to right.
func (m matrix) block(top, bottom, left, right int) matrix {
	return matrix{m.data[min(top*m.down+left*m.across, len(m.data)):], bottom - top, right - left, m.down, m.across}
}

// quarters cuts a square matrix into two on its diagonal, and those below and beside the first.
func (m matrix) quarters() (corner, below, beside, rest matrix) {
	h, n := half(m.rows), m.rows
	return m.block(0, h, 0, h), m.block(h, n, 0, h), m.block(0, h, h, n), m.block(h, n, h, n)
}

// set makes m a multiple of from, which may be m itself.
func (m matrix) set(factor float64, from matrix) {
	width := m.cols
	if from.across != 1 {
		width = 32 // so that the lines of from stay in the cache
	}
	for left := 0; left < m.cols; left += width {
		for i := range m.rows {
			at, row := i*from.down+left*from.across, m.row(i)[left:min(left+width, m.cols)]
			for j := range row {
				row[j] = factor*from.data[at] + 0 // a negated zero would show as -0
				at += from.across
			}
		}
	}
}

// addProduct adds a·b to m.
func (m matrix) addProduct(a, b matrix, s *kernel.Scratch) {
	const smallest = 128 // multiplications that repay setting a Gemm up
	work := volume(m.rows, m.cols, a.cols)
	if work < smallest {
		for i := range m.rows {
			row := m.row(i)
			for k := range a.cols {
				factor := a.at(i, k)
				for j := range row {
					row[j] += factor * b.at(k, j)
				}
			}
		}
		return
	}
	g := kernel.Gemm{Type: dtype.Float64, Batch: 1, M: m.rows, N: m.cols, K: a.cols, A: a.operand(), B: b.operand(), C: m.operand(), Accumulate: true}
	if work >= 4*partWork {
		shared := g // which escapes
		kernel.Run(&shared, shared.Split(kernel.Threads()), s)
		return
	}
	for part := range g.Split(1) {
		g.Do(part, s)
	}
}

func (m matrix) operand() kernel.Matrix {
	return kernel.Matrix{Ptr: unsafe.Pointer(&m.data[0]), Row: m.down, Col: m.across}
}

// half returns where to cut n rows or columns, at a whole number of vectors if they are enough.
func half(n int) int {
	if n < 16 {
		return n / 2
	}
	return (n + 8) / 16 * 8
}
