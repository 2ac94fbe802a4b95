package graph

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// param is an input of a Machine that has a gradient.
type param struct {
	node   *gorgonia.Node
	add    *Func // nil unless gradients add up over runs
	shared bool  // whether its gradient node is also another's, or a constant
}

// findParams also returns the gradient nodes that only add to other memory.
func (m *Machine) findParams() (params []param, summedOnly map[*gorgonia.Node]bool) {
	uses, summedOnly := map[*gorgonia.Node]int{}, map[*gorgonia.Node]bool{}
	for _, n := range m.graph.Params {
		uses[n.Deriv()]++
	}
	for _, n := range m.graph.Params {
		p := param{node: n, shared: uses[n.Deriv()] > 1 || len(stock.Children(n.Deriv())) == 0}
		if m.options.sumAll || m.options.summed.Contains(n) {
			p.add, summedOnly[n.Deriv()] = newAdder(), true
		}
		params = append(params, p)
	}
	return params, summedOnly
}

// replaced tells, for each input that a Machine has given a gradient of its own, whether that is
// the result of one run and not a sum. All machines of a graph must know, and a node has no room for it.
var replaced sync.Map // from weak.Pointer[gorgonia.Node] to bool

// holdsSum reports whether the gradient that the node has of its own is a sum, as those of Gorgonia's machines are.
func (p param) holdsSum() bool {
	isReplaced, known := replaced.Load(weak.Make(p.node))
	return !known || !isReplaced.(bool)
}

// allocate gives the node a gradient of its own, which is zero.
func (p param) allocate() error {
	if p.node.Value() == nil {
		return errors.New("it has no value; bind one with gorgonia.Let")
	}
	zeros, err := gorgonia.CloneValue(p.node.Value())
	if err != nil {
		return err
	}
	stock.Accelerate(zeros)
	gorgonia.WithGrad(gorgonia.ZeroValue(zeros))(p.node)
	key := weak.Make(p.node)
	if _, known := replaced.Swap(key, p.add == nil); !known {
		runtime.AddCleanup(p.node, replaced.Delete, any(key))
	}
	return nil
}

// setGrad puts the gradient where Grad finds it. That is the Value of the gradient
// node, unless it needs memory of its own: solvers overwrite what they are given.
func (p param) setGrad(grad *storage.Tensor) error {
	hasOwn := stock.HasOwnGrad(p.node)
	holdsSum := hasOwn && p.holdsSum()
	switch {
	case p.add == nil && holdsSum: // of another machine, which would train on what this one has evaluated
		return nil
	case p.add == nil && !hasOwn && !p.shared:
		stock.Accelerate(p.node.Deriv().Value())
		return nil
	case !hasOwn || p.add != nil && !holdsSum:
		if err := p.allocate(); err != nil {
			return err
		}
	}
	if p.add != nil {
		return addGrad(p.add, p.node, grad)
	}
	own, err := stock.Grad(p.node)
	if err == nil {
		grad, err = grad.Reshape(own.Shape()...)
	}
	if err != nil {
		return fmt.Errorf("its gradient: %w", err)
	}
	return storage.Copy(own, grad)
}

func newAdder() *Func {
	return NewFunc(CPU(), func(g *Graph, in []*Node) []*Node { return []*Node{g.apply(accumulate, in[0], conform(in[1], in[0]))} })
}

// addGrad adds to the gradient that n holds, in place.
func addGrad(adder *Func, n *gorgonia.Node, grad *storage.Tensor) error {
	own, err := stock.Grad(n)
	if err != nil {
		return err
	}
	return adder.CallInto([]*storage.Tensor{own}, own, grad)
}
