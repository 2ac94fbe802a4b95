package linalg

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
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

// converge calls step for the last block without a zero in e, until none is left. It turns each new
// block so that its larger end comes first, which keeps the small values of a graded matrix.
// While one thread takes steps, the others apply the rotations of earlier ones to the bases.
func (t twoDiagonals) converge(s *kernel.Scratch, step func(block twoDiagonals), bases ...*basis) error {
	last, turned, left := len(t.e), len(t.d), 30*volume(len(t.d), len(t.d), 1)
	advance := func() {
		for last > 0 && left >= 0 && bases[0].hasRoom() { // all fill alike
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
			turned, left = first, left-float64(last-first)
			step(block)
		}
	}
	round := job(func(part int, _ *kernel.Scratch) {
		if part == 0 {
			advance()
		} else {
			bases[part%len(bases)].rotate((part - 1) / len(bases))
		}
	})
	for advance(); len(bases[0].filling.sweeps) > 0 && !s.Stopped(); {
		for _, b := range bases {
			b.ready, b.filling = b.filling, rotations{b.ready.sweeps[:0], b.ready.turns[:0]}
		}
		kernel.Run(round, 1+len(bases)*bases[0].parts(), s) // the first has the most rows
	}
	if left < 0 {
		return errNoConvergence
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
	rows, cols     int
	strips         [][kernel.StripCols]float64 // cols for each, with the transpose
	filling, ready rotations
}

// rotations is a list of sweeps, with the memory of their turns.
type rotations struct {
	sweeps []sweep
	turns  []kernel.Turn
}

// sweep is the rotations of some neighbouring columns, each with the next.
type sweep struct {
	first, step int
	turns       []kernel.Turn
}

func newBasis(q matrix) *basis {
	b, count := &basis{rows: q.rows, cols: q.cols}, min(q.cols/8+2, 64) // of whole sweeps
	for _, r := range []*rotations{&b.filling, &b.ready} {
		*r = rotations{make([]sweep, 0, 4*count), kernel.Make[kernel.Turn](count * q.cols)[:0]}
	}
	b.strips = kernel.Make[[kernel.StripCols]float64](b.parts() * q.cols)
	for part := range b.parts() {
		top, strip := b.strip(part)
		strip.set(1, q.block(top, top+strip.cols, 0, q.cols).transposed())
	}
	return b
}

func (b *basis) parts() int { return layout.CeilDiv(b.rows, kernel.StripCols) }

// strip returns the transpose of some rows, and the first of those.
func (b *basis) strip(part int) (top int, strip matrix) {
	top = part * kernel.StripCols
	data := kernel.Slice[float64](kernel.Pointer(b.strips[part*b.cols:]), b.cols*kernel.StripCols)
	return top, matrix{data, b.cols, min(kernel.StripCols, b.rows-top), kernel.StripCols, 1}
}

func (b *basis) hasRoom() bool { return len(b.filling.turns)+b.cols <= cap(b.filling.turns) }

// sweep returns room for the rotations of some columns.
func (b *basis) sweep(columns []int) []kernel.Turn {
	r, used := &b.filling, len(b.filling.turns)
	r.turns = r.turns[:used+len(columns)-1]
	r.sweeps = append(r.sweeps, sweep{columns[0], columns[1] - columns[0], r.turns[used:]})
	return r.turns[used:]
}

// rotate takes a strip, if there is such a one, through the sweeps that are ready.
func (b *basis) rotate(part int) {
	if part < b.parts() {
		strip := b.strips[part*b.cols:][:b.cols]
		for _, w := range b.ready.sweeps {
			kernel.Rotate(strip, w.first, w.step, w.turns)
		}
	}
}

// write sets q, which may be a transposed view, to the columns in some order.
func (b *basis) write(q matrix, columns []int, s *kernel.Scratch) {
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
