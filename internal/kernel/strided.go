package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/layout"
)

// View is strided memory, addressed by row-major index.
type View struct {
	Base   unsafe.Pointer
	Layout *layout.Layout // coalesced
	Size   int            // bytes per element
}

// Run returns the address of index start and the stride from there on, if the
// next n indices lie on one line.
func (v View) Run(start, n int) (p unsafe.Pointer, stride int, ok bool) {
	pos, col := locate(v.Layout, start)
	last := len(v.Layout.Shape) - 1
	if last > 0 && col+n > v.Layout.Shape[last] {
		return nil, 0, false
	}
	return unsafe.Add(v.Base, pos*v.Size), v.Layout.Strides[last], true
}

// Lines counts the runs of n indices from start on that each lie on one line, at even steps.
// It also returns the position of the first, and the stride within each.
func Lines(l *layout.Layout, start, n int) (pos, stride, step, count int) {
	pos, col := locate(l, start)
	last := len(l.Shape) - 1
	width, stride := l.Shape[last], l.Strides[last]
	if last == 0 || n != width || col > 0 {
		count, _ = divide(width-col, n)
		return pos, stride, n * stride, count
	}
	row, _ := divide(start, width)
	_, row = divide(row, l.Shape[last-1])
	return pos, stride, l.Strides[last-1], l.Shape[last-1] - row
}

// locate returns the position of an index, and the part of the index that is on the last axis.
func locate(l *layout.Layout, index int) (pos, col int) {
	last := len(l.Shape) - 1
	if last == 0 {
		return l.Offset + index*l.Strides[0], index
	}
	index, col = divide(index, l.Shape[last])
	pos = l.Offset + col*l.Strides[last]
	for axis := last - 1; axis > 0; axis-- {
		var at int
		index, at = divide(index, l.Shape[axis])
		pos += at * l.Strides[axis]
	}
	return pos + index*l.Strides[0], col
}

// divide takes a third of the time where 32 bits will do.
func divide(a, b int) (quotient, rest int) {
	if uint64(a|b)>>32 == 0 {
		return int(uint32(a) / uint32(b)), int(uint32(a) % uint32(b))
	}
	return a / b, a % b
}

// Read copies the n elements from index start on to dst.
func (v View) Read(dst unsafe.Pointer, start, n int) {
	for done := 0; done < n; {
		b := Blocks(v.Layout, start+done, n-done)
		move(v.Size, unsafe.Add(dst, done*v.Size), b.Cols, 1,
			unsafe.Add(v.Base, b.Pos*v.Size), b.RowStride, b.ColStride, b.Rows, b.Cols)
		done += b.Rows * b.Cols
	}
}

// Write copies n elements from src to the indices from start on.
func (v View) Write(src unsafe.Pointer, start, n int) {
	for done := 0; done < n; {
		b := Blocks(v.Layout, start+done, n-done)
		move(v.Size, unsafe.Add(v.Base, b.Pos*v.Size), b.RowStride, b.ColStride,
			unsafe.Add(src, done*v.Size), b.Cols, 1, b.Rows, b.Cols)
		done += b.Rows * b.Cols
	}
}

// Block is a rectangle of positions.
type Block struct {
	Pos                  int
	Rows, Cols           int
	RowStride, ColStride int
}

// Blocks returns the first rectangle of the n indices of l from start on: whole
// rows of its last axis if it can, else part of one.
func Blocks(l *layout.Layout, start, n int) Block {
	last := len(l.Shape) - 1
	width := l.Shape[last]
	pos, col := locate(l, start)
	b := Block{Pos: pos, Rows: 1, Cols: min(width-col, n), ColStride: l.Strides[last]}
	if last > 0 && b.Cols == width {
		b.Rows, _ = divide(n, width)
		if b.RowStride = l.Strides[last-1]; last > 1 {
			row, _ := divide(start, width)
			_, row = divide(row, l.Shape[last-1])
			b.Rows = min(b.Rows, l.Shape[last-1]-row)
		}
	}
	return b
}

