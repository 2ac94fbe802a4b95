package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Conv computes a convolution, or the gradient of its input, on images whose channels are last.
//
// It is the product of the windows, which it reads in place through a table of addresses, and
// the packed weights. A part is a block of pixels of one phase, in a set of panels of
// channels. The order of each sum depends on the geometry alone, and not on the parts.
type Conv struct {
	filters
	source
	height, width int // of the result
	pixels        int // of the largest phase
	block, blocks int // its pixels in a part, at most
	sets          int
	steps         int  // of the depth that a tile takes at a time
	setsFirst     bool // whether parts that follow each other share their weights, and not their pixels
	isLight       bool // whether the weights stay in the cache, so that the tiles ask for the next block of the source instead
	staged        bool // whether results go through a block of their own, since tiles do not fit the image
	scratchBytes  int
	slides        slides // or nil ones
	unit          int    // the pixels that stay together in a block
}

// ConvOperands are the tensors of a call. The Finisher may be nil.
type ConvOperands struct {
	Result, Source, Packed unsafe.Pointer
	Finisher
	Affine TileAffine // which only a Conv that TakesAffine may have
}

const (
	chunkBytes  = 32 << 10  // of the weights, that go over all pixels of a block at a time
	lightBytes  = 512 << 10 // of all weights; see isLight
	sourceBytes = 256 << 10 // of a block, about
	resultBytes = 96 << 10
	// The pixels of a block, and the columns of a set.
	leastPixels, mostPixels, mostColumns = 54, 384, 384
	squaresAtOnce, squareColumns         = 54, 128
)

// NewConv plans the work for a geometry in which no size is zero.
func NewConv(t dtype.Type, g layout.Conv, inputGradient bool) *Conv {
	return newConv(t, flattened(g), inputGradient, Threads())
}

func newConv(t dtype.Type, g layout.Conv, inputGradient bool, threads int) *Conv {
	c := &Conv{filters: newFilters(t, g, inputGradient), height: g.H.Out, width: g.W.Out}
	if inputGradient {
		c.height, c.width = g.H.In, g.W.In
	}
	if w := &c.cols[0]; c.kind == lanewise && len(c.rows)*len(c.cols) == 1 && c.rows[0].Size*w.Size == c.taps() && w.Dilation == 1 {
		if c.slides = c.tileSet.slides[[2]int{w.Size, w.Stride}]; c.slides.many != nil {
			c.each, c.least, c.wider = c.vectors, 1, 0
		}
	}
	c.source, c.pixels = c.filters.source(g.Batch), g.Batch*c.rows[0].Out*c.cols[0].Out
	c.staged = c.columns%c.lanes != 0 || len(c.rows)*len(c.cols) > 1
	c.steps = chunkBytes / (c.widest() * c.size)
	c.split(threads)
	c.isLight = c.PackedBytes() <= lightBytes && c.blocks >= 4
	var m carver
	if c.pairs != nil {
		c.layOutTransformed(&m)
	} else {
		c.layOut(&m)
	}
	c.scratchBytes = m.used
	return c
}

// ConvProducts returns the multiplications of a convolution, or of either gradient.
func ConvProducts(t dtype.Type, g layout.Conv) float64 {
	each := float64(g.H.Out*g.W.Out) * float64(g.Taps())
	if suitsWinograd(t, g) {
		each = 16 * float64(layout.CeilDiv(g.H.Out, 2)*layout.CeilDiv(g.W.Out, 2))
	}
	return each * float64(g.Batch) * float64(g.Groups*g.In*g.Out)
}

// flattened makes the pixels of a pointwise convolution one long row.
func flattened(g layout.Conv) layout.Conv {
	line := func(n int) layout.Window { return layout.Window{In: n, Out: n, Size: 1, Stride: 1, Dilation: 1} }
	if g.Taps() == 1 && g.H.Stride*g.W.Stride == 1 && g.H.Padding == 0 && g.W.Padding == 0 && g.H.In == g.H.Out && g.W.In == g.W.Out {
		g.Batch, g.H, g.W = 1, line(1), line(g.Batch*g.H.In*g.W.In)
	}
	return g
}

func (c *Conv) split(threads int) {
	count, phases := c.groups*c.each, len(c.rows)*len(c.cols)
	c.sets = layout.CeilDiv(count*c.widest(), mostColumns)
	columns := layout.CeilDiv(count, c.sets) * c.widest()
	c.block = min(max(min(sourceBytes/c.bytes, resultBytes/(columns*c.size)), leastPixels), mostPixels, c.pixelLimit())
	if c.pairs != nil {
		c.sets, c.block = layout.CeilDiv(c.columns, squareColumns), squaresAtOnce
	}
	if c.unit = 1; c.slides.many != nil && c.width <= c.block {
		c.unit = c.width
	}
	c.blocks = layout.CeilDiv(c.pixels, c.block/c.unit*c.unit)
	c.setsFirst = c.kind == along && c.columns*c.taps() > c.pixels*phases
	for threads > 1 && c.Parts() < 8*threads && (c.Parts() < 4*threads || c.Parts()%threads != 0) {
		if next := c.sets + 1; next <= count && (c.setsFirst || c.pixels/(c.blocks+1) < 24) {
			for c.sets = next; count%c.sets != 0; {
				c.sets++
			}
		} else if c.pixels/(c.blocks+1) >= 24 {
			c.blocks++
		} else {
			break
		}
	}
	c.block = layout.CeilDiv(c.pixels/c.unit, c.blocks) * c.unit
}

// Parts returns the number of parts of Do.
func (c *Conv) Parts() int { return c.blocks * c.sets * len(c.rows) * len(c.cols) }

