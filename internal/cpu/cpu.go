// Package cpu runs plans on the host's cores.
package cpu

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

// Backend is the CPU.
type Backend struct{}

// Target describes the CPU.
func (Backend) Target() ir.Target {
	return ir.Target{
		RecomputeCost: 8, TakesRows: true, CacheBytes: 4 << 20, Interprets: true, ChannelsLast: true, WidensOperands: true,
		PairsHalves: kernel.RepaysPairing, Attention: attentionTarget, Quantized: quantizedTarget,
	}
}

// NewExecutor returns an executor whose programs share their arenas.
func (Backend) NewExecutor() backend.Executor {
	return &executor{frames: map[int]*mem.Idle[frame]{}, bandFrames: mem.Idle[frame]{Spares: kernel.Threads() - 1}}
}

type executor struct {
	mu         sync.Mutex
	frames     map[int]*mem.Idle[frame] // by the size class of their arenas
	bandFrames mem.Idle[frame]
}

// framesFor returns the frames for arenas within a factor of four, so that small calls do not each hold a large one.
func (e *executor) framesFor(arena int) *mem.Idle[frame] {
	class := bits.Len(uint(arena>>20)) / 2
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.frames[class] == nil {
		e.frames[class] = new(mem.Idle[frame])
	}
	return e.frames[class]
}

// step is a compiled kernel. It never changes: all state is in the frame.
type step interface{ run(f *frame) }

// task is work that a frame shares among the threads.
type task interface {
	do(f *frame, part int, s *kernel.Scratch)
}

// frame is the state of one call.
type frame struct {
	slots   []mem.Ref
	buffers []unsafe.Pointer
	inner   [][]unsafe.Pointer // memory for the buffers of loops, of which depth are under way
	depth   int
	arena   kernel.Scratch
	shared  kernel.Scratch // for all parts of the current step
	scratch kernel.Scratch // of the calling goroutine
	forms   kernel.Scratch // see derived
	fault   atomic.Pointer[error]

	task     task
	epilogue *epilogue
	form     unsafe.Pointer
	filters  [maxLinks]unsafe.Pointer // the forms of a convChain
	gemm     kernel.Gemm
	pairing  kernel.Pairing
	copier   kernel.Copier
}

func (f *frame) Do(part int, s *kernel.Scratch) { f.task.do(f, part, s) }

func (f *frame) parallel(t task, parts int) {
	f.task = t
	kernel.Run(f, parts, &f.scratch)
}

// fail records the first fault. The call ends after the current step.
func (f *frame) fail(err error) { f.fault.CompareAndSwap(nil, &err) }

// Release gives the memory of a surplus frame back.
func (f *frame) Release() {
	f.arena.Release()
	f.shared.Release()
	f.scratch.Release()
	f.forms.Release()
}

// minWork is the least work, in additions, that repays handing a part to another thread.
const minWork = 1 << 15

// split returns how many of the items, each of the given cost, to put in one part.
// It depends on the number of threads, so it must not affect any result.
func split(items, cost int) int {
	return max(layout.CeilDiv(minWork, cost), layout.CeilDiv(items, 4*kernel.Threads()))
}
