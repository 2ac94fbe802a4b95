package mem

import (
	"slices"
	"sync"
	"time"

	"github.com/reef-ml/reef/internal/kernel"
)

// Idle keeps working memory between uses. Unlike a sync.Pool it keeps one item for good, so
// that warm code never allocates, and needs no garbage collection to drop the others: those
// that lie unused for kernel.Linger. The zero value is ready for use.
//
// If *T has a method Release, an item that is dropped gets a call of it.
type Idle[T any] struct {
	// Spares is how many more items it keeps for good.
	Spares int

	mu       sync.Mutex
	items    []*T
	unused   int // of the first items, since the timer was set
	trimming bool
}

// Take returns the item that was put back last, or a zero one.
func (p *Idle[T]) Take() *T {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.items) - 1
	if last < 0 {
		return new(T)
	}
	item := p.items[last]
	p.items[last] = nil
	p.items, p.unused = p.items[:last], min(p.unused, last)
	return item
}

// Put gives an item back.
func (p *Idle[T]) Put(item *T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.items = append(p.items, item); !p.trimming {
		p.schedule()
	}
}

func (p *Idle[T]) surplus() int { return max(len(p.items)-1-p.Spares, 0) }

func (p *Idle[T]) schedule() {
	if p.trimming = p.surplus() > 0; p.trimming {
		p.unused = len(p.items)
		time.AfterFunc(kernel.Linger, p.trim)
	}
}

func (p *Idle[T]) trim() {
	p.mu.Lock()
	dropped := slices.Clone(p.items[:min(p.unused, p.surplus())])
	p.items = slices.Delete(p.items, 0, len(dropped))
	p.schedule()
	p.mu.Unlock()
	for _, item := range dropped {
		if r, ok := any(item).(interface{ Release() }); ok {
			r.Release()
		}
	}
}
