package graph

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/reef-ml/reef/internal/mem"
)

// rwLock is a sync.RWMutex whose wait a context can end. Waiters go in order.
type rwLock struct{ shares *semaphore.Weighted }

// allShares is the size of a semaphore that its users divide among themselves.
const allShares = 1 << 40

func newRWLock() rwLock { return rwLock{semaphore.NewWeighted(allShares)} }

func sharesTo(write bool) int64 {
	if write {
		return allShares
	}
	return 1
}

func (l rwLock) lockContext(ctx context.Context, write bool) error {
	return l.shares.Acquire(ctx, sharesTo(write))
}

func (l rwLock) lock(write bool)   { _ = l.lockContext(context.Background(), write) }
func (l rwLock) unlock(write bool) { l.shares.Release(sharesTo(write)) }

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
		v.mu.lock(write)
		defer v.mu.unlock(write)
		if write {
			v.notes.Sets.Add(1)
		}
	}
	return f(views)
}
