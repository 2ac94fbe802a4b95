package onnx

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/tensorio"
	"github.com/reef-ml/reef/storage"
)

// Run computes the outputs on a device. They and the inputs are in the file's order.
//
// It compiles a program for each set of shapes, and keeps the recent ones. Where a shape depends on
// values, as after NonZero, it computes those first and goes on with another program.
func (m *Model) Run(dev graph.Device, in ...*storage.Tensor) ([]*storage.Tensor, error) {
	return m.RunContext(context.Background(), dev, in...)
}

// RunContext is Run, but returns the error of ctx soon after that ends.
func (m *Model) RunContext(ctx context.Context, dev graph.Device, in ...*storage.Tensor) (out []*storage.Tensor, err error) {
	if ctx == nil {
		return nil, errors.New("onnx: the context is nil; use Run, or context.Background")
	} else if err := errors.Join(mem.CheckDevice(dev), checkInputs(m, in)); err != nil {
		return nil, fmt.Errorf("onnx: %w", err)
	}
	values := make([]*value, len(in))
	for i, t := range in {
		if err := tensorio.Check(t); err != nil {
			return nil, fmt.Errorf("onnx: the input %q: %w", m.inputs[i].Name, err)
		}
		values[i] = &value{tensor: t}
	}
	defer func() {
		switch r := recover().(type) {
		case nil:
		case *graph.Error:
			out, err = nil, r
		case refusal:
			out, err = nil, r.error
		default:
			panic(r)
		}
	}()
	e := &execution{ctx: ctx, model: m, device: dev, values: map[id]*value{}}
	for i, v := range e.block(m.main, values) {
		if !v.isTensor() {
			return nil, fmt.Errorf("onnx: the output %q is not a tensor", m.outputs[i].Name)
		}
		t := v.elements()
		if !v.isFresh || slices.Contains(out, t) {
			t = must(t.To(dev))
		}
		out = append(out, t)
	}
	return out, nil
}

// RunNamed is Run with the inputs and the outputs under their names.
func (m *Model) RunNamed(dev graph.Device, in map[string]*storage.Tensor) (map[string]*storage.Tensor, error) {
	if m == nil {
		return nil, fmt.Errorf("onnx: %w", checkInputs[node](m, nil))
	}
	ordered := make([]*storage.Tensor, len(m.inputs))
	for _, name := range slices.Sorted(maps.Keys(in)) {
		i := slices.IndexFunc(m.inputs, func(info Info) bool { return info.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("onnx: the model has no input %q, only %v", name, m.inputs)
		}
		ordered[i] = in[name]
	}
	results, err := m.Run(dev, ordered...)
	if err != nil {
		return nil, err
	}
	out := map[string]*storage.Tensor{}
	for i, t := range results {
		out[m.outputs[i].Name] = t
	}
	return out, nil
}

// execution is one call of Run. Its values have tensors or variables, and no nodes.
type execution struct {
	ctx    context.Context
	model  *Model
	device graph.Device
	values map[id]*value
}

func (e *execution) value(v id) *value {
	if found := e.values[v]; found != nil {
		return found
	}
	return e.model.own(v)
}

func (e *execution) set(name id, v *value) { e.values[name] = v }

// elements returns the tensor of a value of an execution.
func (v *value) elements() *storage.Tensor {
	if v.tensor == nil {
		return must(v.variable.Value())
	}
	return v.tensor
}

// block runs b in stages, and returns its outputs.
func (e *execution) block(b *block, in []*value) (out []*value) {
	bind(e.set, b.inputs, in)
	live := slices.Concat(b.captures, b.inputs)
	for next := 0; next < len(b.steps); {
		refuseIf(e.ctx.Err())
		live = slices.DeleteFunc(live, func(v id) bool {
			last, isUsed := b.lastUse[v]
			isDead := !isUsed || last < next
			if _, isOuter := slices.BinarySearch(b.captures, v); isDead && !isOuter {
				delete(e.values, v)
			}
			return isDead
		})
		end := e.runStage(b, next, live)
		live, next = append(live, end.made...), end.next
		if end.needed != 0 {
			e.values[end.needed] = constantOf(must(e.value(end.needed).elements().To(graph.CPU())))
			if !slices.Contains(live, end.needed) {
				live = append(live, end.needed)
			}
		} else if next < len(b.steps) {
			e.eager(b.steps[next])
			live, next = append(live, b.steps[next].outputs...), next+1
		}
	}
	for _, v := range b.outputs {
		out = append(out, e.value(v))
	}
	return out
}

func (e *execution) eager(s *step) {
	c := &call{tracer: e.model.tracer(nil), step: s}
	c.ctx = e.ctx
	for _, v := range s.inputs {
		c.args = append(c.args, e.value(v))
	}
	c.explain(catch(func() { bind(e.set, s.outputs, c.fit(operators[s.op].eager(e, c))) }))
}
