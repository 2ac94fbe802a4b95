package cuda

import (
	"context"
	"errors"
	"time"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
)

// share is the part of a step's time that counts toward one of the plan's kernels.
type share struct {
	kernel   int
	fraction float64
}

func sharesOf(p *plan.Plan, tasks []*schedule.Task) (shares []share) {
	total := 0.0
	for _, t := range tasks {
		for _, i := range t.Origins {
			size := float64(max(p.Kernels[i].N, 1))
			if k := p.Kernels[i]; k.Op == ir.MatMul {
				size = float64(k.Value.Len()) * float64(k.In[0].Layout.Shape[2])
			}
			shares, total = append(shares, share{i, size}), total+size
		}
	}
	for i := range shares {
		shares[i].fraction /= total
	}
	return shares
}

// timer has an event for the start of each step and one for the end, and a graph that records them.
type timer struct {
	events []driver.Event
	resources
}

func (t *timer) release(g *gpu) error {
	g.queue.Lock()
	defer g.queue.Unlock()
	err := t.dropGraph(g)
	for _, e := range t.events {
		err = errors.Join(err, g.DestroyEvent(e))
	}
	return wrap(err)
}

// Profile runs the steps between events, which add a few microseconds to each.
// Kernels that share a step share its time, in proportion to their sizes.
func (p *program) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (outcome mem.Outcome, err error) {
	g, t := p.gpu, new(timer)
	defer func() { err = errors.Join(err, t.release(g)) }()
	for range len(p.steps) + 1 {
		e, err := g.NewTimer()
		if err != nil {
			return nil, wrap(err)
		}
		t.events = append(t.events, e)
	}
	if outcome, err = p.run(slots, t); err != nil {
		return nil, err
	}
	if err := g.Synchronize(g.stream); err != nil {
		return outcome, wrap(err)
	}
	clear(times)
	for i, s := range p.steps {
		elapsed, err := g.Elapsed(t.events[i], t.events[i+1])
		if err != nil {
			return outcome, wrap(err)
		}
		for _, part := range s.shares {
			times[part.kernel] += time.Duration(part.fraction * float64(elapsed))
		}
	}
	return outcome, nil
}

// submitTimed uses a graph from the second run on, which keeps the host's time out of that of the steps.
func (p *program) submitTimed(t *timer) (err error) {
	g := p.gpu
	queue := func(stream driver.Stream, record func(driver.Event, driver.Stream) error) error {
		for i, s := range p.steps {
			if err := errors.Join(record(t.events[i], stream), s.run(g, stream)); err != nil {
				return err
			}
		}
		return record(t.events[len(p.steps)], stream)
	}
	if !p.hasRun || p.joint != nil {
		p.hasRun = true
		return queue(g.stream, g.Record)
	}
	if t.graph, err = g.captured(func() error { return queue(g.capture, g.CaptureRecord) }); err != nil {
		return err
	}
	if t.replay, err = g.Instantiate(t.graph); err != nil {
		return err
	}
	return g.LaunchReplay(g.stream, t.replay)
}
