package nn

import (
	"math/rand/v2"
	"reflect"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/ops"
)

// Linear computes x·Weightᵀ + Bias over the last axis of x.
type Linear struct {
	Weight *graph.Variable // [out, in]
	Bias   *graph.Variable // [out], or nil
}

func init() { override.Layer = reflect.TypeFor[Linear]() }

// NewLinear draws the weight and the bias uniformly from ±1/√in. It takes [NoBias].
func NewLinear(rng *rand.Rand, in, out int, opts ...LayerOption) (layer *Linear) {
	defer keepFailure(&layer)
	return construct("NewLinear", layerOptions{}, opts, "NoBias").linear(rng, in, out)
}

func (m maker) linear(rng *rand.Rand, in, out int) *Linear {
	return &Linear{Weight: m.weight(rng, in, out, in), Bias: m.bias(rng, in, out)}
}

// Forward maps [..., in] to [..., out].
func (l *Linear) Forward(x *graph.Node) *graph.Node {
	constructed(l)
	begin("Linear", x)
	return override.Forward(l.Weight, x, l.plain)
}

func (l *Linear) plain(x *graph.Node) *graph.Node {
	u := begin("Linear", x)
	weight := u.read(l.Weight)
	u.require(len(weight.Shape()) == 2, "the weight must be a matrix, but is %v", weight)
	u.features("the input", x, sizeOf(weight, 1))
	return project(x, weight, u.optional(l.Bias))
}

// optional is read for a parameter that may be nil.
func (u use) optional(v *graph.Variable) *graph.Node {
	if v == nil {
		return nil
	}
	return u.read(v)
}

// project returns x·weightᵀ + bias. The bias may be nil.
func project(x, weight, bias *graph.Node) *graph.Node {
	y := ops.MatMul(x, ops.Transpose(weight))
	if bias == nil {
		return y
	}
	return ops.Add(y, bias)
}
