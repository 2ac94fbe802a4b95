package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/internal/batch"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
	"github.com/reef-ml/reef/storage"
)

const (
	maxRequests        = 32 // in one batch
	cpuChunk, gpuChunk = 128, 512
)

// ErrTooLong is wrapped by the error for a prompt that leaves no room for a new token.
var ErrTooLong = errors.New("the prompt is too long")

// Generator continues texts and conversations with a language model. Requests from many goroutines are decoded in one
// batch, and one that begins as an earlier one did reuses its work. It needs no closing. docs/generation.md has more.
type Generator struct {
	name      string
	tokenizer *tokenizer.Tokenizer
	engine    *batch.Engine
	defaults  generation
	template  chatTemplate

	vocabulary int
	maxLength  int    // of a prompt and its new tokens
	limitedBy  string // what sets maxLength
}

// CacheBytes bounds the keys and values that a [Generator] keeps for all its requests. They take memory as they
// need it, by default up to 4 GiB. Requests that do not fit together wait, and none can be longer than fits alone.
func CacheBytes(n int) Option {
	return Option{"CacheBytes", func(s *settings) error { s.cacheBytes = int64(n); return positive(n) }}
}

// NewGenerator loads a decoder with its language-model head. It takes [MaxLength], [CacheBytes] and [FuncOptions].
// On a GPU, a checkpoint of a half type stays in it, unless [DataType] names another.
func NewGenerator(ctx context.Context, dev graph.Device, model string, opts ...Option) (*Generator, error) {
	return construct(ctx, "NewGenerator", model, opts, func(ctx context.Context, opts []Option) (*Generator, error) {
		return newGenerator(ctx, dev, model, opts)
	})
}

func newGenerator(ctx context.Context, dev graph.Device, model string, opts []Option) (*Generator, error) {
	if err := mem.CheckDevice(dev); err != nil {
		return nil, err
	}
	s, err := open(ctx, model, opts, "MaxLength", "CacheBytes", "FuncOptions")
	if err != nil {
		return nil, err
	}
	c, err := s.config(ctx)
	if err != nil {
		return nil, err
	}
	chunk := cpuChunk
	if dev != graph.CPU() {
		if chunk = gpuChunk; !slices.ContainsFunc(opts, func(o Option) bool { return o.name == "DataType" }) {
			s.dataType = c.storedType()
		}
	}
	g := &Generator{name: model, limitedBy: "the model"}
	if g.defaults, err = s.generation(ctx); err != nil {
		return nil, err
	}
	m, err := s.load(ctx, models.CausalLM)
	if err != nil {
		return nil, err
	}
	if g.template, err = s.chatTemplate(ctx, m.Tokenizer); err != nil {
		return nil, err
	}
	if id, ok := m.Tokenizer.SpecialID("eos"); ok && len(g.defaults.ends) == 0 {
		g.defaults.ends = []int{id}
	}

	net, size, dt := m.Model, m.Sizes(), s.dataType
	perToken := 2 * int64(size.Layers) * int64(size.KeyValueHeads*size.HeadSize) * int64(dt.Size())
	fit := min(cmp.Or(s.cacheBytes, 4<<30)/perToken, 1<<30)
	if fit < 2 {
		return nil, fmt.Errorf("CacheBytes is too small: each token takes %d bytes", perToken)
	}
	positions := 1 << (bits.Len64(uint64(fit)) - 1)
	limit := cmp.Or(s.maxLength, size.Positions) // as in transformers, the tokenizer's model_max_length does not end a text
	g.tokenizer, g.vocabulary, g.maxLength = m.Tokenizer, size.Vocabulary, min(limit, positions)
	if positions < limit {
		g.limitedBy = "CacheBytes"
	} else if s.maxLength > 0 {
		g.limitedBy = "MaxLength"
	}
	greatest := 0
	if dev != graph.CPU() {
		greatest = 128 // which leaves room for the usual top-k of 50, and a penalty
	}
	g.engine = batch.New(batch.Model{
		Device: dev, Options: s.funcs, Rows: maxRequests, Chunk: min(chunk, size.Positions), Positions: positions, Greatest: greatest,
		NewCache: func() *nn.Cache { return nn.NewCache(size.Layers, size.KeyValueHeads, size.HeadSize, nn.DataType(dt)) },
		Logits: func(ids, counts *graph.Node, step *nn.CacheStep) *graph.Node {
			return net.Forward(models.Input{IDs: ids, Lengths: counts, Cache: step, LastOnly: true})
		},
	})
	return g, nil
}

// storedType returns the half type that the config names, or else Float32.
func (c *config) storedType() storage.DataType {
	var name string
	for _, key := range []string{"torch_dtype", "dtype"} {
		_ = json.Unmarshal(c.all[key], &name) // absent, or no name
	}
	if dt, ok := map[string]storage.DataType{"float16": storage.Float16, "bfloat16": storage.BFloat16}[name]; ok {
		return dt
	}
	return storage.Float32
}

// Generate yields the text that follows prompt, in pieces of whole characters. An error is the last thing that it
// yields. The work starts when a loop over the result does, runs ahead of a slow loop, and ends with the loop or with ctx.
//
// As in transformers, a special token that is written in the prompt is that token, unless [LiteralPrompt] is given.
// An empty prompt starts from the model's first token, if it has one. Invalid UTF-8 is an error, and so is a
// prompt that is too long: nothing is cut off.
func (g *Generator) Generate(ctx context.Context, prompt string, opts ...GenerateOption) iter.Seq2[string, error] {
	return g.stream(ctx, "Generator.Generate", opts, func(s *generation) ([]int, error) {
		var how []tokenizer.Option
		if s.values != nil {
			return nil, errors.New("the option TemplateValue is for Chat")
		} else if s.literal {
			how = append(how, tokenizer.Literal())
		}
		if s.continues = prompt != ""; !s.continues && s.begin != nil {
			if e, _ := g.tokenizer.Encode(""); len(e.IDs) == 0 {
				return []int{*s.begin}, nil
			}
		}
		return g.encode(prompt, how...)
	})
}

func (g *Generator) encode(prompt string, opts ...tokenizer.Option) ([]int, error) {
	e, err := g.tokenizer.Encode(prompt, append(opts, tokenizer.Truncate(g.maxLength))...)
	if err == nil && (e.Truncated || len(e.IDs) >= g.maxLength) {
		err = fmt.Errorf("%w: %s allows %d tokens, the new ones included", ErrTooLong, g.limitedBy, g.maxLength)
	}
	return e.IDs, err
}
