package ir

import (
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Total returns the sum of some values of the body of the loop that v calls, over the steps that ran.
//
// If it may stack their operands, then products and scatters are made after the loop, each as one large one.
// That is how a weight gets its gradient. Scatters of rows always are, so that a sparse gradient stays one.
// The other terms are added up step by step, in a new carry. The loop must have no Test.
func (v *Value) Total(terms []*Value, mayStack bool) *Value {
	l, t, shape := v.Routine.(*Loop), terms[0].Type, terms[0].Shape
	if l.Steps == 0 || terms[0].Len() == 0 {
		return v.builder.Float(t, 0).Broadcast(shape)
	}
	var sum, carry, next *Value
	ts := totals{v, l, mayStack && l.IsStatic(), map[*Value]total{}}
	for _, term := range terms {
		parts := ts.of(term)
		if parts.after != nil {
			sum = either(sum, parts.after.Widen())
		}
		if parts.inside != nil && carry == nil {
			carry = l.Body.Param(nil, dtype.Compute(t), shape)
			next = carry
		}
		if parts.inside != nil {
			next = next.Accumulate(parts.inside.Widen())
		}
	}
	if carry != nil {
		l.Inputs = append(l.Inputs, Input{Role: Carry, Value: carry, Next: next, Zero: true})
		sum = either(sum, v.Final(carry.Slot))
	}
	return sum.Cast(t)
}

// total is a sum over steps in two parts: one made after the loop, and a value of the body still to be added up. Either may be nil.
type total struct{ after, inside *Value }

func (t total) each(f func(*Value) *Value) total {
	if t.after = f(t.after); t.inside != nil {
		t.inside = f(t.inside)
	}
	return t
}

type totals struct {
	call *Value
	*Loop
	mayStack bool
	known    map[*Value]total
}

func (ts totals) of(v *Value) total {
	t, ok := ts.known[v]
	if !ok {
		if t = ts.split(v); t.after == nil {
			t.inside = v
		}
		ts.known[v] = t
	}
	return t
}

func (ts totals) split(v *Value) total {
	_, scatters := v.Routine.(ScatterAdd)
	switch {
	case v.Op == View && v.Len() >= v.Args[0].Len():
		if t := ts.of(v.Args[0]); t.after != nil {
			return t.each(func(x *Value) *Value { return x.View(v.Layout) })
		}
	case v.Op == Cast && dtype.IsFloat(v.Args[0].Type):
		if t := ts.of(v.Args[0]); t.after != nil {
			return t.each(func(x *Value) *Value { return x.Cast(v.Type) })
		}
	case v.Fn == Add:
		if a, b := ts.of(v.Args[0]), ts.of(v.Args[1]); a.after != nil || b.after != nil {
			return total{either(a.after, b.after), either(a.inside, b.inside)}
		}
	case ts.mayStack && ts.isShallow(v):
		return total{after: ts.joined(v.Args[0].Permute(0, 2, 1)).Permute(0, 2, 1).product(ts.joined(v.Args[1]))}
	case scatters && len(v.Args) == 2 && (ts.mayStack || v.Shape[0] == 1):
		return total{after: ts.call.builder.Call(ScatterAdd{}, v.Type, v.Shape, ts.joined(v.Args[0]), ts.joined(v.Args[1]))}
	case ts.Steps == 1 && v.Op == Update && v.Args[0].is(0): // so what a branch reads costs the loop around it no more
		only := func(of *Value) *Value { return ts.ran(of).Reshape(of.Shape...) }
		return total{after: ts.call.builder.Float(v.Type, 0).Broadcast(v.Shape).Update(v.Layout, only(v.Args[2]), only(v.Args[1]))}
	case ts.mayStack && v.Op == Reduce && v.Reduction.Kind == Sum && ts.multiplied[v.Args[0].source()]: // a bias, whose terms its weight has stacked
		axes := []int{0}
		for _, axis := range v.Axes {
			axes = append(axes, axis+1)
		}
		return total{after: ts.stacked(v.Args[0]).Reduce(v.Reduction, axes, v.Type)}
	}
	return total{}
}

// isShallow reports whether v is a product whose operands change in each step, and are
// cheaper to stack than its results are to add up. Small ones always are, as they save kernels.
func (l *Loop) isShallow(v *Value) bool {
	return v.Op == MatMul && l.Varies(v.Args[0]) && l.Varies(v.Args[1]) && v.Args[0].Len()+v.Args[1].Len() < max(2*v.Len(), 1<<12)
}

// either returns the sum of those that are not nil.
func either(a, b *Value) *Value {
	if a == nil {
		return b
	} else if b == nil {
		return a
	}
	return a.Accumulate(b)
}

// stacked is Stack, but stacks what v is a view or a widening of, which other results are likely to share.
func (ts totals) stacked(v *Value) *Value {
	switch {
	case v.Op == View && v.Len() >= v.Args[0].Len():
		l := v.Layout
		return ts.stacked(v.Args[0]).View(layout.Layout{
			Shape: slices.Concat([]int{ts.Steps}, l.Shape), Strides: slices.Concat([]int{v.Args[0].Len()}, l.Strides), Offset: l.Offset,
		})
	case v.Op == Cast && v.Type.Size() > v.Args[0].Type.Size():
		return ts.stacked(v.Args[0]).Cast(v.Type)
	}
	return ts.call.Stack(v)
}

// ran is stacked, with zeros for the steps that did not run.
func (ts totals) ran(v *Value) *Value {
	all := ts.stacked(v)
	if ts.IsStatic() {
		return all
	}
	ran := ts.call.builder.Iota(ts.Steps).Map(Less, ts.call.Args[0])
	return ran.Reshape(append([]int{ts.Steps}, slices.Repeat([]int{1}, len(v.Shape))...)...).Map(Where, all, all.Like(0))
}

// joined returns the values of all steps, one after another along the second axis.
func (ts totals) joined(v *Value) *Value {
	order, shape := layout.AllAxes(len(v.Shape)+1), slices.Clone(v.Shape)
	order[0], order[1], shape[1] = 1, 0, ts.Steps*shape[1]
	return ts.ran(v).Permute(order...).Reshape(shape...)
}
