package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The parts in this file are common to BERT and the families that derive from it.

type embeddings struct {
	WordEmbeddings      *nn.Embedding
	PositionEmbeddings  *nn.Embedding
	TokenTypeEmbeddings *nn.Embedding // or nil
	LayerNorm           *nn.LayerNorm `nn:"LayerNorm"`
	Dropout             *nn.Dropout

	padding int // the position of the padding token, after which those of the others begin, or -1 if it has none
}

func (m *maker) embeddings(c bertConfig, afterPadding bool) *embeddings {
	e := &embeddings{padding: -1}
	var words, positions []nn.LayerOption
	if c.PadTokenID != nil {
		m.within("pad_token_id", *c.PadTokenID, -c.VocabSize, c.VocabSize-1)
		words = append(words, nn.PaddingIndex(*c.PadTokenID))
	}
	if afterPadding {
		if m.require(c.PadTokenID != nil, "pad_token_id is null, but positions count from it"); m.err == nil {
			m.within("pad_token_id", *c.PadTokenID, 0, c.MaxPositionEmbeddings-2)
			e.padding, positions = *c.PadTokenID, words
		}
	}
	e.WordEmbeddings = m.embedding(c.VocabSize, c.HiddenSize, words...)
	e.PositionEmbeddings = m.embedding(c.MaxPositionEmbeddings, c.HiddenSize, positions...)
	if c.TypeVocabSize > 0 {
		e.TokenTypeEmbeddings = m.embedding(c.TypeVocabSize, c.HiddenSize)
	}
	e.LayerNorm, e.Dropout = m.layerNorm(c.HiddenSize, c.LayerNormEps), m.dropout("hidden_dropout_prob", c.HiddenDropoutProb)
	return e
}

// sizes returns those of a model with these embeddings.
func (e *embeddings) sizes(c bertConfig) Sizes {
	return Sizes{
		Hidden: c.HiddenSize, FeedForward: c.IntermediateSize, Layers: c.NumHiddenLayers,
		Heads: c.NumAttentionHeads, KeyValueHeads: c.NumAttentionHeads, HeadSize: c.HiddenSize / c.NumAttentionHeads,
		Vocabulary: c.VocabSize, Positions: c.MaxPositionEmbeddings - e.padding - 1,
	}
}

func (e *embeddings) forward(model string, in Input, sizes Sizes) *graph.Node {
	time := in.tokens(model, sizes.Positions)
	if in.Cache != nil {
		refuse(model, "an encoder takes no cache")
	}
	g, x := in.IDs.Graph(), e.WordEmbeddings.Forward(in.IDs)
	if e.TokenTypeEmbeddings != nil {
		types := in.TypeIDs
		if types == nil || e.TokenTypeEmbeddings.Weight.Shape()[0] == 1 {
			types = ops.Zeros(g, storage.Int32, 1)
		}
		x = ops.Add(x, e.TokenTypeEmbeddings.Forward(types))
	}
	positions := ops.Arange(g, storage.Int32, time)
	if e.padding >= 0 {
		counts := ops.Cast(ops.NotEqual(in.IDs, e.padding), storage.Int32)
		positions = ops.Add(ops.Mul(ops.Cast(ops.CumSum(counts, 1), storage.Int32), counts), e.padding)
	}
	return e.Dropout.Forward(e.LayerNorm.Forward(ops.Add(x, e.PositionEmbeddings.Forward(positions))))
}

// selfAttend lets each token of x attend to all that opts leave it.
func selfAttend(x *graph.Node, q, k, v *nn.Linear, heads int, opts []ops.AttentionOption) *graph.Node {
	return joinHeads(ops.Attention(splitHeads(q.Forward(x), heads), splitHeads(k.Forward(x), heads), splitHeads(v.Forward(x), heads), opts...))
}

// dense is a projection and an activation.
type dense struct {
	Dense *nn.Linear

	activation activation
}

func (d *dense) forward(x *graph.Node) *graph.Node { return d.activation(d.Dense.Forward(x)) }

// addNorm ends a half of a layer.
type addNorm struct {
	Dense     *nn.Linear
	Dropout   *nn.Dropout
	LayerNorm *nn.LayerNorm `nn:"LayerNorm"`
}

func (m *maker) addNorm(c bertConfig, in int) addNorm {
	return addNorm{m.linear(in, c.HiddenSize), m.dropout("hidden_dropout_prob", c.HiddenDropoutProb), m.layerNorm(c.HiddenSize, c.LayerNormEps)}
}

func (a *addNorm) forward(x, residual *graph.Node) *graph.Node {
	return a.LayerNorm.Forward(ops.Add(a.Dropout.Forward(a.Dense.Forward(x)), residual))
}

// unembedding ends a MaskedLM head. Its weight is that of the word embeddings.
type unembedding struct {
	Bias *graph.Variable

	words *nn.Embedding
}

func (m *maker) unembedding(e *embeddings, tied bool) unembedding {
	m.supported(tied, "tie_word_embeddings", tied)
	return unembedding{m.zeros(e.WordEmbeddings.Weight.Shape()[0]), e.WordEmbeddings}
}

func (u *unembedding) forward(x *graph.Node) *graph.Node {
	return (&nn.Linear{Weight: u.words.Weight, Bias: u.Bias}).Forward(x)
}
