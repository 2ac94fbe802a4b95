package graph

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/stock"
)

// Machine runs a stock Gorgonia graph on Reef's executor, in place of Gorgonia's
// tape machine. Only one goroutine may use it at a time.
//
// After a run, Grad has the gradient of each input that gorgonia.Grad was given.
// Value has those gradients, the scalars, the named nodes, the operands of matrix
// products and convolutions, and all that follows the last of them: the layers'
// activations, the predictions and the cost. Other nodes are fused away and have
// a nil Value, unless gorgonia.Read or [Watch] asks for them.
type Machine struct {
	graph   *stock.Graph // nil once closed
	device  Device
	options options

	program  *stock.Program
	params   []param
	recycled map[*gorgonia.Node]bool // the results whose memory the next run writes over
	done     bool
}

var _ gorgonia.VM = (*Machine)(nil)

var errClosed = errors.New("graph: the machine is closed, or is not from NewMachine")

// machineOptions are the options that mean nothing to a Func.
type machineOptions struct {
	watched, summed  gorgonia.Nodes
	watchAll, sumAll bool
}

// EvalMode is the opposite of [Training]. It is the default for a Func, but not for a Machine.
func EvalMode() Option { return func(o *options) { o.training = false } }

// BindDualValues makes a Machine add the gradients of these inputs, or of all if
// there are none, to those of earlier runs, until a solver's step zeroes them.
// Otherwise each run replaces them, but leaves alone the sums that another machine
// keeps. A node that is not an input is watched. A Func refuses it.
func BindDualValues(inputs ...*gorgonia.Node) Option {
	return func(o *options) { o.summed, o.sumAll = append(o.summed, inputs...), o.sumAll || len(inputs) == 0 }
}

// Watch makes a Machine keep the Value and Grad of these nodes, or of all if there
// are none, which is slow. A Func refuses it.
func Watch(nodes ...*gorgonia.Node) Option {
	return func(o *options) { o.watched, o.watchAll = append(o.watched, nodes...), o.watchAll || len(nodes) == 0 }
}

// NewMachine returns a machine for the nodes that eg has now, which it compiles on
// the first run. Like gorgonia.NewTapeMachine, it puts the graph's ops in training
// mode, unless it has the option [EvalMode].
func NewMachine(eg *gorgonia.ExprGraph, dev Device, opts ...Option) (*Machine, error) {
	if eg == nil {
		return nil, errors.New("graph.NewMachine: the graph is nil")
	}
	if err := mem.CheckDevice(dev); err != nil {
		return nil, fmt.Errorf("graph.NewMachine: %w", err)
	}
	m := &Machine{device: dev, options: options{training: true}}
	if err := m.options.set(opts); err != nil {
		return nil, fmt.Errorf("graph.NewMachine: %w", err)
	}
	m.options.watchAll = m.options.watchAll || m.options.watchNaN || m.options.watchInf
	for _, n := range m.options.summed {
		if n != nil && !n.IsVar() && slices.Contains(eg.AllNodes(), n) {
			m.options.watched = append(m.options.watched, n)
		}
	}
	var err error
	if m.graph, err = stock.NewGraph(eg, m.options.watched, m.options.watchAll); err == nil {
		err = m.graph.SetTraining(m.options.training)
	}
	if err != nil {
		return nil, fmt.Errorf("graph.NewMachine: %w", err)
	}
	m.params, m.recycled = m.findParams()
	return m, nil
}

// Let binds a value to an input of the machine's graph, as gorgonia.Let does.
func (m *Machine) Let(n *gorgonia.Node, value any) error {
	if m == nil || m.graph == nil {
		return errClosed
	}
	if !m.graph.Has(n) {
		return errors.New("graph: Let got a node that is not in the machine's graph")
	}
	return gorgonia.Let(n, value)
}

// Set binds the value that from has now to the input n. Programs that compute their
// new weights in the graph call it after each run.
func (m *Machine) Set(n, from *gorgonia.Node) error {
	if m == nil || m.graph == nil {
		return errClosed
	}
	if !m.graph.Has(n) || !m.graph.Has(from) {
		return errors.New("graph: Set got a node that is not in the machine's graph")
	}
	if from.Value() == nil {
		return fmt.Errorf("graph: Set: node %s has no value; run the machine first, and Watch the node if it is fused away", from.Name())
	}
	return gorgonia.Let(n, from.Value())
}

// RunAll computes the graph from the present values of its inputs. As on the tape
// machine, once it has succeeded it does nothing until Reset.
func (m *Machine) RunAll() error {
	if m == nil || m.graph == nil {
		return errClosed
	}
	if m.done {
		return nil
	}
	if err := m.run(); err != nil {
		return fmt.Errorf("graph: %w", err)
	}
	m.done = true
	return nil
}

// Reset readies the machine for another run. The nodes keep their values.
func (m *Machine) Reset() {
	if m != nil {
		m.done = false
	}
}

// Close lets go of the compiled programs. The nodes keep their values, and the device stays open.
func (m *Machine) Close() error {
	if m != nil {
		*m = Machine{}
	}
	return nil
}

// HostOps returns the nodes that the latest run computed with their op's own Do, on
// the host, since Reef has no translation for them. Nothing fuses across them.
func (m *Machine) HostOps() gorgonia.Nodes {
	var nodes gorgonia.Nodes
	if m != nil && m.program != nil {
		for _, s := range m.program.Stages {
			nodes = append(nodes, s.Host...)
		}
	}
	return nodes
}

// checkWatched fails for a value that WatchNaN or WatchInf is looking for.
func (o *options) checkWatched(v gorgonia.Value) error {
	if !o.watchNaN && !o.watchInf {
		return nil
	}
	data := reflect.ValueOf(v.Data())
	if data.Kind() != reflect.Slice {
		data = reflect.Append(reflect.Zero(reflect.SliceOf(data.Type())), data)
	}
	for _, element := range data.Seq2() {
		if element.CanFloat() && (o.watchNaN && math.IsNaN(element.Float()) || o.watchInf && math.IsInf(element.Float(), 0)) {
			return fmt.Errorf("its value has %v", element)
		}
	}
	return nil
}
