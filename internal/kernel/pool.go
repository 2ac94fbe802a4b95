package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// Pool computes max and average pooling and their gradients, with the channels in the lanes of its
// vectors. Planes that lie apart are first interleaved, a few at a time.
type Pool[T float] struct {
	layout.Pool
	kind       Pooling
	channels   int // of an image, or 1
	group      int // the channels or planes of a part
	groups     int // in an image, or in all if planes are interleaved
	bands      int // parts that share the rows
	rows, cols []windowRun
	// The same for the windows of the result over the input, by which PoolSpread adds up.
	readerRows, readerCols []windowRun
}

// windowRun is consecutive results along one axis whose windows have equal sizes and equal distances.
type windowRun struct {
	results, taps  layout.Span // the taps of the first
	step, dilation int
	divisor        int
}

func runsOf(n, dilation int, window func(int) layout.Span, divisor func(int) int) (runs []windowRun) {
	for i := range n {
		next := windowRun{layout.Span{First: i, Count: 1}, window(i), 0, dilation, divisor(i)}
		if len(runs) > 0 {
			r := &runs[len(runs)-1]
			if r.results.Count == 1 {
				r.step = next.taps.First - r.taps.First
			}
			if r.taps.Count == next.taps.Count && r.divisor == next.divisor && r.taps.First+r.results.Count*r.step == next.taps.First {
				r.results.Count++
				continue
			}
		}
		runs = append(runs, next)
	}
	return runs
}

const interleaved = 8

// NewPool plans the work for images of [H, W, channels].
func NewPool[T float](kind Pooling, g layout.Pool, channels int) *Pool[T] {
	p := &Pool[T]{Pool: g, kind: kind, channels: channels, group: channels, groups: 1, bands: 1}
	reads := func(w layout.Window) []windowRun {
		return runsOf(w.Out, w.Dilation, w.Reads, func(o int) int { return g.Divisor(w, o) })
	}
	readers := func(w layout.Window) []windowRun { return runsOf(w.In, 1, w.Readers, func(int) int { return 1 }) }
	if p.rows, p.cols = reads(g.H), reads(g.W); kind == PoolSpread {
		p.readerRows, p.readerCols = readers(g.H), readers(g.W)
	}
	switch wanted := layout.CeilDiv(4*Threads(), g.Planes/channels); {
	case channels == 1 && g.Planes >= interleaved && p.inVectors():
		p.group, p.groups = interleaved, layout.CeilDiv(g.Planes, interleaved)
	case kind == PoolScatter || kind == PoolSpread:
		p.group = min(layout.CeilDiv(channels, Lanes*wanted)*Lanes, channels)
		p.groups = layout.CeilDiv(channels, p.group)
	default:
		p.bands = min(wanted, g.H.Out)
	}
	return p
}

func (p *Pool[T]) inVectors() bool {
	return unsafe.Sizeof(T(0)) == 4 && p.kind != PoolGather && vectorPools[PoolMax][0] != nil
}

func (p *Pool[T]) interleaves() bool { return p.group > p.channels }

// Parts returns the number of parts of Do.
func (p *Pool[T]) Parts() int {
	if p.interleaves() {
		return p.groups
	}
	return p.Planes / p.channels * p.groups * p.bands
}

// TableBytes returns about how much memory p holds.
func (p *Pool[T]) TableBytes() int {
	return int(unsafe.Sizeof(*p)) + (cap(p.rows)+cap(p.cols)+cap(p.readerRows)+cap(p.readerCols))*int(unsafe.Sizeof(windowRun{}))
}

// image is some channels of an image, whose pixels lie pitch elements apart.
type image[T float] struct {
	data                   []T
	width, pitch, channels int
}

func (m image[T]) address(row, col int) uintptr { return addressOf(m.data[(row*m.width+col)*m.pitch:]) }

func (m image[T]) fill(first, pixels int, v T) {
	if m.channels == m.pitch {
		Fill(m.data[first*m.pitch:][:pixels*m.pitch], v)
		return
	}
	for i := first; i < first+pixels; i++ {
		Fill(m.data[i*m.pitch:][:m.channels], v)
	}
}

