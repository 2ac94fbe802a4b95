package nn

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/ops"
)

// Layer maps one node to another.
type Layer interface {
	Forward(x *graph.Node) *graph.Node
}

// LayerFunc makes a Layer of a function without parameters, as in LayerFunc(ops.ReLU).
// A layer that the function captures is neither trained nor saved, unless the model holds it elsewhere too.
type LayerFunc func(x *graph.Node) *graph.Node

// Forward returns f(x).
func (f LayerFunc) Forward(x *graph.Node) *graph.Node {
	begin("LayerFunc", x).require(f != nil, "the function is nil")
	return f(x)
}

// Sequential applies its layers in turn. Their parameters are named by position, as in "0.weight".
type Sequential []Layer

// Forward returns the result of the last layer, or x if there is none.
func (s Sequential) Forward(x *graph.Node) *graph.Node {
	for i, layer := range s {
		begin("Sequential", x).require(layer != nil, "layer %d is nil", i)
		x = layer.Forward(x)
	}
	return x
}

// Residual adds the result of Body to its input, or to what Shortcut makes of that.
type Residual struct {
	Body     Layer
	Shortcut Layer // or nil
}

// Forward needs terms of one shape. They do not broadcast.
func (r Residual) Forward(x *graph.Node) *graph.Node {
	begin("Residual", x).require(!walk.IsNil(r.Body), "the Body is nil")
	y := r.Body.Forward(x)
	if !walk.IsNil(r.Shortcut) {
		x = r.Shortcut.Forward(x)
	}
	begin("Residual", x, y).require(slices.Equal(x.Shape(), y.Shape()), "the shapes of the shortcut and the body differ; set a Shortcut that gives the body's")
	return ops.Add(x, y)
}
