package nn

import (
	"math"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/ops"
)

// MultiheadAttention projects queries, keys and values, attends with each head, and
// projects the joined results. Its inputs are [batch, time, features].
type MultiheadAttention struct {
	InProjWeight *graph.Variable // [3·size, size], for queries, keys and values; fewer rows with KeyValueHeads
	// These three replace InProjWeight if the keys or values have sizes of their own.
	QProjWeight, KProjWeight, VProjWeight *graph.Variable
	InProjBias                            *graph.Variable // one for each of those rows, or nil
	OutProj                               *Linear
	Dropout                               *Dropout // of the attention weights, or nil

	size, heads, keyHeads int
	causal                bool
	window                int     // or 0
	rotaryBase            float64 // or 0
}

// NewMultiheadAttention splits size features among the heads. The input projections
// start Xavier-uniform, the output projection as a Linear, and the biases as zeros.
// It takes [Causal], [KeyValueHeads], [SlidingWindow], [Rotary], [DropoutRate] (0 by default), [KeyValueSizes] and [NoBias].
func NewMultiheadAttention(rng *rand.Rand, size, heads int, opts ...LayerOption) (layer *MultiheadAttention) {
	defer keepFailure(&layer)
	return construct("NewMultiheadAttention", layerOptions{keySize: size, valueSize: size}, opts,
		"Causal", "KeyValueHeads", "SlidingWindow", "Rotary", "DropoutRate", "KeyValueSizes", "NoBias").attention(rng, size, heads)
}

func (m maker) attention(rng *rand.Rand, size, heads int) *MultiheadAttention {
	m.require(size > 0 && heads > 0 && size%heads == 0, "%d features do not split among %d heads", size, heads)
	xavier := func(out, in int) *graph.Variable { return m.uniform(rng, math.Sqrt(6/float64(out+in)), out, in) }
	l := &MultiheadAttention{size: size, heads: heads, keyHeads: heads, causal: m.causal}
	if m.keyHeads != nil {
		l.keyHeads = *m.keyHeads
		m.require(l.keyHeads > 0 && heads%l.keyHeads == 0, "%d heads do not split among %d heads of keys", heads, l.keyHeads)
	}
	if m.window != nil {
		l.window = *m.window
		m.atLeast("the window", l.window, 1)
	}
	if m.rotaryBase != nil {
		l.rotaryBase = *m.rotaryBase
		m.require(l.rotaryBase > 0 && !math.IsInf(l.rotaryBase, 0), "the base of Rotary must be positive and finite, but is %v", l.rotaryBase)
		m.require(size/heads%2 == 0, "Rotary needs heads of an even size, not %d", size/heads)
	}
	shared := size / heads * l.keyHeads
	if l.InProjBias = m.zeroBias(size + 2*shared); m.keySize == size && m.valueSize == size {
		l.InProjWeight = xavier(size+2*shared, size)
	} else {
		l.QProjWeight, l.KProjWeight, l.VProjWeight = xavier(size, size), xavier(shared, m.keySize), xavier(shared, m.valueSize)
	}
	l.OutProj, l.Dropout = &Linear{Weight: m.weight(rng, size, size, size), Bias: m.zeroBias(size)}, m.innerDropout(rng)
	return l
}

// AttentionOption configures one use of attention.
type AttentionOption option[attentionOptions]

type attentionOptions struct {
	padding, masks, lengths []*graph.Node
	cache                   *KVCache
	cached                  bool
	step                    *CacheStep
	layer                   int
}

// PaddingMask hides keys: the Bool or Uint8 mask is [batch, keys], and true at
// padding. A mask of the input's type is added to the scores instead.
func PaddingMask(mask *graph.Node) AttentionOption {
	return AttentionOption{"PaddingMask", func(o *attentionOptions) { o.padding = append(o.padding, mask) }}
}

// AttentionMask hides keys from single queries. The mask is [queries, keys], or has
// four axes that broadcast to [batch, heads, queries, keys]. As in PyTorch's layer,
// and unlike ops.Mask, a Bool or Uint8 mask is true where attention is forbidden.
// A mask of the input's type is added to the scores.
func AttentionMask(mask *graph.Node) AttentionOption {
	return AttentionOption{"AttentionMask", func(o *attentionOptions) { o.masks = append(o.masks, mask) }}
}

// Cached appends the keys and values to a cache, and attends to all that it then
// holds. So the input continues the sequence of the earlier calls. Masks then have
// one key for each position of the cache's capacity.
func Cached(cache *KVCache) AttentionOption {
	return AttentionOption{"Cached", func(o *attentionOptions) { o.cache, o.cached = cache, true }}
}

// InCache is [Cached] for one layer of a step of a [Cache]. A nil step means no cache.
func InCache(step *CacheStep, layer int) AttentionOption {
	return AttentionOption{"InCache", func(o *attentionOptions) { o.step, o.layer = step, layer }}
}

// KeyLengths hides the keys from each sequence's length on, as a [PaddingMask]
// would, but they cost no time. lengths is Int32 or Int64, of shape [batch].
func KeyLengths(lengths *graph.Node) AttentionOption {
	return AttentionOption{"KeyLengths", func(o *attentionOptions) { o.lengths = append(o.lengths, lengths) }}
}

// Forward is self-attention. It maps [batch, time, size] to the same shape.
func (l *MultiheadAttention) Forward(x *graph.Node) *graph.Node { return l.ForwardWith(x, x, x) }

