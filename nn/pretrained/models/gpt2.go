package models

import (
	"cmp"
	"math"
	"path"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

func init() {
	names := classes("GPT2", SequenceClassification)
	names[CausalLM] = "GPT2LMHeadModel"
	families["gpt2"] = family{names, buildGPT2}
}

// gpt2Config is the config.json of a GPT2. An Inner of 0 is four times Hidden.
type gpt2Config struct {
	Vocabulary       int     `json:"vocab_size"`
	Positions        int     `json:"n_positions"`
	Hidden           int     `json:"n_embd"`
	Inner            int     `json:"n_inner"`
	Layers           int     `json:"n_layer"`
	Heads            int     `json:"n_head"`
	Activation       string  `json:"activation_function"`
	Eps              float64 `json:"layer_norm_epsilon"`
	EmbeddingDropout float64 `json:"embd_pdrop"`
	AttentionDropout float64 `json:"attn_pdrop"`
	ResidualDropout  float64 `json:"resid_pdrop"`
	Scaled           bool    `json:"scale_attn_weights"`
	ScaledByLayer    bool    `json:"scale_attn_by_inverse_layer_idx"`
	CrossAttention   bool    `json:"add_cross_attention"`
	Tied             bool    `json:"tie_word_embeddings"`
}

// gpt2 is a decoder with learned positions.
type gpt2 struct {
	Wte, Wpe *nn.Embedding
	Drop     *nn.Dropout
	H        []*gpt2Block
	LnF      *nn.LayerNorm

	config     gpt2Config
	activation activation
}

type gpt2Block struct {
	Ln1  *nn.LayerNorm `nn:"ln_1"`
	Attn struct {
		CAttn, CProj *nn.Linear
		AttnDropout  *weightDropout
		ResidDropout *nn.Dropout
	}
	Ln2 *nn.LayerNorm `nn:"ln_2"`
	MLP struct {
		CFc, CProj *nn.Linear
		Dropout    *nn.Dropout
	}
}

func buildGPT2(r request) (Model, error) {
	c := gpt2Config{
		Vocabulary: 50257, Positions: 1024, Hidden: 768, Layers: 12, Heads: 12, Activation: "gelu_new", Eps: 1e-5,
		EmbeddingDropout: 0.1, AttentionDropout: 0.1, ResidualDropout: 0.1, Scaled: true, Tied: true,
	}
	if err := r.decode(&c); err != nil {
		return nil, err
	}
	body, err := newGPT2(r.maker, c)
	if err != nil {
		return nil, err
	}
	return r.decoder("transformer", body, body.Wte, c.Tied), nil
}

func newGPT2(r *maker, c gpt2Config) (*gpt2, error) {
	c.Inner = cmp.Or(c.Inner, 4*c.Hidden)
	r.size("vocab_size", c.Vocabulary)
	r.size("n_positions", c.Positions)
	r.size("n_embd", c.Hidden)
	r.size("n_inner", c.Inner)
	r.count("n_layer", c.Layers)
	r.divides("n_head", c.Heads, "n_embd", c.Hidden)
	r.positive("layer_norm_epsilon", c.Eps)
	r.supported(!c.CrossAttention, "add_cross_attention", true)
	if r.err != nil {
		return nil, r.err
	}
	m := &gpt2{
		Wte: r.embedding(c.Vocabulary, c.Hidden), Wpe: r.embedding(c.Positions, c.Hidden),
		Drop: r.dropout("embd_pdrop", c.EmbeddingDropout), LnF: r.layerNorm(c.Hidden, c.Eps),
		config: c, activation: r.activation("activation_function", c.Activation),
	}
	for range c.Layers {
		b := &gpt2Block{Ln1: r.layerNorm(c.Hidden, c.Eps), Ln2: r.layerNorm(c.Hidden, c.Eps)}
		b.Attn.CAttn, b.Attn.CProj = r.linear(c.Hidden, 3*c.Hidden), r.linear(c.Hidden, c.Hidden)
		b.MLP.CFc, b.MLP.CProj = r.linear(c.Hidden, c.Inner), r.linear(c.Inner, c.Hidden)
		b.Attn.AttnDropout = r.weightDropout("attn_pdrop", c.AttentionDropout)
		b.Attn.ResidDropout, b.MLP.Dropout = r.dropout("resid_pdrop", c.ResidualDropout), r.dropout("resid_pdrop", c.ResidualDropout)
		m.H = append(m.H, b)
	}
	return m, r.err
}

// Forward returns the last hidden states, [batch, time, hidden].
func (m *gpt2) Forward(in Input) *graph.Node {
	c := &m.config
	in.tokens("GPT2", c.Positions)
	x := m.Drop.Forward(ops.Add(m.Wte.Forward(in.IDs), m.Wpe.Forward(in.Cache.Positions(in.IDs))))
	for i, b := range m.H {
		scale := 1.0
		if c.Scaled {
			scale /= math.Sqrt(float64(c.Hidden / c.Heads))
		}
		if c.ScaledByLayer {
			scale /= float64(i + 1)
		}
		qkv := ops.Split(splitHeads(b.Attn.CAttn.Forward(b.Ln1.Forward(x)), 3*c.Heads), 1, c.Heads, c.Heads, c.Heads)
		y := in.Cache.Attend(i, qkv[0], qkv[1], qkv[2], b.Attn.AttnDropout.options(nil, ops.Causal(), ops.Scale(scale))...)
		x = ops.Add(x, b.Attn.ResidDropout.Forward(b.Attn.CProj.Forward(joinHeads(y))))
		x = ops.Add(x, b.MLP.Dropout.Forward(b.MLP.CProj.Forward(m.activation(b.MLP.CFc.Forward(b.Ln2.Forward(x))))))
	}
	return m.LnF.Forward(x)
}

func (m *gpt2) body() Model { return m }

func (m *gpt2) Sizes() Sizes {
	c := &m.config
	return Sizes{
		Hidden: c.Hidden, FeedForward: c.Inner, Layers: c.Layers, Heads: c.Heads, KeyValueHeads: c.Heads, HeadSize: c.Hidden / c.Heads,
		Vocabulary: c.Vocabulary, Positions: c.Positions,
	}
}

// FileOptions transposes the blocks' matrices, which the checkpoints hold as [in, out].
func (m *gpt2) FileOptions() []nn.FileOption {
	return []nn.FileOption{nn.Base("transformer"), nn.Ignore("attn.bias", "attn.masked_bias", "lm_head"), nn.Places(func(name string) nn.Place {
		place := placeOfTied(name, m.config.Tied)
		layer, isWeight := strings.CutSuffix(name, ".weight")
		place.Transposed = isWeight && strings.HasPrefix(path.Ext(layer), ".c_")
		return place
	})}
}
