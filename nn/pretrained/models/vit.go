package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// vitConfig is the config.json of a ViT.
type vitConfig struct {
	HiddenSize                int     `json:"hidden_size"`
	NumHiddenLayers           int     `json:"num_hidden_layers"`
	NumAttentionHeads         int     `json:"num_attention_heads"`
	IntermediateSize          int     `json:"intermediate_size"`
	HiddenAct                 string  `json:"hidden_act"`
	HiddenDropoutProb         float64 `json:"hidden_dropout_prob"`
	AttentionProbsDropoutProb float64 `json:"attention_probs_dropout_prob"`
	LayerNormEps              float64 `json:"layer_norm_eps"`
	ImageSize                 extent  `json:"image_size"`
	PatchSize                 extent  `json:"patch_size"`
	NumChannels               int     `json:"num_channels"`
	QKVBias                   bool    `json:"qkv_bias"`
}

// vit maps images to [batch, 1+patches, hidden], with the class token first.
type vit struct {
	Embeddings *patchEmbeddings
	Layers     []*vitLayer   `nn:"encoder.layer"`
	Norm       *nn.LayerNorm `nn:"layernorm"`

	sizes Sizes
}

type vitLayer struct {
	Before       *nn.LayerNorm `nn:"layernorm_before"`
	Attention    *patchAttention
	After        *nn.LayerNorm `nn:"layernorm_after"`
	Intermediate *nn.Linear    `nn:"intermediate.dense"`
	Output       *nn.Linear    `nn:"output.dense"`
	Dropout      *nn.Dropout

	act activation
}

func init() { families["vit"] = family{classes("ViT", ImageClassification), buildViT} }

func buildViT(r request) (Model, error) {
	c := struct {
		vitConfig
		HeadDim int `json:"head_dim"`
	}{vitConfig: vitConfig{
		HiddenSize: 768, NumHiddenLayers: 12, NumAttentionHeads: 12, IntermediateSize: 3072, HiddenAct: "gelu", LayerNormEps: 1e-12,
		ImageSize: extent{224, 224}, PatchSize: extent{16, 16}, NumChannels: 3, QKVBias: true,
	}}
	if err := r.decode(&c); err != nil {
		return nil, err
	}
	r.supported(c.HeadDim == 0 || c.HeadDim*c.NumAttentionHeads == c.HiddenSize, "head_dim", c.HeadDim)
	body, err := newViT(r.maker, c.vitConfig)
	if err != nil || r.head == Bare {
		return body, err
	}
	return withHead("vit", body, &vitClassifier{r.linear(c.HiddenSize, r.labels)}), nil
}

func newViT(m *maker, c vitConfig) (*vit, error) {
	hidden := c.HiddenSize
	m.size("hidden_size", hidden)
	m.size("intermediate_size", c.IntermediateSize)
	m.count("num_hidden_layers", c.NumHiddenLayers)
	m.divides("num_attention_heads", c.NumAttentionHeads, "hidden_size", hidden)
	m.positive("layer_norm_eps", c.LayerNormEps)
	act := m.activation("hidden_act", c.HiddenAct)
	net := &vit{Embeddings: m.patchEmbeddings(c.NumChannels, hidden, c.ImageSize, c.PatchSize, c.HiddenDropoutProb)}
	if m.err != nil {
		return nil, m.err
	}
	for range c.NumHiddenLayers {
		net.Layers = append(net.Layers, &vitLayer{
			m.layerNorm(hidden, c.LayerNormEps), m.patchAttention(hidden, c.NumAttentionHeads, c.QKVBias, c.AttentionProbsDropoutProb, c.HiddenDropoutProb),
			m.layerNorm(hidden, c.LayerNormEps), m.linear(hidden, c.IntermediateSize), m.linear(c.IntermediateSize, hidden),
			m.dropout("hidden_dropout_prob", c.HiddenDropoutProb), act,
		})
	}
	net.Norm, net.sizes = m.layerNorm(hidden, c.LayerNormEps), Sizes{
		Hidden: hidden, FeedForward: c.IntermediateSize, Layers: c.NumHiddenLayers, Heads: c.NumAttentionHeads, KeyValueHeads: c.NumAttentionHeads,
		HeadSize: hidden / c.NumAttentionHeads, Channels: c.NumChannels, PatchArea: c.PatchSize[0] * c.PatchSize[1],
	}
	return net, m.err
}

// Forward takes Pixels of any size that holds a patch. For another than the config's, it interpolates the positions.
func (m *vit) Forward(in Input) *graph.Node {
	x := m.Embeddings.forward("ViT", in)
	for _, l := range m.Layers {
		x = ops.Add(x, l.Attention.forward(l.Before.Forward(x)))
		x = ops.Add(x, l.Dropout.Forward(l.Output.Forward(l.act(l.Intermediate.Forward(l.After.Forward(x))))))
	}
	return m.Norm.Forward(x)
}

func (m *vit) body() Model { return m }

func (m *vit) Sizes() Sizes { return m.sizes }

func (*vit) FileOptions() []nn.FileOption {
	return []nn.FileOption{nn.Base("vit"), nn.Ignore("pooler", "mask_token")}
}

type vitClassifier struct{ Classifier *nn.Linear }

func (h *vitClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(firstToken(x))
}
