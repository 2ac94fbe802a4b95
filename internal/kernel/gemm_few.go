package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// With too many rows for dot products, but too few to repay packing B, these two ways read it where it lies.

// suitsTurned reports whether it is cheaper to pack A and transpose C, and so compute Cᵀ = Bᵀ·Aᵀ. That gives the same bits.
func (g *Gemm) suitsTurned() bool {
	size := g.Type.Size()
	rows := layout.RoundUp(g.M, tiles.vector/size)
	return g.Type == dtype.Float32 && g.M <= 64 && g.readsA() && g.TypeB == g.Type && !g.Accumulate && g.K*g.N*size >= farBytes &&
		rows*g.K*size <= cachedBytes*3/4 && rows-g.M+2*packCost*g.M/g.N+2*packCost*g.M/g.K < packCost*2/3
}

// turned computes some columns of C.
func (g *Gemm) turned(a, b, c operand, cols int, s *Scratch) {
	const band = 48 // columns that are transposed together; a multiple of every tile's rows
	p := gemmPart{Gemm: *g, s: s, size: c.size, panel: tiles.bytes / c.size}
	t, next, size := &s.gemm.tile, &s.gemm.next, c.size
	pitch, shape := layout.RoundUp(g.M, tiles.vector/size), linesOf(b, tiles.rows, g.K)
	packed := s.Memory((g.K+band)*pitch*size + shape.listBytes())
	sums := unsafe.Add(packed, g.K*pitch*size)
	next.list(shape, unsafe.Add(sums, band*pitch*size))
	next.aim(b.ptr, cols, g.K)
	for k := 0; k < g.K; k += g.depth {
		p.packedB = unsafe.Add(packed, k*pitch*size)
		p.pack(operand{a.at(0, k), 1, a.row, size, a.t}, min(g.depth, g.K-k), g.M)
	}
	kernels, calls := g.kernels(g.Type), layout.CeilDiv(g.K, g.depth)*layout.CeilDiv(g.M, p.panel)
	t.aRow, t.aCol, t.cRow, t.ahead = b.col*size, size, pitch*size, &next.ahead
	for first := 0; first < cols && !s.Stopped(); first += band {
		end := min(first+band, cols)
		for col := first; col < end; col += t.rows {
			t.rows = min(tiles.rows, end-col)
			next.aim(b.at(0, min(col+t.rows, cols-1)), cols-col-t.rows, g.K)
			next.spread(calls, g.depth/tileUnroll)
			for k := 0; k < g.K; k += g.depth {
				t.a, t.depth, t.accumulate = b.at(k, col), min(g.depth, g.K-k), k
				for row := 0; row < g.M; row += p.panel {
					t.bRow = min(p.panel, pitch-row) * size
					t.b, t.c = unsafe.Add(packed, (k*pitch+row*t.depth)*size), unsafe.Add(sums, ((col-first)*pitch+row)*size)
					kernels[t.bRow>>tiles.shift-1](t)
				}
			}
		}
		move(size, c.at(0, first), c.row, 1, sums, 1, pitch, g.M, end-first)
	}
}

// A kernel of sums adds so many rows of B, each times an element of A, to a row of C. It takes tileArgs
// whose depth is the bytes of each row of B, a multiple of a cache line. Unless aRow is zero, it fetches the lines that far ahead.
const summedRows = 8

// summedCols is a multiple of the elements in a cache line.
const summedCols = 32

// suitsSums reports whether the rows of B should stream past those of C, which stay in the cache.
func (g *Gemm) suitsSums() bool {
	return g.B.Col == 1 && g.M <= 2 && g.TypeA == g.Type && g.K >= summedRows && g.N >= 4*summedCols
}

