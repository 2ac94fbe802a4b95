package mem

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// Temporary is a row-major view of working memory, which takes any shape
// without allocating once it has been as large. The zero value is ready for Recycle.
type Temporary struct{ View }

// Recycle sets the type and the shape. The next use must overwrite all elements.
func (t *Temporary) Recycle(dt dtype.Type, shape []int) *View {
	size := layout.Count(shape) * dt.Size()
	switch b := t.Block; {
	case b == nil:
		t.Block = &Block{size: size, room: size}
	case b.room < size:
		t.Release()
		t.Block = &Block{size: size, room: kernel.Grown(b.room, size)}
	default:
		if b.size = size; b.host != nil {
			b.host = b.host[:size]
		}
	}
	l := &t.Layout
	t.Type, l.Shape, l.Strides = dt, append(l.Shape[:0], shape...), slices.Grow(l.Strides[:0], len(shape))[:len(shape)]
	layout.RowMajor(l.Strides, l.Shape)
	return &t.View
}

// Release gives the memory back, on both sides.
func (t *Temporary) Release() {
	if t.Block == nil {
		return
	}
	if host := t.Block.host; t.Block.Close() == nil {
		kernel.Discard(host[:cap(host)])
	}
	t.Block = nil
}
