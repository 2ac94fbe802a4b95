package graph

import (
	"cmp"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
)

func (internals) Lock(list []*Variable, write bool, f func([]*mem.View) error) error {
	variables := slices.Clone(list)
	views := make([]*mem.View, len(variables))
	for i, v := range variables {
		if err := v.check(); err != nil {
			return err
		}
		views[i] = viewOf(v.tensor)
	}
	slices.SortFunc(variables, func(a, b *Variable) int { return cmp.Compare(a.id, b.id) })
	for _, v := range slices.Compact(variables) {
		if write {
			v.mu.Lock()
			defer v.mu.Unlock()
		} else {
			v.mu.RLock()
			defer v.mu.RUnlock()
		}
	}
	return f(views)
}
