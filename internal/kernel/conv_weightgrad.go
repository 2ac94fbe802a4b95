package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// WeightGrad computes the gradient of a convolution's weight from images whose channels are last.
//
// A part sums a piece of the depth in a set of panels over a slab of the pixels, a block at a
// time. Few weights have several slabs, which depend on the geometry alone.
type WeightGrad struct {
	filters
	source
	t                      dtype.Type
	weights, pixels, block int
	slabs, sets, pieces    int
	scratchBytes           int
}

const (
	gradBlock   = 96        // pixels
	sumsBytes   = 320 << 10 // about how much of the gradient a part holds
	wantedParts = 16        // pixels are cut into slabs until there are so many
)

// NewWeightGrad plans the work for a geometry in which no size is zero.
func NewWeightGrad(t dtype.Type, g layout.Conv) *WeightGrad {
	g = flattened(g)
	c := &WeightGrad{filters: newFilters(t, g, false), t: t, weights: g.Groups * g.In * g.Out * g.Taps(), pixels: g.Batch * g.H.Out * g.W.Out, pieces: 1}
	if c.pairs != nil {
		c.pixels = g.Batch * c.rows[0].Out * c.cols[0].Out
	}
	c.source, c.block = c.filters.source(g.Batch), min(gradBlock, c.pixelLimit(), c.pixels)
	column := c.taps() * c.depth * c.size
	if !c.joinsTaps {
		c.pieces = layout.CeilDiv(c.depth, max(sumsBytes/(64*c.taps()*c.size)/Lanes, 1)*Lanes)
	}
	c.sets = min(layout.CeilDiv(c.groups*c.columns*column/c.pieces, sumsBytes), c.groups*c.each)
	c.slabs = min(layout.CeilDiv(wantedParts, layout.CeilDiv(c.groups*c.columns*column, sumsBytes)), layout.CeilDiv(c.pixels, 4*gradBlock))
	for c.Parts() < 4*Threads() && c.sets < c.groups*c.each {
		c.sets++
	}
	var m carver
	if c.pairs != nil {
		c.layOutTransformed(&m)
	} else {
		c.layOut(&m)
	}
	c.scratchBytes = m.used
	return c
}

// Parts returns the number of parts of Do.
func (c *WeightGrad) Parts() int { return c.slabs * c.sets * c.pieces }

// piece returns the depth of a part, at most.
func (c *WeightGrad) piece() int { return min(layout.CeilDiv(c.depth, Lanes*c.pieces)*Lanes, c.depth) }

// PartialBytes returns the size of what Do hands to Sum.
func (c *WeightGrad) PartialBytes() int { return (c.slabs - 1) * c.weights * c.size }

// layOut returns a table, a packed block of the result's gradient, the sums of a part, and room to reorder those.
func (c *WeightGrad) layOut(m *carver) (a addresses, packed, sums, temp []byte) {
	row := c.widest() * c.size
	if a = c.source.layOut(m, c.block, c.h, c.w); c.kind == lanewise {
		a.runStep, a.pixelStep = 1, c.taps()
	}
	return a, carve[byte](m, c.block*row), carve[byte](m, layout.CeilDiv(c.groups*c.each, c.sets)*c.taps()*c.piece()*row),
		carve[byte](m, c.slice()*c.taps()*row)
}

// Do computes one part, given the gradient y of the result. The first slab goes to dw, and the others to partials.
func (c *WeightGrad) Do(part int, dw, partials, x, y unsafe.Pointer, s *Scratch) {
	slab := part / c.pieces / c.sets
	first, end := share(slab, c.slabs, c.pixels)
	from, to := share(part/c.pieces%c.sets, c.sets, c.groups*c.each)
	top, bottom := share(part%c.pieces, c.pieces, layout.CeilDiv(c.depth, Lanes))
	if top, bottom = top*Lanes, min(bottom*Lanes, c.depth); slab > 0 {
		dw = unsafe.Add(partials, (slab-1)*c.weights*c.size)
	}
	if c.pairs != nil {
		c.doTransformed(first, end, from, to, top, bottom, dw, x, y, s)
		return
	}
	table, packed, sums, temp := c.layOut(&carver{memory: s.Memory(c.scratchBytes)})
	h, w, a, channels := &c.rows[0], &c.cols[0], &s.conv, c.groups*c.columns
	runs, taps := c.runs(h, w)
	length, panelBytes := taps*(bottom-top), c.taps()*(bottom-top)*c.widest()*c.size
	clear(table.zeros)
	for pixel, block := first, evenly(end-first, c.block); pixel < end; pixel += block {
		n := min(block, end-pixel)
		c.locate(&table, x, h, w, pixel, n)
		ahead := c.lookAhead(x, y, pixel+n, n, c.requests(max(c.kind, across), runs*length, n, (to-from)*c.widest()))
		for i := from; i < to && !s.Stopped(); i++ {
			p := c.at(i)
			if p.count < p.width {
				clear(packed)
			}
			move(c.size, Pointer(packed), p.width, 1, unsafe.Add(y, (pixel*channels+p.column)*c.size), channels, 1, n, p.count)
			*a = convArgs{
				runs: n, runStep: table.pixelStep * entryBytes, b: addressOf(packed),
				c: addressOf(sums[(i-from)*panelBytes:]), cRow: p.width * c.size, accumulate: pixel > first,
			}
			if c.kind == lanewise {
				a.table, a.shift = addressOf(table.table), c.shift(p)*c.size
				ahead.multiply(c, a, runs, p.width)
				continue
			}
			for run := range runs {
				a.table, a.shift = addressOf(table.table[run*table.runStep:]), (c.shift(p)+top)*c.size
				ahead.multiply(c, a, length, p.width)
			}
		}
		if s.Stopped() {
			return
		}
	}
	for i := from; i < to; i++ {
		c.unpack(dw, Pointer(sums[(i-from)*panelBytes:]), Pointer(temp), c.at(i), top, bottom)
	}
}

