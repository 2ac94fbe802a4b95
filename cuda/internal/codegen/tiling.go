package codegen

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
)

// tiling is how a kernel's work is dealt out to threads. reduce.cu explains the terms.
type tiling struct {
	template       string // the function of reduce.cu
	vector, unroll int
	shift, loads   int
	lanes, rows    int
	threads        int // per block
	tiles, splits  int
	matrix         matrix // of a Map that transposes
	inStep         bool   // whether the packs of a thread of a Map have the same columns

	maxThreads, maxTiles int
	resident             int // as in Kernel
}

// matrix has the numbers of map.cu's InTiles.
type matrix struct{ warpRows, rows, cols, packs, across, down int }

const (
	shortRows = "reduce_short_rows"
	longRows  = "reduce_rows"
	columns   = "reduce_columns"
)

const (
	warp         = 32
	blockThreads = 256
	// Up to this many elements a kernel is bound by latency, so each thread takes as few as it can.
	fewElements = 1 << 15
	// A split reduction aims at this many blocks per multiprocessor. Rows take a few waves, to even out
	// their ends. Columns take one, since each of their blocks leaves many partial states.
	rowBlocks, columnBlocks = 16, 4
	// A split of rows costs a round trip through memory, which about this many batches per thread repay.
	minSplitBatches = 4
	// Each column of a strip has a state of its own. The registers for more cost more than wider loads gain.
	maxStrip = 4
	// tileWidth is the width of map.cu.
	tileWidth = 16
)

// dividing returns the largest power of two up to limit that divides n.
func dividing(n, limit int) int { return min(n&-n, limit) }

func (g *Generator) vectorFor(n int, accesses []plan.Access) int {
	if n <= fewElements {
		return 1
	}
	return g.widestVector(accesses)
}

// IsAligned reports whether the widest loads can begin at a buffer's first element.
func IsAligned(b plan.Buffer) bool { return b.Stride%16 == 0 }

// widestVector returns the elements per pack that make the widest streamed access 16 bytes.
func (g *Generator) widestVector(accesses []plan.Access) int {
	widest := 0
	for _, a := range accesses {
		if a.Buffer != noBuffer && !IsAligned(g.Buffers[a.Buffer]) {
			return 1
		}
		if strides := a.Layout.Strides; a.Buffer != noBuffer && strides[len(strides)-1] == 1 && !a.Layout.Repeats() {
			widest = max(widest, g.Buffers[a.Buffer].Type.Size())
		}
	}
	if widest == 0 {
		widest = 4
	}
	return min(16/widest, 8)
}

// unrolling returns how many packs a thread takes at once, up to limit. Long code
// has enough in flight without, and more of it would crowd the registers and the compiler.
func unrolling(k *plan.Kernel, limit int) int {
	weight := 0
	for _, in := range k.Code {
		switch {
		case in.Op == ir.Param && staysInColumn(k, in.Access.Layout):
			weight += 2
		case in.Op == ir.Param:
			weight += 16
		case in.Fn != nil:
			weight += in.Fn.Cost
		}
	}
	for limit > 1 && weight*limit > 256 {
		limit /= 2
	}
	return limit
}

// busyThreads is the number of threads that keeps the device's memory busy.
func (g *Generator) busyThreads() int { return g.Multiprocessors * 1024 }

func (g *Generator) tileMap(k *plan.Kernel, accesses []plan.Access) tiling {
	vector := g.vectorFor(k.N, accesses)
	for _, in := range transposingLoads(k) {
		m := matrixOf(in)
		t := tiling{vector: dividing(m.cols, vector), unroll: unrolling(k, 4), threads: blockThreads}
		if !m.isLarge(k, t.vector) {
			continue
		}
		for t.unroll > 1 && t.threads*t.unroll/tileWidth > m.rows {
			t.unroll /= 2
		}
		t.setMatrix(k, m)
		return t
	}
	t := tiling{vector: vector, unroll: 1}
	packs := k.N / t.vector
	if packs >= 8*g.busyThreads() {
		t.unroll = unrolling(k, 2)
	}
	t.threads = min(layout.RoundUp(packs, warp), blockThreads)
	// The loads by channel of a batch norm would take several times the bytes of its images from the L1 cache.
	if threads := threadsInStep(k, vector); threads > 0 && k.N > schedule.SmallMap {
		t.inStep, t.threads, t.unroll = true, threads, min(max(packs/(2*g.busyThreads()), 2), 4)
	}
	t.tiles = layout.CeilDiv(packs, t.threads*t.unroll)
	return t
}

