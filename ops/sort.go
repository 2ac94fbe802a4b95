package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
)

// SortOption configures Sort.
type SortOption func(*sortOptions)

type sortOptions struct{ descending bool }

// Descending makes Sort put the largest element first, and NaN before that.
func Descending() SortOption { return func(o *sortOptions) { o.descending = true } }

// Sort returns x in ascending order along an axis, with NaN last, and the Int64
// index that each value had. It is stable: equal elements keep their order.
func Sort(x *graph.Node, axis int, opts ...SortOption) (values, indices *graph.Node) {
	c := begin("Sort", x)
	var o sortOptions
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	axis = c.axis(axis)
	return c.sorted(axis, shapeOf(x)[axis], o.descending)
}

// TopK returns the k largest elements along an axis, the largest first, and their
// Int64 indices. It is the beginning of a Descending Sort, but much faster for a small k.
func TopK(x *graph.Node, k, axis int) (values, indices *graph.Node) {
	c := begin("TopK", x)
	if axis = c.axis(axis); k < 0 || k > shapeOf(x)[axis] {
		c.fail("cannot take %d elements from axis %d of size %d", k, axis, shapeOf(x)[axis])
	}
	return c.sorted(axis, k, true)
}

func (c call) sorted(axis, k int, descending bool) (values, indices node) {
	shape := resized(c.in[0], axis, k)
	indices = c.apply(func(in []*ir.Value) *ir.Value {
		rows := computable(lines(in[0], axis))
		order := rows.Builder().Call(ir.ArgSort{Descending: descending}, int64Type, []int{rows.Shape[0], k}, rows)
		return fromLines(order, shape, axis)
	}, nil)
	out := c.note(note{Name: "TopK", Out: []node{gatherDistinct(c.in[0], axis, indices), indices}, Ints: []int{axis, bit(descending)}})
	return out[0], out[1]
}

// gatherDistinct is gather for an index that names no element twice, so that its gradient has nothing to add up.
func gatherDistinct(x node, axis int, index node) node {
	return gatherWith(x, axis, index, func(at backward, _ int) node {
		return call{"ScatterAdd", []node{zerosLike(at.In[0]), at.In[1], at.Grad}}.apply(func(in []*ir.Value) *ir.Value {
			place, shift := elementsAt(in[0], axis, in[1])
			return in[0].Update(place, shift, in[2])
		}, addedGrad(axis, gatherDistinct))
	})
}

// computable returns floats as Float32 or Float64, and all else as Int64.
func computable(v *ir.Value) *ir.Value {
	if dtype.IsFloat(v.Type) {
		return v.Widen()
	}
	return v.Cast(int64Type)
}