// Splat writes n copies of the element of the given size at src.
func Splat(dst, src unsafe.Pointer, size, n int) {
	switch {
	case n != Lanes || size < 4: // no uniform operand of the common kinds
		move(size, dst, 0, 1, src, 0, 0, 1, n)
	case size == 4:
		setAll(dst, uint64(*(*uint32)(src))*(1<<32+1))
	default:
		setAll(dst, *(*uint64)(src))
		setAll(unsafe.Add(dst, 64), *(*uint64)(src))
	}
}

// setAll writes eight words.
func setAll(dst unsafe.Pointer, v uint64) {
	to := (*[8]uint64)(dst)
	to[0], to[1], to[2], to[3], to[4], to[5], to[6], to[7] = v, v, v, v, v, v, v, v
}

// move copies a rectangle. Strides are in elements.
func move(size int, dst unsafe.Pointer, dstRow, dstCol int, src unsafe.Pointer, srcRow, srcCol, rows, cols int) {
	switch size {
	case 1:
		moveAs[uint8](dst, dstRow, dstCol, src, srcRow, srcCol, rows, cols)
	case 2:
		moveAs[uint16](dst, dstRow, dstCol, src, srcRow, srcCol, rows, cols)
	case 4:
		if dstCol == 1 && srcRow == 1 && srcCol != 0 && rows >= 8 && cols >= 8 {
			transpose(dst, dstRow, src, srcCol, rows, cols)
			return
		}
		if dstCol != 1 || srcCol == 1 || !shuffled(dst, dstRow, src, srcRow, srcCol, rows, cols) {
			moveAs[uint32](dst, dstRow, dstCol, src, srcRow, srcCol, rows, cols)
		}
	default:
		moveAs[uint64](dst, dstRow, dstCol, src, srcRow, srcCol, rows, cols)
	}
}

// These write a positive number of groups of eight 4-byte elements. src is the first that they take.
// takeEven also reads the element after its last.
var swapPairs, reverse, double, takeEven func(dst, src unsafe.Pointer, groups int)

// shuffled is move for 4-byte elements and rows of dst that are contiguous, if one of those kernels fits.
func shuffled(dst unsafe.Pointer, dstRow int, src unsafe.Pointer, srcRow, srcCol, rows, cols int) bool {
	if swapPairs == nil {
		return false
	}
	if cols == 2 && dstRow == 2 && rows >= 4 && (srcRow == 2 && srcCol == -1 || srcRow == 1 && srcCol == 0) {
		shuffle, done := swapPairs, rows&^3
		if srcCol == 0 {
			shuffle = double
		}
		if shuffle(dst, src, rows/4); done < rows {
			moveAs[uint32](unsafe.Add(dst, 8*done), 2, 1, unsafe.Add(src, 4*done*srcRow), srcRow, srcCol, rows-done, 2)
		}
		return true
	}
	shuffle, done := reverse, cols&^7
	if srcCol == 2 {
		shuffle, done = takeEven, (cols-1)&^7
	}
	if srcCol != -1 && srcCol != 2 || done <= 0 {
		return false
	}
	for r := range rows {
		to, from := unsafe.Add(dst, 4*r*dstRow), unsafe.Add(src, 4*r*srcRow)
		if shuffle(to, from, done/8); done < cols {
			moveLine[uint32](unsafe.Add(to, 4*done), 4, unsafe.Add(from, 4*done*srcCol), 4*srcCol, cols-done)
		}
	}
	return true
}

func at[T any](p unsafe.Pointer, i int) *T {
	var v T
	return (*T)(unsafe.Add(p, i*int(unsafe.Sizeof(v))))
}

// copyRows and splatRows speed moveAs up for rows of at least 32 bytes. All sizes are in bytes.
var copyRows, splatRows func(dst unsafe.Pointer, dstRow int, src unsafe.Pointer, srcRow, rows, bytes int)