// threadsInStep returns a size of block in which a thread can keep what a Map loads by column. It returns zero if that would gain little.
func threadsInStep(k *plan.Kernel, vector int) int {
	var columns, byColumn, streamed int // the last two in bytes
	for _, in := range k.Code {
		if l := in.Access.Layout; in.Op == ir.Param && len(l.Shape) == 2 && l.Strides[0] == 0 && (columns == 0 || l.Shape[1] == columns) {
			columns, byColumn = l.Shape[1], byColumn+in.Type.Size()
		} else if in.Op == ir.Param {
			streamed += in.Type.Size()
		}
	}
	const mostBytes = 4 * 80 // in a thread's registers
	if packs := columns / vector; byColumn >= 3*streamed && byColumn*vector <= mostBytes && packs > 0 && packs <= blockThreads && columns%vector == 0 {
		return blockThreads / packs * packs
	}
	return 0
}

// transposingLoads returns those that are contiguous along an outer axis.
func transposingLoads(k *plan.Kernel) (loads []plan.Instr) {
	for _, in := range k.Code {
		l := in.Access.Layout
		if axis := slices.Index(l.Strides, 1); in.Op == ir.Param && axis >= 0 && axis < len(l.Shape)-1 && !l.Repeats() {
			loads = append(loads, in)
		}
	}
	return loads
}

func matrixOf(load plan.Instr) matrix {
	l := load.Access.Layout
	axis := slices.Index(l.Strides, 1)
	return matrix{warpRows: min(32/load.Type.Size(), 16), rows: l.Shape[axis], cols: layout.Count(l.Shape[axis+1:])}
}

// isLarge reports whether the matrix repays tiles.
func (m matrix) isLarge(k *plan.Kernel, vector int) bool {
	return k.N > fewElements && min(m.rows, m.cols) >= tileWidth && m.cols/vector >= tileWidth/2
}

func (t *tiling) setMatrix(k *plan.Kernel, m matrix) {
	m.packs = m.cols / t.vector
	m.across, m.down = layout.CeilDiv(m.packs, tileWidth), layout.CeilDiv(m.rows, t.threads*t.unroll/tileWidth)
	t.matrix, t.tiles = m, k.N/(m.rows*m.cols)*m.across*m.down
}

func (g *Generator) tileReduce(k *plan.Kernel, accesses []plan.Access) (t tiling) {
	if vector := g.vectorFor(k.N, accesses); k.Inner == 1 {
		t = g.tileRows(k, vector)
	} else {
		t = g.tileColumns(k, vector)
	}
	if t.loads = t.unroll; t.splits > 1 {
		t.maxTiles = t.tiles
	}
	return t
}

func (g *Generator) tileRows(k *plan.Kernel, vector int) tiling {
	t := tiling{template: longRows, vector: vector, rows: 1, splits: 1}
	if k.Len < 16*t.vector { // too short to repay a head and a tail
		t.vector = dividing(k.Len, t.vector)
	}
	packs, inFlight := k.Len/t.vector, unrolling(k, 4)
	if t.vector == 1 && k.N > fewElements {
		inFlight = unrolling(k, 16)
	}

	// A warp merges cheaply. More lanes must each have several batches, unless the device would idle.
	batches := layout.CeilDiv(packs, inFlight)
	t.lanes = min(layout.CeilPow2(batches), max(warp, layout.CeilPow2(layout.CeilDiv(batches, 4))), blockThreads)
	for t.lanes < min(packs, blockThreads) && k.Outer*t.lanes < g.busyThreads() {
		t.lanes *= 2
	}
	t.unroll = min(inFlight, layout.CeilDiv(packs, t.lanes))
	if k.Len%t.vector == 0 && t.lanes <= warp && packs <= t.lanes*t.unroll {
		t.template = shortRows
		t.rows = max(min(inFlight/t.unroll, k.Outer*t.lanes/(4*g.busyThreads())), 1)
	}
	t.threads = min(layout.RoundUp(k.Outer*t.lanes, warp), blockThreads)
	t.tiles = layout.CeilDiv(k.Outer, t.threads/t.lanes*t.rows)
	if t.lanes == t.threads {
		t.splits = g.splits(t, packs, rowBlocks, minSplitBatches)
	}
	return t
}

