package schedule

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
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
	Device
	readers [][]int // the kernels that read each buffer
	facts   []facts // by kernel
	steps   bool    // as isStep
	commits bool    // whether any kernel does
	trains  bool    // whether one of those assigns floats, such as weights or a loop's carries, and not only the length of a cache
	// shortText is the most rows of Products outside a step.
	shortText int
	bypassed  []*Task // by takeFilters
	spare     Rows    // memory for the merger at work, since most attempts fail
}

// facts is what the search asks about a kernel again and again.
type facts struct {
	footprint
	fuses   bool
	streams []plan.Access
}

func newFuser(p *plan.Plan, d Device) *fuser {
	f := &fuser{Plan: p, Device: d, steps: isStep(p), shortText: fewRows, readers: make([][]int, len(p.Buffers)), facts: make([]facts, len(p.Kernels))}
	for i, k := range p.Kernels {
		own := facts{footprint: footprintOf(k)}
		for _, b := range own.reads {
			if b != verdict {
				f.readers[b] = append(f.readers[b], i)
			}
		}
		for _, in := range k.Code {
			if streams(in) {
				own.streams = append(own.streams, in.Access)
			}
		}
		// Maps that transpose need an order of their own.
		own.fuses = k.Op == ir.Reduce || k.Op == ir.Map && (!k.Commit || p.IsBody) && !k.Updates && (k.N <= smallReduction || !slices.ContainsFunc(own.streams, transposes))
		f.facts[i], f.commits = own, f.commits || k.Commit
		f.trains = f.trains || k.Commit && k.Undoes == nil && !k.Updates && dtype.IsFloat(p.Buffers[k.Stores[0].Buffer].Type)
	}
	return f
}

// isReadOutside reports whether the caller reads a buffer, or any kernel but some.
func (f *fuser) isReadOutside(buffer int, kernels []int) bool {
	return f.Buffers[buffer].Slot != plan.Arena || slices.ContainsFunc(f.readers[buffer], func(reader int) bool { return !slices.Contains(kernels, reader) })
}

func (f *fuser) tasks() (tasks []*Task) {
	canFail := false
	for i, k := range f.Kernels {
		if canFail = canFail || slices.Contains(f.facts[i].writes, verdict); (canFail || k.Undoes == nil) && (k.Op != ir.Map || k.N > 0) {
			tasks = f.add(tasks, &Task{Origins: []int{i}, Kernel: k, footprint: f.facts[i].footprint})
		}
	}
	return tasks
}

// add fuses t into the earliest task that gains from it, along with the later ones that t must follow.
func (f *fuser) add(tasks []*Task, t *Task) []*Task {
	own := &f.facts[t.Origins[0]]
	for host := max(len(tasks)-fusionWindow, 0); host < len(tasks) && own.fuses; host++ {
		if !f.facts[tasks[host].Origins[0]].fuses || !meet(tasks[host].writes, t.reads) && !f.sharesLoad(tasks[host], own.streams) {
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
			if old := tasks[host].Rows; old != nil {
				f.spare = *old
			}
			return append(append(tasks[:host], fused), staying...)
		}
	}
	// The plan stores whatever it checks. Alone, a kernel still loses the stores that no other reads.
	if slices.ContainsFunc(t.Kernel.Stores, func(s plan.Store) bool { return !f.isReadOutside(s.Buffer, t.Origins) }) {
		t = cmp.Or(f.fuse(t.Origins), t)
	}
	return append(tasks, t)
}

func transposes(a plan.Access) bool {
	strides := a.Layout.Strides
	return strides[len(strides)-1] != 1 && slices.Contains(strides, 1)
}

// streams reports whether an instruction loads another element for each index.
func streams(in plan.Instr) bool { return in.Op == ir.Param && !in.Access.Layout.Repeats() }

func sameAccess(a, b plan.Access) bool { return a.Buffer == b.Buffer && a.Layout.Equal(b.Layout) }

func (f *fuser) sharesLoad(t *Task, loads []plan.Access) bool {
	for _, i := range t.Origins {
		for _, other := range f.facts[i].streams {
			if slices.ContainsFunc(loads, func(a plan.Access) bool { return sameAccess(a, other) }) {
				return true
			}
		}
	}
	return false
}

