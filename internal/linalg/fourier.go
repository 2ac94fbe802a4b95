package linalg

import (
	"math/bits"
	"math/cmplx"
	"sync"

	"github.com/reef-ml/reef/internal/kernel"
)

// RealFFT takes rows of N samples to rows of Bins coefficients: the real parts of all rows, and then the imaginary ones.
// Those after the first N/2+1 are zero, and Bins is no less. Transposed, it takes the two parts as two arguments.
type RealFFT struct {
	N, Bins int
	// Weighted multiplies each coefficient by its share of all N frequencies. The transpose of that is the inverse transform.
	Weighted, Transposed bool

	plans sync.Pool // of *realPlan
}

// Name implements ir.Computer.
func (*RealFFT) Name() string { return "fft" }

// Work implements ir.Computer.
func (f *RealFFT) Work() float64 { return 2 * float64(bits.Len(uint(f.N))) }

// Compute implements ir.Computer.
func (f *RealFFT) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	samples, re, im := in[0], out[:len(out)/2], out[len(out)/2:]
	if f.Transposed {
		samples, re, im = out, in[0], in[1]
	}
	p, _ := f.plans.Get().(*realPlan)
	if p == nil {
		p = newRealPlan(f, s)
	}
	defer f.plans.Put(p)
	rows := len(samples) / f.N
	ranges((rows+p.signals-1)/p.signals, f.Work()*float64(f.N*p.signals), s, func(first, end int, s *kernel.Scratch) {
		memory := floatsOf(s, p.size)
		each := func(top int, do func(r row, first, end int), count int) {
			for i := top; i < min(top+p.signals, rows); i++ {
				r := row{item(samples, i, f.N), item(re, i, f.Bins), item(im, i, f.Bins), memory[i-top:]}
				if p.signals > 1 {
					do(r, 0, count)
				} else {
					inPieces(count, s, func(first, end int) { do(r, first, end) })
				}
			}
		}
		for top := first * p.signals; top < end*p.signals; top += p.signals {
			if f.Transposed {
				each(top, p.readSpectrum, len(p.places)/2+1)
				p.run(memory, s)
				each(top, p.writeSamples, len(p.places))
			} else {
				each(top, p.readSamples, len(p.places))
				p.run(memory, s)
				each(top, p.writeSpectrum, len(p.places)/2+1)
			}
		}
	})
	return nil
}

// realPlan makes a real transform from a complex one. Of an even length, that takes each two samples as one number.
type realPlan struct {
	*transform
	twists []complex128 // -i·exp(-2πik/N), or nil for an odd length
	// A coefficient that is its own mirror image has a weight of its own.
	weight, edgeWeight float64
}

// row is one signal, with its lane of the transform's memory.
type row struct {
	samples, re, im []float64
	lane
}

func newRealPlan(f *RealFFT, s *kernel.Scratch) *realPlan {
	p := &realPlan{weight: 1, edgeWeight: 1}
	if f.Weighted {
		p.weight, p.edgeWeight = 2/float64(f.N), 1/float64(f.N)
	}
	if f.N%2 == 1 {
		p.transform = newTransform(f.N, s)
		return p
	}
	p.transform, p.twists = newTransform(f.N/2, s), kernel.Make[complex128](f.N/4+1)
	for k := range p.twists {
		p.twists[k] = -1i * kernel.Root(k, f.N)
	}
	return p
}

// untangle takes two coefficients that mirror each other in the complex transform to those of the real one.
// It also takes the conjugates of the latter back to the conjugates of the former.
func untangle(a, b, twist complex128) (complex128, complex128) {
	even, odd := a+cmplx.Conj(b), twist*(a-cmplx.Conj(b))
	return even + odd, cmplx.Conj(even - odd)
}

func scaled(z complex128, factor float64) complex128 { return complex(factor*real(z), factor*imag(z)) }

func (p *realPlan) readSamples(r row, first, end int) {
	if p.twists == nil {
		for j := first; j < end; j++ {
			r.set(p.places[j], complex(r.samples[j], 0))
		}
		return
	}
	x := r.samples[2*first:]
	for j, place := range p.places[first:end] {
		r.set(place, complex(x[2*j], x[2*j+1]))
	}
}

func (p *realPlan) writeSpectrum(r row, first, end int) {
	n, results, weight := len(p.results), p.results, p.weight
	re, im, x := r.re, r.im[:len(r.re)], r.lane
	if first == 0 {
		clear(re[len(r.samples)/2+1:])
		clear(im[len(r.samples)/2+1:])
		sum := scaled(x.at(results[0]), p.edgeWeight)
		if first, re[0], im[0] = 1, real(sum), 0; p.twists != nil {
			re[0], re[n], im[n] = real(sum)+imag(sum), real(sum)-imag(sum), 0
		}
	}
	if p.twists == nil {
		for k := first; k < end; k++ {
			z := scaled(x.at(results[k]), weight)
			re[k], im[k] = real(z), imag(z)
		}
		return
	}
	weight /= 2
	for k, twists := first, p.twists[:end]; k < len(twists); k++ {
		a, b := untangle(scaled(x.at(results[k]), weight), scaled(x.at(results[n-k]), weight), twists[k])
		re[n-k], im[n-k], re[k], im[k] = real(b), imag(b)+0, real(a), imag(a)+0 // not -0
	}
}

// readSpectrum takes the conjugates, as does writeSamples, which turns the transform into its transpose.
func (p *realPlan) readSpectrum(r row, first, end int) {
	n, places, weight := len(p.places), p.places, p.weight/2
	re, im, x := r.re, r.im[:len(r.re)], r.lane
	if first == 0 {
		mean := p.edgeWeight * re[0]
		if first = 1; p.twists == nil {
			x.set(places[0], complex(mean, 0))
		} else {
			x.set(places[0], complex(mean+p.edgeWeight*re[n], p.edgeWeight*re[n]-mean))
		}
	}
	if p.twists == nil {
		for k := first; k < end; k++ {
			x.set(places[k], complex(weight*re[k], -weight*im[k]))
			x.set(places[n-k], complex(weight*re[k], weight*im[k]))
		}
		return
	}
	for k, twists := first, p.twists[:end]; k < len(twists); k++ {
		a, b := untangle(complex(weight*re[k], -weight*im[k]), complex(weight*re[n-k], -weight*im[n-k]), twists[k])
		x.set(places[n-k], b)
		x.set(places[k], a)
	}
}

func (p *realPlan) writeSamples(r row, first, end int) {
	if p.twists == nil {
		for j := first; j < end; j++ {
			r.samples[j] = real(r.at(p.results[j]))
		}
		return
	}
	x := r.samples[2*first:]
	for j, place := range p.results[first:end] {
		z := r.at(place)
		x[2*j], x[2*j+1] = real(z), 0-imag(z)
	}
}
