package graph

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// compilation is a compile that all callers of one new shape wait for. Its
// context is its own, and ends when the last of them has left.
type compilation struct {
	key     cacheKey
	ctx     context.Context
	cancel  context.CancelFunc
	waiters int // guarded by the lock of the cache

	done     chan struct{} // closed once the rest is set
	program  *program
	err      error
	returned bool // or else the build callback panicked, or ended its goroutine
	panicked any
}

// program returns the program for the inputs, compiled now if need be.
func (f *Func) program(ctx context.Context, in []*storage.Tensor) (*program, error) {
	if f == nil || f.executor == nil && f.err == nil {
		return nil, errors.New("graph: the Func is nil; make one with NewFunc")
	}
	if f.err != nil {
		return nil, f.err
	}
	if i := slices.IndexFunc(in, isNil); i >= 0 {
		return nil, fmt.Errorf("graph: input %d is nil", i)
	}
	if f.joint.Load() {
		ctx = context.Background() // the other ranks will be waiting, and only the program can tell them
	}
	for key := keyOf(in); ctx.Err() == nil; {
		p, c, isNew := f.cache.join(key, in)
		switch {
		case p != nil:
			return p, nil
		case isNew && ctx.Done() == nil:
			f.carryOut(c, in, false)
		case isNew:
			go f.carryOut(c, blanks(in), true)
		}
		select {
		case <-ctx.Done():
			f.cache.leave(c)
		case <-c.done:
			// A failure belongs to the caller that started it. The others try for themselves.
			if isNew || c.program != nil && c.program.suits(in) {
				return c.result()
			}
		}
	}
	return nil, ctx.Err()
}

// blanks returns tensors without elements, for a compile that may outlast its call.
func blanks(in []*storage.Tensor) []*storage.Tensor {
	out := make([]*storage.Tensor, len(in))
	for i, t := range in {
		out[i] = newLike(viewOf(t))
	}
	return out
}

// carryOut compiles, and ends c however the build callback ends.
func (f *Func) carryOut(c *compilation, in []*storage.Tensor, catch bool) {
	defer func() {
		if catch {
			c.panicked = recover()
		}
		f.cache.finish(c, f.options.cacheBytes)
	}()
	c.program, c.err = f.compile(c.ctx, in)
	c.returned = true
}

func (c *compilation) result() (*program, error) {
	if c.panicked != nil {
		panic(c.panicked)
	}
	if !c.returned {
		runtime.Goexit()
	}
	if e, ok := errors.AsType[*Error](c.err); ok && e.astray {
		e.locate(siteOf(e.Op, nil).callers)
	}
	return c.program, c.err
}

// join returns the program for the inputs, or else the compilation to wait for. The caller must carry out a new one.
func (c *cache) join(key cacheKey, in []*storage.Tensor) (_ *program, pending *compilation, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.find(key, in); p != nil {
		return p, nil, false
	}
	if c.pending == nil {
		c.pending = map[cacheKey]*compilation{}
	}
	if isNew = c.pending[key] == nil; isNew {
		ctx, cancel := context.WithCancel(context.Background())
		c.pending[key] = &compilation{key: key, ctx: ctx, cancel: cancel, done: make(chan struct{})}
	}
	c.pending[key].waiters++
	return nil, c.pending[key], isNew
}

func (c *cache) leave(pending *compilation) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if pending.waiters--; pending.waiters == 0 {
		c.retire(pending)
	}
}

func (c *cache) finish(pending *compilation, limit int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.retire(pending); pending.program != nil {
		c.add(pending.key, pending.program, limit)
	}
	close(pending.done)
}

// retire stops a compilation, and keeps later callers from joining it.
func (c *cache) retire(pending *compilation) {
	if pending.cancel(); c.pending[pending.key] == pending {
		delete(c.pending, pending.key)
	}
}
