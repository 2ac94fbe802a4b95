package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Cells is the body of a loop as code for each index of [Rows, Units], which one thread can run for all steps.
// Each value of the body is [Rows, parts, Units], as the gates of a recurrent layer are, and a cell has one
// element of each part. Only products need those of other cells, and only of their own row.
type Cells struct {
	Rows, Units int
	// Code is as in a Map, but may also have MatMul. That gives the part Bits of its arguments times the
	// Weights that its Access names. The parts of one product follow each other.
	Code    []plan.Instr
	Stores  []plan.Store // to the rows of stacked results
	Carries []Carry
	Weights []plan.Access // each [depth, columns], and the same in all steps
}

// Carry is an instruction that loads only in the first step, and later has what another one gave in the step before.
type Carry struct{ Load, Next int }

const (
	// These bound the registers of a cell, and the time to compile it.
	maxParts, maxCellInstrs = 8, 1024
	// maxCellWork bounds the instructions of all cells and steps, since nothing can end a kernel, and a display's driver allows it only seconds.
	maxCellWork = 1 << 38
	// float64Work is what an instruction of that type counts for, as it does on the cards that drive displays.
	float64Work = 64
)

// cutter cuts a body into Cells.
type cutter struct {
	Cells
	*plan.Loop
	written []int
	latest  []plan.Store // what each part of a written buffer holds so far
}

// CellsOf returns nil unless a loop has a fixed number of steps, and only maps and products that suit Cells.
func CellsOf(l *plan.Loop) *Cells {
	if !l.IsStatic() || l.Steps < 2 || l.Steps > maxBrief {
		return nil
	}
	cells, written := 0, []int{}
	for _, k := range l.Body.Kernels {
		switch written = append(written, k.Writes()...); {
		case k.Op == ir.Map && k.N > 0 && !k.Updates && !slices.ContainsFunc(k.Code, func(in plan.Instr) bool { return in.Op == ir.Gather || in.Op == ir.Require }):
			cells = layout.GCD(cells, k.N)
		case k.Op == ir.MatMul && k.Out.Layout.Shape[0] == 1 && k.Value.Type != dtype.Float64:
			cells = layout.GCD(layout.GCD(cells, k.In[0].Layout.Len()), k.Out.Layout.Len())
		default:
			return nil
		}
	}
	for _, rows := range likelyRows(l.Body, cells) {
		c := cutter{Cells: Cells{Rows: rows, Units: cells / rows}, Loop: l, written: written}
		if cells%rows == 0 && c.addBody() {
			return &c.Cells
		}
	}
	return nil
}

// likelyRows returns those of a product. Without one, it returns all by which the body may be cutting its values into parts.
func likelyRows(body *plan.Plan, cells int) (rows []int) {
	for _, k := range body.Kernels {
		if k.Op == ir.MatMul {
			return k.Out.Layout.Shape[1:2]
		}
		rows = append(rows, 1, cells)
		for _, in := range k.Code {
			if in.Op == ir.Param {
				rows = append(rows, in.Access.Layout.Shape[0])
			}
		}
		for _, s := range k.Stores {
			rows = append(rows, s.Layout.Shape[0])
		}
	}
	slices.Sort(rows)
	return slices.Compact(rows)
}

func (c *cutter) addBody() bool {
	for _, k := range c.Body.Kernels {
		if k.Op == ir.Map && !c.addMap(k) || k.Op == ir.MatMul && !c.addProduct(k) || len(c.Code) > maxCellInstrs {
			return false
		}
	}
	for _, s := range c.latest {
		if c.isCarry(s.Buffer) {
			c.Carries = append(c.Carries, Carry{c.first(s.Access), s.Instr})
		} else if c.Body.Buffers[s.Buffer].Slot != plan.Arena {
			c.Stores = append(c.Stores, s)
		}
	}
	work := len(c.Code)
	for _, in := range c.Code {
		if in.Type == dtype.Float64 {
			work += float64Work - 1
		}
	}
	return float64(work*c.Steps)*float64(c.Rows*c.Units) <= maxCellWork
}

// cut returns the parts of an access, or nil.
func (c *cutter) cut(a plan.Access) (parts []plan.Access) {
	count := a.Layout.Len() / (c.Rows * c.Units)
	if count == 1 {
		return []plan.Access{{Buffer: a.Buffer, Layout: a.Layout.Coalesced()}}
	}
	l, ok := a.Layout.Reshape([]int{c.Rows, count, c.Units})
	for i := 0; i < count && ok && count <= maxParts; i++ {
		parts = append(parts, plan.Access{Buffer: a.Buffer, Layout: l.Slice(1, i, 1, 1).Coalesced()})
	}
	return parts
}

