package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// lookahead has a kernel fetch memory for later ones. In each round of its loop while next is below end, it
// fetches a burst of lines, whose offsets from base are the int32 values at next. A twin fetches nothing.
type lookahead struct {
	base, next, end uintptr
	burst           int

	share, limit uintptr // how far one call may take next, and all calls
}

const maxBurst = 32

// allow gives the next call of a kernel its share.
func (l *lookahead) allow() { l.end = min(l.next+l.share, l.limit) }

// lines is the shape of a block in memory.
type lines struct {
	runs, each, stride int // contiguous runs, their cache lines, and the bytes from one to the next
	byColumn           bool
}

// linesOf returns no runs if neither the rows nor the columns of a block are contiguous.
func linesOf(o operand, cols, rows int) lines {
	count := func(n, stride int) int { return layout.CeilDiv(n*o.size, cacheLine) + min(stride*o.size%cacheLine, 1) }
	switch {
	case o.col == 1:
		return lines{rows, count(cols, o.row), o.row * o.size, false}
	case o.row == 1:
		return lines{cols, count(rows, o.col), o.col * o.size, true}
	}
	return lines{}
}

func (l lines) listBytes() int { return 4 * (l.runs*l.each + maxBurst) }

// fetcher spreads the fetching of a block over the calls that come before its use.
type fetcher struct {
	lines
	ahead   lookahead
	offsets uintptr
}

// list writes the offsets for blocks of a shape to the given memory.
func (f *fetcher) list(shape lines, memory unsafe.Pointer) {
	*f = fetcher{lines: shape, offsets: uintptr(memory)}
	if shape.runs == 0 {
		return
	}
	list := Slice[int32](memory, shape.listBytes()/4)
	for run := range shape.runs {
		for i := range list[:shape.each] {
			list[i] = int32(run*shape.stride + i*cacheLine)
		}
		list = list[shape.each:]
	}
	clear(list)
}

// aim starts on a block, which may be smaller than those listed.
func (f *fetcher) aim(block unsafe.Pointer, cols, rows int) {
	if f.byColumn {
		rows = cols
	}
	f.ahead = lookahead{base: uintptr(block), next: f.offsets, limit: f.offsets + uintptr(4*min(rows, f.runs)*f.each)}
}

// runOffsets are those of the lines of a contiguous block.
var runOffsets = func() (offsets [2048 + maxBurst]int32) {
	for i := range offsets {
		offsets[i] = int32(i * cacheLine)
	}
	return offsets
}()

// aimAtRun starts on some contiguous bytes, or on as many as runOffsets has.
func (f *fetcher) aimAtRun(run []byte) {
	first := uintptr(unsafe.Pointer(&runOffsets))
	f.ahead = lookahead{base: uintptr(Pointer(run)), next: first, limit: first + uintptr(4*min(len(run)/cacheLine, len(runOffsets)-maxBurst))}
}

// spread shares what is left of the block among some calls, whose loops have so many rounds.
func (f *fetcher) spread(calls, rounds int) {
	if l := &f.ahead; l.next < l.limit {
		// Division is faster in 32 bits.
		share := (uint32(l.limit-l.next)/4-1)/uint32(calls) + 1
		l.share, l.burst = 4*uintptr(share), min(int((share-1)/uint32(max(rounds, 1))+1), maxBurst)
	}
}
