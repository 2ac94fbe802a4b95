package nn

import (
	"math/rand/v2"
	"reflect"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/ops"
)

// Linear computes x·Weightᵀ + Bias over the last axis of x. A Func that uses
// the layer is built again if a field changes, which must not happen during a call.
type Linear struct {
	Weight *graph.Variable // [out, in]
	Bias   *graph.Variable // [out], or nil
	// Override, if set, computes the result instead. Its variables count as the layer's own.
	Override LinearOverride `nn:",inline"`
}

// LinearOverride changes a [Linear] from outside its model, as an adapter or a quantised
// weight does. It must be a pointer. One that adds to a layer keeps the override that it
// found in an inline field, and gets the layer's own result from a copy of l that has that one.
type LinearOverride interface {
	// Forward stands in for l.Forward.
	Forward(l *Linear, x *graph.Node) *graph.Node
	// Sizes returns the features of the input and of the result, since l.Weight may be nil.
	Sizes() (in, out int)
}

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
	u := begin("Linear", x)
	u.require(l.Override == nil || reflect.TypeOf(l.Override).Kind() == reflect.Pointer, "the Override must be a pointer, but is a %T", l.Override)
	seen := *l
	graphs.Assume(u.g, bridge.Assumption{Holds: func() bool { return *l == seen }})
	if l.Override != nil {
		in, _ := l.Override.Sizes()
		u.features("the input", x, in)
		return l.Override.Forward(l, x)
	}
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
