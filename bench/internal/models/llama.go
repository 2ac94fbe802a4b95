package models

import (
	"math"
	"math/rand/v2"
	"sync"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Llama is the shape of a language model with rotary positions and grouped queries.
type Llama struct {
	Vocabulary, Layers, Width, Heads, KeyHeads, Hidden int
	Theta                                              float64 // the base of the rotations
	Tied                                               bool    // whether the embedding is also the head
}

// The shapes of SmolLM2-135M and Llama-3-8B.
var (
	SmolLM2 = Llama{Vocabulary: 49152, Layers: 30, Width: 576, Heads: 9, KeyHeads: 3, Hidden: 1536, Theta: 1e5, Tied: true}
	Llama3  = Llama{Vocabulary: 128256, Layers: 32, Width: 4096, Heads: 32, KeyHeads: 8, Hidden: 14336, Theta: 5e5}
)

// Predictor maps [batch, time] tokens to the logits that follow each.
func (c Llama) Predictor(rng *rand.Rand) nn.Layer { return newLlama(float32Weights(rng), c) }

// Recomputing is a Predictor whose layers are computed again in the backward pass.
func (c Llama) Recomputing(rng *rand.Rand) nn.Layer {
	m := newLlama(float32Weights(rng), c)
	m.recomputes = true
	return m
}

// Generator maps [1, time] tokens at a position to the next token's logits, and fills a key-value cache.
func (c Llama) Generator(rng *rand.Rand, dt storage.DataType, position int) nn.Layer {
	w := weights{rng, dt}
	return newGenerator(w, newLlama(w, c), c.Layers, c.KeyHeads, c.Width/c.Heads, position)
}

// Multiplied returns the number of weights in matrix products, all of which each token reads.
func (c Llama) Multiplied() int {
	return c.Width * (c.Vocabulary + c.Layers*(2*c.Width+2*c.KeyHeads*c.Width/c.Heads+3*c.Hidden))
}

// QuantizedBytes returns the size of the Multiplied weights in Int8 or Int4, with their scales. A tied head stays Int8.
func (c Llama) QuantizedBytes(format nn.Quantization) float64 {
	weights, head := float64(c.Multiplied()), float64(c.Width*c.Vocabulary)
	if format != nn.Int4 {
		return weights + 4*float64(c.Vocabulary+c.Layers*(3*c.Width+2*c.KeyHeads*c.Width/c.Heads+2*c.Hidden))
	} else if c.Tied {
		return (weights-head)*4.5/8 + head + 4*float64(c.Vocabulary)
	}
	return weights * 4.5 / 8
}

// Cached returns the number of elements that the keys and values of one position have.
func (c Llama) Cached() int { return 2 * c.Layers * c.KeyHeads * c.Width / c.Heads }

type llama struct {
	Words  *nn.Embedding
	Head   *nn.Linear // nil if tied
	Layers []*llamaLayer
	Norm   *nn.RMSNorm

	shape      Llama
	recomputes bool
}

func newLlama(w weights, c Llama) *llama {
	size := c.Width / c.Heads
	norm := func() *nn.RMSNorm { return nn.NewRMSNorm(c.Width, nn.Eps(1e-5), nn.DataType(w.dataType)) }
	m := &llama{Layers: make([]*llamaLayer, c.Layers), Norm: norm(), shape: c}
	// The embedding outweighs any one layer, or thirty of them would magnify bfloat16's rounding
	// until no result could be checked. The last norm scales the logits back.
	m.Words, m.Norm.Weight = &nn.Embedding{Weight: w.draw(1, c.Vocabulary, c.Width)}, w.draw(1/math.Sqrt(float64(c.Width)), c.Width)
	var wg sync.WaitGroup
	for i := range m.Layers {
		w := weights{rand.New(rand.NewPCG(w.rng.Uint64(), 0)), w.dataType}
		closing := func(in int) *nn.Linear { return &nn.Linear{Weight: w.draw(0.4/math.Sqrt(float64(in)), c.Width, in)} }
		wg.Go(func() {
			m.Layers[i] = &llamaLayer{
				Norm1: norm(), Norm2: norm(), Query: w.projection(c.Width, c.Width), Out: closing(c.Width),
				Key: w.projection(c.Width, c.KeyHeads*size), Value: w.projection(c.Width, c.KeyHeads*size),
				Gate: w.projection(c.Width, c.Hidden), Up: w.projection(c.Width, c.Hidden), Down: closing(c.Hidden),
				heads: c.Heads, keyHeads: c.KeyHeads,
			}
		})
	}
	if !c.Tied {
		m.Head = w.projection(c.Width, c.Vocabulary)
	}
	wg.Wait()
	return m
}

func (m *llama) Forward(ids node) node { return m.logits(m.states(ids, nil)) }

func (m *llama) states(ids node, step *nn.CacheStep) node {
	g := ids.Graph()
	positions, frequencies := step.Positions(ids), ops.RotaryFrequencies(g, m.shape.Width/m.shape.Heads, m.shape.Theta)
	x := m.Words.Forward(ids)
	for i, l := range m.Layers {
		attend := func(q, k, v node) node {
			return step.Attend(i, ops.Rotary(q, positions, frequencies), ops.Rotary(k, positions, frequencies), v, ops.Causal())
		}
		layer := func() { x = l.forward(x, attend) }
		if m.recomputes {
			g.Recompute(layer)
		} else {
			layer()
		}
	}
	return x
}

func (m *llama) logits(x node) node {
	if x = m.Norm.Forward(x); m.Head != nil {
		return m.Head.Forward(x)
	}
	return ops.MatMul(x, ops.Transpose(x.Graph().Read(m.Words.Weight)))
}

type llamaLayer struct {
	Norm1, Norm2                           *nn.RMSNorm
	Query, Key, Value, Out, Gate, Up, Down *nn.Linear

	heads, keyHeads int
}

func (l *llamaLayer) forward(x node, attend attender) node {
	h := l.Norm1.Forward(x)
	mixed := attend(splitHeads(l.Query.Forward(h), l.heads), splitHeads(l.Key.Forward(h), l.keyHeads), splitHeads(l.Value.Forward(h), l.keyHeads))
	x = ops.Add(x, l.Out.Forward(joinHeads(mixed)))
	h = l.Norm2.Forward(x)
	return ops.Add(x, l.Down.Forward(ops.Mul(ops.SiLU(l.Gate.Forward(h)), l.Up.Forward(h))))
}
