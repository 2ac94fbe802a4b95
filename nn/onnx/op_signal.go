package onnx

import (
	"math"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{
		"DFT": dftOp, "STFT": stftOp, "MelWeightMatrix": melWeightsOp,
		"HannWindow": cosineWindow(0.5, -0.5), "HammingWindow": cosineWindow(25.0/46, -21.0/46), "BlackmanWindow": cosineWindow(0.42, -0.5, 0.08),
	})
}

// cosineWindow makes the window that has the given share of each harmonic.
func cosineWindow(shares ...float64) func(*call) node {
	return func(c *call) node {
		n := c.knownInt(0, 0)
		period := float64(n)
		if c.int("periodic", 1) == 0 {
			period--
		}
		i, sum := ops.Arange(c.g, storage.Float64, n), ops.Zeros(c.g, storage.Float64)
		for k, share := range shares {
			sum = ops.Add(sum, ops.Mul(ops.Cos(ops.Mul(i, 2*math.Pi*float64(k)/period)), share))
		}
		return ops.Cast(sum, c.dataType("output_datatype", storage.Float32))
	}
}

func melWeightsOp(c *call) node {
	bands, length, rate := c.knownInt(0, 0), c.knownInt(1, 0), c.knownInt(2, 0)
	c.require(min(bands, length, rate) > 0, "its numbers of bins and samples, and its rate, must be positive")
	low, high := math.Log1p(c.knownFloat(3, 0)/700), math.Log1p(c.knownFloat(4, 0)/700)
	hertz := ops.Mul(ops.Expm1(ops.Add(ops.Mul(ops.Arange(c.g, storage.Float64, bands+2), (high-low)/float64(bands+2)), low)), 700)
	edges := ops.Floor(ops.Div(ops.Mul(hertz, length+1), rate))
	left, centre, right := ops.Slice(edges, 0, 0, -2), ops.Slice(edges, 0, 1, -1), ops.Slice(edges, 0, 2, bands+2)
	bin := ops.Cast(c.steps(length/2+1, 1, 0, 2), storage.Float64)
	ramp := func(distance, width node) node { return ops.Sub(1, ops.Div(distance, ops.Maximum(width, 1))) }
	weights := ops.Minimum(ramp(ops.Sub(centre, bin), ops.Sub(centre, left)), ramp(ops.Sub(bin, centre), ops.Sub(right, centre)))
	return ops.Cast(ops.ReLU(weights), c.dataType("output_datatype", storage.Float32))
}

// complexes are Float64 numbers by their parts.
type complexes struct{ re, im node }

func (z complexes) each(f func(node) node) complexes { return complexes{f(z.re), f(z.im)} }

func (z complexes) times(w complexes, product func(a, b node) node) complexes {
	return complexes{ops.Sub(product(z.re, w.re), product(z.im, w.im)), ops.Add(product(z.re, w.im), product(z.im, w.re))}
}

// complexesOf takes real numbers or pairs from the last axis of x.
func (c *call) complexesOf(x node) complexes {
	c.require(rank(x) >= 2 && (size(x, -1) == 1 || size(x, -1) == 2), "the last axis of its signal must have a size of 1 or 2")
	x = padOrCrop(ops.Cast(x, storage.Float64), rank(x)-1, 0, 2-size(x, -1), 0)
	return complexes{ops.Squeeze(ops.Slice(x, -1, 0, 1), -1), ops.Squeeze(ops.Slice(x, -1, 1, 2), -1)}
}

// A transform of up to shortTransform elements is one product of matrices. So is one whose length is prime, up to longestPrime.
const shortTransform, longestPrime = 64, 1 << 12

