package pretrained

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/storage"
)

// Tokenize returns the Int32 tensors for a models.Input: texts cut to the length limit, and padded to the longest.
// pairs is nil, or has a second text for each. Invalid UTF-8 is an error.
func (m *Model) Tokenize(texts, pairs []string) (ids, lengths, typeIDs *storage.Tensor, err error) {
	defer explain(&err, "Model.Tokenize", m.source.repo.String())
	if m.Tokenizer == nil {
		return nil, nil, nil, errors.New("the model has no tokenizer")
	}
	if pairs != nil && len(pairs) != len(texts) {
		return nil, nil, nil, fmt.Errorf("there are %d texts, but %d pairs", len(texts), len(pairs))
	}
	rows, time := make([]row, len(texts)), 1
	for i, text := range texts {
		opts := []tokenizer.Option{tokenizer.Truncate(m.maxLength)}
		if pairs != nil {
			opts = append(opts, tokenizer.Pair(pairs[i]))
		}
		e, err := m.Tokenizer.Encode(text, opts...)
		if err != nil {
			return nil, nil, nil, fmt.Errorf("text %d: %w", i, err)
		}
		rows[i], time = row{e.IDs, e.TypeIDs}, max(time, len(e.IDs))
	}
	return m.pad(rows, len(rows), time)
}

// row is the tokens of one input.
type row struct{ ids, types []int }

// pad returns tensors of [batch, time]. Beyond the rows, the batch has texts of one token of padding.
func (m *Model) pad(rows []row, batch, time int) (ids, lengths, types *storage.Tensor, err error) {
	padding, _ := m.Tokenizer.SpecialID("pad")
	if padding >= m.Sizes().Vocabulary {
		padding = 0
	}
	id, length, kind := make([]int32, batch*time), make([]int32, batch), make([]int32, batch*time)
	for i := range id {
		id[i], length[i/time] = int32(padding), 1
	}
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
