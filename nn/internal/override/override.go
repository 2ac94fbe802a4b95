// Package override changes an nn.Linear from outside its model, as an adapter does. An override
// belongs to the layer's weight, so a copy of the layer has it too, and Linear needs no field for it.
package override

import (
	"reflect"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
)

// Override is a pointer to a struct, whose variables count as the layer's own.
// One that adds to a layer keeps the Override that it found in an inline field.
type Override interface {
	// Forward stands in for the layer's, which is plain.
	Forward(x *graph.Node, plain func(*graph.Node) *graph.Node) *graph.Node
}

// Layer is the type nn.Linear, which this package cannot import.
var Layer reflect.Type

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()

// Of returns the override of the layers that have a weight, or nil.
func Of(weight *graph.Variable) Override {
	if weight == nil {
		return nil
	}
	if held := graphs.Notes(weight).Override.Load(); held != nil {
		o, _ := (*held).(Override)
		return o
	}
	return nil
}

// Set takes nil to remove the override.
func Set(weight *graph.Variable, o Override) { graphs.Notes(weight).Override.Store(new(any(o))) }

// Forward computes a layer with a weight. The Func is built again after the next Set for that.
func Forward(weight *graph.Variable, x *graph.Node, plain func(*graph.Node) *graph.Node) *graph.Node {
	if weight == nil {
		return plain(x)
	}
	held := &graphs.Notes(weight).Override
	seen := held.Load()
	graphs.Assume(x.Graph(), bridge.Assumption{Holds: func() bool { return held.Load() == seen }})
	return Apply(Of(weight), x, plain)
}

// Apply is o.Forward, or plain if o is nil.
func Apply(o Override, x *graph.Node, plain func(*graph.Node) *graph.Node) *graph.Node {
	if o == nil {
		return plain(x)
	}
	return o.Forward(x, plain)
}
