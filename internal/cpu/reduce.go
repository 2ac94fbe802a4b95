package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// A long reduction is cut into segments of about this many elements, which are
// folded apart and then merged in order. The cuts depend on the shape alone, so
// the number of threads never changes a result.
const segmentElements = 1 << 16

// reduceStep folds [outer, length, inner] over its middle axis. A unit of work
// is one segment of a block of up to a tile of results.
type reduceStep[A any] struct {
	code
	*kernel.Reducer[A]
	finish  finisher[A]
	cast    kernel.Map
	rescale *rescale // or nil
	out     plan.Access
	size    int // of a result

	outer, length, inner int
	block                int // results
	blocks               int // per outer index if inner > 1, or in all
	segment, segments    int
	group                int // rows that are folded side by side, to fill vectors
	unitsPerPart         int
	plain                bool // whether the elements are one contiguous load, which needs no tiles
}

// finisher turns accumulators, which it may spoil, into 8-byte results. It returns where they are.
type finisher[A any] func(w workspace[A], acc []A) unsafe.Pointer

func newReduceStep[A any](p *plan.Plan, k *plan.Kernel, instrs []plan.Instr, r *kernel.Reducer[A],
	finished dtype.Type, finish finisher[A],
) step {
	result := p.Buffers[k.Out.Buffer].Type
	s := &reduceStep[A]{
		code: newCode(p, instrs, nil), Reducer: r, finish: finish, cast: kernel.Cast(result, finished), out: k.Out, size: result.Size(),
		outer: k.Outer, length: k.Len, inner: k.Inner, group: 1,
	}
	s.plain = len(instrs) == 1 && instrs[0].Op == ir.Param && instrs[0].Access.Layout.IsContiguous()
	s.rescale = s.rescaleOf(len(instrs) - 1)
	if s.inner == 1 {
		// A block has enough rows to share the cost of writing its results.
		s.block = min(max(segmentElements/s.length/s.cost*2, 1), tile, s.outer)
		s.blocks, s.segment = layout.CeilDiv(s.outer, s.block), segmentElements
	} else {
		s.block = min(s.inner, layout.CeilDiv(s.inner, kernel.Lanes*layout.CeilDiv(s.inner, tile))*kernel.Lanes)
		s.blocks, s.segment = layout.CeilDiv(s.inner, s.block), max(segmentElements/s.block, 256)
		switch {
		case s.inner <= tile/2 && s.length*s.inner >= 64*segmentElements:
			// Groups of a page stream best, and longer segments repay merging them.
			if s.group, s.segment = tile/s.inner, 8*s.segment; s.group > kernel.Lanes {
				s.group &^= kernel.Lanes - 1
			}
		case s.inner < 64 && s.length >= 128:
			s.group = kernel.Lanes * layout.CeilDiv(4, s.inner)
		}
	}
	s.segment = min(s.segment, s.length)
	s.segments = layout.CeilDiv(s.length, s.segment)
	s.unitsPerPart = split(s.units(), s.block*s.segment*s.cost)
	return s
}

func (r *reduceStep[A]) units() int {
	if r.inner == 1 {
		return r.blocks * r.segments
	}
	return r.outer * r.blocks * r.segments
}

// partials has one row of accumulators per segment.
func (r *reduceStep[A]) partials(f *frame) []A {
	n := r.segments * r.outer * r.inner
	return kernel.Slice[A](f.shared.Memory(n*int(unsafe.Sizeof(r.Zero))), n)
}

// workspace is the machine with room for a tile of accumulators and two of 8-byte elements, which lie side by side.
type workspace[A any] struct {
	machine
	scratch      *kernel.Scratch
	acc          []A
	spare, other unsafe.Pointer
}

func (r *reduceStep[A]) workspace(f *frame, s *kernel.Scratch) workspace[A] {
	vm := r.start(f, s, tile*(16+int(unsafe.Sizeof(r.Zero))))
	return workspace[A]{vm, s, kernel.Slice[A](unsafe.Add(vm.extra, 16*tile), tile), vm.extra, unsafe.Add(vm.extra, 8*tile)}
}

func (r *reduceStep[A]) run(f *frame) {
	if r.segments == 1 {
		f.parallel(r, layout.CeilDiv(r.units(), r.unitsPerPart))
		return
	}
	partials, results := r.partials(f), r.outer*r.inner
	f.parallel(r, layout.CeilDiv(r.units(), r.unitsPerPart))
	r.mergeRows(partials, results)
	w := r.workspace(f, &f.scratch)
	for first := 0; first < results; first += tile {
		r.write(&w, w.acc[:copy(w.acc, partials[first:results])], first)
	}
}

