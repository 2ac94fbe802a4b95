package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

type robertaClassifier struct {
	Dropout *nn.Dropout
	Dense   *nn.Linear `nn:"classifier.dense"`
	OutProj *nn.Linear `nn:"classifier.out_proj"`
}

func (h *robertaClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.OutProj.Forward(h.Dropout.Forward(ops.Tanh(h.Dense.Forward(h.Dropout.Forward(firstToken(x))))))
}

type robertaPredictor struct {
	Dense     *nn.Linear    `nn:"lm_head.dense"`
	LayerNorm *nn.LayerNorm `nn:"lm_head.layer_norm"`
	Decoder   unembedding   `nn:"lm_head"`
}

func (h *robertaPredictor) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Decoder.forward(h.LayerNorm.Forward(ops.GELU(h.Dense.Forward(x))))
}

// withRoBERTaHead gives a body the head that was asked for. MPNet has the same ones.
func (r request) withRoBERTaHead(name string, body Model, e *embeddings, s bertSettings) Model {
	switch size := s.HiddenSize; r.head {
	case SequenceClassification:
		return withHead(name, body, &robertaClassifier{s.headDropout(r.maker), r.linear(size, size), r.linear(size, r.labels)})
	case TokenClassification:
		return withHead(name, body, &tokenClassifier{s.headDropout(r.maker), r.linear(size, r.labels)})
	default:
		return withHead(name, body, &robertaPredictor{r.linear(size, size), r.layerNorm(size, s.LayerNormEps), r.unembedding(e, s.TieWordEmbeddings)},
			nn.Ignore("lm_head.decoder"))
	}
}

func init() {
	for modelType, stem := range map[string]string{"roberta": "Roberta", "xlm-roberta": "XLMRoberta", "camembert": "Camembert"} {
		families[modelType] = family{classes(stem, SequenceClassification, TokenClassification, MaskedLM), buildRoBERTa}
	}
}

// buildRoBERTa makes a BERT whose positions begin after the padding token's id, and skip that token.
func buildRoBERTa(r request) (Model, error) {
	vocabulary := 30522
	if r.modelType == "roberta" {
		vocabulary = 50265
	}
	s := r.bertSettings(vocabulary, 1)
	body, err := newBERT(r.maker, s.bertConfig, "roberta")
	if err != nil {
		return nil, err
	}
	if r.head == Bare {
		return body, nil
	}
	body.Pooler = nil
	return r.withRoBERTaHead("roberta", body, body.Embeddings, s), nil
}
