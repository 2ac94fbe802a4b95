package pretrained_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func TestQuantizedModelsLoadAndSave(t *testing.T) {
	for name, head := range map[string]models.Head{
		"gpt2": models.CausalLM, "llama": models.CausalLM, "mpnet-masked": models.MaskedLM, "distilbert-sequence": models.SequenceClassification,
	} {
		for _, format := range []nn.Quantization{nn.Int4, nn.Int8Activations} {
			dir, saved := encoderFolder(t, name), t.TempDir()
			m := tensortest.Must(pretrained.Load(t.Context(), dir, head, pretrained.Quantize(format)))
			twin := tensortest.Must(pretrained.Load(t.Context(), dir, head))
			floats := outputOf(t, twin, "the reef")
			var except []string
			if strings.HasSuffix(name, "sequence") {
				except = []string{"pre_classifier", "classifier"}
			}
			succeeds(t, nn.Quantize(twin, format, except...))
			succeeds(t, m.Save(t.Context(), saved))
			got, again := outputOf(t, m, "the reef"), tensortest.Must(pretrained.Load(t.Context(), saved, head))
			if slices.Equal(got, floats) || !slices.Equal(got, outputOf(t, twin, "the reef")) || !slices.Equal(got, outputOf(t, again, "the reef")) {
				t.Errorf("%s in %v is not quantised, differs from nn.Quantize's, or loads as another", name, format)
			}
		}
	}
}

// A checkpoint may have a spare pooler, or another head, but the scales of one that is needed are not spare.
func TestQuantizedPoolersAndHeadsLoad(t *testing.T) {
	for name, head := range map[string]models.Head{
		"bert": models.Bare, "bert-sequence": models.SequenceClassification, "roberta-sequence": models.SequenceClassification,
	} {
		m, saved := tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, name), head)), t.TempDir()
		succeeds(t, nn.Quantize(m, nn.Int8))
		succeeds(t, m.Save(t.Context(), saved))
		if again := tensortest.Must(pretrained.Load(t.Context(), saved, head)); !slices.Equal(outputOf(t, m, "the reef"), outputOf(t, again, "the reef")) {
			t.Errorf("%s loads as another", name)
		}
		_, err := pretrained.Load(t.Context(), saved, models.SequenceClassification, pretrained.NewHead("ham", "spam"))
		succeeds(t, err)
	}
}
