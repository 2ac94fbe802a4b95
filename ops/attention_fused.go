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

func (a attention) routine() ir.Attention {
	r := ir.Attention{Scale: a.scale, Causal: a.causal, Group: a.group, Unrounded: a.unrounded}
	if a.window != nil {
		r.Window = min(*a.window, a.shape[len(a.shape)-2]+a.shape[len(a.shape)-1])
	}
	if a.spans != nil {
		r.Sequences = shapeOf(a.spans)[0]
	}
	return r
}

func (a attention) fuses(qkv []node) bool {
	biases, _ := a.splitMasks()
	return len(a.hooks) == 0 && len(biases) < 2 && math.Abs(a.scale) < 0x1p64 &&
		a.routine().Suits(graphs.Value(qkv[0]), graphs.Value(qkv[1]), graphs.Value(qkv[2]), a.shape)
}

// fused has the device's routine for the result and the gradients of q, k and v.
// Theirs, that of a float mask, and those through KeyRows come from the composed form.
func (a attention) fused(c call, d dropout) node {
	biases, allowed := a.splitMasks()
	var in []node
	for i, n := range c.in {
		lead := slices.Clone(a.shape[:len(a.shape)-2])
		if i > 0 && a.group > 1 {
			lead[len(lead)-1] /= a.group
		}
		if i > 0 && a.rows != nil {
			lead[0] = shapeOf(n)[0]
		}
		in = append(in, Broadcast(n, append(lead, n.Shape()[rank(n)-2:]...)...))
	}
	in = append(in, biases...)
	if len(allowed) > 0 {
		in = append(in, allOf(allowed))
	}
	masksEnd := len(in)
	if a.spans != nil {
		in = append(in, a.spans)
	}
	if len(a.masks) > 0 && a.rows == nil {
		in = append(in, Cast(a.seen(a.allowed(in[0].Graph())), storage.Uint8))
	}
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
		if a.masks = own[3:masksEnd]; a.spans != nil {
			a.spans = own[masksEnd]
		}
		y := a.composed(own[:3], func(weights node) node { return a.drop(weights, d) })
		return graph.VJP(y, own[last], own[i])[0], own
	}
	routine := a.routine()
	routine.Dropout = d.p
	return begin(c.name, in...).apply(routine.Output, func(at backward, i int) node {
		in := append(slices.Clip(at.In), at.Grad)
		if i >= 3 || a.rows != nil {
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
