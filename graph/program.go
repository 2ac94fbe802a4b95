package graph

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"golang.org/x/sync/semaphore"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// program is a Func compiled for one set of inputs. The slots of its plan are
// those of sources, followed by the outputs. It keeps no node of its graph.
type program struct {
	backend.Program
	plan            *plan.Plan
	inputs, outputs []mem.View     // without blocks
	sources         []any          // an input's index, a *variableUse, a bridge.Literal, a bridge.Feed, a drawFeed or a *hostCall
	buffers         []*plan.Buffer // by slot; nil for a tensor that no kernel touches
	variables       []*variableUse // in locking order
	taps            []tap          // their slots follow the outputs'
	postmortem      *postmortem    // nil without taps and a watch
	usesHost        bool
	group           *collective.Group   // the ranks that run it together, if any
	places          *semaphore.Weighted // of which a run takes one, if any
	bytes           int                 // about how many only it keeps alive
	assumptions     assumptions
}

// tap is a result that goes to a callback.
type tap struct {
	view mem.View
	show func(*storage.Tensor)
}

func (p *program) newResults() []*storage.Tensor {
	out := make([]*storage.Tensor, len(p.outputs))
	for i := range p.outputs {
		out[i] = newResult(&p.outputs[i])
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
	return p.assumptions.hold() && !slices.ContainsFunc(p.variables, func(v *variableUse) bool { return v.frozen != v.Frozen() })
}

// trace calls the build callback, in its turn.
func (f *Func) trace(ctx context.Context, in []*storage.Tensor) (g *Graph, results []*Node, err error) {
	if err := f.building.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer f.building.Release(1)
	g = newGraph(backend.Of(f.device).Target(), nil)
	g.ctx, g.training, g.builder.Mixed = ctx, f.options.training, f.options.mixed
	g.watch = newWatch(&f.options)
	err = g.build(func() {
		leaves := make([]*Node, len(in))
		for i, t := range in {
			leaves[i] = g.leaf("input", i, t)
		}
		results = f.build(g, leaves)
		g.check("the results of build", results...)
	})
	return g, results, cmp.Or(err, ctx.Err())
}

func (f *Func) compile(ctx context.Context, in []*storage.Tensor) (*program, error) {
	lastOld := variableIDs.Load()
	g, results, err := f.trace(ctx, in)
	if err != nil {
		return nil, err
	}
	p := &program{sources: slices.Clone(g.builder.Sources)}
	p.assumptions = append(g.assumptions, bridge.Assumption{Holds: p.hasItsVariables})
	for _, t := range in {
		p.inputs = append(p.inputs, mem.View{Type: viewOf(t).Type, Layout: viewOf(t).Layout})
	}
	var outputs, assignments []plan.Binding
	for i, n := range results {
		outputs = append(outputs, plan.Binding{Slot: len(p.sources) + i, Value: n.value})
		p.outputs = append(p.outputs, blank(n.value))
	}
	p.variables = slices.SortedFunc(maps.Values(g.variables), func(a, b *variableUse) int { return cmp.Compare(a.id, b.id) })
	for _, v := range f.addTaps(p, g, results) {
		outputs = append(outputs, plan.Binding{Slot: len(p.sources) + len(outputs), Value: v})
	}
	for _, v := range p.variables {
		if v.assigned {
			assignments = append(assignments, plan.Binding{Slot: v.slot, Value: v.latest.value})
		}
		v.latest = nil // lets go of the graph
	}
	p.buffers = make([]*plan.Buffer, len(p.sources)+len(outputs))
	p.plan = plan.Build(g.builder.Target, outputs, assignments)
	if p.group, _, _ = collective.Joint(p.plan); p.group != nil { // the device reports the error
		f.joint.Store(true)
	}
	if p.Program, err = f.compilePlan(ctx, p, p.plan, len(p.buffers)); err != nil {
		return nil, err
	}
	if err := f.compileHostCalls(ctx, p, g.builder.Target); err != nil {
		return nil, err
	}
	for slot := range p.sources {
		if p.buffers[slot] == nil {
			p.sources[slot] = nil
		}
	}
	p.places = placesFor(p)
	p.bytes += p.ownBytes(lastOld)
	return p, nil
}

// addTaps returns the values of the taps that it gives p. The last is the verdict of a watch, if there is one.
func (f *Func) addTaps(p *program, g *Graph, results []*Node) []*ir.Value {
	if g.taps == nil && g.watch == nil {
		return nil
	}
	const valueBytes = 200
	m := &postmortem{device: backend.Of(f.device), tf32: f.options.tf32}
	p.postmortem, p.bytes = m, p.bytes+valueBytes*int(g.root.NextID())
	for _, n := range g.taps {
		m.taps, p.taps = append(m.taps, n.value), append(p.taps, tap{blank(n.value), n.op.Tap})
	}
	if g.watch == nil {
		return m.taps
	}
	roots := slices.Concat(results, g.taps)
	for _, v := range p.variables {
		if v.assigned {
			roots = append(roots, v.latest)
		}
	}
	m.verdicts = g.watch.verdicts(g, roots)
	verdict := m.verdicts[len(m.verdicts)-1]
	p.taps = append(p.taps, tap{blank(verdict), func(*storage.Tensor) {}})
	return append(slices.Clip(m.taps), verdict)
}

// compilePlan also notes in p which of the first slots the plan uses, and its size.
func (f *Func) compilePlan(ctx context.Context, p *program, kernels *plan.Plan, slots int) (backend.Program, error) {
	kernels.TF32 = f.options.tf32
	for i, b := range kernels.Buffers {
		if b.Slot != plan.Arena && b.Slot < slots {
			p.buffers[b.Slot] = &kernels.Buffers[i]
		}
	}
	compiled, err := f.executor.Compile(ctx, kernels)
	if err != nil {
		return nil, fmt.Errorf("graph: compiling for %v: %w", f.device, err)
	}
	p.bytes += kernels.Bytes() + compiled.Bytes()
	return compiled, nil
}

// ownBytes estimates what p keeps beside its plans. A variable that is
// newer than lastOld was most likely made by the build callback, for p alone.
func (p *program) ownBytes(lastOld uint64) int {
	const entryBytes, slotBytes, viewBytes, tensorBytes = 160, 64, 128, 320
	bytes := int(unsafe.Sizeof(*p)) + entryBytes + len(p.buffers)*slotBytes + (len(p.inputs)+len(p.outputs)+len(p.taps))*viewBytes
	for _, source := range p.sources {
		if literal, ok := source.(bridge.Literal); ok {
			bytes += tensorBytes + literal.Block.Status().Size
		}
	}
	for _, v := range p.variables {
		if v.id > lastOld {
			bytes += tensorBytes + viewOf(v.tensor).Block.Status().Size
		}
	}
	return bytes
}

func newLike(v *mem.View) *storage.Tensor {
	return bridge.TensorOf(mem.NewView(v.Type, v.Layout.Shape))
}

// newResult is newLike for a tensor that nobody sees unless its call succeeds.
func newResult(v *mem.View) *storage.Tensor {
	return bridge.TensorOf(mem.NewResult(v.Type, v.Layout.Shape))
}

func blank(v *ir.Value) mem.View {
	return mem.View{Type: v.Type, Layout: layout.Contiguous(slices.Clone(v.Shape))}
}
