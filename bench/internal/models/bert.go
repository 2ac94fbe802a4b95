package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// BERT is the shape of a text encoder. Its sentences have no padding, and so no mask.
type BERT struct{ Vocabulary, Positions, Layers, Width, Heads, Hidden int }

// MiniLM is the shape of all-MiniLM-L6-v2.
var MiniLM = BERT{Vocabulary: 30522, Positions: 512, Layers: 6, Width: 384, Heads: 12, Hidden: 1536}

// Embedder maps [batch, time] tokens to a unit vector for each sentence.
func (c BERT) Embedder(rng *rand.Rand) nn.Layer {
	return nn.Sequential{newBERT(float32Weights(rng), c), nn.LayerFunc(func(x node) node { return ops.Normalize(x, 2, 1) })}
}

// Classifier maps [batch, time] tokens to two logits for each sentence.
func (c BERT) Classifier(rng *rand.Rand) nn.Layer {
	w := float32Weights(rng)
	return nn.Sequential{newBERT(w, c), w.linear(c.Width, 2)}
}

type bert struct {
	Words, Positions, Types *nn.Embedding
	Norm                    *nn.LayerNorm
	Layers                  nn.Sequential
}

func newBERT(w weights, c BERT) *bert {
	norm := func() *nn.LayerNorm { return nn.NewLayerNorm(c.Width, nn.Eps(1e-12)) }
	square := func() *nn.Linear { return w.linear(c.Width, c.Width) }
	m := &bert{Words: w.embedding(c.Vocabulary, c.Width), Positions: w.embedding(c.Positions, c.Width), Types: w.embedding(2, c.Width), Norm: norm()}
	for range c.Layers {
		m.Layers = append(m.Layers, &bertLayer{
			Query: square(), Key: square(), Value: square(), Out: square(), Norm1: norm(), Norm2: norm(),
			MLP:   nn.Sequential{w.linear(c.Width, c.Hidden), nn.LayerFunc(ops.GELU), w.linear(c.Hidden, c.Width)},
			heads: c.Heads,
		})
	}
	return m
}

// Forward returns the mean of each sentence's last states.
func (m *bert) Forward(ids node) node {
	g := ids.Graph()
	x := ops.Add(m.Words.Forward(ids), ops.Slice(g.Read(m.Types.Weight), 0, 0, 1))
	x = ops.Add(x, ops.Slice(g.Read(m.Positions.Weight), 0, 0, ids.Shape()[1]))
	return ops.Mean(m.Layers.Forward(m.Norm.Forward(x)), 1)
}

type bertLayer struct {
	Query, Key, Value, Out *nn.Linear
	Norm1, Norm2           *nn.LayerNorm
	MLP                    nn.Sequential

	heads int
}

func (l *bertLayer) Forward(x node) node {
	project := func(p *nn.Linear) node { return splitHeads(p.Forward(x), l.heads) }
	mixed := ops.Attention(project(l.Query), project(l.Key), project(l.Value))
	x = l.Norm1.Forward(ops.Add(x, l.Out.Forward(joinHeads(mixed))))
	return l.Norm2.Forward(ops.Add(x, l.MLP.Forward(x)))
}
