package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// reduce adds the node that folds resolved axes of the first input. grad gets the input, the
// result, and its gradient with the axes put back.
func (c call) reduce(r ir.Reduction, axes []int, grad func(x, y, g node) node) node {
	return c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Reduce(r, axes, in[0].Type) },
		func(at backward, _ int) node { return grad(at.In[0], at.Out, Unsqueeze(at.Grad, axes...)) })
}

// count returns how many elements of x go into each result.
func count(x node, axes []int) int { return layout.Count(layout.Pick(shapeOf(x), axes)) }

// keep applies a reduction over resolved axes and puts them back.
func keep(reduction func(x node, axes ...int) node, x node, axes []int) node {
	return Unsqueeze(reduction(x, axes...), axes...)
}

// Sum adds the elements. For floats it never overflows on the way, and its error
// does not grow with their number. Integers and bools give Int64.
func Sum(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Sum", x)
	axes = c.axes(axes)
	if !x.DataType().IsFloat() {
		return c.is(c.apply(func(in []*ir.Value) *ir.Value { return in[0].Reduce(ir.Reduction{Kind: ir.Sum}, axes, int64Type) }, nil), axes...)
	}
	return c.is(c.reduce(ir.Reduction{Kind: ir.Sum}, axes, func(x, _, g node) node { return Broadcast(g, x.Shape()...) }), axes...)
}

// Mean averages floats, as accurately as Sum and even if their sum would overflow. The mean of nothing is NaN.
func Mean(x *graph.Node, axes ...int) *graph.Node {
	c := begin("Mean", x).floats()
	axes = c.axes(axes)
	n := count(x, axes)
	if n == 0 {
		return Add(Sum(x, axes...), math.NaN())
	}
	return c.is(c.reduce(ir.Reduction{Kind: ir.Sum, Divisor: float64(n)}, axes, func(x, _, g node) node {
		return Broadcast(Div(g, n), x.Shape()...)
	}), axes...)
}

// Max returns the largest element, or NaN if there is one. Ties share the gradient equally.
func Max(x *graph.Node, axes ...int) *graph.Node { return extreme(begin("Max", x), ir.Largest, axes) }

// Min returns the smallest element, or NaN if there is one. Ties share the gradient equally.
func Min(x *graph.Node, axes ...int) *graph.Node { return extreme(begin("Min", x), ir.Smallest, axes) }

func extreme(c call, kind ir.Reducer, axes []int) node {
	if axes = c.axes(axes); count(c.in[0], axes) == 0 {
		c.fail("there are no elements to choose from")
	}
	y := c.reduce(ir.Reduction{Kind: kind}, axes, func(x, y, g node) node { return shareAmong(attains(x, Unsqueeze(y, axes...)), g, axes) })
	return c.is(y, axes...)
}

// attains returns where x is its extreme y, which is NaN if any element is.
func attains(x, y node) node {
	if !x.DataType().IsFloat() {
		return Equal(x, y)
	}
	return Or(Equal(x, y), IsNaN(x))
}

// shareAmong splits g equally among the elements of the mask.
func shareAmong(mask, g node, axes []int) node {
	return begin("Share", g).widened(func(c call) node {
		return Where(mask, Div(c.in[0], keep(Sum, Cast(mask, c.in[0].DataType()), axes)), 0)
	})
}

// ArgMax returns the Int64 index of the first largest element, or of the first NaN.
// Over several axes the index is row-major among them, in the order given.
func ArgMax(x *graph.Node, axes ...int) *graph.Node {
	return argExtreme(begin("ArgMax", x), ir.Largest, axes)
}

// ArgMin is ArgMax for the smallest element.
func ArgMin(x *graph.Node, axes ...int) *graph.Node {
	return argExtreme(begin("ArgMin", x), ir.Smallest, axes)
}

func argExtreme(c call, kind ir.Reducer, axes []int) node {
	x, axes := c.in[0], c.axes(axes)
	hit := attains(x, Unsqueeze(extreme(c, kind, axes), axes...))
	n, index := count(x, axes), layout.Layout{Shape: x.Shape(), Strides: make([]int, rank(x))}
	for i, stride := range layout.Contiguous(layout.Pick(index.Shape, axes)).Strides {
		index.Strides[axes[i]] = stride
	}
	return c.is(begin(c.name, hit).apply(func(in []*ir.Value) *ir.Value {
		positions := in[0].Builder().Iota(n)
		if n <= 1<<24 {
			positions = positions.Cast(float32Type) // exact, and it has vector kernels
		}
		return in[0].Map(ir.Where, positions.View(index), positions.Like(float64(n))).Reduce(ir.Reduction{Kind: ir.Smallest}, axes, int64Type)
	}, nil), axes...)
}

// Any returns whether some element is not zero.
func Any(x *graph.Node, axes ...int) *graph.Node { return truth(begin("Any", x), ir.MaxAbs, axes) }

// All returns whether no element is zero.
func All(x *graph.Node, axes ...int) *graph.Node { return truth(begin("All", x), ir.MinAbs, axes) }

func truth(c call, kind ir.Reducer, axes []int) node {
	axes = c.axes(axes)
	return c.is(c.apply(func(in []*ir.Value) *ir.Value {
		return in[0].Cast(boolType).Reduce(ir.Reduction{Kind: kind}, axes, boolType)
	}, nil), axes...)
}

// rowsAlong moves some axes to the end, and makes them one.
func rowsAlong(x node, axes []int) node {
	order := append(layout.Without(layout.AllAxes(rank(x)), axes), axes...)
	return Reshape(Transpose(x, order...), append(layout.Without(shapeOf(x), axes), count(x, axes))...)
}
