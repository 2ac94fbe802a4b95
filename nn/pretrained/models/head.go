package models

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
)

// head maps the result of a body to logits. Its fields have the checkpoint's names, and the layer that gives the
// logits comes last.
type head interface {
	forward(hidden *graph.Node, in Input) *graph.Node
}

// headed is a body under its name in the checkpoint, with a head beside it.
type headed struct {
	Base map[string]Model `nn:",inline"`
	Head head             `nn:",inline"`

	name  string
	files []nn.FileOption
}

// withHead returns a model whose file options are the body's, followed by files.
func withHead(name string, body Model, h head, files ...nn.FileOption) Model {
	return &headed{map[string]Model{name: body}, h, name, files}
}

// Body returns a model without its head, to freeze it or to take its hidden states. The two share their variables.
func Body(m Model) Model {
	if m == nil {
		return nil
	}
	return m.body()
}

func (m *headed) body() Model                  { return m.Base[m.name] }
func (m *headed) Forward(in Input) *graph.Node { return m.Head.forward(m.body().Forward(in), in) }
func (m *headed) Sizes() Sizes                 { return m.body().Sizes() }
func (m *headed) FileOptions() []nn.FileOption { return append(m.body().FileOptions(), m.files...) }

// tokenClassifier is the TokenClassification head of every family.
type tokenClassifier struct {
	Dropout    *nn.Dropout
	Classifier *nn.Linear
}

func (h *tokenClassifier) forward(x *graph.Node, _ Input) *graph.Node {
	return h.Classifier.Forward(h.Dropout.Forward(x))
}
