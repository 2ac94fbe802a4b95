package families

import (
	"io"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["tuning a classifier"] = tunedClassifier
	suites["tuning a generator"] = tunedGenerator
}

// Tune trains what is not frozen, on all the examples at once.
func Tune(t testing.TB, dev graph.Device, m *pretrained.Model, examples []pretrained.Example, epochs int) {
	t.Helper()
	source := tensortest.Must(m.Examples(t.Context(), examples))
	_, err := train.Loop{
		Device: dev, Model: m, Optimizer: optim.NewAdamW(nn.Params(m), 0.01), Objective: m.Objective,
		Data: tensortest.Must(data.NewLoader(source, len(examples))), Epochs: epochs, Progress: io.Discard,
	}.Run(t.Context())
	if err != nil {
		t.Fatal(err)
	}
}

// tunedClassifier trains a new head and an adapter over half precision, and loads the adapter's folder as a model.
func tunedClassifier(d device) {
	examples := []pretrained.Example{{Text: "coral reef", Label: "alive"}, {Text: "a stone in the sea", Label: "dead"}, {Text: "fish", Label: "alive"}}
	m, err := pretrained.Load(d.Context(), Folder(d, "bert", "wordpiece"), models.SequenceClassification,
		pretrained.NewHead("alive", "dead"), pretrained.DataType(storage.BFloat16))
	d.check(err)
	d.check(lora.Attach(rand.New(rand.NewPCG(1, 2)), m, lora.Config{Targets: []string{"query", "value"}}))
	Tune(d, d.dev, m, examples, 100)
	dir := filepath.Join(d.TempDir(), "adapter")
	d.check(m.Save(d.Context(), dir))
	c, err := pretrained.NewTextClassifier(d.Context(), d.dev, dir)
	d.check(err)
	for _, e := range examples {
		labels, err := c.Classify(d.Context(), []string{e.Text})
		if d.check(err); labels[0][0].Name != e.Label || labels[0][0].Score < 0.8 {
			d.Errorf("%q is %v, want %s", e.Text, labels[0], e.Label)
		}
	}
}

// tunedGenerator teaches a whole model two answers, and where they end.
func tunedGenerator(d device) {
	examples := []pretrained.Example{
		{Messages: []pretrained.Message{{Role: "user", Content: "red"}}, Text: "coral"},
		{Messages: []pretrained.Message{{Role: "user", Content: "green one"}}, Text: "kelp"},
	}
	dir := Folder(d, "generator")
	m, err := pretrained.Load(d.Context(), dir, models.CausalLM)
	d.check(err)
	Tune(d, d.dev, m, examples, 60)
	d.check(m.Save(d.Context(), dir))
	g, err := pretrained.NewGenerator(d.Context(), d.dev, dir)
	d.check(err)
	for _, e := range examples {
		var answer strings.Builder
		for piece, err := range g.Chat(d.Context(), e.Messages, pretrained.Temperature(0), pretrained.MaxTokens(9)) {
			d.check(err)
			answer.WriteString(piece)
		}
		if answer.String() != e.Text {
			d.Errorf("the answer to %v is %q, want %q", e.Messages, &answer, e.Text)
		}
	}
}
