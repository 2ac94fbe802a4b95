package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// languageModel is a causal transformer.
type languageModel interface {
	// states maps [batch, time] tokens at the given positions to the last layer's states.
	states(ids, positions node, attend func(layer int) attender) node
	logits(states node) node
}

// cacheCapacity is the number of positions that a generator has room for.
const cacheCapacity = 256

// generator maps [1, time] tokens to the logits of the next one, and stores their keys
// and values from Position on. Several tokens start a text, and a single one continues it.
// Position is read at run time but stays as it is, so that every call does the same work.
type generator struct {
	Model    languageModel
	Caches   []*cache
	Position *graph.Variable `nn:",buffer"`
}

// newGenerator fills the caches with random numbers, which stand for the earlier tokens.
func newGenerator(w weights, model languageModel, layers, heads, size, position int) *generator {
	m := &generator{Model: model, Position: graph.NewVariable(storage.Int(position))}
	for range layers {
		m.Caches = append(m.Caches, &cache{w.draw(1, 1, heads, cacheCapacity, size), w.draw(1, 1, heads, cacheCapacity, size)})
	}
	return m
}

func (m *generator) Forward(ids node) node {
	g, length := ids.Graph(), ids.Shape()[1]
	start := g.Read(m.Position)
	x := m.Model.states(ids, ops.Add(ops.Arange(g, storage.Int64, length), start), func(layer int) attender {
		return func(q, k, v node) node { return m.Caches[layer].attend(q, k, v, start) }
	})
	return m.Model.logits(ops.Slice(x, 1, length-1, length))
}

type cache struct {
	Keys, Values *graph.Variable `nn:",buffer"` // [1, heads, capacity, size]
}

func (c *cache) attend(q, k, v, start node) node {
	g := q.Graph()
	keys, values := ops.CopyAt(g.Read(c.Keys), 2, start, k), ops.CopyAt(g.Read(c.Values), 2, start, v)
	g.Assign(c.Keys, keys)
	g.Assign(c.Values, values)
	if q.Shape()[2] > 1 {
		return causal(q, k, v)
	}
	return grouped(q, keys, values, ops.Mask(ops.LessEqual(ops.Arange(g, storage.Int64, cacheCapacity), start)))
}
