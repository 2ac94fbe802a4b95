package graph

import (
	"context"
	"math"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/kernel"
)

// turn is all that a call waits for before it takes any memory or draws a random number.
// Calls take the parts in this order, and one that has a place waits for nothing more.
type turn struct {
	hosting   *semaphore.Weighted
	variables []*variableUse
	places    *semaphore.Weighted
	shares    int64 // of places
}

// await fails only with the error of ctx. Either way, the turn must be ended.
func (t *turn) await(ctx context.Context, f *Func, p *program) error {
	if p.usesHost {
		if err := f.hosting.Acquire(ctx, 1); err != nil {
			return err
		}
		t.hosting = f.hosting
	}
	for i, v := range p.variables {
		if err := v.mu.lockContext(ctx, v.assigned); err != nil {
			return err
		}
		t.variables = p.variables[:i+1]
	}
	if p.places != nil {
		t.shares = allShares / int64(kernel.Threads())
		if err := p.places.Acquire(ctx, t.shares); err != nil {
			return err
		}
		t.places = p.places
	}
	return ctx.Err()
}

func (t *turn) unlockVariables() {
	for _, v := range t.variables {
		v.mu.unlock(v.assigned)
	}
	t.variables = nil
}

// end gives back what is still held.
func (t *turn) end() {
	if t.places != nil {
		t.places.Release(t.shares)
	}
	if t.unlockVariables(); t.hosting != nil {
		t.hosting.Release(1)
	}
	*t = turn{}
}

// places has a queue for each class of calls, whatever their Funcs, that lets in one call for each
// thread. More would finish no sooner, and each would hold its working memory meanwhile. The
// work within a class differs by less than a factor of four, so that no call waits for much longer ones.
var places = func() (classes [16]*semaphore.Weighted) {
	for i := range classes {
		classes[i] = semaphore.NewWeighted(allShares)
	}
	return classes
}()

// minQueuedWork is some tens of microseconds. A shorter call has little memory, and is seldom interrupted.
const minQueuedWork = 1 << 18

// placesFor returns the queue of a program, or nil. One that may wait for other
// calls has none, since those might be in the queue behind it.
func placesFor(p *program) *semaphore.Weighted {
	blocking, ok := p.Program.(backend.Blocking)
	isFed := slices.ContainsFunc(p.sources, func(source any) bool { _, ok := source.(bridge.Feed); return ok })
	if !ok || blocking.Work() < minQueuedWork || p.usesHost || isFed || p.group != nil {
		return nil
	}
	return places[min(math.Ilogb(blocking.Work()/minQueuedWork)/2, len(places)-1)]
}
