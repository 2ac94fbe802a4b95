package pretrained

import (
	"context"
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
)

// TextClassifier scores the labels of whole texts, such as their sentiment.
type TextClassifier struct{ batcher }

// NewTextClassifier follows the config's problem_type. The scores of a text add up to 1, but those of a model with one
// output or of "multi_label_classification" are a sigmoid each, and those of "regression" are the outputs themselves.
// It takes [MaxLength], [BatchBytes] and [FuncOptions].
func NewTextClassifier(ctx context.Context, dev graph.Device, model string, opts ...Option) (*TextClassifier, error) {
	return construct(ctx, "NewTextClassifier", model, opts, func(ctx context.Context, opts []Option) (*TextClassifier, error) {
		return newTextClassifier(ctx, dev, model, opts)
	})
}

func newTextClassifier(ctx context.Context, dev graph.Device, model string, opts []Option) (*TextClassifier, error) {
	s, err := openText(ctx, dev, model, opts)
	if err != nil {
		return nil, err
	}
	m, err := s.load(ctx, models.SequenceClassification)
	if err != nil {
		return nil, err
	}
	var score func(logits *graph.Node) *graph.Node
	switch problem := m.config.ProblemType; {
	case problem == "regression":
		score = ops.Copy
	case problem == "multi_label_classification" || len(m.Labels) == 1:
		score = ops.Sigmoid
	case problem == "single_label_classification" || problem == "":
		score = func(logits *graph.Node) *graph.Node { return ops.Softmax(logits, -1) }
	default:
		return nil, fmt.Errorf("problem_type = %.80s is not supported", problem)
	}
	b, err := newBatcher(dev, m, func(logits, _ *graph.Node, _ []*graph.Node) *graph.Node { return score(logits) })
	if err != nil {
		return nil, err
	}
	return &TextClassifier{b}, nil
}

// Classify returns all labels for each text, likeliest first. An empty text is classified too, a long one is cut to
// the length limit, and invalid UTF-8 is an error.
func (c *TextClassifier) Classify(ctx context.Context, texts []string) (_ [][]Label, err error) {
	c = orZero(c)
	defer explain(&err, "TextClassifier.Classify", c.name())
	scores, err := c.each(ctx, len(texts), func(i int) (row, error) { return c.model.encode(texts[i]) })
	if err != nil {
		return nil, err
	}
	labels := make([][]Label, len(texts))
	for i := range labels {
		labels[i] = ranked(c.model.Labels, scores[i])
	}
	return labels, nil
}