// Do computes one part of dst. If there is only one operand, b is a too.
func (p *Pool[T]) Do(part int, dst, a, b []T, s *Scratch) {
	size := int(unsafe.Sizeof(T(0)))
	tensors, wide := [...][]T{dst, a, b}, [...]bool{p.kind == PoolScatter || p.kind == PoolSpread, p.kind != PoolSpread, p.kind == PoolGather}
	used, spare := 2+flag(p.kind == PoolGather || p.kind == PoolScatter), p.H.Out*p.W.Out*p.group*flag(p.kind == PoolSpread)
	room := spare + (len(dst)+len(a)+len(b)*(used-2))/p.Planes*interleaved*flag(p.interleaves())
	memory := Slice[T](s.Memory(room*size+1), room)
	shares, memory := memory[:spare], memory[spare:]
	band, channel, plane := part%p.bands, part/p.bands%p.groups*p.group, part/p.bands/p.groups*p.channels
	var images [3]image[T]
	for i, t := range tensors[:used] {
		pixels, width := len(t)/p.Planes, [...]int{p.W.Out, p.W.In}[flag(wide[i])]
		if !p.interleaves() {
			images[i] = image[T]{t[plane*pixels+channel:], width, p.channels, min(p.group, p.channels-channel)}
			continue
		}
		plane = min(channel, p.Planes-interleaved) // the last part computes some planes again, but writes only its own
		images[i], memory = image[T]{memory[:pixels*interleaved], width, interleaved, interleaved}, memory[pixels*interleaved:]
		if i > 0 {
			move(size, Pointer(images[i].data), interleaved, 1, Pointer(t[plane*pixels:]), 1, pixels, pixels, interleaved)
		}
	}
	p.compute(images[0], images[1], images[2], shares, band, s)
	if pixels := len(dst) / p.Planes; p.interleaves() {
		move(size, Pointer(dst[channel*pixels:]), pixels, 1, Pointer(images[0].data[channel-plane:]), 1, interleaved, plane+interleaved-channel, pixels)
	}
}

func (p *Pool[T]) compute(dst, a, b image[T], shares []T, band int, s *Scratch) {
	top, bottom := share(band, p.bands, p.H.Out)
	switch p.kind {
	case PoolGather:
		s.pool.v = int(addressOf(b.data) - addressOf(a.data))
		p.slide(PoolGather, dst, a, p.rows, p.cols, top, bottom, s)
	case PoolScatter:
		dst.fill(0, p.H.In*p.W.In, 0)
		s.pool.v = int(addressOf(dst.data) - addressOf(a.data))
		p.slide(PoolScatter, b, a, p.rows, p.cols, top, bottom, s)
	case PoolSpread:
		divided := image[T]{shares, a.width, a.channels, a.channels}
		p.slide(PoolSpread, divided, a, p.rows, p.cols, top, bottom, s)
		p.slide(PoolAverage, dst, divided, p.readerRows, p.readerCols, 0, p.H.In, s)
	default:
		p.slide(p.kind, dst, a, p.rows, p.cols, top, bottom, s)
	}
}

// slide takes the windows of x that belong to the rows of y from top to bottom.
// For PoolSpread it only divides each element of x as it would that window's sum.
func (p *Pool[T]) slide(kind Pooling, y, x image[T], rows, cols []windowRun, top, bottom int, s *Scratch) {
	a, size := &s.pool, int(unsafe.Sizeof(T(0)))
	for _, h := range rows {
		for r := max(h.results.First, top); r < min(h.results.First+h.results.Count, bottom); r++ {
			for _, w := range cols {
				row := h.taps.First + (r-h.results.First)*h.step
				if kind == PoolSpread {
					row, h.taps.Count, w.taps, w.step = r, 1, layout.Span{First: w.results.First, Count: 1}, 1
				}
				if h.taps.Count == 0 || w.taps.Count == 0 {
					if kind != PoolScatter {
						y.fill(r*y.width+w.results.First, w.results.Count, [...]T{0, T(math.Inf(-1))}[flag(kind == PoolMax)])
					}
					continue
				}
				a.rows, a.cols, a.divisor = h.taps.Count, w.taps.Count, float64(h.divisor)*float64(w.divisor)
				a.colStep, a.rowStep, a.factor = w.dilation*x.pitch*size, h.dilation*x.width*x.pitch*size, 1/a.divisor
				a.xStep, a.yStep = w.step*x.pitch*size, y.pitch*size
				// A stretch ends soon enough to look for a stop.
				for i, n := 0, 1+(1<<20)/(a.rows*a.cols*x.channels); i < w.results.Count; i += n {
					if s.Stopped() {
						return
					}
					a.x, a.y, a.count = x.address(row, w.taps.First+i*w.step), y.address(r, w.results.First+i), min(n, w.results.Count-i)
					p.windows(min(kind, PoolAverage), a, x.channels)
				}
			}
		}
	}
}

func (p *Pool[T]) windows(kind Pooling, a *poolArgs, channels int) {
	for i, lanes := range [...]int{16, 8} {
		if a.channels = channels &^ (lanes - 1); a.channels > 0 && p.inVectors() {
			vectorPools[kind][i](a)
			a.x, a.y, channels = a.x+uintptr(4*a.channels), a.y+uintptr(4*a.channels), channels-a.channels
		}
	}
	if a.channels = channels; channels > 0 {
		poolWindows[T](kind, a)
	}
}
