// Package pretrained runs and fine-tunes the models of the Hugging Face hub. A model is a name there, or a folder.
//
// A task takes plain inputs and gives plain results. Many goroutines may use one at once. [Load] gives the model
// itself, for graph.NewFunc and train.Loop. docs/pretrained.md lists what is supported.
package pretrained

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Label is a class with its probability.
type Label struct {
	Name  string
	Score float32
}

// ranked pairs names with their scores, likeliest first.
func ranked(names []string, scores []float32) []Label {
	labels := make([]Label, len(names))
	for i, name := range names {
		labels[i] = Label{name, scores[i]}
	}
	slices.SortStableFunc(labels, func(a, b Label) int { return cmp.Compare(b.Score, a.Score) })
	return labels
}

// explain is deferred by exported functions. It puts their name, and the model's, before an error.
func explain(err *error, function, model string) {
	if *err != nil {
		*err = fmt.Errorf("pretrained.%s: %w", strings.TrimSpace(function+" "+model), *err)
	}
}

// orZero lets a nil receiver fail as one that no constructor made.
func orZero[T any](p *T) *T {
	if p == nil {
		return new(T)
	}
	return p
}
