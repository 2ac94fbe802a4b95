package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// packArgs describe a copy into panels, which widens halves. Strides are in bytes.
//
// A kernel of packRows deals depth contiguous rows out to whole panels. One of packColumns turns one
// vector's worth of contiguous columns, whose depth is a multiple of a vector's stored elements.
type packArgs struct {
	dst, src             unsafe.Pointer
	dstStride, srcStride int // the first is from panel to panel for packRows, and from row to row for packColumns
	depth, panels        int
	ahead                *lookahead
}

// packCost is about how many rows of A take as long to multiply with a block as it takes to pack.
const packCost = 12

// pack lays a block of B out as panels of a tile's width. The last has only as many vectors as it needs, padded with zeros.
func (p *gemmPart) pack(b operand, depth, cols int) { p.packWithin(b, depth, cols, 0, depth) }

// packWithin is pack for panels of so many rows in all, from row k on.
func (p *gemmPart) packWithin(b operand, depth, cols, k, all int) {
	args, next, width, lanes := &p.s.gemm.pack, &p.s.gemm.next, p.panel, tiles.vector/p.size
	turn, chunk, done := tiles.packColumns[b.t], tiles.vector/b.size, 0
	if args.ahead = &next.ahead; b.col == 1 && cols >= width && width*p.size == tiles.bytes && tiles.packRows[b.t] != nil {
		args.dst, args.dstStride = unsafe.Add(p.packedB, k*tiles.bytes), all*tiles.bytes
		args.src, args.srcStride, args.depth, args.panels = b.ptr, b.row*b.size, depth, cols/width
		next.spread(1+p.height/packCost, depth)
		next.ahead.allow()
		tiles.packRows[b.t](args)
		done = args.panels * width
	} else if next.runs > 0 {
		next.spread(cols*(packCost+p.height)/(packCost*lanes)+1, depth/chunk)
	}
	for ; done < cols; done += width {
		n := min(width, cols-done)
		pitch := (n + lanes - 1) & -lanes
		panel := unsafe.Add(p.packedB, (done*all+k*pitch)*p.size)
		if n < pitch {
			clear(Slice[byte](panel, depth*pitch*p.size))
		}
		if b.row != 1 || turn == nil || n < lanes || depth < chunk {
			p.copyBlock(panel, pitch, b.from(0, done), depth, n)
			continue
		}
		// The last columns, and the last rows, overlap those before.
		args.dstStride, args.srcStride = pitch*p.size, b.col*b.size
		for col := 0; col < n; col += lanes {
			col := min(col, n-lanes)
			args.dst, args.src, args.depth = unsafe.Add(panel, col*p.size), b.at(0, done+col), depth&-chunk
			next.ahead.allow()
			if turn(args); args.depth < depth {
				args.dst, args.src, args.depth = unsafe.Add(args.dst, (depth-chunk)*args.dstStride), b.at(depth-chunk, done+col), chunk
				turn(args)
			}
		}
	}
}

// copyBlock copies some rows and columns of o to rows of the given pitch.
func (p *gemmPart) copyBlock(dst unsafe.Pointer, pitch int, o operand, rows, cols int) {
	switch {
	case o.t == p.Type:
		move(p.size, dst, pitch, 1, o.ptr, o.row, o.col, rows, cols)
	case o.col == 1:
		widenRows(dst, pitch, o.ptr, o.row, o.t, rows, cols, p.s)
	default:
		for col := 0; col < cols; col += bandRows {
			n := min(bandRows, cols-col)
			widenRows(p.packedA, rows, o.at(0, col), o.col, o.t, n, rows, p.s)
			move(p.size, unsafe.Add(dst, col*p.size), pitch, 1, p.packedA, 1, rows, rows, n)
		}
	}
}

// widenRows casts rows of halves to Float32. Strides are in elements.
func widenRows(dst unsafe.Pointer, dstRow int, src unsafe.Pointer, srcRow int, t dtype.Type, rows, cols int, s *Scratch) {
	for r := range rows {
		apply(s, Cast(dtype.Float32, t), unsafe.Slice(at[float32](dst, r*dstRow), cols), Operand{unsafe.Pointer(at[uint16](src, r*srcRow)), Varying}, Operand{})
	}
}

// packA points the tile at its rows of A, from r on. At the first of a band, it copies the band.
func (p *gemmPart) packA(a operand, r, depth int) {
	t, size, within := &p.s.gemm.tile, p.size, r%bandRows
	a, rows := a.from(r, 0), min(bandRows, p.height-r)
	switch {
	case a.t == p.Type:
		t.a, t.aRow, t.aCol = unsafe.Add(p.packedA, within*depth*size), size, tiles.rows*size
		done := 0
		if packer := bandPackers[tiles.rows*size/8]; within == 0 && packer != nil && a.row == 1 && rows >= tiles.rows {
			packer(p.packedA, a.ptr, a.col*size, depth, rows/tiles.rows)
			done = rows / tiles.rows * tiles.rows
		}
		for ; within == 0 && done < rows; done += tiles.rows {
			move(size, unsafe.Add(p.packedA, done*depth*size), tiles.rows, 1, a.at(done, 0), a.col, a.row, depth, min(tiles.rows, rows-done))
		}
	case a.col == 1:
		t.a, t.aRow, t.aCol = p.packedA, depth*size, size
		widenRows(p.packedA, depth, a.ptr, a.row, a.t, t.rows, depth, p.s)
	default:
		if t.a, t.aRow, t.aCol = unsafe.Add(p.packedA, within*size), size, bandRows*size; within == 0 {
			widenRows(p.packedA, bandRows, a.ptr, a.col, a.t, depth, rows, p.s)
		}
	}
}

// bandPackers speed packA up for whole tiles of contiguous columns. They are keyed
// on the height of a tile in 8-byte words, and their twin is packA's own loop.
var bandPackers [64/8 + 1]func(dst, src unsafe.Pointer, rowBytes, depth, panels int)
