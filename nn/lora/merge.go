package lora

import (
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

// Merge adds a model's adapter to its weights and removes it, so that the model is as fast as
// before and saves like any other. What [Attach] froze is thawed. Each weight is rounded
// to its own type once, and one that is tied is untied first, so that no other layer changes.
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
		if r, ok := s.layer.Override.(*lowRank); ok && r.Inner != nil {
			if _, ok := r.Inner.(*widened); !ok {
				return fmt.Errorf("the adapter of %q lies over a %T, and not over a plain weight", s.name, r.Inner)
			}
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
	s.next = *s.layer
	if r, ok := s.next.Override.(*lowRank); ok {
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
		s.next.Override = r.Inner
		*s.layer = s.next
	}
	if w, ok := s.next.Override.(*widened); ok {
		if err := a.convert(s, w.was); err != nil {
			return err
		}
		s.next.Override = nil
		*s.layer = s.next
	}
	return nil
}
