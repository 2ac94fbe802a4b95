package graph

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Func is a computation that is compiled once for each set of input shapes and
// types, and replayed after that. It keeps the 64 most recently used programs.
//
// Many goroutines may call it at once, and each call sees one consistent state
// of the variables. Calls that assign a variable take turns with its other users.
type Func struct {
	device   Device
	build    func(g *Graph, in []*Node) []*Node
	options  options
	executor backend.Executor
	err      error

	building sync.Mutex
	hosting  sync.Mutex // held by a call that runs stock ops on the host, since they may keep state

	mu       sync.Mutex
	programs []*program // the most recently used first

	idle mem.Idle[call]
}

const cacheSize = 64

// Option configures a Func or a Machine.
type Option func(*options)

type options struct {
	training, mixed bool
	tf32            plan.TF32
	machineOptions
}

func (o *options) set(opts []Option) {
	for _, opt := range opts {
		if opt != nil {
			opt(o)
		}
	}
}

// Training makes layers such as dropout and batch norm behave as in training.
func Training() Option { return func(o *options) { o.training = true } }

// MixedPrecision makes Float32 matrix products, convolutions and attention round
// their operands and results to BFloat16, which a GPU multiplies much faster.
// Nodes and variables stay Float32.
func MixedPrecision() Option { return func(o *options) { o.mixed = true } }

// TF32Products lets a GPU of compute capability 8.0 or later round the Float32 operands
// of matrix products to 11 significant bits, for its tensor cores. Sums stay Float32.
func TF32Products() Option { return func(o *options) { o.tf32.Products = true } }

// TF32Convolutions is TF32Products for convolutions, where it is PyTorch's default.
func TF32Convolutions() Option { return func(o *options) { o.tf32.Convolutions = true } }

// NewFunc returns the Func that runs, on dev, the graph that build makes from
// nodes for the inputs. build may run again at any time, though never twice at
// once, so it must have no side effects.
func NewFunc(dev Device, build func(g *Graph, in []*Node) []*Node, opts ...Option) *Func {
	f := &Func{device: dev, build: build}
	f.options.set(opts)
	switch err := mem.CheckDevice(dev); {
	case err != nil:
		f.err = fmt.Errorf("graph.NewFunc: %w", err)
	case build == nil:
		f.err = errors.New("graph.NewFunc: the build callback is nil")
	case !reflect.ValueOf(f.options.machineOptions).IsZero():
		f.err = errors.New("graph.NewFunc: Watch, WatchNaN, WatchInf and BindDualValues are options of a Machine; to see a value in a Func, use ops.Tap")
	default:
		f.executor = backend.Of(dev).NewExecutor()
	}
	return f
}

// Eval builds, compiles and runs a graph once.
func Eval(dev Device, build func(g *Graph, in []*Node) []*Node, in ...*storage.Tensor) ([]*storage.Tensor, error) {
	return NewFunc(dev, build).Call(in...)
}

// Call runs the computation, and is done with the inputs when it returns. The
// results are new contiguous tensors on the Func's device.
//
// A fault in the data, such as a label out of range, fails the call and commits
// no assignment. A GPU may find it after Call has returned: reading a result then
// returns the error, and if the Func assigns, so does its next call or Synchronize.
func (f *Func) Call(in ...*storage.Tensor) ([]*storage.Tensor, error) {
	p, err := f.program(in)
	if err != nil {
		return nil, err
	}
	out := p.newResults()
	if err := f.run(p, out, in); err != nil {
		return nil, err
	}
	return out, nil
}

// CallInto is Call with the results written to out, whose tensors must have their
// shapes and types. An output may be one of the inputs, to update it in place.
// Once warm, it allocates nothing.
func (f *Func) CallInto(out []*storage.Tensor, in ...*storage.Tensor) error {
	p, err := f.program(in)
	if err != nil {
		return err
	}
	if len(out) != len(p.outputs) {
		return fmt.Errorf("graph: the Func has %d results, but CallInto got %d tensors for them", len(p.outputs), len(out))
	}
	for i, t := range out {
		switch want := &p.outputs[i]; {
		case isNil(t):
			return fmt.Errorf("graph: the tensor for result %d is nil", i)
		case !isLike(viewOf(t), want):
			return fmt.Errorf("graph: result %d is %v%v, but its tensor is %v%v", i, want.Type, want.Layout.Shape, t.DataType(), t.Shape())
		case viewOf(t).Layout.Repeats():
			return fmt.Errorf("graph: the tensor for result %d is a broadcast view, whose elements share memory", i)
		}
	}
	return f.run(p, out, in)
}

// program is a Func compiled for one set of inputs. The slots of its plan are
// those of sources, followed by the outputs.
type program struct {
	backend.Program
	plan            *plan.Plan
	inputs, outputs []mem.View     // without blocks
	sources         []any          // an input's index, a *variableUse, a bridge.Literal, a bridge.Feed or a *hostCall
	buffers         []*plan.Buffer // by slot; nil for a tensor that no kernel touches
	variables       []*variableUse // in locking order
	taps            []tap          // their slots follow the outputs'
	usesHost        bool
}

