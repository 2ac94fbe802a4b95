package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// In this way a block of A stays in the L2 cache, and the panels of B pass it one by one. They come from a
// packed copy of B, in which each has the whole depth. Without one, each is packed just before its use.

const (
	packingRows   = 224      // the most that a part has if it packs B
	leastPartWork = 2 << 20  // in multiplications, for a part that only evens out the threads' times
	mostPacked    = 16 << 20 // bytes of a copy that serves one product
)

// suitsPanels reports whether the product can go this way, and has too many rows to be bound by memory.
func (g *Gemm) suitsPanels() bool {
	g.setTypes()
	size := g.Type.Size()
	return g.Batch == 1 && g.M > 8 && g.N*size >= 256 && g.K*g.N*size >= farBytes && g.readsA() && !g.suitsDots()
}

// packsPanels reports whether it should go this way without a copy. A panel must then be long runs of B.
func (g *Gemm) packsPanels() bool {
	return g.suitsPanels() && g.B.Row == 1 && tiles.packColumns[g.TypeB] != nil && g.M <= partRows
}

// WantsPacked reports whether the product is faster with a packed copy of B, if that is there already. Halves would double.
func (g *Gemm) WantsPacked() bool {
	return g.suitsPanels() && g.TypeB == g.Type && (g.M > 16 || g.B.Row != 1 || !g.suitsTurned())
}

// RepaysPacking reports whether so many rows share B that it is faster to begin by making that copy.
func (g *Gemm) RepaysPacking() bool {
	return g.suitsPanels() && g.M >= 2*partRows && g.K <= mostPacked/g.Type.Size()/g.N
}

// PackedBytes returns the size of the copy. Its layout depends only on Type, K and N.
func (g *Gemm) PackedBytes() int { return g.K * layout.RoundUp(g.N*g.Type.Size(), tiles.vector) }

// packedShape returns how much of B one part of Pack takes, so that it reads long runs.
func (g *Gemm) packedShape() (depth, cols int) {
	panel := tiles.bytes / g.Type.Size()
	if g.B.Col != 1 {
		return pieceOf(g.K, 2*blockDepth, 32), 4 * panel
	}
	return 64, pieceOf(g.N, 768, panel)
}

// PackParts returns how many parts Pack has.
func (g *Gemm) PackParts() int {
	depth, cols := g.packedShape()
	return layout.CeilDiv(g.K, depth) * layout.CeilDiv(g.N, cols)
}

// Pack writes a part of the copy.
func (g *Gemm) Pack(dst unsafe.Pointer, part int, s *Scratch) {
	p := gemmPart{Gemm: *g, s: s, size: g.Type.Size(), panel: tiles.bytes / g.Type.Size()}
	p.setTypes()
	depth, cols := g.packedShape()
	k, left := part/layout.CeilDiv(g.N, cols)*depth, part%layout.CeilDiv(g.N, cols)*cols
	p.packedA, p.packedB, s.gemm.next = s.Memory(depth*bandRows*p.size), unsafe.Add(dst, left*g.K*p.size), fetcher{}
	p.packWithin(g.B.operand(p.TypeB, 0).from(k, left), min(depth, g.K-k), min(cols, g.N-left), k, g.K)
}

// splitPanels is Split for this way. With a packed B, threads share out the rows if they can: the
// kernels before and after mostly do so too, and each thread then finds its own in its cache.
func (g *Gemm) splitPanels(threads int) int {
	g.splitTiles(1) // whose depth decides the bits
	g.way = byPanels
	panel, down, wanted := tiles.bytes/g.Type.Size(), layout.CeilDiv(g.M, packingRows), threads
	if threads > 1 {
		wanted *= min(max(g.K*g.N/(threads*leastPartWork/g.M+1), 1), 3)
	}
	if g.Packed != nil {
		// So many rows take as long to multiply with a panel as that takes to come from memory.
		least := 3 * tiles.vector / 4
		down = layout.CeilDiv(g.M, 2*least)
		if even := layout.RoundUp(down, threads); g.M/even >= least {
			down = even
		}
	}
	rows := layout.CeilDiv(g.M, down)
	across := layout.CeilDiv(g.K*g.N, partWork/rows)
	if down >= 2*threads { // whole rows are cheaper to finish
		wanted = 0
	}
	for (across*down < wanted || across*down%threads != 0 && across*down < 8*threads) && g.N/(across+1) >= panel {
		across++
	}
	g.rows, g.cols = rows, layout.RoundUp(layout.CeilDiv(g.N, across), panel)
	return layout.CeilDiv(g.M, g.rows) * layout.CeilDiv(g.N, g.cols)
}

