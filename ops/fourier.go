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
	n := shapeOf(x)[axis]
	parts := unstacked(c.fourier(n, n/2+1, false).spectrum(SwapAxes(Cast(x, storage.Float64), axis, -1)))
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
		given := shapeOf(re)[axis]
		bins := max(n/2+1, given)
		for i, part := range in {
			in[i] = Pad(SwapAxes(part, axis, -1), -1, 0, bins-given, 0)
		}
		return SwapAxes(c.fourier(n, bins, true).signal(in), axis, -1)
	})
}

// fourier is a transform of the last axis, and its transpose. Each is the other's gradient.
type fourier struct {
	call
	there, back *linalg.RealFFT
}

func (c call) fourier(n, bins int, weighted bool) fourier {
	return fourier{c, &linalg.RealFFT{N: n, Bins: bins, Weighted: weighted}, &linalg.RealFFT{N: n, Bins: bins, Weighted: weighted, Transposed: true}}
}

// spectrum stacks the real parts and the imaginary ones.
func (f fourier) spectrum(x node) node {
	shape := append([]int{2}, resized(x, rank(x)-1, f.there.Bins)...)
	return f.onHost(f.there, []node{x}, shape, func(at backward, _ int) node { return f.signal(unstacked(at.Grad)) })
}

func (f fourier) signal(parts []node) node {
	shape := resized(parts[0], rank(parts[0])-1, f.back.N)
	return f.onHost(f.back, parts, shape, func(at backward, i int) node { return unstacked(f.spectrum(at.Grad))[i] })
}

func unstacked(both node) []node {
	parts := Split(both, 0, 1, 1)
	return []node{Squeeze(parts[0], 0), Squeeze(parts[1], 0)}
}
