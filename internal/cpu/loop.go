package cpu

import (
	"context"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
)

// loopStep runs the steps of its plans on the frame of the plan around them.
type loopStep struct {
	*plan.Loop
	outer      *plan.Plan
	test, body *program
}

func (e *executor) newLoop(ctx context.Context, p *plan.Plan, l *plan.Loop) (_ step, err error) {
	s := &loopStep{Loop: l, outer: p}
	if l.Test != nil {
		if s.test, err = e.compile(ctx, l.Test, nil); err != nil {
			return nil, err
		}
	}
	s.body, err = e.compile(ctx, l.Body, nil)
	return s, err
}

// place groups the kernels of a plan and of its loops, and places their buffers in
// one arena from start on. Those of a loop follow those of the plan around it.
func place(p *plan.Plan, start int) {
	formBands(p)
	joinSoftmaxes(p)
	joinMaps(p)
	joinConvs(p)
	own := plan.Place(p.Buffers, p.Kernels)
	for i := range p.Buffers {
		p.Buffers[i].Offset += start
	}
	p.Arena = own
	for _, k := range p.Kernels {
		if l, ok := k.Group.(*plan.Loop); ok {
			for _, inner := range l.Plans() {
				place(inner, start+own)
				p.Arena = max(p.Arena, own+inner.Arena)
			}
		}
	}
}

func (s *loopStep) tableBytes() int {
	bytes := s.body.Bytes() + s.Body.Bytes() + cap(s.Windows)*int(unsafe.Sizeof(plan.Window{}))
	if s.test != nil {
		bytes += s.test.Bytes() + s.Test.Bytes()
	}
	return bytes
}

func (s *loopStep) run(f *frame) {
	count, outer := s.Steps, f.buffers
	if s.Count != plan.None {
		count = int(*(*int64)(outer[s.Count]))
	}
	if f.depth == len(f.inner) {
		f.inner = append(f.inner, nil)
	}
	f.depth++
	for step := range count {
		if s.test != nil && (!s.runPlan(f, s.test, outer, step) || !*(*bool)(outer[s.Windows[len(s.Windows)-1].Buffer])) {
			break
		}
		if !s.runPlan(f, s.body, outer, s.Row(step, count)) {
			break
		}
	}
	f.depth--
	clear(f.inner[f.depth][:cap(f.inner[f.depth])])
	f.buffers = outer
}

// runPlan reports whether the call goes on.
func (s *loopStep) runPlan(f *frame, p *program, outer []unsafe.Pointer, row int) bool {
	buffers, arena := f.inner[f.depth-1][:0], f.arena.Memory(1)
	for _, b := range p.plan.Buffers {
		if b.Slot == plan.Arena {
			buffers = append(buffers, unsafe.Add(arena, b.Offset))
		} else {
			w := &s.Windows[b.Slot]
			buffers = append(buffers, unsafe.Add(outer[w.Buffer], row*w.Step*b.Type.Size()))
		}
	}
	f.buffers, f.inner[f.depth-1] = buffers, buffers
	for _, step := range p.steps {
		if step.run(f); f.fault.Load() != nil || f.scratch.Stopped() {
			return false
		}
	}
	return !f.scratch.Stopped()
}

// loopWork estimates the time of a loop. One that may end early counts as if it did not, up to a point.
func loopWork(l *plan.Loop) (total float64) {
	const kernelWork, likelySteps = 256, 1 << 10
	for _, k := range l.Body.Kernels {
		total += kernelWork + work(k)
	}
	if l.IsStatic() {
		return total * float64(l.Steps)
	}
	return total * float64(min(l.Steps, likelySteps))
}
