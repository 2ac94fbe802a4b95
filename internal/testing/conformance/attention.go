package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	table("attention", attentionCases)
	suites["attention dropout"] = attentionDropout
}

// attentionDropout requires DropWeights to drop what Dropout would, in the result and in two orders of gradients.
func attentionDropout(d device) {
	rng := seeded("attention dropout")
	var in []*storage.Tensor
	for _, shape := range [][]int{{2, 5, 4}, {2, 7, 4}, {2, 7, 3}, {5, 7}} {
		a := zeroArray(shape...)
		for i := range a.data {
			a.data[i] = rng.NormFloat64()
		}
		in = append(in, d.tensor(storage.Float64, a))
	}
	run := func(drop func(rng *graph.RNG) ops.AttentionOption, opts ...graph.Option) []array {
		return d.call(graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
			rng := graph.NewRNG(7)
			y := ops.Attention(ops.Dropout(in[0], 0.2, rng), in[1], in[2], ops.Mask(in[3]), drop(rng))
			grads := graph.Grad(ops.Sum(ops.Mul(y, y)), in...)
			return slices.Concat([]node{y}, grads, graph.Grad(ops.Sum(ops.Mul(grads[1], grads[1])), in...))
		}, opts...), in...)
	}
	for _, c := range []struct {
		p    float64
		mode graph.Option
	}{{0.3, graph.Training()}, {1, graph.Training()}, {0.3, graph.EvalMode()}} {
		got := run(func(rng *graph.RNG) ops.AttentionOption { return ops.DropWeights(c.p, rng) }, c.mode)
		for i, want := range run(func(rng *graph.RNG) ops.AttentionOption {
			return ops.OnWeights(func(w node) node { return ops.Dropout(w, c.p, rng) })
		}, c.mode) {
			d.near(fmt.Sprintf("result %d at p = %v", i, c.p), got[i], want, 1e-11, 1e-11)
		}
	}
}

func attentionCases() []opCase {
	const sdpa = "F.scaled_dot_product_attention(a, b, c, "
	plain := func(settings string, q, k, v input, opts ...ops.AttentionOption) opCase {
		return ternary(sdpa+settings+")", func(a, b, c node) node { return ops.Attention(a, b, c, opts...) }, q, k, v)
	}
	q, k, v := small(2, 2, 3, 4), floats(2, 2, 5, 4), floats(2, 2, 5, 3)
	masked := func(torch string, opts func(in []node) []ops.AttentionOption, masks ...input) opCase {
		return opCase{torch, func(in []node) node { return ops.Attention(in[0], in[1], in[2], opts(in[3:])...) }, append([]input{q, k, v}, masks...)}
	}
	each := func(in []node) (opts []ops.AttentionOption) {
		for _, mask := range in {
			opts = append(opts, ops.Mask(mask))
		}
		return opts
	}
	return []opCase{
		plain("", q, k, v),
		plain("", small(1, 1), floats(1, 1), floats(1, 1)),
		plain("", small(0, 3, 4), floats(0, 5, 4), floats(0, 5, 2)),
		plain("", small(3, 4), floats(0, 4), floats(0, 2)),
		plain("", small(2, 3, 3, 4), floats(2, 1, 5, 4), floats(2, 1, 5, 3)),
		plain("scale=0.3", q, k, v, ops.Scale(0.3)),
		plain("is_causal=True", small(2, 7, 3), floats(2, 7, 3), floats(2, 7, 5), ops.Causal()),
		plain("is_causal=True", q, k, v, ops.Causal()),
		plain("is_causal=True", small(5, 3), floats(2, 3), floats(2, 3), ops.Causal()),
		masked(sdpa+"d)", each, masks(2, 1, 1, 5)),
		masked(sdpa+"d)", each, masks(2, 3, 1)),
		masked(sdpa+"d)", each, floats(2, 3, 5)),
		masked(sdpa+"d.masked_fill(~e, -inf))", each, floats(3, 5), masks(2, 1, 3, 5)),
		masked(sdpa+"d.masked_fill(~e, -inf))", func(in []node) []ops.AttentionOption {
			return each([]node{ops.Where(in[1], in[0], math.Inf(-1))})
		}, floats(3, 5), masks(2, 2, 3, 1)),
		masked(sdpa+"d & torch.ones(3, 5).tril().bool())", func(in []node) []ops.AttentionOption {
			return append(each(in), ops.Causal())
		}, masks(2, 2, 1, 5)),
		masked("((a @ b.mT / 2).softmax(-1) * d * 2) @ c", func(in []node) []ops.AttentionOption {
			return []ops.AttentionOption{ops.OnWeights(func(w node) node { return ops.Where(in[0], ops.Mul(w, 2), 0) })}
		}, masks(2, 2, 3, 5)),
	}
}