// panels computes a part in this way.
func (g *Gemm) panels(part int, s *Scratch) {
	across := layout.CeilDiv(g.N, g.cols)
	top, left := part/across*g.rows, part%across*g.cols
	// The threads work from both ends towards the middle, which tells where this one is likely to go on.
	following := part + 1
	if 2*part >= across*layout.CeilDiv(g.M, g.rows) {
		following = part - 1
	}
	a, b, c := g.A.operand(g.TypeA, 0).from(top, 0), g.B.operand(g.TypeB, 0), g.C.operand(g.Type, 0).from(top, 0)
	p := gemmPart{Gemm: *g, s: s, size: c.size, panel: tiles.bytes / c.size, height: min(g.rows, g.M-top)}
	if g.Packed == nil {
		p.place(layout.RoundUp(g.depth*bandRows*p.size, cacheLine), g.depth*tiles.bytes, linesOf(b, p.panel, g.depth), lines{})
	} else {
		p.place(0, 0, lines{}, lines{})
	}
	t, right := &s.gemm.tile, min(left+g.cols, g.N)
	t.aRow, t.aCol, t.bStep, t.ahead = a.row*p.size, p.size, 0, &s.gemm.next.ahead
	for k := 0; k < g.K; k += g.depth {
		if t.depth, t.accumulate = min(g.depth, g.K-k), k; g.Accumulate {
			t.accumulate = 1
		}
		for col := left; col < right; col += p.panel {
			if s.Stopped() {
				return
			}
			n := min(p.panel, right-col)
			if t.b, t.bRow = p.packedB, layout.RoundUp(n*p.size, tiles.vector); g.Packed != nil {
				t.b = Pointer(p.packedPanel(k, col))
			} else {
				p.pack(b.from(k, col), t.depth, n)
			}
			switch {
			case col+n < right:
				p.fetchPanel(&b, k, col+n)
			case k+g.depth < g.K:
				p.fetchPanel(&b, k+g.depth, left)
			default:
				p.fetchPanel(&b, 0, following%across*g.cols)
			}
			p.multiplyPanel(a.at(0, k), c.at(0, col), n)
		}
	}
	if g.Finisher != nil {
		g.Finisher.Finish(top*g.C.Row+left, p.height, right-left, g.C.Row, s)
	}
}

// packedPanel returns the panel that begins at a row and a column of B.
func (p *gemmPart) packedPanel(k, col int) []byte {
	row := min(tiles.bytes, ((p.N-col)*p.size+tiles.vector-1)&-tiles.vector)
	return Slice[byte](unsafe.Add(p.Packed, col*p.K*p.size+k*row), min(p.depth, p.K-k)*row)
}

// fetchPanel has the next kernels fetch that panel, or what it is packed from.
func (p *gemmPart) fetchPanel(b *operand, k, col int) {
	if next := &p.s.gemm.next; p.Packed != nil {
		next.aimAtRun(p.packedPanel(k, col))
	} else {
		next.aim(b.at(k, col), min(p.panel, p.N-col), min(p.depth, p.K-k))
	}
}

// multiplyPanel takes all the part's rows through the tile's panel, which has n columns.
func (p *gemmPart) multiplyPanel(a, c unsafe.Pointer, n int) {
	t, left := &p.s.gemm.tile, layout.CeilDiv(p.height, tiles.rows)
	kernel, cRow := p.kernels(p.Type)[t.bRow>>tiles.shift-1], p.C.Row*p.size
	p.s.gemm.next.spread(max(left-1, 1), t.depth/tileUnroll) // which leaves the last tile's time for it to arrive
	// The last tiles lack a row each, since one of few rows would leave the multipliers idle.
	for r := 0; left > 0; {
		t.rows = layout.CeilDiv(p.height-r, left)
		count := p.height - r - left*(t.rows-1)
		if t.a, t.c, t.cRow = unsafe.Add(a, r*t.aRow), unsafe.Add(c, r*cRow), cRow; n*p.size == t.bRow {
			t.more, t.aStep, t.cStep = count-1, t.rows*t.aRow, t.rows*cRow
			kernel(t)
		} else {
			count = 1
			p.narrowTile(kernel, n)
		}
		r, left = r+count*t.rows, left-count
	}
}
