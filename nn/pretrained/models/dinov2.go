package models

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// dinoConfig is the config.json of a DINOv2.
type dinoConfig struct {
	HiddenSize                int     `json:"hidden_size"`
	NumHiddenLayers           int     `json:"num_hidden_layers"`
	NumAttentionHeads         int     `json:"num_attention_heads"`
	MLPRatio                  float64 `json:"mlp_ratio"`
	HiddenAct                 string  `json:"hidden_act"`
	HiddenDropoutProb         float64 `json:"hidden_dropout_prob"`
	AttentionProbsDropoutProb float64 `json:"attention_probs_dropout_prob"`
	DropPathRate              float64 `json:"drop_path_rate"`
	LayerNormEps              float64 `json:"layer_norm_eps"`
	LayerscaleValue           float64 `json:"layerscale_value"`
	ImageSize                 extent  `json:"image_size"`
	PatchSize                 extent  `json:"patch_size"`
	NumChannels               int     `json:"num_channels"`
	QKVBias                   bool    `json:"qkv_bias"`
	UseSwiGLUFFN              bool    `json:"use_swiglu_ffn"`
	UseMaskToken              bool    `json:"use_mask_token"`
}

// dinov2 maps images to [batch, 1+patches, hidden]. The class token comes first, and is the usual embedding of an image.
type dinov2 struct {
	Embeddings *patchEmbeddings
	Layers     []*dinoLayer  `nn:"encoder.layer"`
	Norm       *nn.LayerNorm `nn:"layernorm"`

	sizes Sizes
}

type dinoLayer struct {
	Norm1      *nn.LayerNorm
	Attention  *patchAttention
	Scale1     *graph.Variable `nn:"layer_scale1.lambda1"`
	Norm2      *nn.LayerNorm
	FC1        *nn.Linear      `nn:"mlp.fc1"` // a layer has these two, or for SwiGLU the next two
	FC2        *nn.Linear      `nn:"mlp.fc2"`
	WeightsIn  *nn.Linear      `nn:"mlp.weights_in"`
	WeightsOut *nn.Linear      `nn:"mlp.weights_out"`
	Scale2     *graph.Variable `nn:"layer_scale2.lambda1"`
	DropPath   *nn.Dropout

	act activation
}

func init() { families["dinov2"] = family{classes("Dinov2", ImageClassification), buildDINOv2} }

func buildDINOv2(r request) (Model, error) {
	c := dinoConfig{
		HiddenSize: 768, NumHiddenLayers: 12, NumAttentionHeads: 12, MLPRatio: 4, HiddenAct: "gelu", LayerNormEps: 1e-6, LayerscaleValue: 1,
		ImageSize: extent{224, 224}, PatchSize: extent{14, 14}, NumChannels: 3, QKVBias: true, UseMaskToken: true,
	}
	if err := r.decode(&c); err != nil {
		return nil, err
	}
	body, err := newDINOv2(r.maker, c)
	if err != nil || r.head == Bare {
		return body, err
	}
	return withHead("dinov2", body, &dinoClassifier{r.linear(2*c.HiddenSize, r.labels)}), nil
}

func newDINOv2(m *maker, c dinoConfig) (*dinov2, error) {
	hidden, inner := c.HiddenSize, int(float64(c.HiddenSize)*c.MLPRatio)
	m.within("hidden_size", hidden, 1, 1<<14) // the layers' scales take memory at once
	m.size("hidden_size times mlp_ratio", inner)
	m.count("num_hidden_layers", c.NumHiddenLayers)
	m.divides("num_attention_heads", c.NumAttentionHeads, "hidden_size", hidden)
	m.positive("layer_norm_eps", c.LayerNormEps)
	act := m.activation("hidden_act", c.HiddenAct)
	net := &dinov2{Embeddings: m.patchEmbeddings(c.NumChannels, hidden, c.ImageSize, c.PatchSize, c.HiddenDropoutProb)}
	if m.err != nil {
		return nil, m.err
	}
	if c.UseMaskToken {
		net.Embeddings.MaskToken = m.zeros(1, hidden)
	}
	for range c.NumHiddenLayers {
		l := &dinoLayer{
			Norm1: m.layerNorm(hidden, c.LayerNormEps), Scale1: m.full(c.LayerscaleValue, hidden),
			Attention: m.patchAttention(hidden, c.NumAttentionHeads, c.QKVBias, c.AttentionProbsDropoutProb, c.HiddenDropoutProb),
			Norm2:     m.layerNorm(hidden, c.LayerNormEps), Scale2: m.full(c.LayerscaleValue, hidden),
			DropPath: m.dropout("drop_path_rate", c.DropPathRate), act: act,
		}
		if gated := (inner*2/3 + 7) / 8 * 8; c.UseSwiGLUFFN {
			l.WeightsIn, l.WeightsOut = m.linear(hidden, 2*gated), m.linear(gated, hidden)
		} else {
			l.FC1, l.FC2 = m.linear(hidden, inner), m.linear(inner, hidden)
		}
		net.Layers = append(net.Layers, l)
	}
	net.Norm, net.sizes = m.layerNorm(hidden, c.LayerNormEps), Sizes{
		Hidden: hidden, FeedForward: inner, Layers: c.NumHiddenLayers, Heads: c.NumAttentionHeads, KeyValueHeads: c.NumAttentionHeads,
		HeadSize: hidden / c.NumAttentionHeads, Channels: c.NumChannels, PatchArea: c.PatchSize[0] * c.PatchSize[1],
	}
	return net, m.err
}

func (m *maker) full(value float64, size int) *graph.Variable {
	exact, _ := storage.FromSlice(slices.Repeat([]float64{value}, size)) // with no shape it cannot fail
	t, err := storage.New(m.dt, size)
	m.fail(err)
	m.fail(storage.Copy(t, exact))
	return graph.NewVariable(t)
}

// Forward takes Pixels of any size that holds a patch. For another than the config's, it interpolates the positions.
func (m *dinov2) Forward(in Input) *graph.Node {
	x := m.Embeddings.forward("DINOv2", in)
	for _, l := range m.Layers {
		x = l.add(x, l.Attention.forward(l.Norm1.Forward(x)), l.Scale1)
		x = l.add(x, l.feedForward(l.Norm2.Forward(x)), l.Scale2)
	}
	return m.Norm.Forward(x)
}

func (l *dinoLayer) feedForward(x *graph.Node) *graph.Node {
	if l.FC1 != nil {
		return l.FC2.Forward(l.act(l.FC1.Forward(x)))
	}
	x = l.WeightsIn.Forward(x)
	halves := ops.Split(x, 2, x.Shape()[2]/2, x.Shape()[2]/2)
	return l.WeightsOut.Forward(ops.Mul(ops.SiLU(halves[0]), halves[1]))
}

// add scales a branch and adds it to x. In training, DropPath leaves it out for whole images.
func (l *dinoLayer) add(x, branch *graph.Node, scale *graph.Variable) *graph.Node {
	kept := l.DropPath.Forward(ops.Ones(x.Graph(), x.DataType(), x.Shape()[0], 1, 1))
	return ops.Add(x, ops.Mul(branch, ops.Mul(kept, x.Graph().Read(scale))))
}

func (m *dinov2) body() Model { return m }

func (m *dinov2) Sizes() Sizes { return m.sizes }

func (*dinov2) FileOptions() []nn.FileOption { return []nn.FileOption{nn.Base("dinov2")} }

type dinoClassifier struct{ Classifier *nn.Linear }

func (h *dinoClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(ops.Concat(1, firstToken(x), ops.Mean(ops.Slice(x, 1, 1, x.Shape()[1]), 1)))
}
