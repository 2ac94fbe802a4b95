package exec

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// loop is a lower.Loop, bound to a device. The host queues each of its steps. A brief one is captured
// like that, in a graph of its own. Of another the host reads the count or each test, and so waits for the device.
type loop struct {
	*lower.Loop
	test, body *program
	slots      []mem.Ref
	read       []byte // what the host last took from the device
	count      int    // of the steps in the present call
	decider    *loop  // an earlier branch on the same Bool, which spares this one a wait for the device
}

func (p *program) newLoop(from *lower.Loop, kernels map[*lower.Step]*entry) *loop {
	l := &loop{Loop: from, slots: make([]mem.Ref, len(from.Windows)), read: make([]byte, unsafe.Sizeof(deviceFaults{}))}
	for _, s := range p.steps {
		if from.Condition != nil && s.loop != nil && s.loop.Condition != nil && s.loop.Condition.ID == from.Condition.ID {
			l.decider = s.loop
		}
	}
	if from.Test != nil {
		l.test = p.newInner(from.Test, kernels)
	}
	l.body = p.newInner(from.Body, kernels)
	return l
}

// newInner returns the program of a loop's part, whose graphs p keeps.
func (p *program) newInner(s *lower.Sequence, kernels map[*lower.Step]*entry) *program {
	inner := &program{executor: p.executor, resources: new(resources), buffers: s.Buffers, directRuns: 1, inLoop: true}
	inner.setSteps(s, kernels)
	p.ofParts = append(append(p.ofParts, inner.resources), inner.ofParts...)
	return inner
}

// setCount takes the addresses of the operands, as queue does.
func (l *loop) setCount(g *GPU, stream driver.Stream, at []uint64) error {
	switch {
	case l.Count == plan.None:
		l.count = l.Steps
	case l.decider == nil:
		if err := g.Download(stream, l.read[:8], at[len(l.Windows)]); err != nil {
			return err
		}
		l.count = int(binary.LittleEndian.Uint64(l.read))
	case l.decider.Condition.Negated == l.Condition.Negated:
		l.count = l.decider.count
	default:
		l.count = 1 - l.decider.count
	}
	return nil
}

// queue takes the addresses of the operands. The caller holds gpu.queue.
func (l *loop) queue(g *GPU, stream driver.Stream, at []uint64) error {
	if err := l.setCount(g, stream, at); err != nil {
		return err
	}
	// The body of a loop that the host follows may have graphs of its own, if its buffers stay where they are.
	replays := l.Cancelled != 0 && !slices.ContainsFunc(l.Strides, func(stride int) bool { return stride != 0 && l.Steps > 1 })
	run := func(p *program) error {
		if p.bind(l.slots); replays {
			return p.submit(nil)
		}
		return p.queueSteps(stream)
	}
	for step := range l.count {
		for slot := range l.slots {
			l.slots[slot].Device = at[slot] + uint64(l.Row(step, l.count)*l.Strides[slot])
		}
		if l.Cancelled != 0 && g.calling.Err() != nil {
			return l.cancel(g, at)
		}
		if l.test != nil {
			if err := run(l.test); err != nil {
				return err
			}
			if goesOn, err := l.goesOn(g, step, at[len(l.Windows)-1]); err != nil || !goesOn {
				return err
			}
		}
		if err := run(l.body); err != nil {
			return err
		}
	}
	return nil
}

// goesOn reads a test. Every few steps it also looks for a fault, after which a test may never turn false.
func (l *loop) goesOn(g *GPU, step int, test uint64) (bool, error) {
	const faultPeriod = 16
	if err := g.Download(g.stream, l.read[:1], test); err != nil || l.read[0] == 0 {
		return false, err
	}
	if step%faultPeriod != faultPeriod-1 {
		return true, nil
	}
	faults, err := l.faults(g)
	return faults.code == 0, err
}

func (l *loop) faults(g *GPU) (*deviceFaults, error) {
	return (*deviceFaults)(unsafe.Pointer(&l.read[0])), g.Download(g.stream, l.read, g.verdicts.faults)
}

// cancel records a fault on the device, unless there is one. So the rest of the call runs, commits nothing and reports it.
func (l *loop) cancel(g *GPU, at []uint64) error {
	for slot, w := range l.Windows {
		if w.Written && w.Step > 0 { // the rows may be taken for indices
			if err := g.Zero(g.stream, at[slot], l.Steps*l.Strides[slot]); err != nil {
				return err
			}
		}
	}
	faults, err := l.faults(g)
	if g.cancelled = true; err != nil || faults.code != 0 {
		return err
	}
	if faults.code, faults.value = uint32(l.Cancelled), 0; errors.Is(g.calling.Err(), context.DeadlineExceeded) {
		faults.value = 1
	}
	return errors.Join(g.Upload(g.stream, g.verdicts.faults, l.read), g.Synchronize(g.stream))
}
