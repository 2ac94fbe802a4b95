// Package pool is a caching allocator for a device whose work runs on one stream.
// A freed block can be handed out again at once, because whatever its next owner
// queues runs after whatever its last owner did.
package pool

import (
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"sync"
	"weak"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/layout"
)

// Source is where a Pool gets memory. Free must first wait for work that uses it.
type Source interface {
	Alloc(bytes int) (uint64, error)
	Free(address uint64) error
}

// Stats counts a Pool's bytes.
type Stats struct {
	InUse    int // by buffers that are not known to be unreachable
	Peak     int // the largest InUse so far
	Reserved int // taken from the Source
}

// Pool hands out Buffers. Many goroutines may use it at once.
type Pool struct {
	source Source

	mu        sync.Mutex
	idle      map[int][]uint64 // by size
	leased    map[lease]weak.Pointer[Buffer]
	leases    uint64
	stats     Stats
	collectAt int
}

// lease is one use of a block. The serial number tells it from later uses.
type lease struct {
	address, serial uint64
	size            int
}

// Buffer is device memory that returns to its Pool once it is unreachable.
type Buffer struct {
	pool    *Pool
	lease   lease
	cleanup runtime.Cleanup
}

// Go's collector does not feel device memory, so the pool runs it before it grows
// to twice what was in use after the last time, or to this much.
const minCollectAt = 256 << 20

// New returns an empty Pool.
func New(source Source) *Pool {
	return &Pool{source: source, idle: map[int][]uint64{}, leased: map[lease]weak.Pointer[Buffer]{}, collectAt: minCollectAt}
}

// sizeClass rounds up by at most an eighth, and by less than 64 MiB.
func sizeClass(bytes int) int {
	step := min(max(1<<bits.Len(uint(bytes))/16, 512), 64<<20)
	return layout.RoundUp(max(bytes, 1), step)
}

// Alloc returns at least that many bytes, with arbitrary contents.
func (p *Pool) Alloc(bytes int) (*Buffer, error) {
	size := sizeClass(bytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle[size]) == 0 && p.stats.InUse > 0 && p.stats.InUse+size > p.collectAt {
		p.collect()
		p.collectAt = max(2*(p.stats.InUse+size), minCollectAt)
	}
	if len(p.idle[size]) == 0 {
		if err := p.grow(size); errors.Is(err, driver.ErrOutOfMemory) {
			return nil, fmt.Errorf("the GPU has no room for %d more bytes beside the %d that this program uses: %w", bytes, p.stats.InUse, err)
		} else if err != nil {
			return nil, err
		}
	}
	last := len(p.idle[size]) - 1
	p.leases++
	b := &Buffer{pool: p, lease: lease{p.idle[size][last], p.leases, size}}
	p.idle[size] = p.idle[size][:last]
	p.leased[b.lease] = weak.Make(b)
	p.stats.InUse += size
	p.stats.Peak = max(p.stats.Peak, p.stats.InUse)
	b.cleanup = runtime.AddCleanup(b, p.release, b.lease)
	return b, nil
}

// grow makes a block of the given size idle.
func (p *Pool) grow(size int) error {
	address, err := p.source.Alloc(size)
	if errors.Is(err, driver.ErrOutOfMemory) {
		if p.collect(); len(p.idle[size]) > 0 {
			return nil
		}
		if err = p.trim(); err == nil {
			address, err = p.source.Alloc(size)
		}
	}
	if err == nil {
		p.idle[size] = append(p.idle[size], address)
		p.stats.Reserved += size
	}
	return err
}

// collect takes back the unreachable buffers without waiting for their cleanups.
func (p *Pool) collect() {
	runtime.GC()
	for l, owner := range p.leased {
		if owner.Value() == nil {
			p.takeBack(l)
		}
	}
}

func (p *Pool) trim() error {
	for size, blocks := range p.idle {
		delete(p.idle, size)
		p.stats.Reserved -= size * len(blocks)
		for _, address := range blocks {
			if err := p.source.Free(address); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Pool) release(l lease) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.takeBack(l)
}

func (p *Pool) takeBack(l lease) {
	if _, ok := p.leased[l]; ok {
		delete(p.leased, l)
		p.idle[l.size] = append(p.idle[l.size], l.address)
		p.stats.InUse -= l.size
	}
}

// Retry runs something that takes device memory past the pool. If the device is
// full, it gives back all that it can and runs it once more.
func (p *Pool) Retry(f func() error) error {
	if err := f(); !errors.Is(err, driver.ErrOutOfMemory) {
		return err
	}
	if err := p.Collect(); err != nil {
		return err
	}
	return f()
}

// Collect returns to the Source all that no reachable buffer uses.
func (p *Pool) Collect() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.collect()
	p.collectAt = max(2*p.stats.InUse, minCollectAt)
	return p.trim()
}

// Stats returns the current counts.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// Address returns where the buffer lies on the device.
func (b *Buffer) Address() uint64 { return b.lease.address }

// Free gives the buffer back now. Further calls do nothing.
func (b *Buffer) Free() {
	b.cleanup.Stop()
	b.pool.release(b.lease)
}
