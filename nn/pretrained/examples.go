package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"image"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/internal/batching"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Example is something to learn from. A field that the model's head has no use for must be left out.
type Example struct {
	// Text is what a classifier reads, or what a language model learns to write, followed by its end token.
	// Nothing in the latter becomes a special token.
	Text string
	// Pair is a second text for a classifier, such as the passage for a query. It is for all examples or for none.
	Pair string
	// Prompt is what a language model reads before Text, and does not learn.
	Prompt string
	// Messages, in place of Prompt, are a conversation to which Text is the answer, as [Generator.Chat] would put it.
	Messages []Message
	// Image is what a classifier of images sees.
	Image image.Image

	// Label is one of a classifier's Labels.
	Label string
	// Value is the number to predict instead, for a classifier with one output.
	Value float32
}

// ignored is the target of a token that is not learnt.
const ignored = -100

// Examples returns the source of batches that [Model.Objective] takes, for the heads SequenceClassification,
// ImageClassification and CausalLM. Texts are tokenized at once and cut to the length limit, and each batch is
// padded to one of a few lengths. Images are preprocessed for each batch, and must not change meanwhile.
func (m *Model) Examples(ctx context.Context, examples []Example) (_ data.Source, err error) {
	if m == nil || m.source == nil {
		return nil, errNotLoaded
	}
	defer explain(&err, "Model.Examples", m.source.repo.String())
	switch {
	case ctx == nil:
		return nil, errNilContext
	case !slices.Contains([]models.Head{models.SequenceClassification, models.ImageClassification, models.CausalLM}, m.head):
		return nil, fmt.Errorf("the head %s needs a data.Source and an objective of your own", m.head)
	case len(examples) == 0:
		return nil, errors.New("there are no examples")
	}
	s := &exampleSource{model: m, all: make([]prepared, len(examples))}
	s.paired = slices.ContainsFunc(examples, func(e Example) bool { return e.Pair != "" })
	if m.head == models.CausalLM && slices.ContainsFunc(examples, func(e Example) bool { return len(e.Messages) > 0 }) {
		if s.template, err = m.source.chatTemplate(ctx, m.Tokenizer); err != nil {
			return nil, err
		}
	}
	for i, e := range examples {
		if s.all[i], err = s.prepare(e); cmp.Or(err, ctx.Err()) != nil {
			return nil, fmt.Errorf("example %d: %w", i, cmp.Or(err, ctx.Err()))
		}
	}
	return s, nil
}

// prepared is an example as the model takes it.
type prepared struct {
	row
	image   image.Image
	targets []int // a classifier's one label, or the token after each of the row's
	value   float32
}

func (s *exampleSource) prepare(e Example) (p prepared, err error) {
	m := s.model
	isText, isLM := m.head != models.ImageClassification, m.head == models.CausalLM
	for _, field := range []struct {
		name     string
		has, may bool
	}{
		{"Text", e.Text != "", isText}, {"Pair", e.Pair != "", isText && !isLM}, {"Prompt", e.Prompt != "", isLM}, {"Messages", len(e.Messages) > 0, isLM},
		{"Image", e.Image != nil, !isText}, {"Label", e.Label != "", len(m.Labels) > 1}, {"Value", e.Value != 0, len(m.Labels) == 1},
	} {
		if field.has && !field.may {
			return p, fmt.Errorf("its %s does not apply to the head %s with %d labels", field.name, m.head, len(m.Labels))
		}
	}
	if isLM {
		return s.prepareContinuation(e)
	}
	if p.value, p.targets = e.Value, []int{slices.Index(m.Labels, e.Label)}; len(m.Labels) > 1 && p.targets[0] < 0 {
		return p, fmt.Errorf("the label %q is not one of the model's, which begin %q; see NewHead", e.Label, m.Labels[:min(len(m.Labels), 10)])
	}
	if !isText {
		pre, err := m.preprocessor()
		if p.image = e.Image; err == nil {
			_, err = pre.sizeOf(e.Image)
		}
		return p, err
	}
	var opts []tokenizer.Option
	if s.paired {
		opts = append(opts, tokenizer.Pair(e.Pair))
	}
	if p.row, err = m.encode(e.Text, opts...); err == nil && len(p.ids) == 0 {
		err = errors.New("it has no tokens")
	}
	return p, err
}

