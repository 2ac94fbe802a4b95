package onnx

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const (
	maxPieces = 16 // of each search for the parts of attention
	dwarfing  = -1e30
)

// masking is what a file does to the scores of attention.
type masking struct {
	*tracer
	scores   node
	scale    float64
	masks    []*value // Bool, or else added
	isFilled bool     // the last mask stands for a fill with a finite number
	pieces   int
}

// wholeAttention recognises the product of values with the softmax of scaled and masked scores.
func (c *call) wholeAttention() node {
	weights, v := uncast(c.args[0]), c.in(1)
	if inner := c.unguarded(weights); inner != nil {
		weights = uncast(inner)
	}
	scores := uncast(weights.of("Softmax"))
	if scores == nil || min(rank(scores.node), rank(v)) < 2 || count(scores.node.Shape()) == 0 {
		return nil
	} else if axis := weights.origin.int("axis", -1); axis != -1 && axis != rank(scores.node)-1 || weights.origin.opset < 13 && !weights.origin.hasAttr("axis") {
		return nil
	}
	m := &masking{tracer: c.tracer, scores: scores.node, scale: 1}
	queries, keys := m.peel(scores).from("MatMul")
	if queries == nil {
		return nil
	}
	q, k := m.unscaled(queries).node, m.unscaled(keys).node
	if min(rank(q), rank(k)) < 2 || size(q, -2) != size(m.scores, -2) || size(k, -1) != size(m.scores, -1) ||
		q.DataType() != v.DataType() || q.DataType() != m.scores.DataType() || math.IsInf(m.scale, 0) || !(m.scale > 0) {
		return nil
	}
	// A mask may have more leading axes than the product.
	q, k = ops.Broadcast(q, append(m.scores.Shape()[:rank(m.scores)-1], size(q, -1))...), ops.SwapAxes(k, -1, -2)
	opts, bias := m.options()
	if m.isFilled && bias != nil && c.isForward {
		// A query may attend to filled scores alone. They have no gradient, but scores with a bias do, unless the query is zero.
		if len(m.masks) > 1 {
			return nil
		}
		isOpen := ops.Equal(bias, 0)
		if rank(isOpen) > 0 {
			isOpen = ops.Unsqueeze(ops.Any(isOpen, -1), -1)
		}
		q = ops.Where(isOpen, q, 0)
	}
	if group := sharedHeads(k); group > 1 && group == sharedHeads(v) && size(q, -3) == size(k, -3) && size(k, -3) == size(v, -3) {
		k, v = ops.SliceStep(k, -3, 0, math.MaxInt, group), ops.SliceStep(v, -3, 0, math.MaxInt, group)
		opts = append(opts, ops.GroupedHeads())
	}
	return ops.Attention(q, k, v, opts...)
}

// unguarded returns x of Where(IsNaN(x), 0, x), or nil. That is how PyTorch gives zeros to a query that sees no key.
func (t *tracer) unguarded(v *value) *value {
	if test, zero := v.from("Where"); test.of("IsNaN") != nil && t.literal(zero) == 0 && test.of("IsNaN").is(v.origin.in(2)) {
		return test.of("IsNaN")
	}
	return nil
}

// guardGradient keeps the NaNs of a guarded softmax out of the gradient too, in case its attention stays in pieces.
func (c *call) guardGradient(y *value) {
	if weights := c.unguarded(y); weights.of("Softmax") != nil {
		again := &call{tracer: c.tracer, step: weights.origin.step, args: valuesOf([]node{ops.Where(c.in(0), 0, weights.origin.in(0))})}
		y.node = ops.Where(c.in(0), c.in(1), again.trace()[0].node)
	}
}

// uncast looks past a cast between floats.
func uncast(v *value) *value {
	if x := v.of("Cast"); x != nil && x.node.DataType().IsFloat() {
		return x
	}
	return v
}

// sharedHeads returns how many neighbouring heads of x are repetitions of one.
func sharedHeads(x node) int {
	const maxGroup = 256
	if rank(x) < 3 {
		return 1
	}
	axis, heads := rank(x)-3, size(x, -3)
	for group := min(heads, maxGroup); group > 1; group-- {
		if heads%group != 0 {
			continue
		}
		v := graphs.Value(ops.Reshape(x, slices.Replace(x.Shape(), axis, axis+1, heads/group, group)...))
		if v.Op == ir.View && v.Layout.Strides[axis+1] == 0 {
			return group
		}
	}
	return 1
}

