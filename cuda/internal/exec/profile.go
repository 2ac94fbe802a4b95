package exec

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/mem"
)

// timer has an event for the start of each step and one for the end, and a graph that records them.
type timer struct {
	events []driver.Event
	resources
}

func (t *timer) release(g *GPU) error {
	g.queue.Lock()
	defer g.queue.Unlock()
	err := t.dropGraph(g)
	for _, e := range t.events {
		err = errors.Join(err, g.DestroyEvent(e))
	}
	return wrap(err)
}

// profile runs the steps between events, which add a few microseconds to each.
// Kernels that share a step share its time, in proportion to their sizes.
func (p *program) profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (outcome mem.Outcome, err error) {
	g, t := p.gpu, new(timer)
	defer func() { err = errors.Join(err, t.release(g)) }()
	for range len(p.steps) + 1 {
		e, err := g.NewTimer()
		if err != nil {
			return nil, wrap(err)
		}
		t.events = append(t.events, e)
	}
	if outcome, err = p.run(ctx, slots, t); err != nil {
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
			times[part.Kernel] += time.Duration(part.Fraction * float64(elapsed))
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
			if s.communicates { // so that the time is its own
				if err := (arrival{p.joint.engine}).Queue(stream, nil); err != nil {
					return err
				}
			}
		}
		return record(t.events[len(p.steps)], stream)
	}
	if p.ranDirectly == 0 || slices.ContainsFunc(p.steps, func(s *step) bool { return s.standsAlone() && (s.loop == nil || s.loop.Cancelled != 0) }) {
		p.ranDirectly++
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
