// Package nn has layers and losses. A model is a plain struct whose exported
// fields hold layers and variables; [Params] finds them by walking it. To tie two
// parameters, give both fields the same variable.
//
// Parameters have PyTorch's layouts, names and initial distributions, so weights
// move both ways. The batch is always the first axis of an input, as with
// PyTorch's batch_first.
//
// Every layer with parameters takes the option [DataType]. If a constructor gets an
// impossible size, or an option that its comment does not list, each use of the layer
// fails with a *graph.Error that has the constructor's line: a call, [Save] or [Load].
package nn

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// fail ends the build with a *graph.Error.
func fail(op string, in []*graph.Node, format string, args ...any) {
	panic(graphs.Error(op, in, format, args...))
}

// use is one use of a constructor, a layer or a loss, for checking its arguments.
type use struct {
	name string
	in   []*graph.Node
	g    *graph.Graph
}

// begin checks that the nodes can be used together.
func begin(name string, in ...*graph.Node) use { return use{name, in, graphs.Check(name, in...)} }

// with adds a node that an option brought.
func (u use) with(n *graph.Node) use { return begin(u.name, append(slices.Clone(u.in), n)...) }

func (u use) require(ok bool, format string, args ...any) {
	if !ok {
		fail(u.name, u.in, format, args...)
	}
}

// floats requires nodes of one float type.
func (u use) floats(nodes ...*graph.Node) {
	for _, n := range nodes {
		u.require(n.DataType().IsFloat(), "it takes floats, not %v; use Cast", n.DataType())
		u.require(n.DataType() == nodes[0].DataType(), "the types %v and %v differ; use Cast", nodes[0].DataType(), n.DataType())
	}
}

func (u use) shaped(what string, n *graph.Node, shape ...int) {
	u.require(slices.Equal(n.Shape(), shape), "%s must have shape %v", what, shape)
}

// features requires a size of the last axis.
func (u use) features(what string, n *graph.Node, size int) {
	if len(graphs.Value(n).Shape) == 0 || sizeOf(n, -1) != size {
		fail(u.name, u.in, "%s must have %d features on the last axis", what, size)
	}
}

// read returns a parameter that is applied to the first input.
func (u use) read(v *graph.Variable) *graph.Node {
	n := u.g.Read(v)
	u.matches(n.DataType())
	return n
}

// matches requires the input to have the layer's type.
func (u use) matches(dt storage.DataType) {
	u.require(dt == u.in[0].DataType(), "the input is %v, but the layer is %v; use Cast or the option DataType", u.in[0].DataType(), dt)
}

// below returns integers as Int64, and fails the call unless each is at least 0 and below the limit.
func (u use) below(n *graph.Node, limit int, fault ir.Fault) *graph.Node {
	return u.is("Copy", graphs.Apply(u.g, bridge.Op[*graph.Node]{Name: u.name, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
		return in[0].Below(limit, fault)
	}}, n), 0, n)
}

// is describes y to an export, as ops do: by the name of a rule in nn/onnx, a setting and inputs, which may be nil.
func (u use) is(rule string, y *graph.Node, setting float64, in ...*graph.Node) *graph.Node {
	if !graphs.IsRecorded(y) {
		return y
	}
	return graphs.Note(u.name, bridge.Call[*graph.Node]{Name: rule, In: slices.Clone(in), Out: []*graph.Node{y}, Float: setting})[0]
}

// fault describes an error in the data. The format gets the offending value first.
func (u use) fault(format string, args ...any) ir.Fault {
	return graphs.Fault(u.name, u.in, format, args...)
}

// sizeOf returns the size of an axis, which counts from the end if it is negative.
func sizeOf(n *graph.Node, axis int) int {
	shape := graphs.Value(n).Shape
	return shape[(axis+len(shape))%len(shape)]
}

func isIndex(n *graph.Node) bool {
	return n.DataType() == storage.Int32 || n.DataType() == storage.Int64
}

// widen casts halves to Float32, so that a result is rounded to them only once.
func widen(n *graph.Node) *graph.Node {
	if n.DataType() == storage.Float64 {
		return n
	}
	return ops.Cast(n, storage.Float32)
}

// option is what the exported option types are made of. Its zero value does nothing.
type option[T any] = struct {
	name string
	set  func(*T)
}

// configure applies options to the defaults, and refuses those that are not accepted.
func configure[T any, O ~option[T]](u use, defaults T, opts []O, accepted ...string) T {
	for _, o := range opts {
		if o := option[T](o); o.set != nil {
			u.require(slices.Contains(accepted, o.name), "the option %s does not apply here", o.name)
			o.set(&defaults)
		}
	}
	return defaults
}
