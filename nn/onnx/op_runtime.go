package onnx

import (
	"slices"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// These are the ops that ONNX Runtime's tools put into optimised models.
func init() {
	define(map[string]func(*call) node{
		"com.microsoft.Gelu":            unary(ops.GELU),
		"com.microsoft.BiasGelu":        binary(func(x, bias node) node { return ops.GELU(ops.Add(x, bias)) }),
		"com.microsoft.FastGelu":        func(c *call) node { return ops.GELUTanh(plus(c.in(0), c.optional(1))) },
		"com.microsoft.QuickGelu":       func(c *call) node { return ops.Mul(c.in(0), ops.Sigmoid(ops.Mul(c.in(0), c.float("alpha", 1.702)))) },
		"com.microsoft.RotaryEmbedding": runtimeRotaryOp,
		"com.microsoft.FusedMatMul":     fusedMatMulOp,
		"com.microsoft.FusedGemm": func(c *call) node {
			return c.activated(gemmOp(c), c.float("activation_alpha", 0), c.float("activation_beta", 0))
		},
		"com.microsoft.FusedConv": func(c *call) node {
			settings := c.floats("activation_params")
			return c.activated(plus(biased(c.convolve(c.in(0), c.in(1)), c.optional(2)), c.optional(3)), at(settings, 0), at(settings, 1))
		},
		"SimplifiedLayerNormalization": rmsNormOp,
	})
	defineMany(map[string]func(*call) []node{
		"com.microsoft.SkipLayerNormalization":           func(c *call) []node { return c.skipNorm(ops.Standardize, c.optional(3), c.optional(4)) },
		"com.microsoft.SkipSimplifiedLayerNormalization": func(c *call) []node { return c.skipNorm(ops.RMSNorm, nil, c.optional(3)) },
		"com.microsoft.EmbedLayerNormalization":          embedNormOp,
		"com.microsoft.Attention":                        projectedAttentionOp,
		"com.microsoft.MultiHeadAttention":               multiHeadAttentionOp,
		"com.microsoft.GroupQueryAttention":              groupQueryAttentionOp,
	})
}

func plus(x, optional node) node {
	if optional == nil {
		return x
	}
	return ops.Add(x, optional)
}

// lacks refuses the inputs from one on, and attributes that are above zero.
func (c *call) lacks(input int, attributes ...string) {
	for i := input; i < len(c.args); i++ {
		c.require(!c.has(i), "its input %d is not supported", i)
	}
	for _, name := range attributes {
		c.require(at(c.ints(name), 0) <= 0 && at(c.floats(name), 0) <= 0, "its %s is not supported", name)
	}
}

func (c *call) activated(x node, alpha, beta float64) node {
	switch c.string("activation", "") {
	case "":
		return x
	case "Clip":
		return ops.Clamp(x, alpha, beta)
	}
	return choice(c, "activation", "", activations).apply(x, alpha, beta)
}

func fusedMatMulOp(c *call) node {
	in := []node{c.in(0), c.in(1)}
	for i, name := range []string{"A", "B"} {
		n := rank(in[i])
		if c.flag("transBatch" + name) {
			in[i] = ops.Transpose(in[i], append(span(1, n-1), 0, n-1)...)
		}
		if c.flag("trans"+name) && n > 1 {
			in[i] = ops.SwapAxes(in[i], -1, -2)
		}
	}
	return c.times(ops.MatMul(in[0], in[1]), "alpha")
}

type norm = func(x node, eps float64, axes ...int) node

func (c *call) normed(f norm, x, scale, shift node) node {
	return ops.Cast(scaleAndShift(f(unhalved(x), c.float("epsilon", 1e-12), -1), scale, shift), x.DataType())
}

func (c *call) skipNorm(f norm, shift, bias node) []node {
	sum := plus(ops.Add(c.in(0), c.in(1)), bias)
	return []node{c.normed(f, sum, c.in(2), shift), nil, nil, sum}
}

func embedNormOp(c *call) []node {
	ids, positions, lengths := c.in(0), c.optional(8), ops.Zeros(c.g, storage.Int32, size(c.in(0), 0))
	if positions == nil {
		positions = ops.Arange(c.g, storage.Int64, size(ids, 1))
	}
	sum := ops.Add(ops.IndexSelect(c.in(2), 0, ids), ops.IndexSelect(c.in(3), 0, positions))
	if c.has(4) {
		sum = ops.Add(sum, ops.IndexSelect(c.in(4), 0, c.in(1)))
	}
	if c.has(7) {
		lengths = ops.Cast(ops.Sum(ops.Cast(ops.Equal(c.in(7), 1), storage.Int64), 1), storage.Int32)
	}
	return []node{c.normed(ops.Standardize, sum, c.in(5), c.in(6)), lengths, sum}
}

// turn is the standard's RotaryEmbedding for heads, with tables that positions index.
func (c *call) turn(x, cos, sin, positions node, interleaved bool) node {
	return c.rotate(x, ops.IndexSelect(cos, 0, positions), ops.IndexSelect(sin, 0, positions), 2*size(cos, -1), interleaved)
}

func runtimeRotaryOp(c *call) node {
	c.lacks(4, "is_packed_batching")
	c.require(c.float("scale", 1) == 1, "its scale is not supported")
	x, positions, heads := c.in(0), c.in(1), c.int("num_heads", 0)
	if heads == 0 {
		heads = size(x, -1) / (2 * size(c.in(2), -1))
	}
	if x = c.byHeads(x, heads); rank(positions) < 2 { // the first
		positions = ops.Add(ops.Reshape(positions, 1, 1), ops.Arange(c.g, storage.Int64, size(x, 2)))
	}
	return c.likeQueries(c.turn(x, c.in(2), c.in(3), positions, c.flag("interleaved")))
}

// attend is what Attention and MultiHeadAttention share. It returns the output, and the keys and values with their past.
func (c *call) attend(qkv, past []node, mask, bias node) []node {
	for i, x := range qkv {
		qkv[i] = c.byHeads(x, c.int("num_heads", 0))
	}
	q, k, v := qkv[0], qkv[1], qkv[2]
	if past != nil {
		k, v = ops.Concat(2, past[0], k), ops.Concat(2, past[1], v)
	}
	batch, keys := size(q, 0), size(k, 2)
	if mask != nil {
		if rank(mask) == 1 { // of lengths
			mask = ops.Less(ops.Arange(c.g, mask.DataType(), keys), ops.Reshape(mask, batch, 1))
		} else {
			mask = ops.Greater(mask, 0)
		}
		c.require(rank(mask) <= 3, "a mask of %d axes is not supported", rank(mask))
		bias = plus(ops.Where(ops.Reshape(mask, batch, 1, -1, keys), 0, ops.Full(c.g, q.DataType(), c.float("mask_filter_value", -1e4))), bias)
	}
	var opts []ops.AttentionOption
	if c.flag("unidirectional") {
		opts = causalFrom(c.g, keys-size(qkv[1], 2))
	}
	return []node{c.scaledAttention(q, k, v, bias, opts), k, v}
}

func (c *call) scaledAttention(q, k, v, bias node, opts []ops.AttentionOption) node {
	if bias != nil {
		opts = append(opts, ops.Mask(bias))
	}
	if scale := c.float("scale", 0); scale != 0 {
		opts = append(opts, ops.Scale(scale))
	}
	return c.likeQueries(ops.Attention(q, k, v, opts...))
}

func projectedAttentionOp(c *call) []node {
	c.lacks(6)
	return c.projectedAttention(plus(ops.MatMul(c.in(0), c.in(1)), c.optional(2)), c.optional(3), c.optional(4), c.optional(5))
}

// projectedAttention takes the queries, keys and values side by side, and the past keys and values stacked.
func (c *call) projectedAttention(qkv, mask, stacked, bias node) []node {
	c.lacks(len(c.args), "do_rotary", "past_present_share_buffer")
	sizes := c.ints("qkv_hidden_sizes", slices.Repeat([]int{size(c.in(1), -1) / 3}, 3)...)
	var past []node
	for i := 0; stacked != nil && i < 2; i++ {
		past = append(past, ops.Squeeze(ops.Slice(stacked, 0, i, i+1), 0))
	}
	out := c.attend(ops.Split(qkv, -1, sizes...), past, mask, bias)
	if !c.wants(1) {
		return out[:1]
	}
	return []node{out[0], ops.Stack(0, out[1:]...)}
}

func multiHeadAttentionOp(c *call) []node {
	c.lacks(8)
	qkv, past, first := []node{c.in(0), c.in(1), c.in(2)}, []node(nil), 0
	for i, x := range qkv {
		if c.has(3) && rank(x) == 3 {
			qkv[i], first = ops.Add(x, ops.Slice(c.in(3), 0, first, first+size(x, 2))), first+size(x, 2)
		}
	}
	if c.has(6) {
		past = []node{c.in(6), c.in(7)}
	}
	return c.attend(qkv, past, c.optional(4), c.optional(5))
}

// groupQueryAttentionOp has a cache whose rows are filled from the front, each to a length of its own.
func groupQueryAttentionOp(c *call) []node {
	c.lacks(11, "softcap", "smooth_softmax", "qk_output")
	heads, keyHeads := c.int("num_heads", 0), c.int("kv_num_heads", 0)
	var qkv []node
	if c.has(1) {
		qkv = []node{c.byHeads(c.in(0), heads), c.byHeads(c.in(1), keyHeads), c.byHeads(c.in(2), keyHeads)}
	} else {
		qkv = ops.Split(c.byHeads(c.in(0), heads+2*keyHeads), 1, heads, keyHeads, keyHeads)
	}
	batch, time, total := size(qkv[0], 0), size(qkv[0], 2), c.knownInt(6, 0)
	lengths := ops.Add(ops.Cast(ops.Reshape(c.in(5), batch), storage.Int64), 1)
	starts := ops.Maximum(ops.Sub(lengths, time), 0) // a prompt may be padded
	positions := c.optional(9)
	if positions == nil {
		positions = ops.Add(ops.Unsqueeze(starts, 1), ops.Arange(c.g, storage.Int64, time))
	}
	for i := 0; c.flag("do_rotary") && i < 2; i++ {
		qkv[i] = ops.Cast(c.turn(qkv[i], c.in(7), c.in(8), positions, c.flag("rotary_interleaved")), qkv[i].DataType())
	}
	for i := 1; i <= 2; i++ {
		past := ops.Slice(qkv[i], 2, 0, 0)
		if c.has(2 + i) {
			past = c.in(2 + i)
		}
		qkv[i] = c.appended(past, qkv[i], starts, max(total, size(past, 2)))
	}
	opts := []ops.AttentionOption{ops.GroupedHeads(), ops.Causal(), ops.QueryStarts(starts), ops.KeyLengths(lengths)}
	if window := c.int("local_window_size", -1); window > 0 {
		opts = append(opts, ops.SlidingWindow(window))
	}
	bias := c.optional(10)
	if bias != nil {
		bias = padOrCrop(bias, 3, 0, size(qkv[1], 2)-size(bias, 3), 0)
	}
	return []node{c.scaledAttention(qkv[0], qkv[1], qkv[2], bias, opts), qkv[1], qkv[2]}
}

// appended returns a cache of a length, whose rows have their past up to their start, then the new elements, and then zeros.
func (c *call) appended(past, fresh, starts node, length int) node {
	all, old, time := ops.Pad(ops.Concat(2, past, fresh), 2, 0, 1, 0), size(past, 2), size(fresh, 2)
	place := c.positions(length, 2, 3)
	since := ops.Sub(place, ops.Reshape(starts, -1, 1, 1))
	source := ops.Where(ops.Less(since, 0), ops.Minimum(place, old+time), ops.Add(ops.Minimum(since, time), old))
	heads := ops.Reshape(c.steps(count(all.Shape()[:2]), old+time+1, 0, 1), size(all, 0), size(all, 1), 1)
	return ops.IndexSelect(ops.Reshape(all, -1, size(all, 3)), 0, ops.Add(heads, source))
}
