package stock

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	rules["transposeOp"], rules["repeatOp"], rules["concatOp"] = transpose, repeat, concat
	rules["sliceOp"], rules["sliceIncrOp"] = slice, sliceGrad
}

func transpose(s site) *Rule {
	pattern := private[[]int](s.op, "pattern")
	if len(pattern) != len(s.in[0].Shape()) {
		return nil
	}
	return of(s.in[0], func(x *ir.Value) *ir.Value { return x.Permute(pattern...) })
}

// repeat is numpy.repeat. Broadcasts and the gradients of sums are made of it.
func repeat(s site) *Rule {
	along, times := s.int("along"), s.count()/count(s.in[0])
	if kind(s.in[1].Op()) != "sizeOp" || along >= len(s.shape) {
		return nil
	}
	from := slices.Concat(s.shape[:along], []int{s.shape[along] / times, 1}, s.shape[along+1:])
	to := slices.Clone(from)
	to[along+1] = times
	return of(s.in[0], func(x *ir.Value) *ir.Value { return x.Reshape(from...).Broadcast(to) })
}

func concat(s site) *Rule {
	axis, first := s.int("axis"), 0
	if axis < 0 || axis >= len(s.shape) {
		return nil
	}
	var places []layout.Layout
	for _, in := range s.in {
		size := count(in) / (s.count() / s.shape[axis])
		places = append(places, layout.Contiguous(s.shape).Slice(axis, first, size, 1))
		first += size
	}
	return &Rule{s.in, func(b *ir.Builder, in []*ir.Value) *ir.Value {
		parts := make([]*ir.Value, len(in))
		for i, v := range in {
			parts[i] = v.Reshape(places[i].Shape...)
		}
		return b.Embed(s.shape, parts, places)
	}}
}

// bounds are those of a slice, or zeros for a whole axis.
type bounds struct{ start, end, step int }

func boundsOf(op gorgonia.Op) bounds {
	r := private[tensor.Slice](op, "Slice")
	if r == nil || r.End() <= r.Start() {
		return bounds{}
	}
	return bounds{r.Start(), r.End(), max(r.Step(), 1)}
}

// place returns where a slice lies in the first input.
func (s site) place() (l layout.Layout, ok bool) {
	l = layout.Contiguous(Shape(s.in[0]))
	along, b := s.int("along"), boundsOf(s.op)
	if b == (bounds{}) {
		return l, true
	}
	if along >= len(l.Shape) || b.start < 0 || b.start >= l.Shape[along] {
		return l, false
	}
	return l.Slice(along, b.start, layout.CeilDiv(min(b.end, l.Shape[along])-b.start, b.step), b.step), true
}

func slice(s site) *Rule {
	place, ok := s.place()
	if !ok || place.Len() != s.count() {
		return nil
	}
	return of(s.in[0], func(x *ir.Value) *ir.Value { return x.View(place) })
}

func sliceGrad(s site) *Rule {
	place, ok := s.place()
	if n := count(s.in[1]); !ok || n != 1 && n != place.Len() {
		return nil
	}
	return of(s.in[1], func(g *ir.Value) *ir.Value {
		return g.Builder().Embed(s.shape, []*ir.Value{Fit(g, place.Shape)}, []layout.Layout{place})
	})
}
