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
// IndexSelect, and repeated ones add up as in ScatterAdd. A few slices of a large x cost what CopyAt does.
func IndexAdd(x *graph.Node, axis int, indices, src *graph.Node) *graph.Node {
	c := begin("IndexAdd", x, indices, src)
	axis = c.addends(x, src).axis(axis)
	if shape := selectedShape(x, axis, indices); !slices.Equal(src.Shape(), shape) {
		c.fail("src must have shape %v, a slice of x for each index", shape)
	}
	return c.is(indexAdd(x, axis, c.indices(indices, axis), src), axis)
}

// Gather takes single elements of x along an axis. For axis 1 of a matrix, element
// [i, j] of the result is x[i, index[i, j]]. The result has the shape of index,
// which has the rank of x and is no larger on any other axis. Indices are as for IndexSelect.
func Gather(x *graph.Node, axis int, index *graph.Node) *graph.Node {
	c := begin("Gather", x, index)
	axis = c.axis(axis)
	return gather(x, axis, c.reaching(index, axis).indices(index, axis))
}

// ScatterAdd is the reverse of Gather. For axis 1 of a matrix, it returns x with
// each src[i, j] added to element [i, index[i, j]]. src has the shape of index,
// or is larger, and then the rest is left out.
//
// Each sum is as accurate as Sum, and the same on every run. A few terms for a large x cost what CopyAt does.
func ScatterAdd(x *graph.Node, axis int, index, src *graph.Node) *graph.Node {
	c := begin("ScatterAdd", x, index, src)
	axis = c.addends(x, src).axis(axis)
	if c.reaching(index, axis); !fitsIn(index.Shape(), src.Shape()) {
		c.fail("src must have the rank of the index, and be no smaller on any axis")
	}
	return c.is(scatterAdd(x, axis, c.indices(index, axis), c.corner(src, index.Shape())), axis)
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
	c.in = []node{n}
	return c.as("Copy", c.apply(func(in []*ir.Value) *ir.Value { return in[0].Below(end, fault) }, nil), 0)
}

// reaching checks the shape of Gather's index against the first input.
func (c call) reaching(index node, axis int) call {
	if x := c.in[0]; rank(index) != rank(x) || !fitsIn(resized(index, axis, 0), x.Shape()) {
		c.fail("the index must have the rank of x, and be no larger on any axis but %d", axis)
	}
	return c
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
	c := call{"IndexSelect", []node{x, indices}}
	return c.is(c.apply(
		func(in []*ir.Value) *ir.Value {
			return takeSlices(in[0], axis, in[1]).Reshape(selectedShape(x, axis, indices)...)
		},
		func(at backward, _ int) node { return indexAdd(zerosLike(at.In[0]), axis, at.In[1], at.Grad) }), axis)
}

func gather(x node, axis int, index node) node {
	return gatherWith(x, axis, index, func(at backward, _ int) node { return scatterAdd(zerosLike(at.In[0]), axis, at.In[1], at.Grad) })
}

func gatherWith(x node, axis int, index node, grad func(at backward, i int) node) node {
	c := call{"Gather", []node{x, index}}
	return c.is(c.apply(func(in []*ir.Value) *ir.Value { return in[0].Take(elementsAt(in[0], axis, in[1])) }, grad), axis)
}

// If the terms are few, indexAdd and scatterAdd take the elements that these go to,
// add each term to the first copy of its element, and put the sums back.

func indexAdd(x node, axis int, indices, src node) node {
	return call{"IndexAdd", []node{x, indices, src}}.apply(func(in []*ir.Value) *ir.Value {
		x, indices, src := in[0], in[1].Reshape(in[1].Len()), in[2]
		if src.Len() == 0 {
			return x
		}
		return x.Cheaper(src.Len(), x.Len(), func() *ir.Value {
			place, shift := slicesAt(x, axis, indices)
			sums, first := takeSlices(x, axis, indices), ir.FirstOfEach(indices, x.Shape[axis])
			if first.Op == ir.Const {
				return x.Update(place, shift, sums.Map(ir.Add, src.Reshape(sums.Shape...)))
			}
			return x.Update(place, shift, takeSlices(addSlices(sums, 1, first, src), 1, first))
		}, func() *ir.Value { return addSlices(x, axis, indices, src) })
	}, addedGrad(axis, indexSelect))
}

