package nn

import (
	"errors"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// KVCache holds the keys and values that one attention layer has seen, so that
// decoding a token does not compute them again; see [Cached]. Its length is a
// variable, so one compiled program serves every position. A call that would pass
// the capacity fails and changes nothing. [Cache] is for many sequences of their own lengths, and for layers of your own.
type KVCache struct {
	Keys, Values *graph.Variable `nn:",buffer"` // [batch, heads of keys, capacity, size/heads]
	// Length is the Int64 number of positions held. Read it before the layer's use for the position of the input.
	Length *graph.Variable `nn:",buffer"`
}

// NewCache returns an empty cache for a batch of sequences of up to capacity positions.
func (l *MultiheadAttention) NewCache(batch, capacity int) (cache *KVCache) {
	defer keepFailure(&cache)
	constructed(l)
	m := construct("NewCache", layerOptions{}, []LayerOption{DataType(l.OutProj.Weight.DataType())})
	shape := []int{batch, l.keyHeads, capacity, l.size / l.heads}
	return &KVCache{m.full(0, shape...), m.full(0, shape...), graph.NewVariable(storage.Int(0))}
}

// Reset empties the cache for a new sequence.
func (c *KVCache) Reset() error {
	if c == nil {
		return errors.New("nn: Reset: the cache is nil; make one with NewCache")
	}
	return c.Length.Set(storage.Int(0))
}

// extend appends k and v. It returns all keys and values, and the options that say which of them are held.
func (c *KVCache) extend(u use, k, v *graph.Node) (keys, values *graph.Node, held []ops.AttentionOption) {
	keys, values = u.read(c.Keys), u.read(c.Values)
	added, capacity := sizeOf(k, 2), sizeOf(keys, 2)
	u.require(sizeOf(u.in[0], 1) == added, "with a cache, each query needs a key of its own")
	u.require(sizeOf(keys, 0) == sizeOf(k, 0), "the cache is for a batch of %d", sizeOf(keys, 0))
	u.require(sizeOf(keys, 1) == sizeOf(k, 1) && sizeOf(keys, 3) == sizeOf(k, 3), "the cache was made by a layer of another shape")
	u.require(added <= capacity, "%d positions do not fit a cache of %d", added, capacity)
	start := u.below(u.g.Read(c.Length), capacity-added+1,
		u.fault("the cache holds %d of %d positions, and has no room for %d more; Reset it or make a larger one", capacity, added))
	keys, values = ops.CopyAt(keys, 2, start, k), ops.CopyAt(values, 2, start, v)
	end := ops.Add(start, added)
	u.g.Assign(c.Keys, keys)
	u.g.Assign(c.Values, values)
	u.g.Assign(c.Length, end)
	return keys, values, []ops.AttentionOption{ops.QueryStarts(start), ops.KeyLengths(end)}
}
