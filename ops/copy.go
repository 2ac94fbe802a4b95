package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/storage"
)

func first(in []*ir.Value) *ir.Value { return in[0] }

// Copy returns a node of its own with the value of x, and passes gradients
// through. As a result of a Func or on a stock machine it is new, contiguous
// memory; inside a Func, where values never change, it costs nothing.
func Copy(x *graph.Node) *graph.Node {
	c := begin("Copy", x)
	return c.is(c.apply(first, func(at backward, _ int) node { return at.Grad }))
}

// Cast converts x by the rules of storage.Copy. Gradients flow between float types.
func Cast(x *graph.Node, dt storage.DataType) *graph.Node {
	c := begin("Cast", x)
	if c.dataType(dt); x.DataType() == dt {
		return x
	}
	return c.as("Copy", c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Cast(dtype.Type(dt)) },
		func(at backward, _ int) node { return Cast(at.Grad, at.In[0].DataType()) }), 0)
}

func (c call) dataType(dt storage.DataType) {
	if dt.Size() == 0 {
		c.fail("%v is not one of the data types", dt)
	}
}
