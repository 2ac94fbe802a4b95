package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// View reads v at the row-major indices that l gives.
func (v *Value) View(l layout.Layout) *Value {
	switch {
	case v.Op == Const:
		return v.builder.constant(v.Type, l.Shape, v.Bits)
	case slices.Equal(l.Shape, v.Shape) && l.Covers(v.Len()):
		return v
	case v.Op == View && v.Layout.Covers(v.Args[0].Len()):
		return v.Args[0].View(l)
	case v.Op == View:
		if both, ok := layout.Compose(l, v.Layout); ok && len(both.Shape) == len(l.Shape) {
			return v.Args[0].View(both)
		}
	}
	// An axis of size 1 may have any stride, which must not tell equal views apart.
	shared := true
	for i, size := range l.Shape {
		if size == 1 && l.Strides[i] != 0 {
			if shared {
				l.Strides, shared = slices.Clone(l.Strides), false
			}
			l.Strides[i] = 0
		}
	}
	return v.builder.add(Value{Op: View, Type: v.Type, Shape: l.Shape}, &settings{Layout: l}, v)
}

// Reshape keeps the row-major order.
func (v *Value) Reshape(shape ...int) *Value {
	if slices.Equal(shape, v.Shape) {
		return v
	}
	return v.View(layout.Contiguous(shape))
}

// Permute reorders the axes.
func (v *Value) Permute(perm ...int) *Value { return v.View(layout.Contiguous(v.Shape).Permute(perm)) }

// Broadcast repeats v to a shape.
func (v *Value) Broadcast(shape []int) *Value {
	if slices.Equal(shape, v.Shape) {
		return v
	}
	if !layout.Broadcasts(v.Shape, shape) {
		panic("ir: shapes do not broadcast")
	}
	if v.Op == Const {
		return v.builder.constant(v.Type, shape, v.Bits)
	}
	l, _ := layout.Contiguous(v.Shape).Broadcast(shape)
	return v.View(l)
}

// Gather reads v at the given Int64 row-major indices.
func (v *Value) Gather(indices *Value) *Value {
	if v.Op == Const {
		return v.builder.constant(v.Type, indices.Shape, v.Bits)
	}
	// What is gathered from has to be stored, and a model's logits would be so a second time.
	whole := v
	if v.Op == View && v.Layout.Covers(v.Args[0].Len()) {
		whole = v.Args[0]
	}
	if narrow := whole.unwidened(); narrow != whole {
		return narrow.Gather(indices).Widen()
	}
	return v.builder.add(Value{Op: Gather, Type: v.Type, Shape: indices.Shape}, nil, v, indices)
}

// Assemble writes each part in turn to its place in a new value. The places have
// the shapes of the parts, and together they must cover the value.
func (b *Builder) Assemble(shape []int, parts []*Value, places []layout.Layout) *Value {
	if b.Mixed && !slices.ContainsFunc(parts, func(p *Value) bool { return !p.isRounded() }) {
		narrow := make([]*Value, len(parts))
		for i, part := range parts {
			narrow[i] = part.Cast(dtype.BFloat16)
		}
		return b.Assemble(shape, narrow, places).Widen() // half the bytes, and a product takes it as it is
	}
	v := Value{Op: Assemble, Type: parts[0].Type, Shape: shape}
	var args []*Value
	var pieces []layout.Layout
	for i, part := range parts {
		if places[i].Covers(v.Len()) && i == len(parts)-1 {
			return part.Reshape(shape...)
		}
		if inner, at := part.asPadded(places[i]); inner != nil {
			args, pieces = append(args, inner...), append(pieces, at...)
		} else if part.Len() > 0 {
			args, pieces = append(args, part), append(pieces, places[i])
		}
	}
	return b.add(v, &settings{Pieces: pieces}, args...)
}

// asPadded returns the parts of v and where they lie in its place, if it only adds constant borders to one value.
// Padding several axes is then one copy.
func (v *Value) asPadded(place layout.Layout) (parts []*Value, places []layout.Layout) {
	constants, written := 0, 0
	for _, part := range v.Args {
		if written += part.Len(); part.Op == Const {
			constants++
		}
	}
	if v.Op != Assemble || constants != len(v.Args)-1 || constants > 8 || written != v.Len() {
		return nil, nil
	}
	for _, piece := range v.Pieces {
		both, ok := layout.Compose(piece, place)
		if !ok || !slices.Equal(both.Shape, piece.Shape) {
			return nil, nil
		}
		places = append(places, both)
	}
	return v.Args, places
}

// isRounded reports whether v is a Float32 whose elements are known to fit BFloat16.
func (v *Value) isRounded() bool {
	for v.Op == View {
		v = v.Args[0]
	}
	return v.Type == dtype.Float32 && (v.is(0) || v.unwidened() != v)
}

// unwidened returns the BFloat16 value that v is a cast of, or else v.
func (v *Value) unwidened() *Value {
	if v.Op == Cast && v.Type == dtype.Float32 && v.Args[0].Type == dtype.BFloat16 {
		return v.Args[0]
	}
	return v
}
