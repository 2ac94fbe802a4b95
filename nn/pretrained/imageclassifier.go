package pretrained

import (
	"context"
	"errors"
	"image"
	"math/bits"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// ImageClassifier says what images show.
type ImageClassifier struct {
	model        *Model
	preprocessor *preprocessor
	scores       *graph.Func
}

// NewImageClassifier loads a model with a head for classifying images. It takes [FuncOptions] and [BatchBytes].
func NewImageClassifier(ctx context.Context, dev graph.Device, model string, opts ...Option) (*ImageClassifier, error) {
	return construct(ctx, "NewImageClassifier", model, opts, func(ctx context.Context, opts []Option) (*ImageClassifier, error) {
		return newImageClassifier(ctx, dev, model, opts)
	})
}

func newImageClassifier(ctx context.Context, dev graph.Device, model string, opts []Option) (*ImageClassifier, error) {
	if err := mem.CheckDevice(dev); err != nil {
		return nil, err
	}
	s, err := open(ctx, model, opts, "FuncOptions", "BatchBytes")
	if err != nil {
		return nil, err
	}
	m, err := s.load(ctx, models.ImageClassification)
	if err != nil {
		return nil, err
	}
	p, err := m.preprocessor()
	if err != nil {
		return nil, err
	}
	return &ImageClassifier{m, p, graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		logits := ops.Cast(m.Forward(models.Input{Pixels: in[0]}), storage.Float32)
		if len(m.Labels) == 1 || m.config.ProblemType == "multi_label_classification" {
			return []*graph.Node{ops.Sigmoid(logits)}
		}
		return []*graph.Node{ops.Softmax(logits, -1)}
	}, s.funcs...)}, nil
}

// Classify returns all the labels for each image, likeliest first. Their scores add up to 1, unless the model has one
// label or is for several at once. [Model.Preprocess] says how images are read, and which are errors. No images give no results.
func (c *ImageClassifier) Classify(ctx context.Context, images []image.Image) (_ [][]Label, err error) {
	if c == nil || c.model == nil {
		return nil, errors.New("pretrained: the task was not made by NewImageClassifier")
	}
	defer explain(&err, "ImageClassifier.Classify", c.model.source.repo.String())
	if ctx == nil {
		return nil, errNilContext
	}
	sizes, err := c.preprocessor.sizes(images)
	if err != nil {
		return nil, err
	}
	labels := make([][]Label, 0, len(images))
	for len(labels) < len(images) {
		first := len(labels)
		pixels, err := c.preprocessor.pixels(ctx, images[first:first+c.batch(sizes[first:])], first, sizes[first])
		if err != nil {
			return nil, err
		}
		out, err := c.scores.CallContext(ctx, pixels)
		if err != nil {
			return nil, err
		}
		scores, err := storage.ToSlice[float32](out[0])
		if err != nil {
			return nil, err
		}
		for row := range slices.Chunk(scores, len(c.model.Labels)) {
			labels = append(labels, ranked(c.model.Labels, row))
		}
	}
	return labels, nil
}

// batch returns how many images to take next: those of one size that fit the bound, down to a power of two, so that
// there are few programs.
func (c *ImageClassifier) batch(sizes []image.Point) int {
	s, pixels := c.model.Sizes(), float64(sizes[0].X*sizes[0].Y)
	tokens := pixels/float64(s.PatchArea) + 1
	perToken := 3*float64(s.FeedForward) + float64(s.Heads)*(4*float64(s.HeadSize)+tokens)
	bytes := 4*pixels*float64(s.Channels) + tokens*perToken*float64(max(4, c.model.source.dataType.Size()))
	n := 1
	for n < len(sizes) && sizes[n] == sizes[0] && float64(n+1)*bytes <= float64(c.model.source.batchBytes) {
		n++
	}
	return 1 << (bits.Len(uint(n)) - 1)
}
