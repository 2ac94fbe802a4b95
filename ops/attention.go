package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// AttentionOption is a setting of [Attention].
type AttentionOption struct{ set func(*attention) }

type attention struct {
	causal bool
	scale  float64
	masks  []node
	hooks  []func(node) node
	rate   float64
	rng    *graph.RNG
	shape  []int // of the scores
}

// Causal lets query i attend only to the keys up to i. As in PyTorch, both count
// from their first element, so queries that continue a cache of keys need a [Mask] instead.
func Causal() AttentionOption { return AttentionOption{func(a *attention) { a.causal = true }} }

// Mask limits what each query attends to. It must broadcast to [..., queries, keys].
// A Bool or Uint8 mask is true where attention is allowed. A mask of the queries'
// type is added to the scaled scores, where -Inf forbids, and has a gradient.
// Several masks, and [Causal], all apply together.
func Mask(mask *graph.Node) AttentionOption {
	return AttentionOption{func(a *attention) { a.masks = append(a.masks, mask) }}
}

// Scale sets the factor of the scores. The default is 1/√D for queries of D elements.
func Scale(factor float64) AttentionOption {
	return AttentionOption{func(a *attention) { a.scale = factor }}
}

// DropWeights applies [Dropout] to the attention weights, after any [OnWeights].
func DropWeights(p float64, rng *graph.RNG) AttentionOption {
	return AttentionOption{func(a *attention) { a.rate, a.rng = p, rng }}
}

// OnWeights replaces the attention weights, of shape [..., queries, keys], by what f
// makes of them, which must have their shape and type. It is also the place to look
// at them. For inputs of a half type they are Float32.
func OnWeights(f func(weights *graph.Node) *graph.Node) AttentionOption {
	return AttentionOption{func(a *attention) { a.hooks = append(a.hooks, f) }}
}

// Attention returns Softmax(q·kᵀ·scale)·v, of shape [..., queries, E], for q of shape
// [..., queries, D], k of shape [..., keys, D] and v of shape [..., keys, E]. The
// leading axes, such as batch and heads, broadcast. A query whose keys are all
// masked gives zeros and passes no gradient. Halves are computed in Float32.
//
// Large weights are not stored, so memory grows linearly with the length, and what [Causal] hides is
// skipped. They are stored if there is OnWeights, more than one float Mask, a gradient of one or
// a second derivative, and on a GPU if D or E is above 128.
//
// Its options are [Causal], [Mask], [Scale], [DropWeights] and [OnWeights].
func Attention(q, k, v *graph.Node, opts ...AttentionOption) *graph.Node {
	c := begin("Attention", q, k, v).floats()
	a := attention{shape: c.scoreShape(), scale: 1 / math.Sqrt(float64(max(shapeOf(q)[rank(q)-1], 1)))}
	for _, o := range opts {
		if o.set != nil {
			o.set(&a)
		}
	}
	for _, mask := range a.masks {
		c := begin(c.name, q, k, v, mask)
		if dt := mask.DataType(); dt != storage.Bool && dt != storage.Uint8 && dt != q.DataType() {
			c.fail("a mask must be bool, uint8 or %v, not %v; use Cast", q.DataType(), dt)
		}
		if !layout.Broadcasts(shapeOf(mask), a.shape) {
			c.fail("the mask does not broadcast to the shape of the scores, %v", a.shape)
		}
	}
	return c.widened(func(wide call) node {
		if a.fuses(wide.in) {
			return a.fused(wide, c.dropout(a.rate, a.rng))
		}
		weights := a.weights(wide.in[0], wide.in[1])
		for _, hook := range a.hooks {
			if hook == nil {
				c.fail("the function of OnWeights is nil")
			}
			old := weights
			weights = hook(old)
			if begin(c.name, old, weights); weights.DataType() != old.DataType() || !slices.Equal(weights.Shape(), old.Shape()) {
				c.fail("the function of OnWeights turned %v into %v", old, weights)
			}
		}
		return a.mix(weights, c.dropout(a.rate, a.rng), wide.in[2])
	})
}

func (a attention) mix(weights node, d dropout, v node) node {
	if d.p > 0 {
		weights = d.apply(Broadcast(weights, a.shape...))
	}
	return MatMul(weights, v)
}

// scoreShape checks the shapes of the queries, keys and values, and returns [..., queries, keys].
func (c call) scoreShape() []int {
	var leads, matrices [][]int
	for _, n := range c.in {
		if rank(n) < 2 {
			c.fail("queries, keys and values must have a rank of at least 2")
		}
		leads, matrices = append(leads, n.Shape()[:rank(n)-2]), append(matrices, n.Shape()[rank(n)-2:])
	}
	q, k, v := matrices[0], matrices[1], matrices[2]
	if q[1] != k[1] {
		c.fail("a query has %d elements, but a key has %d", q[1], k[1])
	}
	if k[0] != v[0] {
		c.fail("there are %d keys, but %d values", k[0], v[0])
	}
	lead, err := layout.Broadcast(leads...)
	c.check(err)
	shape := append(lead, q[0], k[0])
	c.check(layout.Check(shape, c.in[0].DataType().Size()))
	return shape
}

// weights applies the masks and the softmax to the scores.
func (a attention) weights(q, k node) node {
	scores := Mul(MatMul(q, SwapAxes(k, -1, -2)), a.scale)
	g, shape := scores.Graph(), scores.Shape()
	queries, keys := shape[len(shape)-2], shape[len(shape)-1]
	var allowed node
	if a.causal {
		allowed = LessEqual(Arange(g, storage.Int64, keys), Unsqueeze(Arange(g, storage.Int64, queries), 1))
	} else {
		allowed = Ones(g, storage.Bool, 1, 1)
	}
	// The products around it round as IEEE arithmetic does, so the cheaper gradient serves.
	last := []int{len(shape) - 1}
	if len(a.masks) == 0 {
		return softmax(Where(allowed, scores, math.Inf(-1)), last, softmaxGrad(last))
	}
	for _, mask := range a.masks {
		if mask.DataType().IsFloat() {
			scores, mask = Add(scores, Cast(mask, scores.DataType())), NotEqual(mask, math.Inf(-1))
		}
		allowed = And(allowed, mask)
	}
	// A row without keys takes the softmax of zeros, which keeps NaN out of its gradient.
	hasKeys := keep(Any, allowed, []int{-1})
	floor := Where(hasKeys, Full(g, scores.DataType(), math.Inf(-1)), 0)
	return Where(hasKeys, softmax(Where(allowed, scores, floor), last, softmaxGrad(last)), 0)
}
