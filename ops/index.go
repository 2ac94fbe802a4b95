package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// IndexSelect takes the slices of x at the given indices of an axis. As with
// numpy.take, the axes of indices replace that axis, so on axis 0 it looks up embeddings.
//
// Indices are Int32 or Int64. One that is negative or past the axis's end fails the call.
func IndexSelect(x *graph.Node, axis int, indices *graph.Node) *graph.Node {
	c := begin("IndexSelect", x, indices)
	axis = c.axis(axis)
	c.check(layout.Check(selectedShape(x, axis, indices), x.DataType().Size()))
	return indexSelect(x, axis, c.indices(indices, axis))
}

// IndexAdd returns x with the slices of src added at the given indices of an axis.
// src has the shape of IndexSelect(x, axis, indices). Indices are as for
// IndexSelect, and repeated ones add up as in ScatterAdd.
func IndexAdd(x *graph.Node, axis int, indices, src *graph.Node) *graph.Node {
	c := begin("IndexAdd", x, indices, src)
	axis = c.addends(x, src).axis(axis)
	if shape := selectedShape(x, axis, indices); !slices.Equal(src.Shape(), shape) {
		c.fail("src must have shape %v, a slice of x for each index", shape)
	}
	return indexAdd(x, axis, c.indices(indices, axis), src)
}

// Gather takes single elements of x along an axis. For axis 1 of a matrix, element
// [i, j] of the result is x[i, index[i, j]]. The result has the shape of index,
// which has the rank of x and is no larger on any other axis. Indices are as for IndexSelect.
func Gather(x *graph.Node, axis int, index *graph.Node) *graph.Node {
	c := begin("Gather", x, index)
	axis = c.axis(axis)
	return gather(c.corner(x, c.reached(index, axis)), axis, c.indices(index, axis))
}

// ScatterAdd is the reverse of Gather. For axis 1 of a matrix, it returns x with
// each src[i, j] added to element [i, index[i, j]]. src has the shape of index,
// or is larger, and then the rest is left out.
//
// Each sum is as accurate as Sum, and the same on every run.
func ScatterAdd(x *graph.Node, axis int, index, src *graph.Node) *graph.Node {
	c := begin("ScatterAdd", x, index, src)
	axis = c.addends(x, src).axis(axis)
	reached := c.reached(index, axis)
	if !fitsIn(index.Shape(), src.Shape()) {
		c.fail("src must have the rank of the index, and be no smaller on any axis")
	}
	sums := scatterAdd(c.corner(x, reached), axis, c.indices(index, axis), c.corner(src, index.Shape()))
	return CopyRegion(x, sums)
}

// MaskedFill returns x with a value wherever the Bool or Uint8 mask is true. The
// mask and the value, a Go number or a node, must broadcast to the shape of x.
func MaskedFill[V Operand](x, mask *graph.Node, value V) *graph.Node {
	c := begin("MaskedFill", x, mask)
	fill := c.operand(value, x)
	c = begin(c.name, x, mask, fill).sameType(x, fill)
	for _, n := range c.in[1:] {
		if _, ok := layout.Contiguous(shapeOf(n)).Broadcast(x.Shape()); !ok {
			c.fail("the mask and the value must broadcast to %v", x.Shape())
		}
	}
	return Where(c.mask(mask), fill, x)
}

func (c call) addends(x, src node) call {
	if c.sameType(x, src); x.DataType() == storage.Bool {
		c.fail("it takes numbers, not bool; use Cast")
	}
	return c
}

// indices checks n as indices into an axis of the first input.
func (c call) indices(n node, axis int) node {
	size := shapeOf(c.in[0])[axis]
	if size == 0 && layout.Count(shapeOf(n)) > 0 {
		c.fail("axis %d is empty, so every index is out of range", axis)
	}
	return c.within(n, size, "index %d is out of range for axis %d of size %d", axis, size)
}

// within returns the Int32 or Int64 n as Int64. An element outside [0, end) fails
// the call with the message, which gets that element first.
func (c call) within(n node, end int, format string, args ...any) node {
	if dt := n.DataType(); dt != storage.Int32 && dt != storage.Int64 {
		c.fail("indices must be int32 or int64, not %v; use Cast", dt)
	}
	fault := graphs.Fault(c.name, c.in, format, args...)
	return call{c.name, []node{n}}.apply(func(in []*ir.Value) *ir.Value { return in[0].Below(end, fault) }, nil)
}

// reached returns the shape of the part of the first input that Gather's index can reach.
func (c call) reached(index node, axis int) []int {
	x := c.in[0]
	if rank(index) != rank(x) || !fitsIn(resized(index, axis, 0), x.Shape()) {
		c.fail("the index must have the rank of x, and be no larger on any axis but %d", axis)
	}
	return resized(index, axis, shapeOf(x)[axis])
}

func fitsIn(shape, outer []int) bool {
	return slices.EqualFunc(shape, outer, func(size, limit int) bool { return size <= limit })
}

// corner returns the part of x that has the given shape and starts at its first element.
func (c call) corner(x node, shape []int) node {
	if slices.Equal(shape, shapeOf(x)) {
		return x
	}
	return call{c.name, []node{x}}.region(layout.Layout{Shape: shape, Strides: layout.Contiguous(shapeOf(x)).Strides})
}

