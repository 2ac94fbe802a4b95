package data_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/storage"
)

// slow is a Source that allows calls side by side. Each takes up to a second, and gives its indices and a random number.
type slow struct {
	n      int
	broken []int
}

func (s slow) Len() int { return s.n }

func (s slow) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	time.Sleep(time.Second - time.Duration(rng.IntN(500))*time.Millisecond)
	if slices.Contains(s.broken, indices[0]) {
		return nil, errSource
	}
	return []*storage.Tensor{must(storage.FromInts(indices)), storage.Scalar(rng.Int64())}, nil
}

// untilEpoch returns the batches up to the start of an epoch as text, and the position after each.
func untilEpoch(l *data.Loader, end int) (batches []string, positions [][]byte) {
	for e, _ := l.Position(); e < end; e++ {
		for batch, err := range l.Batches() {
			batches, positions = append(batches, fmt.Sprint(must(batch, err))), append(positions, must(l.MarshalBinary()))
		}
	}
	return batches, positions
}

func TestWorkersChangeOnlyTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loader := func(workers int) *data.Loader {
			return must(data.NewLoader(slow{n: 47}, 3, data.Shuffle(1), data.Workers(workers)))
		}
		want, positions := untilEpoch(loader(0), 2)
		for _, workers := range []int{1, 2, 4, 5, 4096} {
			start := time.Now()
			if got, _ := untilEpoch(loader(workers), 2); len(got) != 32 || !slices.Equal(got, want) {
				t.Errorf("%d workers give %v, want %v", workers, got, want)
			}
			if rounds := 2 * ((16-1)/workers + 1); time.Since(start) > time.Duration(rounds)*time.Second {
				t.Errorf("%d workers took %v on the test's clock", workers, time.Since(start))
			}
		}
		for i, position := range positions {
			l := loader(i % 7)
			must(0, l.UnmarshalBinary(position))
			if rest, _ := untilEpoch(l, 2); !slices.Equal(rest, want[i+1:]) {
				t.Fatalf("after batch %d: got %v, want %v", i, rest, want[i+1:])
			}
		}
	})
}

func TestWorkersStopAtTheFirstErrorOrBreak(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for workers := range 6 {
			l := must(data.NewLoader(slow{n: 30, broken: []int{9, 10, 11, 12, 13}}, 1, data.Workers(workers)))
			for range l.Batches() {
				break
			}
			var last error
			for _, last = range l.Batches() {
			}
			if _, next := l.Position(); !errors.Is(last, errSource) || next != 9 {
				t.Errorf("%d workers: got %v at batch %d, want the source's error at 9", workers, last, next)
			}
		}
	})
	for _, workers := range []int{-1, 4097} {
		_, err := data.NewLoader(slow{n: 1}, 1, data.Workers(workers))
		wantError(t, err, "workers must be from 0 to 4096")
	}
}
