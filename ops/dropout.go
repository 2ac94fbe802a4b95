package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Dropout sets each element to zero with probability p, and divides the others by
// 1-p. Outside training (see graph.Training), or if p is 0, it is a Copy and does not use rng.
func Dropout(x *graph.Node, p float64, rng *graph.RNG) *graph.Node {
	d := begin("Dropout", x).floats().dropout(p, rng)
	if d.p == 0 {
		return Copy(x)
	}
	return d.apply(x)
}

// dropout drops the same elements however often it is applied. The zero value drops none, and has no draw.
type dropout struct {
	p ir.Dropout
	draw
}

func (c call) dropout(p float64, rng *graph.RNG) dropout {
	if !(p >= 0 && p <= 1) {
		c.fail("the probability %v is not in [0, 1]", p)
	}
	g := c.in[0].Graph()
	if !g.Training() || p == 0 {
		return dropout{}
	}
	return dropout{ir.Dropout(p), c.draw(g, rng)}
}

func (d dropout) apply(x node) node {
	keep := d.node(x.Shape(), func(s stream) *ir.Value {
		words := s.bits(32)
		return words.Like(float64(d.p.Threshold())).Map(ir.LessEqual, words)
	})
	return Where(keep, Mul(x, d.p.Rescale()), 0)
}

// key returns the seed and the number of the stream, for a routine that draws by itself.
func (d dropout) key() node {
	return d.node(nil, func(s stream) *ir.Value {
		return s.seed.Builder().Iota(2).Cast(boolType).Map(ir.Where, s.number, s.seed)
	})
}
