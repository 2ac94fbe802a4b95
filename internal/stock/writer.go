package stock

import (
	"reflect"

	"gorgonia.org/gorgonia"
)

// Writer adds nodes to a Gorgonia graph in constant time each, and keeps its private tables true.
type Writer struct {
	eg      *gorgonia.ExprGraph
	byID    map[int64]int
	byHash  map[uint32]*gorgonia.Node
	users   map[*gorgonia.Node]gorgonia.Nodes
	roots   *gorgonia.Nodes
	counter *uint
}

// NewWriter returns a Writer for eg, to which others may add nodes too.
func NewWriter(eg *gorgonia.ExprGraph) Writer {
	return Writer{
		eg, private[map[int64]int](eg, "byID"), private[map[uint32]*gorgonia.Node](eg, "byHash"),
		private[map[*gorgonia.Node]gorgonia.Nodes](eg, "to"), address[gorgonia.Nodes](eg, "roots"), address[uint](eg, "counter"),
	}
}

// address returns a pointer to an unexported field of the struct that holder points to.
func address[T any](holder any, name string) *T {
	return field(holder, name, reflect.TypeFor[T]()).Addr().Interface().(*T)
}

// Add makes a node with its edges. Gorgonia merges nodes whose 32-bit hashes collide,
// so Add calls vary, which must change the hash each time, until that is a new one.
func (w Writer) Add(vary gorgonia.NodeConsOpt, opts ...gorgonia.NodeConsOpt) *gorgonia.Node {
	w.ForgetRoots()
	// Without this entry, the first edge would scan the whole graph for the node.
	w.byID[int64(*w.counter)] = len(w.eg.AllNodes())
	return gorgonia.NewUniqueNode(gorgonia.In(w.eg), func(n *gorgonia.Node) {
		for _, opt := range opts {
			opt(n)
		}
		for vary(n); w.hasHash(n.Hashcode()); vary(n) {
			*address[bool](n, "hashed") = false
		}
	})
}

func (w Writer) hasHash(hash uint32) bool {
	_, has := w.byHash[hash]
	return has
}

// ForgetRoots clears the answer that ExprGraph.Roots keeps, which new nodes make wrong.
func (w Writer) ForgetRoots() { *w.roots = nil }

// HasUsers reports whether n is the child of some node.
func (w Writer) HasUsers(n *gorgonia.Node) bool { return len(w.users[n]) > 0 }
