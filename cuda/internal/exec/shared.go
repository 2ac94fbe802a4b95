package exec

import (
	"runtime"
	"sync"
	"weak"
)

// shared has the things that a device's programs have in common, for as long as one of them is in use.
type shared[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]weak.Pointer[V]
}

// find returns nil if there is no entry.
func (s *shared[K, V]) find(key K) *V {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.entries[key].Value()
}

// get returns the entry for a key, and whether it has just made it.
func (s *shared[K, V]) get(key K, blank func() *V) (v *V, made bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v = s.entries[key].Value(); v != nil {
		return v, false
	}
	if s.entries == nil {
		s.entries = map[K]weak.Pointer[V]{}
	}
	v = blank()
	entry := weak.Make(v)
	s.entries[key] = entry
	runtime.AddCleanup(v, func(key K) { s.remove(key, entry) }, key)
	return v, true
}

// forget makes the next get try again.
func (s *shared[K, V]) forget(key K, v *V) { s.remove(key, weak.Make(v)) }

func (s *shared[K, V]) remove(key K, entry weak.Pointer[V]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[key] == entry {
		delete(s.entries, key)
	}
}

// releases has what the driver is to let go of, once the work that may use it has ended.
type releases struct {
	mu      sync.Mutex
	waiting []func()
}

// releaseWith calls release under g.queue, some time after owner has become unreachable.
// It has nobody to report to, but an error of the device also fails its next use.
func releaseWith[T any](g *GPU, owner *T, release func()) {
	runtime.AddCleanup(owner, func(release func()) {
		r := &g.releases
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.waiting = append(r.waiting, release); len(r.waiting) == 1 {
			go g.releaseWaiting() // waiting for the device must not hold up other cleanups
		}
	}, release)
}

func (g *GPU) releaseWaiting() {
	r := &g.releases
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.waiting) > 0 {
		batch := r.waiting
		r.mu.Unlock()
		_ = g.Synchronize(g.stream)
		for _, release := range batch {
			g.queue.Lock()
			release()
			g.queue.Unlock()
		}
		r.mu.Lock()
		clear(r.waiting[:len(batch)])
		r.waiting = r.waiting[len(batch):]
	}
}
