package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// postmortem finds what the taps and the watch of a failed run would have said. The run has changed nothing,
// and its sources are still bound, random state included. So parts of it can be planned and run by themselves.
type postmortem struct {
	mu             sync.Mutex // planning adds to the builder of the values
	device         backend.Backend
	tf32           plan.TF32
	taps, verdicts []*ir.Value
}

// examined is the error of a run, with the value of each tap, or nil for one that the fault lies before.
type examined struct {
	error
	taps []*storage.Tensor
}

// examine takes the result of the run of p. It waits for a device that finds faults late.
func (c *call) examine(ctx context.Context, p *program, outcome mem.Outcome, err error) error {
	if err == nil && outcome != nil {
		err = outcome.Wait()
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	m := p.postmortem
	m.mu.Lock()
	defer m.mu.Unlock()
	if cause := err; !isWatched(cause) {
		// A verdict that holds is too early, and one that meets the fault too late.
		sort.Search(len(m.verdicts)-1, func(i int) bool {
			_, found := c.runPart(ctx, p, m.verdicts[i:i+1])
			if isWatched(found) {
				err = fmt.Errorf("%w; after that, %w", found, cause)
			}
			return found != nil
		})
	}
	return &examined{err, c.salvage(ctx, p, m.taps)}
}

func isWatched(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.watched
}

// salvage returns each value, or nil if it cannot be computed.
func (c *call) salvage(ctx context.Context, p *program, values []*ir.Value) []*storage.Tensor {
	if len(values) == 0 {
		return nil
	}
	if out, err := c.runPart(ctx, p, values); err == nil {
		return out
	} else if len(values) == 1 || ctx.Err() != nil {
		return make([]*storage.Tensor, len(values))
	}
	return slices.Concat(c.salvage(ctx, p, values[:len(values)/2]), c.salvage(ctx, p, values[len(values)/2:]))
}

// runPart computes values, which borrow the slots of the outputs.
func (c *call) runPart(ctx context.Context, p *program, values []*ir.Value) ([]*storage.Tensor, error) {
	bindings, out := make([]plan.Binding, len(values)), make([]*storage.Tensor, len(values))
	for i, v := range values {
		bindings[i], out[i] = plan.Binding{Slot: len(p.sources) + i, Value: v}, newLike(new(blank(v)))
	}
	part := plan.Build(p.postmortem.device.Target(), bindings, nil)
	if group, _, _ := collective.Joint(part); group != nil {
		return nil, errors.New("it needs the other ranks")
	}
	for _, b := range part.Buffers {
		if b.Slot != plan.Arena && b.Slot < len(p.sources) && p.buffers[b.Slot] == nil {
			return nil, errors.New("it needs a source that the run did not")
		}
	}
	part.TF32 = p.postmortem.tf32
	compiled, err := p.postmortem.device.NewExecutor().Compile(ctx, part) // the Func's may still have to report the fault
	if err != nil {
		return nil, err
	}
	var outcome mem.Outcome
	defer func(held int) { c.release(held, outcome) }(len(c.held))
	clear(c.refs[len(p.sources):])
	for i, t := range out {
		if t.Len() == 0 {
			continue
		}
		if err := c.bind(len(p.sources)+i, viewOf(t), mem.Overwrite); err != nil {
			return nil, err
		}
	}
	if outcome, err = compiled.Run(ctx, c.refs); err == nil && outcome != nil {
		err = outcome.Wait()
	}
	return out, err
}
