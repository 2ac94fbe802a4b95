package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// RotaryFrequencies returns the usual frequencies for [Rotary] on size features, which must be
// even: the Float64 vector of base^(-2i/size) for i below size/2. Scale it for a longer context.
func RotaryFrequencies(g *graph.Graph, size int, base float64) *graph.Node {
	if size < 0 || size%2 != 0 || !(base > 0) || math.IsInf(base, 0) {
		call{name: "RotaryFrequencies"}.fail("the size %d must be even, and the base %v positive and finite", size, base)
	}
	return Pow(Full(g, storage.Float64, base), Div(Arange(g, storage.Float64, size/2), -float64(size/2)))
}

// Rotary gives queries or keys of shape [..., time, D] their rotary positions. For each of the n
// frequencies it turns the features i and n+i by the angle position·frequencies[i], as Llama does in
// transformers. Features from 2n on stay as they are. positions has any number type, and is [time], or
// [batch, time] for the first axis of x. Angles are computed in Float64, so large positions are accurate.
func Rotary(x, positions, frequencies *graph.Node) *graph.Node {
	return begin("Rotary", x, positions, frequencies).rotate(-2)
}

// RotaryInterleaved is [Rotary] for the pairs of features 2i and 2i+1, as in GPT-J and Meta's own Llama.
func RotaryInterleaved(x, positions, frequencies *graph.Node) *graph.Node {
	return begin("RotaryInterleaved", x, positions, frequencies).rotate(-1)
}

// rotate splits the features into two axes, of which pairAxis has the two members of each pair.
func (c call) rotate(pairAxis int) node {
	x, positions, frequencies := c.in[0], c.in[1], c.in[2]
	if !x.DataType().IsFloat() || !frequencies.DataType().IsFloat() || positions.DataType() == storage.Bool {
		c.fail("x and the frequencies must be floats, and the positions numbers; use Cast")
	}
	if rank(x) < 2 || rank(frequencies) != 1 || 2*shapeOf(frequencies)[0] > shapeOf(x)[rank(x)-1] {
		c.fail("x must be [..., time, D], and the frequencies a vector of at most D/2")
	}
	last, n, given := rank(x)-1, shapeOf(frequencies)[0], shapeOf(positions)
	lead, spread := shapeOf(x)[:last], slices.Repeat([]int{1}, last+1)
	if spread[last-1] = lead[last-1]; len(given) == 2 && last > 1 && (given[0] == lead[0] || given[0] == 1) {
		spread[0], given = given[0], given[1:]
	}
	if !slices.Equal(given, lead[last-1:]) {
		c.fail("the positions must be [time] or [batch, time], for x of shape [batch, ..., time, D]")
	}
	angles := Mul(Reshape(Cast(positions, storage.Float64), spread...), Cast(frequencies, storage.Float64))
	return call{c.name, c.in[:1]}.widened(func(wide call) node {
		x := wide.in[0]
		cos, sin := Unsqueeze(Cast(Cos(angles), x.DataType()), pairAxis), Unsqueeze(Cast(Sin(angles), x.DataType()), pairAxis)
		cos, sin = Concat(pairAxis, cos, cos), Concat(pairAxis, Neg(sin), sin)
		pairs := Reshape(Slice(x, last, 0, 2*n), slices.Concat(lead, shapeOf(sin)[last:])...)
		turned := Reshape(Add(Mul(pairs, cos), Mul(swapPairs(pairs, pairAxis), sin)), slices.Concat(lead, []int{2 * n})...)
		if 2*n == shapeOf(x)[last] {
			return turned
		}
		return Concat(last, turned, Slice(x, last, 2*n, shapeOf(x)[last]))
	})
}

// swapPairs reverses an axis of size 2. Where each instruction is a pass anyway, two copies are quicker
// than a view with so short an axis, unless one shuffle of vectors reads it.
func swapPairs(x node, axis int) node {
	if graphs.Value(x).Builder().Target.Interprets && (axis != -1 || x.DataType() != storage.Float32) {
		return Concat(axis, Slice(x, axis, 1, 2), Slice(x, axis, 0, 1))
	}
	return Flip(x, axis)
}
