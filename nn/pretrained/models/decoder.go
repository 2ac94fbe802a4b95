package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// decoder gives a decoder's body the head that was asked for. If tied, a CausalLM shares the embedding's weight.
func (r request) decoder(name string, body Model, embedding *nn.Embedding, tied bool) Model {
	switch s := body.Sizes(); {
	case r.head == SequenceClassification:
		c := struct {
			Padding int32 `json:"pad_token_id"`
		}{-1}
		r.fail(r.decode(&c))
		return withHead(name, body, &lastTokenClassifier{r.linear(s.Hidden, r.labels, nn.NoBias()), int(c.Padding)})
	case r.head == CausalLM && tied:
		return withHead(name, body, &causalLM{&nn.Linear{Weight: embedding.Weight}})
	case r.head == CausalLM:
		return withHead(name, body, &causalLM{r.linear(s.Hidden, s.Vocabulary, nn.NoBias())})
	}
	return body
}

// placeOfTied leaves a tied head out of the file, as transformers does.
func placeOfTied(name string, tied bool) nn.Place {
	if tied && name == "lm_head.weight" {
		return nn.Place{}
	}
	return nn.Place{Name: name}
}

type causalLM struct {
	LMHead *nn.Linear `nn:"lm_head"`
}

func (h *causalLM) forward(x *graph.Node, in Input) *graph.Node {
	if in.LastOnly {
		x = lastToken(x, in.Lengths)
	}
	return h.LMHead.Forward(x)
}

// lastTokenClassifier scores the last token that is not the padding token. A text may end in that, as it is often the end token too.
type lastTokenClassifier struct {
	Score *nn.Linear

	padding int
}

func (h *lastTokenClassifier) forward(x *graph.Node, in Input) *graph.Node {
	ends := ops.Add(ops.Arange(x.Graph(), storage.Int32, x.Shape()[1]), 1)
	counts := ops.NotEqual(in.IDs, h.padding)
	if in.Lengths != nil {
		counts = ops.And(counts, ops.LessEqual(ends, ops.Unsqueeze(ops.Cast(in.Lengths, storage.Int32), 1)))
	}
	return h.Score.Forward(lastToken(x, ops.Max(ops.Where(counts, ends, 0), 1)))
}