// prepareContinuation tokenizes the prompt and the text as one, as the model would meet them.
func (s *exampleSource) prepareContinuation(e Example) (p prepared, err error) {
	m, prompt, opts := s.model, e.Prompt, []tokenizer.Option{tokenizer.Truncate(s.model.maxLength)}
	var literal []tokenizer.Span
	if len(e.Messages) > 0 {
		if prompt != "" {
			return p, errors.New("it has both a Prompt and Messages")
		}
		if prompt, literal, err = s.template.render(e.Messages, nil); err != nil {
			return p, err
		}
		opts = append(opts, tokenizer.NoSpecialTokens())
	}
	text := tokenizer.Span{Start: len(prompt), End: len(prompt) + len(e.Text)}
	tokens, err := m.Tokenizer.Encode(prompt+e.Text, append(opts, tokenizer.LiteralIn(append(literal, text)...))...)
	if err != nil {
		return p, err
	}
	ids, first := tokens.IDs, slices.IndexFunc(tokens.Offsets, func(s tokenizer.Span) bool { return s.End > text.Start })
	if first < 0 {
		first = len(ids)
	}
	if end, ok := m.Tokenizer.SpecialID("eos"); ok && !tokens.Truncated && len(ids) > 0 && (first == len(ids) || ids[len(ids)-1] != end) {
		ids = append(ids, end)
	}
	if first = max(first, 1); first >= len(ids) {
		return p, fmt.Errorf("it has no token to learn within the limit of %d", m.maxLength)
	}
	p.row = row{ids[:len(ids)-1], make([]int, len(ids)-1)}
	p.targets = append(slices.Repeat([]int{ignored}, first-1), ids[first:]...)
	return p, m.checkIDs(ids)
}

// exampleSource gives pixels and targets, or ids, lengths, type ids and targets.
type exampleSource struct {
	model    *Model
	all      []prepared
	paired   bool
	template chatTemplate
}

func (s *exampleSource) Len() int { return len(s.all) }

var _ data.Ragged = (*exampleSource)(nil)

func (s *exampleSource) Length(i int) int {
	if i < 0 || i >= len(s.all) {
		return 0
	}
	return len(s.all[i].ids)
}

func (s *exampleSource) Batch(_ *rand.Rand, indices []int) (batch []*storage.Tensor, err error) {
	if err := batching.CheckIndices(indices, s.Len()); err != nil {
		return nil, err
	}
	m, n, time := s.model, len(indices), 1
	rows, images, values := make([]row, n), make([]image.Image, n), make([]float32, n)
	for i, index := range indices {
		e := s.all[index]
		rows[i], images[i], values[i], time = e.row, e.image, e.value, max(time, len(e.ids))
	}
	if m.head == models.ImageClassification {
		batch = make([]*storage.Tensor, 1)
		batch[0], err = m.preprocess(context.Background(), images)
	} else {
		time, batch = min(batching.PaddedLength(time), m.maxLength), make([]*storage.Tensor, 3)
		batch[0], batch[1], batch[2], err = m.pad(rows, time)
	}
	if err != nil {
		return nil, err
	}
	if len(m.Labels) == 1 {
		targets, err := storage.FromSlice(values, n, 1)
		return append(batch, targets), err
	}
	shape := []int{n, time}
	if m.head != models.CausalLM {
		shape, time = shape[:1], 1
	}
	labels := slices.Repeat([]int{ignored}, n*time)
	for i, index := range indices {
		copy(labels[i*time:], s.all[index].targets)
	}
	targets, err := storage.FromInts(labels, shape...)
	return append(batch, targets), err
}

// Objective is the train.Objective for batches of [Model.Examples], with the losses of transformers. For a classifier
// that is the cross-entropy, beside which it gives "accuracy"; with one output the squared error; and if its config says
// "multi_label_classification" the binary cross-entropy, with each example's label as its only one.
// For a language model it is the mean cross-entropy of the tokens to learn.
func (m *Model) Objective(_ *graph.Graph, batch []*graph.Node) train.Metrics {
	m = orZero(m)
	var in models.Input
	switch isImage := m.head == models.ImageClassification; {
	case isImage && len(batch) == 2:
		in.Pixels = batch[0]
	case !isImage && len(batch) == 4:
		in.IDs, in.Lengths, in.TypeIDs = batch[0], batch[1], batch[2]
	default:
		panic(graphs.Error("Model.Objective", nil, "a batch of %d tensors is not from Model.Examples", len(batch)))
	}
	logits, targets := m.Forward(in), batch[len(batch)-1]
	if logits.DataType() != storage.Float64 {
		logits = ops.Cast(logits, storage.Float32)
	}
	switch {
	case m.head == models.CausalLM:
		return train.Metrics{"loss": nn.CrossEntropy(logits, targets, nn.IgnoreIndex(ignored))}
	case len(m.Labels) == 1:
		return train.Metrics{"loss": nn.MSELoss(logits, ops.Cast(targets, logits.DataType()))}
	case m.config.ProblemType == "multi_label_classification":
		return train.Metrics{"loss": nn.BCEWithLogits(logits, ops.OneHot(targets, len(m.Labels), logits.DataType())), "accuracy": train.Accuracy(logits, targets)}
	}
	return train.Metrics{"loss": nn.CrossEntropy(logits, targets), "accuracy": train.Accuracy(logits, targets)}
}

var graphs = bridge.Open[*graph.Graph, *graph.Node, *graph.Variable, *graph.RNG]()
