package graph

import (
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// Gorgonia returns the node in the Gorgonia graph that n is. Stock ops can be
// applied to it, and [Graph.Adopt] takes their results.
//
// That graph has all nodes and edges of n's Graph, and gets the later ones as they
// are made. A Func makes it on the first request, which any goroutine may make, also
// after the build. The ExprGraph itself is not safe for concurrent use. The
// body of a loop or a branch has one of its own, whose inputs stand for the nodes from outside.
func (n *Node) Gorgonia() *gorgonia.Node {
	if n == nil || n.home == nil {
		return nil
	}
	n.exposed.Store(true)
	return n.shown()
}

// shown returns the Gorgonia node, made now if need be.
func (n *Node) shown() *gorgonia.Node {
	n.home.show()
	n.home.mu.Lock()
	defer n.home.mu.Unlock()
	if n.stock == nil {
		n.home.write(n)
	}
	return n.stock
}

// stockGraph is the Gorgonia side of a Graph. That of a Func is only a list until somebody asks for it.
type stockGraph struct {
	owned bool  // by a Func, so that no stock machine will run it
	first int32 // the order of its first node

	mu      sync.Mutex // lets any goroutine call show
	pending []*Node    // all nodes, while eg is nil
	eg      *gorgonia.ExprGraph
	writer  stock.Writer
	nodes   map[*gorgonia.Node]*Node // those that their op does not lead to

	rules stock.Translator
}

func newStockGraph(eg *gorgonia.ExprGraph) *stockGraph {
	s := &stockGraph{owned: eg == nil}
	if !s.owned {
		s.attach(eg)
	}
	return s
}

func (s *stockGraph) attach(eg *gorgonia.ExprGraph) {
	s.eg, s.writer, s.nodes = eg, stock.NewWriter(eg), map[*gorgonia.Node]*Node{}
}

// show makes the Gorgonia graph, if there is none yet.
func (s *stockGraph) show() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.eg != nil {
		return
	}
	s.attach(gorgonia.NewGraph())
	for _, n := range s.pending {
		if !n.isResult() {
			s.write(n)
		}
	}
	s.pending = nil
}

// add takes in a new node, which has a Gorgonia node already if it is adopted.
func (s *stockGraph) add(n *Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.home = s; s.eg == nil {
		n.order, s.pending = s.first+int32(len(s.pending)), append(s.pending, n) // about the ID that it would get
	} else if !n.isResult() {
		s.write(n)
		n.order = s.first + int32(n.stock.ID())
	}
	for _, in := range n.in {
		n.order = max(n.order, in.order+1) // it may stand for a node that was made later, or elsewhere
	}
}

var serials atomic.Uint32

func (s *stockGraph) write(n *Node) {
	if n.stock == nil {
		n.stock = s.newNode(n, n.op.Lower != nil)
	}
	if n.op.Lower == nil {
		s.nodes[n.stock] = n
	}
}

// find returns the Node that stands for n, or nil.
func (s *stockGraph) find(n *gorgonia.Node) *Node {
	if op, ok := n.Op().(*stockOp); ok && op.node.home == s && op.node.stock == n {
		return op.node
	}
	return s.nodes[n]
}

// newNode returns a Gorgonia node that computes n, or else an input like n.
func (s *stockGraph) newNode(n *Node, computed bool) *gorgonia.Node {
	op := &stockOp{node: n, serial: serials.Add(1)}
	// An input's hash comes from its name, and any other node's from its op.
	vary := func(fresh *gorgonia.Node) {
		op.salt++
		gorgonia.WithName(n.op.Name + "#" + strconv.FormatUint(op.identity(), 36))(fresh)
	}
	t, shape := gorgonia.WithType(stockType(n.value)), gorgonia.WithShape(n.value.Shape...)
	if !computed {
		return s.writer.Add(vary, t, shape)
	}
	children := make(gorgonia.Nodes, len(n.in))
	for i, in := range n.in {
		if in.home == s && in.stock == nil {
			s.write(in) // a loop's result waits for a user, so that no unused one is a root
		}
		if children[i] = in.stock; in.home != s {
			children[i] = s.newNode(in, false) // an edge would take the node from its own graph; see newReverse
		}
	}
	return s.writer.Add(vary, t, shape, gorgonia.WithOp(op), gorgonia.WithChildren(children))
}

func stockType(v *ir.Value) hm.Type { return stock.Type(storage.DataType(v.Type), len(v.Shape)) }
