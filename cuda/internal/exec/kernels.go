package exec

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/internal/kernel"
)

// entry is a kernel on a device, which all programs with its source share.
type entry struct {
	source codegen.Source
	ready  chan struct{} // closed once the fields below are set

	function driver.Function
	module   *module
	siblings []*entry // which it keeps loaded for a later shape
	err      error
}

// module is a loaded image. It has the kernels that were compiled together.
type module struct {
	once   sync.Once
	handle driver.Module
	err    error
}

// has reports whether a kernel needs no compiling, or is being compiled.
func (g *GPU) has(s codegen.Source) bool { return g.kernels.find(s) != nil || g.compiler.isCached(s) }

// claim returns the entry for a source, and whether the caller has to fill it.
func (g *GPU) claim(s codegen.Source) (*entry, bool) {
	return g.kernels.get(s, func() *entry { return &entry{source: s, ready: make(chan struct{})} })
}

// link returns the kernel of each step that has one. If the context ends first, the compiling goes on for other callers.
func (g *GPU) link(ctx context.Context, steps []*lower.Step) ([]*entry, error) {
	entries, siblings := make([]*entry, len(steps)), map[*entry]func() []codegen.Source{}
	var claimed []*entry
	for i, s := range steps {
		if s.Library != nil {
			continue
		}
		var isNew bool
		if entries[i], isNew = g.claim(s.Source); isNew {
			claimed, siblings[entries[i]] = append(claimed, entries[i]), s.Siblings
		}
	}
	if len(claimed) > 0 {
		go g.provide(claimed, siblings)
	}
	for _, e := range entries {
		if e == nil {
			continue
		}
		select {
		case <-e.ready:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if e.err != nil {
			return nil, e.err
		}
	}
	return entries, nil
}

// provide fills entries from the disk, and compiles the rest. Their siblings follow, while the program already runs.
func (g *GPU) provide(claimed []*entry, siblings map[*entry]func() []codegen.Source) {
	var missing, later []*entry
	for _, e := range claimed {
		if key, ok := g.compiler.cachedImage(e.source); ok && g.load(e, key, nil) == nil {
			close(e.ready)
			continue
		}
		if missing = append(missing, e); siblings[e] != nil {
			for _, source := range siblings[e]() {
				sibling, isNew := g.claim(source)
				if e.siblings = append(e.siblings, sibling); isNew {
					later = append(later, sibling)
				}
			}
		}
	}
	if g.compile(missing); len(later) > 0 {
		g.provide(later, nil)
	}
}

// compile shares the kernels out among the cores. Each share is one module, since NVRTC
// takes 25 ms for an empty one, and does half of that for only one thread at a time.
func (g *GPU) compile(entries []*entry) {
	g.Compiled.Add(int64(len(entries)))
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(b.source.Len(), a.source.Len()) })
	shares := make([][]*entry, min(len(entries), kernel.Threads()))
	for i, e := range entries {
		shares[i%len(shares)] = append(shares[i%len(shares)], e)
	}
	var wg sync.WaitGroup
	for _, share := range shares {
		wg.Go(func() {
			sources := make([]codegen.Source, len(share))
			for i, e := range share {
				sources[i] = e.source
			}
			key, image, err := g.compiler.compileKernels(sources)
			for _, e := range share {
				if e.err = err; err == nil {
					e.err = g.load(e, key, image)
				}
				if e.err != nil {
					g.kernels.forget(e.source, e)
				}
				close(e.ready)
			}
		})
	}
	wg.Wait()
}

// load finds a kernel in the image with the given key, which it reads from the disk unless it is given or loaded.
func (g *GPU) load(e *entry, key cacheKey, image []byte) (err error) {
	m, _ := g.modules.get(key, func() *module { return new(module) })
	m.once.Do(func() {
		if image == nil {
			image, m.err = g.compiler.readImage(key)
		}
		if m.err == nil {
			m.handle, m.err = allocated(g, func() (driver.Module, error) { return g.Load(image) })
		}
		if handle := m.handle; m.err == nil {
			releaseWith(g, m, func() { _ = g.Unload(handle) })
		} else {
			g.modules.forget(key, m)
		}
	})
	if m.err != nil {
		return m.err
	}
	e.module = m
	e.function, err = allocated(g, func() (driver.Function, error) { return g.Function(m.handle, e.source.Entry(), e.source.SharedBytes()) })
	return err
}
