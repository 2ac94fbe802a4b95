package graph

import (
	"errors"
	"fmt"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/storage"
)

// stage is the compiled part of a stock.Stage.
type stage struct {
	*Func
	out []*storage.Tensor // of the previous run
}

// results are the values of one run. Those of stages stay on the device until the host needs them.
type results struct {
	tensors map[*gorgonia.Node]*storage.Tensor
	values  map[*gorgonia.Node]gorgonia.Value
}

func (r results) value(n *gorgonia.Node) (v gorgonia.Value, err error) {
	switch {
	case r.values[n] != nil:
	case r.tensors[n] != nil:
		r.values[n], err = stock.Value(n, r.tensors[n])
	case n.Value() == nil:
		err = errors.New("it has no value; bind one with gorgonia.Let")
	default:
		return n.Value(), nil
	}
	return r.values[n], about(n, err)
}

func (r results) tensor(n *gorgonia.Node) (*storage.Tensor, error) {
	if t := r.tensors[n]; t != nil {
		return t, nil
	}
	v, err := r.value(n)
	if err != nil {
		return nil, err
	}
	t, err := stock.Tensor(n, v)
	return t, about(n, err)
}

func about(n *gorgonia.Node, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("node %s: %w", n.Name(), err)
}

func (m *Machine) run() error {
	p := m.graph.Program()
	m.program = p
	p.Reseed()
	r := results{map[*gorgonia.Node]*storage.Tensor{}, map[*gorgonia.Node]gorgonia.Value{}}
	for _, s := range p.Stages {
		if err := m.runStage(s, r); err != nil {
			return err
		}
		for _, n := range s.Host {
			if err := r.runOnHost(n); err != nil {
				return err
			}
		}
	}
	return m.publish(r)
}

// replica has the nodes of a new Graph that stand for those of another.
type replica[K comparable] map[K]*Node

func bind[K comparable](keys []K, nodes []*Node) replica[K] {
	r := replica[K]{}
	for i, key := range keys {
		r[key] = nodes[i]
	}
	return r
}

func (r replica[K]) pick(keys []K) (nodes []*Node) {
	for _, key := range keys {
		nodes = append(nodes, r[key])
	}
	return nodes
}

func (m *Machine) compile(s *stock.Stage) *stage {
	return &stage{Func: NewFunc(m.device, func(g *Graph, in []*Node) []*Node {
		nodes := bind(s.In, in)
		for _, step := range s.Steps {
			op := bridge.Op[*Node]{Name: "Stock", Lower: step.Lower}
			if own, ok := step.Node.Op().(*stockOp); ok {
				op = own.node.op
			}
			nodes[step.Node] = g.apply(op, nodes.pick(step.In)...)
		}
		return nodes.pick(s.Out)
	}, func(o *options) { o.mixed, o.tf32 = m.options.mixed, m.options.tf32 })}
}

func (m *Machine) runStage(s *stock.Stage, r results) (err error) {
	if len(s.Out) == 0 {
		return nil
	}
	in := make([]*storage.Tensor, len(s.In))
	for i, n := range s.In {
		if in[i], err = r.tensor(n); err != nil {
			return err
		}
	}
	if s.Compiled == nil {
		s.Compiled = m.compile(s)
	}
	f := s.Compiled.(*stage)
	if f.out == nil {
		f.out, err = f.Call(in...)
	} else {
		// The caller may hold on to a value.
		for i, n := range s.Out {
			if !m.recycled[n] {
				f.out[i] = newLike(viewOf(f.out[i]))
			}
		}
		err = f.CallInto(f.out, in...)
	}
	for i, t := range f.out {
		r.tensors[s.Out[i]] = t
	}
	return err
}

func (r results) runOnHost(n *gorgonia.Node) (err error) {
	children := stock.Children(n)
	in := make([]gorgonia.Value, len(children))
	for i, child := range children {
		if in[i], err = r.value(child); err != nil {
			return err
		}
	}
	r.values[n], err = stock.Do(n.Op(), in)
	return about(n, err)
}

// publish hands the results to the nodes. Gradients and the state of ops come
// last, so that a fault or a NaN leaves them as they were.
func (m *Machine) publish(r results) error {
	for _, n := range m.program.Kept {
		v, err := r.value(n)
		if err != nil {
			return err
		}
		stock.Bind(n, v)
		if err := m.options.checkWatched(v); err != nil {
			return about(n, err)
		}
	}
	for _, n := range m.program.Fused {
		if n.Value() != nil { // left by another machine
			stock.Bind(n, nil)
		}
	}
	for _, read := range m.graph.Reads {
		v, err := r.value(read.Node)
		if err != nil {
			return err
		}
		if *read.Into == nil {
			*read.Into, err = gorgonia.CloneValue(v)
		} else {
			_, err = gorgonia.Copy(*read.Into, v)
		}
		if err != nil {
			return about(read.Node, err)
		}
	}
	for state, next := range m.program.Updates {
		t, err := r.tensor(state)
		if err == nil {
			err = storage.Copy(t, r.tensors[next])
		}
		if err != nil {
			return err
		}
	}
	for _, p := range m.params {
		grad, err := r.tensor(p.node.Deriv())
		if err == nil {
			err = about(p.node, p.setGrad(grad))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
