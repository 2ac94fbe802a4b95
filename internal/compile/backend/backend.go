// Package backend is the contract between package graph and a device.
package backend

import (
	"context"
	"time"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// Backend is a device that runs plans.
type Backend interface {
	Target() ir.Target
	// NewExecutor returns the executor of one Func.
	NewExecutor() Executor
}

// Executor compiles the programs of one Func, which may share working memory.
type Executor interface {
	// Compile takes the plan over: it may group the kernels, and it sets the size of the arena.
	// Many goroutines may compile at once. It returns the context's error soon after that ends.
	Compile(ctx context.Context, p *plan.Plan) (Program, error)
}

// Program is a compiled plan. Many goroutines may run it at once.
type Program interface {
	// Run takes the address of each slot's tensor, which on a device is aligned
	// to mem.Alignment, and does not keep the slice. A device that learns of a
	// fault only after Run has returned reports it through the Outcome; and if
	// the plan commits, once more, from the next Run of any program of that
	// executor (which then does nothing) or from the device's Synchronize.
	//
	// If the context ends before the first assignment, Run may return its error and commit nothing.
	// Ranks that run the program together must then hear of that, as of any fault.
	Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error)
	// Bytes estimates the memory that the program keeps to itself, apart from its plan.
	Bytes() int
}

// Blocking is a Program that computes on the host's cores while Run lasts, in working
// memory that each run has to itself. Package graph bounds how many of these run at once.
type Blocking interface {
	// Work estimates the time of a run, in additions. It is zero if a run may wait for others, and so must not queue.
	Work() float64
}

// Profiler is a Program that can time its kernels.
type Profiler interface {
	// Profile is Run, and also sets the time that each kernel of the plan took.
	Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (mem.Outcome, error)
}

// Limited is a Profiler that knows how fast its machine can go.
type Limited interface {
	// Least sets the time that each kernel of the plan needs for its products or for its bytes, or zero if it cannot tell.
	Least(times []time.Duration)
}

// Owner is implemented by embedding a Handle, which adds no exported method to a public type.
type Owner interface {
	mem.Owner
	backend() Backend
}

// Handle makes a device an Owner.
type Handle struct {
	memory
	own Backend
}

type memory = mem.Handle

// NewHandle returns the Handle of a backend and its memory, which is nil for the host's.
func NewHandle(b Backend, space mem.Space) Handle { return Handle{mem.NewHandle(space), b} }

func (h Handle) backend() Backend { return h.own }

// Of returns a device's backend.
func Of(o Owner) Backend { return o.backend() }
