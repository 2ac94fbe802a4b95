package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Conv computes a convolution and its gradients as matrix products.
//
// Per group, y is a matrix with a row for each channel and a column for each pixel
// of each image. It is the product of the weights and the matrix of patches, which
// has a row for each tap of each input channel. Only one cache-sized panel of
// patches exists at a time in each thread.
//
// How the work is cut into parts depends on the geometry alone, and so does every
// bit of the results.
type Conv[T float] struct {
	layout.Conv
	t       dtype.Type
	pixels  int // of one plane of y
	columns int // pixels of the whole batch

	channels, width int // of x, and columns, in one panel
	bands           int // parts that share a tile of Forward, by output channel
	images, owned   int // images and channels per part of InputGrad
	slabs           int // partial sums of WeightGrad
}

const (
	panelRows     = 320
	panelWidth    = 256
	panelElements = panelRows * panelWidth
	// Work is cut finer, at some cost, until it has this many parts.
	wantedParts = 16
)

// NewConv plans the work for a geometry in which no size is zero. T must be of type t.
func NewConv[T float](t dtype.Type, g layout.Conv) *Conv[T] {
	c := &Conv[T]{Conv: g, t: t, pixels: g.H.Out * g.W.Out}
	c.columns = g.Batch * c.pixels
	c.channels = evenly(g.In, max(panelRows/g.Taps(), 1))
	c.width = min(max(panelElements/g.Taps()/Lanes*Lanes, Lanes), panelWidth, c.columns)
	c.bands = max(min(wantedParts/(g.Groups*c.tiles()), g.Out/64), 1)

	c.images = evenly(g.Batch, ceilDiv(4*c.width, c.pixels))
	c.owned = c.channels
	for c.owned > 1 && c.owned*g.Taps() >= 48 && c.InputGradParts() < wantedParts {
		c.owned = ceilDiv(c.owned, 2)
	}
	c.slabs = min(ceilDiv(2*wantedParts, g.Groups*c.chunks()), ceilDiv(c.tiles(), 2))
	return c
}

// evenly returns the size of the fewest nearly equal pieces of n, none above the limit.
func evenly(n, limit int) int { return ceilDiv(n, ceilDiv(n, limit)) }

func (c *Conv[T]) tiles() int  { return ceilDiv(c.columns, c.width) }
func (c *Conv[T]) chunks() int { return ceilDiv(c.In, c.channels) }
func (c *Conv[T]) depth() int  { return c.In * c.Taps() }

// region is some channels and columns of one group.
type region struct {
	group             int
	channel, channels int
	column, columns   int
}

// panels returns room for a panel of patches and for a tile of y.
func (c *Conv[T]) panels(s *Scratch) (patches, tile []T) {
	n := c.channels * c.Taps() * c.width
	both := Slice[T](s.panels((n+c.Out*c.width)*c.t.Size()), n+c.Out*c.width)
	return both[:n], both[n:]
}

func (c *Conv[T]) multiply(m, n, k int, a, b, result Matrix, accumulate bool, s *Scratch) {
	g := Gemm{Type: c.t, Batch: 1, M: m, N: n, K: k, A: a, B: b, C: result, Accumulate: accumulate}
	for part := range g.Split(1) {
		g.Do(part, s)
	}
}

func rowMajor[T any](data []T, stride int) Matrix {
	return Matrix{Ptr: Pointer(data), Row: stride, Col: 1}
}

func (m Matrix) transposed() Matrix { return Matrix{Ptr: m.Ptr, Row: m.Col, Col: m.Row} }

// ForwardParts returns the number of parts of Forward.
func (c *Conv[T]) ForwardParts() int { return c.Groups * c.tiles() * c.bands }

// Forward sets one tile of y to the convolution of x and w.
func (c *Conv[T]) Forward(part int, y, x, w []T, s *Scratch) {
	band, rest := part%c.bands, part/c.bands
	out := region{group: rest % c.Groups, channel: band * c.Out / c.bands, column: rest / c.Groups * c.width}
	out.channels, out.columns = (band+1)*c.Out/c.bands-out.channel, min(c.width, c.columns-out.column)

	patches, tile := c.panels(s)
	result, inPlace := c.inPlace(y, out)
	if !inPlace {
		result = rowMajor(tile, out.columns)
	}
	w = w[(out.group*c.Out+out.channel)*c.depth():]
	in := out
	for in.channel = 0; in.channel < c.In && !s.Stopped(); in.channel += c.channels {
		in.channels = min(c.channels, c.In-in.channel)
		c.unfold(patches, x, in)
		weights := rowMajor(w[in.channel*c.Taps():], c.depth())
		c.multiply(out.channels, in.columns, in.channels*c.Taps(), weights, rowMajor(patches, in.columns), result, in.channel > 0, s)
	}
	if !inPlace {
		c.exchange(tile, y, out, true)
	}
}

// InputGradParts returns the number of parts of InputGrad.
func (c *Conv[T]) InputGradParts() int {
	return c.Groups * ceilDiv(c.Batch, c.images) * ceilDiv(c.In, c.owned)
}

