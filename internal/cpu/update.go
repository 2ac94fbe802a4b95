package cpu

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// storeShifted writes the n results from start on of a store that has a Shift.
func (m *machine) storeShifted(s *plan.Store, start, n int) {
	view := m.view(&s.Access, m.ops[s.Instr].size)
	src, shifts := m.result(s.Instr, n, m.extra), m.results[s.Shift-1]
	switch {
	case shifts.Mask == 0:
		view.Base = unsafe.Add(view.Base, int(*(*int64)(shifts.Ptr))*view.Size)
		view.Write(src, start, n)
	case view.Size == 1:
		scatterAs(view, kernel.Slice[uint8](src, n), shifts.Ptr, start)
	case view.Size == 2:
		scatterAs(view, kernel.Slice[uint16](src, n), shifts.Ptr, start)
	case view.Size == 4:
		scatterAs(view, kernel.Slice[uint32](src, n), shifts.Ptr, start)
	default:
		scatterAs(view, kernel.Slice[uint64](src, n), shifts.Ptr, start)
	}
}

func scatterAs[T any](to kernel.View, src []T, by unsafe.Pointer, start int) {
	shifts := kernel.Slice[int64](by, len(src))
	for len(src) > 0 {
		b := kernel.Blocks(to.Layout, start, len(src))
		for r := range b.Rows {
			for c, shift := range shifts[:b.Cols] {
				*(*T)(unsafe.Add(to.Base, (b.Pos+r*b.RowStride+c*b.ColStride+int(shift))*to.Size)) = src[c]
			}
			src, shifts, start = src[b.Cols:], shifts[b.Cols:], start+b.Cols
		}
	}
}

// undo puts back the elements of a variable that an earlier step has replaced.
type undo struct {
	restore step
	update  int // of the steps
}

// undosOf sets the steps that undo aside, since a call that gets to them has succeeded.
func undosOf(kernels []*plan.Kernel, steps []step) (undos []undo) {
	update := len(kernels)
	for i, k := range kernels {
		if k.Undoes != nil {
			for update--; kernels[update] != k.Undoes; update-- {
			}
			undos, steps[i] = append(undos, undo{steps[i], update}), skip{}
		}
	}
	return slices.Clip(undos)
}

type skip struct{}

func (skip) run(*frame) {}

// rollBack undoes the updates among so many steps, of which the last may have been cut short.
func (p *program) rollBack(f *frame, begun int) {
	f.scratch.Stop = nil
	for _, u := range p.undos {
		if u.update < begun {
			u.restore.run(f)
		}
	}
}
