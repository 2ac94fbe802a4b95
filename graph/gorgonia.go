package graph

import (
	"errors"
	"hash/fnv"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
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
		n := g.stock.nodes[added]
		if n == nil || n.op.Lower == nil || g.stock.eg.To(added.ID()).Len() > 0 {
			continue
		}
		if mayBeCost := added.IsScalar() && n.DataType().IsFloat(); len(n.in) == 0 || !mayBeCost && !n.exposed.Load() {
			g.apply(bridge.Op[*Node]{Name: "Unused", Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Int(dtype.Int64, 0) }}, n)
		}
	}
}

// Gorgonia returns the node in the Gorgonia graph that n is. Stock ops can be
// applied to it, and [Graph.Adopt] takes their results.
func (n *Node) Gorgonia() *gorgonia.Node {
	n = n.orNothing()
	n.exposed.Store(true)
	return n.stock
}

// stockGraph is the Gorgonia side of a Graph.
type stockGraph struct {
	eg     *gorgonia.ExprGraph
	owned  bool // by a Func, so that no stock machine will run it
	nodes  map[*gorgonia.Node]*Node
	hashes map[uint32]bool // of the first seen nodes of eg
	seen   int

	rules stock.Translator
}

func newStockGraph(eg *gorgonia.ExprGraph) stockGraph {
	s := stockGraph{eg: eg, owned: eg == nil, nodes: map[*gorgonia.Node]*Node{}, hashes: map[uint32]bool{}}
	if s.owned {
		s.eg = gorgonia.NewGraph()
	}
	return s
}

var serials atomic.Uint32

// add makes the Gorgonia node for n.
func (s *stockGraph) add(n *Node, name string) {
	all := s.eg.AllNodes()
	for _, old := range all[min(s.seen, len(all)):] {
		s.hashes[old.Hashcode()] = true
	}
	s.seen = len(all)

	children := make(gorgonia.Nodes, len(n.in))
	for i, in := range n.in {
		children[i] = in.stock
	}
	op := &stockOp{node: n, serial: serials.Add(1)}
	opts := []gorgonia.NodeConsOpt{gorgonia.In(s.eg), gorgonia.WithType(stockType(n.value)), gorgonia.WithShape(n.value.Shape...)}
	if n.op.Lower != nil {
		opts = append(opts, gorgonia.WithOp(op))
	}
	if !s.owned {
		opts = append(opts, gorgonia.WithChildren(children))
	}
	// Gorgonia merges nodes whose 32-bit hashes collide, and inputs with equal names.
	n.stock = gorgonia.NewUniqueNode(append(opts, func(fresh *gorgonia.Node) {
		for ; ; op.salt++ {
			gorgonia.WithName(name + "#" + strconv.FormatUint(op.identity(), 36))(fresh)
			h := fnv.New32a()
			if fresh.WriteHash(h); !s.hashes[h.Sum32()] {
				return
			}
		}
	})...)
	if s.owned {
		// Adding edges scans the whole graph for each, and only stock machines need them.
		gorgonia.WithChildren(children)(n.stock)
	}
	s.register(n)
}

func (s *stockGraph) register(n *Node) {
	s.nodes[n.stock], n.order = n, n.stock.ID()
	for _, in := range n.in {
		n.order = max(n.order, in.order+1) // it may stand for a node that was made later, or elsewhere
	}
}

func stockType(v *ir.Value) hm.Type { return stock.Type(storage.DataType(v.Type), len(v.Shape)) }
