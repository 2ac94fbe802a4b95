// Package lower turns a plan into the steps that a GPU runs: launches of kernels, whose
// source it writes, and calls of NVIDIA's libraries.
package lower

import (
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// routines has the builder of each ir.Routine, by name. The file of each adds its
// own, which calls any of the builder's scratch, each, launch and multiply.
var routines = map[string]func(b *builder, k *plan.Kernel) error{}

// VerdictRing is how many calls with checks may be in flight.
const VerdictRing = 256

// Target describes every GPU. Arithmetic is cheap there, and memory traffic is not.
var Target = ir.Target{HalfProducts: true, RecomputeCost: 80}

// Libraries prepares the calls that one program makes to NVIDIA's libraries.
type Libraries interface {
	// Product returns driver.ErrDeclined only for an epilogue.
	Product(g driver.Gemm) (driver.Operation, error)
	// Convolution returns driver.ErrDeclined if cuDNN is missing, or is not the way to compute it.
	Convolution(c driver.Conv) (driver.Convolution, error)
	// Collective is for a plan with totals.
	Collective(r collective.Request) driver.Operation
}

// Program is the steps of a plan, which run in order.
type Program struct {
	Steps   []*Step
	Buffers []plan.Buffer // the plan's, with their places, and then scratch memory
	Arena   int           // bytes
	Faults  []ir.Fault    // as in codegen.Generator
	Commits bool
	Module  codegen.Module
}

// Step is one launch of a kernel, or one call of a library.
type Step struct {
	Operands []Operand
	Shares   []Share

	Entry           string // the kernel's name in the module
	Blocks, Threads int
	TakesTable      bool // as a codegen.Kernel does

	// Library queues the step instead, if it is not a kernel of the module.
	Library driver.Operation
	// Communicates marks a call of NCCL.
	Communicates bool
}

// Operand is a place in a buffer, which may also be codegen.Faults or codegen.Verdicts.
type Operand struct{ Buffer, Offset int }

// builder makes a Program. Only its libraries need a device.
type builder struct {
	codegen.Generator
	libraries Libraries
	tf32      plan.TF32
	group     *collective.Group // if ranks run the plan together
	module    codegen.Module
	steps     []*Step
	arena     int // bytes, with the scratch memory that follows the plan's own

	label      string // of the current launch
	scratchEnd int
	commits    bool
}

// Build returns the steps of a plan, for a GPU with so many multiprocessors.
func Build(p *plan.Plan, multiprocessors int, l Libraries) (*Program, error) {
	group, _, err := collective.Joint(p)
	if err != nil {
		return nil, err
	}
	b := &builder{libraries: l, tf32: p.TF32, group: group}
	b.Generator = codegen.Generator{Buffers: p.Buffers, Multiprocessors: multiprocessors, Scratch: b.scratch}
	s := schedule.New(p, b.hasEpilogue)
	b.Buffers, b.arena = s.Buffers, s.Arena
	for _, l := range s.Launches {
		first := len(b.steps)
		b.scratchEnd = s.Arena
		if err := b.add(l.Tasks); err != nil {
			return nil, err
		}
		shares := sharesOf(p, l.Tasks)
		for _, added := range b.steps[first:] {
			added.Shares = shares
		}
	}
	return &Program{b.steps, b.Buffers, b.arena, b.Faults, b.commits, b.module}, nil
}

func (b *builder) add(tasks []*schedule.Task) error {
	var kernels []codegen.Kernel
	for _, t := range tasks {
		switch k := t.Kernel; {
		case t.Rows != nil:
			b.label, kernels = "rows", append(kernels, b.Rows(t.Rows))
		case k == nil:
			if b.group != nil {
				b.shareFaults()
			}
			publish := fmt.Sprintf("publish<%d>", VerdictRing)
			b.label, kernels = "publish", append(kernels, codegen.Call("fault.cu", publish, 1, 1, b.Pointer(codegen.Faults), b.Pointer(codegen.Verdicts)))
		case k.Op == ir.Map:
			b.label, kernels, b.commits = "map", append(kernels, b.Map(k)), b.commits || k.Commit
		case k.Op == ir.Reduce:
			b.label, kernels = k.Value.Reduction.Kind.String(), append(kernels, b.Reduce(k, len(tasks) == 1))
		default:
			return b.addWhole(t) // which is alone in its launch
		}
	}
	if len(kernels) > 1 {
		b.label = "bundle"
	}
	b.launch(codegen.Bundle(kernels))
	return nil
}

func (b *builder) addWhole(t *schedule.Task) error {
	k := t.Kernel
	if k.Op == ir.MatMul {
		return b.multiply(b.productOf(t))
	}
	b.label = k.Value.Routine.Name()
	routine := routines[b.label]
	if routine == nil {
		return fmt.Errorf("the GPU has no routine %q", b.label)
	}
	return routine(b, k)
}

// scratch returns a new buffer with arbitrary contents, which lasts until the plan's next kernel.
func (b *builder) scratch(t dtype.Type, n int) int {
	buffer := plan.Buffer{Type: t, Len: n, Slot: plan.Arena, Offset: b.scratchEnd}
	b.scratchEnd += (buffer.Bytes() + 255) &^ 255
	b.arena = max(b.arena, b.scratchEnd)
	b.Buffers = append(b.Buffers, buffer)
	return len(b.Buffers) - 1
}

// launch adds a step that runs a kernel.
func (b *builder) launch(k codegen.Kernel) {
	s := &Step{Entry: b.module.Add(b.label, k), Blocks: k.Blocks, Threads: k.Threads, TakesTable: k.TakesTable()}
	for _, p := range k.Params {
		s.Operands = append(s.Operands, Operand{p.Buffer, p.Offset})
	}
	b.steps = append(b.steps, s)
}

// call adds a step that runs a library's operation.
func (b *builder) call(op driver.Operation, operands ...Operand) {
	b.steps = append(b.steps, &Step{Library: op, Operands: operands})
}

func (b *builder) operand(a plan.Access) Operand {
	return Operand{a.Buffer, a.Layout.Offset * b.Buffers[a.Buffer].Type.Size()}
}

// each adds a step that calls function(i, buffers...) for each index i below n.
func (b *builder) each(header, function string, n int, buffers ...int) {
	params := make([]codegen.Param, len(buffers))
	for i, buffer := range buffers {
		params[i] = b.Pointer(buffer)
	}
	b.launch(codegen.Each(header, function, n, params...))
}
