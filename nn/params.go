package nn

import (
	"reflect"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// Parameter is a variable of a model under its name, such as "blocks.0.qkv_proj.weight".
type Parameter struct {
	Name     string
	Variable *graph.Variable
}

// Parameters are in the order of the model's fields.
type Parameters []Parameter

// Params returns each trainable variable of a model once, even if it is tied.
//
// It walks exported fields, pointers, interfaces, slices, arrays and maps, whose
// keys it sorts. A name is the path of the snake_case field names, as in PyTorch's
// state_dict; an embedded struct adds nothing to it. The tag `nn:"name"` renames
// a field, `nn:"-"` skips it, and `nn:",buffer"` marks state that is not trained.
// `nn:",inline"` leaves a field's name out of the path, as if it were embedded.
// Frozen variables are left out of the result, as buffers are. So is whatever an
// unexported field holds, which [Summary] points out.
func Params(model any) Parameters {
	var params Parameters
	seen := map[*graph.Variable]bool{}
	for _, e := range entries(model) {
		if !e.buffer && !e.Variable.Frozen() && !seen[e.Variable] {
			seen[e.Variable], params = true, append(params, e.Parameter)
		}
	}
	return params
}

// Read returns the node of each parameter, for graph.Grad.
func (p Parameters) Read(g *graph.Graph) []*graph.Node {
	nodes := make([]*graph.Node, len(p))
	for i, param := range p {
		nodes[i] = g.Read(param.Variable)
	}
	return nodes
}

type entry struct {
	Parameter
	buffer bool
}

// entries returns every variable of a model under each of its names.
func entries(model any) []entry {
	var found []entry
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil {
			found = append(found, entry{Parameter{n.Name, v}, n.Buffer})
		} else if n.Value.Type() == reflect.TypeFor[Embedding]() && n.Value.CanInterface() {
			new(n.Value.Interface().(Embedding)).announce()
		}
	})
	return found
}