// heldElements returns how many of a row a thread should take. Of the longest rows it takes twice as many.
func heldElements(r *schedule.Rows) int {
	if r.Words() > 4 {
		return 8
	}
	return 16
}

func (g *Generator) tileHeldRows(r *schedule.Rows, accesses []plan.Access) tiling {
	const minLanes, maxLanes = 4, 512
	t := tiling{vector: dividing(r.Len, g.vectorFor(r.Count*r.Len, accesses))}
	packs, held := r.Len/t.vector, heldElements(r)
	t.lanes = min(layout.CeilPow2(layout.CeilDiv(r.Len, held)), maxLanes)
	for t.lanes < min(packs, blockThreads) && (t.lanes < minLanes || r.Count*t.lanes < g.busyThreads()) {
		t.lanes *= 2
	}
	t.unroll = layout.CeilDiv(packs, t.lanes)
	t.loads = t.unroll
	t.threads = max(min(layout.RoundUp(r.Count*t.lanes, warp), blockThreads/2), t.lanes)
	t.tiles = layout.CeilDiv(r.Count, t.threads/t.lanes)
	return t
}

func (g *Generator) tileColumns(k *plan.Kernel, vector int) tiling {
	t := tiling{template: columns, vector: dividing(k.Inner, min(vector, maxStrip)), rows: 1}
	perRow := k.Inner / t.vector
	strips, inFlight := k.Outer*perRow, unrolling(k, 8)
	if t.vector == 1 && k.N > fewElements {
		inFlight = unrolling(k, 16)
	}

	width := min(perRow, warp)
	if strips < 16*warp && t.vector > 1 || strips < g.Multiprocessors*warp && k.N <= 64*fewElements {
		width = min(perRow, 8) // more tiles, and so fewer splits to merge
	}
	t.lanes = min(blockThreads/width, layout.CeilDiv(k.Len, inFlight))
	if width == warp && strips >= 4*g.busyThreads() {
		t.lanes = 1
	}
	width = min(blockThreads/t.lanes/width*width, strips)
	t.unroll = min(inFlight, layout.CeilDiv(k.Len, t.lanes))
	t.threads, t.tiles = width*t.lanes, layout.CeilDiv(strips, width)
	// One block merges all of a tile's partial states, so each of its lanes should get few.
	t.splits = min(g.splits(t, k.Len, blocksOfColumns(k), 1), 32*t.lanes)
	if t.splits > 1 {
		t.resident = residentColumns(k, t.unroll)
	}
	return t
}

// blocksOfColumns returns how many a multiprocessor holds. A thread keeps what it loads by column, and so may need more registers.
func blocksOfColumns(k *plan.Kernel) int {
	kept := 0
	for _, in := range k.Code {
		if in.Op == ir.Param && staysInColumn(k, in.Access.Layout) {
			kept++
		}
	}
	if kept > 3 {
		return columnBlocks - 1
	}
	return columnBlocks
}

// residentColumns keeps light code from saving registers for blocks that never come, by having fewer loads in flight.
func residentColumns(k *plan.Kernel, unroll int) int {
	if unroll >= 8 && k.Code[len(k.Code)-1].Type.Size() == 4 {
		return blocksOfColumns(k)
	}
	return 0
}

// splits returns over how many blocks to spread a line of packs.
func (g *Generator) splits(t tiling, packs, perMultiprocessor, leastBatches int) int {
	batches := layout.CeilDiv(packs, t.lanes*t.unroll)
	return max(min(g.Multiprocessors*perMultiprocessor/t.tiles, batches/leastBatches), 1)
}
