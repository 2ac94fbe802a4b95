package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Arrange returns the roots of an equal program in which each Conv has its channels last. What
// is computed from the result of one follows its order in memory, so that the next finds its
// operand in place. The new program has a builder of its own, unless there is no Conv.
func Arrange(target Target, roots []*Value) []*Value {
	if len(roots) == 0 {
		return roots
	}
	old := roots[0].builder
	if !old.convolves {
		return roots
	}
	a := arranger{NewBuilder(target), make([]form, len(old.values))}
	a.Mixed, a.Sources = old.Mixed, old.Sources
	ids := make([]int32, len(old.values)+1)
	for i, v := range old.values {
		if rows := old.asRows[v]; rows != nil && rows.ID < v.ID && a.forms[rows.ID].isTurned() {
			a.forms[i] = a.forms[rows.ID]
		} else {
			a.forms[i] = a.arrange(v)
		}
		ids[i+1] = a.NextID()
	}
	moved := func(spans []Span) (out []Span) {
		for _, s := range spans {
			out = append(out, Span{ids[s.First], ids[s.End]})
		}
		return out
	}
	a.Parts, a.Passes = moved(old.Parts), moved(old.Passes)
	out := make([]*Value, len(roots))
	for i, v := range roots {
		out[i] = a.plain(v)
	}
	return out
}

type arranger struct {
	*Builder
	forms []form // by old ID
}

// form is a value of the old program in the new one. That is base itself, unless it comes from a Conv.
// It then is base read through lies, whose axes are those of the value, with some perhaps split.
type form struct {
	base *Value
	lies *layout.Layout
}

// turned returns the form of a value whose axes, in the given order, are those of base.
func turned(base *Value, order []int) form {
	return form{base, new(layout.Contiguous(base.Shape).Permute(inverse(order)))}
}

// isTurned reports whether the order in memory is not row-major.
func (f form) isTurned() bool { return f.lies != nil && !slices.IsSorted(f.lies.Order()) }

func inverse(order []int) []int {
	back := make([]int, len(order))
	for i, axis := range order {
		back[axis] = i
	}
	return back
}

// plain returns the old value v as it was written.
func (a arranger) plain(v *Value) *Value {
	f := a.forms[v.ID]
	if f.lies == nil {
		return f.base
	}
	if l, ok := f.lies.Reshape(v.Shape); ok {
		return f.base.View(l)
	}
	return f.base.View(*f.lies).Reshape(v.Shape...)
}

// inOrder returns the old value v, reshaped and then permuted.
func (a arranger) inOrder(v *Value, shape, order []int) *Value {
	f, l := a.forms[v.ID], layout.Contiguous(shape).Permute(order)
	if f.lies == nil {
		return f.base.View(l)
	}
	if both, ok := layout.Compose(l, *f.lies); ok {
		return f.base.View(both).Reshape(l.Shape...)
	}
	return a.plain(v).View(l)
}

// leader returns the argument whose order a value follows, if any is turned: the first that repeats nothing.
func (a arranger) leader(v *Value) (leader *Value) {
	for _, arg := range v.Args {
		if f := a.forms[arg.ID]; f.isTurned() && (leader == nil || a.forms[leader.ID].lies.Repeats() && !f.lies.Repeats()) {
			leader = arg
		}
	}
	return leader
}

func (a arranger) arrange(v *Value) form {
	if r, ok := v.Routine.(Conv); ok {
		return a.conv(v, r)
	}
	fromConv := slices.ContainsFunc(v.Args, func(arg *Value) bool { return a.forms[arg.ID].lies != nil })
	if fromConv {
		if f := a.follow(v); f.base != nil {
			return f
		}
	}
	args := make([]*Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = a.plain(arg)
	}
	if v.Op == View {
		return form{base: args[0].View(v.Layout)}
	}
	f := form{base: a.again(v, v.Shape, args)}
	if fromConv && (v.Op == Map || v.Op == Cast) || convolvesBytes(v.Routine) { // so that it is still followed once it is permuted back
		f.lies = new(layout.Contiguous(v.Shape))
	}
	return f
}

