package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// Epilogue adds a bias to each row of a product, and may then apply ReLU.
type Epilogue struct {
	Bias plan.Access // whose elements are contiguous from its offset
	ReLU bool
}

// fuseEpilogues merges a product into the task that alone reads it, if all that this does is an Epilogue.
// A bias that has fused with later work stays there, as moving it would save no launch.
func (f *fuser) fuseEpilogues(tasks []*Task) []*Task {
	for i, t := range tasks {
		if t.Kernel == nil || t.Kernel.Op != ir.MatMul || t.Epilogue != nil {
			continue
		}
		next := i + 1 + slices.IndexFunc(tasks[i+1:], func(later *Task) bool { return later.conflicts(t.footprint) })
		if next == i {
			continue
		}
		if fused := f.withEpilogue(t, tasks[next]); fused != nil && f.HasEpilogue(fused) {
			tasks[i], tasks[next] = nil, fused
		}
	}
	return slices.DeleteFunc(tasks, func(t *Task) bool { return t == nil })
}

// withEpilogue leaves out half types, whose sums must be rounded before the bias is added.
func (f *fuser) withEpilogue(product, next *Task) *Task {
	k, m := *product.Kernel, next.Kernel
	sums, shape := f.Buffers[k.Out.Buffer], k.Out.Layout.Shape
	if m == nil || m.Op != ir.Map || m.Commit || m.Updates || len(m.Stores) != 1 || shape[0] != 1 || sums.Type != dtype.Compute(sums.Type) ||
		!k.Out.Layout.Covers(sums.Len) || f.isReadOutside(k.Out.Buffer, next.Origins) {
		return nil
	}
	store := m.Stores[0]
	if out := f.Buffers[store.Buffer]; !store.Layout.Covers(sums.Len) || out.Len != sums.Len || out.Type != sums.Type {
		return nil
	}
	last, instrs, e := m.Code[store.Instr], 3, new(Epilogue)
	if last.Fn == ir.Max && m.Code[last.Args[1]].Op == ir.Const && m.Code[last.Args[1]].Bits == 0 {
		last, instrs, e.ReLU = m.Code[last.Args[0]], 5, true
	}
	if last.Fn != ir.Add || len(m.Code) != instrs {
		return nil
	}
	load, bias := m.Code[last.Args[0]], m.Code[last.Args[1]]
	if bias.Op == ir.Param && bias.Access.Buffer == k.Out.Buffer {
		load, bias = bias, load
	}
	if load.Op != ir.Param || load.Access.Buffer != k.Out.Buffer || !load.Access.Layout.Covers(sums.Len) ||
		bias.Op != ir.Param || bias.Access.Buffer == k.Out.Buffer ||
		!slices.Equal(bias.Access.Layout.Shape, shape[1:]) || !slices.Equal(bias.Access.Layout.Strides, []int{0, 1}) {
		return nil
	}
	k.Out.Buffer, e.Bias = store.Buffer, bias.Access
	return &Task{
		Origins: slices.Concat(product.Origins, next.Origins), Kernel: &k, Epilogue: e,
		footprint: footprint{append(k.Reads(), e.Bias.Buffer), k.Writes()},
	}
}
