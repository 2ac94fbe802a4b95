package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// CopyRegion returns x with a region replaced by src, which has its type and rank.
// The region begins at the given indices of the first axes, and at 0 on the rest.
// x itself does not change, so src may be a view of it. It costs what CopyAt does.
func CopyRegion(x, src *graph.Node, start ...int) *graph.Node {
	c := begin("CopyRegion", x, src).sameType(x, src)
	if rank(src) != rank(x) || len(start) > rank(x) {
		c.fail("src must have the rank of x, and the start %v at most that many indices", start)
	}
	shape, whole := x.Shape(), layout.Contiguous(shapeOf(x))
	place := whole
	for axis, first := range slices.Concat(start, make([]int, rank(x)-len(start))) {
		size := shapeOf(src)[axis]
		if first < 0 || first > shape[axis]-size {
			c.fail("%d elements from index %d on do not fit axis %d of size %d", size, first, axis, shape[axis])
		}
		place = place.Slice(axis, first, size, 1)
	}
	return c.is(c.overwrite(place), start...)
}

// overwrite writes the second input to a place in the first.
func (c call) overwrite(place layout.Layout) node {
	return c.apply(func(in []*ir.Value) *ir.Value {
		return in[0].Update(place, nil, in[1])
	}, func(at backward, i int) node {
		if i == 0 {
			return begin("CopyRegion", at.Grad, zerosLike(at.In[1])).overwrite(place)
		}
		return begin("Slice", at.Grad).region(place)
	})
}

// SliceAt keeps length indices of an axis, from start on. start is a node with one
// Int32 or Int64 element, so a new value of it needs no new compilation. A start
// that is negative or leaves too few indices fails the call.
func SliceAt(x *graph.Node, axis int, start *graph.Node, length int) *graph.Node {
	c := begin("SliceAt", x, start)
	axis = c.axis(axis)
	return c.is(sliceAt(x, axis, c.start(start, axis, length), length), axis)
}

// CopyAt returns x with src in place of the indices from start on along an axis.
// On the other axes src has the sizes of x. start is as for SliceAt.
//
// It costs only the elements of src if the rest of x is not needed afterwards. That holds for an
// intermediate x, and for a variable that the result is assigned to, such as a key-value cache,
// also if the call goes on to read the result.
func CopyAt(x *graph.Node, axis int, start, src *graph.Node) *graph.Node {
	c := begin("CopyAt", x, start, src).sameType(x, src)
	if axis = c.axis(axis); rank(src) != rank(x) || !slices.Equal(resized(src, axis, 0), resized(x, axis, 0)) {
		c.fail("the shapes of x and src must be equal on all axes but %d", axis)
	}
	return c.is(copyAt(x, axis, c.start(start, axis, shapeOf(src)[axis]), src), axis)
}

// start checks n as the first of length indices of an axis of the first input, and returns it as an Int64 scalar.
func (c call) start(n node, axis, length int) node {
	size := shapeOf(c.in[0])[axis]
	if dt := n.DataType(); dt != storage.Int32 && dt != storage.Int64 || layout.Count(shapeOf(n)) != 1 {
		c.fail("the start must be one int32 or int64, not %v", n)
	}
	if length < 0 || length > size {
		c.fail("a length of %d does not fit axis %d of size %d", length, axis, size)
	}
	return Reshape(c.within(n, size-length+1, "start %d is out of range for %d elements of axis %d of size %d", length, axis, size))
}

func sliceAt(x node, axis int, start node, length int) node {
	fromZero := layout.Contiguous(shapeOf(x)).Slice(axis, 0, length, 1)
	return call{"SliceAt", []node{x, start}}.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Take(fromZero, along(in[0], axis, in[1])) },
		func(at backward, _ int) node { return copyAt(zerosLike(at.In[0]), axis, at.In[1], at.Grad) })
}

func copyAt(x node, axis int, start, src node) node {
	length := shapeOf(src)[axis]
	fromZero := layout.Contiguous(shapeOf(x)).Slice(axis, 0, length, 1)
	return call{"CopyAt", []node{x, start, src}}.apply(func(in []*ir.Value) *ir.Value {
		if in[2].Len() == 0 {
			return in[0].After(in[1])
		}
		return in[0].Update(fromZero, along(in[0], axis, in[1]), in[2])
	}, func(at backward, i int) node {
		if i == 0 {
			return copyAt(at.Grad, axis, at.In[1], zerosLike(at.In[2]))
		}
		return sliceAt(at.Grad, axis, at.In[1], length)
	})
}
