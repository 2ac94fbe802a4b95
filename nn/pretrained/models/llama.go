package models

import (
	"cmp"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

func init() {
	for modelType, stem := range map[string]string{"llama": "Llama", "mistral": "Mistral", "qwen2": "Qwen2", "qwen3": "Qwen3"} {
		families[modelType] = family{classes(stem, CausalLM, SequenceClassification), buildLlama}
	}
}

// llamaConfig is the config.json of a Llama. As in transformers, each model type ignores the settings that it lacks.
type llamaConfig struct {
	ModelType     string   `json:"model_type"` // "llama", "mistral", "qwen2" or "qwen3"
	Vocabulary    int      `json:"vocab_size"`
	Positions     int      `json:"max_position_embeddings"`
	Hidden        int      `json:"hidden_size"`
	Inner         int      `json:"intermediate_size"`
	Layers        int      `json:"num_hidden_layers"`
	Heads         int      `json:"num_attention_heads"`
	KeyValueHeads *int     `json:"num_key_value_heads"` // nil is Heads
	HeadSize      int      `json:"head_dim"`            // 0 is Hidden/Heads
	Activation    string   `json:"hidden_act"`
	Eps           float64  `json:"rms_norm_eps"`
	Dropout       float64  `json:"attention_dropout"`
	AttentionBias bool     `json:"attention_bias"`
	MLPBias       bool     `json:"mlp_bias"`
	Tied          bool     `json:"tie_word_embeddings"`
	Padding       *int     `json:"pad_token_id"`
	Window        *int     `json:"sliding_window"`
	UseWindow     bool     `json:"use_sliding_window"`
	FullLayers    int      `json:"max_window_layers"`
	LayerTypes    []string `json:"layer_types"`
	Rope          rope     `json:"rope_parameters"`
}

// llama is a decoder with rotary positions, RMS norms and gated feed-forward layers. Mistral adds a sliding window.
// Qwen2 has biases on q, k and v, Qwen3 has norms on q and k, and both may have a window in some layers.
type llama struct {
	EmbedTokens *nn.Embedding
	Layers      []*llamaLayer
	Norm        *nn.RMSNorm

	sizes      Sizes
	rope       rope
	activation activation
	tied       bool
}

type llamaLayer struct {
	SelfAttn struct {
		QProj, KProj, VProj, OProj *nn.Linear
		QNorm, KNorm               *nn.RMSNorm // or nil
		Dropout                    *weightDropout
	}
	MLP                                    struct{ GateProj, UpProj, DownProj *nn.Linear }
	InputLayernorm, PostAttentionLayernorm *nn.RMSNorm

	window int // 0 is none
}

func buildLlama(r request) (Model, error) {
	c := llamaConfig{Vocabulary: 32000, Positions: 2048, Hidden: 4096, Inner: 11008, Layers: 32, Heads: 32, Activation: "silu", Eps: 1e-6}
	switch r.modelType {
	case "mistral":
		c.Positions, c.Inner, c.KeyValueHeads, c.Window = 131072, 14336, new(8), new(4096)
	case "qwen3":
		c.HeadSize = 128
		fallthrough
	case "qwen2":
		c.Vocabulary, c.Positions, c.Inner, c.KeyValueHeads, c.Window, c.FullLayers = 151936, 32768, 22016, new(32), new(4096), 28
	}
	if err := cmp.Or(r.decode(&c), r.decodeRope(&c.Rope)); err != nil {
		return nil, err
	}
	body, err := newLlama(r.maker, c)
	if err != nil {
		return nil, err
	}
	return r.decoder("model", body, body.EmbedTokens, c.Tied), nil
}

// check also fills in what was left out, and clears what the model type ignores.
func (c *llamaConfig) check(r *maker) {
	switch c.ModelType {
	case "llama":
		c.UseWindow, c.LayerTypes = false, nil
	case "mistral":
		r.supported(c.LayerTypes == nil, "layer_types", c.LayerTypes)
		c.UseWindow, c.FullLayers, c.AttentionBias, c.MLPBias = true, 0, false, false
	case "qwen2", "qwen3":
		c.AttentionBias, c.MLPBias = c.AttentionBias && c.ModelType == "qwen3", false
	}
	if c.UseWindow = c.UseWindow && c.Window != nil; c.UseWindow {
		r.within("sliding_window", *c.Window, 1, math.MaxInt32)
	}
	c.KeyValueHeads, c.HeadSize = cmp.Or(c.KeyValueHeads, new(c.Heads)), cmp.Or(c.HeadSize, c.Hidden/max(c.Heads, 1))
	r.size("vocab_size", c.Vocabulary)
	r.size("max_position_embeddings", c.Positions)
	r.size("hidden_size", c.Hidden)
	r.size("intermediate_size", c.Inner)
	r.count("num_hidden_layers", c.Layers)
	r.count("num_attention_heads", c.Heads)
	r.divides("num_key_value_heads", *c.KeyValueHeads, "num_attention_heads", c.Heads)
	r.within("head_dim", c.HeadSize, 2, maxSize/maxCount)
	r.require(c.HeadSize%2 == 0, "head_dim is %d, but must be even", c.HeadSize)
	r.positive("rms_norm_eps", c.Eps)
	r.require(c.LayerTypes == nil || len(c.LayerTypes) == c.Layers, "layer_types has %d entries for %d layers", len(c.LayerTypes), c.Layers)
	for _, kind := range c.LayerTypes {
		r.supported(kind == "full_attention" || kind == "sliding_attention" && c.UseWindow, "layer_types", kind)
	}
	c.Rope.check(r, c.Positions)
}

func newLlama(r *maker, c llamaConfig) (*llama, error) {
	if c.check(r); r.err != nil {
		return nil, r.err
	}
	norm := func(size int) *nn.RMSNorm { return nn.NewRMSNorm(size, nn.Eps(c.Eps), nn.DataType(r.dt)) }
	linear := func(in, out int, bias bool) *nn.Linear {
		if bias {
			return r.linear(in, out)
		}
		return r.linear(in, out, nn.NoBias())
	}
	var padding []nn.LayerOption
	if c.Padding != nil && -c.Vocabulary <= *c.Padding && *c.Padding < c.Vocabulary {
		padding = append(padding, nn.PaddingIndex(*c.Padding))
	}
	m := &llama{
		EmbedTokens: r.embedding(c.Vocabulary, c.Hidden, padding...), Norm: norm(c.Hidden),
		rope: c.Rope, activation: r.activation("hidden_act", c.Activation), tied: c.Tied,
		sizes: Sizes{
			Hidden: c.Hidden, FeedForward: c.Inner, Layers: c.Layers, Heads: c.Heads, KeyValueHeads: *c.KeyValueHeads, HeadSize: c.HeadSize,
			Vocabulary: c.Vocabulary, Positions: c.Rope.positions,
		},
	}
	queries, keys, bias := c.Heads*c.HeadSize, *c.KeyValueHeads*c.HeadSize, c.AttentionBias || c.ModelType == "qwen2"
	for i := range c.Layers {
		l := &llamaLayer{InputLayernorm: norm(c.Hidden), PostAttentionLayernorm: norm(c.Hidden)}
		a, f := &l.SelfAttn, &l.MLP
		a.QProj, a.KProj, a.VProj = linear(c.Hidden, queries, bias), linear(c.Hidden, keys, bias), linear(c.Hidden, keys, bias)
		a.OProj, a.Dropout = linear(queries, c.Hidden, c.AttentionBias), r.weightDropout("attention_dropout", c.Dropout)
		f.GateProj, f.UpProj = linear(c.Hidden, c.Inner, c.MLPBias), linear(c.Hidden, c.Inner, c.MLPBias)
		f.DownProj = linear(c.Inner, c.Hidden, c.MLPBias)
		if c.ModelType == "qwen3" {
			a.QNorm, a.KNorm = norm(c.HeadSize), norm(c.HeadSize)
		}
		if c.UseWindow && (c.LayerTypes == nil && i >= c.FullLayers || c.LayerTypes != nil && c.LayerTypes[i] == "sliding_attention") {
			l.window = *c.Window
		}
		m.Layers = append(m.Layers, l)
	}
	return m, r.err
}

// Forward returns the last hidden states, [batch, time, hidden].
func (m *llama) Forward(in Input) *graph.Node {
	s := m.sizes
	in.tokens("Llama", s.Positions)
	x := m.EmbedTokens.Forward(in.IDs)
	positions, frequencies := in.Cache.Positions(in.IDs), m.rope.frequencies(x.Graph(), s.HeadSize)
	scale := ops.Scale(m.rope.magnitude * m.rope.magnitude / math.Sqrt(float64(s.HeadSize)))
	for i, l := range m.Layers {
		a, f, h := &l.SelfAttn, &l.MLP, l.InputLayernorm.Forward(x)
		q, k, v := splitHeads(a.QProj.Forward(h), s.Heads), splitHeads(a.KProj.Forward(h), s.KeyValueHeads), splitHeads(a.VProj.Forward(h), s.KeyValueHeads)
		if a.QNorm != nil {
			q, k = a.QNorm.Forward(q), a.KNorm.Forward(k)
		}
		opts := a.Dropout.options(nil, ops.Causal(), scale)
		if l.window > 0 {
			opts = append(opts, ops.SlidingWindow(l.window))
		}
		y := in.Cache.Attend(i, ops.Rotary(q, positions, frequencies), ops.Rotary(k, positions, frequencies), v, opts...)
		x = ops.Add(x, a.OProj.Forward(joinHeads(y)))
		h = l.PostAttentionLayernorm.Forward(x)
		x = ops.Add(x, f.DownProj.Forward(ops.Mul(m.activation(f.GateProj.Forward(h)), f.UpProj.Forward(h))))
	}
	return m.Norm.Forward(x)
}

func (m *llama) body() Model { return m }

func (m *llama) Sizes() Sizes { return m.sizes }

// FileOptions fit the checkpoints of the body, and of the body with a head.
func (m *llama) FileOptions() []nn.FileOption {
	return []nn.FileOption{nn.Base("model"), nn.Places(func(name string) nn.Place { return placeOfTied(name, m.tied) })}
}