// mergeRows folds all rows of acc into the first.
func (r *reduceStep[A]) mergeRows(acc []A, width int) {
	for rest := acc[width:]; len(rest) > 0; rest = rest[width:] {
		for i, a := range rest[:width] {
			acc[i] = r.Merge(acc[i], a)
		}
	}
}

func (r *reduceStep[A]) do(f *frame, part int, s *kernel.Scratch) {
	w := r.workspace(f, s)
	for unit := part * r.unitsPerPart; unit < min((part+1)*r.unitsPerPart, r.units()) && !s.Stopped(); unit++ {
		var acc []A
		var first, segment int
		if r.inner == 1 {
			first, segment = unit/r.segments*r.block, unit%r.segments
			acc = r.foldRows(&w, first, segment*r.segment)
		} else {
			outer, col := unit/r.blocks/r.segments, unit%r.blocks*r.block
			first, segment = outer*r.inner+col, unit/r.blocks%r.segments
			acc = r.foldColumns(&w, outer, segment*r.segment, col)
		}
		if r.segments == 1 {
			r.write(&w, acc, first)
		} else {
			copy(r.partials(f)[segment*r.outer*r.inner+first:], acc)
		}
	}
}

// terms returns n elements from start on: at most a tile, unless they are plain, or four if they are rescaled.
func (r *reduceStep[A]) terms(w *workspace[A], start, n int) unsafe.Pointer {
	if load := &r.ops[0]; r.plain {
		return unsafe.Add(w.frame.buffers[load.Access.Buffer], (load.Access.Layout.Offset+start)*load.size)
	}
	if r.rescale.run(w.frame, w.spare, start, n, w.scratch) {
		return w.spare
	}
	w.evaluate(start, n)
	return w.result(len(w.ops)-1, n, w.spare)
}

func (r *reduceStep[A]) foldRows(w *workspace[A], row, from int) []A {
	acc := w.acc[:min(r.block, r.outer-row)]
	kernel.Fill(acc, r.Zero)
	length := min(r.segment, r.length-from)
	if r.plain {
		r.Rows(acc, r.terms(w, row*r.length+from, 0), length)
		return acc
	}
	rows := tile / r.length
	if r.rescale != nil && r.length%kernel.Lanes == 0 {
		rows = 4 * tile / r.length
	} else if r.width == r.length {
		rows = 1
	}
	if rows > 1 {
		if rows > kernel.Lanes {
			rows &^= kernel.Lanes - 1 // so that tiles are whole vectors
		}
		for i := 0; i < len(acc); i += rows {
			some := acc[i:min(i+rows, len(acc))]
			r.Rows(some, r.terms(w, (row+i)*r.length, len(some)*r.length), r.length)
		}
		return acc
	}
	for i := range acc {
		start := (row+i)*r.length + from
		for end := start + length; start < end; {
			n := r.next(start, end)
			r.Rows(acc[i:i+1], r.terms(w, start, n), n)
			start += n
		}
	}
	return acc
}

func (r *reduceStep[A]) foldColumns(w *workspace[A], outer, row, col int) []A {
	width := min(r.block, r.inner-col)
	acc := w.acc[:r.group*width]
	kernel.Fill(acc, r.Zero)
	size := r.ops[len(r.ops)-1].size
	rowsPerTile, stride := 1, r.group*r.inner*size
	if r.plain {
		rowsPerTile = r.segment
	} else if width == r.inner && r.rescale != nil && width%kernel.Lanes == 0 {
		rowsPerTile = 4 * (tile / len(acc)) * r.group
	} else if width == r.inner {
		rowsPerTile = tile / len(acc) * r.group
	}
	for end := min(row+r.segment, r.length); row < end; row += rowsPerTile {
		rows := min(rowsPerTile, end-row)
		terms := r.terms(w, (outer*r.length+row)*r.inner+col, rows*width)
		r.ManyCols(acc, terms, rows/r.group, stride)
		if rest := rows % r.group; rest > 0 {
			r.Cols(acc[:rest*width], unsafe.Add(terms, rows/r.group*stride))
		}
	}
	r.mergeRows(acc, width)
	return acc[:width]
}

func (r *reduceStep[A]) write(w *workspace[A], acc []A, first int) {
	results, view := r.finish(*w, acc), w.view(&r.out, r.size)
	if p, stride, ok := view.Run(first, len(acc)); ok && stride == 1 {
		w.call(r.cast, p, len(acc), varying(results))
		return
	}
	view.Write(w.call(r.cast, w.other, len(acc), varying(results)), first, len(acc))
}
