package models

import (
	"math"
	"math/rand/v2"
	"sync"

	"github.com/reef-ml/reef/graph"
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

const rotaryPositions = 1024

type llama struct {
	Words    *nn.Embedding
	Head     *nn.Linear // nil if tied
	Layers   []*llamaLayer
	Norm     *nn.RMSNorm
	Cos, Sin *graph.Variable `nn:",buffer"` // [positions, size of a head]

	recomputes bool
}

func newLlama(w weights, c Llama) *llama {
	size := c.Width / c.Heads
	norm := func() *nn.RMSNorm { return nn.NewRMSNorm(c.Width, nn.Eps(1e-5), nn.DataType(w.dataType)) }
	table := func(f func(float64) float64) *graph.Variable {
		data := make([]float32, rotaryPositions*size)
		for i := range data {
			data[i] = float32(f(float64(i/size) * math.Pow(c.Theta, -2*float64(i%(size/2))/float64(size))))
		}
		return w.variable(data, rotaryPositions, size)
	}
	m := &llama{Layers: make([]*llamaLayer, c.Layers), Norm: norm(), Cos: table(math.Cos), Sin: table(math.Sin)}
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

func (m *llama) Forward(ids node) node {
	positions := ops.Arange(ids.Graph(), storage.Int64, ids.Shape()[1])
	return m.logits(m.states(ids, positions, func(int) attender { return causal }))
}

func (m *llama) states(ids, positions node, attend func(layer int) attender) node {
	g := ids.Graph()
	cos, sin := ops.IndexSelect(g.Read(m.Cos), 0, positions), ops.IndexSelect(g.Read(m.Sin), 0, positions)
	rotate := func(x node) node {
		half := x.Shape()[3] / 2
		parts := ops.Split(x, 3, half, half)
		return ops.Add(ops.Mul(x, cos), ops.Mul(ops.Concat(3, ops.Neg(parts[1]), parts[0]), sin))
	}
	x := m.Words.Forward(ids)
	for i, l := range m.Layers {
		layer := func() { x = l.forward(x, func(q, k, v node) node { return attend(i)(rotate(q), rotate(k), v) }) }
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
