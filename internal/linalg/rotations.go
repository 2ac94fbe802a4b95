package linalg

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/kernel"
)

// givens returns the rotation that takes f and g to r and zero.
func givens(f, g float64) (t kernel.Turn, r float64) {
	if squares := f*f + g*g; squares > 0x1p-900 {
		r = math.Sqrt(squares)
		return kernel.Turn{Cos: f / r, Sin: g / r}, r
	}
	t.Cos, t.Sin, r = lapack.Dlartg(f, g)
	return t, r
}

// twoDiagonals is a bidiagonal matrix, or a symmetric tridiagonal one.
type twoDiagonals struct {
	d, e    []float64
	columns []int // of the basis, for each of d
}

func newTwoDiagonals(d []float64) twoDiagonals {
	t := twoDiagonals{d, kernel.Make[float64](len(d) - 1), kernel.Make[int](len(d))}
	for i := range t.columns {
		t.columns[i] = i
	}
	return t
}

// converge calls step for the last block without a zero in e, until none is left. It turns
// each new block so that its larger end comes first, which keeps the small values of a graded matrix.
func (t twoDiagonals) converge(s *kernel.Scratch, step func(block twoDiagonals)) error {
	n := len(t.d)
	for last, turned, left := n-1, n, 30*volume(n, n, 1); last > 0 && !s.Stopped(); {
		first := last
		for first > 0 && t.e[first-1] != 0 {
			first--
		}
		if first == last {
			last--
			continue
		}
		block := twoDiagonals{t.d[first : last+1], t.e[first:last], t.columns[first : last+1]}
		if last < turned && math.Abs(t.d[first]) < math.Abs(t.d[last]) {
			slices.Reverse(block.d)
			slices.Reverse(block.e)
			slices.Reverse(block.columns)
		}
		if turned, left = first, left-float64(last-first); left < 0 {
			return errNoConvergence
		}
		step(block)
	}
	return nil
}

// sort puts d and the columns in ascending order, or with a direction of -1 in descending order.
func (t twoDiagonals) sort(direction int) {
	values := kernel.Make[float64](len(t.d))
	for i, column := range t.columns {
		values[column] = t.d[i]
	}
	slices.SortFunc(t.columns, func(a, b int) int { return cmp.Or(direction*cmp.Compare(values[a], values[b]), a-b) })
	for i, column := range t.columns {
		t.d[i] = values[column]
	}
}

// basis is a matrix whose columns are rotated. It collects many sweeps, and then takes each
// strip of a few rows through them all, while that is in the cache of one core.
type basis struct {
	rows, cols int
	strips     [][kernel.StripCols]float64 // cols for each, with the transpose
	sweeps     []sweep
	turns      []kernel.Turn
}

// sweep is the rotations of some neighbouring columns, each with the next.
type sweep struct {
	first, step int
	turns       []kernel.Turn
}

func newBasis(q matrix) *basis {
	b := &basis{rows: q.rows, cols: q.cols, turns: kernel.Make[kernel.Turn](min(q.cols, 64) * q.cols)[:0]}
	b.strips = kernel.Make[[kernel.StripCols]float64](b.parts() * q.cols)
	for part := range b.parts() {
		top, strip := b.strip(part)
		strip.set(1, q.block(top, top+strip.cols, 0, q.cols).transposed())
	}
	return b
}

func (b *basis) parts() int { return (b.rows + kernel.StripCols - 1) / kernel.StripCols }

// strip returns the transpose of some rows, and the first of those.
func (b *basis) strip(part int) (top int, strip matrix) {
	top = part * kernel.StripCols
	data := kernel.Slice[float64](kernel.Pointer(b.strips[part*b.cols:]), b.cols*kernel.StripCols)
	return top, matrix{data, b.cols, min(kernel.StripCols, b.rows-top), kernel.StripCols, 1}
}

// sweep returns room for the rotations of some columns, which the caller fills before the next call.
func (b *basis) sweep(columns []int, s *kernel.Scratch) []kernel.Turn {
	count := len(columns) - 1
	if len(b.turns)+count > cap(b.turns) {
		b.flush(s)
	}
	b.turns = b.turns[:len(b.turns)+count]
	turns := b.turns[len(b.turns)-count:]
	b.sweeps = append(b.sweeps, sweep{columns[0], columns[1] - columns[0], turns})
	return turns
}

func (b *basis) flush(s *kernel.Scratch) {
	ranges(b.parts(), volume(len(b.turns), kernel.StripCols, 4), s, func(first, end int, _ *kernel.Scratch) {
		for part := first; part < end; part++ {
			for _, w := range b.sweeps {
				kernel.Rotate(b.strips[part*b.cols:][:b.cols], w.first, w.step, w.turns)
			}
		}
	})
	b.sweeps, b.turns = b.sweeps[:0], b.turns[:0]
}

// write sets q, which may be a transposed view, to the columns in some order.
func (b *basis) write(q matrix, columns []int, s *kernel.Scratch) {
	b.flush(s)
	ranges(b.parts(), volume(b.cols, kernel.StripCols, 16), s, func(first, end int, _ *kernel.Scratch) {
		for part := first; part < end; part++ {
			top, strip := b.strip(part)
			for i := range strip.cols {
				row := q.data[(top+i)*q.down:]
				for j, column := range columns {
					row[j*q.across] = strip.data[column*kernel.StripCols+i] + 0 // not -0
				}
			}
		}
	})
}