func selectedShape(x node, axis int, indices node) []int {
	return slices.Replace(x.Shape(), axis, axis+1, indices.Shape()...)
}

func zerosLike(x node) node { return Zeros(x.Graph(), x.DataType(), x.Shape()...) }

// The four ops below take Int64 indices that are in range, and are each other's gradients.

func indexSelect(x node, axis int, indices node) node {
	shape, strides := selectedShape(x, axis, indices), layout.Contiguous(shapeOf(x)).Strides
	others := layout.Layout{Shape: shape, Strides: slices.Concat(strides[:axis], make([]int, rank(indices)), strides[axis+1:])}
	spread := append(indices.Shape(), slices.Repeat([]int{1}, rank(x)-axis-1)...)
	outer, size, inner := around(x.Shape(), axis)
	return call{"IndexSelect", []node{x, indices}}.apply(func(in []*ir.Value) *ir.Value {
		if b := in[0].Builder(); b.Target.TakesRows && inner >= 4 && in[0].Op != ir.Const {
			return b.Call(ir.TakeRows{}, in[0].Type, []int{outer, in[1].Len(), inner}, in[0].Reshape(outer, size, inner), in[1]).Reshape(shape...)
		}
		return take(in[0], axis, in[1].Reshape(spread...), others)
	}, func(at backward, _ int) node { return indexAdd(zerosLike(at.In[0]), axis, at.In[1], at.Grad) })
}

func gather(x node, axis int, index node) node {
	others := layout.Layout{Shape: index.Shape(), Strides: layout.Contiguous(shapeOf(x)).Strides}
	others.Strides[axis] = 0
	return call{"Gather", []node{x, index}}.apply(
		func(in []*ir.Value) *ir.Value { return take(in[0], axis, in[1], others) },
		func(at backward, _ int) node { return scatterAdd(zerosLike(at.In[0]), axis, at.In[1], at.Grad) })
}

func indexAdd(x node, axis int, indices, src node) node {
	return call{"IndexAdd", []node{x, indices, src}}.apply(func(in []*ir.Value) *ir.Value {
		if in[2].Len() == 0 {
			return in[0]
		}
		outer, size, inner := around(in[0].Shape, axis)
		rows := func(v *ir.Value, n int) *ir.Value {
			return v.Reshape(outer, n, inner).Permute(1, 0, 2).Reshape(1, n, outer*inner)
		}
		sums := addAt(rows(in[0], size), in[1].Reshape(1, in[1].Len()), rows(in[2], in[1].Len()))
		return sums.Reshape(size, outer, inner).Permute(1, 0, 2).Reshape(in[0].Shape...)
	}, addedGrad(axis, indexSelect))
}

func scatterAdd(x node, axis int, index, src node) node {
	return call{"ScatterAdd", []node{x, index, src}}.apply(func(in []*ir.Value) *ir.Value {
		if in[2].Len() == 0 {
			return in[0]
		}
		columns := func(v *ir.Value) *ir.Value {
			v = lines(v, axis)
			return v.Reshape(v.Shape[0], v.Shape[1], 1)
		}
		return fromLines(addAt(columns(in[0]), lines(in[1], axis), columns(in[2])), in[0].Shape, axis)
	}, addedGrad(axis, gather))
}

func addedGrad(axis int, reverse func(x node, axis int, indices node) node) func(at backward, i int) node {
	return func(at backward, i int) node {
		if i == 0 {
			return at.Grad
		}
		return reverse(at.Grad, axis, at.In[1])
	}
}

// take reads x at the given indices of one axis, and at the positions that a layout gives for the others.
func take(x *ir.Value, axis int, indices *ir.Value, others layout.Layout) *ir.Value {
	if x.Op == ir.Const {
		return after(indices, x.View(others))
	}
	_, _, stride := around(x.Shape, axis)
	return x.Gather(x.Builder().Iota(x.Len()).View(others).Map(ir.Add, indices.Map(ir.Mul, indices.Like(float64(stride)))))
}

// after returns v, made to depend on checked integers, whose check would otherwise be dead code.
func after(checked, v *ir.Value) *ir.Value {
	return checked.Map(ir.Less, checked.Like(0)).Map(ir.Where, v, v)
}

// addAt calls ir.ScatterAdd.
func addAt(start, keys, terms *ir.Value) *ir.Value {
	args := []*ir.Value{keys, terms.Widen()}
	if number, isConst := start.Number(); !isConst || number != 0 {
		args = append(args, start.Widen())
	}
	return start.Builder().Call(ir.ScatterAdd{}, args[1].Type, start.Shape, args...).Cast(start.Type)
}

// around returns a shape's number of elements before an axis, on it and after it.
func around(shape []int, axis int) (outer, size, inner int) {
	return layout.Count(shape[:axis]), shape[axis], layout.Count(shape[axis+1:])
}

// lines returns the matrix whose rows are the lines of v along an axis.
func lines(v *ir.Value, axis int) *ir.Value {
	outer, size, inner := around(v.Shape, axis)
	return v.Reshape(outer, size, inner).Permute(0, 2, 1).Reshape(outer*inner, size)
}

// fromLines is the reverse of lines.
func fromLines(v *ir.Value, shape []int, axis int) *ir.Value {
	outer, size, inner := around(shape, axis)
	return v.Reshape(outer, inner, size).Permute(0, 2, 1).Reshape(shape...)
}
