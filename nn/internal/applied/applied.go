// Package applied lets a training loop see the gradients that Reef's optimizers use, also from inside another optimizer.
package applied

import (
	"sync"

	"github.com/reef-ml/reef/graph"
)

// Gradients has what was applied to each variable: of a sparse table only the rows, and of several ranks the average.
type Gradients map[*graph.Variable][]*graph.Node

var collecting sync.Map // of *graph.Graph to Gradients

// During returns the gradients that f applies in a graph.
func During(g *graph.Graph, f func()) Gradients {
	all := Gradients{}
	collecting.Store(g, all)
	defer collecting.Delete(g)
	f()
	return all
}

// Note records a gradient, if During is waiting for it.
func Note(v *graph.Variable, grad *graph.Node) {
	if all, ok := collecting.Load(grad.Graph()); ok {
		all.(Gradients)[v] = append(all.(Gradients)[v], grad)
	}
}
