// Package data gets examples to a training step: it reads CSV and IDX files, encodes tables, and
// serves seeded, shuffled batches from tensors or from a [Source] of your own.
package data

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/internal/batching"
	"github.com/reef-ml/reef/storage"
)

// Source is a fixed number of examples that can be fetched in any order.
type Source interface {
	// Len returns the number of examples.
	Len() int
	// Batch returns the examples at the indices, which it must neither change nor keep.
	// A Loader calls it from one goroutine at a time, unless it has more [Workers], and
	// possibly while earlier batches are in use, so it must return new tensors. If it takes
	// all its randomness from rng, as for augmentation, a resumed run sees the same batches.
	Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error)
}

// Tensors returns the Source whose example i is row i of each tensor. The tensors
// must be equally long on their first axes. It shares those that are contiguous,
// which must not change while it is in use. Its batches are on the host.
func Tensors(tensors ...*storage.Tensor) (Source, error) {
	if len(tensors) == 0 {
		return nil, errors.New("data.Tensors: there are no tensors")
	}
	source := make(tensorSource, len(tensors))
	for i, t := range tensors {
		var err error
		switch {
		case t == nil || t.Storage() == nil:
			err = errors.New("it is nil")
		case len(t.Shape()) == 0:
			err = errors.New("it is a scalar, but needs an axis of examples")
		case t.Shape()[0] != tensors[0].Shape()[0]:
			err = fmt.Errorf("it has %d rows, but tensor 0 has %d", t.Shape()[0], tensors[0].Shape()[0])
		case !t.IsContiguous():
			t, err = t.To(graph.CPU())
		}
		if err != nil {
			return nil, fmt.Errorf("data.Tensors: tensor %d: %w", i, err)
		}
		source[i] = t
	}
	return source, nil
}

type tensorSource []*storage.Tensor

func (s tensorSource) Len() int { return s[0].Shape()[0] }

func (s tensorSource) Batch(_ *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if err := batching.CheckIndices(indices, s.Len()); err != nil {
		return nil, err
	}
	batch := make([]*storage.Tensor, len(s))
	for i, t := range s {
		var err error
		if batch[i], err = takeRows(t, indices); err != nil {
			return nil, fmt.Errorf("tensor %d: %w", i, err)
		}
	}
	return batch, nil
}

func takeRows(t *storage.Tensor, indices []int) (*storage.Tensor, error) {
	shape := t.Shape()
	shape[0] = len(indices)
	out, err := storage.New(t.DataType(), shape...)
	if err != nil || out.Len() == 0 {
		return out, err
	}
	return out, withBytes(t, mem.Read, func(from []byte) error {
		return withBytes(out, mem.Overwrite, func(to []byte) error {
			size := len(to) / len(indices)
			for i, row := range indices {
				copy(to[i*size:], from[row*size:][:size])
			}
			return nil
		})
	})
}

// withBytes calls f with the elements of a contiguous tensor, on the host.
func withBytes(t *storage.Tensor, mode mem.Mode, f func([]byte) error) error {
	view := mem.ViewOf(t)
	ref, err := view.Acquire(nil, mode)
	if err != nil {
		return err
	}
	defer view.Block.Release(nil)
	first, end := view.Span()
	return f(kernel.Slice[byte](ref.Host, end)[first:])
}

// Split sets aside a random fraction of the examples, for validation or testing,
// and returns the rest too. Each part has at least one example, in its old order.
func Split(source Source, fraction float64, seed uint64) (rest, heldOut Source, err error) {
	if source == nil {
		return nil, nil, errors.New("data.Split: the source is nil")
	}
	kept, held, err := splitRows(source.Len(), fraction, seed)
	if err != nil {
		return nil, nil, fmt.Errorf("data.Split: %w", err)
	}
	return &subset{source, kept}, &subset{plain(source), held}, nil
}

func splitRows(n int, fraction float64, seed uint64) (rest, heldOut []int, err error) {
	switch {
	case !(fraction > 0 && fraction < 1):
		return nil, nil, fmt.Errorf("the fraction must be between 0 and 1, but is %v", fraction)
	case n < 2:
		return nil, nil, fmt.Errorf("it takes at least 2 examples, but there are %d", n)
	}
	order := stream(seed, splitting, 0, 0).Perm(n)
	held := min(max(int(math.Round(fraction*float64(n))), 1), n-1)
	slices.Sort(order[:held])
	slices.Sort(order[held:])
	return order[held:], order[:held], nil
}

type subset struct {
	whole   Source
	indices []int
}

func (s *subset) Len() int { return len(s.indices) }

func (s *subset) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if err := batching.CheckIndices(indices, s.Len()); err != nil {
		return nil, err
	}
	inWhole := make([]int, len(indices))
	for i, index := range indices {
		inWhole[i] = s.indices[index]
	}
	return s.whole.Batch(rng, inWhole)
}
