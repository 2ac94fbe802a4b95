package nn

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/walk"
)

// Recompute returns a layer that runs this one inside [graph.Graph.Recompute], to save memory
// in training. It adds nothing to the names of the parameters, so files fit with and without it.
func Recompute(layer Layer) Layer { return &recomputed{layer} }

type recomputed struct {
	Layer Layer `nn:",inline"`
}

func (r *recomputed) Forward(x *graph.Node) *graph.Node {
	u := begin("Recompute", x)
	u.require(!walk.IsNil(r.Layer), "the layer is nil")
	u.g.Recompute(func() { x = r.Layer.Forward(x) })
	return x
}
