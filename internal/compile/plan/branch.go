package plan

import "github.com/reef-ml/reef/internal/compile/ir"

// joinsBranches reports whether n is a Where between the results of two branches, of which its condition
// runs the first and else the second. If nothing else reads those, both branches can write to the buffer of n.
func (n *node) joinsBranches() bool {
	if n.Op != ir.Map || n.Fn != ir.Where {
		return false
	}
	then, otherwise, chooser := n.args[1].runsIf(), n.args[2].runsIf(), n.args[0]
	if then == nil || otherwise == nil {
		return false
	}
	if chooser.Op == ir.View && chooser.args[0].Len() == 1 {
		chooser = chooser.args[0]
	}
	return chooser.unshaped() == then.unshaped() && otherwise.Fn == ir.Xor && otherwise.args[0] == then && otherwise.args[1].Op == ir.Const && otherwise.args[1].Bits != 0
}

// runsIf returns the condition of the branch whose result n is, or nil if it is none or has other uses.
func (n *node) runsIf() *node {
	for n.uses == 1 && n.reshapes() {
		n = n.args[0]
	}
	if r, ok := n.Routine.(ir.Result); !ok || !r.Stacked || n.uses > 1 {
		return nil
	}
	call := n.args[0]
	if loop := call.Routine.(*ir.Loop); loop.Steps != 1 || loop.Test != nil || !loop.IsCounted() || call.args[0].Op != ir.Cast {
		return nil
	}
	return call.args[0].args[0]
}
