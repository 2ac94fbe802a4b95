package kernel

import "unsafe"

// Finisher takes the blocks of a job's result as they become final, while they are in the cache.
type Finisher interface {
	// Finish takes the elements at first + r*stride + c, which the job then leaves alone.
	Finish(first, rows, cols, stride int, s *Scratch)
}

// Rectangle is the indices First + r*Stride + c.
type Rectangle struct{ First, Rows, Cols, Stride int }

// block returns the positions of the indices, if they form a rectangle too. They do if no axis wraps around.
func (v View) block(r Rectangle) (b Block, ok bool) {
	l := v.Layout
	last := len(l.Shape) - 1
	b = Block{Pos: l.Offset, Rows: r.Rows, Cols: r.Cols, ColStride: l.Strides[last]}
	first, stride, reach := r.First, r.Stride, r.Cols-1
	for i := last; i > 0; i-- {
		size := l.Shape[i]
		digit, step := first%size, stride%size
		if digit+reach+step*(r.Rows-1) >= size {
			return b, false
		}
		b.Pos, b.RowStride = b.Pos+digit*l.Strides[i], b.RowStride+step*l.Strides[i]
		first, stride, reach = first/size, stride/size, 0
	}
	b.Pos, b.RowStride = b.Pos+first*l.Strides[0], b.RowStride+stride*l.Strides[0]
	return b, true
}

// ReadRectangle copies the elements at some indices to dst, row after row.
func (v View) ReadRectangle(dst unsafe.Pointer, r Rectangle) {
	if b, ok := v.block(r); ok {
		move(v.Size, dst, r.Cols, 1, unsafe.Add(v.Base, b.Pos*v.Size), b.RowStride, b.ColStride, r.Rows, r.Cols)
		return
	}
	for i := range r.Rows {
		v.Read(unsafe.Add(dst, i*r.Cols*v.Size), r.First+i*r.Stride, r.Cols)
	}
}

// WriteRectangle is the reverse of ReadRectangle.
func (v View) WriteRectangle(src unsafe.Pointer, r Rectangle) {
	if b, ok := v.block(r); ok {
		move(v.Size, unsafe.Add(v.Base, b.Pos*v.Size), b.RowStride, b.ColStride, src, r.Cols, 1, r.Rows, r.Cols)
		return
	}
	for i := range r.Rows {
		v.Write(unsafe.Add(src, i*r.Cols*v.Size), r.First+i*r.Stride, r.Cols)
	}
}
