package models

import (
	"cmp"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// bertConfig describes a BERT, a RoBERTa or an MPNet.
type bertConfig struct {
	VocabSize                 int     `json:"vocab_size"`
	HiddenSize                int     `json:"hidden_size"`
	NumHiddenLayers           int     `json:"num_hidden_layers"`
	NumAttentionHeads         int     `json:"num_attention_heads"`
	IntermediateSize          int     `json:"intermediate_size"`
	HiddenAct                 string  `json:"hidden_act"`
	HiddenDropoutProb         float64 `json:"hidden_dropout_prob"`
	AttentionProbsDropoutProb float64 `json:"attention_probs_dropout_prob"`
	MaxPositionEmbeddings     int     `json:"max_position_embeddings"`
	TypeVocabSize             int     `json:"type_vocab_size"`
	LayerNormEps              float64 `json:"layer_norm_eps"`
	PadTokenID                *int    `json:"pad_token_id"` // its embedding gets no gradient
}

func (c bertConfig) check(m *maker) error {
	m.size("vocab_size", c.VocabSize)
	m.size("hidden_size", c.HiddenSize)
	m.count("num_hidden_layers", c.NumHiddenLayers)
	m.divides("num_attention_heads", c.NumAttentionHeads, "hidden_size", c.HiddenSize)
	m.size("intermediate_size", c.IntermediateSize)
	m.size("max_position_embeddings", c.MaxPositionEmbeddings)
	m.within("type_vocab_size", c.TypeVocabSize, 0, maxSize)
	m.positive("layer_norm_eps", c.LayerNormEps)
	return m.err
}

// bert is the bidirectional encoder of the model_type "bert", and of RoBERTa.
type bert struct {
	Embeddings *embeddings
	Layers     []*bertLayer `nn:"encoder.layer"`
	Pooler     *dense       // Forward does not use it, and a checkpoint may lack it

	base  string // its name in a checkpoint with a head
	sizes Sizes
}

type bertLayer struct {
	Query            *nn.Linear `nn:"attention.self.query"`
	Key              *nn.Linear `nn:"attention.self.key"`
	Value            *nn.Linear `nn:"attention.self.value"`
	AttentionDropout *weightDropout
	AttentionOutput  addNorm `nn:"attention.output"`
	Intermediate     dense
	Output           addNorm
}

func newBERT(m *maker, c bertConfig, base string) (*bert, error) {
	if err := c.check(m); err != nil {
		return nil, err
	}
	size := c.HiddenSize
	b := &bert{Embeddings: m.embeddings(c, base == "roberta"), Pooler: &dense{m.linear(size, size), ops.Tanh}, base: base}
	for range c.NumHiddenLayers {
		b.Layers = append(b.Layers, &bertLayer{
			m.linear(size, size), m.linear(size, size), m.linear(size, size),
			m.weightDropout("attention_probs_dropout_prob", c.AttentionProbsDropoutProb), m.addNorm(c, size),
			dense{m.linear(size, c.IntermediateSize), m.activation("hidden_act", c.HiddenAct)}, m.addNorm(c, c.IntermediateSize),
		})
	}
	if b.sizes = b.Embeddings.sizes(c); m.err != nil {
		return nil, m.err
	}
	return b, nil
}

// Forward returns the hidden states, [batch, time, hidden].
func (b *bert) Forward(in Input) *graph.Node {
	x := b.Embeddings.forward("BERT", in, b.sizes)
	for _, l := range b.Layers {
		x = l.AttentionOutput.forward(selfAttend(x, l.Query, l.Key, l.Value, b.sizes.Heads, l.AttentionDropout.options(in.Lengths)), x)
		x = l.Output.forward(l.Intermediate.forward(x), x)
	}
	return x
}

func (b *bert) body() Model { return b }

func (b *bert) Sizes() Sizes { return b.sizes }

func (b *bert) FileOptions() []nn.FileOption { return encoderFiles(b.base) }

func encoderFiles(base string) []nn.FileOption {
	return []nn.FileOption{nn.Base(base), nn.Optional("pooler"), nn.Ignore("pooler", "embeddings.token_type_ids")}
}

type bertClassifier struct {
	Pooler     *dense `nn:"bert.pooler"`
	Dropout    *nn.Dropout
	Classifier *nn.Linear
}

func (h *bertClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(h.Dropout.Forward(h.Pooler.forward(firstToken(x))))
}

type bertPredictor struct {
	Transform dense         `nn:"cls.predictions.transform"`
	LayerNorm *nn.LayerNorm `nn:"cls.predictions.transform.LayerNorm"`
	Decoder   unembedding   `nn:"cls.predictions"`
}

func (h *bertPredictor) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Decoder.forward(h.LayerNorm.Forward(h.Transform.forward(x)))
}

// bertSettings adds what concerns the heads, and what is not supported.
type bertSettings struct {
	bertConfig
	ClassifierDropout     *float64 `json:"classifier_dropout"`
	TieWordEmbeddings     bool     `json:"tie_word_embeddings"`
	PositionEmbeddingType string   `json:"position_embedding_type"`
	IsDecoder             bool     `json:"is_decoder"`
	AddCrossAttention     bool     `json:"add_cross_attention"`
	Buckets               int      `json:"relative_attention_num_buckets"`
}

func (r request) bertSettings(vocabulary, padding int) bertSettings {
	s := bertSettings{bertConfig: bertConfig{
		VocabSize: vocabulary, HiddenSize: 768, NumHiddenLayers: 12, NumAttentionHeads: 12, IntermediateSize: 3072,
		HiddenAct: "gelu", HiddenDropoutProb: 0.1, AttentionProbsDropoutProb: 0.1,
		MaxPositionEmbeddings: 512, TypeVocabSize: 2, LayerNormEps: 1e-12, PadTokenID: &padding,
	}, TieWordEmbeddings: true, PositionEmbeddingType: "absolute", Buckets: mpnetBuckets}
	r.fail(r.decode(&s))
	r.supported(s.PositionEmbeddingType == "absolute", "position_embedding_type", s.PositionEmbeddingType)
	r.supported(!s.IsDecoder, "is_decoder", true)
	r.supported(!s.AddCrossAttention, "add_cross_attention", true)
	return s
}

func (s bertSettings) headDropout(m *maker) *nn.Dropout {
	return m.dropout("classifier_dropout", *cmp.Or(s.ClassifierDropout, &s.HiddenDropoutProb))
}

func init() {
	families["bert"] = family{classes("Bert", SequenceClassification, TokenClassification, MaskedLM), buildBERT}
}

func buildBERT(r request) (Model, error) {
	s := r.bertSettings(30522, 0)
	body, err := newBERT(r.maker, s.bertConfig, "bert")
	if err != nil || r.head == Bare {
		return body, err
	}
	size, pooler := s.HiddenSize, body.Pooler
	switch body.Pooler = nil; r.head {
	case SequenceClassification:
		return withHead("bert", body, &bertClassifier{pooler, s.headDropout(r.maker), r.linear(size, r.labels)}), nil
	case TokenClassification:
		return withHead("bert", body, &tokenClassifier{s.headDropout(r.maker), r.linear(size, r.labels)}), nil
	}
	return withHead("bert", body, &bertPredictor{
		dense{r.linear(size, size), r.activation("hidden_act", s.HiddenAct)}, r.layerNorm(size, s.LayerNormEps),
		r.unembedding(body.Embeddings, s.TieWordEmbeddings),
	}, nn.Ignore("cls.predictions.decoder", "cls.seq_relationship")), nil
}
