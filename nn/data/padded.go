package data

import (
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/nn/internal/batching"
	"github.com/reef-ml/reef/storage"
)

// Ragged is a Source whose examples differ in length, as texts do. [GroupByLength] needs one.
type Ragged interface {
	Source
	// Length returns that of example i, in any unit. It is called often.
	Length(i int) int
}

// lengthsOf returns the lengths of a source's examples, or nil if they have none.
func lengthsOf(source Source) func(i int) int {
	switch s := source.(type) {
	case Ragged:
		return s.Length
	case *subset:
		if length := lengthsOf(s.whole); length != nil {
			return func(i int) int { return length(s.indices[i]) }
		}
	case zipped:
		for _, part := range s {
			if length := lengthsOf(part); length != nil {
				return length
			}
		}
	}
	return nil
}

// Padded returns the [Ragged] Source whose example i is rows[i], such as the tokens of a text. A batch has the
// rows, filled with pad on the right, as Int64 [batch, time], and their lengths as Int64 [batch]. Add labels with [Zip].
//
// So that few programs are compiled, time is rounded up to a multiple of 8, and to one of four
// values in each doubling, but not beyond the longest of all rows. The rows must not change while it is in use.
func Padded(rows [][]int, pad int) Source {
	s := &paddedSource{rows: rows, pad: pad, longest: 1}
	for _, row := range rows {
		s.longest = max(s.longest, len(row))
	}
	return s
}

type paddedSource struct {
	rows         [][]int
	pad, longest int
}

func (s *paddedSource) Len() int { return len(s.rows) }

func (s *paddedSource) Length(i int) int {
	if i < 0 || i >= len(s.rows) {
		return 0
	}
	return len(s.rows[i])
}

func (s *paddedSource) Batch(_ *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if err := batching.CheckIndices(indices, s.Len()); err != nil {
		return nil, err
	}
	lengths, time := make([]int, len(indices)), 1
	for i, index := range indices {
		lengths[i] = len(s.rows[index])
		time = max(time, lengths[i])
	}
	time = min(batching.PaddedLength(time), s.longest)
	values := slices.Repeat([]int{s.pad}, len(indices)*time)
	for i, index := range indices {
		copy(values[i*time:], s.rows[index])
	}
	rows, err := storage.FromInts(values, len(indices), time)
	if err != nil {
		return nil, err
	}
	counts, err := storage.FromInts(lengths, len(indices))
	return []*storage.Tensor{rows, counts}, err
}
