package pretrained

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/ops"
)

// Tagger finds entities in texts, such as people and places.
type Tagger struct{ batcher }

// NewTagger needs a token classifier. It takes [Aggregation], [MaxLength], [BatchBytes] and [FuncOptions].
func NewTagger(ctx context.Context, dev graph.Device, model string, opts ...Option) (*Tagger, error) {
	return construct(ctx, "NewTagger", model, opts, func(ctx context.Context, opts []Option) (*Tagger, error) {
		return newTagger(ctx, dev, model, opts)
	})
}

func newTagger(ctx context.Context, dev graph.Device, model string, opts []Option) (*Tagger, error) {
	s, err := openText(ctx, dev, model, opts, "Aggregation")
	if err != nil {
		return nil, err
	}
	m, err := s.load(ctx, models.TokenClassification)
	if err != nil {
		return nil, err
	}
	b, err := newBatcher(dev, m, func(logits, _ *graph.Node, _ []*graph.Node) *graph.Node { return ops.Softmax(logits, -1) })
	if err != nil {
		return nil, err
	}
	return &Tagger{b}, nil
}

// Tag returns the entities of each text, in its order. A long text is read to its end, in windows that overlap by a
// quarter. An empty one has no entities, and invalid UTF-8 is an error.
func (t *Tagger) Tag(ctx context.Context, texts []string) (_ [][]Entity, err error) {
	t = orZero(t)
	defer explain(&err, "Tagger.Tag", t.name())
	if err := t.ready(ctx); err != nil {
		return nil, err
	}
	entities := make([][]Entity, 0, len(texts))
	for first := 0; first < len(texts); first += inputsAtOnce {
		some, err := encodeAll(ctx, first, min(first+inputsAtOnce, len(texts)), func(i int) (windowed, error) { return t.split(texts[i]) })
		if err != nil {
			return nil, err
		}
		var rows []row
		for _, w := range some {
			rows = append(rows, w.rows...)
		}
		scores, err := t.run(ctx, rows)
		if err != nil {
			return nil, err
		}
		for _, w := range some {
			entities = append(entities, aggregate(w.text, w.tokens(scores, len(t.model.Labels)), t.model.Labels, t.model.source.aggregation))
			scores = scores[len(w.rows):]
		}
	}
	return entities, nil
}

// windowed is a text as rows that the model can take. Each has the special tokens, around a part of the others.
type windowed struct {
	text          string
	all           tokenizer.Encoding
	before, after int // the special tokens
	size, step    int // of the parts
	rows          []row
}

func (t *Tagger) split(text string) (windowed, error) {
	e, err := t.model.Tokenizer.Encode(text)
	w := windowed{text: text, all: e, before: slices.Index(e.Special, false)}
	if err := cmp.Or(err, t.model.checkIDs(e.IDs)); err != nil || w.before < 0 {
		return w, err
	}
	end := len(e.IDs)
	for ; e.Special[end-1]; end-- {
		w.after++
	}
	if w.size = t.model.maxLength - w.before - w.after; w.size < 1 {
		return w, fmt.Errorf("a length limit of %d leaves no room beside the special tokens", t.model.maxLength)
	}
	w.step = w.size - w.size/4
	for start, stop := w.before, 0; stop < end; start += w.step {
		stop = min(start+w.size, end)
		part := func(all []int) []int { return slices.Concat(all[:w.before], all[start:stop], all[end:]) }
		w.rows = append(w.rows, row{part(e.IDs), part(e.TypeIDs)})
	}
	return w, nil
}

// tokens gives each token of the text its scores, from the row in which it is furthest from a cut.
func (w windowed) tokens(scores [][]float32, labels int) (tokens []scored) {
	for i := 0; len(w.rows) > 0 && w.before+i < len(w.all.IDs)-w.after; i++ {
		r := min(max(0, i-(w.size-w.step)/2)/w.step, len(w.rows)-1)
		at := (w.before + i - r*w.step) * labels
		tokens = append(tokens, scored{w.all.Offsets[w.before+i], w.all.Words[w.before+i], scores[r][at : at+labels]})
	}
	return tokens
}
