package lower

import (
	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// addCells adds one kernel for all steps of a loop, and reports whether it has.
func (b *builder) addCells(l *plan.Loop) bool {
	if b.options.Arch < 80 {
		return false
	}
	cells := schedule.CellsOf(l)
	if cells == nil {
		return false
	}
	g := codegen.Generator{Buffers: l.Body.Buffers, Multiprocessors: b.Multiprocessors, General: b.General}
	tiling, ok := g.TileCells(cells, b.options.CooperativeBytes)
	if !ok {
		return false
	}
	k := g.Cells(l, cells, tiling)
	if !k.Fits() {
		g.General = false
		k = g.Cells(l, cells, tiling)
	}
	if !k.Fits() {
		return false
	}
	for i, p := range k.Params {
		if k.Cooperates && i == len(k.Params)-1 {
			k.Params[i].Buffer = b.zeros(dtype.Int64, tiling.Exchange())
		} else {
			k.Params[i].Buffer = l.Windows[g.Buffers[p.Buffer].Slot].Buffer
		}
	}
	b.label = "cells"
	b.launch(k)
	return true
}

// zeros returns a scratch buffer that a launch has cleared.
func (b *builder) zeros(t dtype.Type, n int) int {
	buffer := b.scratch(t, n)
	b.label = "map"
	b.launch(b.Map(&plan.Kernel{Op: ir.Map, N: n, Code: []plan.Instr{{Op: ir.Const, Type: t}}, Stores: []plan.Store{{Access: b.whole(buffer)}}}))
	return buffer
}
