// Package optim has the optimizers. Each keeps its state in variables, so a whole
// training step compiles to one program and the state stays on the device.
// Schedules, clipping and accumulation are options, and part of that program.
//
// Formulas and defaults are PyTorch's, except where those lose a step to rounding:
//
//   - A Float16 or BFloat16 parameter has Float32 moments, and a Float32 copy in which small updates add up.
//   - Adam, AdamW and RMSProp limit a gradient to ±2⁶³, or ±2⁵¹¹ in Float64, so that its square is finite.
//   - Centered RMSProp keeps the variance of a steady gradient, where a difference of moments would cancel.
//   - A moment that decays into the subnormal range, where processors are slow, is stored as zero.
//
// For an embedding with nn.Sparse, each applies its formula to the rows that the batch
// looked up, and leaves the other rows and their moments as they are.
//
// The constructors return no error. An optimizer with a bad argument reports it
// from each use, so the first call of the training step fails with the cause.
package optim

import (
	"errors"
	"fmt"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/sparse"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

var graphs = bridge.Open[*graph.Graph, node, *graph.Variable, *graph.RNG]()

// Optimizer is what SGD, Adam, AdamW and RMSProp have in common; see the methods of
// [AdamW]. One of your own works in package train and package dist, so the interface
// will gain no methods.
type Optimizer interface {
	Minimize(loss *graph.Node)
	Apply(grads []*graph.Node)
	SetLR(lr float64) error
	LR() (float64, error)
	Steps() (int, error)
	Params() nn.Parameters
	State() nn.Parameters
}

// algorithm is what tells one optimizer from another.
type algorithm struct {
	name     string
	defaults hyper
	options  []string // those that it has and some others lack
	moments  func(h *hyper) []moment
	// coefficients returns the numbers that change from step to step, and rows says how many.
	rows         int
	coefficients func(s scalars) []node
	// update returns the new weight, and replaces the moments by their new values.
	update func(h *hyper, coefficients, moments []node, weight, grad node) node
}

// moment is a running statistic of one parameter's gradient.
type moment struct {
	name     string // as in PyTorch
	positive bool   // it is never below zero
	variable *graph.Variable
}

type parameter struct {
	nn.Parameter
	hyper
	dataType storage.DataType // of its state, and of the arithmetic
	moments  []moment
	master   *graph.Variable // the weight before it is rounded, if it is of a half type
	sum      *graph.Variable // of the gradients since the last update, with Accumulate
	backlog  *sparse.Backlog // the rows of that sum, if it is of a sparse table
}

type optimizer struct {
	algorithm
	shared
	params []parameter
	err    error

	lr *graph.Variable
	// Each counter has an element for the optimizer and then one per parameter, so
	// that one kernel advances all. pending counts the gradients in the sums.
	steps, pending *graph.Variable
	state          nn.Parameters
}

func newOptimizer(a algorithm, params nn.Parameters, lr float64, opts []Option) optimizer {
	o := optimizer{algorithm: a}
	if err := o.configure(params, lr, opts); err != nil {
		o.err = fmt.Errorf("optim.New%s: %w", a.name, err)
		return o
	}
	o.lr = graph.NewVariable(storage.Scalar(lr))
	o.state = nn.Parameters{{Name: "lr", Variable: o.lr}}
	uses := map[string]int{}
	for i := range o.params {
		p := &o.params[i]
		prefix := p.Name
		if uses[p.Name]++; uses[p.Name] > 1 {
			prefix = fmt.Sprintf("%s#%d", p.Name, uses[p.Name])
		}
		own := func(name string, dt storage.DataType, shape ...int) *graph.Variable {
			return o.newState(strings.TrimPrefix(prefix+"."+name, "."), dt, shape...)
		}
		like := func(name string) *graph.Variable { return own(name, p.dataType, p.Variable.Shape()...) }
		p.moments = a.moments(&p.hyper)
		for j, m := range p.moments {
			p.moments[j].variable = like(m.name)
		}
		if p.dataType != p.Variable.DataType() {
			p.master = like("master")
			graphs.Notes(p.master).Optional.Store(true)
		}
		if o.accumulate > 1 {
			p.sum = like("grad_sum")
			p.backlog = sparse.NewBacklog(p.Variable, p.sum, o.accumulate, own)
		}
	}
	// Variables are assigned in the order of their making. With the counters last,
	// every update can read them in place.
	o.steps = o.newState("steps", storage.Float64, 1+len(params))
	if o.accumulate > 1 {
		o.pending = o.newState("pending", storage.Float64, 1+len(params))
	}
	return o
}

func (o *optimizer) newState(name string, dt storage.DataType, shape ...int) *graph.Variable {
	zeros, _ := storage.New(dt, shape...) // on failure it is nil, which the variable reports when it is used
	v := graph.NewVariable(zeros)
	o.state = append(o.state, nn.Parameter{Name: name, Variable: v})
	return v
}

func (o *optimizer) check() error {
	if o.err == nil && o.lr == nil {
		return errors.New("optim: an optimizer must come from a constructor, such as NewAdamW")
	}
	return o.err
}

func (o *optimizer) SetLR(lr float64) error {
	if err := o.check(); err != nil {
		return err
	}
	if err := checkLR(lr); err != nil {
		return fmt.Errorf("optim: SetLR: %w", err)
	}
	return o.lr.Set(storage.Scalar(lr))
}

func (o *optimizer) LR() (float64, error) {
	steps, err := o.Steps()
	if err != nil {
		return 0, err
	}
	lr, err := o.lr.Value()
	if err != nil {
		return 0, err
	}
	out, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		return []node{o.schedule.rate(in[0], in[1])}
	}, lr, storage.Scalar(float64(steps)))
	if err != nil {
		return 0, err
	}
	return out[0].Item()
}

func (o *optimizer) Steps() (int, error) {
	if err := o.check(); err != nil {
		return 0, err
	}
	value, err := o.steps.Value()
	if err != nil {
		return 0, err
	}
	steps, err := storage.ToSlice[float64](value)
	if err != nil {
		return 0, err
	}
	return int(steps[0]), nil
}

func (o *optimizer) Params() nn.Parameters {
	params := make(nn.Parameters, len(o.params))
	for i, p := range o.params {
		params[i] = p.Parameter
	}
	return params
}

func (o *optimizer) State() nn.Parameters { return append(nn.Parameters(nil), o.state...) }