// ForwardWith returns [batch, queries, size]. The key and the value have the same
// batch, and a time axis of their own. All masks apply together with [Causal]. A
// query with no key left attends to nothing, and gives the output's bias.
func (l *MultiheadAttention) ForwardWith(query, key, value *graph.Node, opts ...AttentionOption) *graph.Node {
	constructed(l)
	u := begin("MultiheadAttention", query, key, value)
	o := configure(u, attentionOptions{}, opts, "PaddingMask", "AttentionMask", "KeyLengths", "Cached", "InCache")
	u.floats(query, key, value)
	for _, n := range u.in {
		u.require(len(n.Shape()) == 3, "the inputs must be [batch, time, features]")
		u.require(sizeOf(n, 0) == sizeOf(query, 0), "the batch sizes %d and %d differ", sizeOf(query, 0), sizeOf(n, 0))
	}
	u.require(sizeOf(key, 1) == sizeOf(value, 1), "there are %d keys, but %d values", sizeOf(key, 1), sizeOf(value, 1))
	u.require(!o.cached || o.cache != nil, "the cache is nil; make one with NewCache")
	u.require(!o.cached || o.step == nil, "Cached and InCache do not go together")
	u.require(o.lengths == nil || !o.cached && o.step == nil, "KeyLengths does not go with a cache; give Cache.Extend the counts")
	q, k, v := l.projectHeads(u)
	if l.rotaryBase != 0 {
		q, k = l.rotate(q, query, o), l.rotate(k, key, o)
	}

	var settings []ops.AttentionOption
	if o.cached {
		k, v, settings = o.cache.extend(u, k, v)
	}
	keys := sizeOf(k, 2)
	if o.step != nil {
		keys = o.step.capacity
	}
	if l.causal {
		settings = append(settings, ops.Causal())
	}
	if l.window > 0 {
		settings = append(settings, ops.SlidingWindow(l.window))
	}
	for _, lengths := range o.lengths {
		settings = append(settings, ops.KeyLengths(lengths))
	}
	for _, mask := range o.padding {
		u.with(mask).shaped("the padding mask", mask, sizeOf(q, 0), keys)
		settings = append(settings, forbid(u.with(mask), ops.Unsqueeze(mask, 1, 2)))
	}
	for _, mask := range o.masks {
		u := u.with(mask)
		u.require(len(mask.Shape()) == 2 || len(mask.Shape()) == 4, "the attention mask must be [queries, keys] or [batch, heads, queries, keys]")
		settings = append(settings, forbid(u, mask))
	}
	if l.Dropout != nil && u.g.Training() {
		settings = append(settings, ops.DropWeights(l.Dropout.p, l.Dropout.source(u)))
	}
	y := ops.SwapAxes(o.step.Attend(o.layer, q, k, v, settings...), 1, 2)
	return l.OutProj.Forward(ops.Reshape(y, query.Shape()...))
}

// rotate gives the heads that were projected from x their positions.
func (l *MultiheadAttention) rotate(heads, x *graph.Node, o attentionOptions) *graph.Node {
	positions := o.step.Positions(x)
	if o.cached {
		positions = ops.Add(positions, x.Graph().Read(o.cache.Length))
	}
	return ops.Rotary(heads, positions, ops.RotaryFrequencies(x.Graph(), l.size/l.heads, l.rotaryBase))
}

// forbid turns a mask of what is hidden into one of what is allowed.
func forbid(u use, mask *graph.Node) ops.AttentionOption {
	if mask.DataType().IsFloat() {
		u.floats(u.in[0], mask)
		return ops.Mask(mask)
	}
	return ops.Mask(ops.Not(mask))
}

// projectHeads returns the projections of the three inputs, each as [batch, heads, time, size/heads].
func (l *MultiheadAttention) projectHeads(u use) (q, k, v *graph.Node) {
	shared := l.size / l.heads * l.keyHeads
	starts := []int{0, l.size, l.size + shared, l.size + 2*shared}
	share := func(n *graph.Node, i int) *graph.Node {
		if n == nil {
			return nil
		}
		return ops.Slice(n, 0, starts[i], starts[i+1])
	}
	joint, bias := u.optional(l.InProjWeight), u.optional(l.InProjBias)
	var parts []*graph.Node
	if x := u.in[0]; joint != nil && x == u.in[1] && x == u.in[2] {
		u.features("the input", x, l.size)
		parts = ops.Split(project(x, joint, bias), -1, l.size, shared, shared)
	} else {
		for i, own := range []*graph.Variable{l.QProjWeight, l.KProjWeight, l.VProjWeight} {
			weight := share(joint, i)
			if joint == nil {
				weight = u.read(own)
			}
			u.features([]string{"the query", "the key", "the value"}[i], u.in[i], sizeOf(weight, -1))
			if quant.Of(l.InProjWeight) == nil {
				parts = append(parts, project(u.in[i], weight, share(bias, i)))
			} else { // only a product with the whole weight reads its codes
				parts = append(parts, ops.Slice(project(u.in[i], joint, bias), -1, starts[i], starts[i+1]))
			}
		}
	}
	for i, part := range parts {
		parts[i] = ops.SwapAxes(ops.Reshape(part, sizeOf(part, 0), sizeOf(part, 1), sizeOf(part, 2)*l.heads/l.size, l.size/l.heads), 1, 2)
	}
	return parts[0], parts[1], parts[2]
}
