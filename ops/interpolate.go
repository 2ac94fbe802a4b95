package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/resample"
	"github.com/reef-ml/reef/storage"
)

// Interpolation is how [Interpolate] and [GridSample] read between elements.
type Interpolation int

// The interpolations have PyTorch's meanings, for any number of axes: Linear is also its "bilinear" and "trilinear".
const (
	Nearest      Interpolation = iota // in Interpolate, element ⌊i·in/out⌋
	NearestExact                      // in Interpolate, element ⌊(i+½)·in/out⌋, as in Pillow
	Linear
	Cubic
)

// SampleOption is a setting of [Interpolate] or [GridSample].
type SampleOption func(*resample.Settings)

// AlignCorners takes the ends of an axis to be the centres of its first and last elements, not their outer edges.
func AlignCorners() SampleOption { return func(s *resample.Settings) { s.AlignCorners = true } }

// Antialias makes [Interpolate] widen its filter where it shrinks an axis, so that every element counts, as in Pillow.
func Antialias() SampleOption { return func(s *resample.Settings) { s.Antialias = true } }

// cubicSlope is the slope of the cubic filter at a distance of 1.
const cubicSlope = -0.75

func (c call) sampling(mode Interpolation, opts []SampleOption) (s resample.Settings) {
	if mode < Nearest || mode > Cubic {
		c.fail("there is no interpolation %d", mode)
	}
	for _, set := range opts {
		if set != nil {
			set(&s)
		}
	}
	return s
}

// Interpolate resizes the last len(sizes) axes of x. [Linear] and [Cubic] take floats, and have the
// options [AlignCorners] and [Antialias]. Cubic can overshoot the range of x. A size is at most 2²⁵.
func Interpolate(x *graph.Node, mode Interpolation, sizes []int, opts ...SampleOption) *graph.Node {
	c := begin("Interpolate", x)
	s, lead := c.sampling(mode, opts), rank(x)-len(sizes)
	switch {
	case lead < 0 || len(sizes) == 0:
		c.fail("there must be from 1 to %d sizes, not %d", rank(x), len(sizes))
	case s.Border || s.Reflection:
		c.fail("only GridSample has a choice of padding")
	case mode >= Linear:
		c.floats()
	case s.AlignCorners || s.Antialias:
		c.fail("AlignCorners and Antialias are for Linear and Cubic")
	}
	c.check(layout.Check(append(x.Shape()[:lead], sizes...), x.DataType().Size()))
	// Shrinking comes first. So the last axis, which is the slowest to read out of order, has the least to do.
	var shrinking, growing []int
	for i, out := range sizes {
		if in := shapeOf(x)[lead+i]; in < 1 || out < 1 || out > resample.MaxSize {
			c.fail("it cannot resize an axis of %d to %d; the sizes must be from 1 to %d", in, out, resample.MaxSize)
		} else if out < in {
			shrinking = append(shrinking, i)
		} else {
			growing = slices.Insert(growing, 0, i)
		}
	}
	return c.widened(func(c call) node {
		y := c.in[0]
		for _, i := range append(shrinking, growing...) {
			a := resampling(mode, s, shapeOf(y)[lead+i], sizes[i])
			if s.Adjust != nil {
				s.Adjust(i, &a)
			}
			c.check(mem.Afford(a.Bytes()))
			indices, weights := a.Taps()
			y = c.resample(y, lead+i, resample.Table{In: a.In, Out: a.Out, Indices: indices, Weights: weights})
		}
		if s.Adjust != nil || s.AlignCorners && s.Antialias { // an export has these as tables
			return y
		}
		return c.is(y, int(mode), len(sizes), bit(s.AlignCorners), bit(s.Antialias))
	})
}

// resampling returns PyTorch's way to resize an axis.
func resampling(mode Interpolation, s resample.Settings, in, out int) resample.Axis {
	a, step := resample.Axis{In: in, Out: out, Radius: max(int(mode-NearestExact), 0), Slope: cubicSlope}, float64(in)/float64(out)
	if s.AlignCorners {
		step = float64(min(out-1, 1)*(in-1)) / float64(max(out-1, 1))
	}
	a.Source = func(i float64) float64 { return (i+0.5)*step - 0.5 }
	switch {
	case in == out:
		a.Source = func(i float64) float64 { return i }
	case mode < Linear: // PyTorch's rounding decides between two elements
		a.Source = func(i float64) float64 { return float64(float32((i + float64(mode)/2) * float64(float32(step)))) }
	case s.Antialias:
		a.Slope, a.Stretch, a.Inside = -0.5, step, true
	case s.AlignCorners:
		a.Source = func(i float64) float64 { return i * step }
	}
	return a
}

