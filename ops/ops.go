// Package ops has the operations that graphs are made of. Each has a gradient of
// every order, and runs on every device.
//
// The conventions are NumPy's and PyTorch's. Operands broadcast. A negative axis
// counts from the end. A reduction without axes reduces all of them; reduced axes
// are dropped, and [Unsqueeze] with the same list puts them back. Types never mix
// silently: two nodes of different types need a [Cast], and a Go number takes the
// type of the node beside it.
//
// A misused op panics with a *graph.Error, which the function that called the
// build callback returns.
//
// In the examples, show runs a graph with graph.Eval and prints its results, while
// vector, ints and matrix, which has two rows, make a [Const].
package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

type (
	node     = *graph.Node
	op       = bridge.Op[node]
	backward = bridge.Backward[node]
)

const (
	boolType    = dtype.Bool
	int64Type   = dtype.Int64
	float32Type = dtype.Float32
	float64Type = dtype.Float64
)

var graphs = bridge.Open[*graph.Graph, node, *graph.Variable, *graph.RNG]()

// call is one use of an op, for checking its arguments and adding its node.
type call struct {
	name string
	in   []node
}

// begin checks that the nodes can be used together.
func begin(name string, in ...node) call {
	graphs.Check(name, in...)
	return call{name, in}
}

func (c call) fail(format string, args ...any) { panic(graphs.Error(c.name, c.in, format, args...)) }

func (c call) check(err error) {
	if err != nil {
		c.fail("%v", err)
	}
}

func (c call) sameType(nodes ...node) call {
	for _, n := range nodes {
		if n.DataType() != nodes[0].DataType() {
			c.fail("the types %v and %v differ; use Cast", nodes[0].DataType(), n.DataType())
		}
	}
	return c
}

// floats requires inputs of one float type.
func (c call) floats() call {
	if c.sameType(c.in...); !c.in[0].DataType().IsFloat() {
		c.fail("it takes floats, not %v; use Cast", c.in[0].DataType())
	}
	return c
}

// numbers requires inputs of one type other than Bool.
func (c call) numbers() call {
	if c.sameType(c.in...); c.in[0].DataType() == storage.Bool {
		c.fail("it takes numbers, not bool; use Cast")
	}
	return c
}

// broadcasts requires inputs whose shapes broadcast.
func (c call) broadcasts() call {
	var shape []int
	for _, n := range c.in {
		var err error
		shape, err = layout.Join(shape, shapeOf(n))
		c.check(err)
	}
	c.check(layout.Check(shape, 1))
	return c
}

// axis resolves an axis of the first input.
func (c call) axis(axis int) int {
	axis, err := layout.Axis(axis, rank(c.in[0]))
	c.check(err)
	return axis
}

// axes resolves the axes of the first input that a reduction folds.
func (c call) axes(axes []int) []int {
	if len(axes) == 0 {
		return layout.AllAxes(rank(c.in[0]))
	}
	axes, err := layout.Axes(axes, rank(c.in[0]))
	c.check(err)
	return axes
}

// apply adds the node. lower must capture no nodes, and grad may be nil.
func (c call) apply(lower func(in []*ir.Value) *ir.Value, grad func(at backward, i int) node) node {
	return graphs.Apply(c.in[0].Graph(), op{
		Name: c.name, Grad: grad, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in) },
	}, c.in...)
}

// elementwise adds the node for a primitive, and sums its gradients over what was broadcast.
func (c call) elementwise(fn *ir.Fn, grad func(at backward, i int) node) node {
	o := op{Name: c.name, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Map(fn, in[1:]...) }}
	if grad != nil {
		o.Grad = func(at backward, i int) node { return sumTo(grad(at, i), shapeOf(at.In[i])) }
	}
	return c.as(fn.Name, graphs.Apply(c.in[0].Graph(), o, c.broadcasts().in...), 0)
}

// widened calls f with halves cast to Float32, and casts its result back. So the
// result is rounded once, and so is each gradient.
func (c call) widened(f func(c call) node) node {
	dt := c.in[0].DataType()
	if dt != storage.Float16 && dt != storage.BFloat16 {
		return f(c)
	}
	wide := call{c.name, make([]node, len(c.in))}
	for i, n := range c.in {
		wide.in[i] = Cast(n, storage.Float32)
	}
	return Cast(f(wide), dt)
}

// shapeOf is x.Shape without the copy, so the result must not be changed.
func shapeOf(x node) []int { return slices.Clip(graphs.Value(x).Shape) }

func rank(x node) int { return len(shapeOf(x)) }