func (c *Conv) stagedPitch() int { return layout.CeilDiv(c.groups*c.each, c.sets) * c.widest() }

func (c *Conv) layOut(m *carver) (a addresses, staged []byte) {
	if a = c.source.layOut(m, c.block, c.h, c.w); c.staged {
		staged = carve[byte](m, c.block*c.stagedPitch()*c.size)
	}
	return a, staged
}

// share returns the i-th of some nearly equal ranges of n.
func share(i, of, n int) (first, end int) {
	return int(int64(i) * int64(n) / int64(of)), int(int64(i+1) * int64(n) / int64(of))
}

// Do computes one part of the result.
func (c *Conv) Do(part int, t *ConvOperands, s *Scratch) {
	w, part := &c.cols[part%len(c.cols)], part/len(c.cols)
	h, part := &c.rows[part%len(c.rows)], part/len(c.rows)
	block, set := part/c.sets, part%c.sets
	if c.setsFirst {
		block, set = part%c.blocks, part/c.blocks
	}
	if first, end := share(block, c.blocks, c.images*h.Out*w.Out/c.unit); first < end {
		c.doBlock(h, w, first*c.unit, end*c.unit, set, t, Ring{}, 0, s)
	}
}

// doBlock computes some pixels of a phase in a set. They lie so many pixels earlier in the result.
func (c *Conv) doBlock(h, w *phase, first, end, set int, t *ConvOperands, source Ring, earlier int, s *Scratch) {
	from, to := share(set, c.sets, c.groups*c.each)
	if c.isLight {
		requests := c.requests(c.kind, end-first, h.Size*w.Size*c.depth, (to-from)*c.widest())
		if c.slides.many != nil {
			requests = layout.CeilDiv(end-first, slidePixels) * h.Size * (to - from) * c.lanes / 8
		}
		s.conv.ahead, s.conv.aheadStep = c.next(t.Source, h, w, end, end-first, requests)
	}
	if c.pairs != nil {
		c.doTransformed(first, end, from, to, t, s)
		return
	}
	left, last, channels := c.at(from).column, c.at(to-1), c.groups*c.columns
	a, staged := c.layOut(&carver{memory: s.Memory(c.scratchBytes)})
	out, pitch := unsafe.Add(t.Result, ((first-earlier)*channels+left)*c.size), channels
	if a.ring = source; c.staged {
		out, pitch = Pointer(staged), c.stagedPitch()
	}
	if h.Size*w.Size > 0 {
		clear(a.zeros)
		c.locate(&a, t.Source, h, w, first, end-first)
	}
	runs, taps := c.runs(h, w)
	for i := from; i < to && !s.Stopped(); i++ {
		p := c.at(i)
		b := unsafe.Add(t.Packed, c.place(p, min(h.before*c.w+h.Size*w.before, c.taps()-1))) // a phase may have no taps
		if t.Affine.aim(&s.conv, p.column); c.slides.many != nil {
			c.slide(out, pitch, first, end, p.first, (to-from)*c.lanes, &a, b, &s.conv)
			break
		}
		c.sum(unsafe.Add(out, (p.column-left)*c.size), pitch, end-first, p.width, &a, c.shift(p), runs, taps*c.depth, b, s)
	}

	columns := last.column + last.count - left
	for pixel, n := first, end-first; pixel < end; pixel += n {
		place := pixel - earlier
		if col, row := pixel%w.Out, pixel/w.Out; h.pitch*w.pitch > 1 {
			n, place = min(end-pixel, w.Out-col), (row/h.Out*c.height+h.first+row%h.Out*h.pitch)*c.width+w.first+col*w.pitch
		}
		if place = place*channels + left; c.staged {
			move(c.size, unsafe.Add(t.Result, place*c.size), w.pitch*channels, 1, unsafe.Add(out, (pixel-first)*pitch*c.size), pitch, 1, n, columns)
		}
		if t.Finisher != nil {
			t.Finish(place, n, columns, w.pitch*channels, s)
		}
	}
}

// sum sets n rows of out to the products of the runs in a table, from the given element on, with packed weights.
func (c *Conv) sum(out unsafe.Pointer, pitch, n, width int, table *addresses, shift, runs, length int, packed unsafe.Pointer, s *Scratch) {
	row := width * c.size
	if runs*length == 0 {
		for i := range n {
			clear(Slice[byte](unsafe.Add(out, i*pitch*c.size), row))
		}
		return
	}
	a, steps, finishes := &s.conv, c.steps, s.conv.finishes
	b := uintptr(packed)
	if a.runStep, a.cRow = table.runStep*entryBytes, pitch*c.size; !c.isLight {
		a.aheadStep = min(int(6*256/uint32(n))+1, cacheLine)
	}
	atOnce, piece := runs, length
	if runs*length > steps {
		atOnce, piece = evenly(runs, max(steps/length, 1)), evenly(length, steps)
	}
	for run := 0; run < runs; run += atOnce {
		for k := 0; k < length && !s.Stopped(); k += piece {
			a.table, a.runs = addressOf(table.table[run*table.runStep:]), min(atOnce, runs-run)
			a.shift, a.length = (shift+k)*c.size, min(piece, length-k)
			a.b, a.c, a.accumulate = b, uintptr(out), run+k > 0
			a.finishes = finishes && run+atOnce >= runs && k+piece >= length
			if b += uintptr(a.runs * a.length * row); !c.isLight {
				a.ahead = b
			}
			c.multiply(c.kind, a, n, width)
		}
	}
	a.finishes = false
}

// evenly returns the size of the fewest nearly equal pieces of n, none above the limit.
func evenly(n, limit int) int {
	if n <= limit {
		return n
	}
	return layout.CeilDiv(n, layout.CeilDiv(n, limit))
}
