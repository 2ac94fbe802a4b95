package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// GPT2 is the shape of a language model with learned positions and a tied head.
type GPT2 struct{ Vocabulary, Positions, Layers, Width, Heads int }

// DistilGPT2 is the shape of distilgpt2.
var DistilGPT2 = GPT2{Vocabulary: 50257, Positions: 1024, Layers: 6, Width: 768, Heads: 12}

// Generator maps [1, time] tokens at a position to the next token's logits, and fills a key-value cache.
func (c GPT2) Generator(rng *rand.Rand, position int) nn.Layer {
	w := float32Weights(rng)
	m := &gpt2{Words: w.embedding(c.Vocabulary, c.Width), Positions: w.embedding(c.Positions, c.Width), Norm: nn.NewLayerNorm(c.Width)}
	for range c.Layers {
		m.Layers = append(m.Layers, newPreNormBlock(w, c.Width, c.Heads, 1e-5, ops.GELUTanh))
	}
	return newGenerator(w, m, c.Layers, c.Heads, c.Width/c.Heads, position)
}

type gpt2 struct {
	Words, Positions *nn.Embedding
	Layers           []*preNormBlock
	Norm             *nn.LayerNorm
}

func (m *gpt2) states(ids node, step *nn.CacheStep) node {
	x := ops.Add(m.Words.Forward(ids), m.Positions.Forward(step.Positions(ids)))
	for i, l := range m.Layers {
		x = l.forward(x, func(q, k, v node) node { return step.Attend(i, q, k, v, ops.Causal()) })
	}
	return x
}

func (m *gpt2) logits(x node) node {
	return ops.MatMul(m.Norm.Forward(x), ops.Transpose(x.Graph().Read(m.Words.Weight)))
}
