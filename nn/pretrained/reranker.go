package pretrained

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
)

// Reranker scores how well passages answer a query, with a model that reads each pair together: a cross-encoder.
type Reranker struct{ batcher }

// NewReranker needs a sequence classifier with one output. It takes [MaxLength], [BatchBytes] and [FuncOptions].
func NewReranker(ctx context.Context, dev graph.Device, model string, opts ...Option) (*Reranker, error) {
	return construct(ctx, "NewReranker", model, opts, func(ctx context.Context, opts []Option) (*Reranker, error) {
		return newReranker(ctx, dev, model, opts)
	})
}

func newReranker(ctx context.Context, dev graph.Device, model string, opts []Option) (*Reranker, error) {
	s, err := openText(ctx, dev, model, opts)
	if err != nil {
		return nil, err
	}
	m, err := s.load(ctx, models.SequenceClassification)
	if err != nil {
		return nil, err
	}
	if len(m.Labels) != 1 {
		return nil, fmt.Errorf("the model has %d outputs, but a reranker has one", len(m.Labels))
	}
	b, err := newBatcher(dev, m, func(logits, _ *graph.Node, _ []*graph.Node) *graph.Node { return logits })
	if err != nil {
		return nil, err
	}
	return &Reranker{b}, nil
}

// Score returns a logit for each passage, in their order. Higher is better. A pair that is too long loses tokens from
// the end of its longer text, and invalid UTF-8 is an error.
func (r *Reranker) Score(ctx context.Context, query string, passages []string) (_ []float32, err error) {
	r = orZero(r)
	defer explain(&err, "Reranker.Score", r.name())
	if !utf8.ValidString(query) {
		return nil, errors.New("the query is not valid UTF-8")
	}
	logits, err := r.each(ctx, len(passages), func(i int) (row, error) { return r.model.encode(query, tokenizer.Pair(passages[i])) })
	return slices.Concat(logits...), err
}
