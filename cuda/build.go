package cuda

import (
	"fmt"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

// routines has the builder of each ir.Routine, by name. The file of each adds its
// own, which calls any of the builder's scratch, each, launch and multiply.
var routines = map[string]func(b *builder, k *plan.Kernel) error{}

// builder turns a plan into steps and the source of their kernels. Only its libraries need a device.
type builder struct {
	codegen.Generator
	libraries libraries
	tf32      plan.TF32
	module    codegen.Module
	steps     []*step
	arena     int // bytes, with the scratch memory that follows the plan's own

	label      string // of the current launch
	scratchEnd int
	commits    bool
	joint      *joint
}

// step is one launch of a kernel, or one call of a library.
type step struct {
	operands  []operand
	addresses []uint64 // of the operands, in the latest run
	shares    []share

	entry  string // the kernel's name in the module
	launch driver.Launch
	node   driver.Node // in the program's graph

	// library queues the step instead, if it is not a kernel of the module.
	library driver.Operation
	// communicates marks a call of NCCL.
	communicates bool
}

// operand is a place in a buffer, which may also be codegen.Faults or codegen.Verdicts.
type operand struct{ buffer, offset int }

func build(p *plan.Plan, multiprocessors int, l libraries) (*builder, error) {
	joint, err := jointOf(p)
	if err != nil {
		return nil, err
	}
	b := &builder{libraries: l, tf32: p.TF32, joint: joint}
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
			added.shares = shares
		}
	}
	return b, nil
}

func (b *builder) add(tasks []*schedule.Task) error {
	var kernels []codegen.Kernel
	for _, t := range tasks {
		switch k := t.Kernel; {
		case t.Rows != nil:
			b.label, kernels = "rows", append(kernels, b.Rows(t.Rows))
		case k == nil:
			if b.joint != nil {
				b.shareFaults()
			}
			publish := fmt.Sprintf("publish<%d>", verdictRing)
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
	s := &step{
		entry: b.module.Add(b.label, k), addresses: make([]uint64, len(k.Params)),
		launch: driver.Launch{Blocks: k.Blocks, Threads: k.Threads},
	}
	for i, p := range k.Params {
		s.operands = append(s.operands, operand{p.Buffer, p.Offset})
		s.launch.Args = append(s.launch.Args, unsafe.Pointer(&s.addresses[i]))
	}
	if k.TakesTable() {
		s.launch.Args, s.launch.TakesStructs = s.launch.Args[:1], true
	}
	b.steps = append(b.steps, s)
}

// call adds a step that runs a library's operation.
func (b *builder) call(op driver.Operation, operands ...operand) {
	b.steps = append(b.steps, &step{library: op, operands: operands, addresses: make([]uint64, len(operands))})
}

func (b *builder) operand(a plan.Access) operand {
	return operand{a.Buffer, a.Layout.Offset * b.Buffers[a.Buffer].Type.Size()}
}

// each adds a step that calls function(i, buffers...) for each index i below n.
func (b *builder) each(header, function string, n int, buffers ...int) {
	params := make([]codegen.Param, len(buffers))
	for i, buffer := range buffers {
		params[i] = b.Pointer(buffer)
	}
	b.launch(codegen.Each(header, function, n, params...))
}
