package conformance

import (
	"fmt"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["large convolutions"] = largeConvolutions
	suites["random convolutions"] = randomConvolutions
	suites["infinite weights"] = infiniteWeights
	suites["large pools"] = largePools
	suites["hard pools"] = hardPools
	suites["mixed convolution and attention"] = mixedHeavyOps
}

// slide is one axis of a window's geometry.
type slide struct{ in, size, stride, padding, dilation int }

func (s slide) out() int { return (s.in+2*s.padding-s.dilation*(s.size-1)-1)/s.stride + 1 }

// eachTap calls f with the positions in the input, the window and the output of each tap that reads no padding.
func eachTap(h, w slide, f func(in, tap, out int)) {
	width := w.out()
	for out := range h.out() * width {
		for tap := range h.size * w.size {
			i := out/width*h.stride + tap/w.size*h.dilation - h.padding
			j := out%width*w.stride + tap%w.size*w.dilation - w.padding
			if i >= 0 && i < h.in && j >= 0 && j < w.in {
				f(i*w.in+j, tap, out)
			}
		}
	}
}

func zeroArray(shape ...int) array { return array{shape, make([]float64, layout.Count(shape))} }

// convCase has its channels per group.
type convCase struct {
	batch, groups, in, out int
	h, w                   slide
}

// reference returns the convolution and its two gradients, given the gradient g of the result.
func (c convCase) reference(x, w, g array) []array {
	y, dx, dw := zeroArray(g.shape...), zeroArray(x.shape...), zeroArray(w.shape...)
	inputs, taps, outputs := c.h.in*c.w.in, c.h.size*c.w.size, c.h.out()*c.w.out()
	eachTap(c.h, c.w, func(in, tap, out int) {
		for group := range c.batch * c.groups {
			for o := range c.out {
				for i := range c.in {
					ix, iw, iy := (group*c.in+i)*inputs+in, ((group%c.groups*c.out+o)*c.in+i)*taps+tap, (group*c.out+o)*outputs+out
					y.data[iy] += x.data[ix] * w.data[iw]
					dx.data[ix] += g.data[iy] * w.data[iw]
					dw.data[iw] += g.data[iy] * x.data[ix]
				}
			}
		}
	})
	return []array{y, dx, dw}
}

// check uses small integers, whose sums are exact in any order.
func (c convCase) check(d device, types ...storage.DataType) {
	rng := seeded(fmt.Sprint(c))
	x := ints(-3, 3, c.batch, c.groups*c.in, c.h.in, c.w.in).draw(rng)
	w := ints(-3, 3, c.groups*c.out, c.in, c.h.size, c.w.size).draw(rng)
	g := ints(-3, 3, c.batch, c.groups*c.out, c.h.out(), c.w.out()).draw(rng)
	want := c.reference(x, w, g)
	for _, dt := range types {
		got := d.eval(func(_ *graph.Graph, in []node) []node {
			y := ops.Conv2D(in[0], in[1], ops.Groups(c.groups),
				ops.Stride(c.h.stride, c.w.stride), ops.Padding(c.h.padding, c.w.padding), ops.Dilation(c.h.dilation, c.w.dilation))
			return append([]node{y}, graph.VJP(y, in[2], in[0], in[1])...)
		}, d.tensor(dt, x), d.tensor(dt, w), d.tensor(dt, g))
		for i, part := range []string{"value", "input gradient", "weight gradient"} {
			d.equal(fmt.Sprint(dt, " ", part), got[i], d.rounded(dt, want[i]))
		}
	}
}

