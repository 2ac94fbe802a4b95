package data

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"

	"github.com/reef-ml/reef/storage"
)

// Loader serves a Source in batches, one epoch after another. Its position is a
// part that a checkpoint saves. It is for one goroutine at a time.
type Loader struct {
	loaderOptions
	source         Source
	examples, size int
	rank, ranks    int

	epoch, next int
	iterating   bool
	share       float64
}

// LoaderOption configures a Loader.
type LoaderOption func(*loaderOptions)

type loaderOptions struct {
	shuffle, dropLast, grouped bool
	seed                       uint64
	prefetch, workers          int
}

const maxWorkers = 4096

// Shuffle gives each epoch a random order of its own, which depends only on the
// seed and the number of the epoch. The seed also sets what the Source draws.
func Shuffle(seed uint64) LoaderOption {
	return func(o *loaderOptions) { o.shuffle, o.seed = true, seed }
}

// DropLast leaves out the last batch of an epoch if it is short.
func DropLast() LoaderOption { return func(o *loaderOptions) { o.dropLast = true } }

// Prefetch sets how many batches each worker prepares ahead of the loop, 2 by
// default. With 0, the loop's own goroutine fetches each when it is needed.
func Prefetch(batches int) LoaderOption { return func(o *loaderOptions) { o.prefetch = batches } }

// Workers sets how many goroutines fetch batches, 1 by default and at most 4,096. 0 is as Prefetch(0). The batches, their
// order and the position do not depend on it. With more than 1, the Source must allow calls side by side, as all of Reef's do.
func Workers(n int) LoaderOption { return func(o *loaderOptions) { o.workers = n } }

// GroupByLength puts examples of about the same length in a batch, so that there is little padding. With Shuffle,
// each epoch has other batches, in a random order. Without, the longest come first. The Source must be [Ragged],
// or be made from one by Split or Zip.
func GroupByLength() LoaderOption { return func(o *loaderOptions) { o.grouped = true } }

// NewLoader returns a loader at the start of its first epoch. It is an error if an epoch has no batch.
func NewLoader(source Source, batchSize int, opts ...LoaderOption) (*Loader, error) {
	if source == nil {
		return nil, errors.New("data.NewLoader: the source is nil")
	}
	l := &Loader{loaderOptions: loaderOptions{prefetch: 2, workers: 1}, source: source, examples: source.Len(), size: batchSize, ranks: 1, share: 1}
	for _, opt := range opts {
		if opt != nil {
			opt(&l.loaderOptions)
		}
	}
	switch {
	case batchSize < 1:
		return nil, fmt.Errorf("data.NewLoader: the batch size must be at least 1, but is %d", batchSize)
	case l.prefetch < 0:
		return nil, fmt.Errorf("data.NewLoader: cannot prefetch %d batches", l.prefetch)
	case l.workers < 0 || l.workers > maxWorkers:
		return nil, fmt.Errorf("data.NewLoader: the number of workers must be from 0 to %d, but is %d", maxWorkers, l.workers)
	case l.grouped && lengthsOf(source) == nil:
		return nil, fmt.Errorf("data.NewLoader: GroupByLength needs examples that have lengths, as those of Padded do; a %T is not Ragged", source)
	case l.examples < 1:
		return nil, errors.New("data.NewLoader: the source has no examples")
	case l.Len() == 0:
		return nil, fmt.Errorf("data.NewLoader: with DropLast, %d examples make no batch of %d", l.examples, batchSize)
	}
	return l, nil
}

// check refuses a nil or zero Loader.
func (l *Loader) check() error {
	if l == nil || l.source == nil {
		return errors.New("data: a loader must come from NewLoader")
	}
	return nil
}

// BatchSize returns the number of examples in each batch but perhaps the last, before any Shard.
func (l *Loader) BatchSize() int { return cmp.Or(l, &Loader{}).size }

// Len returns the number of batches in an epoch.
func (l *Loader) Len() int {
	switch {
	case l.check() != nil:
		return 0
	case l.dropLast:
		return l.examples / l.size
	}
	return (l.examples-1)/l.size + 1
}

// Position returns the epoch and the index of the batch that comes next, both
// counted from 0. Once an epoch's last batch is handed out, it is the start of the next.
func (l *Loader) Position() (epoch, batch int) {
	l = cmp.Or(l, &Loader{})
	return l.epoch, l.next
}

