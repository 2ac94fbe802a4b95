package pretrained_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

// encoderReferences is what testdata/encoders.py wrote.
type encoderReferences struct {
	Texts    []string
	Vectors  map[string][][]float32 // every sixth element
	Scores   []float32
	Labels   [][]pretrained.Label
	Entities map[string][][]pretrained.Entity
	Masked   []float64 // every 3,001st logit
}

func readEncoderReferences(t *testing.T) (r encoderReferences) {
	if err := json.Unmarshal(tensortest.Must(os.ReadFile("testdata/encoders.json")), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func everyNth[T any](values []T, n int) (some []T) {
	for chunk := range slices.Chunk(values, n) {
		some = append(some, chunk[0])
	}
	return some
}

func TestRealEmbedders(t *testing.T) {
	r := readEncoderReferences(t)
	for name, want := range r.Vectors {
		t.Run(name, func(t *testing.T) {
			needsRealModel(t, strings.Contains(name, "all-MiniLM") || strings.Contains(name, "e5-small"))
			e, err := pretrained.NewEmbedder(t.Context(), graph.CPU(), name)
			if err != nil {
				t.Fatal(err)
			}
			for i, got := range tensortest.Must(e.Embed(t.Context(), r.Texts)) {
				families.Near(t, fmt.Sprint("vector ", i), everyNth(got, 6), want[i], 2e-5)
			}
		})
	}
}

func TestRealReranker(t *testing.T) {
	needsRealModel(t, true)
	r := readEncoderReferences(t)
	reranker, err := pretrained.NewReranker(t.Context(), graph.CPU(), "cross-encoder/ms-marco-MiniLM-L6-v2")
	if err != nil {
		t.Fatal(err)
	}
	families.Near(t, "the scores", tensortest.Must(reranker.Score(t.Context(), "what is a reef?", r.Texts)), r.Scores, 1e-4)
}

func TestRealTextClassifier(t *testing.T) {
	needsRealModel(t, true)
	r := readEncoderReferences(t)
	c, err := pretrained.NewTextClassifier(t.Context(), graph.CPU(), "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
	if err != nil {
		t.Fatal(err)
	}
	got := tensortest.Must(c.Classify(t.Context(), r.Texts))
	families.SameScored(t, "the labels", got, r.Labels, func(l *pretrained.Label) *float32 { return &l.Score }, 1e-5)
}

func TestRealTagger(t *testing.T) {
	needsRealModel(t, false)
	r := readEncoderReferences(t)
	for strategy, want := range r.Entities {
		tagger, err := pretrained.NewTagger(t.Context(), graph.CPU(), "dslim/bert-base-NER", pretrained.Aggregation(strategy))
		if err != nil {
			t.Fatal(err)
		}
		got := tensortest.Must(tagger.Tag(t.Context(), r.Texts[:len(want)]))
		families.SameScored(t, strategy, got, want, func(e *pretrained.Entity) *float32 { return &e.Score }, 1e-5)
		if strategy != "first" {
			continue
		}
		long := r.Texts[len(want)] + "Then Clara flew to Lisbon."
		found := tensortest.Must(tagger.Tag(t.Context(), []string{long}))[0]
		if len(found) == 0 || found[len(found)-1].Text != "Lisbon" || found[len(found)-1].End != len(long)-1 {
			t.Errorf("the entities of a long text do not end with Lisbon: %v", found)
		}
	}
}

func TestRealMaskedLM(t *testing.T) {
	needsRealModel(t, false)
	m, err := pretrained.Load(t.Context(), "FacebookAI/roberta-base", models.MaskedLM)
	if err != nil {
		t.Fatal(err)
	}
	got := outputOf(t, m, "The capital of France is <mask>.")
	families.Near(t, "the logits", everyNth(got, 3001), readEncoderReferences(t).Masked, 2e-4)
}

func BenchmarkFirstEmbedding(b *testing.B) {
	if os.Getenv("REEF_TEST_MODELS") == "" {
		b.Skip("set REEF_TEST_MODELS to run it")
	}
	for b.Loop() {
		e := tensortest.Must(pretrained.NewEmbedder(b.Context(), graph.CPU(), "sentence-transformers/all-MiniLM-L6-v2"))
		tensortest.Must(e.Embed(b.Context(), []string{"a coral reef"}))
	}
}