func largeConvolutions(d device) {
	flat := slide{1, 1, 1, 0, 1}
	for name, c := range map[string]convCase{
		"tiles across images":  {7, 1, 5, 19, slide{14, 3, 1, 1, 1}, slide{13, 3, 1, 1, 1}},
		"tiles within images":  {2, 2, 3, 7, slide{37, 5, 1, 4, 2}, slide{29, 5, 1, 4, 2}},
		"many channels":        {3, 1, 75, 133, slide{4, 3, 1, 1, 1}, slide{5, 3, 1, 1, 1}},
		"many strided filters": {2, 2, 11, 129, slide{9, 3, 2, 3, 2}, slide{11, 2, 3, 1, 1}},
		"many pixels":          {9, 1, 1, 70, slide{45, 1, 1, 0, 1}, slide{47, 2, 1, 0, 1}},
		"pointwise":            {5, 1, 333, 17, slide{9, 1, 1, 0, 1}, slide{7, 1, 1, 0, 1}},
		"strided":              {3, 2, 9, 11, slide{31, 4, 2, 1, 1}, slide{34, 3, 3, 2, 2}},
		"strided and dilated":  {2, 1, 6, 5, slide{23, 3, 4, 3, 2}, slide{40, 5, 6, 0, 4}},
		"stride past the size": {4, 1, 5, 6, slide{2, 3, 5, 4, 1}, slide{50, 2, 7, 0, 1}},
		"depthwise":            {11, 6, 1, 2, slide{33, 3, 1, 1, 1}, slide{35, 3, 1, 1, 1}},
		"long sums":            {11, 2, 3, 4, slide{33, 3, 1, 1, 1}, slide{35, 3, 1, 1, 1}},
		"strided depthwise":    {3, 5, 1, 1, slide{33, 5, 2, 2, 1}, slide{30, 3, 2, 1, 1}},
		"few deep filters":     {1, 1, 90, 2, slide{6, 3, 1, 0, 1}, slide{7, 3, 1, 0, 1}},
		"squares":              {3, 1, 48, 80, slide{13, 3, 1, 1, 1}, slide{18, 3, 1, 1, 1}},
		"unpadded squares":     {2, 1, 16, 32, slide{9, 3, 1, 0, 1}, slide{47, 3, 1, 3, 1}},
		"deep squares":         {2, 1, 176, 144, slide{7, 3, 1, 1, 1}, slide{8, 3, 1, 1, 1}},
		"wide depthwise":       {2, 83, 1, 1, slide{12, 3, 2, 1, 1}, slide{15, 7, 1, 3, 1}},
		"whole vectors":        {2, 2, 32, 16, slide{10, 3, 2, 1, 1}, slide{9, 3, 1, 2, 2}},
		"long kernel":          {2, 1, 2, 3, flat, slide{900, 701, 1, 30, 1}},
	} {
		d.run(name, func(d device) { c.check(d, floatTypes...) })
	}
}

// randomConvolutions holds small convolutions of every kind of geometry against the reference.
func randomConvolutions(d device) {
	rng := seeded("windows")
	axis := func() slide {
		s := slide{size: 1 + rng.IntN(4), stride: 1 + rng.IntN(4), padding: rng.IntN(5), dilation: 1 + rng.IntN(3)}
		if rng.IntN(2) == 0 {
			s.stride, s.padding = 1, (s.size-1)*s.dilation/2
		}
		s.in = max(s.dilation*(s.size-1)+1-2*s.padding, 1) + rng.IntN(1+rng.IntN(24))
		return s
	}
	for range 60 {
		c := convCase{1 + rng.IntN(5), 1 + rng.IntN(2), 1 + rng.IntN(7), 1 + rng.IntN(7), axis(), axis()}
		d.run(fmt.Sprint(c), func(d device) { c.check(d, storage.Float32) })
	}
}

// poolReference returns the maxima and the means, each followed by its gradient, given the gradient g of the result.
func poolReference(h, w slide, x, g array) []array {
	top, topGrad, mean, meanGrad := zeroArray(g.shape...), zeroArray(x.shape...), zeroArray(g.shape...), zeroArray(x.shape...)
	inputs, outputs, taps := h.in*w.in, h.out()*w.out(), float64(h.size*w.size)
	for plane := range x.shape[0] {
		peaks := map[int]int{}
		eachTap(h, w, func(in, _, out int) {
			in, out = plane*inputs+in, plane*outputs+out
			if old, ok := peaks[out]; !ok || !math.IsNaN(x.data[old]) && !(x.data[in] <= x.data[old]) {
				peaks[out] = in
			}
			mean.data[out] += x.data[in] / taps
			meanGrad.data[in] += g.data[out] / taps
		})
		for out, in := range peaks {
			top.data[out] = x.data[in]
			topGrad.data[in] += g.data[out]
		}
	}
	return []array{top, topGrad, mean, meanGrad}
}

// largePools has many ties, and some infinities and NaN.
func largePools(d device) {
	for name, axes := range map[string][2]slide{
		"squares of four": {{29, 2, 2, 0, 1}, {71, 2, 2, 0, 1}},
		"overlapping":     {{30, 3, 2, 1, 1}, {41, 3, 2, 1, 1}},
		"wide":            {{3, 2, 1, 0, 1}, {500, 150, 70, 20, 1}},
	} {
		d.run(name, func(d device) {
			h, w, rng := axes[0], axes[1], seeded(name)
			x, g := ints(-9, 9, 37, h.in, w.in).draw(rng), ints(-3, 3, 37, h.out(), w.out()).draw(rng)
			for range 40 {
				at, odd := rng.IntN(len(x.data)-1), []float64{math.NaN(), math.Inf(1), math.Inf(-1)}
				x.data[at], x.data[at+1] = odd[rng.IntN(3)], odd[rng.IntN(3)]
			}
			want := poolReference(h, w, x, g)
			for _, dt := range floatTypes {
				got := d.eval(func(_ *graph.Graph, in []node) []node {
					opts := []window{ops.KernelWidth(w.size), ops.Stride(h.stride, w.stride), ops.Padding(h.padding, w.padding)}
					top, mean := ops.MaxPool2D(in[0], h.size, opts...), ops.AvgPool2D(in[0], h.size, opts...)
					return []node{top, graph.VJP(top, in[1], in[0])[0], mean, graph.VJP(mean, in[1], in[0])[0]}
				}, d.tensor(dt, x), d.tensor(dt, g))
				d.equal(fmt.Sprint(dt, " maxima"), got[0], want[0])
				d.equal(fmt.Sprint(dt, " gradient of the maxima"), got[1], want[1])
				d.near(fmt.Sprint(dt, " means"), got[2], want[2], epsilon[dt], 9*min(tolerance[dt], 1e-6))
				d.near(fmt.Sprint(dt, " gradient of the means"), got[3], want[3], epsilon[dt], 3*min(tolerance[dt], 1e-6))
			}
		})
	}
}

