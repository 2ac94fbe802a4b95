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
		if a.Value.Len() == 0 || a.Value.Op == ir.Param && a.Value.Slot == a.Slot {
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
				Code: []Instr{{Op: ir.Param, Type: temp.Type, Access: k.Stores[i].Access}}, Stores: []Store{{0, s.Access}},
			})
		}
		for _, b := range k.Reads() {
			readLater[b] = true
		}
	}
}
