package plan

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
)

const maxAssignmentsPerKernel = 8

// draftCommits gives assignments that share elementwise work, such as a weight
// and its optimizer's moments, one kernel.
func (p *planner) draftCommits(assignments []Binding) {
	type group struct {
		members []Binding
		into    *group
	}
	find := func(g *group) *group {
		for g.into != nil {
			g = g.into
		}
		return g
	}
	var groups []*group
	var stack []*node
	reachedBy := make([]*group, len(p.nodes))
	for _, a := range assignments {
		if n := p.nodes[a.Value.ID].unshaped(); n.Len() == 0 || n.buffer != noBuffer && p.Buffers[n.buffer].Slot == a.Slot {
			continue
		}
		g := &group{members: []Binding{a}}
		groups = append(groups, g)
		for stack = append(stack, p.nodes[a.Value.ID]); len(stack) > 0; {
			n := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			if n.stored || n.Op != ir.Map && n.Op != ir.Cast {
				continue
			}
			if reachedBy[n.ID] == nil {
				reachedBy[n.ID], stack = g, append(stack, n.args...)
			} else if other := find(reachedBy[n.ID]); other != g && len(g.members)+len(other.members) <= maxAssignmentsPerKernel {
				g.members, other.into = append(other.members, g.members...), g
			}
		}
	}
	for _, g := range groups {
		if g.into != nil {
			continue
		}
		d := p.newMap(commitPosition, g.members[0].Value.Len())
		d.Commit = true
		for _, a := range g.members {
			d.storeInOrder(p.nodes[a.Value.ID], p.slotBuffer(a.Slot, a.Value))
		}
	}
	for _, n := range p.order {
		if n.way == committed {
			p.draftReplacement(n, commitPosition).Commit = true
		}
	}
}

// stageUpdates computes the operands of a committed update before all commits, if those change what it reads.
func (p *planner) stageUpdates() {
	if last := len(p.Kernels) - 1; last < 0 || !p.Kernels[last].Commit || !p.Kernels[last].Updates {
		return
	}
	first, changes := slices.IndexFunc(p.Kernels, func(k *Kernel) bool { return k.Commit }), make([]bool, len(p.Buffers))
	for _, k := range p.Kernels[first:] {
		for _, s := range k.Stores {
			changes[s.Buffer] = true
		}
	}
	isStale := func(in Instr) bool { return (in.Op == ir.Param || in.Op == ir.Gather) && changes[in.Access.Buffer] }
	var early []*Kernel
	for _, k := range p.Kernels[first:] {
		if !k.Updates || !slices.ContainsFunc(k.Code, isStale) {
			continue
		}
		values, load := p.stage(k.N, k.Code[:k.Stores[0].Instr+1])
		early = append(early, values)
		if k.replaceWith(load, k); len(k.Code) > 1 && isStale(k.Code[1]) {
			shifts, load := p.stage(k.N, []Instr{k.Code[1]})
			early, k.Code[1] = append(early, shifts), load
		}
	}
	p.Kernels = slices.Insert(p.Kernels, first, early...)
}

// protectCommits sends a store through the arena if it would overwrite elements
// that are still to be read.
func (p *planner) protectCommits() {
	readLater := make([]bool, len(p.Buffers))
	for _, k := range slices.Backward(p.Kernels) {
		if !k.Commit {
			break
		}
		for i, s := range k.Stores {
			elsewhere := slices.ContainsFunc(k.Code, func(in Instr) bool {
				return in.Access.Buffer == s.Buffer && (in.Op == ir.Gather || in.Op == ir.Param && !in.Access.Layout.Equal(s.Layout))
			})
			if !elsewhere && !readLater[s.Buffer] {
				continue
			}
			temp := p.Buffers[s.Buffer]
			temp.Slot = Arena
			p.Buffers = append(p.Buffers, temp)
			k.Stores[i].Buffer = len(p.Buffers) - 1
			p.Kernels = append(p.Kernels, &Kernel{
				Op: ir.Map, N: k.N, Commit: true,
				Code: []Instr{{Op: ir.Param, Type: temp.Type, Access: k.Stores[i].Access}}, Stores: []Store{{Access: s.Access}},
			})
		}
		for _, b := range k.Reads() {
			readLater[b] = true
		}
	}
}
