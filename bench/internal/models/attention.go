package models

import (
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// attender mixes queries, keys and values of shape [batch, heads, time, size].
type attender func(q, k, v node) node

func bidirectional(q, k, v node) node { return ops.Attention(q, k, v) }

// splitHeads maps [batch, time, heads·size] to [batch, heads, time, size].
func splitHeads(x node, heads int) node {
	shape := x.Shape()
	return ops.SwapAxes(ops.Reshape(x, shape[0], shape[1], heads, -1), 1, 2)
}

func joinHeads(x node) node { return ops.Flatten(ops.SwapAxes(x, 1, 2), 2) }

// preNormBlock is a layer of GPT-2 or of a vision transformer.
type preNormBlock struct {
	Norm1, Norm2 *nn.LayerNorm
	QKV, Proj    *nn.Linear
	MLP          nn.Sequential

	heads int
}

func newPreNormBlock(w weights, width, heads int, eps float64, activation nn.LayerFunc) *preNormBlock {
	return &preNormBlock{
		Norm1: nn.NewLayerNorm(width, nn.Eps(eps)), Norm2: nn.NewLayerNorm(width, nn.Eps(eps)),
		QKV: w.linear(width, 3*width), Proj: w.linear(width, width),
		MLP:   nn.Sequential{w.linear(width, 4*width), activation, w.linear(4*width, width)},
		heads: heads,
	}
}

func (b *preNormBlock) forward(x node, attend attender) node {
	qkv := ops.Split(splitHeads(b.QKV.Forward(b.Norm1.Forward(x)), 3*b.heads), 1, b.heads, b.heads, b.heads)
	x = ops.Add(x, b.Proj.Forward(joinHeads(attend(qkv[0], qkv[1], qkv[2]))))
	return ops.Add(x, b.MLP.Forward(b.Norm2.Forward(x)))
}
