package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
)

// Rows is code that runs for each of Count rows of Len elements, and may fold a row any number of times.
type Rows struct {
	Count, Len int
	Code       []Instr
	Stores     []Store
}

// Instr is as in a plan, or a Reduce of its argument over the row.
type Instr struct {
	plan.Instr
	// PerRow says that there is one value for a whole row. A layout then takes the row's index.
	PerRow    bool
	Reduction ir.Reduction
}

// Store writes one value for each row, or one for each element.
type Store struct {
	plan.Store
	PerRow bool
}

// Streams reports whether the instruction loads another value for each element of each row.
func (in Instr) Streams() bool { return !in.PerRow && streams(in.Instr) }

// Words returns the registers per element that the loads take which Streams reports.
func (r *Rows) Words() (words int) {
	for _, in := range r.Code {
		if in.Streams() {
			words += max(in.Type.Size()/4, 1)
		}
	}
	return words
}

// cost returns the arithmetic per element.
func (r *Rows) cost() (cost int) {
	for _, in := range r.Code {
		if in.Fn != nil && !in.PerRow {
			cost += in.Fn.Cost
		}
	}
	return cost
}

// merger joins the code of kernels. If it has no Len, no value is PerRow.
type merger struct {
	*fuser
	Rows
	origins []int
	written []int
}

func (f *fuser) newMerger(origins []int, count, length int) merger {
	if f.spare.Code == nil {
		f.spare = Rows{Code: make([]Instr, 0, 32), Stores: make([]Store, 0, 8)}
	}
	return merger{fuser: f, origins: origins, Rows: Rows{count, length, f.spare.Code[:0], f.spare.Stores[:0]}}
}

// merge adds a kernel and returns its last instruction. It fails if the kernel
// needs anything from an earlier one but the values that the same thread has.
func (m *merger) merge(origin int, perRow bool) (last int, ok bool) {
	k, own := m.Kernels[origin], m.facts[origin].footprint
	if meet(own.writes, m.written) && !m.joinsParts(k) {
		return 0, false
	}
	renamed := make([]int, len(k.Code))
	for i, old := range k.Code {
		in := Instr{Instr: old, PerRow: m.Len > 0}
		in.Args = layout.Pick(renamed, old.Args)
		for _, arg := range in.Args {
			in.PerRow = in.PerRow && m.Code[arg].PerRow
		}
		if in.PerRow && !perRow && (in.Op == ir.Param || in.Op == ir.Iota) {
			in.Access.Layout, in.PerRow = ofRows(in.Access.Layout, m.Len)
		}
		if (in.Op != ir.Param && in.Op != ir.Gather) || !slices.Contains(m.written, in.Access.Buffer) {
			renamed[i] = m.emit(in)
			continue
		}
		from := slices.IndexFunc(m.Stores, func(s Store) bool { return s.PerRow == in.PerRow && sameAccess(s.Access, in.Access) })
		if in.Op == ir.Gather || from < 0 {
			return 0, false
		}
		renamed[i] = m.Stores[from].Instr
	}
	for _, s := range k.Stores {
		if k.Commit && m.overwritesRead(s) {
			return 0, false
		}
		m.store(renamed[s.Instr], s.Access, perRow)
	}
	if slices.Contains(own.writes, verdict) {
		m.written = append(m.written, verdict)
	}
	return renamed[len(renamed)-1], len(m.Code) <= maxInstrs
}

// ofRows returns the layout by row, if l gives all elements of a row one position, and otherwise l.
func ofRows(l layout.Layout, rowLen int) (layout.Layout, bool) {
	last := len(l.Shape) - 1
	if l.Strides[last] != 0 || l.Shape[last]%rowLen != 0 {
		return l, false
	}
	return l.Slice(last, 0, l.Shape[last]/rowLen, 1).Coalesced(), true
}

// emit returns the instruction equal to in, added now if there is none.
func (m *merger) emit(in Instr) int {
	for i := range m.Code {
		if old := &m.Code[i]; old.Op == in.Op && old.Op != ir.Require && old.Type == in.Type && old.Fn == in.Fn && old.Bits == in.Bits &&
			old.PerRow == in.PerRow && old.Reduction == in.Reduction && slices.Equal(old.Args, in.Args) && sameAccess(old.Access, in.Access) {
			return i
		}
	}
	m.Code = append(m.Code, in)
	return len(m.Code) - 1
}

func (m *merger) store(instr int, to plan.Access, perRow bool) {
	m.Stores = append(m.Stores, Store{plan.Store{Instr: instr, Access: to}, perRow})
	m.written = append(m.written, to.Buffer)
}

// finish drops the stores that no other kernel reads, and returns a task with the footprint of the rest.
func (m *merger) finish() *Task {
	m.Stores = slices.DeleteFunc(m.Stores, func(s Store) bool { return !m.isReadOutside(s.Buffer, m.origins) })
	t := &Task{Origins: m.origins}
	for _, in := range m.Code {
		switch in.Op {
		case ir.Param, ir.Gather:
			t.reads = append(t.reads, in.Access.Buffer)
		case ir.Require:
			t.writes = append(t.writes, verdict)
		}
	}
	for _, s := range m.Stores {
		t.writes = append(t.writes, s.Buffer)
	}
	return t
}
