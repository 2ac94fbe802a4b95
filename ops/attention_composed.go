package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// composed is the definition of attention. The weights go through change.
func (a attention) composed(qkv []node, change func(weights node) node) node {
	q, k, v := qkv[0], qkv[1], qkv[2]
	if a.rows != nil {
		rows := Flatten(a.span(spanRow), 0)
		k, v = indexSelect(k, 0, rows), indexSelect(v, 0, rows)
	}
	g, last := q.Graph(), len(a.shape)-1
	allowed, scores := a.allowed(g), a.times(q, SwapAxes(k, -1, -2))
	// The products around it round as IEEE arithmetic does, so the cheaper gradient serves.
	normalize := func(x node) node { return softmax(x, []int{rank(x) - 1}, softmaxGrad([]int{rank(x) - 1})) }
	isMasked := len(a.masks) > 0 || a.spans != nil || a.window != nil
	if isMasked || a.causal && a.shape[last] > a.shape[last-1] {
		// A weight of zero does not hide a NaN. The scores are masked, so of them only the gradient needs the zeros.
		seen := a.seen(allowed)
		cleared := a.times(q, SwapAxes(Where(seen, k, 0), -1, -2))
		scores, v = withGradientOf(Broadcast(scores, shapeOf(cleared)...), cleared), Where(seen, v, 0)
	}
	if scores = Mul(scores, a.scale); !isMasked {
		return a.times(change(normalize(Where(allowed, scores, math.Inf(-1)))), v)
	}
	biases, _ := a.splitMasks()
	for _, bias := range biases {
		scores = Add(scores, Cast(bias, scores.DataType()))
	}
	// A row without keys takes the softmax of zeros, which keeps NaN out of its gradient.
	hasKeys := keep(Any, allowed, []int{-1})
	floor := Where(hasKeys, Full(g, scores.DataType(), math.Inf(-1)), 0)
	y := a.times(change(Where(hasKeys, normalize(Where(allowed, scores, floor)), 0)), v)
	if len(a.hooks) > 0 {
		return y // a hook may have given such a row weights
	}
	return Where(hasKeys, y, 0)
}

// withGradientOf returns the value of x, and passes its gradient to twin.
func withGradientOf(x, twin node) node {
	c := begin("Attention", StopGradient(x), twin)
	return call{c.name, c.in[:1]}.as("Copy", c.apply(first, func(at backward, i int) node {
		if i == 0 {
			return nil
		}
		return at.Grad
	}), 0)
}

func (a attention) drop(weights node, d dropout) node {
	if d.p == 0 {
		return weights
	}
	return d.apply(Broadcast(weights, a.shape...))
}

// allowed returns which keys each query may see, in a shape of rank 2 or more that broadcasts to the scores.
func (a attention) allowed(g *graph.Graph) node {
	last := len(a.shape) - 1
	key := func() node { return Arange(g, storage.Int64, a.shape[last]) }
	query := func() node {
		own := Unsqueeze(Arange(g, storage.Int64, a.shape[last-1]), 1)
		if a.spans == nil {
			return own
		}
		return Add(own, a.span(spanStart))
	}
	var terms []node
	if a.spans != nil {
		terms = append(terms, Less(key(), a.span(spanLength)))
	}
	if a.causal {
		terms = append(terms, LessEqual(key(), query()))
	}
	if a.window != nil {
		terms = append(terms, Less(Abs(Sub(key(), query())), *a.window))
	}
	if terms == nil {
		terms = append(terms, Ones(g, storage.Bool, 1, 1))
	}
	for _, mask := range a.masks {
		if mask.DataType().IsFloat() {
			mask = NotEqual(mask, math.Inf(-1))
		}
		terms = append(terms, mask)
	}
	return allOf(terms)
}

func allOf(masks []node) node {
	all := Cast(masks[0], storage.Bool)
	for _, mask := range masks[1:] {
		all = And(all, mask)
	}
	return all
}

// seen returns, as [..., keys, 1], whether any query may see a key.
func (a attention) seen(allowed node) node { return Unsqueeze(Any(a.fold(allowed), -2), -1) }

// fold makes the heads of each group the rows of one matrix, unless x is the same for all heads.
func (a attention) fold(x node) node {
	shape, heads := x.Shape(), rank(x)-3
	if a.group == 1 || heads < 0 || shape[heads] == 1 {
		return x
	}
	shape[heads], shape[heads+1] = shape[heads]/a.group, shape[heads+1]*a.group
	return Reshape(x, shape...)
}

// times is MatMul for an x with the heads of the queries, and a y with those of the keys.
func (a attention) times(x, y node) node {
	product := MatMul(a.fold(x), y)
	if a.group == 1 {
		return product
	}
	shape := product.Shape()
	copy(shape[len(shape)-3:len(shape)-1], shapeOf(x)[rank(x)-3:])
	return Reshape(product, shape...)
}
