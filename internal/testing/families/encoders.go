package families

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

func init() {
	for head, names := range map[models.Head]string{
		models.Bare:                   "bert camembert mpnet",
		models.SequenceClassification: "bert-sequence distilbert-sequence roberta-sequence mpnet-sequence",
		models.TokenClassification:    "bert-tokens distilbert-tokens xlm-roberta-tokens mpnet-tokens",
		models.MaskedLM:               "bert-masked distilbert-masked roberta-masked mpnet-masked",
	} {
		for name := range strings.FieldsSeq(names) {
			family(name, head)
		}
	}
	maps.Copy(suites, map[string]func(device){
		"embedder": testEmbedder, "embedder-neighbours": testNeighbours, "reranker": testReranker, "textclassifier": testTextClassifier, "tagger": testTagger,
	})
}

// variant is a folder of fixtures with JSON files over them.
type variant struct {
	Name     string
	Fixtures []string
	Files    map[string]json.RawMessage
}

func (v variant) folder(d device) string {
	dir := Folder(d, v.Fixtures...)
	for name, content := range v.Files {
		Patch(d, dir, name, string(content))
	}
	return dir
}

// Patch writes a JSON file of a folder. If that holds an object, it keeps the keys that content lacks.
func Patch(t testing.TB, dir, name, content string) {
	t.Helper()
	path, text := filepath.Join(dir, name), []byte(content)
	var object map[string]json.RawMessage
	if old, _ := os.ReadFile(path); json.Unmarshal(old, &object) == nil && json.Unmarshal(text, &object) == nil {
		text = tensortest.Must(json.Marshal(object))
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, text, 0o666); err != nil {
		t.Fatal(err)
	}
}

// encoderTasks is what sentence-transformers and transformers' pipelines gave.
type encoderTasks struct {
	Texts     []string
	Embedders []struct {
		variant
		Prompt string
		Texts  []string
		Want   [][]float32
	}
	Classifiers []struct {
		variant
		Want [][]pretrained.Label
	}
	Scores   []float32
	Entities map[string][][]pretrained.Entity
}

func (d device) encoderTasks() (tasks encoderTasks) {
	d.check(json.Unmarshal(tensortest.Must(fixtures.ReadFile("fixtures/encoder-tasks.json")), &tasks))
	return tasks
}

func testEmbedder(d device) {
	for _, c := range d.encoderTasks().Embedders {
		e, err := pretrained.NewEmbedder(d.Context(), d.dev, c.folder(d))
		d.check(err)
		if c.Prompt != "" {
			e, err = e.WithPrompt(c.Prompt)
			d.check(err)
		}
		got, err := e.Embed(d.Context(), c.Texts)
		d.check(err)
		for i, want := range c.Want {
			Near(d, fmt.Sprintf("%s: the vector of %q", c.Name, c.Texts[i]), got[i], want, 2e-5)
		}
		if e.Dimensions() != len(c.Want[0]) {
			d.Errorf("%s: Dimensions is %d, want %d", c.Name, e.Dimensions(), len(c.Want[0]))
		}
	}
}

// testNeighbours embeds texts in many kinds of company, from several goroutines.
func testNeighbours(d device) {
	tasks := d.encoderTasks()
	c := tasks.Embedders[1]
	for _, bytes := range []int{1, 40_000, 1 << 30} {
		e, err := pretrained.NewEmbedder(d.Context(), d.dev, c.folder(d), pretrained.BatchBytes(bytes))
		d.check(err)
		var wg sync.WaitGroup
		for first := range 3 {
			wg.Go(func() {
				got, err := e.Embed(d.Context(), slices.Repeat(c.Texts, 1+3*first)[first:])
				if err != nil {
					d.Error(err)
				}
				for i, vector := range got {
					Near(d, fmt.Sprintf("vector %d within %d bytes", i, bytes), vector, c.Want[(first+i)%len(c.Want)], 2e-5)
				}
			})
		}
		wg.Wait()
	}
}

func testReranker(d device) {
	tasks := d.encoderTasks()
	r, err := pretrained.NewReranker(d.Context(), d.dev, Folder(d, "bert-sequence", "wordpiece"))
	d.check(err)
	got, err := r.Score(d.Context(), tasks.Texts[0], tasks.Texts)
	d.check(err)
	Near(d, "the scores", got, tasks.Scores, 1e-5)
}

func testTextClassifier(d device) {
	tasks := d.encoderTasks()
	for _, c := range tasks.Classifiers {
		classifier, err := pretrained.NewTextClassifier(d.Context(), d.dev, c.folder(d))
		d.check(err)
		got, err := classifier.Classify(d.Context(), tasks.Texts)
		d.check(err)
		SameScored(d, c.Name, got, c.Want, func(l *pretrained.Label) *float32 { return &l.Score }, 1e-5)
	}
}

func testTagger(d device) {
	tasks, dir := d.encoderTasks(), Folder(d, "bert-tokens", "wordpiece")
	for strategy, want := range tasks.Entities {
		tagger, err := pretrained.NewTagger(d.Context(), d.dev, dir, pretrained.Aggregation(strategy))
		d.check(err)
		got, err := tagger.Tag(d.Context(), tasks.Texts[:len(want)])
		d.check(err)
		SameScored(d, strategy, got, want, func(e *pretrained.Entity) *float32 { return &e.Score }, 1e-5)
	}
}

// SameScored requires the results for each input to be equal, but for scores within tolerance.
func SameScored[T comparable](t testing.TB, what string, got, want [][]T, score func(*T) *float32, tolerance float32) {
	t.Helper()
	same := func(a, b T) bool {
		off := *score(&a) - *score(&b)
		*score(&a) = *score(&b)
		return a == b && max(off, -off) <= tolerance
	}
	if !slices.EqualFunc(got, want, func(a, b []T) bool { return slices.EqualFunc(a, b, same) }) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}
