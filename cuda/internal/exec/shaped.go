package exec

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// shaped is the backend.Program for one plan. If that has general kernels and the
// Func settles on it, exact ones are compiled on the side, and then take over.
type shaped struct {
	*executor
	current atomic.Pointer[program]

	plan    *plan.Plan   // nil if the form is final
	credit  atomic.Int64 // gains settlingShare with each of its runs, and counts as far as it is above the executor's runs
	settled atomic.Bool
}

const (
	// SettlingRuns is after how many calls in a row a shape gets exact kernels. One that has
	// more than one in settlingShare of a Func's calls gets them too, though later.
	SettlingRuns  = 32
	settlingShare = 4
	// Where shapes vary, few come back often enough to repay capturing a graph.
	generalDirectRuns = 3
)

func (s *shaped) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	now := s.runs.Add(1)
	credit := max(s.credit.Load(), now) + settlingShare
	s.credit.Store(credit)
	// One shape of a device at a time takes the cores.
	if credit-now > (settlingShare-1)*SettlingRuns && s.plan != nil && !s.settled.Load() && !s.gpu.settling.Swap(true) {
		s.settled.Store(true)
		go s.settle()
	}
	return s.current.Load().run(ctx, slots, nil)
}

// settle leaves the general kernels in place if it fails.
func (s *shaped) settle() {
	defer s.gpu.settling.Store(false)
	if d, err := s.gpu.lower(s.plan, false); err == nil {
		if exact, err := s.link(context.Background(), d); err == nil {
			s.current.Store(exact)
		}
	}
}

func (s *shaped) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (mem.Outcome, error) {
	return s.current.Load().profile(ctx, slots, times)
}

// stepBytes is about what a step takes of the host's memory, with its node of a graph.
const stepBytes = 10 << 10

func (s *shaped) Bytes() int { return s.current.Load().size() * stepBytes }
