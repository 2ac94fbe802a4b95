package onnx

import (
	"cmp"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	define(map[string]func(*call) node{"RotaryEmbedding": rotaryOp})
	defineMany(map[string]func(*call) []node{"Attention": attentionOp})
}

// byHeads returns x as [batch, heads, time, features]. The number of heads counts if it has three axes.
func (c *call) byHeads(x node, heads int) node {
	if rank(x) == 4 {
		return x
	}
	c.require(rank(x) == 3 && heads > 0, "its inputs must have four axes, or three and an attribute for the number of heads")
	return ops.SwapAxes(ops.Reshape(x, size(x, 0), size(x, 1), heads, size(x, 2)/heads), 1, 2)
}

// likeQueries undoes byHeads.
func (c *call) likeQueries(y node) node {
	if rank(c.in(0)) == 3 {
		y = ops.Flatten(ops.SwapAxes(y, 1, 2), 2)
	}
	if !c.in(0).DataType().IsFloat() { // codes
		return y
	}
	return ops.Cast(y, c.in(0).DataType())
}

func attentionOp(c *call) []node {
	keyHeads := c.int("kv_num_heads", 0)
	q, k, v, past := c.byHeads(c.in(0), c.int("q_num_heads", 0)), c.byHeads(c.in(1), keyHeads), c.byHeads(c.in(2), keyHeads), 0
	if c.has(4) || c.has(5) {
		k, v, past = ops.Concat(2, c.in(4), k), ops.Concat(2, c.in(5), v), size(c.in(4), 2)
	}
	out := []node{nil, k, v, nil}
	if c.dataType("softmax_precision", 0) == storage.Float64 {
		q = ops.Cast(q, storage.Float64)
	}
	k, v = ops.Cast(k, q.DataType()), ops.Cast(v, q.DataType())
	scale, keys, mask := c.float("scale", 1/math.Sqrt(float64(size(q, 3)))), size(k, 2), c.optional(3)
	if mask != nil { // it hides the keys that it is too short for
		hidden := 0.0
		if mask.DataType() != storage.Bool {
			mask, hidden = ops.Cast(mask, q.DataType()), math.Inf(-1)
		}
		mask = padOrCrop(mask, rank(mask)-1, 0, max(keys-size(mask, -1), 0), hidden)
	}
	if c.wants(3) || c.float("softcap", 0) > 0 {
		out[0], out[3] = c.attendInSteps(q, k, v, mask, scale, past)
		return out
	}
	opts := []ops.AttentionOption{ops.Scale(scale), ops.GroupedHeads()}
	if mask != nil {
		opts = append(opts, ops.Mask(mask))
	}
	if c.flag("is_causal") {
		opts = append(opts, causalFrom(c.g, past)...)
	}
	if c.has(6) {
		opts = append(opts, ops.KeyLengths(c.in(6)))
	}
	out[0] = c.likeQueries(ops.Attention(q, k, v, opts...))
	return out
}

// causalFrom is for queries that follow so many keys.
func causalFrom(g *graph.Graph, past int) []ops.AttentionOption {
	if past == 0 {
		return []ops.AttentionOption{ops.Causal()}
	}
	return []ops.AttentionOption{ops.Causal(), ops.QueryStarts(ops.Full(g, storage.Int64, past))}
}

// attendInSteps is for an Attention that caps its scores, or returns them as they are at one of its steps.
func (c *call) attendInSteps(q, k, v, mask node, scale float64, past int) (y, shown node) {
	heads, keys, hidden := size(q, 1), size(k, 2), math.Inf(-1)
	c.require(size(k, 1) > 0 && heads%size(k, 1) == 0, "%d heads of queries do not split among %d of keys", heads, size(k, 1))
	shared := func(x node) node {
		return ops.IndexSelect(unhalved(x), 1, ops.FloorDiv(c.steps(heads, 1, 0, 1), heads/size(k, 1)))
	}
	raw := ops.Mul(ops.MatMul(unhalved(q), ops.SwapAxes(shared(k), 2, 3)), scale)
	masked, key := raw, c.steps(keys, 1, 0, 1)
	if mask != nil && mask.DataType() == storage.Bool {
		masked = ops.Where(mask, masked, hidden)
	} else if mask != nil {
		masked = ops.Add(masked, unhalved(mask))
	}
	if c.flag("is_causal") {
		masked = ops.Where(ops.LessEqual(key, ops.Add(c.steps(size(q, 2), 1, 0, 2), past)), masked, hidden)
	}
	if c.has(6) {
		masked = ops.Where(ops.Less(key, ops.Reshape(c.in(6), size(q, 0), 1, 1, 1)), masked, hidden)
	}
	capped, isHidden := masked, ops.Equal(masked, hidden)
	if limit := c.float("softcap", 0); limit > 0 { // the standard caps after it masks, which must not bring a hidden key back
		capped = ops.Where(isHidden, hidden, ops.Mul(ops.Tanh(ops.Div(masked, limit)), limit))
	}
	blind := ops.Unsqueeze(ops.All(isHidden, 3), 3) // such a query gives zeros, as in ops.Attention
	weights := ops.Where(blind, 0, ops.Softmax(ops.Where(blind, 0, capped), 3))
	mode := c.int("qk_matmul_output_mode", 0)
	shown = at([]node{raw, masked, capped, weights}, max(mode, 0))
	c.require(mode >= 0 && shown != nil, "its qk_matmul_output_mode %d is not supported", mode)
	return c.likeQueries(ops.MatMul(weights, shared(v))), ops.Cast(shown, c.in(0).DataType())
}

func rotaryOp(c *call) node {
	x, cos, sin := c.byHeads(c.in(0), c.int("num_heads", 0)), c.in(1), c.in(2)
	if c.has(3) {
		cos, sin = ops.IndexSelect(cos, 0, c.in(3)), ops.IndexSelect(sin, 0, c.in(3))
	}
	return c.likeQueries(c.rotate(x, cos, sin, cmp.Or(c.int("rotary_embedding_dim", 0), size(x, 3)), c.flag("interleaved")))
}

// rotate turns the first features of heads, by tables of [batch, time, turned/2].
func (c *call) rotate(x, cos, sin node, turned int, interleaved bool) node {
	x, pairAxis := unhalved(x), 3
	if interleaved {
		pairAxis = 4
	}
	table := func(t node) node {
		c.require(rank(t) == 3 && 2*size(t, 2) == turned, "its tables must have an angle for each position and pair of %d features", turned)
		return ops.Unsqueeze(unhalved(t), 1, pairAxis)
	}
	cos, sin, parts := table(cos), table(sin), ops.Split(x, 3, turned, -1)
	pairs := ops.Reshape(parts[0], slices.Insert(append(x.Shape()[:3], turned/2), pairAxis, 2)...)
	y := ops.Flatten(rotated(pairs, ops.Concat(pairAxis, cos, cos), ops.Concat(pairAxis, ops.Neg(sin), sin), pairAxis), 3)
	if turned < size(x, 3) {
		y = ops.Concat(3, y, parts[1])
	}
	return y
}

// rotated turns the pairs on an axis of size 2, with the kernels of ops.Rotary. The first sine of each is negated.
func rotated(pairs, cos, sin node, axis int) node {
	swapped := ops.Flip(pairs, axis)
	if graphs.Value(pairs).Builder().Target.Interprets {
		swapped = ops.Concat(axis, ops.Slice(pairs, axis, 1, 2), ops.Slice(pairs, axis, 0, 1))
	}
	return ops.Add(ops.Mul(pairs, cos), ops.Mul(swapped, sin))
}
