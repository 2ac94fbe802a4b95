package linalg

import (
	"math/bits"
	"math/cmplx"
	"sync"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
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
		if p = newRealPlan(f, s); s.Stopped() {
			return nil // and the plan may be incomplete
		}
	}
	defer f.plans.Put(p)
	rows := len(samples) / f.N
	ranges(layout.CeilDiv(rows, p.signals), f.Work()*float64(f.N*p.signals), s, func(first, end int, s *kernel.Scratch) {
		x := kernel.Points{Data: floatsOf(s, p.size), Lanes: p.signals}
		for top := first * p.signals; top < end*p.signals; top += p.signals {
			some := func(all []float64, cols int) matrix {
				return matrixAt(all[top*cols:], 0, min(p.signals, rows-top), cols)
			}
			if p.twists == nil {
				clear(x.Data)
			}
			if f.Transposed {
				p.backward(x, some(samples, f.N), some(re, f.Bins), some(im, f.Bins), s)
			} else {
				p.forward(x, some(samples, f.N), some(re, f.Bins), some(im, f.Bins), s)
			}
		}
	})
	return nil
}

// realPlan makes a real transform from a complex one. Of an even length, that takes each two samples as one number.
type realPlan struct {
	*transform
	samples, bins []int        // their places, but for that of frequency N/2
	twists        []complex128 // nil for an odd length
	// All is multiplied by factor on the way in. A coefficient that is its own mirror image is also multiplied by edge.
	factor, edge float64
}

func newRealPlan(f *RealFFT, s *kernel.Scratch) *realPlan {
	p, joined := &realPlan{samples: kernel.Make[int](f.N), factor: 1, edge: 1}, 2-f.N%2
	if f.Weighted {
		p.factor, p.edge = 2/float64(f.N), 0.5
	}
	n := f.N / joined
	p.transform, p.factor, p.edge = newTransform(n, s), p.factor/float64(joined), p.edge*float64(joined)
	if p.bins = p.results[:(f.N+1)/2]; f.Transposed {
		p.bins = p.places[:len(p.bins)]
	}
	for i := range p.samples {
		place := p.places[i/joined]
		if f.Transposed { // whose results are those of the transform in reverse order
			place = p.results[(n-i/joined)%n]
		}
		p.samples[i] = place + i%joined*kernel.Signals
	}
	if joined == 2 {
		p.twists = kernel.Make[complex128](n/2 + 1)
	}
	for k := range p.twists {
		if p.twists[k] = -1i * kernel.Root(k, f.N); f.Transposed {
			p.twists[k] = cmplx.Conj(p.twists[k])
		}
	}
	return p
}

// untangle turns the coefficients of the complex transform into those of the real one, or back. It leaves out the first.
func (p *realPlan) untangle(x kernel.Points, s *kernel.Scratch) {
	inPieces(len(p.twists)-1, s, func(first, end int) {
		x.Untangle(p.bins[first+1:len(p.bins)-first], p.twists[first+1:end+1])
	})
}

func imaginary(x kernel.Points) kernel.Points {
	return kernel.Points{Data: x.Data[kernel.Signals:], Lanes: x.Lanes}
}

func (m matrix) columns(left, right int) kernel.Dense {
	return kernel.Dense{Data: m.data[left:], Rows: m.rows, Cols: right - left, Stride: m.down}
}

func (p *realPlan) forward(x kernel.Points, samples, re, im matrix, s *kernel.Scratch) {
	inPieces(samples.cols, s, func(first, end int) { x.Deal(p.samples[first:], samples.columns(first, end), p.factor) })
	p.run(x, s)
	p.untangle(x, s)
	inPieces(len(p.bins), s, func(first, end int) {
		x.Collect(p.bins[first:], re.columns(first, end))
		imaginary(x).Collect(p.bins[first:], im.columns(first, end))
	})
	for i := range samples.rows {
		re, im := re.row(i), im.row(i)
		clear(re[len(p.bins):])
		clear(im[len(p.bins):])
		if p.twists != nil {
			re[0], re[len(p.bins)] = re[0]+im[0], p.edge*(re[0]-im[0])
		}
		re[0], im[0] = p.edge*re[0], 0
	}
}

// backward of an odd length is the real part of a sum over half of the frequencies.
func (p *realPlan) backward(x kernel.Points, samples, re, im matrix, s *kernel.Scratch) {
	inPieces(len(p.bins), s, func(first, end int) {
		x.Deal(p.bins[first:], re.columns(first, end), p.factor)
		imaginary(x).Deal(p.bins[first:], im.columns(first, end), p.factor)
	})
	for i := range samples.rows {
		lowest := p.factor * p.edge * re.at(i, 0)
		if x.Set(p.bins[0]+i, complex(lowest, 0)); p.twists != nil {
			highest := p.factor * p.edge * re.at(i, len(p.bins))
			x.Set(p.bins[0]+i, complex(lowest+highest, lowest-highest))
		}
	}
	p.untangle(x, s)
	p.run(x, s)
	inPieces(samples.cols, s, func(first, end int) { x.Collect(p.samples[first:], samples.columns(first, end)) })
}
