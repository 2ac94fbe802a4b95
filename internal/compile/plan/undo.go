package plan

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// logUpdates has each logged update save the elements that it replaces. It returns the kernels that put them back.
func (p *planner) logUpdates() (undos []*Kernel) {
	if !slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.isLogged }) {
		return nil
	}
	p.Kernels = p.Kernels[:0]
	for _, d := range p.drafts {
		if d.isLogged {
			save, undo := p.log(d.Kernel)
			p.Kernels, undos = append(p.Kernels, save), append(undos, undo)
		}
		p.Kernels = append(p.Kernels, d.Kernel)
	}
	slices.Reverse(undos)
	return undos
}

func (p *planner) log(k *Kernel) (save, undo *Kernel) {
	s := k.Stores[0]
	t := p.Buffers[s.Buffer].Type
	old := []Instr{{Op: ir.Param, Type: t, Access: s.Access}}
	if s.Shift > 0 {
		old = []Instr{
			k.Code[s.Shift-1],
			{Op: ir.Iota, Type: dtype.Int64, Access: Access{Layout: s.Layout}},
			{Op: ir.Map, Type: dtype.Int64, Fn: ir.Add, Args: []int{0, 1}},
			{Op: ir.Gather, Type: t, Args: []int{2}, Access: Access{Buffer: s.Buffer}},
		}
	}
	save, load := p.stage(k.N, old)
	undo = &Kernel{Op: ir.Map, N: k.N, Updates: true, Commit: true, Undoes: k}
	undo.replaceWith(load, k)
	return save, undo
}

// stage returns a kernel that stores the n results of the last instruction in the arena, and the load of those.
func (p *planner) stage(n int, code []Instr) (*Kernel, Instr) {
	last := len(code) - 1
	p.Buffers = append(p.Buffers, Buffer{Type: code[last].Type, Len: n, Slot: Arena})
	temp := Access{len(p.Buffers) - 1, *p.identity(n)}
	return &Kernel{Op: ir.Map, N: n, Code: code, Stores: []Store{{Instr: last, Access: temp}}}, Instr{Op: ir.Param, Type: code[last].Type, Access: temp}
}

// replaceWith makes k write what load reads to the elements that an update writes.
func (k *Kernel) replaceWith(load Instr, update *Kernel) {
	code, s := []Instr{load}, update.Stores[0]
	if s.Instr = 0; s.Shift > 0 {
		code, s.Shift = append(code, update.Code[s.Shift-1]), 2
	}
	k.Code, k.Stores = code, []Store{s}
}
