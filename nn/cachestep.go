package nn

import (
	"errors"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// CacheStep is what one pass through a model adds to a [Cache]. Like a node, it is valid only inside its build
// callback. A nil step is a pass without a cache, so that a model is written once for training and decoding.
type CacheStep struct {
	keys, values          []*graph.Variable
	batch, time, capacity int
	rows, starts, ends    *graph.Node // [batch]
	positions             *graph.Node // [batch, time]
	// For each token, [batch·time]: whether it is no padding, and the token that is written for it, if there is any
	// padding; and the row and the position that it goes to. Padding repeats the write of a real token.
	isReal, source, row, position *graph.Node
}

// Extend begins a pass over new tokens, and adds them to the lengths. x is any node whose first axes are
// [batch, time], such as the tokens. Each of the others is Int32 or Int64 of shape [batch], or nil:
//   - rows has the row of the cache that each sequence continues. By default they are 0, 1, 2 and so on.
//   - starts has the position of each first token, and what the row holds from there on is forgotten.
//     It is at most the row's length, which is the default.
//   - counts says how many of each sequence's tokens are real, by default all. The rest are padding on the right.
//     A count of 0 leaves the row alone, so such sequences can fill up a batch, though not all of it.
//
// A call fails and changes nothing if a row has no room for its tokens, or gets them from two sequences.
func (c *Cache) Extend(x, rows, starts, counts *graph.Node) *CacheStep {
	u := begin("Extend", slices.DeleteFunc([]*graph.Node{x, rows, starts, counts}, func(n *graph.Node) bool { return n == nil && x != nil })...)
	u.require(len(x.Shape()) >= 2 && sizeOf(x, 0) > 0 && sizeOf(x, 1) > 0, "the input must begin with the axes [batch, time], which are not empty")
	g, s := u.g, &CacheStep{batch: sizeOf(x, 0), time: sizeOf(x, 1)}
	for _, n := range u.in[1:] {
		u.require(isIndex(n) && slices.Equal(n.Shape(), []int{s.batch}), "rows, starts and counts must be int32 or int64 of shape [%d], or nil", s.batch)
	}
	var lengths *graph.Variable
	var size int
	err := c.locked(u.name, func() error {
		lengths, s.keys, s.values = c.Lengths, c.Keys, c.Values
		size, s.capacity = c.size()
		for _, v := range slices.Concat([]*graph.Variable{lengths}, s.keys, s.values) {
			g.Read(v) // now, so that the build goes on if another goroutine makes the cache grow
		}
		return nil
	})
	if failure, ok := errors.AsType[*graph.Error](err); ok {
		panic(failure)
	}
	u.check(errors.Unwrap(err))
	u.require(size > 0 && s.capacity > 0, "the cache has no room; call Reserve")

	if rows == nil {
		u.require(s.batch <= size, "a batch of %d does not fit a cache of %d rows; call Reserve", s.batch, size)
		s.rows = ops.Arange(g, storage.Int64, s.batch)
	} else {
		s.rows = u.below(rows, size, u.fault("row %d is out of range for a cache of %d rows; call Reserve", size))
	}
	added := ops.Full(g, storage.Int64, s.time, s.batch)
	if counts != nil {
		added = u.below(counts, s.time+1, u.fault("count %d is out of range for %d tokens", s.time))
	}
	held, isUsed := ops.IndexSelect(g.Read(lengths), 0, s.rows), ops.Greater(added, 0)
	if s.starts = held; starts != nil {
		s.starts = ops.Where(isUsed, ops.Cast(starts, storage.Int64), 0)
		s.starts = u.where(ops.And(ops.GreaterEqual(s.starts, 0), ops.LessEqual(s.starts, held)), s.starts,
			u.fault("start %d is negative, or past the positions that its row holds"))
	}
	s.ends = u.below(ops.Add(s.starts, added), s.capacity+1, u.fault("a row would hold %d positions, but the cache has room for %d; call Reserve", s.capacity))
	if rows != nil && s.batch > 1 {
		users := ops.Sum(ops.And(ops.Equal(ops.Unsqueeze(s.rows, 1), s.rows), isUsed), 1)
		s.rows = u.where(ops.LessEqual(users, 1), s.rows, u.fault("two sequences of the batch continue row %d"))
	}
	s.ends = ops.Where(isUsed, s.ends, 0)
	g.Assign(lengths, ops.IndexAdd(g.Read(lengths), 0, s.rows, ops.Where(isUsed, ops.Sub(s.ends, held), 0)))
	s.place(u, counts != nil)
	return s
}

// place finds where the tokens go. That is in range even after a fault, when the ends are 0.
func (s *CacheStep) place(u use, isPadded bool) {
	s.positions = ops.Add(ops.Unsqueeze(s.starts, 1), ops.Arange(u.g, storage.Int64, s.time))
	isReal := ops.And(ops.GreaterEqual(s.positions, 0), ops.Less(s.positions, ops.Unsqueeze(s.ends, 1)))
	s.positions = ops.Where(isReal, s.positions, 0)
	s.row, s.position = ops.Flatten(ops.Broadcast(ops.Unsqueeze(s.rows, 1), s.batch, s.time), 0), ops.Flatten(s.positions, 0)
	if isPadded {
		s.isReal = ops.Flatten(isReal, 0)
		first := u.where(ops.Any(s.isReal), ops.ArgMax(ops.Cast(s.isReal, storage.Int64)), u.fault("all counts are %d"))
		s.source = ops.Where(s.isReal, ops.Arange(u.g, storage.Int64, s.batch*s.time), first)
		s.row, s.position = ops.IndexSelect(s.row, 0, s.source), ops.IndexSelect(s.position, 0, s.source)
	}
}

// Positions returns the Int64 position of each token in its sequence, and 0 for padding. x begins with the
// axes [batch, time], which are the result's. With a nil step the result is [time], from 0 on.
func (s *CacheStep) Positions(x *graph.Node) *graph.Node {
	u := begin("Positions", x)
	u.require(len(x.Shape()) >= 2, "the input must begin with the axes [batch, time]")
	if s == nil {
		return ops.Arange(u.g, storage.Int64, sizeOf(x, 1))
	}
	u.with(s.positions).require(sizeOf(x, 0) == s.batch && sizeOf(x, 1) == s.time, "the step is for %d sequences of %d tokens", s.batch, s.time)
	return s.positions
}

// Attend stores a layer's new keys and values, and is ops.Attention over all that their rows then hold. q, k
// and v are [batch, heads, time, size], and k and v may have fewer heads, as with ops.GroupedHeads. A decoder
// passes ops.Causal. A mask has one key for each position of the capacity. Every layer must attend in each step.
func (s *CacheStep) Attend(layer int, q, k, v *graph.Node, opts ...ops.AttentionOption) *graph.Node {
	opts = append(slices.Clip(opts), ops.GroupedHeads())
	if s == nil {
		return ops.Attention(q, k, v, opts...)
	}
	u := begin("Attend", q, k, v)
	u.with(s.rows).require(layer >= 0 && layer < len(s.keys), "layer %d is out of range for a cache of %d layers", layer, len(s.keys))
	u.floats(q, k, v)
	u.require(len(q.Shape()) == 4 && sizeOf(q, 0) == s.batch && sizeOf(q, 2) == s.time, "the queries must be [%d, heads, %d, size]", s.batch, s.time)
	keys, values := s.store(u, "the keys", s.keys[layer], k), s.store(u, "the values", s.values[layer], v)
	dt := q.DataType()
	if keys.DataType() != dt { // only a cast that is exact is left to the kernel
		if dt = widen(q).DataType(); keys.DataType() == storage.Float64 {
			dt = storage.Float64
		}
	}
	opts = append(opts, ops.KeyRows(s.rows), ops.QueryStarts(s.starts), ops.KeyLengths(s.ends))
	return ops.Cast(ops.Attention(ops.Cast(q, dt), ops.Cast(keys, dt), ops.Cast(values, dt), opts...), q.DataType())
}

// store writes x to a variable, and returns its new value.
func (s *CacheStep) store(u use, what string, to *graph.Variable, x *graph.Node) *graph.Node {
	old := u.g.Read(to)
	heads, size := sizeOf(old, 1), sizeOf(old, 3)
	u.shaped(what, x, s.batch, heads, s.time, size)
	x = ops.Reshape(ops.SwapAxes(ops.Cast(x, old.DataType()), 1, 2), -1, heads, size)
	isReal := ops.Ones(u.g, storage.Bool)
	if s.source != nil {
		x, isReal = ops.IndexSelect(x, 0, s.source), ops.Unsqueeze(s.isReal, 1, 2)
	}
	matrix := ops.Add(ops.Mul(ops.Unsqueeze(s.row, 1), heads), ops.Arange(u.g, storage.Int64, heads))
	u.g.Assign(to, put(old, ops.Add(ops.Mul(matrix, s.capacity), ops.Unsqueeze(s.position, 1)), x, isReal))
	return u.g.Read(to)
}

// put returns x with the vectors of src in place of those on its last axis that have
// the given numbers. A vector that is not real repeats another, and gets no gradient.
func put(x, numbers, src, isReal *graph.Node) *graph.Node {
	return graphs.Apply(x.Graph(), bridge.Op[*graph.Node]{Name: "Attend", Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
		size, n := in[0].Shape[len(in[0].Shape)-1], in[1].Len()
		return in[0].Reshape(in[0].Len()/size, size).Put(in[1].Reshape(n), in[2].Reshape(n, size)).Reshape(in[0].Shape...)
	}, Grad: func(at bridge.Backward[*graph.Node], i int) *graph.Node {
		if src := at.In[2]; i == 0 {
			return put(at.Grad, at.In[1], ops.Zeros(src.Graph(), src.DataType(), src.Shape()...), at.In[3])
		}
		return ops.Where(at.In[3], ops.IndexSelect(ops.Reshape(at.Grad, -1, sizeOf(at.Grad, -1)), 0, at.In[1]), 0)
	}}, x, numbers, src, isReal)
}

// where returns integers as Int64, and fails the call unless ok is true for each.
func (u use) where(ok, n *graph.Node, fault ir.Fault) *graph.Node {
	return graphs.Apply(u.g, bridge.Op[*graph.Node]{Name: u.name, Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
		return in[1].Require(in[0], fault)
	}}, ok, n)
}
