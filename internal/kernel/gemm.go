package kernel

import (
	"cmp"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Matrix is a stack of strided matrices. Strides are in elements.
type Matrix struct {
	Ptr             unsafe.Pointer
	Batch, Row, Col int
}

func (m Matrix) turned() Matrix { return Matrix{m.Ptr, m.Batch, m.Col, m.Row} }

// Gemm is a Job that sets C = A·B for each matrix of a batch, in Float32 or
// Float64. A is M×K, B is K×N, and the rows of C are contiguous. No size is zero.
// Each element sums over K in one fixed order, however the work is split.
//
// Unless it is given a packed B, it packs one block at a time, and multiplies that while the next is on its way from memory.
type Gemm struct {
	Type           dtype.Type
	Batch, M, N, K int
	A, B, C        Matrix
	// TypeA and TypeB may say that an operand of a Float32 product holds halves. Its rows or its columns then are contiguous.
	TypeA, TypeB dtype.Type
	Packed       unsafe.Pointer // nil, or if WantsPacked or RepaysPacking, what Pack wrote; it changes only the time
	Accumulate   bool           // add to C instead
	Finisher     Finisher       // or nil; it gets indices of C

	isPaired     bool // see Pairing
	way          way
	rows, cols   int // of C, per part
	depth, width int // of a block of B
}

// way is how a Gemm computes.
type way uint8

const (
	byTiles way = iota
	byDots
	bySums
	byTurnedTiles
	byPanels
)

// A tile of C stays in registers, its rows of A in the L1 cache, and a packed block of B in the L2 cache.
const (
	blockDepth, blockBytes = 384, 768      // the bytes of one row; a multiple of every panel's
	bandRows               = 48            // of A that are packed at once; a multiple of every tile's
	partRows, partWork     = 384, 64 << 20 // the most that a part should have; work is in multiplications
	cachedBytes            = 512 << 10     // of A or C that stay in the L2 cache beside a block
	farBytes               = 64 << 10      // from which on B is likely not to be in the cache
)

// pieceOf returns the size of the fewest equal pieces of n that have at most about the given size, in whole units.
func pieceOf(n, most, unit int) int {
	return layout.RoundUp(layout.CeilDiv(n, layout.CeilDiv(n, most)), unit)
}

// Split shares the product among up to the given number of threads and returns
// the number of parts to pass to Run.
func (g *Gemm) Split(threads int) int {
	switch g.setTypes(); {
	case g.Packed != nil:
		return g.splitPanels(threads)
	case g.suitsDots():
		return g.splitDots(threads)
	case g.suitsSums():
		return g.splitColumns(bySums, threads)
	case g.B.Row == 1 && g.suitsTurned():
		g.splitTiles(1) // whose depth decides the bits
		return g.splitColumns(byTurnedTiles, threads)
	case g.packsPanels():
		return g.splitPanels(threads)
	}
	return g.splitTiles(threads)
}

func (g *Gemm) setTypes() { g.TypeA, g.TypeB = cmp.Or(g.TypeA, g.Type), cmp.Or(g.TypeB, g.Type) }

// kernels returns the tiles for a B that is stored as t.
func (g *Gemm) kernels(t dtype.Type) []func(*tileArgs) {
	if g.isPaired {
		return pairKernels.tiles
	}
	return tiles.kernels[t]
}

func (g *Gemm) suitsDots() bool { return suitsDots(min(g.M, g.N), g.K) && g.A.Col == 1 && g.B.Row == 1 }

// splitTiles is Split for the micro-kernels, whatever the shape.
func (g *Gemm) splitTiles(threads int) int {
	g.setTypes()
	g.way = byTiles
	size := g.Type.Size()
	depth, bytes := blockDepth, blockBytes
	switch {
	case g.B.Col == 1 && g.M <= tiles.rows: // memory is fastest along its rows
		depth, bytes = 16, 4*blockBytes
	case g.B.Col == 1 && g.M <= bandRows/2:
		depth /= 2
	case !g.readsA(): // A is packed again for each block of columns
		depth, bytes = depth/2, 2*bytes
	case g.B.Col != 1 && g.K*g.N*size >= farBytes && min(g.M, partRows)*g.K*size <= cachedBytes:
		bytes /= 4 // A is cheap to read again, and nothing overlaps the wait for the first block
	}
	g.depth, g.width = min(pieceOf(g.K, depth, min(depth, 32)), g.K), bytes/size
	if g.rows, g.cols = g.M, g.N; threads == 1 && g.M <= partRows {
		return g.Batch
	}
	down := layout.CeilDiv(g.M, partRows)
	across := layout.CeilDiv(g.N, max(partWork/g.K/max(g.M/down, bandRows), g.width))
	// Parts side by side each pack their own B, so they are preferred until they get narrow, unless they pack A too.
	for parts := g.Batch * across * down; parts < 8*threads && parts%threads != 0; parts = g.Batch * across * down {
		if g.N/(across+1)*size >= 256 && (g.readsA() || g.N/(across+1) > g.M/(down+1)) {
			across++
		} else if g.M/(down+1) >= tiles.rows {
			down++
		} else {
			break
		}
	}
	g.rows, g.cols = layout.CeilDiv(g.M, down), layout.RoundUp(layout.CeilDiv(g.N, across), tiles.vector/size)
	return g.Batch * layout.CeilDiv(g.M, g.rows) * layout.CeilDiv(g.N, g.cols)
}

// readsA reports whether the tiles read A where it lies.
func (g *Gemm) readsA() bool { return g.A.Col == 1 && g.TypeA == g.Type }

// operand is one matrix of a product.
type operand struct {
	ptr            unsafe.Pointer
	row, col, size int
	t              dtype.Type
}

func (m Matrix) operand(t dtype.Type, batch int) operand {
	return operand{unsafe.Add(m.Ptr, batch*m.Batch*t.Size()), m.Row, m.Col, t.Size(), t}
}

func (o *operand) at(row, col int) unsafe.Pointer {
	return unsafe.Add(o.ptr, (row*o.row+col*o.col)*o.size)
}

// from returns the part of o that begins at a row and a column. Inner loops use at: a copy
// of the struct reads a store that cannot be forwarded, and so waits for those of the last tile.
func (o operand) from(row, col int) operand {
	o.ptr = o.at(row, col)
	return o
}

// gemmPart is one thread's state for some rows and columns of C.
type gemmPart struct {
	Gemm                   // a copy, or the original would escape to the heap
	s                      *Scratch
	size, height           int
	panel                  int // its columns
	packedA, packedB, edge unsafe.Pointer
}

// Do computes one part of C.
func (g *Gemm) Do(part int, s *Scratch) {
	switch g.way {
	case byTiles:
		g.blocks(part, s)
	case byPanels:
		g.panels(part, s)
	case byDots:
		g.dots(part, s)
	default:
		g.columns(part, s)
	}
}

// blocks computes a part by tiles.
func (g *Gemm) blocks(part int, s *Scratch) {
	batch, top, left := part, 0, 0
	if g.rows < g.M || g.cols < g.N {
		across, down := layout.CeilDiv(g.N, g.cols), layout.CeilDiv(g.M, g.rows)
		batch, top, left = part/(across*down), part/across%down*g.rows, part%across*g.cols
	}
	a, b, c := g.A.operand(g.TypeA, batch).from(top, 0), g.B.operand(g.TypeB, batch), g.C.operand(g.Type, batch).from(top, 0)
	p := gemmPart{Gemm: *g, s: s, size: c.size, height: min(g.rows, g.M-top)}
	right, width := min(left+g.cols, g.N), g.width
	if right-left > width {
		width = pieceOf(right-left, width, tiles.bytes/p.size)
	}
	p.layOut(a, b, min(width, right-left))
	for finished := left; left < right; left += width {
		if right-left <= width+tiles.vector/p.size {
			width = right - left
		}
		cols := width
		if p.panel = tiles.bytes / p.size; (cols*p.size-1)>>tiles.shift == 3 {
			p.panel = 2 * tiles.vector / p.size // rather than three vectors and one
		}
		for k := 0; k < g.K; k += g.depth {
			if s.Stopped() {
				return
			}
			following := a.ptr
			switch next := &s.gemm.next; {
			case k+g.depth < g.K:
				following = a.at(0, k+g.depth)
				next.aim(b.at(k+g.depth, left), cols, min(g.depth, g.K-k-g.depth))
			case left+width < right:
				next.aim(b.at(0, left+width), min(width, right-left-width), g.depth)
			default:
				next.aim(nil, 0, 0)
			}
			p.multiply(a.from(0, k), b.from(k, left), c.from(0, left), following, min(g.depth, g.K-k), cols, k > 0 || g.Accumulate)
		}
		// Long rows are cheaper to finish, so it waits for as many blocks as stay in the cache.
		if end := left + cols; g.Finisher != nil && (end == right || p.height*(end+cols-finished)*p.size > cachedBytes) {
			g.Finisher.Finish(batch*g.C.Batch+top*g.C.Row+finished, p.height, end-finished, g.C.Row, s)
			finished = end
		}
	}
}

// layOut takes the memory for blocks of about the given width, and lists the lines of the operands that are worth fetching early.
func (p *gemmPart) layOut(a, b operand, width int) {
	var next, nextA lines
	if !p.readsA() && p.M*p.K*a.size > cachedBytes {
		nextA = linesOf(operand{row: a.col, col: a.row, size: a.size}, bandRows, p.depth)
	}
	if p.K*p.N*b.size >= farBytes {
		next = linesOf(b, width, p.depth)
	}
	p.place(layout.RoundUp(p.depth*bandRows*p.size, cacheLine), layout.RoundUp(p.depth*(width*p.size+2*tiles.vector), cacheLine), next, nextA)
}

// place takes the memory for packed operands and for the lists.
func (p *gemmPart) place(bytesA, bytesB int, next, nextA lines) {
	p.packedB = p.s.Memory(bytesB + bytesA + tiles.rows*tiles.bytes + next.listBytes() + nextA.listBytes())
	p.packedA, p.edge = unsafe.Add(p.packedB, bytesB), unsafe.Add(p.packedB, bytesB+bytesA)
	p.s.gemm.next.list(next, unsafe.Add(p.edge, tiles.rows*tiles.bytes))
	p.s.gemm.nextA.list(nextA, unsafe.Add(p.edge, tiles.rows*tiles.bytes+next.listBytes()))
}

// multiply sets or adds the product of all the part's rows of A with a block of B. The next call has the following A.
func (p *gemmPart) multiply(a, b, c operand, following unsafe.Pointer, depth, cols int, adds bool) {
	t, next := &p.s.gemm.tile, &p.s.gemm.next
	size, width, lanes := p.size, p.panel, tiles.vector/p.size
	// B is read where it lies if it is used once, or is as dense as a panel. No vector may reach past its columns.
	direct := 0
	if b.col == 1 && (p.height <= tiles.rows && tiles.kernels[b.t] != nil || b.t == p.Type && b.row*size <= 256) {
		if direct = cols; cols&(lanes-1) != 0 {
			direct = cols / width * width
		}
	}
	if direct < cols {
		p.pack(b.from(0, direct), depth, cols-direct)
	}
	// If A is packed too, half of the panels fetch its next band.
	panels, nextA := layout.CeilDiv(cols, width), &p.s.gemm.nextA
	fetchesA := nextA.runs > 0 && panels > 1
	if forB := panels; next.runs > 0 {
		if fetchesA {
			forB /= 2
		}
		next.spread(layout.CeilDiv(p.height, tiles.rows)*forB, depth/tileUnroll)
	}
	if t.depth, t.accumulate = depth, 0; adds {
		t.accumulate = 1
	}
	for r := 0; r < p.height; r += t.rows {
		if t.rows = min(tiles.rows, p.height-r); p.readsA() {
			if rest := p.height - r; rest > tiles.rows && rest < 2*tiles.rows {
				t.rows = (rest + 1) / 2 // few rows would leave the multipliers idle
			}
			t.a, t.aRow, t.aCol = a.at(r, 0), a.row*size, size
		} else {
			if p.packA(a, r, depth); fetchesA && r%bandRows == 0 {
				if r+bandRows < p.height {
					nextA.aim(a.at(r+bandRows, 0), bandRows, depth)
				} else {
					nextA.aim(following, bandRows, depth)
				}
				nextA.spread(layout.CeilDiv(min(bandRows, p.height-r), tiles.rows)*(panels-panels/2), depth/tileUnroll)
			}
		}
		for panel := 0; panel < panels; {
			col := panel * width
			n := min(width, cols-col)
			vectors := (n*size + tiles.vector - 1) >> tiles.shift
			kernels, end := p.kernels(b.t), direct
			if t.b, t.bRow, t.bStep = unsafe.Add(b.ptr, col*b.size), b.row*b.size, width*b.size; col >= direct {
				kernels, end = p.kernels(p.Type), cols
				t.b, t.bRow, t.bStep = unsafe.Add(p.packedB, (col-direct)*depth*size), vectors*tiles.vector, width*depth*size
			}
			count := max(int(uint32(end-col)/uint32(width)), 1)
			if t.ahead = &next.ahead; fetchesA && panel < panels-panels/2 {
				t.ahead, count = &nextA.ahead, min(count, panels-panels/2-panel)
			}
			if t.c, t.cRow = c.at(r, col), c.row*size; n == vectors*lanes {
				t.more, t.aStep, t.cStep = count-1, 0, width*size
				kernels[vectors-1](t)
			} else {
				p.narrowTile(kernels[vectors-1], n)
			}
			panel += count
		}
	}
}

// narrowTile runs a kernel on one tile whose n columns end within a vector.
func (p *gemmPart) narrowTile(kernel func(*tileArgs), n int) {
	t := &p.s.gemm.tile
	narrow := t.c
	if t.c, t.cRow = p.edge, p.panel*p.size; t.accumulate != 0 {
		move(p.size, p.edge, p.panel, 1, narrow, p.C.Row, 1, t.rows, n)
	}
	kernel(t)
	move(p.size, narrow, p.C.Row, 1, p.edge, p.panel, 1, t.rows, n)
}
