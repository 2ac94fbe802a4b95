package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// ViT is the shape of a vision transformer.
type ViT struct{ Side, Patch, Layers, Width, Heads int }

// ViTSmall is the shape of ViT-S/16.
var ViTSmall = ViT{Side: 224, Patch: 16, Layers: 12, Width: 384, Heads: 6}

// Classifier maps [batch, 3, side, side] images to logits.
func (c ViT) Classifier(rng *rand.Rand) nn.Layer {
	const eps = 1e-6
	w, across := float32Weights(rng), c.Side/c.Patch
	m := &vit{
		Patches: nn.NewConv2D(rng, 3, c.Width, c.Patch, nn.Stride(c.Patch)),
		Token:   w.draw(smallStd, 1, 1, c.Width), Positions: w.draw(smallStd, 1+across*across, c.Width),
		Norm: nn.NewLayerNorm(c.Width, nn.Eps(eps)), Head: w.linear(c.Width, ImageClasses),
	}
	for range c.Layers {
		m.Layers = append(m.Layers, newPreNormBlock(w, c.Width, c.Heads, eps, ops.GELU))
	}
	return m
}

type vit struct {
	Patches          *nn.Conv2D
	Token, Positions *graph.Variable
	Layers           []*preNormBlock
	Norm             *nn.LayerNorm
	Head             *nn.Linear
}

func (m *vit) Forward(images node) node {
	g, x := images.Graph(), ops.SwapAxes(ops.Flatten(m.Patches.Forward(images), 2), 1, 2)
	token := ops.Broadcast(g.Read(m.Token), x.Shape()[0], 1, x.Shape()[2])
	x = ops.Add(ops.Concat(1, token, x), g.Read(m.Positions))
	for _, l := range m.Layers {
		x = l.forward(x, bidirectional)
	}
	return m.Head.Forward(m.Norm.Forward(ops.Squeeze(ops.Slice(x, 1, 0, 1), 1)))
}