// isOwn reports whether an access is a part of its buffer, so that each cell reaches an element that no other does.
func (c *cutter) isOwn(a plan.Access) bool {
	n := c.Body.Buffers[a.Buffer].Len
	whole := plan.Access{Buffer: a.Buffer, Layout: layout.Contiguous([]int{n})}
	return n%(c.Rows*c.Units) == 0 && slices.ContainsFunc(c.cut(whole), func(part plan.Access) bool { return sameAccess(part, a) })
}

func (c *cutter) moves(buffer int) bool { return c.Windows[c.Body.Buffers[buffer].Slot].Step != 0 }

func (c *cutter) isCarry(buffer int) bool {
	return c.Body.Buffers[buffer].Slot != plan.Arena && !c.moves(buffer)
}

func (c *cutter) emit(in plan.Instr) int {
	c.Code = append(c.Code, in)
	return len(c.Code) - 1
}

// first returns the instruction for what a part holds when a step begins.
func (c *cutter) first(a plan.Access) int {
	if i := slices.IndexFunc(c.Code, func(in plan.Instr) bool { return in.Op == ir.Param && sameAccess(in.Access, a) }); i >= 0 {
		return i
	}
	return c.emit(plan.Instr{Op: ir.Param, Type: c.Body.Buffers[a.Buffer].Type, Access: a})
}

// load fails if the cell would need what another has written.
func (c *cutter) load(a plan.Access) (instr int, ok bool) {
	if i := slices.IndexFunc(c.latest, func(s plan.Store) bool { return sameAccess(s.Access, a) }); i >= 0 {
		return c.latest[i].Instr, true
	}
	return c.first(a), !slices.Contains(c.written, a.Buffer) || c.isCarry(a.Buffer) && c.isOwn(a)
}

// store takes an instruction for each part.
func (c *cutter) store(a plan.Access, instrs []int) bool {
	parts := c.cut(a)
	for i, part := range parts {
		c.latest = slices.DeleteFunc(c.latest, func(s plan.Store) bool { return sameAccess(s.Access, part) })
		c.latest = append(c.latest, plan.Store{Instr: instrs[i], Access: part})
	}
	return parts != nil && !slices.ContainsFunc(parts, func(part plan.Access) bool { return !c.isOwn(part) })
}

func (c *cutter) addMap(k *plan.Kernel) bool {
	count := k.N / (c.Rows * c.Units)
	if count > maxParts {
		return false
	}
	renamed := make([][]int, len(k.Code)) // by part
	for i, old := range k.Code {
		var parts []plan.Access
		if old.Op == ir.Param || old.Op == ir.Iota {
			if parts = c.cut(old.Access); parts == nil {
				return false
			}
		}
		for part := range count {
			if old.Op == ir.Param {
				instr, ok := c.load(parts[part])
				if renamed[i] = append(renamed[i], instr); !ok {
					return false
				}
				continue
			}
			in := old
			if in.Args = nil; old.Op == ir.Iota {
				in.Access = parts[part]
			}
			for _, arg := range old.Args {
				in.Args = append(in.Args, renamed[arg][part])
			}
			renamed[i] = append(renamed[i], c.emit(in))
		}
	}
	return !slices.ContainsFunc(k.Stores, func(s plan.Store) bool { return !c.store(s.Access, renamed[s.Instr]) })
}

func (c *cutter) addProduct(k *plan.Kernel) bool {
	w := k.In[1]
	w.Layout.Shape, w.Layout.Strides = w.Layout.Shape[1:], w.Layout.Strides[1:]
	if k.Out.Layout.Shape[1] != c.Rows || slices.Contains(c.written, w.Buffer) || c.moves(w.Buffer) {
		return false
	}
	if !slices.ContainsFunc(c.Weights, func(a plan.Access) bool { return sameAccess(a, w) }) {
		c.Weights = append(c.Weights, w)
	}
	var args, results []int
	for _, part := range c.cut(k.In[0]) {
		instr, ok := c.load(part)
		if args = append(args, instr); !ok {
			return false
		}
	}
	for part := range c.cut(k.Out) {
		results = append(results, c.emit(plan.Instr{Op: ir.MatMul, Type: c.Body.Buffers[k.Out.Buffer].Type, Args: args, Access: w, Bits: uint64(part)}))
	}
	return args != nil && c.store(k.Out, results)
}
