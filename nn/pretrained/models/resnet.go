package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// resNetConfig is the config.json of a ResNet.
type resNetConfig struct {
	NumChannels            int    `json:"num_channels"`
	EmbeddingSize          int    `json:"embedding_size"`
	HiddenSizes            []int  `json:"hidden_sizes"`
	Depths                 []int  `json:"depths"`
	LayerType              string `json:"layer_type"` // "basic" or "bottleneck"
	HiddenAct              string `json:"hidden_act"`
	DownsampleInFirstStage bool   `json:"downsample_in_first_stage"`
	DownsampleInBottleneck bool   `json:"downsample_in_bottleneck"`
}

// resNet maps images to features of [batch, channels, height, width].
type resNet struct {
	Stem   *convNorm     `nn:"embedder.embedder"`
	Stages []resNetStage `nn:"encoder.stages"`

	sizes Sizes
}

type resNetStage struct{ Layers []*resNetLayer }

type resNetLayer struct {
	Shortcut *convNorm // nil if the shape stays
	Layer    []*convNorm

	act activation
}

type convNorm struct {
	Convolution   *nn.Conv2D
	Normalization *nn.BatchNorm

	act activation // or nil
}

func init() { families["resnet"] = family{classes("ResNet", ImageClassification), buildResNet} }

func buildResNet(r request) (Model, error) {
	c := resNetConfig{
		NumChannels: 3, EmbeddingSize: 64, HiddenSizes: []int{256, 512, 1024, 2048}, Depths: []int{3, 4, 6, 3},
		LayerType: "bottleneck", HiddenAct: "relu",
	}
	if err := r.decode(&c); err != nil {
		return nil, err
	}
	body, err := newResNet(r.maker, c)
	if err != nil || r.head == Bare {
		return body, err
	}
	return withHead("resnet", body, &resNetClassifier{r.linear(body.sizes.Hidden, r.labels)}), nil
}

func newResNet(m *maker, c resNetConfig) (*resNet, error) {
	layers := 0
	m.size("num_channels", c.NumChannels)
	m.size("embedding_size", c.EmbeddingSize)
	m.require(len(c.Depths) == len(c.HiddenSizes), "there are %d depths, but %d hidden_sizes", len(c.Depths), len(c.HiddenSizes))
	for i := range min(len(c.Depths), len(c.HiddenSizes)) {
		m.within("one of hidden_sizes", c.HiddenSizes[i], 4, maxSize)
		m.count("one of depths", c.Depths[i])
		layers += c.Depths[i]
	}
	m.count("the sum of depths", layers)
	m.supported(c.LayerType == "basic" || c.LayerType == "bottleneck", "layer_type", c.LayerType)
	act := m.activation("hidden_act", c.HiddenAct)
	if m.err != nil {
		return nil, m.err
	}
	net := &resNet{Stem: m.convNorm(c.NumChannels, c.EmbeddingSize, 7, 2, act)}
	in := c.EmbeddingSize
	for i, out := range c.HiddenSizes {
		var stage resNetStage
		for j := range c.Depths[i] {
			stride := 1
			if j == 0 && (i > 0 || c.DownsampleInFirstStage) {
				stride = 2
			}
			stage.Layers, in = append(stage.Layers, m.resNetLayer(c, in, out, stride, act)), out
		}
		net.Stages = append(net.Stages, stage)
	}
	net.sizes = Sizes{Hidden: in, FeedForward: max(4*c.EmbeddingSize, c.HiddenSizes[0]), Layers: layers, Channels: c.NumChannels, PatchArea: 4 * 4}
	return net, m.err
}

func (m *maker) resNetLayer(c resNetConfig, in, out, stride int, act activation) *resNetLayer {
	l := &resNetLayer{act: act}
	if in != out || stride != 1 {
		l.Shortcut = m.convNorm(in, out, 1, stride, nil)
	}
	if c.LayerType == "basic" {
		l.Layer = []*convNorm{m.convNorm(in, out, 3, stride, ops.ReLU), m.convNorm(out, out, 3, 1, nil)}
		return l
	}
	first, second := 1, stride
	if c.DownsampleInBottleneck {
		first, second = stride, 1
	}
	// Inside a layer, transformers uses ReLU whatever hidden_act is.
	l.Layer = []*convNorm{m.convNorm(in, out/4, 1, first, ops.ReLU), m.convNorm(out/4, out/4, 3, second, ops.ReLU), m.convNorm(out/4, out, 1, 1, nil)}
	return l
}

func (m *maker) convNorm(in, out, kernel, stride int, act activation) *convNorm {
	conv := nn.NewConv2D(m.rng, in, out, kernel, nn.Stride(stride), nn.Padding(kernel/2), nn.NoBias(), nn.DataType(m.dt))
	return &convNorm{conv, nn.NewBatchNorm(out, nn.DataType(m.dt)), act}
}

// Forward takes Pixels of any size.
func (m *resNet) Forward(in Input) *graph.Node {
	x := m.Stem.forward(in.pixels("ResNet", m.sizes.Channels, m.Stem.Convolution))
	x = ops.MaxPool2D(x, 3, ops.Stride(2), ops.Padding(1))
	for _, stage := range m.Stages {
		for _, l := range stage.Layers {
			y := x
			for _, conv := range l.Layer {
				y = conv.forward(y)
			}
			x = l.act(ops.Add(y, l.Shortcut.forward(x)))
		}
	}
	return x
}

func (l *convNorm) forward(x *graph.Node) *graph.Node {
	if l == nil {
		return x
	}
	if x = l.Normalization.Forward(l.Convolution.Forward(x)); l.act == nil {
		return x
	}
	return l.act(x)
}

func (m *resNet) body() Model { return m }

func (m *resNet) Sizes() Sizes { return m.sizes }

func (*resNet) FileOptions() []nn.FileOption { return []nn.FileOption{nn.Base("resnet")} }

type resNetClassifier struct {
	Classifier *nn.Linear `nn:"classifier.1"`
}

func (h *resNetClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(ops.Mean(x, 2, 3))
}
