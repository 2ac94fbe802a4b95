// Package lower turns a plan into the steps that a GPU runs: launches of kernels, whose
// source it writes, and calls of NVIDIA's libraries.
package lower

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// routines has the builder of each ir.Routine, by name. The file of each adds its
// own, which calls any of the builder's scratch, launch and multiply.
var routines = map[string]func(b *builder, k *plan.Kernel) error{}

// VerdictRing is how many calls with checks may be in flight.
const VerdictRing = 256

// Target describes every GPU. Arithmetic is cheap there, and memory traffic is not.
var Target = ir.Target{
	HalfProducts: true, RecomputeCost: 80, PairsSums: true, ChannelsLast: true, FiltersLast: true,
	Quantized: ir.QuantizedTarget{MaxRows: 16, Multiple: 16, Half: true},
}

// Libraries prepares the calls that one program makes to NVIDIA's libraries.
type Libraries interface {
	// Host is for Go code, which no graph may capture.
	Host(h *Host) driver.Operation
	// Product returns driver.ErrDeclined only for an epilogue.
	Product(g driver.Gemm) (driver.Operation, error)
	// Convolution returns driver.ErrDeclined if cuDNN is missing, or is not the way to compute it.
	Convolution(c driver.Conv) (driver.WithWorkspace, error)
	// Collective is for a plan with totals. It runs beside the steps after it, until the next Await.
	Collective(r collective.Request) driver.Operation
	Await() driver.Operation
}

// Program is a plan, lowered.
type Program struct {
	*Sequence
	Arena   int        // bytes
	Faults  []ir.Fault // as in codegen.Generator
	Commits bool
}

// Sequence is steps that run in order.
type Sequence struct {
	Steps   []*Step
	Buffers []plan.Buffer // the plan's, with their places, and then scratch memory
}

// Step is one launch of a kernel, or one call of a library.
type Step struct {
	Operands []Operand
	Shares   []Share

	Source codegen.Source
	// Siblings, unless nil, returns sources that are worth compiling if this one has to be.
	Siblings func() []codegen.Source
	// These are as in a codegen.Kernel.
	Numbers         []uint64
	Blocks, Threads int
	Cluster         int
	SharedBytes     int
	TakesTable      bool
	StartsLate      bool
	Cooperates      bool

	// Library queues the step instead, if it is not one of Reef's kernels.
	Library driver.Operation
	// Branch, unless zero, says that the Library may run beside the so many steps before it.
	Branch int
	// Communicates marks a call of NCCL, or the wait for those.
	Communicates bool
	// Loop, unless nil, is what the step does instead of either.
	Loop *Loop
}

// Operand is a place in a buffer, which may also be codegen.Faults or codegen.Verdicts.
type Operand struct{ Buffer, Offset int }

// builder makes a Program. Only its libraries need a device.
type builder struct {
	codegen.Generator
	libraries Libraries
	tf32      plan.TF32
	group     *collective.Group // if ranks run the plan together
	options   Options
	steps     []*Step
	arena     int // bytes, with the scratch memory that follows the plan's own

	label      string // of the current launch
	scratchEnd int
	commits    bool

	written map[string]written // by the key of a pattern
	pattern schedule.Pattern
}

// Options says what to build for.
type Options struct {
	Arch, Multiprocessors int
	Libraries             Libraries
	// CooperativeBytes is as in driver.Properties.
	CooperativeBytes int
	// NoTiles keeps out tiles.cu.
	NoTiles bool
	// Afresh writes each kernel, also one that repeats. Tests compare the steps.
	Afresh bool
	// General asks for kernels that serve other shapes too.
	General bool
	// Sibling asks for the steps of schedule.Sibling, if there are any.
	Sibling bool
	// Has, unless nil, reports whether a source needs no compiling. Bundles have only the exact form, so a general
	// program launches their tasks one by one. It keeps those of assignments that it has, since variables keep their shapes.
	Has func(codegen.Source) bool
}

// Build returns the steps of a plan, which it leaves as it is.
func Build(p *plan.Plan, o Options) (*Program, error) {
	group, _, err := collective.Joint(p)
	if err != nil {
		return nil, err
	}
	b := newBuilder(o, p, group)
	arrange := schedule.New
	if o.Sibling {
		arrange = schedule.Sibling
	}
	s := arrange(p, b.device())
	if s == nil {
		return &Program{Sequence: new(Sequence)}, nil
	}
	sequence, err := b.lower(p, s, 0)
	if err != nil {
		return nil, err
	}
	return &Program{sequence, b.arena, b.Faults, b.commits}, nil
}

