package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/storage"
)

// Tokenize returns the Int32 tensors for a models.Input: texts cut to the length limit, and padded to the longest.
// pairs is nil, or has a second text for each. Invalid UTF-8 is an error.
func (m *Model) Tokenize(texts, pairs []string) (ids, lengths, typeIDs *storage.Tensor, err error) {
	if m == nil || m.source == nil {
		return nil, nil, nil, errNotLoaded
	}
	defer explain(&err, "Model.Tokenize", m.source.repo.String())
	if m.Tokenizer == nil {
		return nil, nil, nil, errors.New("the model has no tokenizer")
	}
	if pairs != nil && len(pairs) != len(texts) {
		return nil, nil, nil, fmt.Errorf("there are %d texts, but %d pairs", len(texts), len(pairs))
	}
	rows, err := encodeAll(context.Background(), 0, len(texts), func(i int) (row, error) {
		if pairs != nil {
			return m.encode(texts[i], tokenizer.Pair(pairs[i]))
		}
		return m.encode(texts[i])
	})
	if err != nil {
		return nil, nil, nil, err
	}
	time := 1
	for _, r := range rows {
		time = max(time, len(r.ids))
	}
	return m.pad(rows, time)
}

var errNotLoaded = errors.New("pretrained: the model was not made by Load")

// row is the tokens of one input.
type row struct{ ids, types []int }

// encode cuts a text to the length limit.
func (m *Model) encode(text string, opts ...tokenizer.Option) (row, error) {
	e, err := m.Tokenizer.Encode(text, append(opts, tokenizer.Truncate(m.maxLength))...)
	return row{e.IDs, e.TypeIDs}, cmp.Or(err, m.checkIDs(e.IDs))
}

// checkIDs finds a token that was added to the tokenizer alone.
func (m *Model) checkIDs(ids []int) error {
	size := m.Sizes().Vocabulary
	if i := slices.IndexFunc(ids, func(id int) bool { return id >= size }); i >= 0 {
		token, _ := m.Tokenizer.Token(ids[i])
		return fmt.Errorf("the token %.40q has the id %d, but the model has only %d embeddings", token, ids[i], size)
	}
	return nil
}

// encodeAll calls encode for the inputs from first to end, side by side. The error is that of the first that fails.
func encodeAll[T any](ctx context.Context, first, end int, encode func(i int) (T, error)) ([]T, error) {
	results, errs := make([]T, end-first), make([]error, end-first)
	var taken atomic.Int64
	var failed atomic.Bool
	work := func() {
		for !failed.Load() && ctx.Err() == nil {
			i := int(taken.Add(1)) - 1
			if i >= len(results) {
				return
			}
			if results[i], errs[i] = encode(first + i); errs[i] != nil {
				errs[i] = fmt.Errorf("text %d: %w", first+i, errs[i])
				failed.Store(true)
			}
		}
	}
	var wg sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(results)/8) - 1 {
		wg.Go(work)
	}
	work()
	wg.Wait()
	return results, cmp.Or(ctx.Err(), cmp.Or(errs...))
}

// pad returns the tensors for rows of at most time tokens.
func (m *Model) pad(rows []row, time int) (ids, lengths, types *storage.Tensor, err error) {
	padding, ok := m.Tokenizer.SpecialID("pad")
	if !ok || padding >= m.Sizes().Vocabulary {
		padding = 0
	}
	batch := len(rows)
	id, length, kind := slices.Repeat([]int32{int32(padding)}, batch*time), make([]int32, batch), make([]int32, batch*time)
	for i, r := range rows {
		length[i] = int32(len(r.ids))
		for j := range r.ids {
			id[i*time+j], kind[i*time+j] = int32(r.ids[j]), int32(r.types[j])
		}
	}
	ids, err1 := storage.FromSlice(id, batch, time)
	lengths, err2 := storage.FromSlice(length, batch)
	types, err3 := storage.FromSlice(kind, batch, time)
	return ids, lengths, types, errors.Join(err1, err2, err3)
}
