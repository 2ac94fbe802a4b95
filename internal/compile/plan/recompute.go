package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/slab"
)

// part is one of ir.Builder.Parts.
type part struct {
	ir.Span
	parent *part
}

// replay is a value as the current backward pass sees it: computed again with a part, or as it was if that is nil.
type replay struct {
	node *node
	part *part
}

// rewriter numbers the values of a program anew, and gives each backward pass its own
// copies of what it reads inside parts. No Builder shares these with their originals.
type rewriter struct {
	passes []ir.Span
	owners []*part     // by old ID: the part that a value is computed again with, if any
	moved  []*ir.Value // by old ID

	pass    ir.Span // the current one
	copies  map[replay]*ir.Value
	started map[*part]bool

	origins []origin // by new ID
	starts  []int32  // the new IDs at which the replay of a part begins

	values slab.Of[ir.Value]
	args   slab.Of[*ir.Value]
}

// origin is what a planner knows of a value that a rewriter made.
type origin struct {
	node *node // in the program as it was written
	// deadline is where the next replay begins. A value that was computed after that
	// would keep its operands alive beside that replay's.
	deadline int
}

// withRecomputation returns the planner of the program in which backward passes compute
// their parts again. That is p itself if none reads the inside of a part.
func (p *planner) withRecomputation(outputs, assignments []Binding) *planner {
	if len(p.order) == 0 || len(p.order[0].Builder().Passes) == 0 {
		return p
	}
	b := p.order[0].Builder()
	r := &rewriter{passes: b.Passes, moved: make([]*ir.Value, len(p.nodes))}
	r.findOwners(p, b.Parts, slices.Concat(outputs, assignments))
	for _, n := range p.order {
		r.move(n)
	}
	if len(r.starts) == 0 {
		return p
	}
	r.setDeadlines(innermost(b.Parts, len(p.nodes)))
	again := newPlanner(p.target, r.rebind(outputs), r.rebind(assignments), p.IsBody)
	again.origins = r.origins
	return again
}

// innermost returns the smallest part that holds each ID.
func innermost(spans []ir.Span, ids int) []*part {
	byID := make([]*part, max(ids, int(spans[len(spans)-1].End)))
	for _, s := range spans {
		outer := &part{Span: s}
		for id := s.First; id < s.End; {
			inner := byID[id]
			if inner == nil {
				byID[id], id = outer, id+1
				continue
			}
			for inner.parent != nil {
				inner = inner.parent
			}
			inner.parent, id = outer, inner.End
		}
	}
	return byID
}

// passOf returns the backward pass that made a value, or else the zero Span.
func (r *rewriter) passOf(n *node) ir.Span {
	i, _ := slices.BinarySearchFunc(r.passes, n.ID+1, func(s ir.Span, end int32) int { return cmp.Compare(s.End, end) })
	if i == len(r.passes) || r.passes[i].First > n.ID {
		return ir.Span{}
	}
	return r.passes[i]
}

// findOwners gives each value the smallest part that also holds all its uses, apart from
// those by later backward passes. So the results of a part are kept, or belong to one around it.
func (r *rewriter) findOwners(p *planner, parts []ir.Span, roots []Binding) {
	lastUse := make([]int32, len(p.nodes))
	for _, root := range roots {
		lastUse[root.Value.ID] = math.MaxInt32
	}
	r.owners = innermost(parts, len(p.nodes))
	for _, n := range slices.Backward(p.order) {
		if !n.repeatable() {
			r.owners[n.ID] = nil
		}
		for r.owners[n.ID] != nil && r.owners[n.ID].End <= lastUse[n.ID] {
			r.owners[n.ID] = r.owners[n.ID].parent
		}
		if _, isResult := n.Routine.(ir.Result); isResult && r.owners[n.ID] != nil && n.args[0].ID < r.owners[n.ID].First {
			r.owners[n.ID] = nil // the loop would not run again with it
		}
		use, pass := n.ID, r.passOf(n)
		if n.isAlias() {
			use = max(use, lastUse[n.ID])
		}
		for _, arg := range n.args {
			if arg.ID >= pass.First {
				lastUse[arg.ID] = max(lastUse[arg.ID], use)
			}
		}
	}
}

