package data

import (
	"cmp"
	"errors"
	"fmt"
)

// Shard makes the loader hand out one rank's part of each batch, for training with
// package dist. A train.Loop calls it by itself. The batches, their number and the
// position stay those of the whole, so a run can resume with another number of ranks.
//
// The parts of a batch differ by at most one example. If the last batch has fewer
// examples than there are ranks, those without one get a stand-in whose Share is 0.
func (l *Loader) Shard(rank, ranks int) error {
	if err := l.check(); err != nil {
		return err
	}
	switch {
	case rank < 0 || rank >= ranks:
		return fmt.Errorf("data: Shard: there is no rank %d among %d", rank, ranks)
	case l.size < ranks:
		return fmt.Errorf("data: Shard: a batch of %d is too small for %d ranks, which each take a part of it", l.size, ranks)
	case l.iterating:
		return errors.New("data: cannot Shard a loader during its loop")
	}
	l.rank, l.ranks = rank, ranks
	return nil
}

// Share returns the fraction of the latest batch that this rank got, which is 1 without Shard.
func (l *Loader) Share() float64 { return cmp.Or(l, &Loader{}).share }

func (l *Loader) shareOf(batch int) float64 {
	start, end := l.part(batch)
	return float64(end-start) / float64(l.lenOf(batch))
}

func (l *Loader) lenOf(batch int) int { return min(l.size, l.examples-batch*l.size) }

// part returns where this rank's part of a batch lies in the order of an epoch.
func (l *Loader) part(batch int) (start, end int) {
	n := l.lenOf(batch)
	at := func(rank int) int { return batch*l.size + rank*(n/l.ranks) + min(rank, n%l.ranks) }
	return at(l.rank), at(l.rank + 1)
}