// unscaled moves the literal factors of v into the scale.
func (m *masking) unscaled(v *value) *value {
	for range maxPieces {
		if x, factor := m.withLiteral(v, "Mul"); x != nil {
			v, m.scale = x, m.scale*factor
		} else if x, divisor := v.from("Div"); !math.IsNaN(m.literal(divisor)) {
			v, m.scale = x, m.scale/m.literal(divisor)
		} else {
			break
		}
	}
	return v
}

// peel returns the scores as they were before they were scaled and masked.
func (m *masking) peel(v *value) *value {
	for range maxPieces {
		if a, b := v.from("Add"); a != nil {
			if probe := (masking{tracer: m.tracer}); probe.unscaled(b).of("MatMul") != nil && probe.unscaled(a).of("MatMul") == nil {
				a, b = b, a
			}
			m.add(b)
			v = a
			continue
		} else if v.of("Where") == nil {
			break
		}
		// To fill with a number that dwarfs the scores is to add it.
		args := slices.Clone(v.origin.args)
		fill := slices.IndexFunc(args, func(v *value) bool { return m.literal(v) < dwarfing })
		if fill < 1 {
			break
		}
		args[3-fill] = constantOf(must(converted(storage.Int(0), v.node.DataType())))
		m.add(v.origin.as("Where", nil, args...))
		// Not so for a mask beneath it, which would still tell apart the keys of a query that has them all filled.
		if v, m.isFilled = v.origin.args[3-fill], !math.IsInf(m.literal(args[fill]), -1); m.isFilled {
			break
		}
	}
	return m.unscaled(v)
}

// add notes a mask. It takes a Bool one apart, and finds those that a bias is made from.
func (m *masking) add(mask *value) {
	m.pieces++
	test, zero := mask.from("Where")
	switch a, b := mask.from("And"); {
	case m.pieces > maxPieces:
		m.masks = append(m.masks, mask)
	case a != nil:
		m.add(a)
		m.add(b)
	case mask.of("Expand") != nil:
		m.add(mask.of("Expand"))
	case m.literal(zero) == 0 && math.IsInf(m.literal(mask.origin.args[2]), -1):
		m.add(test)
	default:
		m.masks = append(m.masks, mask)
	}
}

// options leaves out the static masks that hide nothing, and recognises causal ones. The bias is the sum of those that are still added, or nil.
func (m *masking) options() (opts []ops.AttentionOption, bias node) {
	queries, keys := size(m.scores, -2), size(m.scores, -1)
	// A finite bias does not hide a key from a query whose other keys are hidden too.
	classify := func(x node) node {
		open, closed, nearly := x, ops.Equal(x, 0), ops.Equal(x, 0)
		if x.DataType() != storage.Bool {
			open, closed, nearly = closed, ops.Equal(x, math.Inf(-1)), ops.Less(ops.Cast(x, storage.Float64), dwarfing)
		}
		earlier := ops.Tril(ops.Ones(x.Graph(), storage.Bool, queries, keys), keys-queries)
		return ops.Stack(0, ops.All(open), ops.All(ops.Where(earlier, open, closed)), ops.All(ops.Where(earlier, open, nearly)))
	}
	for _, mask := range m.masks {
		is := make([]bool, 3)
		if mask.static {
			is = elements[bool](m.derive(mask, [2]int{queries, keys}, classify))
		}
		switch isCausal := is[1] || is[2] && len(m.masks) == 1; {
		case is[0]:
		case isCausal && queries <= keys:
			opts = append(opts, causalFrom(m.g, keys-queries)...)
		case mask.node.DataType() == storage.Bool:
			opts = append(opts, ops.Mask(mask.node))
		case bias == nil:
			bias = mask.node
		default:
			bias = ops.Add(bias, mask.node)
		}
	}
	if bias != nil {
		opts = append(opts, ops.Mask(bias))
	}
	return append(opts, ops.Scale(m.scale)), bias
}
