package cpu

import (
	"context"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

type program struct {
	frames      *mem.Idle[frame]
	plan        *plan.Plan
	steps       []step
	undos       []undo
	firstCommit int // of the steps, or -1
	work        float64
}

func (e *executor) Compile(ctx context.Context, p *plan.Plan) (backend.Program, error) {
	total := 0.0
	for _, k := range p.Kernels {
		total += work(k)
	}
	if slices.ContainsFunc(p.Kernels, mayWait) {
		total = 0
	}
	readCheckedInputs(p)
	place(p, 0)
	out, err := e.compile(ctx, p, e.framesFor(p.Arena))
	if err != nil {
		return nil, err
	}
	out.work = total
	return joined(out)
}

func (e *executor) compile(ctx context.Context, p *plan.Plan, frames *mem.Idle[frame]) (_ *program, err error) {
	out := &program{frames: frames, plan: p, steps: make([]step, len(p.Kernels))}
	out.firstCommit = slices.IndexFunc(p.Kernels, func(k *plan.Kernel) bool { return k.Commit })
	for i, k := range p.Kernels {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if out.steps[i], err = e.newStep(ctx, p, k); err != nil {
			return nil, err
		}
	}
	out.undos = undosOf(p.Kernels, out.steps)
	return out, nil
}

func (e *executor) newStep(ctx context.Context, p *plan.Plan, k *plan.Kernel) (step, error) {
	switch g := k.Group.(type) {
	case *plan.Loop:
		return e.newLoop(ctx, p, g)
	case *bands:
		return e.newBands(ctx, p, g)
	case *convChain:
		return e.newConvChain(p, g), nil
	case *softmax:
		return g, nil
	case *finished:
		main, err := e.newStep(ctx, p, g.Main)
		return newFinished(p, g, main), err
	}
	switch k.Op {
	case ir.Map:
		if s := newShiftedCopy(p, k); s != nil {
			return s, nil
		}
		return newMap(p, k), nil
	case ir.Reduce:
		return newReduce(p, k), nil
	case ir.MatMul:
		return newMatMul(p, k), nil
	}
	compile := routines[k.Value.Routine.Name()]
	if compile == nil {
		return nil, fmt.Errorf("the CPU has no routine %q", k.Value.Routine.Name())
	}
	return compile(k), nil
}

// routines has the compiler of each ir.Routine, by name. The file of each adds its own.
var routines = map[string]func(k *plan.Kernel) step{}

func (p *program) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	return p.Profile(ctx, slots, nil)
}

func (p *program) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (_ mem.Outcome, err error) {
	f, begun := p.takeFrame(ctx.Done()), 0
	defer p.returnFrame(f)
	defer func() {
		if short := kernel.Shortage(recover()); short != nil {
			p.abandon(f, slots, begun)
			err = fmt.Errorf("graph: the intermediate values do not fit: %w", short)
		}
	}()
	p.bind(f, slots)
	f.slots = slots
	for i, s := range p.steps {
		var start time.Time
		if times != nil {
			start = time.Now()
		}
		if f.scratch.Stopped() {
			p.rollBack(f, i)
			return nil, ctx.Err()
		}
		if i == p.firstCommit {
			f.scratch.Stop = nil
		}
		begun = i + 1
		if s.run(f); f.fault.Load() != nil {
			p.rollBack(f, begun)
			return nil, *f.fault.Swap(nil)
		}
		if times != nil {
			times[i] = time.Since(start)
		}
	}
	if f.scratch.Stopped() { // even the last step may have been cut short
		return nil, ctx.Err()
	}
	return nil, nil
}

// abandon undoes a call whose last step ran out of memory, perhaps deep in a loop, and gives the frame's back.
func (p *program) abandon(f *frame, slots []mem.Ref, begun int) {
	f.buffers, f.inner, f.depth, f.epilogue = nil, nil, 0, nil
	if f.fault.Store(nil); begun > 0 {
		p.bind(f, slots)
		p.rollBack(f, begun)
	}
	f.Release()
}

func (p *program) bind(f *frame, slots []mem.Ref) {
	f.buffers = f.buffers[:0]
	arena := f.arena.Memory(p.plan.Arena + 1)
	for _, b := range p.plan.Buffers {
		if b.Slot == plan.Arena {
			f.buffers = append(f.buffers, unsafe.Add(arena, b.Offset))
		} else {
			f.buffers = append(f.buffers, slots[b.Slot].Host)
		}
	}
}

func (p *program) takeFrame(stop <-chan struct{}) *frame {
	f := p.frames.Take()
	f.scratch.Stop = stop
	return f
}

func (p *program) returnFrame(f *frame) {
	// An idle frame must not keep the caller's tensors alive.
	clear(f.buffers[:cap(f.buffers)])
	f.slots, f.form, f.task, f.epilogue, f.gemm, f.copier = nil, nil, nil, nil, kernel.Gemm{}, kernel.Copier{}
	clear(f.filters[:])
	f.scratch.Forget()
	p.frames.Put(f)
}

func (p *program) Work() float64 { return p.work }

func (p *program) Bytes() int {
	const stepBytes = 320 // with its entry in steps, and the small lists that it has
	bytes := int(unsafe.Sizeof(*p))
	for i, s := range p.steps {
		bytes += stepBytes + len(p.plan.Kernels[i].Code)*int(unsafe.Sizeof(op{})+unsafe.Sizeof(0))
		if s, ok := s.(interface{ tableBytes() int }); ok {
			bytes += s.tableBytes()
		}
	}
	return bytes
}
