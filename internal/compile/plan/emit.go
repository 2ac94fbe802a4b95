package plan

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// emit orders the kernels and writes their code.
func (p *planner) emit() {
	slices.SortStableFunc(p.drafts, func(a, b *draft) int { return cmp.Compare(a.position, b.position) })
	for _, d := range p.drafts {
		e := emitter{draft: d, done: map[*node][]emitted{}}
		for _, r := range d.roots {
			if instr := e.value(r.node, r.from); d.Op == ir.Map {
				d.Stores = append(d.Stores, Store{instr, r.to})
			}
		}
		p.Kernels = append(p.Kernels, d.Kernel)
	}
}

type emitter struct {
	*draft
	done map[*node][]emitted
}

type emitted struct {
	layout layout.Layout
	instr  int
}

// value returns the instruction that computes n at the indices l.
func (e *emitter) value(n *node, l layout.Layout) int {
	for _, old := range e.done[n] {
		if old.layout.Equal(l) || n.Op == ir.Const {
			return old.instr
		}
	}
	instr := Instr{Op: n.Op, Type: n.Type, Bits: n.Bits, Fn: n.Fn, Fault: n.Fault}
	switch {
	case n.Op == ir.Const:
	case n.stored && n.home != e.draft:
		instr = Instr{Op: ir.Param, Type: n.Type, Access: Access{n.buffer, l}}
	case n.Op == ir.Iota:
		instr.Access.Layout = l
	case n.Op == ir.View:
		l, _ = n.through(l)
		return e.value(n.args[0], l)
	default:
		if n.Op == ir.Gather {
			instr.Access.Buffer = n.args[0].unshaped().buffer
		}
		for _, arg := range n.operands() {
			instr.Args = append(instr.Args, e.value(arg, l))
		}
	}
	e.Code = append(e.Code, instr)
	e.done[n] = append(e.done[n], emitted{l, len(e.Code) - 1})
	return len(e.Code) - 1
}
