package plan

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/slab"
)

// emit orders the kernels and writes their code.
func (p *planner) emit() {
	slices.SortStableFunc(p.drafts, func(a, b *draft) int { return cmp.Compare(a.position, b.position) })
	var e emitter
	p.Kernels = make([]*Kernel, len(p.drafts))
	for i, d := range p.drafts {
		e.write(d)
		p.Kernels[i] = d.Kernel
	}
}

// emitter writes one kernel after another, in memory that it reuses.
type emitter struct {
	draft *draft
	code  []Instr
	done  []emitted // by instruction
	args  slab.Of[int]
}

type emitted struct {
	node     *node
	layout   *layout.Layout
	previous int // the node's entry before this one, or -1
}

func (e *emitter) write(d *draft) {
	if len(d.roots) == 0 {
		return
	}
	e.draft, e.code, e.done = d, e.code[:0], e.done[:0]
	for _, r := range d.roots {
		if instr := e.value(r.node, r.from); r.shifts {
			d.Stores[0].Shift = instr + 1
		} else if d.Op == ir.Map {
			d.Stores = append(d.Stores, Store{Instr: instr, Access: r.to})
		}
	}
	d.Code = slices.Clone(e.code)
}

// latest returns the last instruction of this kernel that computes n, or -1.
func (e *emitter) latest(n *node) int {
	if n.emitted < len(e.done) && e.done[n.emitted].node == n {
		return n.emitted
	}
	return -1
}

// value returns the instruction that computes n at the indices l.
func (e *emitter) value(n *node, l *layout.Layout) int {
	for old := e.latest(n); old >= 0; old = e.done[old].previous {
		if n.Op == ir.Const || same(e.done[old].layout, l) {
			return old
		}
	}
	instr := Instr{Op: n.Op, Type: n.Type, Bits: n.Bits, Fn: n.Fn, Fault: n.Fault}
	switch {
	case n.Op == ir.Const:
	case n.stored && n.home != e.draft:
		instr = Instr{Op: ir.Param, Type: n.Type, Access: Access{n.buffer, *l}}
	case n.Op == ir.Iota:
		instr.Access.Layout = *l
	case n.Op == ir.View:
		return e.value(n.args[0], n.through(l))
	default:
		if n.Op == ir.Gather {
			instr.Access.Buffer = n.args[0].unshaped().buffer
		}
		operands := n.operands()
		instr.Args = e.args.Make(len(operands))
		for i, arg := range operands {
			instr.Args[i] = e.value(arg, l)
		}
	}
	e.code, e.done = append(e.code, instr), append(e.done, emitted{n, l, e.latest(n)})
	n.emitted = len(e.code) - 1
	return n.emitted
}
