package graph

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/storage"
)

// A variable's shape never changes, so it grows by being replaced. The old one gives its
// memory back at once. A program that uses it is stale: it never runs again, and its Func builds another.

var errReplaced = errors.New("the variable was replaced when its cache grew; take it from the cache again")

// growths counts the calls of Grow.
var growths atomic.Uint64

func (in internals) Grow(old []*Variable, shapes [][]int) ([]*Variable, error) {
	grown := make([]*Variable, len(old))
	err := in.Lock(old, true, func(views []*mem.View) error {
		for i, view := range views {
			zeros, err := storage.New(old[i].DataType(), shapes[i]...)
			if err != nil {
				return err
			}
			grown[i] = NewVariable(zeros)
			if status := view.Block.Status(); status.OnHost || status.Device != nil {
				corner := *viewOf(grown[i].tensor)
				corner.Layout = layout.Layout{Shape: view.Layout.Shape, Strides: corner.Layout.Strides}
				if err := mem.Copy(status.Device, &corner, view); err != nil {
					return err
				}
			}
		}
		for i, v := range old {
			v.replaced.Store(true)
			_ = views[i].Block.Close() // it has no user, since the lock is held
		}
		growths.Add(1)
		return nil
	})
	return grown, err
}

func (p *program) hasItsVariables() bool {
	return !slices.ContainsFunc(p.variables, func(v *variableUse) bool { return v.replaced.Load() })
}
