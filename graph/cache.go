package graph

import (
	"container/list"
	"slices"
	"sync"

	"github.com/reef-ml/reef/storage"
)

// cache has the programs of a Func, and its compiles in progress.
type cache struct {
	mu      sync.Mutex
	recent  list.List                    // of entry, the most recently used first
	byKey   map[cacheKey][]*list.Element // several if hashes collide, or variables were frozen in between
	bytes   int
	pending map[cacheKey]*compilation
	growths uint64 // when it last dropped its stale programs
}

type entry struct {
	*program
	key cacheKey
}

// cacheKey is a hash of the types and shapes of inputs.
type cacheKey uint64

func keyOf(in []*storage.Tensor) (s cacheKey) {
	add := func(n int) { s = (s ^ s>>32 ^ cacheKey(n)) * 0x9e3779b97f4a7c15 }
	for _, t := range in {
		view := viewOf(t)
		add(int(view.Type)<<8 | len(view.Layout.Shape))
		for _, size := range view.Layout.Shape {
			add(size)
		}
	}
	return s
}

// find returns nil if no program suits the inputs. The caller holds the lock.
func (c *cache) find(key cacheKey, in []*storage.Tensor) *program {
	alike := c.byKey[key]
	for i, e := range alike {
		if p := e.Value.(entry).program; p.suits(in) {
			alike[0], alike[i] = e, alike[0]
			c.recent.MoveToFront(e)
			return p
		}
	}
	return nil
}

// add keeps p, and drops others until the cache is within the limit. The caller holds the lock.
func (c *cache) add(key cacheKey, p *program, limit int) {
	if c.byKey == nil {
		c.byKey = map[cacheKey][]*list.Element{}
	}
	if n := growths.Load(); n != c.growths {
		c.growths = n
		for e, next := c.recent.Front(), (*list.Element)(nil); e != nil; e = next {
			if next = e.Next(); !e.Value.(entry).hasItsVariables() {
				c.drop(e)
			}
		}
	}
	c.byKey[key] = append(c.byKey[key], c.recent.PushFront(entry{p, key}))
	for c.bytes += p.bytes; c.bytes > limit && c.recent.Len() > 1; {
		c.drop(c.recent.Back())
	}
}

func (c *cache) drop(element *list.Element) {
	old := c.recent.Remove(element).(entry)
	c.bytes -= old.bytes
	if rest := slices.DeleteFunc(c.byKey[old.key], func(e *list.Element) bool { return e == element }); len(rest) > 0 {
		c.byKey[old.key] = rest
	} else {
		delete(c.byKey, old.key)
	}
}