// fuse returns the one task for some kernels, or nil.
func (f *fuser) fuse(origins []int) *Task {
	if slices.ContainsFunc(origins, func(i int) bool { return !f.facts[i].fuses }) {
		return nil
	}
	// The assignment of a carry joins only Maps, since a Reduce may compute an element twice.
	if slices.ContainsFunc(origins, func(i int) bool { return f.Kernels[i].Commit }) {
		if slices.ContainsFunc(origins, func(i int) bool { return f.Kernels[i].Op != ir.Map }) {
			return nil
		}
		t := f.fuseElements(origins)
		if t != nil {
			t.Kernel.Commit = true
		}
		return t
	}
	if t := f.fuseElements(origins); t != nil {
		return t
	}
	return f.fuseRows(origins)
}

// fuseElements takes kernels over the same indices, of which one may be a Reduce of any shape, or two if they pair.
func (f *fuser) fuseElements(origins []int) *Task {
	fused := plan.Kernel{Op: ir.Map, N: f.Kernels[origins[0]].N}
	m, folded := f.newMerger(origins, 0, 0), []int{}
	var second *plan.Kernel
	for _, i := range origins {
		k := f.Kernels[i]
		if f.castsResults(k, &fused) {
			fused.Out.Buffer = k.Stores[0].Buffer
			m.written = append(m.written, fused.Out.Buffer)
			continue
		}
		if k.N != fused.N || k.Op == ir.Reduce && fused.Op == ir.Reduce && (second != nil || !pair(&fused, k)) {
			return nil
		}
		last, ok := m.merge(i, false)
		if !ok {
			return nil
		}
		if k.Op == ir.Reduce {
			if fused.Op == ir.Reduce {
				second = k
			} else {
				fused = *k
			}
			folded = append(folded, last)
			m.written = append(m.written, k.Out.Buffer)
		}
	}
	t := m.finish()
	t.Kernel, fused.Code, fused.Stores = &fused, make([]plan.Instr, 0, len(m.Code)+1), nil
	for _, in := range m.Code {
		fused.Code = append(fused.Code, in.Instr)
	}
	for _, s := range m.Stores {
		fused.Stores = append(fused.Stores, s.Store)
	}
	if t.Second = second; second != nil {
		t.writes = append(t.writes, second.Out.Buffer)
	}
	if fused.Op == ir.Reduce {
		t.writes = append(t.writes, fused.Out.Buffer)
	}
	for _, last := range slices.Backward(folded) {
		if second != nil || last != len(fused.Code)-1 {
			fused.Code = append(fused.Code, plan.Instr{Op: ir.Cast, Type: fused.Code[last].Type, Args: []int{last}})
		}
	}
	return t
}

// pair reports whether two Reduces are sums of Float32, or of its squares, over the same columns, as a batch norm has them.
func pair(a, b *plan.Kernel) bool {
	isSum := func(k *plan.Kernel) bool {
		return (k.Value.Reduction.Kind == ir.Sum || k.Value.Reduction.Kind == ir.RootSquare) && k.Code[len(k.Code)-1].Type == dtype.Float32
	}
	return isSum(a) && isSum(b) && a.Inner > 1 && a.Inner == b.Inner && a.Len == b.Len && a.Out.Layout.Equal(b.Out.Layout)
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
	m := f.newMerger(origins, shape.Outer, shape.Len)
	if !m.mergeRows(origins) {
		return nil
	}
	t := m.finish()
	t.Rows, f.spare = &Rows{m.Count, m.Len, m.Code, m.Stores}, Rows{}
	return t
}

// mergeRows reports whether the kernels all work on the merger's rows, and fit its registers.
func (m *merger) mergeRows(origins []int) bool {
	for _, i := range origins {
		k := m.Kernels[i]
		perRow := k.Op == ir.Map && k.N == m.Count
		if !perRow && k.N != m.Count*m.Len || k.Op == ir.Reduce && (k.Inner != 1 || k.Len != m.Len) {
			return false
		}
		last, ok := m.merge(i, perRow)
		if !ok {
			return false
		}
		if k.Op == ir.Reduce {
			result := m.emit(Instr{plan.Instr{Op: ir.Reduce, Type: k.Value.Type, Args: []int{last}}, true, k.Value.Reduction})
			m.store(result, k.Out, true)
		}
	}
	return m.Len*m.Words() <= maxRowWords && (m.Len <= longRow || m.cost() <= maxLongRowCost)
}
