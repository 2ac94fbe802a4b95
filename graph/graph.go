// Package graph builds, differentiates and runs computations.
//
// A [Func] wraps a callback that builds a [Graph] out of the functions of package
// ops. It compiles that graph once for each set of input shapes and replays it
// after that. Every [Node] is also a node of a Gorgonia graph, and [Extend] adds
// them to a graph of your own. A [Machine] runs a stock Gorgonia graph.
package graph

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/slab"
	"github.com/reef-ml/reef/storage"
)

// Graph is a computation being built. It is valid only inside the callback that
// received it, and only on one goroutine at a time.
type Graph struct {
	ctx      context.Context // if set, its end ends the build with its error
	builder  *ir.Builder     // of the current body, or else of root
	root     *ir.Builder
	body     *body // the innermost that is being built, if any
	stock    *stockGraph
	open     bool
	training bool
	nodes    int

	variables map[*Variable]*variableUse
	restored  map[restoredUse]*Node
	rngs      []*rngUse
	taps      []*Node
	tapes     []*tape // of an export, with those of the open bodies last
	locates   bool    // whether their calls get the lines that they came from
	assumptions

	watch           *watch // nil without WatchNaN and WatchInf
	differentiating *Node  // the node whose gradient is being made, if any
	onUse           func(*Variable, *Node)

	operands []*ir.Value // reused by apply
	memory   slab.Of[Node]
	inputs   slab.Of[*Node]
}

// Node is one value of a Graph. It has a shape and a type, but no elements.
type Node struct {
	graph  *Graph
	op     bridge.Op[*Node] // a leaf's has only a name
	in     []*Node
	value  *ir.Value
	order  int32 // larger than those of its inputs
	unused bool  // made by Grad for a node that y does not depend on
	effort effort
	body   *body   // that it was made in, if any
	result *result // if it is a loop, or a result of one

	home    *stockGraph
	stock   *gorgonia.Node // nil until its home is shown
	exposed atomic.Bool    // the caller has asked for stock
}

var nothing = Node{value: new(ir.Value)}

// orNothing lets a nil node describe itself, so that the op it is given to can report it.
func (n *Node) orNothing() *Node {
	if n == nil || n.value == nil {
		return &nothing
	}
	return n
}

// Shape returns a copy of the sizes of the axes.
func (n *Node) Shape() []int { return append([]int{}, n.orNothing().value.Shape...) }

// DataType returns the type of the elements.
func (n *Node) DataType() storage.DataType { return storage.DataType(n.orNothing().value.Type) }

// Graph returns the graph that n belongs to.
func (n *Node) Graph() *Graph { return n.orNothing().graph }

// String returns the type and the shape, as in "float32[2 3]".
func (n *Node) String() string {
	return n.signature().String()
}

func (n *Node) matches(dt storage.DataType, shape []int) bool {
	return n.DataType() == dt && slices.Equal(n.value.Shape, shape)
}

// Training reports whether layers should behave as in training: it is what the
// innermost WithTraining says, or else whether the Func has the Training option.
func (g *Graph) Training() bool { return g != nil && g.training }

// WithTraining calls build with Training overridden.
func (g *Graph) WithTraining(training bool, build func()) {
	if g.check("WithTraining"); build == nil {
		panic(newError("WithTraining", nil, "the callback is nil"))
	}
	defer func(old bool) { g.training = old }(g.training)
	g.training = training
	build()
}

func newGraph(target ir.Target, eg *gorgonia.ExprGraph) *Graph {
	b := ir.NewBuilder(target)
	return &Graph{builder: b, root: b, stock: newStockGraph(eg), variables: map[*Variable]*variableUse{}}
}

// interruption is the panic that carries the error of a Graph's context out of the build.
type interruption struct{ error }

// build is the boundary that turns a misused op's panic into an error.
func (g *Graph) build(f func()) (err error) {
	defer func(wasOpen bool) {
		g.open = wasOpen
		switch r := recover().(type) {
		case nil:
		case *Error:
			err = r
		case interruption:
			err = r.error
		default:
			panic(r)
		}
	}(g.open)
	g.open = true
	f()
	return nil
}

