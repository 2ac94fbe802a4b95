package nn

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

// TransformerBlock is self-attention and a feed-forward network, each with a
// residual connection and a normalisation. It is PyTorch's TransformerEncoderLayer,
// and with [Causal] and [NormFirst] it is a block of a GPT.
type TransformerBlock struct {
	SelfAttn         *MultiheadAttention
	Linear1, Linear2 *Linear
	Norm1, Norm2     *LayerNorm
	Dropout          *Dropout // or nil

	activation func(*graph.Node) *graph.Node
	normFirst  bool
}

// NewTransformerBlock returns a block whose feed-forward network has the given
// number of hidden features. It takes [Causal], [NormFirst], [Activation], [KeyValueHeads],
// [SlidingWindow], [Rotary], [DropoutRate] (0.1 by default), [Eps] (1e-5 by default) and [NoBias].
func NewTransformerBlock(rng *rand.Rand, size, heads, hidden int, opts ...LayerOption) (layer *TransformerBlock) {
	defer keepFailure(&layer)
	defaults := layerOptions{keySize: size, valueSize: size, dropout: 0.1, eps: defaultEps, activation: ops.ReLU}
	m := construct("NewTransformerBlock", defaults, opts,
		"Causal", "NormFirst", "Activation", "KeyValueHeads", "SlidingWindow", "Rotary", "DropoutRate", "Eps", "NoBias")
	m.require(m.activation != nil, "the activation is nil")
	return &TransformerBlock{
		m.attention(rng, size, heads), m.linear(rng, size, hidden), m.linear(rng, hidden, size),
		m.layerNorm(size), m.layerNorm(size), m.innerDropout(rng), m.activation, m.normFirst,
	}
}

// Forward maps [batch, time, size] to the same shape.
func (l *TransformerBlock) Forward(x *graph.Node) *graph.Node { return l.ForwardWith(x) }

// ForwardWith is Forward with masks, lengths or a cache.
func (l *TransformerBlock) ForwardWith(x *graph.Node, opts ...AttentionOption) *graph.Node {
	constructed(l)
	x = l.residual(x, l.Norm1, func(x *graph.Node) *graph.Node { return l.SelfAttn.ForwardWith(x, x, x, opts...) })
	return l.residual(x, l.Norm2, Sequential{l.Linear1, LayerFunc(l.activation), l.Dropout, l.Linear2}.Forward)
}

func (l *TransformerBlock) residual(x *graph.Node, norm *LayerNorm, branch LayerFunc) *graph.Node {
	if l.normFirst {
		return ops.Add(x, l.Dropout.Forward(branch(norm.Forward(x))))
	}
	return norm.Forward(ops.Add(x, l.Dropout.Forward(branch(x))))
}
