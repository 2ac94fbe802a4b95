package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// filters are the weights of a convolution as a product sees them: for each group a
// matrix with a column for each channel of the result, and depth rows for each tap.
// A depthwise convolution is one group of depth 1, whose tiles are lanewise.
//
// Packed, they are one panel after another. A panel has the taps of one phase after another.
type filters struct {
	panels
	kind          tileKind
	groups, depth int
	h, w          int // the size of the window
	rows, cols    []phase
	turned        bool      // whether the weight's first axis is the depth, and not the columns
	order         [2][4]int // all that decides the order of the taps
	// pairs is nil, unless the filters are Winograd's. The window is then 4×4, and these are the rows and columns of its results.
	pairs []phase
}

func newFilters(t dtype.Type, g layout.Conv, inputGradient bool) filters {
	f, columns := filters{groups: g.Groups, depth: g.In, h: g.H.Size, w: g.W.Size}, g.Out
	switch {
	case g.Groups > 1 && g.In*g.Out == 1:
		f.kind, f.groups, columns = lanewise, 1, g.Groups
	case inputGradient:
		f.turned, f.depth, columns = true, g.Out, g.In
	}
	if f.panels = tilesFor(t, columns).panels(columns); inputGradient {
		f.rows, f.cols = backwardPhases(g.H), backwardPhases(g.W)
		f.order = [2][4]int{{len(f.rows), g.H.Stride, g.H.Dilation, g.H.Padding}, {len(f.cols), g.W.Stride, g.W.Dilation, g.W.Padding}}
	} else {
		f.rows, f.cols = []phase{forwardPhase(g.H)}, []phase{forwardPhase(g.W)}
	}
	if suitsWinograd(t, g) {
		f.h, f.w, f.pairs = 4, 4, make([]phase, 2)
		f.rows[0], f.pairs[0] = f.rows[0].inPairs()
		f.cols[0], f.pairs[1] = f.cols[0].inPairs()
	}
	return f
}

func (f *filters) taps() int { return f.h * f.w }

// TableBytes returns about how much memory the plan of a convolution holds.
func (f *filters) TableBytes() int {
	return int(unsafe.Sizeof(Conv{})) + (len(f.rows)+len(f.cols))*int(unsafe.Sizeof(phase{})) + (f.h+f.w)*int(unsafe.Sizeof(layout.Span{}))
}

// source describes what the filters slide over.
func (f *filters) source(images int) source {
	if f.kind == lanewise {
		return source{images: images, bytes: f.columns * f.size, excess: (f.vectors*f.lanes - f.columns) * f.size}
	}
	return source{images: images, bytes: f.groups * f.depth * f.size, joinsTaps: f.groups == 1 && f.depth < 16 && f.cols[0].Dilation == 1}
}

// pixelLimit keeps the table of a block small, and the runs that it may have to patch.
func (f *filters) pixelLimit() int { return max(1<<15/f.taps(), tileHeights[0]) }

// shift returns the first channel of the source that a panel reads.
func (f *filters) shift(p panel) int {
	if f.kind == lanewise {
		return p.first
	}
	return p.group * f.depth
}

// place returns the offset in bytes of a packed tap.
func (f *filters) place(p panel, tap int) int {
	return (p.start*f.taps() + tap*p.width) * f.depth * f.size
}

// PackedBytes returns the size of the packed weights.
func (f *filters) PackedBytes() int {
	return f.groups * f.vectors * f.lanes * f.taps() * f.depth * f.size
}

// Form is equal for all filters that pack one weight alike.
type Form struct {
	lanes, each, columns, groups, depth, h, w int
	transformed                               bool
	order                                     [2][4]int
}

// Form describes the packed weights.
func (f *filters) Form() Form {
	return Form{f.lanes, f.each, f.columns, f.groups, f.depth, f.h, f.w, f.pairs != nil, f.order}
}

// PackParts returns the number of parts of Pack.
func (f *filters) PackParts() int { return f.groups * f.each }

// slice returns how much of the depth goes through the cache at a time.
func (f *filters) slice() int { return min(max(144/f.taps(), 1), f.depth) }

// read sets temp, of [n, taps, width], to a panel of the weight from row k of the depth on.
func (f *filters) read(temp, weight unsafe.Pointer, p panel, k, n, taps int) {
	if p.count < p.width {
		clear(Slice[byte](temp, n*taps*p.width*f.size))
	}
	if !f.turned {
		move(f.size, temp, p.width, 1, unsafe.Add(weight, (p.column*f.depth+k)*taps*f.size), 1, f.depth*taps, n*taps, p.count)
		return
	}
	for i := range n {
		from := ((p.group*f.depth+k+i)*f.columns + p.first) * taps
		move(f.size, unsafe.Add(temp, i*taps*p.width*f.size), p.width, 1, unsafe.Add(weight, from*f.size), 1, taps, taps, p.count)
	}
}

// Pack writes one panel of the packed weights.
func (f *filters) Pack(part int, packed, weight unsafe.Pointer, s *Scratch) {
	p, taps := f.at(part), f.taps()
	if f.pairs != nil {
		f.packTransformed(p, packed, weight, s)
		return
	}
	temp, row := s.Memory(f.slice()*taps*p.width*f.size), p.width*f.size
	for k := 0; k < f.depth && !s.Stopped(); k += f.slice() {
		n := min(f.slice(), f.depth-k)
		f.read(temp, weight, p, k, n, taps)
		for _, h := range f.rows {
			for _, w := range f.cols {
				for t := range h.Size * w.Size {
					tap, to := (h.tap+t/w.Size*h.tapPitch)*f.w+w.tap+t%w.Size*w.tapPitch, f.place(p, h.before*f.w+h.Size*w.before+t)
					move(f.size, unsafe.Add(packed, to+k*row), p.width, 1, unsafe.Add(temp, tap*row), taps*p.width, 1, n, p.width)
				}
			}
		}
	}
}