const (
	fewTaps   = 8 // how many terms are added in one pass, and not by a reduction
	fewCopies = 4 // how many copies of a tensor are quicker than a view with so short an axis
)

// resample has the transposed table for its gradient, which then gathers and need not scatter.
func (c call) resample(x node, axis int, t resample.Table) node {
	y := c.weigh(x, axis, t)
	if !x.DataType().IsFloat() || needsPlainOps(x) {
		return y
	}
	if c.check(mem.Afford(8 * min(t.In, 3*len(t.Indices)))); !t.Transposes() {
		return y
	}
	return Custom(y, []node{x}, func(_, g node) []node {
		copies := t.Out / t.In
		if t.Weights != nil || copies > fewTaps || !repeats(t.Indices, t.In) {
			c.check(mem.Afford(t.TransposedBytes()))
			return []node{c.weigh(g, axis, t.Transposed())}
		}
		sum := SliceStep(g, axis, 0, t.Out, copies)
		for first := 1; first < copies; first++ {
			sum = Add(sum, SliceStep(g, axis, first, t.Out, copies))
		}
		return []node{sum}
	})
}

func (c call) weigh(x node, axis int, t resample.Table) node {
	taps := len(t.Indices) / t.Out
	table := func(t *storage.Tensor, err error) node {
		c.check(err)
		return Const(x.Graph(), t)
	}
	if t.Weights == nil && repeats(t.Indices, t.In) {
		shape := resized(x, axis, t.Out)
		isShort := axis == rank(x)-1 && graphs.Value(x).Builder().Target.Interprets && (t.Out != 2*t.In || x.DataType() != storage.Float32)
		if x = Unsqueeze(x, axis+1); t.Out > t.In && t.Out <= fewCopies*t.In && (isShort || needsPlainOps(x)) {
			return Reshape(Concat(axis+1, slices.Repeat([]node{x}, t.Out/t.In)...), shape...)
		}
		return Reshape(Broadcast(x, resized(x, axis+1, t.Out/t.In)...), shape...)
	}
	if t.Weights == nil {
		return indexSelect(x, axis, table(storage.FromSlice(t.Indices, t.Out)))
	}
	terms := func(first, end int, shape ...int) node {
		from, to := first*t.Out, end*t.Out
		w := Cast(table(storage.FromSlice(t.Weights[from:to], append(shape, slices.Repeat([]int{1}, rank(x)-axis-1)...)...)), x.DataType())
		y := Mul(fusedSelect(x, axis, table(storage.FromSlice(t.Indices[from:to], shape...))), w)
		if t.IsRagged && slices.Contains(t.Weights[from:to], 0) {
			return Where(Equal(w, 0), 0, y)
		}
		return y
	}
	if taps > fewTaps {
		return Sum(terms(0, taps, taps, t.Out), axis)
	}
	sum := terms(0, 1, t.Out)
	for tap := 1; tap < taps; tap++ {
		sum = Add(sum, terms(tap, tap+1, t.Out))
	}
	return sum
}

// needsPlainOps reports whether an export, or the layout of images after a convolution, must follow the resampling of x.
func needsPlainOps(x node) bool {
	return graphs.IsRecorded(x) || graphs.Value(x).Builder().Convolves()
}

// fusedSelect is indexSelect for slices that are only terms, and so are never stored.
func fusedSelect(x node, axis int, indices node) node {
	if needsPlainOps(x) {
		return indexSelect(x, axis, indices)
	}
	return call{"IndexSelect", []node{x, indices}}.apply(
		func(in []*ir.Value) *ir.Value {
			return in[0].Take(slicesAt(in[0], axis, in[1])).Reshape(selectedShape(x, axis, indices)...)
		},
		func(at backward, _ int) node { return indexAdd(zerosLike(at.In[0]), axis, at.In[1], at.Grad) })
}

// repeats reports whether the indices count up to size, each as often as the others.
func repeats(indices []int64, size int) bool {
	for i, index := range indices {
		if len(indices)%size != 0 || int(index) != i/(len(indices)/size) {
			return false
		}
	}
	return true
}
