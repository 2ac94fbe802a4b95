package onnx

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/onnx/internal/export"
)

// ExportOption is a setting of [Export].
type ExportOption func(*exportOptions)

type exportOptions struct{ outputs []string }

// OutputNames names the results, which are otherwise "output", or "output_0" and so on.
func OutputNames(names ...string) ExportOption {
	names = slices.Clone(names)
	return func(o *exportOptions) { o.outputs = names }
}

// Export writes what build computes outside training to an ONNX file, which it replaces atomically.
// build is like that of a [graph.Func]. It may be nil if the model is an nn.Layer or a [Model].
// The model gives the weights their names, as for nn.Save, and may be nil.
//
// Each input has a name, a type and the shape of an example. An axis with a name in Axes is dynamic, and axes
// of one name are equal. To find how the graph depends on them, Export calls build with many other sizes.
//
// An op that cannot be exported, or cannot follow a dynamic axis, gives a *graph.Error.
// Above 2 GiB the weights go to a second file, whose name is the path with ".data" or ".N.data" added.
func Export(path string, model any, build func(g *graph.Graph, in []*graph.Node) []*graph.Node, inputs []Info, opts ...ExportOption) error {
	var o exportOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	m := export.Model{Build: build, Outputs: o.outputs, Weights: map[*graph.Variable]string{}}
	if build == nil {
		if m.Build = forwardOf(model, len(inputs)); m.Build == nil {
			return errors.New("onnx.Export: without a build function, the model must be a Model, or an nn.Layer with one input")
		}
	}
	for _, in := range inputs {
		m.Inputs = append(m.Inputs, export.Input(in))
	}
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil {
			for name, part := range quant.Parts(n.Name, v) {
				m.Weights[part] = cmp.Or(m.Weights[part], name)
			}
		}
	})
	if err := m.Write(path); err != nil {
		return fmt.Errorf("onnx.Export: %w", err)
	}
	return nil
}

// forwardOf returns the build function that a model's Forward stands for, or nil.
func forwardOf(model any, inputs int) func(*graph.Graph, []node) []node {
	if m, ok := model.(interface{ Forward(...node) []node }); ok {
		return func(_ *graph.Graph, in []node) []node { return m.Forward(in...) }
	} else if layer, ok := model.(interface{ Forward(node) node }); ok && inputs == 1 && !walk.IsNil(model) {
		return func(_ *graph.Graph, in []node) []node { return []node{layer.Forward(in[0])} }
	}
	return nil
}
