package ir

import "github.com/reef-ml/reef/internal/layout"

// Take reads v at the row-major indices that place gives, each plus its shift. That is
// nil, or Int64 and broadcasts to the shape of place. The sums must be in range.
func (v *Value) Take(place layout.Layout, shift *Value) *Value {
	switch {
	case shift == nil:
		return v.View(place)
	case v.Op == Const:
		return v.View(place).After(shift)
	}
	return v.Gather(v.builder.Iota(v.Len()).View(place).Map(Add, shift))
}

// Update returns v with src in place of the elements that Take reads. Where
// a shift makes two of those the same element, src must have equal ones.
//
// It costs the elements of src, if nothing needs the rest of v afterwards.
func (v *Value) Update(place layout.Layout, shift, src *Value) *Value {
	b, updated := v.builder, Value{Op: Update, Type: v.Type, Shape: v.Shape}
	switch {
	case src.Len() == 0:
		return v
	case shift != nil:
		return b.add(updated, &settings{Layout: place}, v, src, shift)
	case v.Op == Const || place.Covers(v.Len()):
		return b.Assemble(v.Shape, []*Value{v, src}, []layout.Layout{layout.Contiguous(v.Shape), place})
	}
	return b.add(updated, &settings{Layout: place}, v, src)
}

// Put returns v, of shape [R,W], with the rows of src [M,W] in place of those at the Int64
// indices rows [M]. These must be in range, and equal ones must carry equal rows.
func (v *Value) Put(rows, src *Value) *Value {
	shift := rows.Reshape(rows.Len(), 1).Map(Mul, rows.Like(float64(v.Shape[1])))
	return v.Update(layout.Layout{Shape: src.Shape, Strides: []int{0, 1}}, shift, src)
}

// After returns v, made to depend on checked integers, whose check would otherwise be dead code.
func (v *Value) After(checked *Value) *Value {
	return checked.Map(Less, checked.Like(0)).Map(Where, v, v)
}

// few reports whether work on some elements of a tensor repays its kernels, against a pass over all.
func few(some, all int) bool { return some <= all/8 && all >= 256 }

// Cheaper takes two ways to change some elements of v, an Update and a pass over all. It returns the result of the cheaper.
func (v *Value) Cheaper(some, all int, update, pass func() *Value) *Value {
	if !few(some, all) {
		return pass()
	}
	if v.Op != Const {
		return update().means(pass)
	}
	// A constant must be written out anyway, unless Accumulate adds it to something else.
	b, whole := v.builder, pass()
	if b.asUpdates == nil {
		b.asUpdates = map[*Value]*Value{}
	}
	b.asUpdates[whole.unshaped()] = update()
	return whole
}

// unshaped looks through a view that only reshapes.
func (v *Value) unshaped() *Value {
	if v.Op == View && v.Layout.Covers(v.Args[0].Len()) {
		return v.Args[0]
	}
	return v
}
