package nn

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
)

// Dropout zeroes random elements in training and scales up the others to keep
// their mean. Otherwise it does nothing, and neither does a nil *Dropout.
type Dropout struct {
	RNG *graph.RNG // a checkpoint saves it

	p    float64
	axes int // how many leading ones are drawn for, or 0 for all
}

// NewDropout drops each element with probability p. It takes its seed from rng.
func NewDropout(rng *rand.Rand, p float64) *Dropout { return newDropout(rng, p, 0) }

// NewChannelDropout drops whole channels of [batch, channels, ...], as PyTorch's Dropout1d, 2d and 3d do.
func NewChannelDropout(rng *rand.Rand, p float64) *Dropout { return newDropout(rng, p, 2) }

// NewDropPath drops whole examples of [batch, ...]. At the end of the Body of a [Residual] it gives stochastic depth.
func NewDropPath(rng *rand.Rand, p float64) *Dropout { return newDropout(rng, p, 1) }

func newDropout(rng *rand.Rand, p float64, axes int) *Dropout {
	if rng == nil {
		return &Dropout{p: p, axes: axes}
	}
	return &Dropout{graph.NewRNG(rng.Uint64()), p, axes}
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
	u, shape := begin("Dropout", x), x.Shape()
	u.require(len(shape) >= l.axes, "the input must have a rank of at least %d", l.axes)
	if l.axes == 0 || l.p == 0 || !u.g.Training() {
		return ops.Dropout(x, l.p, l.source(u))
	}
	u.floats(x)
	wide := widen(x)
	ones := ops.Ones(u.g, wide.DataType(), layout.Collapsed(shape, layout.AllAxes(len(shape))[l.axes:])...)
	return ops.Cast(ops.Mul(wide, ops.Dropout(ones, l.p, l.source(u))), x.DataType())
}

func (l *Dropout) source(u use) *graph.RNG {
	u.require(l.RNG != nil, "the random source is nil; give nn.NewDropout one from rand.New")
	return l.RNG
}
