package data

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/mem"
)

// poolBatches is how many shuffled batches are sorted together. More would save little
// padding, and would put the same examples together in every epoch.
const poolBatches = 50

// order returns the indices of the examples as an epoch serves them.
func (l *Loader) order(epoch int) ([]int, error) {
	if err := mem.Afford(min(l.examples, math.MaxInt/8) * 8); err != nil {
		return nil, fmt.Errorf("the order of %d examples: %w", l.examples, err)
	}
	order := make([]int, l.examples)
	for i := range order {
		order[i] = i
	}
	rng := stream(l.seed, shuffling, epoch, 0)
	if l.shuffle {
		rng.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	}
	if !l.grouped {
		return order, nil
	}
	length := lengthsOf(l.source)
	longestFirst := func(i, j int) int { return cmp.Compare(length(j), length(i)) }
	if !l.shuffle {
		slices.SortStableFunc(order, longestFirst)
		return order, nil
	}
	// A short last batch stays a random sample, or DropLast would always drop the shortest examples.
	full := l.examples / l.size
	for first := 0; first < full; first += poolBatches {
		slices.SortStableFunc(order[first*l.size:min(first+poolBatches, full)*l.size], longestFirst)
	}
	rng.Shuffle(full, func(i, j int) {
		a, b := order[i*l.size:][:l.size], order[j*l.size:][:l.size]
		for k := range a {
			a[k], b[k] = b[k], a[k]
		}
	})
	return order, nil
}
