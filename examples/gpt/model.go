package main

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const headSize = 16

// GPT predicts each next byte from those before it.
type GPT struct {
	Bytes, Positions *nn.Embedding
	Blocks           []*nn.TransformerBlock
	Norm             *nn.LayerNorm
	Head             *nn.Linear
}

func newGPT(rng *rand.Rand, layers, heads, window int) *GPT {
	size := heads * headSize
	m := &GPT{
		Bytes: nn.NewEmbedding(rng, 256, size), Positions: nn.NewEmbedding(rng, window, size),
		Norm: nn.NewLayerNorm(size), Head: nn.NewLinear(rng, size, 256),
	}
	for range layers {
		m.Blocks = append(m.Blocks,
			nn.NewTransformerBlock(rng, size, heads, 4*size, nn.Causal(), nn.NormFirst(), nn.DropoutRate(0)))
	}
	return m
}

// Forward maps bytes of shape [batch, time] to logits. With a step, they continue those that its cache has seen.
func (m *GPT) Forward(bytes *graph.Node, step *nn.CacheStep) *graph.Node {
	x := ops.Add(m.Bytes.Forward(ops.Cast(bytes, storage.Int32)), m.Positions.Forward(step.Positions(bytes)))
	for i, block := range m.Blocks {
		x = block.ForwardWith(x, nn.InCache(step, i))
	}
	return m.Head.Forward(m.Norm.Forward(x))
}

// Sample returns the prompt, which must not be empty, followed by length more bytes.
func (m *GPT) Sample(dev graph.Device, prompt string, length int, temperature float64) (string, error) {
	window, heads, rng := m.Positions.Weight.Shape()[0], m.Positions.Weight.Shape()[1]/headSize, graph.NewRNG(1)
	cache := nn.NewCache(len(m.Blocks), heads, headSize)
	if err := cache.Reserve(1, window); err != nil {
		return "", err
	}
	next := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		last := ops.Slice(m.Forward(in[0], cache.Extend(in[0], nil, nil, nil)), 1, -1, window)
		return []*graph.Node{ops.Categorical(ops.Div(last, temperature), rng)}
	})

	// The cache holds text[first:seen].
	text, first, seen := []byte(prompt), 0, 0
	for range length {
		if len(text)-first > window { // start again from the last half of a window
			first = len(text) - (window+1)/2
			seen = first
			if err := cache.Truncate(0, 0); err != nil {
				return "", err
			}
		}
		unseen, err := storage.FromSlice(text[seen:], 1, -1)
		if err != nil {
			return "", err
		}
		out, err := next.Call(unseen)
		if err != nil {
			return "", err
		}
		choice, err := out[0].Item()
		if err != nil {
			return "", err
		}
		text, seen = append(text, byte(choice)), len(text)
	}
	return string(text), nil
}