// again returns v with another shape and other arguments.
func (a arranger) again(v *Value, shape []int, args []*Value) *Value {
	w, s := *v, v.settings
	if w.Shape = shape; s == &noSettings {
		s = nil
	}
	return a.add(w, s, args...)
}

// follow returns v in the order of its arguments, or else the zero form.
func (a arranger) follow(v *Value) form {
	if v.Op == View {
		f := a.forms[v.Args[0].ID]
		if l, ok := layout.Compose(v.Layout, *f.lies); ok {
			return form{f.base, &l}
		}
		return form{}
	}
	leader := a.leader(v)
	if leader == nil {
		return form{}
	}
	lies := *a.forms[leader.ID].lies
	switch r := v.Routine.(type) {
	case Pool:
		return a.pool(v, r)
	case TakeRows:
		if leader == v.Args[0] {
			return a.takeRows(v, lies)
		}
	}
	switch v.Op {
	case Map, Cast:
		order, args := lies.Order(), make([]*Value, len(v.Args))
		for i, arg := range v.Args {
			args[i] = a.inOrder(arg, lies.Shape, order)
		}
		return turned(a.again(v, args[0].Shape, args), order)
	case Reduce:
		return a.reduce(v, lies)
	case Assemble:
		return a.assemble(v, leader.Shape, lies)
	}
	return form{}
}

// origins returns for each axis of split the axis of shape that it is a part of.
func origins(split, shape []int) []int {
	from, axis, size := make([]int, len(split)), 0, 1
	for i, d := range split {
		if from[i], size = axis, size*d; size == shape[axis] {
			axis, size = axis+1, 1
		}
	}
	return from
}

func (a arranger) reduce(v *Value, lies layout.Layout) form {
	order, from := lies.Order(), origins(lies.Shape, v.Args[0].Shape)
	var folded, kept []int
	for i, axis := range order {
		if slices.Contains(v.Axes, from[axis]) {
			folded = append(folded, i)
		} else {
			kept = append(kept, axis)
		}
	}
	sorted := slices.Sorted(slices.Values(kept))
	for i, axis := range kept {
		kept[i] = slices.Index(sorted, axis)
	}
	return turned(a.folded(a.inOrder(v.Args[0], lies.Shape, order), v.Reduction, folded, v.Type), kept)
}

// folded reduces x. Short runs that lie apart, as the groups of a group norm do, are first summed as columns.
func (a arranger) folded(x *Value, r Reduction, axes []int, t dtype.Type) *Value {
	reduce := func(x *Value, r Reduction, axes []int, t dtype.Type) *Value {
		return a.add(Value{Op: Reduce, Type: t, Shape: layout.Without(x.Shape, axes)}, &settings{Reduction: r, Axes: axes}, x)
	}
	outer, run := axes, len(x.Shape) // the run is the last axes
	for len(outer) > 0 && outer[len(outer)-1] == run-1 {
		outer, run = outer[:len(outer)-1], run-1
	}
	if x.Type != dtype.Float32 || r.Kind != Sum && r.Kind != RootSquare ||
		layout.Count(x.Shape[run:]) == 1 || layout.Count(layout.Pick(x.Shape, outer)) < 8 {
		return reduce(x, r, axes, t)
	}
	columns := reduce(x, Reduction{Kind: r.Kind, Divisor: 1}, outer, dtype.Float64)
	return reduce(columns, r, layout.AllAxes(len(columns.Shape))[run-len(outer):], t)
}

// assemble follows a part of the given shape.
func (a arranger) assemble(v *Value, shape []int, lies layout.Layout) form {
	if slices.ContainsFunc(v.Args, func(part *Value) bool { return len(part.Shape) != len(v.Shape) }) {
		return form{}
	}
	var order []int
	from := origins(lies.Shape, shape)
	for _, axis := range lies.Order() {
		if !slices.Contains(order, from[axis]) {
			order = append(order, from[axis])
		}
	}
	whole := layout.Pick(v.Shape, order)
	places := layout.Contiguous(whole).Permute(inverse(order))
	parts, pieces := make([]*Value, len(v.Args)), make([]layout.Layout, len(v.Args))
	for i, part := range v.Args {
		piece, ok := layout.Compose(v.Pieces[i].Permute(order), places)
		if !ok {
			return form{}
		}
		parts[i], pieces[i] = a.inOrder(part, part.Shape, order).Reshape(piece.Shape...), piece
	}
	return turned(a.add(Value{Op: Assemble, Type: v.Type, Shape: whole}, &settings{Pieces: pieces}, parts...), order)
}

