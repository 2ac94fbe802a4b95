package cpu

import (
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// convChain is a depthwise convolution with the convolution before it, the one after it, or both. Alone it would
// spend its time waiting for memory, and most for what other cores have. So each thread takes its own rows through
// the chain, a band at a time, and keeps the images in between in rings that stay in its cache.
// The rows that two threads need, both compute.
type convChain struct {
	links []convLink
	parts int
}

// convLink is a convolution, perhaps finished by a Map.
type convLink struct {
	layout.Conv
	whole, main, finish *plan.Kernel
}

const (
	maxLinks     = 3
	ringBytes    = 256 << 10 // of all rings, about
	bandPixels   = 48        // the fewest that repay reading the weights
	leastChained = 64 << 10  // bytes that the depthwise convolution reads
	maxWeights   = 2 << 20   // bytes of a link, all of which each thread reads
	maxDetour    = 1.2       // the work of the slowest thread, relative to an equal share
)

// linkOf reports whether a kernel, which may be nil, can be in a chain.
func linkOf(k *plan.Kernel) (l convLink, ok bool) {
	if k == nil {
		return l, false
	}
	l = convLink{whole: k, main: k}
	if g, ok := k.Group.(*finished); ok {
		l.main, l.finish = g.Main, g.Map
	}
	if l.main.Op != ir.Call {
		return l, false
	}
	r, ok := l.main.Value.Routine.(ir.Conv)
	l.Conv = r.Conv
	t := l.main.Value.Type
	return l, ok && r.Result == ir.ConvOutput && kernel.HasRows(t, r.Conv) && l.main.In[1].Layout.Len()*t.Size() < maxWeights
}

func (l *convLink) source() int { return l.main.In[0].Buffer }
func (l *convLink) result() int { return l.main.Out.Buffer }

// rowBytes is the size of a row of the result.
func (l *convLink) rowBytes() int { return l.W.Out * l.Groups * l.Out * l.main.Value.Type.Size() }

// reach returns the rows of its image that some rows of a result read.
func (l *convLink) reach(top, bottom int) (first, end int) {
	h := &l.H
	return min(max(top*h.Stride-h.Padding, 0), h.In), min(max((bottom-1)*h.Stride+(h.Size-1)*h.Dilation+1-h.Padding, 0), h.In)
}

// feeds reports whether nothing but the next link reads the result, and its Map would do the same to any other row.
func (l *convLink) feeds(next *convLink, p *plan.Plan, reads []int) bool {
	channels, own := l.Groups*l.Out, 0
	if m := l.finish; m != nil {
		for i := range m.Code {
			switch in := &m.Code[i]; {
			case in.Op == ir.Gather:
				return false
			case in.Op != ir.Param:
			case in.Access.Buffer == l.result():
				own++
			case in.Access.Layout.Strides[0] != 0 || channels%(m.N/in.Access.Layout.Shape[0]) != 0:
				return false
			}
		}
		if len(m.Stores) > 1 || m.Stores[0].Buffer != l.result() {
			return false
		}
	}
	return next.source() == l.result() && p.Buffers[l.result()].Slot == plan.Arena && reads[l.result()] == own+1 &&
		[4]int{l.Batch, l.H.Out, l.W.Out, channels} == [4]int{next.Batch, next.H.In, next.W.In, next.Groups * next.In}
}

// joinConvs forms the chains, each in the place of its last link.
func joinConvs(p *plan.Plan) {
	var reads, reader, writer []int
	for at, k := range p.Kernels {
		center, ok := linkOf(k)
		if !ok || center.Groups == 1 || center.In > 1 || p.Buffers[center.source()].Bytes() < leastChained {
			continue
		}
		if reads == nil {
			reads, reader, writer = usesOf(p)
		}
		before, after := writer[center.source()], reader[center.result()]
		for _, places := range [][]int{{before, at, after}, {at, after}, {before, at}} {
			if c := chainOf(p, places, reads); c != nil && c.share(kernel.Threads()) {
				for _, place := range places {
					p.Kernels[place] = nil
				}
				p.Kernels[places[len(places)-1]] = &plan.Kernel{Op: plan.Grouped, Group: c}
				break
			}
		}
	}
	p.Kernels = slices.DeleteFunc(p.Kernels, func(k *plan.Kernel) bool { return k == nil })
}

// usesOf returns for each buffer the count of its reads, and the last kernels that read and write it.
func usesOf(p *plan.Plan) (reads, reader, writer []int) {
	reads, reader, writer = make([]int, len(p.Buffers)), make([]int, len(p.Buffers)), make([]int, len(p.Buffers))
	for i, k := range p.Kernels {
		for _, b := range k.Reads() {
			reads[b], reader[b] = reads[b]+1, i
		}
		for _, b := range k.Writes() {
			writer[b] = i
		}
	}
	return reads, reader, writer
}

// chainOf returns nil unless each of some kernels feeds the next, and can be put off until the last.
func chainOf(p *plan.Plan, places, reads []int) *convChain {
	c, last := new(convChain), places[len(places)-1]
	for i, place := range places {
		link, ok := linkOf(p.Kernels[place])
		if !ok || place > last || i > 0 && (place <= places[i-1] || !c.last().feeds(&link, p, reads)) {
			return nil
		}
		needs := append(link.whole.Reads(), link.result())
		for _, k := range p.Kernels[place+1 : last+1] {
			if k != nil && slices.ContainsFunc(k.Writes(), func(b int) bool { return slices.Contains(needs, b) }) {
				return nil
			}
		}
		c.links = append(c.links, link)
	}
	return c
}

func (c *convChain) last() *convLink { return &c.links[len(c.links)-1] }

// share sets the parts, and reports whether the threads would have about equal shares, and little to compute twice.
func (c *convChain) share(threads int) bool {
	cost := func(top, bottom int) (sum float64) {
		for _, l := range slices.Backward(c.links) {
			sum += float64(bottom-top) * float64(l.rowBytes()) * float64(l.In*l.Taps())
			top, bottom = l.reach(top, bottom)
		}
		return sum
	}
	images, whole, slowest := c.last().Batch, cost(0, c.last().H.Out), 0.0
	c.parts = threads * min(max(images/threads, 1), 8)
	for part := range c.parts {
		sum := 0.0
		c.eachImage(part, func(_, top, bottom int) { sum += cost(top, bottom) })
		slowest = max(slowest, sum)
	}
	return slowest*float64(c.parts) <= maxDetour*whole*float64(images)
}

// eachImage visits the rows of the last result that a part has.
func (c *convChain) eachImage(part int, visit func(image, top, bottom int)) {
	height := c.last().H.Out
	rows := int64(c.last().Batch * height)
	for row, end := int(rows*int64(part)/int64(c.parts)), int(rows*int64(part+1)/int64(c.parts)); row < end; row += height - row%height {
		visit(row/height, row%height, min(end-row/height*height, height))
	}
}

func (c *convChain) isInner(buffer int) bool {
	return slices.ContainsFunc(c.links[1:], func(l convLink) bool { return l.source() == buffer })
}

func (c *convChain) Reads() (buffers []int) {
	for _, l := range c.links {
		buffers = append(buffers, l.whole.Reads()...)
	}
	return slices.DeleteFunc(buffers, c.isInner)
}

func (c *convChain) Writes() []int { return c.last().whole.Writes() }

func (c *convChain) String() string {
	var links []string
	for _, l := range c.links {
		links = append(links, l.whole.String())
	}
	return "rows of {" + strings.Join(links, "; ") + "}"
}

func (c *convChain) Listing(outer *plan.Plan) string {
	inner := &plan.Plan{Buffers: outer.Buffers}
	for _, l := range c.links {
		inner.Kernels = append(inner.Kernels, l.whole)
	}
	_, text, _ := strings.Cut(inner.String(), "\n")
	return text
}
