package kernel

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// A few queries, as in decoding, would not repay packing the keys and values, and their time is that of the
// memory. So the kernels of products read those where they lie, halves too, and meanwhile fetch what is read next.
const fewQueries = 12

// keyMatrix is contiguous rows of keys or values, which have whole cache lines.
type keyMatrix struct {
	bytes []byte
	t     dtype.Type
	width int
}

func floatRows[T float](rows []T, t dtype.Type, width int) keyMatrix {
	return keyMatrix{Slice[byte](Pointer(rows), len(rows)*t.Size()), t, width}
}

// compareFew is compare for few queries.
func (a *Attention[T]) compareFew(c []T, pitch int, x []T, y keyMatrix, next []byte, s *Scratch) {
	size, stride, queries := a.t.Size(), y.width*y.t.Size(), len(x)/y.width
	keys, passes := len(y.bytes)/stride, layout.CeilDiv(queries, tiles.dotRows)
	quarter, height := keys/4, layout.CeilDiv(queries, passes)
	args := &s.gemm.dots
	*args = dotArgs{xRow: y.width * size, cRow: pitch * size, bytes: stride, ahead: uintptr(Pointer(y.bytes)), step: layout.CeilDiv(cacheLine, passes)}
	if len(next) > 0 {
		args.ahead = uintptr(Pointer(next))
	}
	multiply := func(first, count, apart int) {
		args.y, args.yStep, args.cStep, args.count = Pointer(y.bytes[first*stride:]), apart*stride, apart*size, count
		for r := 0; r < queries && count > 0; r += height {
			args.x, args.c, args.rows = Pointer(x[r*y.width:]), Pointer(c[r*pitch+first:]), min(height, queries-r)
			tiles.dots[y.t](args)
		}
	}
	multiply(0, quarter, quarter)
	if 4*quarter < keys {
		multiply(4*quarter, keys%4, 0) // each as four equal rows
	}
}

// mixFew is mix for few queries, whose weights are contiguous.
func (a *Attention[T]) mixFew(c, weights []T, pitch int, y keyMatrix, next []byte, s *Scratch) {
	size, stored, queries, kernels := a.t.Size(), y.t.Size(), len(c)/y.width, tiles.kernels[y.t]
	lanes, t, ahead := tiles.vector/size, &s.gemm.tile, &s.gemm.next
	width, height := pieceOf(y.width, len(kernels)*lanes, lanes), pieceOf(queries, tiles.rows, 1)
	*t = tileArgs{aRow: pitch * size, aCol: size, bRow: y.width * stored, cRow: y.width * size, accumulate: 1, ahead: &ahead.ahead}
	t.depth = len(y.bytes) / t.bRow
	ahead.aimAtRun(next)
	ahead.spread(layout.CeilDiv(y.width, width)*layout.CeilDiv(queries, height), t.depth/tileUnroll)
	for col := 0; col < y.width; col += width {
		for r := 0; r < queries; r += height {
			t.a, t.b, t.c = Pointer(weights[r*pitch:]), unsafe.Add(Pointer(y.bytes), col*stored), Pointer(c[r*y.width+col:])
			t.rows = min(height, queries-r)
			kernels[min(width, y.width-col)/lanes-1](t)
		}
	}
}