// repeatable leaves out what has no operands, and what must happen once.
func (n *node) repeatable() bool {
	_, once := n.Routine.(ir.Unrepeatable)
	return len(n.args) > 0 && n.Op != ir.Require && !once
}

// isAlias reports whether the users of n may read its argument instead, as a Builder has them do.
func (n *node) isAlias() bool {
	return n.Op == ir.View || n.Op == ir.Cast && n.Type.Size() > n.args[0].Type.Size()
}

// move adds a value of the program, after the copies that it is the first to need.
func (r *rewriter) move(n *node) {
	if pass := r.passOf(n); pass != r.pass {
		r.pass, r.copies, r.started = pass, map[replay]*ir.Value{}, map[*part]bool{}
	}
	missing := r.appendMissing(nil, replay{node: n})
	for i := 0; i < len(missing); i++ {
		missing = r.appendMissing(missing, missing[i])
	}
	slices.SortStableFunc(missing, func(a, b replay) int { return cmp.Compare(a.node.ID, b.node.ID) })
	if slices.ContainsFunc(missing, func(c replay) bool { return !r.started[c.part] }) {
		r.starts = append(r.starts, int32(len(r.origins)))
	}
	for _, c := range missing {
		r.copies[c], r.started[c.part] = r.add(c), true
	}
	r.moved[n.ID] = r.add(replay{node: n})
}

// appendMissing appends the operands of user that the pass has no copy of, and reserves their entries.
func (r *rewriter) appendMissing(missing []replay, user replay) []replay {
	for _, arg := range user.node.args {
		if c := r.operand(user, arg); c.part != nil {
			if _, known := r.copies[c]; !known {
				r.copies[c], missing = nil, append(missing, c)
			}
		}
	}
	return missing
}

// operand returns the form of arg that user reads. A replay runs through the parts within
// its own, and leaves their insides to be computed once more when the pass gets there.
func (r *rewriter) operand(user replay, arg *node) replay {
	switch owner := r.owners[arg.ID]; {
	case owner == nil || owner.End > r.pass.First:
		return replay{node: arg}
	case user.part != nil && user.part.Holds(owner.Span):
		return replay{arg, user.part}
	default:
		return replay{arg, owner}
	}
}

func (r *rewriter) add(c replay) *ir.Value {
	v := r.values.New(*c.node.Value)
	v.ID, v.Args = int32(len(r.origins)), r.args.Make(len(v.Args))
	for i, arg := range c.node.args {
		if from := r.operand(c, arg); from.part != nil {
			v.Args[i] = r.copies[from]
		} else {
			v.Args[i] = r.moved[arg.ID]
		}
	}
	r.origins = append(r.origins, origin{c.node, math.MaxInt32})
	return v
}

// setDeadlines covers parts and passes. The rest, such as an optimizer's update, is best left to fuse as it would.
func (r *rewriter) setDeadlines(parts []*part) {
	id := int32(0)
	for _, start := range r.starts {
		for ; id < start; id++ {
			if o := &r.origins[id]; parts[o.node.ID] != nil || r.passOf(o.node) != (ir.Span{}) {
				o.deadline = int(start)
			}
		}
	}
}

func (r *rewriter) rebind(bindings []Binding) []Binding {
	bindings = slices.Clone(bindings)
	for i, b := range bindings {
		bindings[i].Value = r.moved[b.Value.ID]
	}
	return bindings
}

// isOverdue reports whether computing n in the kernel d would keep several tensors alive through a later replay.
func (p *planner) isOverdue(n *node, d *draft) bool {
	return p.origins != nil && n.sources[1] != nil && d.position >= p.origins[n.ID].deadline
}

// asWritten returns the node that n is in the program without recomputation.
func (p *planner) asWritten(n *node) *node {
	if p.origins == nil {
		return n
	}
	return p.origins[n.ID].node
}
