package pretrained

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/quant"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/tokenizer"
)

// Model is a network with what it takes to feed it and to save it. nn.Params gives its weights under transformers' names.
// It must come from [Load].
type Model struct {
	models.Model
	Tokenizer *tokenizer.Tokenizer `nn:"-"` // nil for a model of images
	Labels    []string             `nn:"-"` // the names of a classifier's outputs, which may be changed before Save

	source    *source
	config    *config
	head      models.Head
	maxLength int // in tokens
	// preprocessor is that of a model of images. Only its use is an error if there is none.
	preprocessor func() (*preprocessor, error)
}

// Load returns a model with a head, as transformers' AutoModelFor classes do. A checkpoint that lacks the head is an
// error, unless [NewHead] asks for a new one. It also takes [MaxLength].
func Load(ctx context.Context, model string, head models.Head, opts ...Option) (*Model, error) {
	return construct(ctx, "Load", model, opts, func(ctx context.Context, opts []Option) (*Model, error) {
		s, err := open(ctx, model, opts, "NewHead", "MaxLength")
		if err != nil {
			return nil, err
		}
		s.tunable = true
		return s.load(ctx, head)
	})
}

// load reads the weights and the tokenizer side by side.
func (s *source) load(ctx context.Context, head models.Head) (*Model, error) {
	m, err := s.build(ctx, head)
	if err != nil {
		return nil, err
	}
	m.preprocessor = m.findPreprocessor(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := m.loadWeights(ctx); err != nil {
			return err
		}
		return m.loadAdapter(ctx)
	})
	if m.Sizes().Vocabulary > 0 {
		group.Go(func() error { return m.loadTokenizer(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if classifies(head) {
		if m.Labels, err = m.config.labels(); err != nil {
			return nil, err
		}
	}
	return m, nil
}

// build makes the model that the config describes, whose weights take no memory yet.
func (s *source) build(ctx context.Context, head models.Head) (*Model, error) {
	c, err := s.config(ctx)
	if err == nil {
		err = s.adoptHead(ctx, c, head)
	}
	switch {
	case err != nil:
	case s.newHead == nil:
		err = c.checkHead(head)
	case classifies(head):
		c.setLabels(s.newHead)
	default:
		err = fmt.Errorf("NewHead is for classifiers, and not for the head %s", head)
	}
	if err != nil {
		return nil, err
	}
	net, err := c.model(head, s.dataType)
	if err != nil {
		return nil, err
	}
	if most := net.Sizes().Positions; s.maxLength > most {
		return nil, fmt.Errorf("MaxLength is %d, but the model has %d positions", s.maxLength, most)
	}
	m := &Model{Model: net, source: s, config: c, head: head}
	return m, m.untieAsInFile(ctx)
}

func (m *Model) loadWeights(ctx context.Context) error {
	path, err := m.source.weights(ctx)
	if err != nil {
		return err
	}
	opts, head := m.FileOptions(), m.headLayers()
	if m.source.newHead != nil {
		last := head[len(head)-1]
		part, _, _ := strings.Cut(last, ".") // where the file may have another kind of head
		opts = append(opts, nn.Optional(head[:len(head)-1]...), nn.Skip(last), nn.Ignore(part))
	}
	if format := m.source.format; format != 0 {
		var floats []string
		if classifies(m.head) {
			floats = head
		}
		if err := nn.Quantize(m.Model, format, floats...); err != nil {
			return err
		}
	}
	err = nn.Load(path, m.Model, opts...)
	misfit, ok := errors.AsType[*nn.MismatchError](err)
	if !ok {
		return cmp.Or(err, ctx.Err())
	}
	inBody := func(name string) bool { return !slices.Contains(head, layerOf(name)) }
	if len(misfit.Missing) > 0 && !slices.ContainsFunc(misfit.Missing, inBody) {
		return fmt.Errorf("the checkpoint has no head for %s: it lacks %s; choose a model that was tuned for it, or train one, starting from Load",
			m.head, strings.Join(misfit.Missing, ", "))
	}
	return fmt.Errorf("the weights are not those that config.json describes: %w", misfit)
}

// headLayers names the layers that are not in the body. The last gives the logits.
func (m *Model) headLayers() (layers []string) {
	inBody := map[*graph.Variable]bool{}
	for _, p := range nn.Params(models.Body(m)) {
		inBody[p.Variable] = true
	}
	for _, p := range nn.Params(m.Model) {
		if !inBody[p.Variable] {
			layers = append(layers, layerOf(p.Name))
		}
	}
	return slices.Compact(layers)
}

// isQuantized reports whether any weight is.
func (m *Model) isQuantized() (found bool) {
	walk.Root(m.Model).All(func(n walk.Node) { found = found || quant.Of(n.Variable()) != nil })
	return found
}

func layerOf(parameter string) string {
	return parameter[:max(0, strings.LastIndexByte(parameter, '.'))]
}

func (m *Model) loadTokenizer(ctx context.Context) (err error) {
	m.Tokenizer, err = tokenizer.LoadFiles(func(name string) (string, error) { return m.source.file(ctx, name) })
	if err == nil {
		positions := m.Sizes().Positions
		m.maxLength = min(cmp.Or(m.source.maxLength, m.Tokenizer.MaxLength(), positions), positions)
	}
	return err
}
