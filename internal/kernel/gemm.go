package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Matrix is a stack of strided matrices. Strides are in elements.
type Matrix struct {
	Ptr             unsafe.Pointer
	Batch, Row, Col int
}

// Gemm is a Job that sets C = A·B for each matrix of a batch, in Float32 or
// Float64. A is M×K, B is K×N, and the rows of C are contiguous. No size is zero.
// Each element sums over K in one fixed order, however the work is split.
type Gemm struct {
	Type           dtype.Type
	Batch, M, N, K int
	A, B, C        Matrix
	Accumulate     bool     // add to C instead
	Finisher       Finisher // or nil; it gets indices of C

	tile       *tiling // or nil, for dot products
	rows, cols int     // of C, per part
}

// A tile of C stays in registers, a panel of A in the L1 cache, and a packed
// block of B in the L2 cache.
const (
	blockDepth = 256
	blockBytes = 1024 // per row of B
	bandRows   = 48   // of A that are packed at once; a multiple of every tile's
)

// tiling is a set of micro-kernels, keyed on the type and on their rows less one.
type tiling struct {
	rows, bytes int // of a whole tile, and of one of its rows
	kernels     [dtype.End][]func(*tileArgs)
}

const narrowRows, narrowBytes = 6, 64

// Both tilings do the same operations on each element, so they give the same bits.
var (
	narrowTiles = &tiling{narrowRows, narrowBytes, [dtype.End][]func(*tileArgs){
		dtype.Float32: portableTiles[float32](), dtype.Float64: portableTiles[float64](),
	}}
	wideTiles = narrowTiles // unless there is AVX-512
)

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// Split shares the product among up to the given number of threads and returns
// the number of parts to pass to Run.
func (g *Gemm) Split(threads int) int {
	if min(g.M, g.N) <= maxDotRows && g.K >= minDotDepth && g.A.Col == 1 && g.B.Row == 1 {
		return g.splitDots(threads)
	}
	return g.splitTiles(threads)
}

// splitTiles is Split for the micro-kernels, whatever the shape.
func (g *Gemm) splitTiles(threads int) int {
	size := g.Type.Size()
	if g.tile = wideTiles; g.N*size < 4*wideTiles.bytes && (g.N*size-1)%wideTiles.bytes < narrowBytes {
		g.tile = narrowTiles // a half-empty last tile would waste too much
	}
	width := g.tile.bytes / size
	across, down := ceilDiv(g.N, blockBytes/size), 1
	// Parts side by side each pack their own B, so they are preferred until they get narrow.
	for parts := g.Batch * across; parts < 4*threads && parts%threads != 0; parts = g.Batch * across * down {
		if g.N/(across+1)*size >= 256 {
			across++
		} else if g.M/(down+1) >= g.tile.rows {
			down++
		} else {
			break
		}
	}
	g.cols = ceilDiv(ceilDiv(g.N, across), width) * width
	g.rows = ceilDiv(ceilDiv(g.M, down), g.tile.rows) * g.tile.rows
	return g.Batch * ceilDiv(g.M, g.rows) * ceilDiv(g.N, g.cols)
}

// tileArgs describe one call of a micro-kernel. Strides are in bytes.
type tileArgs struct {
	a          unsafe.Pointer
	aRow, aCol int
	b          unsafe.Pointer // depth rows of a tile, packed
	c          unsafe.Pointer
	cRow       int
	depth      int
	accumulate int // if zero, C is overwritten
}

// Do computes one block of C.
func (g *Gemm) Do(part int, s *Scratch) {
	switch {
	case g.tile == nil && g.Type == dtype.Float32:
		dots[float32](g, part, s)
		return
	case g.tile == nil:
		dots[float64](g, part, s)
		return
	}
	across, down := ceilDiv(g.N, g.cols), ceilDiv(g.M, g.rows)
	batch, top, left := part/(across*down), part/across%down*g.rows, part%across*g.cols
	rows, cols := min(g.rows, g.M-top), min(g.cols, g.N-left)
	size := g.Type.Size()
	corner := func(m Matrix, row, col int) unsafe.Pointer {
		return unsafe.Add(m.Ptr, (batch*m.Batch+row*m.Row+col*m.Col)*size)
	}

	packedB := s.Memory(blockDepth*(blockBytes+bandRows*8) + g.tile.rows*g.tile.bytes)
	packedA := unsafe.Add(packedB, blockDepth*blockBytes)
	edge := unsafe.Add(packedA, blockDepth*bandRows*8)
	t := &s.tile
	step := ceilDiv(g.K, ceilDiv(g.K, blockDepth))
	for k := 0; k < g.K && !s.Stopped(); k += step {
		t.depth, t.accumulate = min(step, g.K-k), k
		if g.Accumulate {
			t.accumulate = 1
		}
		pack(packedB, corner(g.B, k, left), size, g.B.Row, g.B.Col, t.depth, cols, g.tile.bytes/size)
		for r := 0; r < rows && !s.Stopped(); r += g.tile.rows {
			if g.A.Col == 1 {
				t.a, t.aRow, t.aCol = corner(g.A, top+r, k), g.A.Row*size, size
			} else {
				if r%bandRows == 0 {
					pack(packedA, corner(g.A, top+r, k), size, g.A.Col, g.A.Row, t.depth, min(bandRows, rows-r), g.tile.rows)
				}
				t.a, t.aRow, t.aCol = unsafe.Add(packedA, r%bandRows*t.depth*size), size, g.tile.rows*size
			}
			g.sweep(t, packedB, corner(g.C, top+r, left), edge, min(g.tile.rows, rows-r), cols)
		}
	}
	if g.Finisher != nil && !s.Stopped() {
		g.Finisher.Finish(batch*g.C.Batch+top*g.C.Row+left, rows, cols, g.C.Row, s)
	}
}

