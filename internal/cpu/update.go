package cpu

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// storeShifted writes the n results from start on of a store that has a Shift.
func (m *machine) storeShifted(s *plan.Store, start, n int) {
	view := m.view(&s.Access, m.ops[s.Instr].size)
	src, shifts := m.result(s.Instr, n, m.extra), m.results[s.Shift-1]
	switch run := runOf(&m.ops[s.Shift-1].Instr, &s.Layout); {
	case shifts.Mask == 0:
		view.Base = unsafe.Add(view.Base, int(*(*int64)(shifts.Ptr))*view.Size)
		view.Write(src, start, n)
	case run >= longRun:
		for i := 0; i < n; {
			length, shift := min(run-(start+i)%run, n-i)*view.Size, int(kernel.Slice[int64](shifts.Ptr, n)[i])
			to := unsafe.Add(view.Base, (s.Layout.At(start+i)+shift)*view.Size)
			copy(kernel.Slice[byte](to, length), kernel.Slice[byte](unsafe.Add(src, i*view.Size), length))
			i += length / view.Size
		}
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

// longRun is the fewest elements that are worth moving as one.
const longRun = 16

// runOf returns how many indices at a time have the same shift and neighbouring places, as those of a row do.
func runOf(shift *plan.Instr, places *layout.Layout) int {
	by := &shift.Access.Layout
	if shift.Op != ir.Param || by.Strides[len(by.Shape)-1] != 0 || places.Strides[len(places.Shape)-1] != 1 {
		return 1
	}
	return layout.GCD(by.Shape[len(by.Shape)-1], places.Shape[len(places.Shape)-1])
}

// isOneLoad reports whether an instruction loads the same element everywhere.
func isOneLoad(in *plan.Instr) bool {
	l := &in.Access.Layout
	return in.Op == ir.Param && len(l.Shape) == 1 && (l.Strides[0] == 0 || l.Shape[0] == 1)
}

// newShiftedCopy returns nil unless a Map only copies to places that are shifted as one, or gathers runs at
// shifted places, as the one that saves what an update replaces does.
func newShiftedCopy(p *plan.Plan, k *plan.Kernel) step {
	c, to := k.Code, &k.Stores[0]
	if to.Shift > 0 && c[to.Instr].Op == ir.Param && isOneLoad(&c[to.Shift-1]) {
		s := newCopy(p, to.Access, c[to.Instr].Access)
		s.dstShift = &c[to.Shift-1].Access
		return s
	}
	if len(c) != 4 || c[2].Fn != ir.Add || c[2].Args[0]+c[2].Args[1] != 1 || c[3].Op != ir.Gather || c[3].Args[0] != 2 ||
		len(k.Stores) > 1 || to.Instr != 3 || to.Shift > 0 || !to.Layout.Covers(k.N) {
		return nil
	}
	shift, positions := &c[0], &c[1]
	if shift.Op == ir.Iota {
		shift, positions = positions, shift
	}
	if positions.Op != ir.Iota {
		return nil
	}
	shifts, places, size := &shift.Access, &positions.Access.Layout, c[3].Type.Size()
	if isOneLoad(shift) {
		s := newCopy(p, to.Access, plan.Access{Buffer: c[3].Access.Buffer, Layout: *places})
		s.srcShift = shifts
		return s
	}
	run := runOf(shift, places)
	if run < longRun || run > 64*tile {
		return nil
	}
	return newPass(k.N/run, k.N, func(f *frame, i int, _ *kernel.Scratch) {
		shift := *(*int64)(unsafe.Add(f.buffers[shifts.Buffer], 8*shifts.Layout.At(i*run)))
		from := unsafe.Add(f.buffers[c[3].Access.Buffer], (places.At(i*run)+int(shift))*size)
		copy(kernel.Slice[byte](unsafe.Add(f.buffers[to.Buffer], i*run*size), run*size), kernel.Slice[byte](from, run*size))
	})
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
