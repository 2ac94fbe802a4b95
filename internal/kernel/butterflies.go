package kernel

import "math"

// Radices are those that Butterflies can have, the best first.
var Radices = [...]int{4, 2, 3, 5, 7, 11, 13}

// Butterflies is one pass of a Fourier transform. It joins each radix neighbouring transforms of span points into one, in place.
type Butterflies struct {
	radix, span int
	roots       []complex128
	twiddles    [][3]float64 // cos, -sin and sin, for all but the first point of all but the first transform
}

// NewButterflies takes one of Radices.
func NewButterflies(radix, span int) Butterflies {
	b := Butterflies{radix, span, make([]complex128, radix), make([][3]float64, 0, (span-1)*(radix-1))}
	for k := range radix {
		b.roots[k] = Root(k, radix)
	}
	for j := 1; j < span; j++ {
		for k := 1; k < radix; k++ {
			w := Root(j*k, radix*span)
			b.twiddles = append(b.twiddles, [3]float64{real(w), -imag(w), imag(w)})
		}
	}
	return b
}

// Root returns exp(-2πik/n), for k from 0 to n. It reduces the angle in integers, so parts of 0, ½ and 1 are exact.
func Root(k, n int) complex128 {
	quarters := (8*int64(k) + int64(n)) / (2 * int64(n))
	rest := 4*int64(k) - quarters*int64(n)
	sin, cos := math.Sincos(math.Pi / 2 * (float64(rest) / float64(n)))
	if 3*max(rest, -rest) == int64(n) {
		sin = math.Copysign(0.5, sin)
	}
	return [...]complex128{complex(cos, -sin), complex(-sin, -cos), complex(-cos, sin), complex(sin, cos)}[quarters%4]
}

// Run takes a whole number of groups of radix·span points.
func (b *Butterflies) Run(x []float64) {
	if !vectorized {
		b.runGo(x)
		return
	}
	kernel := [...]func(x pointer, span, groups int, roots, twiddles pointer){
		2: butterflies2, 3: butterflies3, 4: butterflies4, 5: butterflies5, 7: butterflies7, 11: butterflies11, 13: butterflies13,
	}[b.radix]
	kernel(Pointer(x), b.span, len(x)/(PointSize*b.radix*b.span), Pointer(b.roots), Pointer(b.twiddles))
}

func (b *Butterflies) runGo(x []float64) {
	var in, out [13]complex128
	for stride := PointSize * b.span; len(x) > 0; x = x[stride*b.radix:] {
		for i := range Signals * b.span {
			j := i / Signals
			at := x[i+j*Signals:]
			for k := range b.radix {
				if in[k] = complex(at[k*stride], at[k*stride+Signals]); j > 0 && k > 0 {
					w := &b.twiddles[(j-1)*(b.radix-1)+k-1]
					in[k] *= complex(w[0], w[2])
				}
			}
			b.transform(out[:b.radix], in[:b.radix])
			for k, v := range out[:b.radix] {
				at[k*stride], at[k*stride+Signals] = real(v), imag(v)
			}
		}
	}
}

// transform is one butterfly.
func (b *Butterflies) transform(out, in []complex128) {
	mirror := func(k int, even, odd complex128) {
		odd = complex(imag(odd), -real(odd))
		out[k], out[len(out)-k] = even+odd, even-odd
	}
	switch n := len(in); n {
	case 2:
		out[0], out[1] = in[0]+in[1], in[0]-in[1]
	case 4:
		first, second := in[0]+in[2], in[1]+in[3]
		out[0], out[2] = first+second, first-second
		mirror(1, in[0]-in[2], in[1]-in[3])
	default:
		out[0] = in[0]
		for k := 1; 2*k < n; k++ {
			even, odd := in[0], 0i
			for j := 1; 2*j < n; j++ {
				w, sum, difference := b.roots[n-j*k%n], in[j]+in[n-j], in[j]-in[n-j]
				even += complex(real(w)*real(sum), real(w)*imag(sum))
				odd += complex(imag(w)*real(difference), imag(w)*imag(difference))
			}
			out[0] += in[k] + in[n-k]
			mirror(k, even, odd)
		}
	}
}
