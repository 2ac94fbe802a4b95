package linalg

import (
	"math"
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

// newMatrix returns zeros. Long rows have whole vectors, and do not all compete for the same places in the cache.
func newMatrix(rows, cols int) matrix {
	down := cols
	if cols > 16 {
		down = (cols+7)&^7 | 8
	}
	return matrix{kernel.Make[float64](rows * down), rows, cols, down, 1}
}

// at and row take a pointer, since a loop would copy the matrix for each call.
func (m *matrix) at(i, j int) float64 { return m.data[i*m.down+j*m.across] }

func (m *matrix) row(i int) []float64 { return m.data[i*m.down:][:m.cols] }

func (m matrix) transposed() matrix { return matrix{m.data, m.cols, m.rows, m.across, m.down} }

// block returns the rows from top up to bottom of the columns from left up to right.
func (m matrix) block(top, bottom, left, right int) matrix {
	return matrix{m.data[min(top*m.down+left*m.across, len(m.data)):], bottom - top, right - left, m.down, m.across}
}

// dense returns the rows from top up to bottom, from a column on.
func (m matrix) dense(top, bottom, left int) kernel.Dense {
	return kernel.Dense{Data: m.data[min(top*m.down+left, len(m.data)):], Rows: bottom - top, Cols: m.cols - left, Stride: m.down}
}

func vector(x []float64) kernel.Dense { return kernel.Dense{Data: x, Rows: 1, Cols: len(x)} }

func dot(x, y []float64) float64 {
	var sum [1]float64
	vector(x).MulVec(sum[:], y)
	return sum[0]
}

// largest returns the greatest magnitude, or NaN if there is one.
func largest(x []float64) float64 {
	if len(x) < 256 {
		most := uint64(0) // magnitudes are in the order of their bits
		for _, v := range x {
			most = max(most, math.Float64bits(v)<<1)
		}
		return math.Float64frombits(most >> 1)
	}
	most := []float64{0}
	kernel.MaxAbs[dtype.Float64].Rows(most, kernel.Pointer(x), len(x))
	return most[0]
}

// addScaled adds a multiple of x to y.
func addScaled(y []float64, factor float64, x []float64) { vector(x).AddRows(y, []float64{factor}, 1) }

// quarters cuts a square matrix into two on its diagonal, and those below and beside the first.
func (m matrix) quarters() (corner, below, beside, rest matrix) {
	h, n := half(m.rows), m.rows
	return m.block(0, h, 0, h), m.block(h, n, 0, h), m.block(0, h, h, n), m.block(h, n, h, n)
}

// set makes m a multiple of from, which may be m itself. It adds zero, since a negated one would show as -0.
func (m matrix) set(factor float64, from matrix) {
	done := 0
	for ; from.across != 1 && m.rows >= 8 && done+8 <= m.cols; done += 8 { // a whole cache line of each row
		line := func(j int) []float64 { return from.data[(done+j)*from.across:][:m.rows] }
		a, b, c, d, e, f, g, h := line(0), line(1), line(2), line(3), line(4), line(5), line(6), line(7)
		for i := range a {
			to := (*[8]float64)(m.data[i*m.down+done:])
			to[0], to[1], to[2], to[3] = factor*a[i]+0, factor*b[i]+0, factor*c[i]+0, factor*d[i]+0
			to[4], to[5], to[6], to[7] = factor*e[i]+0, factor*f[i]+0, factor*g[i]+0, factor*h[i]+0
		}
	}
	for i := 0; i < m.rows && done < m.cols; i++ {
		at, row := i*from.down+done*from.across, m.row(i)[done:]
		for j := range row {
			row[j] = factor*from.data[at] + 0
			at += from.across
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
