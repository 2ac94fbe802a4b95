package nn

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

// Dropout zeroes random elements in training and scales up the others to keep
// their mean. Otherwise it does nothing, and neither does a nil *Dropout.
type Dropout struct {
	RNG *graph.RNG // a checkpoint saves it

	p float64
}

// NewDropout drops each element with probability p. It takes its seed from rng.
func NewDropout(rng *rand.Rand, p float64) *Dropout {
	if rng == nil {
		return &Dropout{p: p}
	}
	return &Dropout{graph.NewRNG(rng.Uint64()), p}
}

// innerDropout is the dropout that the option DropoutRate asks for, or nil.
func (m maker) innerDropout(rng *rand.Rand) *Dropout {
	if m.dropout == 0 {
		return nil
	}
	return NewDropout(m.random(rng), m.dropout)
}

// Forward keeps the shape of x. Each use and each call drops other elements.
func (l *Dropout) Forward(x *graph.Node) *graph.Node {
	if l == nil {
		return x
	}
	return ops.Dropout(x, l.p, l.source(begin("Dropout", x)))
}

func (l *Dropout) source(u use) *graph.RNG {
	u.require(l.RNG != nil, "the random source is nil; give nn.NewDropout one from rand.New")
	return l.RNG
}