// tap is a result that goes to a callback.
type tap struct {
	view mem.View
	show func(*storage.Tensor)
}

func (p *program) newResults() []*storage.Tensor {
	out := make([]*storage.Tensor, len(p.outputs))
	for i, o := range p.outputs {
		out[i] = newLike(&o)
	}
	return out
}

func isLike(a, b *mem.View) bool {
	return a.Type == b.Type && slices.Equal(a.Layout.Shape, b.Layout.Shape)
}

func (p *program) suits(in []*storage.Tensor) bool {
	if len(in) != len(p.inputs) {
		return false
	}
	for i, t := range in {
		if !isLike(viewOf(t), &p.inputs[i]) {
			return false
		}
	}
	return !slices.ContainsFunc(p.variables, func(v *variableUse) bool { return v.frozen != v.Frozen() })
}

func (f *Func) program(in []*storage.Tensor) (*program, error) {
	if f == nil || f.executor == nil && f.err == nil {
		return nil, errors.New("graph: the Func is nil; make one with NewFunc")
	}
	if f.err != nil {
		return nil, f.err
	}
	if i := slices.IndexFunc(in, isNil); i >= 0 {
		return nil, fmt.Errorf("graph: input %d is nil", i)
	}
	if p := f.cached(in); p != nil {
		return p, nil
	}
	f.building.Lock()
	defer f.building.Unlock()
	if p := f.cached(in); p != nil {
		return p, nil
	}
	p, err := f.compile(in)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.programs = slices.Insert(f.programs[:min(len(f.programs), cacheSize-1)], 0, p)
	return p, nil
}

func (f *Func) cached(in []*storage.Tensor) *program {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, p := range f.programs {
		if p.suits(in) {
			copy(f.programs[1:], f.programs[:i])
			f.programs[0] = p
			return p
		}
	}
	return nil
}

// trace calls the build callback. The caller holds f.building.
func (f *Func) trace(in []*storage.Tensor) (g *Graph, results []*Node, err error) {
	g = newGraph(backend.Of(f.device).Target(), nil)
	g.training, g.builder.Mixed = f.options.training, f.options.mixed
	err = g.build(func() {
		leaves := make([]*Node, len(in))
		for i, t := range in {
			leaves[i] = g.leaf("input", i, t)
		}
		results = f.build(g, leaves)
		g.check("the results of build", results...)
	})
	return g, results, err
}

func (f *Func) compile(in []*storage.Tensor) (*program, error) {
	g, results, err := f.trace(in)
	if err != nil {
		return nil, err
	}
	p := new(program)
	for _, t := range in {
		p.inputs = append(p.inputs, mem.View{Type: viewOf(t).Type, Layout: viewOf(t).Layout})
	}
	p.sources = g.builder.Sources
	var outputs, assignments []plan.Binding
	for i, n := range results {
		outputs = append(outputs, plan.Binding{Slot: len(p.sources) + i, Value: n.value})
		p.outputs = append(p.outputs, blank(n))
	}
	for _, n := range g.taps {
		outputs = append(outputs, plan.Binding{Slot: len(p.sources) + len(outputs), Value: n.value})
		p.taps = append(p.taps, tap{blank(n), n.op.Tap})
	}
	p.variables = slices.SortedFunc(maps.Values(g.variables), func(a, b *variableUse) int { return cmp.Compare(a.id, b.id) })
	for _, v := range p.variables {
		if v.assigned {
			assignments = append(assignments, plan.Binding{Slot: v.slot, Value: v.latest.value})
		}
		v.latest = nil // lets go of the graph
	}
	p.buffers = make([]*plan.Buffer, len(p.sources)+len(outputs))
	p.plan = plan.Build(g.builder.Target, outputs, assignments)
	if p.Program, err = f.compilePlan(p, p.plan, len(p.buffers)); err != nil {
		return nil, err
	}
	return p, f.compileHostCalls(p, g.builder.Target)
}

// compilePlan also notes in p which of the first slots the plan uses.
func (f *Func) compilePlan(p *program, kernels *plan.Plan, slots int) (backend.Program, error) {
	kernels.TF32 = f.options.tf32
	for i, b := range kernels.Buffers {
		if b.Slot != plan.Arena && b.Slot < slots {
			p.buffers[b.Slot] = &kernels.Buffers[i]
		}
	}
	compiled, err := f.executor.Compile(context.Background(), kernels)
	if err != nil {
		return nil, fmt.Errorf("graph: compiling for %v: %w", f.device, err)
	}
	return compiled, nil
}

func newLike(v *mem.View) *storage.Tensor {
	return bridge.TensorOf(mem.NewView(v.Type, v.Layout.Shape))
}

func blank(n *Node) mem.View {
	v := mem.NewView(n.value.Type, n.value.Shape)
	v.Block = nil
	return v
}
