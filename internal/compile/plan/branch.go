package plan

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// Condition is what runs a branch: a Bool, which a number tells from the others of its plan, or its opposite.
type Condition struct {
	ID      int
	Negated bool
}

// condition returns that of a call of a loop, or nil if it is no branch.
func (n *node) condition() *Condition {
	if loop := n.Routine.(*ir.Loop); loop.Steps != 1 || loop.Test != nil || !loop.IsCounted() || n.args[0].Op != ir.Cast || n.args[0].args[0].Type != dtype.Bool {
		return nil
	}
	return new(n.args[0].args[0].asCondition())
}

// asCondition takes one Bool, which may be broadcast.
func (n *node) asCondition() Condition {
	switch {
	case n.Op == ir.View && n.args[0].Len() == 1:
		return n.args[0].asCondition()
	case n.Fn == ir.Xor && n.args[1].Op == ir.Const && n.args[1].Bits != 0:
		c := n.args[0].asCondition()
		return Condition{c.ID, !c.Negated}
	}
	return Condition{ID: int(n.ID)}
}

// joinsBranches reports whether n is a Where between the results of two branches, of which its condition
// runs the first and else the second. If nothing else reads those, both branches can write to the buffer of n.
func (n *node) joinsBranches() bool {
	if n.Op != ir.Map || n.Fn != ir.Where {
		return false
	}
	then, otherwise := n.args[1].runsIf(), n.args[2].runsIf()
	return then != nil && otherwise != nil && *then == n.args[0].asCondition() && *otherwise == Condition{then.ID, !then.Negated}
}

// runsIf returns the condition of the branch whose result n is, or nil if it is none or has other uses.
func (n *node) runsIf() *Condition {
	for n.uses == 1 && n.reshapes() {
		n = n.args[0]
	}
	if r, ok := n.Routine.(ir.Result); !ok || !r.Stacked || n.uses > 1 {
		return nil
	}
	return n.args[0].condition()
}
