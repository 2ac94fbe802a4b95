package models

import (
	"math/bits"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// mpnet is the encoder of the model_type "mpnet": a RoBERTa without token types, whose attention has a bias for the
// distance between two tokens.
type mpnet struct {
	Embeddings   *embeddings
	Layers       []*mpnetLayer `nn:"encoder.layer"`
	DistanceBias *nn.Embedding `nn:"encoder.relative_attention_bias"`
	Pooler       *dense        // Forward does not use it, and a checkpoint may lack it

	sizes Sizes
}

type mpnetLayer struct {
	Q                *nn.Linear `nn:"attention.attn.q"`
	K                *nn.Linear `nn:"attention.attn.k"`
	V                *nn.Linear `nn:"attention.attn.v"`
	O                *nn.Linear `nn:"attention.attn.o"`
	AttentionDropout *weightDropout
	Dropout          *nn.Dropout
	LayerNorm        *nn.LayerNorm `nn:"attention.LayerNorm"`
	Intermediate     dense
	Output           addNorm
}

// newMPNet, as in transformers, has no use for TypeVocabSize, and pads with the token 1.
func newMPNet(m *maker, c bertConfig) (*mpnet, error) {
	size := c.HiddenSize
	c.TypeVocabSize, c.PadTokenID = 0, new(1)
	if err := c.check(m); err != nil {
		return nil, err
	}
	n := &mpnet{
		Embeddings: m.embeddings(c, true), DistanceBias: m.embedding(mpnetBuckets, c.NumAttentionHeads),
		Pooler: &dense{m.linear(size, size), ops.Tanh},
	}
	for range c.NumHiddenLayers {
		n.Layers = append(n.Layers, &mpnetLayer{
			m.linear(size, size), m.linear(size, size), m.linear(size, size), m.linear(size, size),
			m.weightDropout("attention_probs_dropout_prob", c.AttentionProbsDropoutProb),
			m.dropout("hidden_dropout_prob", c.HiddenDropoutProb), m.layerNorm(size, c.LayerNormEps),
			dense{m.linear(size, c.IntermediateSize), m.activation("hidden_act", c.HiddenAct)}, m.addNorm(c, c.IntermediateSize),
		})
	}
	if n.sizes = n.Embeddings.sizes(c); m.err != nil {
		return nil, m.err
	}
	return n, nil
}

// Forward returns the hidden states, [batch, time, hidden].
func (n *mpnet) Forward(in Input) *graph.Node {
	x := n.Embeddings.forward("MPNet", in, n.sizes)
	bias := ops.Mask(n.bias(x.Graph(), x.Shape()[1]))
	for _, l := range n.Layers {
		y := selfAttend(x, l.Q, l.K, l.V, n.sizes.Heads, l.AttentionDropout.options(in.Lengths, bias))
		x = l.LayerNorm.Forward(ops.Add(l.Dropout.Forward(l.O.Forward(y)), x))
		x = l.Output.forward(l.Intermediate.forward(x), x)
	}
	return x
}

const mpnetBuckets = 32

// bias returns [heads, queries, keys]. Half of the buckets are for keys after the query. Distances below 8 have one
// each, and from there on a doubling has two.
func (n *mpnet) bias(g *graph.Graph, time int) *graph.Node {
	const farthest = 128 // greater distances are in its bucket
	buckets := make([]int32, 2*farthest+1)
	for d := range farthest + 1 {
		bucket := int32(d)
		if d >= 8 {
			bucket = min(int32(bits.Len64(uint64(d)*uint64(d)))+1, mpnetBuckets/2-1)
		}
		buckets[farthest+d] = bucket + mpnetBuckets/2
		buckets[farthest-d] = bucket
	}
	table, _ := storage.FromSlice(buckets)
	at := ops.Arange(g, storage.Int32, time)
	offsets := ops.Clamp(ops.Sub(ops.Add(at, farthest), ops.Unsqueeze(at, 1)), 0, 2*farthest)
	return ops.IndexSelect(ops.Transpose(n.DistanceBias.Forward(ops.Const(g, table))), 1, offsets)
}

func (n *mpnet) body() Model { return n }

func (n *mpnet) Sizes() Sizes { return n.sizes }

func (*mpnet) FileOptions() []nn.FileOption { return encoderFiles("mpnet") }

func init() {
	families["mpnet"] = family{classes("MPNet", SequenceClassification, TokenClassification, MaskedLM), buildMPNet}
}

func buildMPNet(r request) (Model, error) {
	s := r.bertSettings(30527, 1)
	r.supported(s.Buckets == mpnetBuckets, "relative_attention_num_buckets", s.Buckets)
	body, err := newMPNet(r.maker, s.bertConfig)
	if err != nil || r.head == Bare {
		return body, err
	}
	body.Pooler = nil
	return r.withRoBERTaHead("mpnet", body, body.Embeddings, s), nil
}