// nextBlock is what the tiles ask for: the next block of x, and then that of y.
type nextBlock struct {
	at, end [2]uintptr
	step    int
}

func (c *WeightGrad) lookAhead(x, y unsafe.Pointer, end, n, requests int) (b nextBlock) {
	if c.pieces*c.sets > 2*Threads() {
		return b // a part reads little of each pixel
	}
	h, w, row := &c.rows[0], &c.cols[0], c.groups*c.columns*c.size*(1+3*flag(c.pairs != nil))
	b.at[0], _ = c.next(x, h, w, end, n, 1)
	b.end[0], _ = c.next(x, h, w, end+n, n, 1)
	b.at[1], b.end[1] = uintptr(y)+uintptr(end*row), uintptr(y)+uintptr((end+n)*row)
	b.step = min((int(b.end[0]-b.at[0])+n*row)/requests*5/4+1, cacheLine)
	return b
}

func (b *nextBlock) multiply(c *WeightGrad, a *convArgs, rows, width int) {
	i := flag(b.at[0] >= b.end[0])
	if a.ahead, a.aheadStep = b.at[i], b.step; b.at[i] >= b.end[i] {
		a.ahead, a.aheadStep = a.b, 0
	}
	if c.multiply(max(c.kind, across), a, rows, width); a.aheadStep > 0 {
		b.at[i] = a.ahead
	}
}

// unpack writes the sums of a panel, for the depth from top to bottom, to their places in dw.
func (c *WeightGrad) unpack(dw, sums, temp unsafe.Pointer, p panel, top, bottom int) {
	taps, row := c.taps(), p.width*c.size
	for k := top; k < bottom; k += c.slice() {
		n := min(c.slice(), bottom-k)
		for tap := range taps {
			move(c.size, unsafe.Add(temp, tap*row), taps*p.width, 1, unsafe.Add(sums, (tap*(bottom-top)+k-top)*row), p.width, 1, n, p.width)
		}
		c.write(dw, temp, p, k, n, taps)
	}
}

// write is the reverse of read.
func (c *WeightGrad) write(dw, temp unsafe.Pointer, p panel, k, n, taps int) {
	move(c.size, unsafe.Add(dw, (p.column*c.depth+k)*taps*c.size), c.depth*taps, 1, temp, 1, p.width, p.count, n*taps)
}

const sumElements = 1 << 12

// SumParts returns the number of parts of Sum.
func (c *WeightGrad) SumParts() int {
	return layout.CeilDiv(c.weights, sumElements) * min(c.slabs-1, 1)
}

// Sum adds the slabs in partials to a part of dw, in order.
func (c *WeightGrad) Sum(part int, dw, partials unsafe.Pointer, s *Scratch) {
	first := part * sumElements
	dw = unsafe.Add(dw, first*c.size)
	for slab := range c.slabs - 1 {
		terms, n := unsafe.Add(partials, (slab*c.weights+first)*c.size), min(sumElements, c.weights-first)
		if c.t == dtype.Float32 {
			addTo(c.t, Slice[float32](dw, n), Slice[float32](terms, n), s)
		} else {
			addTo(c.t, Slice[float64](dw, n), Slice[float64](terms, n), s)
		}
	}
}

func addTo[T float](t dtype.Type, dst, src []T, s *Scratch) {
	whole := len(src) / Lanes * Lanes
	if whole > 0 {
		s.Args = Args{Dst: Pointer(dst), N: whole, Src: [3]Operand{{Pointer(dst), Varying}, {Pointer(src), Varying}}}
		Add[t](&s.Args)
	}
	for i := whole; i < len(src); i++ {
		dst[i] += src[i]
	}
}
