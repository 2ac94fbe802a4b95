package pretrained

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/storage"
)

// Embedder turns texts into vectors, as sentence-transformers does.
type Embedder struct {
	batcher
	modules *modules
	prompt  string
	skip    int32 // how many tokens pooling leaves out at the start
}

// NewEmbedder follows the pooling, normalisation, default prompt and length limit of a sentence-transformers folder.
// Any other model gets the mean of its tokens, or if it is a decoder its last token, and no normalisation.
// It takes [MaxLength], [BatchBytes] and [FuncOptions].
func NewEmbedder(ctx context.Context, dev graph.Device, model string, opts ...Option) (*Embedder, error) {
	return construct(ctx, "NewEmbedder", model, opts, func(ctx context.Context, opts []Option) (*Embedder, error) {
		return newEmbedder(ctx, dev, model, opts)
	})
}

func newEmbedder(ctx context.Context, dev graph.Device, model string, opts []Option) (*Embedder, error) {
	s, err := openText(ctx, dev, model, opts)
	if err != nil {
		return nil, err
	}
	m, modules, err := s.loadModules(ctx)
	if err != nil {
		return nil, err
	}
	e := &Embedder{modules: modules}
	e.batcher, err = newBatcher(dev, m, func(y, lengths *graph.Node, skip []*graph.Node) *graph.Node {
		return modules.forward(y, skip[0], lengths)
	})
	if err != nil {
		return nil, err
	}
	return e.withPrompt(modules.DefaultPrompt)
}

// WithPrompt returns an embedder that puts one of the model's named prompts, such as "query", before each text.
// The name "" stands for none. The two share their weights.
func (e *Embedder) WithPrompt(name string) (_ *Embedder, err error) {
	e = orZero(e)
	defer explain(&err, "Embedder.WithPrompt", e.name())
	if err := e.ready(context.Background()); err != nil {
		return nil, err
	}
	return e.withPrompt(name)
}

// maxPromptBytes bounds what is tokenized again with each text.
const maxPromptBytes = 64 << 10

func (e Embedder) withPrompt(name string) (*Embedder, error) {
	prompt, ok := e.modules.Prompts[name]
	if !ok && name != "" {
		return nil, fmt.Errorf("the model has no prompt %.40q; it has %.40q", name, slices.Sorted(maps.Keys(e.modules.Prompts)))
	}
	if len(prompt) > maxPromptBytes {
		return nil, fmt.Errorf("the prompt %.40q is above the limit of %d KiB", name, maxPromptBytes>>10)
	}
	if e.prompt, e.skip = prompt, 0; prompt != "" && !e.modules.pooling.IncludePrompt {
		r, err := e.encode("")
		if err != nil {
			return nil, err
		}
		if e.skip = int32(len(r.ids)); e.skip > 0 && e.model.Tokenizer.IsSpecial(r.ids[e.skip-1]) {
			e.skip--
		}
	}
	return &e, nil
}

func (e *Embedder) encode(text string) (row, error) {
	if text = e.prompt + text; e.modules.lowerCase && utf8.ValidString(text) {
		text = strings.ToLower(text)
	}
	return e.model.encode(text)
}

// Dimensions returns the length of each vector.
func (e *Embedder) Dimensions() int {
	if e == nil || e.modules == nil {
		return 0
	}
	return e.modules.size
}

// Embed returns the vector of each text, which does not depend on the others beyond rounding. An empty text has a
// vector too, a long one is cut to the length limit, and invalid UTF-8 is an error.
func (e *Embedder) Embed(ctx context.Context, texts []string) (_ [][]float32, err error) {
	e = orZero(e)
	defer explain(&err, "Embedder.Embed", e.name())
	return e.each(ctx, len(texts), func(i int) (row, error) { return e.encode(texts[i]) }, storage.Scalar(e.skip))
}
