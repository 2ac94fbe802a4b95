package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/storage"
)

// splitMasks returns the float masks, and the others.
func (a attention) splitMasks() (biases, allowed []node) {
	for _, mask := range a.masks {
		if mask.DataType().IsFloat() {
			biases = append(biases, mask)
		} else {
			allowed = append(allowed, mask)
		}
	}
	return biases, allowed
}

func (a attention) fuses(qkv []node) bool {
	biases, _ := a.splitMasks()
	return len(a.hooks) == 0 && len(biases) < 2 && math.Abs(a.scale) < 0x1p64 &&
		ir.HasAttention(graphs.Value(qkv[0]), graphs.Value(qkv[1]), graphs.Value(qkv[2]), a.shape, a.causal)
}

// fused has the device's routine for the result and the gradients of q, k and v.
// Theirs, and that of a float mask, come from the composed form.
func (a attention) fused(c call, d dropout) node {
	biases, allowed := a.splitMasks()
	var in []node
	for _, n := range c.in {
		in = append(in, Broadcast(n, slices.Concat(a.shape[:len(a.shape)-2], n.Shape()[rank(n)-2:])...))
	}
	in = append(in, biases...)
	if len(allowed) > 0 {
		all := Cast(allowed[0], storage.Bool)
		for _, mask := range allowed[1:] {
			all = And(all, mask)
		}
		in = append(in, all)
	}
	masksEnd := len(in)
	if d.p > 0 {
		in = append(in, d.key())
	}
	last := len(in) // where the output's gradient joins them

	// Nodes of their own keep the derivatives partial where one input is made from another.
	composedGradient := func(in []node, i int) (grad node, own []node) {
		for _, n := range in {
			own = append(own, begin(c.name, n).apply(first, func(at backward, _ int) node { return at.Grad }))
		}
		a := a
		a.masks = own[3:masksEnd]
		return graph.VJP(a.mix(a.weights(own[0], own[1]), d, own[2]), own[last], own[i])[0], own
	}
	routine := ir.Attention{Scale: a.scale, Causal: a.causal, Dropout: d.p}
	return begin(c.name, in...).apply(routine.Output, func(at backward, i int) node {
		in := append(slices.Clip(at.In), at.Grad)
		if i >= 3 {
			grad, _ := composedGradient(in, i)
			return grad
		}
		lower := func(in []*ir.Value) *ir.Value { return routine.Gradient(in[:last], in[last], i) }
		return begin(c.name, in...).apply(lower, func(at backward, j int) node {
			grad, own := composedGradient(at.In, i)
			if second := graph.VJP(grad, at.Grad, own[j])[0]; !graphs.IsUnused(second) {
				return second
			}
			return nil
		})
	})
}
