package kernel

import "math/cmplx"

// A point of a Fourier transform has the real parts of so many signals, and then their imaginary parts.
const (
	Signals   = 4
	PointSize = 2 * Signals
)

// Points is the memory of a transform. Its methods take lists of places in it, which they do not
// check. A place begins Lanes neighbouring signals, which are either all those of a point, or one.
type Points struct {
	Data  []float64
	Lanes int
}

// At returns one number.
func (p Points) At(place int) complex128 { return complex(p.Data[place], p.Data[place+Signals]) }

// Set sets one number.
func (p Points) Set(place int, z complex128) {
	p.Data[place+Signals], p.Data[place] = imag(z), real(z)
}

// Deal puts each column of up to Lanes rows at its place, times a factor.
func (p Points) Deal(places []int, rows Dense, factor float64) {
	done := 0
	if places = places[:rows.Cols]; rows.Rows == Signals {
		if done = rows.vectorCols(); done > 0 {
			dealF64(Pointer(p.Data), Pointer(places), Pointer(rows.Data), 8*rows.Stride, done, factor)
		}
	}
	for i := 0; i < rows.Rows && done < rows.Cols; i++ {
		row, to := rows.Data[i*rows.Stride+done:][:rows.Cols-done], p.Data[i:]
		for j, place := range places[done:] {
			to[place] = factor * row[j]
		}
	}
}

// Collect is the reverse of Deal. It leaves no -0.
func (p Points) Collect(places []int, rows Dense) {
	done := 0
	if places = places[:rows.Cols]; rows.Rows == Signals {
		if done = rows.vectorCols(); done > 0 {
			collectF64(Pointer(p.Data), Pointer(places), Pointer(rows.Data), 8*rows.Stride, done)
		}
	}
	for i := 0; i < rows.Rows && done < rows.Cols; i++ {
		row, from := rows.Data[i*rows.Stride+done:][:rows.Cols-done], p.Data[i:]
		for j, place := range places[done:] {
			row[j] = from[place] + 0
		}
	}
}

// Multiply sets some numbers to others, each times a factor.
func (p Points) Multiply(to []int, src Points, from []int, factors []complex128) {
	if to, from = to[:len(factors)], from[:len(factors)]; vectorized && p.Lanes == Signals {
		multiplyF64(Pointer(p.Data), Pointer(to), Pointer(src.Data), Pointer(from), Pointer(factors), len(factors))
		return
	}
	for i := range p.Lanes {
		for k, factor := range factors {
			p.Set(to[k]+i, factor*src.At(from[k]+i))
		}
	}
}

// Untangle takes pairs a and b, from both ends of a list inwards. With s and d the sum
// and the difference of a and b's conjugate, it leaves s + twist·d and the conjugate of s - twist·d.
func (p Points) Untangle(places []int, twists []complex128) {
	if len(twists) == 0 {
		return
	}
	last := len(places) - 1
	if _ = places[len(twists)-1]; vectorized && p.Lanes == Signals {
		untangleF64(Pointer(p.Data), Pointer(places), Pointer(places[last:]), Pointer(twists), len(twists))
		return
	}
	for i := range p.Lanes {
		for k, twist := range twists {
			up, down := places[k]+i, places[last-k]+i
			a, b := p.At(up), cmplx.Conj(p.At(down))
			odd := twist * (a - b)
			p.Set(down, cmplx.Conj(a+b-odd))
			p.Set(up, a+b+odd)
		}
	}
}