// takeRows serves resampling, and padding with an image's own elements.
func (a arranger) takeRows(v *Value, lies layout.Layout) form {
	order, from := lies.Order(), origins(lies.Shape, v.Args[0].Shape)
	axis := slices.Index(from, 1)
	if from[axis+1] == 1 {
		return form{}
	}
	x, at := a.inOrder(v.Args[0], lies.Shape, order), slices.Index(order, axis)
	shape := slices.Clone(x.Shape)
	outer, inner := layout.Count(shape[:at]), layout.Count(shape[at+1:])
	shape[at] = v.Shape[1]
	rows := a.again(v, []int{outer, shape[at], inner}, []*Value{x.Reshape(outer, x.Shape[at], inner), a.plain(v.Args[1])})
	return turned(rows.Reshape(shape...), order)
}

// channelsLast is the order of the axes [batch, channels, height, width] in memory.
var channelsLast = []int{0, 2, 3, 1}

// image returns the form of a value whose channels are last in base.
func image(base *Value, shape []int) form {
	f := turned(base, channelsLast)
	if l, ok := layout.Compose(layout.Contiguous(shape), *f.lies); ok {
		return form{base, &l}
	}
	return form{base: base.View(*f.lies).Reshape(shape...)}
}

func (a arranger) conv(v *Value, r Conv) form {
	r.ChannelsLast, r.FiltersLast = true, a.Target.FiltersLast
	shapes := [][]int{
		ConvInput:  {r.Batch, r.Groups * r.In, r.H.In, r.W.In},
		ConvWeight: {r.Groups * r.Out, r.In, r.H.Size, r.W.Size},
		ConvOutput: {r.Batch, r.Groups * r.Out, r.H.Out, r.W.Out},
	}
	orders := [][]int{channelsLast, channelsLast, channelsLast}
	if !r.FiltersLast {
		orders[ConvWeight] = layout.AllAxes(4)
	}
	var args []*Value
	for part := range shapes {
		if ConvPart(part) != r.Result {
			args = append(args, a.inOrder(v.Args[len(args)], shapes[part], orders[part]))
		}
	}
	base := a.Call(r, v.Type, layout.Pick(shapes[r.Result], orders[r.Result]), args...)
	if r.Result == ConvWeight { // nothing follows it, since it ends in variables
		return form{base: base.Permute(inverse(orders[ConvWeight])...).Reshape(v.Shape...)}
	}
	return image(base, v.Shape)
}

func (a arranger) pool(v *Value, r Pool) form {
	// The channels are the last axis of more than one element before those of the plane.
	shape := v.Shape
	for layout.Count(shape) > r.Planes || len(shape) > 0 && shape[len(shape)-1] == 1 {
		shape = shape[:len(shape)-1]
	}
	if len(shape) == 0 || layout.Count(shape) != r.Planes {
		return form{}
	}
	r.Channels = shape[len(shape)-1]
	shapeOf := func(v *Value) []int {
		if v.Len() == r.Planes*r.H.In*r.W.In {
			return []int{r.Planes / r.Channels, r.Channels, r.H.In, r.W.In}
		}
		return []int{r.Planes / r.Channels, r.Channels, r.H.Out, r.W.Out}
	}
	args := make([]*Value, len(v.Args))
	for i, arg := range v.Args {
		args[i] = a.inOrder(arg, shapeOf(arg), channelsLast)
	}
	return image(a.Call(r, v.Type, layout.Pick(shapeOf(v), channelsLast), args...), v.Shape)
}
