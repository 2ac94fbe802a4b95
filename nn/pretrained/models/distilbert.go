package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// distilConfig describes a DistilBERT.
type distilConfig struct {
	VocabSize             int     `json:"vocab_size"`
	MaxPositionEmbeddings int     `json:"max_position_embeddings"`
	NLayers               int     `json:"n_layers"`
	NHeads                int     `json:"n_heads"`
	Dim                   int     `json:"dim"`
	HiddenDim             int     `json:"hidden_dim"`
	Dropout               float64 `json:"dropout"`
	AttentionDropout      float64 `json:"attention_dropout"`
	Activation            string  `json:"activation"`
	PadTokenID            *int    `json:"pad_token_id"` // its embedding gets no gradient
}

// distilBERT is the encoder of the model_type "distilbert": a BERT without token types, under other names.
type distilBERT struct {
	Embeddings *embeddings
	Layers     []*distilLayer `nn:"transformer.layer"`

	sizes      Sizes
	activation activation
}

type distilLayer struct {
	Q                *nn.Linear `nn:"attention.q_lin"`
	K                *nn.Linear `nn:"attention.k_lin"`
	V                *nn.Linear `nn:"attention.v_lin"`
	Out              *nn.Linear `nn:"attention.out_lin"`
	AttentionDropout *weightDropout
	SaLayerNorm      *nn.LayerNorm
	Lin1             *nn.Linear `nn:"ffn.lin1"`
	Lin2             *nn.Linear `nn:"ffn.lin2"`
	Dropout          *nn.Dropout
	OutputLayerNorm  *nn.LayerNorm
}

const distilEps = 1e-12

func newDistilBERT(m *maker, c distilConfig) (*distilBERT, error) {
	size := c.Dim
	m.size("vocab_size", c.VocabSize)
	m.size("max_position_embeddings", c.MaxPositionEmbeddings)
	m.count("n_layers", c.NLayers)
	m.size("dim", size)
	m.divides("n_heads", c.NHeads, "dim", size)
	if m.size("hidden_dim", c.HiddenDim); m.err != nil {
		return nil, m.err
	}
	d := &distilBERT{activation: m.activation("activation", c.Activation)}
	for range c.NLayers {
		d.Layers = append(d.Layers, &distilLayer{
			m.linear(size, size), m.linear(size, size), m.linear(size, size), m.linear(size, size),
			m.weightDropout("attention_dropout", c.AttentionDropout), m.layerNorm(size, distilEps),
			m.linear(size, c.HiddenDim), m.linear(c.HiddenDim, size), m.dropout("dropout", c.Dropout), m.layerNorm(size, distilEps),
		})
	}
	asBERT := bertConfig{
		VocabSize: c.VocabSize, HiddenSize: size, NumHiddenLayers: c.NLayers, NumAttentionHeads: c.NHeads, IntermediateSize: c.HiddenDim,
		HiddenDropoutProb: c.Dropout, MaxPositionEmbeddings: c.MaxPositionEmbeddings, LayerNormEps: distilEps, PadTokenID: c.PadTokenID,
	}
	d.Embeddings = m.embeddings(asBERT, false)
	if d.sizes = d.Embeddings.sizes(asBERT); m.err != nil {
		return nil, m.err
	}
	return d, nil
}

// Forward returns the hidden states, [batch, time, hidden].
func (d *distilBERT) Forward(in Input) *graph.Node {
	x := d.Embeddings.forward("DistilBERT", in, d.sizes)
	for _, l := range d.Layers {
		y := selfAttend(x, l.Q, l.K, l.V, d.sizes.Heads, l.AttentionDropout.options(in.Lengths))
		x = l.SaLayerNorm.Forward(ops.Add(l.Out.Forward(y), x))
		y = l.Lin2.Forward(d.activation(l.Lin1.Forward(x)))
		x = l.OutputLayerNorm.Forward(ops.Add(l.Dropout.Forward(y), x))
	}
	return x
}

func (d *distilBERT) body() Model { return d }

func (d *distilBERT) Sizes() Sizes { return d.sizes }

func (*distilBERT) FileOptions() []nn.FileOption { return []nn.FileOption{nn.Base("distilbert")} }

type distilClassifier struct {
	PreClassifier *nn.Linear
	Dropout       *nn.Dropout
	Classifier    *nn.Linear
}

func (h *distilClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(h.Dropout.Forward(ops.ReLU(h.PreClassifier.Forward(firstToken(x)))))
}

type distilPredictor struct {
	VocabTransform *nn.Linear
	VocabLayerNorm *nn.LayerNorm
	VocabProjector unembedding

	activation activation
}

func (h *distilPredictor) forward(x *graph.Node, _ Input) *graph.Node {
	return h.VocabProjector.forward(h.VocabLayerNorm.Forward(h.activation(h.VocabTransform.Forward(x))))
}

func init() {
	families["distilbert"] = family{classes("DistilBert", SequenceClassification, TokenClassification, MaskedLM), buildDistilBERT}
}

func buildDistilBERT(r request) (Model, error) {
	s := struct {
		distilConfig
		SeqClassifDropout float64 `json:"seq_classif_dropout"`
		TieWordEmbeddings bool    `json:"tie_word_embeddings"`
	}{distilConfig{
		VocabSize: 30522, MaxPositionEmbeddings: 512, NLayers: 6, NHeads: 12, Dim: 768, HiddenDim: 3072,
		Dropout: 0.1, AttentionDropout: 0.1, Activation: "gelu", PadTokenID: new(0),
	}, 0.2, true}
	r.fail(r.decode(&s))
	body, err := newDistilBERT(r.maker, s.distilConfig)
	if err != nil || r.head == Bare {
		return body, err
	}
	switch size := s.Dim; r.head {
	case SequenceClassification:
		return withHead("distilbert", body, &distilClassifier{
			r.linear(size, size), r.dropout("seq_classif_dropout", s.SeqClassifDropout), r.linear(size, r.labels),
		}), nil
	case TokenClassification:
		return withHead("distilbert", body, &tokenClassifier{r.dropout("dropout", s.Dropout), r.linear(size, r.labels)}), nil
	default:
		return withHead("distilbert", body, &distilPredictor{
			r.linear(size, size), r.layerNorm(size, distilEps), r.unembedding(body.Embeddings, s.TieWordEmbeddings), body.activation,
		}, nn.Ignore("vocab_projector.weight")), nil
	}
}
