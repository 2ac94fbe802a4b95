package graph

import (
	"encoding/binary"
	"fmt"
	"hash"
	"sync"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// stockOp is how Gorgonia sees any Reef op.
type stockOp struct {
	node         *Node
	serial, salt uint32

	compile sync.Once
	forward *Func
	reverse *reverse // made by the first DoDiff
}

var (
	_ gorgonia.SDOp = (*stockOp)(nil)
	_ gorgonia.ADOp = (*stockOp)(nil)
	_ stock.ReefOp  = (*stockOp)(nil)
)

func (o *stockOp) identity() uint64 { return uint64(o.salt)<<32 | uint64(o.serial) }

// Hashcode is unique, because Gorgonia takes ops with equal codes for the same op.
func (o *stockOp) Hashcode() uint32 { return o.serial }

func (o *stockOp) WriteHash(h hash.Hash) {
	h.Write(binary.LittleEndian.AppendUint64(nil, o.identity()))
}

// Wanted implements stock.ReefOp.
func (o *stockOp) Wanted() bool { return o.node.exposed.Load() || o.node.op.Tap != nil }

func (o *stockOp) String() string       { return o.node.op.Name }
func (o *stockOp) Arity() int           { return len(o.node.in) }
func (o *stockOp) ReturnsPtr() bool     { return false }
func (o *stockOp) CallsExtern() bool    { return false }
func (o *stockOp) OverwritesInput() int { return -1 }

// Type is made anew each time, because Gorgonia recycles function types.
func (o *stockOp) Type() hm.Type {
	if len(o.node.in) == 0 {
		return stockType(o.node.value)
	}
	var types []hm.Type
	for _, in := range o.node.in {
		types = append(types, in.stock.Type())
	}
	return hm.NewFnType(append(types, stockType(o.node.value))...)
}

func (o *stockOp) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) { return o.node.Shape(), nil }

// Do runs the op alone, on the kernels that a Func uses. Its result is new
// memory, because stock ops overwrite their inputs.
func (o *stockOp) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	in, err := o.tensors(values)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", o, err)
	}
	o.compile.Do(func() {
		o.forward = NewFunc(CPU(), func(g *Graph, in []*Node) []*Node { return []*Node{g.apply(o.node.op, in...)} })
	})
	out, err := o.forward.Call(in...)
	if err != nil {
		return nil, err
	}
	return stock.Value(o.node.stock, out[0])
}

func (o *stockOp) tensors(values []gorgonia.Value) (tensors []*storage.Tensor, err error) {
	if len(values) != o.Arity() {
		return nil, fmt.Errorf("got %d inputs, not %d", len(values), o.Arity())
	}
	tensors = make([]*storage.Tensor, len(values))
	for i, v := range values {
		if tensors[i], err = stock.Tensor(o.node.in[i].stock, v); err != nil {
			return nil, fmt.Errorf("input %d: %w", i, err)
		}
	}
	return tensors, nil
}

func (o *stockOp) DiffWRT(int) []bool {
	wrt := make([]bool, len(o.node.in))
	for i, in := range o.node.in {
		wrt[i] = o.node.differentiable() && in.DataType().IsFloat()
	}
	return wrt
}

func (o *stockOp) SymDiff(_ gorgonia.Nodes, _, stockGrad *gorgonia.Node) (gorgonia.Nodes, error) {
	n, g := o.node, o.node.graph
	grads := make(gorgonia.Nodes, len(n.in))
	return grads, g.extend(func() {
		grad := g.adoptGrad(stockGrad, n)
		for i, wanted := range o.DiffWRT(0) {
			if !wanted {
				continue
			}
			result := n.inputGrad(grad, i)
			if result == nil {
				result = fill(n.in[i], 0)
			}
			// Solvers zero a gradient after use, so no two nodes may share one.
			grads[i] = conform(result, n.in[i]).stock
		}
	})
}

// adoptGrad adopts the gradient that a stock op has made for a node.
func (g *Graph) adoptGrad(stockGrad *gorgonia.Node, of *Node) *Node {
	grad := g.Adopt(stockGrad)
	if grad.matches(of.DataType(), of.value.Shape) {
		return grad
	}
	return conform(grad, of)
}

// conform copies a gradient to the shape of its node. Stock ops hand on
// scalars for tensors, and vectors for matrices of one row or column.
func conform(grad, like *Node) *Node {
	t, shape := like.value.Type, like.value.Shape
	if grad.value.Len() != 1 && grad.value.Len() != like.value.Len() {
		panic(newError("SymDiff", []*Node{like, grad}, "the gradient does not have the shape of its node"))
	}
	return grad.graph.apply(bridge.Op[*Node]{
		Name:  "Copy",
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return stock.Fit(in[0].Cast(t), shape) },
		Grad:  passGrad,
	}, grad)
}
