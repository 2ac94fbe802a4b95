package ir

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/layout"
)

// Embed writes parts to places that do not overlap, in zeros of the given shape.
func (b *Builder) Embed(shape []int, parts []*Value, places []layout.Layout) *Value {
	missing := layout.Count(shape)
	for _, part := range parts {
		missing -= part.Len()
	}
	if missing > 0 {
		parts = append([]*Value{parts[0].Like(0).Broadcast(shape)}, parts...)
		places = append([]layout.Layout{layout.Contiguous(shape)}, places...)
	}
	return b.Assemble(shape, parts, places)
}

// Accumulate adds two gradients of one value. Those of slices that do not overlap
// become one Embed, so the gradient of a split is one pass and not one per part.
// One that is zeros but for a few elements updates the other, and so costs only those.
// Both differ from Add only in keeping the sign of a zero.
func (v *Value) Accumulate(w *Value) *Value {
	if both := joinEmbeds(v, w); both != nil {
		return both
	}
	if v.Fn == Add {
		if both := joinEmbeds(v.Args[1], w); both != nil {
			return v.Args[0].Map(Add, both)
		}
	}
	plain := func() *Value { return v.Map(Add, w) }
	if sum := v.addFew(w); sum != nil {
		return sum.means(plain)
	}
	if sum := w.addFew(v); sum != nil {
		return sum.means(plain)
	}
	return plain()
}

// addFew returns v plus w as updates of v, or nil unless w is a few elements written over zeros.
func (v *Value) addFew(w *Value) *Value {
	w = cmp.Or(w.builder.asUpdates[w.unshaped()], w.unshaped())
	var parts []*Value
	var places []layout.Layout
	var shift *Value
	switch w = w.unwidened(); {
	case w.isEmbed():
		parts, places = w.Args[1:], w.Pieces[1:]
	case w.Op == Update && w.Args[0].is(0): // without a shift it would be an Embed
		parts, places, shift = w.Args[1:2], []layout.Layout{w.Layout}, w.Args[2]
	default:
		return nil
	}
	written := 0
	for _, part := range parts {
		written += part.Len()
	}
	if !few(written, v.Len()) {
		return nil
	}
	for i, part := range parts {
		v = v.Update(places[i], shift, v.Take(places[i], shift).Map(Add, part.Cast(v.Type)))
	}
	return v
}

// maxJoined keeps the time to build the gradient of many slices linear in their number.
const maxJoined = 256

func joinEmbeds(v, w *Value) *Value {
	t := v.Type
	if v, w = v.unwidened(), w.unwidened(); !v.isEmbed() || !w.isEmbed() || len(v.Args)+len(w.Args) > maxJoined {
		return nil
	}
	for _, a := range v.Pieces[1:] {
		for _, b := range w.Pieces[1:] {
			if !apart(v.Shape, a, b) {
				return nil
			}
		}
	}
	parts := slices.Concat(v.Args[1:], w.Args[1:])
	for i, part := range parts {
		parts[i] = part.Cast(t)
	}
	return v.builder.Embed(v.Shape, parts, slices.Concat(v.Pieces[1:], w.Pieces[1:]))
}

// isEmbed reports whether v is parts written over zeros. Only Embed writes more than one, so they do not overlap.
func (v *Value) isEmbed() bool {
	return v.Op == Assemble && len(v.Args) > 1 && v.Args[0].is(0) && v.Pieces[0].Covers(v.Len())
}

// apart reports whether two places are slices of a shape whose ranges miss each other on some axis.
func apart(shape []int, a, b layout.Layout) bool {
	aFirst, aLast, aOK := corners(shape, a)
	bFirst, bLast, bOK := corners(shape, b)
	for axis := range shape {
		if aOK && bOK && (aLast[axis] < bFirst[axis] || bLast[axis] < aFirst[axis]) {
			return true
		}
	}
	return false
}

// corners returns the least and the greatest index on each axis, if l is a slice of the shape.
func corners(shape []int, l layout.Layout) (first, last []int, isSlice bool) {
	if len(l.Shape) != len(shape) {
		return nil, nil, false
	}
	lo, _ := l.Span()
	for axis, unit := range layout.Contiguous(shape).Strides {
		stride := max(l.Strides[axis], -l.Strides[axis])
		first = append(first, lo/unit%shape[axis])
		last = append(last, first[axis]+(l.Shape[axis]-1)*(stride/unit))
		if stride%unit != 0 || last[axis] >= shape[axis] {
			return nil, nil, false
		}
	}
	return first, last, true
}