// Batches returns an iterator over what is left of the current epoch. The batches
// belong to the caller. The position moves past each before it is handed out, so a
// checkpoint taken in the loop's body, or another loop after a break, goes on with the next.
//
// An error ends the loop, and leaves the position at the batch that failed. However
// the loop ends, it first waits for all calls of the Source in progress.
func (l *Loader) Batches() iter.Seq2[[]*storage.Tensor, error] {
	return func(yield func([]*storage.Tensor, error) bool) {
		if err := l.check(); err != nil {
			yield(nil, err)
			return
		}
		if l.iterating {
			yield(nil, errors.New("data: the loader is already in a loop; make another for the same source"))
			return
		}
		l.iterating = true
		defer func() { l.iterating = false }()
		epoch, first := l.epoch, l.next
		order, err := l.order(epoch)
		if err != nil {
			yield(nil, fmt.Errorf("data: %w", err))
			return
		}
		fetch := func(i int) ([]*storage.Tensor, error) { return l.fetch(order, epoch, first+i) }
		for batch, err := range inOrder(l.Len()-first, l.workers, l.workers*min(l.prefetch, l.Len()), fetch) {
			if err == nil {
				l.share = l.shareOf(l.next)
				if l.next++; l.next == l.Len() {
					l.epoch, l.next = l.epoch+1, 0
				}
			}
			if !yield(batch, err) {
				return
			}
		}
	}
}

// fetch returns this rank's part of batch i of an epoch.
func (l *Loader) fetch(order []int, epoch, i int) ([]*storage.Tensor, error) {
	start, end := l.part(i)
	if start == end {
		start, end = i*l.size, i*l.size+1
	}
	batch, err := l.source.Batch(stream(l.seed, drawing+l.rank, epoch, i), order[start:end:end])
	if err != nil {
		return nil, fmt.Errorf("data: batch %d of epoch %d: %w", i, epoch, err)
	}
	return batch, nil
}

// The uses of a seed, which must not share random numbers.
const (
	splitting = iota
	shuffling
	drawing // plus the rank
)

func stream(seed uint64, use, epoch, batch int) *rand.Rand {
	var key [32]byte
	for i, word := range []uint64{seed, uint64(use), uint64(epoch), uint64(batch)} {
		binary.LittleEndian.PutUint64(key[8*i:], word)
	}
	return rand.New(rand.NewChaCha8(key))
}

// savedLoader is the binary form of a position.
type savedLoader struct {
	Format                 [8]byte
	Examples, Size         uint64
	Shuffle, DropLast      bool
	Seed, Epoch, NextBatch uint64
}

var loaderFormat, groupedFormat = [8]byte([]byte("loader/1")), [8]byte([]byte("groups/1"))

func (s savedLoader) settings() string {
	return fmt.Sprintf("%d examples in batches of %d (Shuffle %v, DropLast %v, GroupByLength %v)",
		s.Examples, s.Size, s.Shuffle, s.DropLast, s.Format == groupedFormat)
}

func (l *Loader) saved() savedLoader {
	format := loaderFormat
	if l.grouped {
		format = groupedFormat
	}
	return savedLoader{format, uint64(l.examples), uint64(l.size), l.shuffle, l.dropLast, l.seed, uint64(l.epoch), uint64(l.next)}
}

// MarshalBinary returns the position and the seed.
func (l *Loader) MarshalBinary() ([]byte, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	return binary.Append(nil, binary.LittleEndian, l.saved())
}

// UnmarshalBinary restores the position and the seed. The loader must come from
// NewLoader, with the number of examples, the batch size and the use of Shuffle, DropLast and
// GroupByLength of the one that was saved, and must not be in a loop.
func (l *Loader) UnmarshalBinary(data []byte) error {
	if err := l.check(); err != nil {
		return err
	}
	var s savedLoader
	switch n, err := binary.Decode(data, binary.LittleEndian, &s); {
	case err != nil || n != len(data) || s.Format != loaderFormat && s.Format != groupedFormat:
		return errors.New("data: the bytes are not a loader's position")
	case l.iterating:
		return errors.New("data: cannot restore a loader's position during its loop")
	case s.settings() != l.saved().settings():
		return fmt.Errorf("data: the saved position is for %s, but the loader has %s", s.settings(), l.saved().settings())
	case s.Epoch >= math.MaxInt || s.NextBatch >= uint64(l.Len()):
		return fmt.Errorf("data: the saved position, batch %d of epoch %d, is out of range", s.NextBatch, s.Epoch)
	}
	l.seed, l.epoch, l.next = s.Seed, int(s.Epoch), int(s.NextBatch)
	return nil
}