// sweep multiplies one panel of A with every panel of a packed block of B.
func (g *Gemm) sweep(t *tileArgs, packedB, c, edge unsafe.Pointer, rows, cols int) {
	size := g.Type.Size()
	width := g.tile.bytes / size
	multiply := g.tile.kernels[g.Type][rows-1]
	for col := 0; col < cols; col += width {
		t.b, t.c, t.cRow = unsafe.Add(packedB, col*t.depth*size), unsafe.Add(c, col*size), g.C.Row*size
		if cols-col >= width {
			multiply(t)
			continue
		}
		narrow := t.c
		t.c, t.cRow = edge, g.tile.bytes
		if t.accumulate != 0 {
			move(size, edge, width, 1, narrow, g.C.Row, 1, rows, cols-col)
		}
		multiply(t)
		move(size, narrow, g.C.Row, 1, edge, width, 1, rows, cols-col)
	}
}

// pack lays a depth×n matrix out as panels of the given width, padded with zeros.
func pack(dst, src unsafe.Pointer, size, rowStride, colStride, depth, n, width int) {
	done := 0
	if packer := panelPackers[width*size/8]; packer != nil && colStride == 1 && n >= width {
		packer(dst, src, rowStride*size, depth, n/width)
		done = n / width * width
	}
	for ; done < n; done += width {
		panel := unsafe.Add(dst, done*depth*size)
		if n-done < width {
			clear(Slice[byte](panel, depth*width*size))
		}
		move(size, panel, width, 1, unsafe.Add(src, done*colStride*size), rowStride, colStride, depth, min(width, n-done))
	}
}

// panelPackers speed pack up for whole panels of contiguous rows. They are keyed
// on the panel's width in 8-byte words, and their twin is pack's own loop.
var panelPackers [128/8 + 1]func(dst, src unsafe.Pointer, rowBytes, depth, panels int)

func portableTiles[T float]() []func(*tileArgs) {
	kernels := make([]func(*tileArgs), narrowRows)
	width := narrowBytes / int(unsafe.Sizeof(T(0)))
	for last := range kernels {
		kernels[last] = func(t *tileArgs) {
			for r := range last + 1 {
				for col := 0; col < width; col += 8 {
					var s0, s1, s2, s3, s4, s5, s6, s7 T
					for k := range t.depth {
						a := *(*T)(unsafe.Add(t.a, r*t.aRow+k*t.aCol))
						b := (*[8]T)(unsafe.Pointer(at[T](t.b, k*width+col)))
						s0, s1, s2, s3 = s0+a*b[0], s1+a*b[1], s2+a*b[2], s3+a*b[3]
						s4, s5, s6, s7 = s4+a*b[4], s5+a*b[5], s6+a*b[6], s7+a*b[7]
					}
					c := unsafe.Slice(at[T](unsafe.Add(t.c, r*t.cRow), col), 8)
					if t.accumulate == 0 {
						clear(c)
					}
					for i, s := range [8]T{s0, s1, s2, s3, s4, s5, s6, s7} {
						c[i] += s
					}
				}
			}
		}
	}
	return kernels
}

// MultiplyInCache spends about that many Float32 operations in the micro-kernel,
// on operands that stay in the L1 cache. Its time shows the processor's peak rate.
func MultiplyInCache(flops float64) {
	const depth = 128
	rows, bytes := wideTiles.rows, wideTiles.bytes
	data := make([]float32, 2*depth*bytes/4)
	Fill(data, 0x1p-10)
	t := tileArgs{a: Pointer(data), aRow: 4, aCol: 4 * rows, b: Pointer(data), c: Pointer(data[depth*bytes/4:]), cRow: bytes, depth: depth}
	for range int(flops) / (2 * depth * rows * bytes / 4) {
		wideTiles.kernels[dtype.Float32][rows-1](&t)
	}
}