func scatterAdd(x node, axis int, index, src node) node {
	return call{"ScatterAdd", []node{x, index, src}}.apply(func(in []*ir.Value) *ir.Value {
		x, index, src := in[0], in[1], in[2]
		if src.Len() == 0 {
			return x
		}
		reached := layout.Layout{Shape: slices.Clone(index.Shape), Strides: layout.Contiguous(x.Shape).Strides}
		reached.Shape[axis] = x.Shape[axis]
		return x.Cheaper(src.Len(), reached.Len(), func() *ir.Value {
			place, shift := elementsAt(x, axis, index)
			sums, first := x.Take(place, shift), fromLines(ir.FirstOfEach(lines(index, axis), x.Shape[axis]), index.Shape, axis)
			if first.Op == ir.Const {
				return x.Update(place, shift, sums.Map(ir.Add, src))
			}
			sums = addElements(sums, axis, first, src)
			return x.Update(place, shift, sums.Take(elementsAt(sums, axis, first)))
		}, func() *ir.Value { return x.Update(reached, nil, addElements(x.View(reached), axis, index, src)) })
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

// along returns how many elements of x lie between index 0 of an axis and the given ones.
func along(x *ir.Value, axis int, indices *ir.Value) *ir.Value {
	_, _, stride := around(x.Shape, axis)
	return indices.Map(ir.Mul, indices.Like(float64(stride)))
}

// slicesAt returns where the slices at M indices of an axis are in x, as [outer, M, inner].
func slicesAt(x *ir.Value, axis int, indices *ir.Value) (place layout.Layout, shift *ir.Value) {
	outer, size, inner := around(x.Shape, axis)
	place = layout.Layout{Shape: []int{outer, indices.Len(), inner}, Strides: []int{size * inner, 0, 1}}
	return place, along(x, axis, indices.Reshape(indices.Len(), 1))
}

// elementsAt returns where the elements are in x that Gather's index picks.
func elementsAt(x *ir.Value, axis int, index *ir.Value) (place layout.Layout, shift *ir.Value) {
	place = layout.Layout{Shape: index.Shape, Strides: layout.Contiguous(x.Shape).Strides}
	place.Strides[axis] = 0
	return place, along(x, axis, index)
}

// takeSlices returns what slicesAt finds.
func takeSlices(x *ir.Value, axis int, indices *ir.Value) *ir.Value {
	outer, size, inner := around(x.Shape, axis)
	if q, ok := x.Restores(); ok && axis == 0 { // only the rows that are taken are restored
		rows := func(v *ir.Value) *ir.Value { return takeSlices(v, 0, indices).Reshape(indices.Len(), v.Shape[1]) }
		return ir.Quantized{Codes: rows(q.Codes), Scales: rows(q.Scales)}.Restored(x.Type).Reshape(1, indices.Len(), inner)
	}
	return x.Reshape(outer, size, inner).TakeRows(indices, func() *ir.Value { return x.Take(slicesAt(x, axis, indices)) })
}

// addSlices and addElements are IndexAdd and ScatterAdd in a pass over all of x.

func addSlices(x *ir.Value, axis int, indices, src *ir.Value) *ir.Value {
	outer, size, inner := around(x.Shape, axis)
	rows := func(v *ir.Value, n int) *ir.Value {
		return v.Reshape(outer, n, inner).Permute(1, 0, 2).Reshape(1, n, outer*inner)
	}
	sums := addAt(rows(x, size), indices.Reshape(1, indices.Len()), rows(src, indices.Len()))
	return sums.Reshape(size, outer, inner).Permute(1, 0, 2).Reshape(x.Shape...)
}

func addElements(x *ir.Value, axis int, index, src *ir.Value) *ir.Value {
	columns := func(v *ir.Value) *ir.Value {
		v = lines(v, axis)
		return v.Reshape(v.Shape[0], v.Shape[1], 1)
	}
	return fromLines(addAt(columns(x), lines(index, axis), columns(src)), x.Shape, axis)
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
