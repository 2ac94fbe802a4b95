package kernel

import (
	"math"
	"sync"
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// Pool has the loops of max and average pooling. Each takes one plane. The peak
// of a window is its first largest element, or its first NaN.
type Pool[T float] struct {
	layout.Pool
	rows, cols []layout.Span // the inputs of each output
	// The divisor of an average is the product of one of each.
	heights, widths []float64
	// readers returns the outputs of each row and each column of the input.
	readers func() (rows, cols []layout.Span)
	// quads says that the windows are squares of four, side by side, without padding.
	quads bool
}

// NewPool tabulates the windows of a geometry.
func NewPool[T float](g layout.Pool) *Pool[T] {
	divisors := func(w layout.Window) []float64 {
		return tabulate(w.Out, func(o int) float64 { return float64(g.Divisor(w, o)) })
	}
	pairs := func(w layout.Window) bool {
		return w == layout.Window{In: w.In, Out: w.In / 2, Size: 2, Stride: 2, Dilation: 1}
	}
	return &Pool[T]{
		Pool: g, rows: tabulate(g.H.Out, g.H.Reads), cols: tabulate(g.W.Out, g.W.Reads),
		heights: divisors(g.H), widths: divisors(g.W), quads: pairs(g.H) && pairs(g.W),
		readers: sync.OnceValues(func() (rows, cols []layout.Span) { return tabulate(g.H.In, g.H.Readers), tabulate(g.W.In, g.W.Readers) }),
	}
}

func tabulate[E any](n int, f func(int) E) []E {
	table := make([]E, n)
	for i := range table {
		table[i] = f(i)
	}
	return table
}

// These take a float32 plane of quads with at least four in a row.
var (
	vectorMaxQuads     func(y, x unsafe.Pointer, rows, cols, width int)
	vectorScatterQuads func(y, x unsafe.Pointer, rows, cols, width int, v unsafe.Pointer)
)

func (p *Pool[T]) inVectors() bool {
	return p.quads && vectorized && unsafe.Sizeof(T(0)) == 4 && p.W.Out >= 4 && p.H.Out > 0
}

// Max sets y to the peaks of x, or -Inf where a window has only padding.
func (p *Pool[T]) Max(y, x []T, s *Scratch) {
	if p.inVectors() {
		vectorMaxQuads(Pointer(y), Pointer(x), p.H.Out, p.W.Out, p.W.In)
		return
	}
	for r, rows := range p.rows {
		if s.Stopped() {
			return
		}
		out := y[r*p.W.Out:][:p.W.Out]
		if p.quads {
			maxQuads(out, x[2*r*p.W.In:], x[(2*r+1)*p.W.In:])
			continue
		}
		for c, cols := range p.cols {
			out[c] = p.largest(x, rows, cols)
		}
	}
}

func maxQuads[T float](out, upper, lower []T) {
	for c := range out {
		a, b := (*[2]T)(upper[2*c:]), (*[2]T)(lower[2*c:])
		out[c] = max(max(a[0], a[1]), max(b[0], b[1]))
	}
}

func (p *Pool[T]) largest(x []T, rows, cols layout.Span) T {
	// max is the negative of min, and a chain of those is shorter on amd64.
	least := T(math.Inf(1))
	for i := range rows.Count {
		line := x[(rows.First+i*p.H.Dilation)*p.W.In+cols.First:]
		for j := range cols.Count {
			least = min(least, -line[j*p.W.Dilation])
		}
	}
	return -least
}

// flag turns a condition into a number. Where a peak lies is random, so branching on it would be slow.
func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// peak returns the index in x of a window's peak, or -1 if it has only padding.
func (p *Pool[T]) peak(x []T, rows, cols layout.Span) int {
	if rows.Count == 0 || cols.Count == 0 {
		return -1
	}
	index := rows.First*p.W.In + cols.First
	least, step := -x[index], p.W.Dilation // negated, as in largest
	for i, start := 0, index; i < rows.Count; i, start = i+1, start+p.H.Dilation*p.W.In {
		for at, end := start, start+cols.Count*step; at < end; at += step {
			v := -x[at]
			if v != v {
				return at
			}
			index += (at - index) & -flag(v < least)
			least = min(least, v)
		}
	}
	return index
}

// Gather sets y to the elements of v at the peaks of x.
func (p *Pool[T]) Gather(y, x, v []T, s *Scratch) {
	clear(y)
	for r, rows := range p.rows {
		if s.Stopped() {
			return
		}
		for c, cols := range p.cols {
			if at := p.peak(x, rows, cols); at >= 0 {
				y[r*p.W.Out+c] = v[at]
			}
		}
	}
}

// Scatter sets each element of v to the sum of y over the windows of x whose peak it is.
func (p *Pool[T]) Scatter(v, x, y []T, s *Scratch) {
	if !p.inVectors() || len(v) != 4*len(y) {
		clear(v)
	}
	if p.inVectors() {
		vectorScatterQuads(Pointer(y), Pointer(x), p.H.Out, p.W.Out, p.W.In, Pointer(v))
		return
	}
	for r, rows := range p.rows {
		if s.Stopped() {
			return
		}
		in, done := y[r*p.W.Out:][:p.W.Out], 0
		if p.quads {
			done = scatterQuads(v[2*r*p.W.In:], x[2*r*p.W.In:], in, p.W.In)
		}
		for c := done; c < len(in); c++ {
			if at := p.peak(x, rows, p.cols[c]); at >= 0 {
				v[at] += in[c]
			}
		}
	}
}

// scatterQuads does one row of windows up to the first that may hold a NaN, and returns how many it did.
func scatterQuads[T float](v, x, in []T, width int) int {
	lower := x[width:]
	for c, g := range in {
		a, b := (*[2]T)(x[2*c:]), (*[2]T)(lower[2*c:])
		if sum := (a[0] + a[1]) + (b[0] + b[1]); sum != sum {
			return c
		}
		i, j := flag(a[1] > a[0]), flag(b[1] > b[0])
		v[2*c+i+(width+j-i)&-flag(b[j&1] > a[i&1])] = g
	}
	return len(in)
}

// Average sets y to the means of the windows of x.
func (p *Pool[T]) Average(y, x []T, s *Scratch) {
	for r, rows := range p.rows {
		if s.Stopped() {
			return
		}
		out := y[r*p.W.Out:][:p.W.Out]
		for c, cols := range p.cols {
			window, divisor := x[rows.First*p.W.In+cols.First:], p.heights[r]*p.widths[c]
			// A float64 holds a sum of float32 values without overflow or drift.
			if unsafe.Sizeof(T(0)) == 4 {
				sum := 0.0
				for i := range rows.Count {
					for _, v := range window[i*p.W.In:][:cols.Count] {
						sum += float64(v)
					}
				}
				out[c] = T(sum / divisor)
				continue
			}
			var sum Wide
			for i := range rows.Count {
				for _, v := range window[i*p.W.In:][:cols.Count] {
					sum = sum.addValue(float64(v))
				}
			}
			out[c] = T(sum.Div(divisor))
		}
	}
}

// Spread is the transpose of Average: it shares each element of y among its window of x.
func (p *Pool[T]) Spread(x, y []T, s *Scratch) {
	if apart(p.H) && apart(p.W) {
		p.spreadApart(x, y)
		return
	}
	allRows, allCols := p.readers()
	for i, rows := range allRows {
		if s.Stopped() {
			return
		}
		for j, cols := range allCols {
			single, double := 0.0, Wide{}
			for r := rows.First; r < rows.First+rows.Count; r++ {
				for c := cols.First; c < cols.First+cols.Count; c++ {
					if share := float64(y[r*p.W.Out+c]) / (p.heights[r] * p.widths[c]); unsafe.Sizeof(T(0)) == 4 {
						single += share
					} else {
						double = double.addValue(share)
					}
				}
			}
			if x[i*p.W.In+j] = T(single); unsafe.Sizeof(T(0)) == 8 {
				x[i*p.W.In+j] = T(double.Div(1))
			}
		}
	}
}

// apart reports whether no two windows share an input.
func apart(w layout.Window) bool { return w.Size > 0 && w.Stride >= w.Size }

func (p *Pool[T]) spreadApart(x, y []T) {
	clear(x)
	for r, rows := range p.rows {
		line := x[rows.First*p.W.In:][:p.W.In]
		for c, cols := range p.cols {
			share := T(float64(y[r*p.W.Out+c]) / (p.heights[r] * p.widths[c]))
			for j := range cols.Count {
				line[cols.First+j] = share
			}
		}
		for i := 1; i < rows.Count; i++ {
			copy(x[(rows.First+i)*p.W.In:], line)
		}
	}
}
