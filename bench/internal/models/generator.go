package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// languageModel is a causal transformer.
type languageModel interface {
	// states maps [batch, time] tokens to the last layer's states. The step may be nil.
	states(ids node, step *nn.CacheStep) node
	logits(states node) node
}

// generator maps [1, time] tokens to the logits of the next one, and stores their keys
// and values from Position on. Several tokens start a text, and a single one continues it.
// Position is read at run time but stays as it is, so that every call does the same work.
type generator struct {
	Model    languageModel
	Cache    *nn.Cache
	Position *graph.Variable `nn:",buffer"`
}

// newGenerator fills the cache with random numbers, which stand for the earlier tokens.
func newGenerator(w weights, model languageModel, layers, heads, size, position int) *generator {
	held, _ := storage.FromInts([]int{position}) // a nil tensor is reported when the variable is read
	m := &generator{model, nn.NewCache(layers, heads, size), graph.NewVariable(held)}
	m.Cache.Lengths = graph.NewVariable(held)
	capacity := max(position+128, 256)
	for i := range layers {
		m.Cache.Keys[i], m.Cache.Values[i] = w.draw(1, 1, heads, capacity, size), w.draw(1, 1, heads, capacity, size)
	}
	return m
}

func (m *generator) Forward(ids node) node {
	x := m.Model.states(ids, m.Cache.Extend(ids, nil, ids.Graph().Read(m.Position), nil))
	return m.Model.logits(ops.Slice(x, 1, -1, ids.Shape()[1]))
}