func newBuilder(o Options, p *plan.Plan, group *collective.Group) *builder {
	b := &builder{options: o, libraries: o.Libraries, written: map[string]written{}, tf32: p.TF32, group: group}
	b.Generator = codegen.Generator{
		Buffers: p.Buffers, Multiprocessors: o.Multiprocessors, HasTensorCores: o.Arch >= tensorCoreArch, General: o.General, InLoop: p.IsBody, Scratch: b.scratch,
	}
	return b
}

// device allows clusters on Hopper alone, for which the tiles are sized.
func (b *builder) device() schedule.Device {
	return schedule.Device{HasEpilogue: b.hasEpilogue, HasClusters: b.options.Arch == warpgroupArch && !b.options.NoTiles}
}

// lower uses the arena from start on.
func (b *builder) lower(p *plan.Plan, s *schedule.Schedule, start int) (*Sequence, error) {
	for i := range s.Buffers {
		s.Buffers[i].Offset += start
	}
	b.Buffers, b.arena = s.Buffers, start+s.Arena
	for _, l := range s.Launches {
		first := len(b.steps)
		b.scratchEnd = start + s.Arena
		if l.Awaits {
			b.await()
		}
		if err := b.add(l.Tasks); err != nil {
			return nil, err
		}
		shares := sharesOf(p, l.Tasks)
		for _, added := range b.steps[first:] {
			added.Shares = shares
		}
	}
	return &Sequence{b.steps, b.Buffers}, nil
}

func (b *builder) addWhole(t *schedule.Task) error {
	k := t.Kernel
	if l, ok := k.Group.(*plan.Loop); ok {
		return b.addLoop(l)
	}
	b.label = k.Value.Routine.Name()
	routine := routines[b.label]
	if routine == nil {
		return fmt.Errorf("the GPU has no routine %q", b.label)
	}
	return b.aligned(k, routine)
}

// scratch returns a new buffer with arbitrary contents, which lasts until the plan's next kernel.
func (b *builder) scratch(t dtype.Type, n int) int {
	buffer := plan.Buffer{Type: t, Len: n, Slot: plan.Arena, Offset: b.scratchEnd}
	b.scratchEnd += (buffer.Bytes() + 255) &^ 255
	b.arena = max(b.arena, b.scratchEnd)
	b.Buffers = append(b.Buffers, buffer)
	return len(b.Buffers) - 1
}

func (b *builder) workspace(op driver.WithWorkspace) Operand {
	return Operand{Buffer: b.scratch(dtype.Uint8, max(op.WorkspaceBytes(), 1))}
}

// launch adds a step that runs a kernel.
func (b *builder) launch(k codegen.Kernel) {
	s := &Step{
		Operands: make([]Operand, len(k.Params)), Source: k.Source(b.label),
		Numbers: k.Numbers, Blocks: k.Blocks, Threads: k.Threads, Cluster: k.Cluster, SharedBytes: k.SharedBytes,
		TakesTable: k.TakesTable(), StartsLate: k.StartsLate, Cooperates: k.Cooperates,
	}
	for i, p := range k.Params {
		s.Operands[i] = Operand{p.Buffer, p.Offset}
	}
	if sibling, label := k.Sibling, b.label; sibling != nil && b.General {
		s.Siblings = func() []codegen.Source { return []codegen.Source{sibling().Source(label)} }
	}
	b.steps = append(b.steps, s)
}

// addSiblings makes all that build would launch the siblings of a step.
func (b *builder) addSiblings(step *Step, build func(b *builder)) {
	if !b.General {
		return
	}
	generator, label := codegen.Generator{Buffers: slices.Clip(b.Buffers), General: true}, b.label
	step.Siblings = func() (sources []codegen.Source) {
		spare := &builder{Generator: generator, label: label}
		build(spare)
		for _, s := range spare.steps {
			sources = append(sources, s.Source)
		}
		return sources
	}
}

// call adds a step that runs a library's operation.
func (b *builder) call(op driver.Operation, operands ...Operand) {
	b.steps = append(b.steps, &Step{Library: op, Operands: operands})
}

func (b *builder) operand(a plan.Access) Operand {
	return Operand{a.Buffer, a.Layout.Offset * b.Buffers[a.Buffer].Type.Size()}
}

func (b *builder) pointers(buffers ...int) []codegen.Param {
	params := make([]codegen.Param, len(buffers))
	for i, buffer := range buffers {
		params[i] = b.Pointer(buffer)
	}
	return params
}