// fourier transforms the last axis. sign is that of the exponent.
func (c *call) fourier(z complexes, sign float64) complexes {
	shape, n := z.re.Shape(), size(z.re, -1)
	roots := func(rows, columns int) complexes {
		turns := ops.Mod(ops.Mul(c.steps(rows, 1, 0, 2), c.steps(columns, 1, 1, 2)), n)
		angles := ops.Mul(ops.Cast(turns, storage.Float64), sign*2*math.Pi/float64(n))
		return complexes{ops.Cos(angles), ops.Sin(angles)}
	}
	a := int(math.Sqrt(float64(n)))
	for n%a != 0 {
		a--
	}
	if n <= shortTransform || a == 1 {
		c.require(n <= longestPrime, "a length with the prime factor %d is not supported; the limit is %d", n, longestPrime)
		return z.times(roots(n, n), ops.MatMul)
	}
	// As a matrix, the signal is transformed by columns and then by rows.
	swap := func(x node) node { return ops.SwapAxes(x, 1, 2) }
	z = z.each(func(x node) node { return swap(ops.Reshape(x, count(shape)/n, a, n/a)) })
	z = c.fourier(c.fourier(z, sign).times(roots(n/a, a), ops.Mul).each(swap), sign)
	return z.each(func(x node) node { return ops.Reshape(swap(x), shape...) })
}

func dftOp(c *call) node {
	x, axis := c.in(0), c.int("axis", 1)
	if c.opset >= 20 {
		axis = c.knownInt(2, -2)
	}
	axis = c.axis(axis, rank(x))
	n, last, isInverse, isHalf := size(x, axis), rank(x)-2, c.flag("inverse"), c.flag("onesided")
	if isInverse && isHalf {
		n = 2 * (n - 1)
	}
	n = c.knownInt(1, n)
	c.require(n > 0 && axis <= last, "it cannot transform axis %d to a length of %d", axis, n)
	resized := func(n int) func(node) node {
		return func(x node) node { return padOrCrop(x, last, 0, n-size(x, last), 0) }
	}
	swap := func(x node) node { return ops.SwapAxes(x, axis, last) }
	z := c.complexesOf(x).each(swap).each(resized(n))
	switch {
	case isInverse && isHalf: // each bin counts for its mirror image too, if it has one
		twice := c.steps(n, 2, 0, 1)
		shares := ops.Sub(ops.Add(ops.Sign(ops.Sub(n, twice)), 1), ops.Cast(ops.Equal(twice, 0), storage.Int64))
		z = c.fourier(z.each(func(x node) node { return ops.Mul(x, ops.Cast(shares, storage.Float64)) }), 1)
		return ops.Cast(ops.Unsqueeze(swap(ops.Div(z.re, n)), -1), x.DataType())
	case isInverse:
		z = c.fourier(z, 1).each(func(x node) node { return ops.Div(x, n) })
	case isHalf:
		z = c.fourier(z, -1).each(resized(n/2 + 1))
	default:
		z = c.fourier(z, -1)
	}
	return ops.Cast(ops.Stack(-1, swap(z.re), swap(z.im)), x.DataType())
}

func stftOp(c *call) node {
	x, hop := c.in(0), c.knownInt(1, 0)
	if rank(x) == 2 {
		x = ops.Unsqueeze(x, 2)
	}
	n, window := size(x, 1), ops.Ones(c.g, storage.Float64)
	if c.has(2) {
		n, window = size(c.in(2), 0), ops.Cast(c.in(2), storage.Float64)
	}
	n = c.knownInt(3, n)
	c.require(hop > 0 && n > 0 && n <= size(x, 1), "frames of %d at steps of %d do not suit a signal of %d", n, hop, size(x, 1))
	frames := ops.Add(c.steps((size(x, 1)-n)/hop+1, hop, 0, 2), c.steps(n, 1, 1, 2))
	z := c.fourier(c.complexesOf(x).each(func(x node) node { return ops.Mul(ops.IndexSelect(x, 1, frames), window) }), -1)
	if c.int("onesided", 1) != 0 {
		z = z.each(func(x node) node { return ops.Slice(x, 2, 0, n/2+1) })
	}
	return ops.Cast(ops.Stack(-1, z.re, z.im), x.DataType())
}
