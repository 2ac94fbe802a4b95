package lower

import (
	"context"
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Loop is a step that queues others again and again. Its operands are the buffers of the plan's
// windows, that of its count, and a place in the arena. Its parts have their buffers there, so it moves when that does.
type Loop struct {
	*plan.Loop
	Test, Body *Sequence
	Strides    []int // of the windows, in bytes
	// Cancelled is zero if the loop can be queued without a look at the device, and is short. Otherwise it is
	// the code of the fault by which the host ends the loop, with the value 1 if a deadline has passed.
	Cancelled int
}

// Unused is the Buffer of an operand that a loop does not need.
const Unused = codegen.Verdicts - 1

// All returns the steps that launch a kernel or call a library, those of loops included.
func (s *Sequence) All() (all []*Step) {
	for _, step := range s.Steps {
		if step.Loop == nil {
			all = append(all, step)
			continue
		}
		if step.Loop.Test != nil {
			all = append(all, step.Loop.Test.All()...)
		}
		all = append(all, step.Loop.Body.All()...)
	}
	return all
}

func (b *builder) addLoop(l *plan.Loop) (err error) {
	out := &Loop{Loop: l}
	if !schedule.IsBrief(l) {
		b.Faults = append(b.Faults, func(late int64) error {
			if late != 0 {
				return context.DeadlineExceeded
			}
			return context.Canceled
		})
		out.Cancelled = len(b.Faults)
	}
	if b.addCells(l) {
		return nil
	}
	step := &Step{Loop: out}
	for _, w := range l.Windows {
		buffer, stride := Unused, 0
		if w.Buffer != plan.None {
			buffer, stride = w.Buffer, w.Step*b.Buffers[w.Buffer].Type.Size()
		}
		step.Operands, out.Strides = append(step.Operands, Operand{Buffer: buffer}), append(out.Strides, stride)
	}
	if l.Count != plan.None {
		step.Operands = append(step.Operands, Operand{Buffer: l.Count})
	}
	step.Operands = append(step.Operands, Operand{Buffer: b.scratch(dtype.Uint8, 1)})
	start := b.scratchEnd
	if l.Test != nil {
		if out.Test, err = b.inner(l.Test, out, start); err != nil {
			return err
		}
	}
	out.Body, err = b.inner(l.Body, out, start)
	b.steps = append(b.steps, step)
	return err
}

// inner lowers a plan of a loop, with its arena from start on.
func (b *builder) inner(p *plan.Plan, l *Loop, start int) (*Sequence, error) {
	moved := *p
	moved.Buffers, moved.TF32 = slices.Clone(p.Buffers), b.tf32
	for i, buffer := range moved.Buffers {
		if buffer.Slot == plan.Arena {
			continue
		}
		if moved.Buffers[i].Stride = b.Buffers[l.Windows[buffer.Slot].Buffer].Stride; l.Steps > 1 {
			moved.Buffers[i].Stride |= l.Strides[buffer.Slot]
		}
	}
	inner := newBuilder(b.options, &moved, nil)
	inner.Faults = b.Faults
	sequence, err := inner.lower(&moved, schedule.New(&moved, inner.device()), start)
	b.Faults, b.arena = inner.Faults, max(b.arena, inner.arena)
	return sequence, err
}

// aligned has a routine work on copies of those of its buffers that are not aligned for vector loads.
func (b *builder) aligned(k *plan.Kernel, routine func(*builder, *plan.Kernel) error) error {
	staged := *k
	staged.In = slices.Clone(k.In)
	for i, in := range k.In {
		if buffer := b.Buffers[in.Buffer]; !codegen.IsAligned(buffer) {
			staged.In[i].Buffer = b.scratch(buffer.Type, buffer.Len)
			b.copy(staged.In[i].Buffer, b.whole(in.Buffer))
		}
	}
	out := b.Buffers[k.Out.Buffer]
	if codegen.IsAligned(out) {
		return routine(b, &staged)
	}
	staged.Out.Buffer = b.scratch(out.Type, out.Len)
	err := routine(b, &staged)
	b.copy(k.Out.Buffer, b.whole(staged.Out.Buffer))
	return err
}

func (b *builder) whole(buffer int) plan.Access {
	return plan.Access{Buffer: buffer, Layout: layout.Contiguous([]int{b.Buffers[buffer].Len})}
}

// copy fills a buffer.
func (b *builder) copy(dst int, src plan.Access) {
	b.launch(b.Map(&plan.Kernel{
		Op: ir.Map, N: b.Buffers[dst].Len, Code: []plan.Instr{{Op: ir.Param, Type: b.Buffers[dst].Type, Access: src}},
		Stores: []plan.Store{{Access: b.whole(dst)}},
	}))
}
