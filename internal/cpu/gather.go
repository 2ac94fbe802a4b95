package cpu

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// strideGather rewrites a Gather at positions plus shifts, as ir.Take makes it, so that it needs no tile of
// either sum or positions. Those go to its Access. Shifts that are loaded alike it reads where they lie.
func (o *op) strideGather(instrs []plan.Instr) {
	sum := &instrs[o.Args[0]]
	if sum.Fn != ir.Add || instrs[sum.Args[0]].Op != ir.Iota {
		return
	}
	o.isStrided, o.Access.Layout, o.Args = true, instrs[sum.Args[0]].Access.Layout, sum.Args[1:]
	if s := &instrs[sum.Args[1]]; s.Op == ir.Param && len(s.Access.Layout.Shape) > 1 && slices.Equal(s.Access.Layout.Shape, o.Access.Layout.Shape) {
		o.shifts, o.Args = &s.Access, nil
	}
}

func (m *machine) gather(i, start, n int) kernel.Operand {
	o := &m.ops[i]
	view := m.view(&o.Access, o.size)
	if o.shifts == nil && m.results[o.Args[0]].Mask == 0 {
		view.Base = unsafe.Add(view.Base, int(*(*int64)(m.results[o.Args[0]].Ptr))*o.size)
		if p, stride, ok := view.Run(start, n); ok && stride == 1 && n%kernel.Lanes == 0 {
			return varying(p)
		}
		dst, _ := m.target(i, start, n)
		view.Read(dst, start, n)
		return varying(dst)
	}
	dst, _ := m.target(i, start, n)
	for done := 0; done < n; {
		from := kernel.Blocks(view.Layout, start+done, n-done)
		if o.shifts != nil {
			view.GatherBlock(unsafe.Add(dst, done*o.size), from, m.frame.buffers[o.shifts.Buffer], kernel.Blocks(&o.shifts.Layout, start+done, n-done))
		} else {
			view.GatherBlock(unsafe.Add(dst, done*o.size), from, m.results[o.Args[0]].Ptr, kernel.Block{Pos: done, RowStride: from.Cols, ColStride: 1})
		}
		done += from.Rows * from.Cols
	}
	return varying(dst)
}
