package nn

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// Cache holds the keys and values that the attention layers of a model have seen, for many sequences. Each has
// a row, with a length of its own. Which rows a call continues is an input, so all of them share one compiled
// program; see [Cache.Extend]. A step costs the lengths of its rows, whatever the capacity.
//
// Any goroutine may use its methods. Reserve replaces the variables in its fields.
type Cache struct {
	Lengths      *graph.Variable   `nn:",buffer"` // Int64 [rows]: how many positions each holds
	Keys, Values []*graph.Variable `nn:",buffer"` // for each layer, [rows, heads, capacity, size]

	mu sync.Mutex // guards the fields
}

// NewCache returns a cache for layers that have the given number of heads of keys, each of size features.
// It has no room until [Cache.Reserve] is called. It takes [KeyValueSizes] for the sizes of one head,
// and its [DataType] need not be the model's: a half type saves half of the memory.
func NewCache(layers, heads, size int, opts ...LayerOption) (cache *Cache) {
	defer keepFailure(&cache)
	m := construct("NewCache", layerOptions{keySize: size, valueSize: size}, opts, "KeyValueSizes")
	m.require(min(layers, heads, m.keySize, m.valueSize) > 0, "the layers, the heads and their size must be positive")
	m.require(layers <= 1<<18, "the layers are above the limit of 262,144, which no graph could hold")
	empty := func(dt storage.DataType, shape ...int) *graph.Variable {
		t, err := storage.New(dt, shape...)
		m.check(err)
		return graph.NewVariable(t)
	}
	cache = &Cache{Lengths: empty(storage.Int64, 0)}
	for range layers {
		cache.Keys = append(cache.Keys, empty(m.dataType, 0, heads, 0, m.keySize))
		cache.Values = append(cache.Values, empty(m.dataType, 0, heads, 0, m.valueSize))
	}
	return cache
}

// locked calls f with the fields to itself, if the cache was made properly.
func (c *Cache) locked(name string, f func() error) error {
	err := errors.New("the cache is nil; make one with NewCache")
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		if len(c.Keys) > 0 {
			err = f()
		} else if c.Lengths != nil {
			_, err = c.Lengths.Value() // why the constructor failed
		}
	}
	if err != nil {
		return fmt.Errorf("nn: %s: %w", name, err)
	}
	return nil
}

func (c *Cache) size() (rows, capacity int) {
	shape := c.Keys[0].Shape()
	return shape[0], shape[2]
}

// Size returns the number of rows, and how many positions each has room for.
func (c *Cache) Size() (rows, capacity int) {
	_ = c.locked("Size", func() error { rows, capacity = c.size(); return nil })
	return rows, capacity
}

// Reserve makes room for at least so many rows of so many positions, and keeps what the cache holds. It is cheap
// if the room is there. Otherwise each Func that uses the cache is built again on its next call, so
// a capacity that grows at least doubles. It must not be called from a build callback.
func (c *Cache) Reserve(rows, capacity int) error {
	return c.locked("Reserve", func() error {
		if rows < 0 || capacity < 0 {
			return fmt.Errorf("%d rows of %d positions are not a size", rows, capacity)
		}
		oldRows, oldCapacity := c.size()
		if capacity > oldCapacity {
			capacity = max(capacity, 2*oldCapacity)
		} else if capacity = oldCapacity; rows <= oldRows {
			return nil
		}
		all, shapes := slices.Concat([]*graph.Variable{c.Lengths}, c.Keys, c.Values), [][]int{{max(rows, oldRows)}}
		for _, v := range all[1:] {
			shapes = append(shapes, []int{max(rows, oldRows), v.Shape()[1], capacity, v.Shape()[3]})
		}
		all, err := graphs.Grow(all, shapes)
		if split := 1 + len(c.Keys); err == nil {
			c.Lengths, c.Keys, c.Values = all[0], all[1:split:split], all[split:]
		}
		return err
	})
}

// Truncate makes a row forget all but its first length positions. With 0, it is free for another sequence.
func (c *Cache) Truncate(row, length int) error {
	return c.locked("Truncate", func() error {
		if rows, _ := c.size(); row < 0 || row >= rows {
			return fmt.Errorf("row %d is out of range for a cache of %d rows", row, rows)
		}
		return graphs.Lock([]*graph.Variable{c.Lengths}, true, func(views []*mem.View) error {
			own, err := bridge.TensorOf(*views[0]).Slice(0, row, row+1)
			if err != nil {
				return err
			}
			held, err := own.Item()
			if err != nil {
				return err
			}
			if length < 0 || length > int(held) {
				return fmt.Errorf("row %d holds %d positions, so it cannot keep %d", row, int(held), length)
			}
			return storage.Copy(own, storage.Int(length))
		})
	})
}
