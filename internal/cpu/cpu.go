// Package cpu runs plans on the host's cores.
package cpu

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// Backend is the CPU.
type Backend struct{}

// Target describes the CPU.
func (Backend) Target() ir.Target {
	return ir.Target{RecomputeCost: 12, TakesRows: true, CacheBytes: 4 << 20, Interprets: true}
}

// NewExecutor returns an executor whose programs share their arenas.
func (Backend) NewExecutor() backend.Executor { return new(executor) }

type executor struct {
	idle  mem.Idle[frame]
	inner *executor // of the programs inside bands
}

// step is a compiled kernel. It never changes: all state is in the frame.
type step interface{ run(f *frame) }

// task is work that a frame shares among the threads.
type task interface {
	do(f *frame, part int, s *kernel.Scratch)
}

// frame is the state of one call.
type frame struct {
	buffers []unsafe.Pointer
	arena   kernel.Scratch
	shared  kernel.Scratch // for all parts of the current step
	scratch kernel.Scratch // of the calling goroutine
	fault   atomic.Pointer[error]

	task   task
	gemm   kernel.Gemm
	copier kernel.Copier
}

func (f *frame) Do(part int, s *kernel.Scratch) { f.task.do(f, part, s) }

func (f *frame) parallel(t task, parts int) {
	f.task = t
	kernel.Run(f, parts, &f.scratch)
}

// fail records the first fault. The call ends after the current step.
func (f *frame) fail(err error) { f.fault.CompareAndSwap(nil, &err) }

// minWork is the least work, in additions, that repays handing a part to another thread.
const minWork = 1 << 15

// split returns how many of the items, each of the given cost, to put in one part.
// It depends on the number of threads, so it must not affect any result.
func split(items, cost int) int {
	return max(ceilDiv(minWork, cost), ceilDiv(items, 4*kernel.Threads()))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

type program struct {
	*executor
	plan  *plan.Plan
	steps []step
}

func (e *executor) Compile(_ context.Context, p *plan.Plan) (backend.Program, error) {
	formBands(p)
	p.Arena = plan.Place(p.Buffers, p.Kernels)
	out, err := e.compile(p)
	if err != nil {
		return nil, err
	}
	return joined(out)
}

func (e *executor) compile(p *plan.Plan) (*program, error) {
	out := &program{executor: e, plan: p}
	for _, k := range p.Kernels {
		var s step
		switch k.Op {
		case ir.Map:
			s = newMap(p, k)
		case ir.Reduce:
			s = newReduce(p, k)
		case ir.MatMul:
			s = newMatMul(k)
		case plan.Grouped:
			var err error
			if s, err = e.newBands(p, k.Group.(*bands)); err != nil {
				return nil, err
			}
		default:
			compile := routines[k.Value.Routine.Name()]
			if compile == nil {
				return nil, fmt.Errorf("the CPU has no routine %q", k.Value.Routine.Name())
			}
			s = compile(k)
		}
		out.steps = append(out.steps, s)
	}
	return out, nil
}

// routines has the compiler of each ir.Routine, by name. The file of each adds its own.
var routines = map[string]func(k *plan.Kernel) step{}

func (p *program) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	return p.Profile(ctx, slots, nil)
}

func (p *program) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (mem.Outcome, error) {
	f := p.idle.Take()
	defer p.returnFrame(f)
	if f.arena.Size() <= p.plan.Arena {
		if err := mem.Afford(p.plan.Arena); err != nil {
			return nil, fmt.Errorf("graph: the intermediate values do not fit: %w", err)
		}
	}
	p.bind(f, slots)
	for i, s := range p.steps {
		var start time.Time
		if times != nil {
			start = time.Now()
		}
		if s.run(f); f.fault.Load() != nil {
			return nil, *f.fault.Swap(nil)
		}
		if times != nil {
			times[i] = time.Since(start)
		}
	}
	return nil, nil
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

func (e *executor) returnFrame(f *frame) {
	// An idle frame must not keep the caller's tensors alive.
	clear(f.buffers[:cap(f.buffers)])
	f.task, f.gemm, f.copier = nil, kernel.Gemm{}, kernel.Copier{}
	f.scratch.Forget()
	e.idle.Put(f)
}

func (p *program) Bytes() int { return len(p.steps) << 10 }
