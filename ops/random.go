package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Uniform draws floats from [0, 1), anew on each call. They are evenly spaced, as
// finely as the type allows just below 1, and are the same bits on every device.
func Uniform(g *graph.Graph, rng *graph.RNG, dt storage.DataType, shape ...int) *graph.Node {
	return call{name: "Uniform"}.drawFloats(g, rng, dt, shape, func(s stream, t dtype.Type) *ir.Value {
		precision := map[dtype.Type]int{dtype.BFloat16: 8, dtype.Float16: 11, float32Type: 24, float64Type: 53}[t]
		v := s.bits(precision).Cast(dtype.Compute(t))
		return v.Map(ir.Mul, v.Like(math.Ldexp(1, -precision)))
	})
}

// Normal draws floats with mean 0 and variance 1, anew on each call. Devices give
// the same numbers but for rounding. They reach ±6.3, and in Float64 ±8.2.
func Normal(g *graph.Graph, rng *graph.RNG, dt storage.DataType, shape ...int) *graph.Node {
	return call{name: "Normal"}.drawFloats(g, rng, dt, shape, func(s stream, t dtype.Type) *ir.Value {
		if t != float64Type {
			u := s.split()
			return ir.NormalQuantile(u.high, u.low)
		}
		u := s.open(52)
		return u.Map(ir.Add, u).Map(ir.Sub, u.Like(1)).Map(ir.Erfinv).Map(ir.Mul, u.Like(math.Sqrt2))
	})
}

// Categorical draws an Int64 index into the last axis of logits, for each index of
// its other axes, with the probabilities of Softmax. A logit of -Inf is never
// drawn. A row with NaN, with +Inf or with nothing but -Inf fails the call.
func Categorical(logits *graph.Node, rng *graph.RNG) *graph.Node {
	c := begin("Categorical", logits).floats()
	if rank(logits) == 0 || shapeOf(logits)[rank(logits)-1] == 0 {
		c.fail("the logits need at least one class on their last axis")
	}
	wide := max(logits.DataType(), storage.Float32)
	// The largest of the logits plus Gumbel noise has that distribution.
	minusNoise := c.draw(logits.Graph(), rng).node(logits.Shape(), func(s stream) *ir.Value {
		return s.split().log().Map(ir.Neg).Map(ir.Log).Cast(dtype.Type(wide))
	})
	top := Cast(Max(logits, -1), wide)
	choice := ArgMax(Sub(Sub(Cast(logits, wide), Unsqueeze(top, -1)), minusNoise), -1)
	fault := graphs.Fault(c.name, c.in, "row %d of the logits has NaN, +Inf or nothing but -Inf")
	return call{c.name, []node{choice, IsFinite(top)}}.apply(func(in []*ir.Value) *ir.Value {
		return in[0].After(in[0].Builder().Iota(in[0].Len()).Reshape(in[0].Shape...).Require(in[1], fault))
	}, nil)
}

func (c call) drawFloats(g *graph.Graph, rng *graph.RNG, dt storage.DataType, shape []int, lower func(s stream, t dtype.Type) *ir.Value) node {
	if !dt.IsFloat() {
		c.fail("it draws floats, not %v", dt)
	}
	c.check(layout.Check(shape, dt.Size()))
	t := dtype.Type(dt)
	return c.draw(g, rng).node(slices.Clone(shape), func(s stream) *ir.Value { return lower(s, t).Cast(t) })
}

// draw is one use of an RNG in a graph.
type draw struct {
	op     string
	state  node
	number int
}

func (c call) draw(g *graph.Graph, rng *graph.RNG) draw {
	state, number := graphs.Draw(g, c.name, rng)
	return draw{c.name, state, number}
}

// node adds a node whose elements lower makes from the draw's stream, which has words for the given shape.
func (d draw) node(shape []int, lower func(s stream) *ir.Value) node {
	return call{d.op, []node{d.state}}.apply(func(in []*ir.Value) *ir.Value {
		seed, first := in[0].View(layout.Layout{}), in[0].View(layout.Layout{Offset: 1})
		return lower(stream{seed, first.Map(ir.Add, first.Builder().Int(int64Type, int64(d.number))), shape})
	}, nil)
}

// stream is the random words of one draw.
type stream struct {
	seed, number *ir.Value
	shape        []int
}

// bits returns an integer of n random bits for each element. Up to 32 are the top
// of one word. More are the top of two, of which the first is the higher.
func (s stream) bits(n int) *ir.Value {
	count, each := layout.Count(s.shape), (n+31)/32
	word := func(first, bits int) *ir.Value {
		indices := s.seed.Builder().Iota(count * each).View(layout.Layout{Shape: []int{count}, Strides: []int{each}, Offset: first})
		v := s.seed.Map(ir.RandomWord, s.number, indices.Reshape(s.shape...))
		if bits == 32 {
			return v
		}
		return v.Map(ir.ShiftRight, v.Like(float64(32-bits)))
	}
	if each == 1 {
		return word(0, n)
	}
	return word(0, 32).Map(ir.Mul, s.seed.Like(math.Ldexp(1, n-32))).Map(ir.Add, word(1, n-32))
}

// open returns Float64s in (0, 1): the middles of 2^n equal parts.
func (s stream) open(n int) *ir.Value {
	v := s.bits(n).Cast(float64Type)
	return v.Map(ir.Add, v.Like(0.5)).Map(ir.Mul, v.Like(math.Ldexp(1, -n)))
}

// parts is a number u of open(32) as the sum of two Float32s. So u, 1-u and u-½ each take one
// rounding, which keeps both tails and the middle of a distribution without Float64.
type parts struct{ high, low *ir.Value }

func (s stream) split() parts {
	word := s.bits(32)
	high, low := word.Map(ir.ShiftRight, word.Like(16)).Cast(float32Type), word.Map(ir.BitAnd, word.Like(0xffff)).Cast(float32Type)
	return parts{high.Map(ir.Mul, high.Like(0x1p-16)), low.Map(ir.Add, low.Like(0.5)).Map(ir.Mul, low.Like(0x1p-32))}
}

func (u parts) minus(c float64) *ir.Value {
	return u.high.Map(ir.Sub, u.high.Like(c)).Map(ir.Add, u.low)
}

func (u parts) log() *ir.Value {
	return u.high.Map(ir.Less, u.high.Like(0.5)).Map(ir.Where, u.minus(0).Map(ir.Log), u.minus(1).Map(ir.Log1p))
}