// sums computes some columns of C.
func (g *Gemm) sums(a, b, c operand, cols int, s *Scratch) {
	t, kernel := &s.gemm.tile, tiles.sums[b.t]
	whole, each := cols&-summedCols, g.K/summedRows
	width, depth := pieceOf(max(whole, 1), (16<<10)/c.size/(g.M*g.M), summedCols), each*summedRows
	// The rows of a call lie far apart, since memory is fastest on several long streams.
	t.aCol, t.bRow = each*a.col*a.size, each*b.row*b.size
	for left := 0; left < whole; left += width {
		t.depth = min(width, whole-left) * b.size
		for r := 0; r < g.M && !g.Accumulate; r++ {
			clear(Slice[byte](c.at(r, left), t.depth/b.size*c.size))
		}
		ahead := layout.CeilDiv(dotAhead, t.depth) * b.row * b.size
		if t.depth == b.row*b.size {
			ahead = dotAhead
		}
		for k := 0; k < each && !s.Stopped(); k++ {
			t.b, t.aRow = b.at(k, left), ahead
			for r := range g.M {
				t.a, t.c = a.at(r, k), c.at(r, left)
				kernel(t)
				t.aRow = 0
			}
		}
	}
	if depth < g.K && whole > 0 {
		g.byTiles(a.from(0, depth), b.from(depth, 0), c, g.K-depth, whole, true, s)
	}
	if whole < cols {
		g.byTiles(a, b.from(0, whole), c.from(0, whole), g.K, cols-whole, g.Accumulate, s)
	}
}

// byTiles computes a product of g's rows.
func (g *Gemm) byTiles(a, b, c operand, depth, cols int, adds bool, s *Scratch) {
	matrix := func(o operand) Matrix { return Matrix{Ptr: o.ptr, Row: o.row, Col: o.col} }
	rest := Gemm{Type: g.Type, TypeA: a.t, TypeB: b.t, Batch: 1, M: g.M, N: cols, K: depth, A: matrix(a), B: matrix(b), C: matrix(c), Accumulate: adds}
	rest.splitTiles(1)
	rest.Do(0, s)
}

// splitColumns is Split for these ways.
func (g *Gemm) splitColumns(w way, threads int) int {
	g.way = w
	across := layout.CeilDiv(threads, g.Batch)
	across *= layout.CeilDiv(g.N*g.K/across*max(g.M, 8), partWork)
	g.cols = layout.RoundUp(layout.CeilDiv(g.N, across), summedCols)
	return g.Batch * layout.CeilDiv(g.N, g.cols)
}

// columns computes a part that has all rows of C.
func (g *Gemm) columns(part int, s *Scratch) {
	across := layout.CeilDiv(g.N, g.cols)
	batch, left := part/across, part%across*g.cols
	a, b, c := g.A.operand(g.TypeA, batch), g.B.operand(g.TypeB, batch).from(0, left), g.C.operand(g.Type, batch).from(0, left)
	cols := min(g.cols, g.N-left)
	if g.way == bySums {
		g.sums(a, b, c, cols, s)
	} else {
		g.turned(a, b, c, cols, s)
	}
	if g.Finisher != nil && !s.Stopped() {
		g.Finisher.Finish(batch*g.C.Batch+left, g.M, cols, g.C.Row, s)
	}
}

var portableSumKernels = [dtype.End]func(*tileArgs){
	dtype.Float32: portableSums(func(x float32) float32 { return x }), dtype.Float64: portableSums(func(x float64) float64 { return x }),
	dtype.BFloat16: portableSums(func(h uint16) float32 { return float32(BF16Value(h)) }),
	dtype.Float16:  portableSums(func(h uint16) float32 { return float32(F16Value(h)) }),
}

func portableSums[S any, T float](value func(S) T) func(*tileArgs) {
	return func(t *tileArgs) {
		c := Slice[T](t.c, t.depth/int(unsafe.Sizeof(*new(S))))
		for k := range summedRows {
			factor := *(*T)(unsafe.Add(t.a, k*t.aCol))
			if b, ok := any(Slice[S](unsafe.Add(t.b, k*t.bRow), len(c))).([]T); ok {
				for i, w := range b {
					c[i] += factor * w
				}
				continue
			}
			for i, w := range Slice[S](unsafe.Add(t.b, k*t.bRow), len(c)) {
				c[i] += factor * value(w)
			}
		}
	}
}
