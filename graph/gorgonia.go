package graph

import (
	"errors"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// Extend adds Reef ops to a stock Gorgonia graph. Inside build, Adopt turns its
// nodes into Reef's, and Node.Gorgonia turns results back. They then work under
// gorgonia.Grad, on Gorgonia's machines and on a [Machine].
func Extend(eg *gorgonia.ExprGraph, build func(g *Graph)) error {
	if eg == nil || build == nil {
		return errors.New("graph.Extend: the graph or the build callback is nil")
	}
	g := newGraph(backend.Of(CPU()).Target(), eg)
	return g.extend(func() { build(g) })
}

// extend is build for a stock graph.
func (g *Graph) extend(f func()) error {
	return g.build(func() {
		g.stock.show()
		defer g.anchor(len(g.stock.eg.AllNodes()))
		f()
	})
}

// anchor gives a user to Reef's unused nodes among the stock ones from first on.
// gorgonia.Grad removes a constant that has no edges, which corrupts the order of
// the rest, and the Lisp machine takes every node without a user for a cost.
func (g *Graph) anchor(first int) {
	all := g.stock.eg.AllNodes()
	for _, added := range slices.Clone(all[min(first, len(all)):]) {
		n := g.stock.find(added)
		if n == nil || n.op.Lower == nil || g.stock.writer.HasUsers(added) || g.nodes > maxNodes {
			continue
		}
		if mayBeCost := added.IsScalar() && n.DataType().IsFloat(); len(n.in) == 0 || !mayBeCost && !n.exposed.Load() {
			g.apply(bridge.Op[*Node]{Name: "Unused", Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Int(dtype.Int64, 0) }}, n)
		}
	}
}
