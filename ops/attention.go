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
	causal, grouped       bool
	window                *int
	scale                 float64
	masks                 []node
	rows, starts, lengths []node // the last of each counts
	hooks                 []func(node) node
	rate                  float64
	rng                   *graph.RNG

	shape []int // of the scores
	group int   // heads of queries for each head of keys
	spans node  // as for ir.Attention, or nil
	// unrounded is as for ir.Attention. Training leaves it out, since a gradient would need a forward pass of its own.
	unrounded bool
}

// Causal hides the keys after each query's position. As in PyTorch, both count from their
// first element, so queries that continue a cache of keys need [QueryStarts] too.
func Causal() AttentionOption { return AttentionOption{func(a *attention) { a.causal = true }} }

// SlidingWindow hides the keys that are size or more positions away from a query, on
// either side. With [Causal], a query sees its own position and the size-1 before it.
func SlidingWindow(size int) AttentionOption {
	return AttentionOption{func(a *attention) { a.window = &size }}
}

// GroupedHeads lets the keys and values have fewer heads than the queries, on the third axis from the
// end. Neighbouring heads of queries then share one, which is not copied. It is PyTorch's enable_gqa.
func GroupedHeads() AttentionOption { return AttentionOption{func(a *attention) { a.grouped = true }} }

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
// hidden gives zeros and passes no gradient. A key or a value that no query
// may see has no effect, even if it is NaN. Halves are computed in Float32.
//
// Large weights are not stored, so memory grows linearly with the length, and what [Causal], [SlidingWindow]
// and [KeyLengths] hide is skipped. They are stored if there is OnWeights, more than one float Mask, a
// gradient of one or through KeyRows, or a second derivative, and on a GPU if D or E is above 128 (256 under mixed
// precision on compute capability 9.0). Where that is faster, a GPU makes them whole for a moment, which takes up to
// an eighth of its memory.
//
// Its other options are [Mask], [GroupedHeads], [QueryStarts], [KeyRows], [Scale], [DropWeights] and [OnWeights].
func Attention(q, k, v *graph.Node, opts ...AttentionOption) *graph.Node {
	c := begin("Attention", q, k, v).floats()
	if min(rank(q), rank(k), rank(v)) < 2 {
		c.fail("queries, keys and values must have a rank of at least 2")
	}
	a := attention{scale: 1 / math.Sqrt(float64(max(shapeOf(q)[rank(q)-1], 1)))}
	a.unrounded = q.DataType() == storage.BFloat16 && !q.Graph().Training()
	for _, o := range opts {
		if o.set != nil {
			o.set(&a)
		}
	}
	if a.window != nil && *a.window < 1 {
		c.fail("the window must be at least 1, but is %d", *a.window)
	}
	a.shape, a.group = a.scoreShape(c)
	a.spans = a.checkSpans(c)
	for _, mask := range a.masks {
		c := begin(c.name, q, k, v, mask)
		if dt := mask.DataType(); dt != storage.Bool && dt != storage.Uint8 && dt != q.DataType() {
			c.fail("a mask must be bool, uint8 or %v, not %v; use Cast", q.DataType(), dt)
		}
		if !layout.Broadcasts(shapeOf(mask), a.shape) {
			c.fail("the mask does not broadcast to the shape of the scores, %v", a.shape)
		}
	}
	return c.widened(func(wide call) (y node) {
		compose := func() { y = a.composed(wide.in, func(weights node) node { return a.changed(c, weights) }) }
		switch {
		case c.isRecorded() && a.hooks == nil && a.rows == nil && c.dropout(a.rate, a.rng).p == 0:
			return a.plain(wide.in)
		case c.isRecorded() || !a.fuses(wide.in):
			compose()
		case a.routine().LosesToProducts(graphs.Value(wide.in[0]), graphs.Value(wide.in[2]), a.shape):
			q.Graph().Recompute(compose)
		default:
			return a.fused(wide, c.dropout(a.rate, a.rng))
		}
		return y
	})
}

// changed returns the weights after the hooks and dropout.
func (a attention) changed(c call, weights node) node {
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
	return a.drop(weights, c.dropout(a.rate, a.rng))
}

// scoreShape checks the shapes of the queries, keys and values. It returns
// [..., queries, keys], and how many heads of queries share one of keys.
func (a attention) scoreShape(c call) (shape []int, group int) {
	var leads, matrices [][]int
	for _, n := range c.in {
		leads, matrices = append(leads, n.Shape()[:rank(n)-2]), append(matrices, n.Shape()[rank(n)-2:])
	}
	q, k, v := matrices[0], matrices[1], matrices[2]
	if q[1] != k[1] {
		c.fail("a query has %d elements, but a key has %d", q[1], k[1])
	}
	if k[0] != v[0] {
		c.fail("there are %d keys, but %d values", k[0], v[0])
	}
	own, firstHeads := leads[0], 0
	if a.rows != nil {
		if len(own) == 0 || len(leads[1]) != len(own) || !slices.Equal(leads[1], leads[2]) {
			c.fail("with KeyRows, keys and values must have the same leading axes, and as many as the queries")
		}
		leads[1][0], leads[2][0] = own[0], own[0]
	}
	if a.variesByRow() {
		firstHeads = 1
	}
	shared := c.leading(leads[1], leads[2])
	if group = 1; len(own) > firstHeads && len(shared) > 0 {
		heads, keyHeads := own[len(own)-1], &shared[len(shared)-1]
		if *keyHeads > 0 && heads > *keyHeads && (a.grouped || *keyHeads == 1) {
			if heads%*keyHeads != 0 {
				c.fail("%d heads of queries do not split among %d of keys", heads, *keyHeads)
			}
			group, *keyHeads = heads / *keyHeads, heads
		} else if *keyHeads > 1 && heads > *keyHeads && heads%*keyHeads == 0 {
			c.fail("the shapes do not broadcast: axis -3 has %d heads of queries, but %d of keys; to share those, use GroupedHeads", heads, *keyHeads)
		}
	}
	shape = append(c.leading(own, shared), q[0], k[0])
	c.check(layout.Check(shape, c.in[0].DataType().Size()))
	return shape, group
}

// leading broadcasts the axes before two matrices. Its error counts axes as in the operands.
func (c call) leading(a, b []int) []int {
	shape, err := layout.Broadcast(append(slices.Clip(a), 1, 1), append(slices.Clip(b), 1, 1))
	c.check(err)
	return shape[:len(shape)-2]
}
