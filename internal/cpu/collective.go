package cpu

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

func init() {
	routines[collective.Total{}.Name()] = func(k *plan.Kernel) step {
		t, _ := collective.TotalOf(k)
		return &total{t, collective.RequestOf(k), k.Out.Buffer, k.In[0].Buffer}
	}
}

// jointProgram is one that ranks run together. They meet before each total and before
// they commit. A rank that has a fault or is stopped skips to the next meeting, which ends the call on all.
type jointProgram struct {
	*program
	group *collective.Group
}

const endingStep = "ending a step"

// jointError is one that the other ranks know of.
type jointError struct{ error }

// joined returns p itself unless it has a total.
func joined(p *program) (backend.Program, error) {
	group, _, err := collective.Joint(p.plan)
	if group == nil {
		return p, err
	}
	if group.Engine.Space() != nil {
		return nil, fmt.Errorf("%s cannot average the gradients of a step on the CPU; use the communicator's Device", group.Engine.Name())
	}
	if first := p.firstCommit; first >= 0 {
		p.steps[first] = &agreed{group, p.steps[first]}
	}
	return &jointProgram{p, group}, nil
}

func (p *jointProgram) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	return p.Profile(ctx, slots, nil)
}

func (p *jointProgram) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (mem.Outcome, error) {
	p.group.Lock()
	defer p.group.Unlock()
	_, err := p.program.Profile(ctx, slots, times)
	if known, ok := errors.AsType[jointError](err); ok {
		return nil, known.error
	}
	if err != nil || p.firstCommit < 0 {
		err = p.group.Meet(endingStep, err)
	}
	return nil, err
}

type total struct {
	collective.Total
	request  collective.Request
	dst, src int
}

func (t *total) run(f *frame) {
	err := t.Group.Meet(t.What, nil)
	if err == nil {
		err = t.Group.Engine.Run(t.request, mem.Ref{Host: f.buffers[t.dst]}, mem.Ref{Host: f.buffers[t.src]})
	}
	if err != nil {
		f.fail(jointError{err})
	}
}

// agreed is a step that runs only if no rank has met a fault.
type agreed struct {
	group *collective.Group
	step  step
}

func (a *agreed) run(f *frame) {
	if err := a.group.Meet(endingStep, nil); err != nil {
		f.fail(jointError{err})
		return
	}
	a.step.run(f)
}
