package train

import (
	"fmt"
	"maps"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/storage"
)

// variables returns all those of a model, buffers and frozen ones too.
func variables(model any) map[string]*graph.Variable {
	all := map[string]*graph.Variable{}
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil {
			maps.Insert(all, quant.Parts(n.Name, v))
		}
	})
	return all
}

// nameIn returns a name that a model has for v.
func nameIn(model any, v *graph.Variable) (name string, ok bool) {
	walk.Root(model).All(func(n walk.Node) {
		if n.Variable() == v {
			name, ok = n.Name, true
		}
	})
	return name, ok
}

// copies returns a variable of zeros like each of the model's.
func copies(model any) map[string]*graph.Variable {
	all := variables(model)
	for name, v := range all {
		zeros, _ := storage.New(v.DataType(), v.Shape()...) // on failure it is nil, which the variable reports when it is used
		all[name] = graph.NewVariable(zeros)
	}
	return all
}

func assign(to, from map[string]*graph.Variable) error {
	for name, v := range from {
		value, err := v.Value()
		if err == nil {
			err = to[name].Set(value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// afterEpoch calls AfterEpoch, and notes what it freezes and thaws, because a resumed run does not call it again.
func (r *run) afterEpoch() error {
	if r.AfterEpoch == nil {
		return nil
	}
	all, before := variables(r.Model), map[string]bool{}
	for name, v := range all {
		before[name] = v.Frozen()
	}
	err := r.AfterEpoch(r.history)
	for name, v := range all {
		if v.Frozen() != before[name] {
			r.frozen[name] = v.Frozen()
		}
	}
	return err
}

// keepBest copies the model if its latest epoch is its best.
func (r *run) keepBest() error {
	if r.Patience == 0 {
		return nil
	}
	h := &r.history
	score := h.Epochs[len(h.Epochs)-1].Validation[r.Monitor]
	if math.IsNaN(score) {
		return fmt.Errorf("the monitored metric %q is %w on Validation, so no epoch can be the best; check that data for NaN, "+
			"and that it has examples of each class", r.Monitor, ErrNotFinite)
	}
	if h.Best > 0 {
		best := h.Epochs[h.Best-1].Validation[r.Monitor]
		if better := r.Maximize && score > best || !r.Maximize && score < best; !better && !math.IsNaN(best) { // an older checkpoint may hold NaN
			return nil
		}
	}
	h.Best = len(h.Epochs)
	return assign(r.best, variables(r.Model))
}

func (r *run) outOfPatience() bool {
	return r.Patience > 0 && len(r.history.Epochs)-r.history.Best >= r.Patience
}

func (r *run) restoreBest() error {
	h := r.history
	if h.Best == 0 {
		return nil
	}
	r.progress.line("keeping the weights of epoch %d, which had the best validation %s", h.Best, r.Monitor)
	return assign(variables(r.Model), r.best)
}