// check fails unless g is being built and owns the nodes.
func (g *Graph) check(op string, in ...*Node) {
	for _, n := range in {
		if n == nil || n.graph == nil {
			panic(newError(op, in, "a node is nil"))
		}
	}
	if g == nil || !g.open {
		panic(newError(op, in, "the graph is not being built: its nodes are valid only inside their own build callback"))
	}
	if slices.ContainsFunc(in, func(n *Node) bool { return n.graph != g }) {
		panic(newError(op, in, "the nodes belong to different graphs: keep state in a Variable, not in a node"))
	}
	for _, n := range in {
		if g.resolve(n) == nil {
			panic(newError(op, in, "a node was made inside %s, and is valid only there: return it from the callback", n.body.name))
		}
	}
}

// graphOf is check for the graph of the first node.
func graphOf(op string, in ...*Node) (g *Graph) {
	if len(in) > 0 && in[0] != nil {
		g = in[0].graph
	}
	g.check(op, in...)
	return g
}

func (g *Graph) apply(op bridge.Op[*Node], in ...*Node) *Node {
	n := g.add(op, in...)
	if err := layout.Check(n.value.Shape, n.value.Type.Size()); err != nil {
		panic(newError(op.Name, in, "%v", err))
	}
	return n
}

// add is apply without the limit on a tensor's size.
func (g *Graph) add(op bridge.Op[*Node], in ...*Node) *Node {
	g.check(op.Name, in...)
	if err := g.grow(); err != nil {
		panic(newError(op.Name, in, "%v: does a loop in the build callback not end?", err))
	}
	var n *Node
	if g.body != nil {
		n = g.applyInBody(op, in)
	} else {
		g.operands = g.operands[:0]
		for _, n := range in {
			g.operands = append(g.operands, n.value)
		}
		n = g.newNode(op, op.Lower(g.builder, slices.Clip(g.operands)), in)
	}
	if g.homeOf(n).add(n); op.Tap != nil {
		g.taps = append(g.taps, n)
	}
	if g.tapes != nil {
		g.record(op.Name, bridge.Call[*Node]{Name: op.Name, In: n.in, Out: []*Node{n}, Opaque: true})
	}
	return n
}

func (g *Graph) newNode(op bridge.Op[*Node], value *ir.Value, in []*Node) *Node {
	n := &g.memory.Make(1)[0]
	n.graph, n.op, n.value, n.in = g, op, value, g.inputs.Clone(in)
	g.watch.note(n)
	return n
}

const maxNodes = 2_000_000

// grow counts a new node. Now and then it looks at the context, and makes sure of the memory for the next ones.
func (g *Graph) grow() error {
	// A node takes about 300 bytes, and 1,300 with its Gorgonia node. The rest is room for garbage.
	const poll, batch, nodeBytes = 1 << 10, 1 << 15, 2 << 10
	if g.nodes++; g.nodes > maxNodes {
		return fmt.Errorf("the graph is above the limit of %d nodes", maxNodes)
	}
	if g.nodes%poll == 0 {
		internals{}.Context(g)
	}
	if g.nodes%batch == 0 {
		if err := mem.Afford(batch * nodeBytes); err != nil {
			return fmt.Errorf("after %d nodes: %w", g.nodes, err)
		}
	}
	return nil
}

// leaf adds a node that stands for a tensor. The source says which.
func (g *Graph) leaf(name string, source any, like *storage.Tensor) *Node {
	view := viewOf(like)
	return g.given(name, g.root.Param(source, view.Type, view.Layout.Shape))
}

// given adds a node that no op computes.
func (g *Graph) given(name string, value *ir.Value) *Node {
	n := g.newNode(bridge.Op[*Node]{Name: name}, value, nil)
	g.stock.add(n)
	return n
}

func init() { bridge.Register[*Graph, *Node, *Variable, *RNG](internals{}) }

type internals struct{}

func (internals) Apply(g *Graph, op bridge.Op[*Node], in ...*Node) *Node { return g.apply(op, in...) }

func (internals) Check(op string, in ...*Node) *Graph { return graphOf(op, in...) }

func (internals) Value(n *Node) *ir.Value { return n.orNothing().value }

func (internals) Context(g *Graph) context.Context {
	if g.ctx == nil {
		return context.Background()
	} else if err := g.ctx.Err(); err != nil {
		panic(interruption{err})
	}
	return g.ctx
}

func (internals) IsUnused(n *Node) bool { return n.unused }

func (internals) Error(op string, in []*Node, format string, args ...any) error {
	return newError(op, in, format, args...)
}

func (internals) Fault(op string, in []*Node, format string, args ...any) ir.Fault {
	at := siteOf(op, in)
	return func(value int64) error { return at.error(fmt.Sprintf(format, append([]any{value}, args...)...)) }
}
