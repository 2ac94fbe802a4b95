package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

const (
	// fusionWindow is how many tasks back a kernel may move. The plan computes cheap values
	// again in the backward pass to save memory, and that must stay there.
	fusionWindow = 8
	// maxInstrs bounds compile times, registers and parameters.
	maxInstrs = 160
	// A row stays in the registers of one block, which bounds its length and the 4-byte words loaded for it.
	maxRowLen   = 1 << 14
	maxRowWords = 1 << 15
	// Rows above this length leave room for one or two blocks on a multiprocessor. With
	// more arithmetic than this sum of Fn.Cost, that loses more than a second pass costs.
	longRow, maxLongRowCost = 1 << 12, 32
)

type fuser struct {
	*plan.Plan
	readers [][]int // the kernels that read each buffer
}

func newFuser(p *plan.Plan) *fuser {
	f := &fuser{p, make([][]int, len(p.Buffers))}
	for i, k := range p.Kernels {
		for _, b := range k.Reads() {
			f.readers[b] = append(f.readers[b], i)
		}
	}
	return f
}

func (f *fuser) tasks() (tasks []*Task) {
	for i, k := range f.Kernels {
		tasks = f.add(tasks, &Task{Origins: []int{i}, Kernel: k, footprint: footprintOf(k)})
	}
	return tasks
}

// add fuses t into the earliest task that gains from it, along with the later ones that t must follow.
func (f *fuser) add(tasks []*Task, t *Task) []*Task {
	for host := max(len(tasks)-fusionWindow, 0); host < len(tasks) && fuses(t.Kernel); host++ {
		if !meet(tasks[host].writes, t.reads) && !f.sharesLoad(tasks[host], t.Kernel) {
			continue
		}
		var moved footprint
		var staying []*Task
		moved.include(t.footprint)
		origins := slices.Concat(tasks[host].Origins, t.Origins)
		for _, between := range slices.Backward(tasks[host+1:]) {
			if between.conflicts(moved) {
				moved.include(between.footprint)
				origins = append(origins, between.Origins...)
			} else {
				staying = slices.Insert(staying, 0, between)
			}
		}
		slices.Sort(origins)
		if fused := f.fuse(origins); fused != nil {
			return append(append(tasks[:host], fused), staying...)
		}
	}
	return append(tasks, t)
}

// fuses leaves out Maps that transpose, which need an order of their own.
func fuses(k *plan.Kernel) bool {
	transposes := func(in plan.Instr) bool {
		strides := in.Access.Layout.Strides
		return streams(in) && k.N > smallReduction && strides[len(strides)-1] != 1 && slices.Contains(strides, 1)
	}
	return k.Op == ir.Reduce || k.Op == ir.Map && !k.Commit && !slices.ContainsFunc(k.Code, transposes)
}

// streams reports whether an instruction loads another element for each index.
func streams(in plan.Instr) bool { return in.Op == ir.Param && !in.Access.Layout.Repeats() }

func sameAccess(a, b plan.Access) bool { return a.Buffer == b.Buffer && a.Layout.Equal(b.Layout) }

func (f *fuser) sharesLoad(t *Task, k *plan.Kernel) bool {
	for _, in := range k.Code {
		same := func(other plan.Instr) bool { return other.Op == ir.Param && sameAccess(in.Access, other.Access) }
		if streams(in) && slices.ContainsFunc(t.Origins, func(i int) bool { return slices.ContainsFunc(f.Kernels[i].Code, same) }) {
			return true
		}
	}
	return false
}

// fuse returns the one task for some kernels, or nil.
func (f *fuser) fuse(origins []int) *Task {
	if slices.ContainsFunc(origins, func(i int) bool { return !fuses(f.Kernels[i]) }) {
		return nil
	}
	if t := f.fuseElements(origins); t != nil {
		return t
	}
	return f.fuseRows(origins)
}

// fuseElements takes kernels over the same indices, of which one may be a Reduce of any shape.
func (f *fuser) fuseElements(origins []int) *Task {
	fused := plan.Kernel{Op: ir.Map, N: f.Kernels[origins[0]].N}
	m, folded := merger{fuser: f, origins: origins}, 0
	for _, i := range origins {
		k := f.Kernels[i]
		if f.castsResults(k, &fused) {
			fused.Out.Buffer = k.Stores[0].Buffer
			m.written = append(m.written, fused.Out.Buffer)
			continue
		}
		last, ok := m.merge(k, false)
		if !ok || k.N != fused.N || k.Op == ir.Reduce && fused.Op == ir.Reduce {
			return nil
		}
		if k.Op == ir.Reduce {
			fused, folded = *k, last
			m.written = append(m.written, k.Out.Buffer)
		}
	}
	t := m.finish()
	t.Kernel, fused.Code, fused.Stores = &fused, nil, nil
	for _, in := range m.Code {
		fused.Code = append(fused.Code, in.Instr)
	}
	for _, s := range m.Stores {
		fused.Stores = append(fused.Stores, s.Store)
	}
	if fused.Op == ir.Reduce {
		t.writes = append(t.writes, fused.Out.Buffer)
		if folded != len(fused.Code)-1 {
			fused.Code = append(fused.Code, plan.Instr{Op: ir.Cast, Type: fused.Code[folded].Type, Args: []int{folded}})
		}
	}
	return t
}

// castsResults reports whether k only casts the results of a Reduce, and is their only reader. Half
// types are reduced this way, and with short rows the detour through memory would add half to the time.
func (f *fuser) castsResults(k, reduce *plan.Kernel) bool {
	if reduce.Op != ir.Reduce || k.Op != ir.Map || len(k.Code) != 2 || len(k.Stores) != 1 {
		return false
	}
	load, store, results := k.Code[0], k.Stores[0], f.Buffers[reduce.Out.Buffer]
	return load.Op == ir.Param && load.Access.Buffer == reduce.Out.Buffer && k.Code[1].Op == ir.Cast &&
		results.Type == reduce.Value.Type && results.Slot == plan.Arena && len(f.readers[reduce.Out.Buffer]) == 1 &&
		load.Access.Layout.Covers(results.Len) && store.Layout.Covers(results.Len) && f.Buffers[store.Buffer].Len == results.Len
}

// fuseRows takes Reduces of equal rows, and Maps over the rows or their elements.
func (f *fuser) fuseRows(origins []int) *Task {
	first := slices.IndexFunc(origins, func(i int) bool { return f.Kernels[i].Op == ir.Reduce })
	if first < 0 {
		return nil
	}
	shape := f.Kernels[origins[first]]
	if shape.Len < 2 || shape.Len > maxRowLen {
		return nil
	}
	m := merger{fuser: f, origins: origins, Rows: Rows{Count: shape.Outer, Len: shape.Len}}
	for _, i := range origins {
		k := f.Kernels[i]
		perRow := k.Op == ir.Map && k.N == m.Count
		if !perRow && k.N != m.Count*m.Len || k.Op == ir.Reduce && (k.Inner != 1 || k.Len != m.Len) {
			return nil
		}
		last, ok := m.merge(k, perRow)
		if !ok {
			return nil
		}
		if k.Op == ir.Reduce {
			result := m.emit(Instr{plan.Instr{Op: ir.Reduce, Type: k.Value.Type, Args: []int{last}}, true, k.Value.Reduction})
			m.store(result, k.Out, true)
		}
	}
	if m.Len*m.Words() > maxRowWords || m.Len > longRow && m.cost() > maxLongRowCost {
		return nil
	}
	t := m.finish()
	t.Rows = &m.Rows
	return t
}