func moveAs[T any](dst unsafe.Pointer, dstRow, dstCol int, src unsafe.Pointer, srcRow, srcCol, rows, cols int) {
	size := int(unsafe.Sizeof(*new(T)))
	vector := copyRows != nil && dstCol == 1 && cols*size >= 32 && rows > 0
	switch {
	case vector && srcCol == 1 && rows > 1 && cols*size <= 1024:
		copyRows(dst, dstRow*size, src, srcRow*size, rows, cols*size)
	case vector && srcCol == 0 && size == 4:
		splatRows(dst, dstRow*size, src, srcRow*size, rows, cols*size)
	case cols < 8 && rows > cols:
		for c := range cols {
			moveLine[T](unsafe.Add(dst, c*dstCol*size), dstRow*size, unsafe.Add(src, c*srcCol*size), srcRow*size, rows)
		}
	case dstCol == 1 && srcCol == 1:
		for r := range rows {
			copy(unsafe.Slice(at[T](dst, r*dstRow), cols), unsafe.Slice(at[T](src, r*srcRow), cols))
		}
	case dstCol == 1 && srcCol == 0:
		for r := range rows {
			Fill(unsafe.Slice(at[T](dst, r*dstRow), cols), *at[T](src, r*srcRow))
		}
	default:
		strip := cols
		if rows > 1 && max(dstCol, -dstCol, srcCol, -srcCol)*size >= cacheLine {
			strip = 32 // narrow strips keep the lines of a transposed side in the cache
		}
		for first := 0; first < cols; first += strip {
			for r := range rows {
				moveLine[T](unsafe.Add(dst, (r*dstRow+first*dstCol)*size), dstCol*size, unsafe.Add(src, (r*srcRow+first*srcCol)*size), srcCol*size, min(strip, cols-first))
			}
		}
	}
}

// moveLine copies n elements. Its steps are in bytes.
//
//go:noinline
func moveLine[T any](dst unsafe.Pointer, dstStep int, src unsafe.Pointer, srcStep, n int) {
	for ; n > 4; n -= 4 {
		*(*T)(dst), *(*T)(unsafe.Add(dst, dstStep)) = *(*T)(src), *(*T)(unsafe.Add(src, srcStep))
		dst, src = unsafe.Add(dst, 2*dstStep), unsafe.Add(src, 2*srcStep)
		*(*T)(dst), *(*T)(unsafe.Add(dst, dstStep)) = *(*T)(src), *(*T)(unsafe.Add(src, srcStep))
		dst, src = unsafe.Add(dst, 2*dstStep), unsafe.Add(src, 2*srcStep)
	}
	for i := range n {
		*(*T)(unsafe.Add(dst, i*dstStep)) = *(*T)(unsafe.Add(src, i*srcStep))
	}
}

// Fill sets every element of s to v.
func Fill[T any](s []T, v T) {
	n := min(len(s), 32)
	for i := range s[:n] {
		s[i] = v
	}
	for n < len(s) {
		n += copy(s[n:], s[:n])
	}
}

// transpose sets dst[r*dstRow+c] = src[c*srcCol+r] for 4-byte elements.
func transpose(dst unsafe.Pointer, dstRow int, src unsafe.Pointer, srcCol, rows, cols int) {
	r8, c8 := rows&^7, cols&^7
	for c := 0; c < c8; c += 8 {
		transposeStrip(unsafe.Add(dst, 4*c), dstRow, unsafe.Add(src, 4*c*srcCol), srcCol, r8)
	}
	if c8 < cols {
		moveAs[uint32](unsafe.Add(dst, 4*c8), dstRow, 1, unsafe.Add(src, 4*c8*srcCol), 1, srcCol, r8, cols-c8)
	}
	if r8 < rows {
		moveAs[uint32](unsafe.Add(dst, 4*r8*dstRow), dstRow, 1, unsafe.Add(src, 4*r8), 1, srcCol, rows-r8, cols)
	}
}

// transposeStrip is transpose for 8 columns and a positive multiple of 8 rows.
var transposeStrip = transposeStripGo

func transposeStripGo(dst unsafe.Pointer, dstRow int, src unsafe.Pointer, srcCol, rows int) {
	moveAs[uint32](dst, dstRow, 1, src, 1, srcCol, rows, 8)
}
