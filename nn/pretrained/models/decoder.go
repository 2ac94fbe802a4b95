package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
)

// decoder gives a decoder's body the head that was asked for. If tied, a CausalLM shares the embedding's weight.
func (r request) decoder(name string, body Model, embedding *nn.Embedding, tied bool) Model {
	switch s := body.Sizes(); {
	case r.head == SequenceClassification:
		return withHead(name, body, &lastTokenClassifier{r.linear(s.Hidden, r.labels, nn.NoBias())})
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

type lastTokenClassifier struct{ Score *nn.Linear }

func (h *lastTokenClassifier) forward(x *graph.Node, in Input) *graph.Node {
	return h.Score.Forward(lastToken(x, in.Lengths))
}
