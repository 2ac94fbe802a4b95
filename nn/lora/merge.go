package lora

import (
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/internal/override"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/ops"
)

// Merge adds a model's adapter to its weights and removes it, so that the model is as fast as
// before and saves like any other. What [Attach] froze is thawed. Each weight is rounded
// to its own type once, and one that is tied is untied first, so that no other layer changes. It refuses quantised weights.
func Merge(model any) error {
	a, err := adapterOf(model)
	if err == nil {
		err = a.merge()
	}
	if err != nil {
		return fmt.Errorf("lora.Merge: %w", err)
	}
	return nil
}

func (a *adapter) merge() error {
	for _, s := range a.layers {
		if _, ok := override.Of(s.layer.Weight).(*lowRank); ok && quant.Of(s.layer.Weight) != nil {
			return fmt.Errorf("%s is quantised, which would round most of the change away; load the adapter into the float model, merge that, and quantise it", s.name)
		}
	}
	for _, p := range a.thawed {
		p.Variable.SetFrozen(false)
	}
	for _, s := range a.layers {
		if err := a.mergeLayer(s); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}

// mergeLayer leaves the layer computing what it did, even if it fails.
func (a *adapter) mergeLayer(s *site) error {
	s.next, s.over = *s.layer, override.Of(s.layer.Weight)
	if r, ok := s.over.(*lowRank); ok {
		if len(a.namesOf(s.next.Weight)) > 1 {
			if err := a.convert(s, s.next.Weight.DataType()); err != nil {
				return err
			}
		}
		if _, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
			change := ops.Mul(ops.MatMul(g.Read(r.B.Weight), g.Read(r.A.Weight)), r.scale)
			weight := g.Read(s.next.Weight)
			g.Assign(s.next.Weight, ops.Cast(ops.Add(ops.Cast(weight, change.DataType()), change), weight.DataType()))
			return nil
		}); err != nil {
			return err
		}
		s.over = r.Inner
		commit(s)
	}
	if w, ok := s.over.(*widened); ok {
		if err := a.convert(s, w.was); err != nil {
			return err
		}
		s.over = nil
		commit(s)
	}
	return nil
}