func hardPools(d device) {
	filled := func(v float64, shape ...int) array {
		a := zeroArray(shape...)
		for i := range a.data {
			a.data[i] = v
		}
		return a
	}
	const long = 1_000_001
	for dt, huge := range map[storage.DataType]float64{storage.Float64: 1.7e308, storage.Float32: 3e38, storage.Float16: 60000, storage.BFloat16: 3e38} {
		got := d.eval(func(_ *graph.Graph, in []node) []node {
			return []node{ops.AvgPool2D(in[0], 3), ops.AdaptiveAvgPool2D(in[0], 2, 2), ops.AdaptiveAvgPool1D(in[1], 2)}
		}, d.tensor(dt, filled(huge, 3, 3)), d.tensor(dt, filled(0.1, long)))
		for i, want := range []array{filled(huge, 1, 1), filled(huge, 2, 2), filled(0.1, 2)} {
			d.near(fmt.Sprint(dt, " mean ", i), got[i], d.rounded(dt, want), min(4*epsilon[dt], 1e-6), 0)
		}
	}

	low := math.Inf(-1)
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		all, none := ops.MaxPool2D(in[0], 2), ops.MaxPool1D(in[0], 2, ops.Padding(1), ops.Dilation(3))
		return []node{all, graph.Grad(all, in[0])[0], none, graph.Grad(ops.Sum(none), in[0])[0]}
	}, d.tensor(storage.Float32, filled(low, 2, 2)))
	d.equal("the maximum of -Inf", got[0], filled(low, 1, 1))
	d.equal("its gradient", got[1], vector(1, 0, 0, 0).shaped(2, 2))
	d.equal("the maximum of padding", got[2], filled(low, 2, 1))
	d.equal("its gradient", got[3], zeroArray(2, 2))
}

// mixedHeavyOps has operands with a bit that BFloat16 lacks.
func mixedHeavyOps(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		x := in[0]
		y := ops.Conv1D(x, x)
		return []node{y, graph.Grad(y, x)[0], ops.ConvTranspose1D(x, x), ops.Attention(x, x, x), ops.MaxPool1D(x, 1)}
	}, graph.MixedPrecision())
	const v = 3 + 0x1p-10
	for dt, want := range map[storage.DataType][]float64{storage.Float32: {9, 6, 9, 3, v}, storage.Float64: {v * v, 2 * v, v * v, v, v}} {
		out, err := f.Call(d.tensor(dt, vector(v).shaped(1, 1, 1)))
		d.check(err)
		for i, t := range out {
			if d.equal(fmt.Sprint(dt, " result ", i), d.array(t), vector(want[i]).shaped(1, 1, 1)); t.DataType() != dt {
				d.Errorf("result %d is %v, want %v", i, t.DataType(), dt)
			}
		}
	}
}

// infiniteWeights has a transposed convolution of ones, whose first weight is infinite. Only the results that this reaches are.
func infiniteWeights(d device) {
	for _, c := range []struct{ in, out, side, size, stride int }{{1, 1, 2, 2, 1}, {2, 3, 4, 3, 2}, {3, 9, 5, 2, 1}, {16, 16, 13, 3, 1}} {
		ones := func(int) float64 { return 1 }
		x, w := generated(ones, 1, c.in, c.side, c.side), generated(ones, c.in, c.out, c.size, c.size)
		w.data[0] = math.Inf(1)
		got := d.eval(func(_ *graph.Graph, in []node) []node {
			return []node{ops.Neg(ops.ConvTranspose2D(in[0], in[1], ops.Stride(c.stride)))}
		}, d.tensor(storage.Float32, x), d.tensor(storage.Float32, w))[0]
		axis := slide{(c.side-1)*c.stride + c.size, c.size, c.stride, 0, 1}
		want := zeroArray(1, c.out, axis.in, axis.in)
		eachTap(axis, axis, func(at, tap, _ int) {
			for filter := range c.in * c.out {
				want.data[filter%c.out*axis.in*axis.in+at] -= w.data[filter*c.size*c.size+tap]
			}
		})
		d.equal(fmt.Sprint(c), got, want)
	}
}
