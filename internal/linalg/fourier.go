package linalg

import (
	"math"
	"math/bits"
	"math/cmplx"
	"sync"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/reef-ml/reef/internal/kernel"
)

// RealFFT takes rows of N samples to rows of the real parts of their first N/2+1 coefficients, followed by
// the imaginary ones. The Inverse goes the other way, and does not divide by N.
type RealFFT struct {
	N       int
	Inverse bool
	plans   sync.Pool // of *fourierPlan
}

// transform is the part of fourier.FFT that a chirp has too.
type transform interface {
	Coefficients(dst []complex128, samples []float64) []complex128
	Sequence(dst []float64, coefficients []complex128) []float64
}

type fourierPlan struct {
	transform
	coefficients []complex128
}

// Name implements ir.Computer.
func (*RealFFT) Name() string { return "fft" }

// Work implements ir.Computer.
func (f *RealFFT) Work() float64 { return 16 * float64(bits.Len(uint(f.N))) }

// Compute implements ir.Computer.
func (f *RealFFT) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	samples, spectra, bins := in[0], out, f.N/2+1
	if f.Inverse {
		samples, spectra = out, in[0]
	}
	ranges(len(samples)/f.N, f.Work()*float64(f.N), s, func(first, end int, _ *kernel.Scratch) {
		p, _ := f.plans.Get().(*fourierPlan)
		if p == nil {
			p = &fourierPlan{newTransform(f.N), kernel.Make[complex128](bins)}
		}
		defer f.plans.Put(p)
		for i := first; i < end; i++ {
			re, im := item(spectra, 2*i, bins), item(spectra, 2*i+1, bins)
			if f.Inverse {
				for k := range re {
					p.coefficients[k] = complex(re[k], im[k])
				}
				p.Sequence(item(samples, i, f.N), p.coefficients)
				continue
			}
			for k, c := range p.Coefficients(p.coefficients, item(samples, i, f.N)) {
				re[k], im[k] = real(c), imag(c)
			}
		}
	})
	return nil
}

// newTransform avoids gonum's for a length with a large prime factor, since its time and its error grow with that.
func newTransform(n int) (t transform) {
	const largestFactor = 100
	rest := n
	for factor := 2; factor <= largestFactor; factor++ {
		for rest%factor == 0 {
			rest /= factor
		}
	}
	if rest == 1 {
		kernel.Need(3*8*n, func() { t = fourier.NewFFT(n) })
		return t
	}
	return newChirp(n)
}

// chirp is Bluestein's transform: a convolution, which can be padded to a power of two.
type chirp struct {
	fft            *fourier.CmplxFFT
	phases         []complex128 // exp(-πik²/n)
	filter, buffer []complex128
}

func newChirp(n int) *chirp {
	size := 1 << bits.Len(uint(2*n-2))
	c := &chirp{nil, kernel.Make[complex128](n), kernel.Make[complex128](size), kernel.Make[complex128](size)}
	kernel.Need(6*8*size, func() { c.fft = fourier.NewCmplxFFT(size) })
	for k, square := 0, 0; k < n; k, square = k+1, (square+2*k+1)%(2*n) {
		c.phases[k] = cmplx.Rect(1, -math.Pi*float64(square)/float64(n))
		c.filter[k] = cmplx.Conj(c.phases[k]) / complex(float64(size), 0)
		c.filter[(size-k)%size] = c.filter[k]
	}
	c.fft.Coefficients(c.filter, c.filter)
	return c
}

// of returns the complex transform of the values that at gives.
func (c *chirp) of(at func(k int) complex128) []complex128 {
	clear(c.buffer)
	for k, phase := range c.phases {
		c.buffer[k] = at(k) * phase
	}
	for k, v := range c.fft.Coefficients(c.buffer, c.buffer) {
		c.buffer[k] = v * c.filter[k]
	}
	c.fft.Sequence(c.buffer, c.buffer)
	for k, phase := range c.phases {
		c.buffer[k] *= phase
	}
	return c.buffer[:len(c.phases)]
}

// mirrored returns coefficient k of a real sequence, given those of the first half. One that is its own mirror image is real.
func mirrored(coefficients []complex128, k, n int) complex128 {
	switch {
	case k == 0 || 2*k == n:
		return complex(real(coefficients[k]), 0)
	case 2*k < n:
		return coefficients[k]
	}
	return cmplx.Conj(coefficients[n-k])
}

func (c *chirp) Coefficients(dst []complex128, samples []float64) []complex128 {
	all := c.of(func(k int) complex128 { return complex(samples[k], 0) })
	for k := range dst {
		dst[k] = mirrored(all, k, len(samples))
	}
	return dst
}

func (c *chirp) Sequence(dst []float64, coefficients []complex128) []float64 {
	for k, v := range c.of(func(k int) complex128 { return cmplx.Conj(mirrored(coefficients, k, len(dst))) }) {
		dst[k] = real(v)
	}
	return dst
}
