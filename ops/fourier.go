package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/linalg"
	"github.com/reef-ml/reef/storage"
)

// RFFT returns the real and imaginary parts of the discrete Fourier transform of x along an axis. Of n
// samples it gives the n/2+1 frequencies from zero up, unscaled, as NumPy does. Any n takes a time of about n·log n.
//
// It computes in Float64 whatever the type, and on the host whatever the device.
func RFFT(x *graph.Node, axis int) (re, im *graph.Node) {
	c := begin("RFFT", x).floats()
	if axis = c.axis(axis); shapeOf(x)[axis] == 0 {
		c.fail("axis %d is empty", axis)
	}
	bins := shapeOf(x)[axis]/2 + 1
	parts := Split(c.spectrum(SwapAxes(Cast(x, storage.Float64), axis, -1)), -1, bins, bins)
	return c.narrowed(SwapAxes(parts[0], axis, -1)), c.narrowed(SwapAxes(parts[1], axis, -1))
}

// IRFFT is the inverse of [RFFT], and returns n samples along the axis. As in NumPy, it cuts the
// frequencies to n/2+1 or pads them with zeros, and ignores the imaginary parts that a real signal cannot have.
func IRFFT(re, im *graph.Node, axis, n int) *graph.Node {
	c := begin("IRFFT", re, im).floats()
	c.alike("the real part", c.in[:1], "the imaginary one", c.in[1:])
	if axis = c.axis(axis); n < 1 {
		c.fail("there must be at least one sample, not %d", n)
	}
	return c.inFloat64(func(in []node) node {
		bins := n/2 + 1
		for i, part := range in {
			in[i] = Pad(Slice(SwapAxes(part, axis, -1), -1, 0, bins), -1, 0, max(bins-shapeOf(part)[axis], 0), 0)
		}
		return SwapAxes(Div(c.signal(Concat(-1, in...), n), n), axis, -1)
	})
}

// spectrum transforms the last axis, and returns the real parts followed by the imaginary ones.
func (c call) spectrum(x node) node {
	n := shapeOf(x)[rank(x)-1]
	return c.onHost(&linalg.RealFFT{N: n}, []node{x}, resized(x, rank(x)-1, 2*(n/2+1)), func(at backward, _ int) node {
		return c.signal(Div(at.Grad, multiplicities(at.Grad.Graph(), n)), n)
	})
}

// signal is n times the inverse of spectrum.
func (c call) signal(spectrum node, n int) node {
	return c.onHost(&linalg.RealFFT{N: n, Inverse: true}, []node{spectrum}, resized(spectrum, rank(spectrum)-1, n), func(at backward, _ int) node {
		return Mul(c.spectrum(at.Grad), multiplicities(at.Grad.Graph(), n))
	})
}

// multiplicities says how many of all n frequencies each element of a spectrum stands for: itself, and perhaps its mirror image.
func multiplicities(g *graph.Graph, n int) node {
	k := Arange(g, storage.Int64, n/2+1)
	counts := Where(Or(Equal(k, 0), Equal(Mul(k, 2), n)), Ones(g, storage.Float64), 2)
	return Concat(0, counts, counts)
}
