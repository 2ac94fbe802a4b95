package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Copier is a Job that copies between two layouts of equal length, casting if
// the types differ. Set Dst and Src, which must not overlap, before each run.
type Copier struct {
	Dst, Src unsafe.Pointer

	to, from         layout.Layout
	toType, fromType dtype.Type
	n                int
	stream           bool
	rows, cols       int // of each matrix, if the copy transposes large ones
}

const (
	copyChunk = 1 << 15
	// A transposition goes by squares that fit the L2 cache, so that both sides move in long runs.
	squareSide = 256
)

// NewCopier prepares a copy.
func NewCopier(to layout.Layout, toType dtype.Type, from layout.Layout, fromType dtype.Type) (c Copier) {
	c.Reset(to, toType, from, fromType)
	return c
}

// Reset prepares another copy in the memory of the last, which copies of c share.
func (c *Copier) Reset(to layout.Layout, toType dtype.Type, from layout.Layout, fromType dtype.Type) {
	*c = Copier{to: to.CoalescedInto(c.to), from: from.CoalescedInto(c.from), toType: toType, fromType: fromType, n: to.Len()}
	c.stream = c.n*toType.Size() >= StreamBytes
	if last := len(c.from.Shape) - 1; last > 0 && c.from.Strides[last-1] == 1 && c.from.Strides[last] != 0 &&
		toType == fromType && c.to.IsContiguous() && c.from.Shape[last-1]*c.from.Shape[last] >= copyChunk &&
		min(c.from.Shape[last-1], c.from.Shape[last]) >= 16 {
		c.rows, c.cols = c.from.Shape[last-1], c.from.Shape[last]
	}
}

// Parts returns the number of parts to pass to Run.
func (c *Copier) Parts() int {
	if c.rows > 0 {
		return c.n / (c.rows * c.cols) * layout.CeilDiv(c.rows, squareSide) * layout.CeilDiv(c.cols, squareSide)
	}
	return layout.CeilDiv(c.n, copyChunk)
}

// Do copies one part.
func (c *Copier) Do(part int, s *Scratch) {
	if c.rows > 0 {
		c.transposeSquare(part, s)
		return
	}
	start := part * copyChunk
	end := min(start+copyChunk, c.n)
	dst, src := View{c.Dst, &c.to, c.toType.Size()}, View{c.Src, &c.from, c.fromType.Size()}
	if p, stride, ok := dst.Run(start, end-start); ok && stride == 1 && c.toType == c.fromType {
		if from, stride, ok := src.Run(start, end-start); ok && stride == 1 && c.stream {
			Stream(p, from, (end-start)*dst.Size)
		} else {
			src.Read(p, start, end-start)
		}
		return
	}
	if c.toType == c.fromType && copyDirectly(dst, src, start, end) {
		return
	}
	const tile = 1024
	read := s.Memory(2 * 8 * tile)
	converted := unsafe.Add(read, 8*tile)
	for ; start < end; start += tile {
		n := min(tile, end-start)
		in, stride, ok := src.Run(start, n)
		if !ok || stride != 1 {
			in = read
			src.Read(in, start, n)
		}
		if c.toType != c.fromType {
			s.Args = Args{Dst: converted, N: n, Src: [3]Operand{{in, Varying}}}
			Cast(c.toType, c.fromType)(&s.Args)
			in = converted
		}
		dst.Write(in, start, n)
	}
}

// copyDirectly needs no tile in between. It reports false, and does nothing, unless the source is one run or has the rows of dst.
func copyDirectly(dst, src View, start, end int) bool {
	if p, stride, ok := src.Run(start, end-start); ok && stride == 1 {
		dst.Write(p, start, end-start)
		return true
	}
	if dst.Layout.Shape[len(dst.Layout.Shape)-1] != src.Layout.Shape[len(src.Layout.Shape)-1] {
		return false
	}
	for start < end {
		to, from := Blocks(dst.Layout, start, end-start), Blocks(src.Layout, start, end-start)
		rows := min(to.Rows, from.Rows)
		move(dst.Size, unsafe.Add(dst.Base, to.Pos*dst.Size), to.RowStride, to.ColStride,
			unsafe.Add(src.Base, from.Pos*src.Size), from.RowStride, from.ColStride, rows, to.Cols)
		start += rows * to.Cols
	}
	return true
}

func (c *Copier) transposeSquare(part int, s *Scratch) {
	across, down := layout.CeilDiv(c.cols, squareSide), layout.CeilDiv(c.rows, squareSide)
	matrix, left, top := part/(across*down), part/down%across*squareSide, part%down*squareSide
	rows, cols := min(squareSide, c.rows-top), min(squareSide, c.cols-left)
	first, size := (matrix*c.rows+top)*c.cols+left, c.toType.Size()
	pitch := squareSide + cacheLine/size // so that the rows of the square fall in different cache sets
	square := s.Memory(squareSide * pitch * size)
	for r := 0; r < rows && c.stream; r++ {
		// Lines that a row shares with its neighbours cannot be streamed, and would each stall the writes.
		start := (c.to.Offset + first + r*c.cols) * size
		for _, edge := range [2]int{start, start + cols*size} {
			if (uintptr(c.Dst)+uintptr(edge))%cacheLine != 0 {
				Prefetch(c.Dst, edge, 1)
			}
		}
	}
	move(size, square, pitch, 1, unsafe.Add(c.Src, c.from.At(first)*size), 1, c.from.Strides[len(c.from.Strides)-1], rows, cols)
	for r := range rows {
		to, from := unsafe.Add(c.Dst, (c.to.Offset+first+r*c.cols)*size), unsafe.Add(square, r*pitch*size)
		if c.stream {
			Stream(to, from, cols*size)
		} else {
			copy(Slice[byte](to, cols*size), Slice[byte](from, cols*size))
		}
	}
}
