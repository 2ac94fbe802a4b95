package data

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/storage"
)

// Zip returns the Source whose batches have the tensors of each source in turn, for the same examples. The
// sources must be equally long. [GroupByLength] goes by the first of them that is [Ragged].
func Zip(sources ...Source) (Source, error) {
	if len(sources) == 0 {
		return nil, errors.New("data.Zip: there are no sources")
	}
	for i, s := range sources {
		if s == nil {
			return nil, fmt.Errorf("data.Zip: source %d is nil", i)
		}
		if s.Len() != sources[0].Len() {
			return nil, fmt.Errorf("data.Zip: source %d has %d examples, but source 0 has %d", i, s.Len(), sources[0].Len())
		}
	}
	return zipped(slices.Clone(sources)), nil
}

type zipped []Source

func (z zipped) Len() int { return z[0].Len() }

func (z zipped) Plain() Source {
	parts := make(zipped, len(z))
	for i, s := range z {
		parts[i] = plain(s)
	}
	return parts
}

func (z zipped) Batch(rng *rand.Rand, indices []int) (batch []*storage.Tensor, err error) {
	for i, s := range z {
		part, err := s.Batch(rng, indices)
		if err != nil {
			return nil, fmt.Errorf("source %d: %w", i, err)
		}
		batch = append(batch, part...)
	}
	return batch, nil
}