// InputGrad sets some planes of x to their gradient, given that of y.
func (c *Conv[T]) InputGrad(part int, x, w, y []T, s *Scratch) {
	chunks := ceilDiv(c.In, c.owned)
	in := region{group: part / chunks % c.Groups, channel: part % chunks * c.owned}
	in.channels = min(c.owned, c.In-in.channel)
	first := part / chunks / c.Groups * c.images
	end := min(first+c.images, c.Batch)
	for image := first; image < end; image++ {
		clear(c.planes(x, image, in))
	}

	patches, tile := c.panels(s)
	weights := rowMajor(w[in.group*c.Out*c.depth()+in.channel*c.Taps():], c.depth()).transposed()
	for in.column = first * c.pixels; in.column < end*c.pixels && !s.Stopped(); in.column += c.width {
		in.columns = min(c.width, end*c.pixels-in.column)
		c.multiply(in.channels*c.Taps(), in.columns, c.Out, weights, c.outputs(tile, y, in), rowMajor(patches, in.columns), false, s)
		c.fold(x, patches, in, s)
	}
}

// WeightGradParts returns the number of parts of WeightGrad.
func (c *Conv[T]) WeightGradParts() int { return c.WeightSumParts() * c.slabs }

// WeightSumParts returns the number of parts of WeightSum.
func (c *Conv[T]) WeightSumParts() int { return c.Groups * c.chunks() }

// Partials returns the number of elements that WeightGrad hands to WeightSum.
func (c *Conv[T]) Partials() int { return c.slabs * c.Groups * c.depth() * c.Out }

// partial returns the channels of a part of WeightSum, and their share of one slab's sums.
// These are transposed, so that the product packs the few rows of y and not the many of the patches.
func (c *Conv[T]) partial(partials []T, part, slab int) (region, []T) {
	in := region{group: part / c.chunks(), channel: part % c.chunks() * c.channels}
	in.channels = min(c.channels, c.In-in.channel)
	return in, partials[((slab*c.Groups+in.group)*c.In+in.channel)*c.Taps()*c.Out:][:in.channels*c.Taps()*c.Out]
}

// WeightGrad sums the gradient of some weights over one slab of columns, given the gradient of y.
func (c *Conv[T]) WeightGrad(part int, partials, x, y []T, s *Scratch) {
	slab := part / c.WeightSumParts()
	in, sums := c.partial(partials, part%c.WeightSumParts(), slab)
	patches, tile := c.panels(s)
	first, end := slab*c.tiles()/c.slabs, (slab+1)*c.tiles()/c.slabs
	for i := first; i < end && !s.Stopped(); i++ {
		in.column, in.columns = i*c.width, min(c.width, c.columns-i*c.width)
		c.unfold(patches, x, in)
		grads := c.outputs(tile, y, in).transposed()
		c.multiply(in.channels*c.Taps(), c.Out, in.columns, rowMajor(patches, in.columns), grads, rowMajor(sums, c.Out), i > first, s)
	}
}

// WeightSum adds up the slabs of WeightGrad in order, and sets some of w to the result.
func (c *Conv[T]) WeightSum(part int, w, partials []T, s *Scratch) {
	in, total := c.partial(partials, part, 0)
	for slab := 1; slab < c.slabs; slab++ {
		_, sums := c.partial(partials, part, slab)
		c.addTo(total, sums, s)
	}
	w = w[in.group*c.Out*c.depth()+in.channel*c.Taps():]
	move(c.t.Size(), Pointer(w), c.depth(), 1, Pointer(total), 1, c.Out, c.Out, in.channels*c.Taps())
}

// inPlace returns a region of y as a matrix, which it is if it lies in one image.
func (c *Conv[T]) inPlace(y []T, r region) (Matrix, bool) {
	image, pixel := r.column/c.pixels, r.column%c.pixels
	return rowMajor(y[((image*c.Groups+r.group)*c.Out+r.channel)*c.pixels+pixel:], c.pixels), pixel+r.columns <= c.pixels
}

// outputs returns all channels of y at the columns of r, copied to tile if need be.
func (c *Conv[T]) outputs(tile, y []T, r region) Matrix {
	r.channel, r.channels = 0, c.Out
	if m, ok := c.inPlace(y, r); ok {
		return m
	}
	c.exchange(tile, y, r, false)
	return rowMajor(tile, r.columns)
}

// exchange copies a region of y to a tile, or the other way if store is set.
func (c *Conv[T]) exchange(tile, y []T, r region, store bool) {
	stride := r.columns
	for r.columns > 0 {
		m, _ := c.inPlace(y, r)
		n := min(r.columns, c.pixels-r.column%c.pixels)
		if store {
			moveAs[T](m.Ptr, c.pixels, 1, Pointer(tile), stride, 1, r.channels, n)
		} else {
			moveAs[T](Pointer(tile), stride, 1, m.Ptr, c.pixels, 1, r.channels, n)
		}
		tile, r.column, r.columns = tile[n:], r.column+n, r.columns-n
	}
}

// addTo adds src to as many elements of dst.
func (c *Conv[T]) addTo(dst, src []T, s *Scratch) {
	dst = dst[:len(src)]
	whole := len(src) / Lanes * Lanes
	if whole > 0 {
		s.Args = Args{Dst: Pointer(dst), N: whole, Src: [3]Operand{{Pointer(dst), Varying}, {Pointer(src), Varying}}}
		Add[c.t](&s.Args)
	}
	for i := whole; i < len(src); i++ {
		dst[i] += src[i]
	}
}

// panels is Memory for a job that also runs a Gemm, which takes Memory for itself.
func (s *Scratch) panels(n int) unsafe.Pointer {
	if s.outer == nil {
		s.outer = new(Scratch)
	}
	return s.outer.Memory(n)
}
