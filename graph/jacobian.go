package graph

import (
	"slices"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Jacobian returns the derivative of each element of y with respect to each of x, with the axes of y and then those of x.
//
// It computes y once, and then loops over its elements with a [VJP] for each. So compiling takes the same
// time however many there are. Like the other derivatives here, the result can be differentiated in turn.
func Jacobian(y, x *Node) *Node { return jacobian("Jacobian", y, x) }

// Hessian returns the second derivatives of y, which has one element, with the axes of x twice.
func Hessian(y, x *Node) *Node { return jacobian("Hessian", gradients("Hessian", y, []*Node{x})[0], x) }

func jacobian(name string, y, x *Node) *Node {
	g := graphOf(name, y, x)
	t, shape, n := y.value.Type, y.Shape(), y.value.Len()
	indices := g.apply(bridge.Op[*Node]{Name: name, Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Iota(n) }})
	_, rows := internals{}.Loop(g, bridge.Loop[*Node]{Name: name, Steps: n, Rows: []*Node{indices}, Body: func(_, index []*Node) (_, row []*Node) {
		unit := g.apply(bridge.Op[*Node]{Name: name, Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
			return b.Iota(n).Map(ir.Equal, in[0]).Cast(t).Reshape(shape...)
		}}, index[0])
		return nil, backward(name, []seeded{{y, unit}}, []*Node{x})
	}})
	return reshaped(name, rows[0], slices.Concat(shape, x.value.Shape))
}

func reshaped(name string, x *Node, shape []int) *Node {
	return x.graph.apply(bridge.Op[*Node]{
		Name:  name,
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return in[0].Reshape(shape...) },
		Grad:  func(at bridge.Backward[*Node], _ int) *Node { return reshaped(name, at.Grad, at.In[0].Shape()) },
	}, x)
}

// JVP returns the Jacobian of y times a vector, without making the former: the rate at which y changes
// as each node of wrt moves along its direction, which is a node like it. It differentiates
// a [VJP], so the ops on the way need gradients that have gradients, as all of Reef's own do.
func JVP(y *Node, wrt, directions []*Node) *Node {
	checkDirections("JVP", y, wrt, directions)
	weights := fill(y, 0) // a VJP is linear in them, so any will do
	return backward("JVP", paired(backward("JVP", []seeded{{y, weights}}, wrt), directions), []*Node{weights})[0]
}

// HVP returns the Hessian of y, which has one element, times a vector, without making the
// former. The vector and the result have a node like each of wrt.
func HVP(y *Node, wrt, directions []*Node) []*Node {
	checkDirections("HVP", y, wrt, directions)
	return backward("HVP", paired(gradients("HVP", y, wrt), directions), wrt)
}

func checkDirections(name string, y *Node, wrt, directions []*Node) {
	if graphOf(name, slices.Concat([]*Node{y}, wrt, directions)...); len(wrt) == 0 || len(directions) != len(wrt) {
		panic(newError(name, []*Node{y}, "it needs one or more nodes and a direction for each, but got %d and %d", len(wrt), len(directions)))
	}
	for i, x := range wrt {
		if !directions[i].matches(x.DataType(), x.value.Shape) {
			panic(newError(name, []*Node{x, directions[i]}, "direction %d must have the shape and type of its node", i))
		}
	}
}

func paired(nodes, grads []*Node) []seeded {
	seeds := make([]seeded, len(nodes))
	for i, n := range nodes {
		seeds[i] = seeded{n, grads[i]}
	}
	return seeds
}
