package pretrained_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/storage"
)

func moduleList(entries ...string) string {
	for i, entry := range entries {
		path, class, _ := strings.Cut(entry, ":")
		entries[i] = fmt.Sprintf(`{"idx": %d, "name": "%[1]d", "path": %q, "type": "sentence_transformers.models.%s"}`, i, path, class)
	}
	return "[" + strings.Join(entries, ",") + "]"
}

func sentenceFolder(t testing.TB) string {
	dir := families.Folder(t, "bert", "wordpiece", "dense")
	families.Patch(t, dir, "modules.json", moduleList(":Transformer", "1_Pooling:Pooling", "2_Dense:Dense", "3_Normalize:Normalize"))
	families.Patch(t, dir, "1_Pooling/config.json", `{"pooling_mode_max_tokens": true}`)
	families.Patch(t, dir, "sentence_bert_config.json", `{"max_seq_length": 7}`)
	families.Patch(t, dir, "config_sentence_transformers.json", `{"prompts": {"query": "query: "}, "default_prompt_name": "query"}`)
	return dir
}

func vectorsOf(t *testing.T, dir string, opts ...pretrained.Option) []float32 {
	t.Helper()
	e := tensortest.Must(pretrained.NewEmbedder(t.Context(), graph.CPU(), dir, opts...))
	return slices.Concat(tensortest.Must(e.Embed(t.Context(), []string{"", "the coral reef is a stone of the sea"}))...)
}

func TestModulesAreChecked(t *testing.T) {
	for _, c := range [][3]string{
		{"modules.json", moduleList(":Transformer", "1_Pooling:Pooling", "2:LSTM"), `"sentence_transformers.models.LSTM", is not supported`},
		{"modules.json", `[{"type": "mine.Transformer"}]`, `"mine.Transformer", is not supported`},
		{"modules.json", moduleList(":Transformer"), "lists 1 modules"},
		{"modules.json", moduleList(":Transformer", "../1_Pooling:Pooling"), "../1_Pooling"},
		{"modules.json", moduleList(":Transformer", "gone:Pooling"), "gone"},
		{"1_Pooling/config.json", `{"pooling_mode": "median"}`, `pooling_mode = "median"`},
		{"1_Pooling/config.json", `{"pooling_mode": []}`, "pooling_mode = []"},
		{"1_Pooling/config.json", `{"pooling_mode_mean_tokens": true}`, "the module gets 24"},
		{"2_Dense/config.json", `{"activation_function": "mine.Tanh"}`, "mine.Tanh"},
		{"2_Dense/config.json", `{"use_residual": true}`, "use_residual"},
		{"2_Dense/config.json", `{"out_features": 6}`, "does not fit"},
		{"sentence_bert_config.json", `{"transformer_task": "fill-mask"}`, "transformer_task = fill-mask"},
		{"config_sentence_transformers.json", `{"default_prompt_name": "other"}`, `no prompt "other"; it has ["query"]`},
	} {
		dir := sentenceFolder(t)
		families.Patch(t, dir, c[0], c[1])
		errorSays(pretrained.NewEmbedder(t.Context(), graph.CPU(), dir))(t, c[2])
	}
}

func TestEmbedderFolders(t *testing.T) {
	dir, saved := sentenceFolder(t), t.TempDir()
	want := vectorsOf(t, dir)
	if slices.Equal(vectorsOf(t, dir, pretrained.MaxLength(20)), want) {
		t.Error("MaxLength does not replace max_seq_length")
	}
	families.Near(t, "the vectors in float16", vectorsOf(t, dir, pretrained.DataType(storage.Float16)), want, 0.01)
	if err := tensortest.Must(pretrained.Load(t.Context(), dir, models.Bare)).Save(t.Context(), saved); err != nil {
		t.Fatal(err)
	}
	families.Near(t, "the vectors of the saved folder", vectorsOf(t, saved), want, 0)

	families.Patch(t, dir, "0_Transformer/tokenizer_config.json", "{}")
	for _, name := range []string{"config.json", "model.safetensors", "vocab.txt", "tokenizer_config.json", "sentence_bert_config.json"} {
		tensortest.Must(0, os.Rename(filepath.Join(dir, name), filepath.Join(dir, "0_Transformer", name)))
	}
	families.Patch(t, dir, "modules.json", moduleList("0_Transformer:Transformer", "1_Pooling:Pooling", "2_Dense:Dense", "3:Normalize"))
	families.Near(t, "the vectors of a model in a subfolder", vectorsOf(t, dir), want, 0)
}

func TestTextTasksOnOddInput(t *testing.T) {
	ctx, cpu := t.Context(), graph.CPU()
	e := tensortest.Must(pretrained.NewEmbedder(ctx, cpu, encoderFolder(t, "bert")))
	r := tensortest.Must(pretrained.NewReranker(ctx, cpu, encoderFolder(t, "bert-sequence")))
	c := tensortest.Must(pretrained.NewTextClassifier(ctx, cpu, encoderFolder(t, "roberta-sequence")))
	g := tensortest.Must(pretrained.NewTagger(ctx, cpu, encoderFolder(t, "bert-tokens")))
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	for name, call := range map[string]func(context.Context, []string) (int, error){
		"Embed":    func(ctx context.Context, s []string) (int, error) { v, err := e.Embed(ctx, s); return len(v), err },
		"Score":    func(ctx context.Context, s []string) (int, error) { v, err := r.Score(ctx, "", s); return len(v), err },
		"Classify": func(ctx context.Context, s []string) (int, error) { v, err := c.Classify(ctx, s); return len(v), err },
		"Tag":      func(ctx context.Context, s []string) (int, error) { v, err := g.Tag(ctx, s); return len(v), err },
	} {
		many := slices.Repeat([]string{"sea"}, 4200)
		for _, texts := range [][]string{nil, {"", " \x00\n"}, {strings.Repeat("reef ", 2000)}, many} {
			if n, err := call(ctx, texts); n != len(texts) || err != nil {
				t.Errorf("%s of %d texts gave %d results and %v", name, len(texts), n, err)
			}
		}
		many[4150], many[4190] = "\xff", "\xfe"
		errorSays(call(ctx, many))(t, "text 4150: ")
		errorSays(call(nil, nil))(t, "context is nil")
		if _, err := call(cancelled, []string{"a"}); !errors.Is(err, context.Canceled) {
			t.Errorf("%s with a cancelled context returned %v", name, err)
		}
	}
	errorSays(r.Score(ctx, "\xff", nil))(t, "the query is not valid UTF-8")
	errorSays(new(pretrained.Embedder).Embed(ctx, nil))(t, "not made by its constructor")
	errorSays(pretrained.NewEmbedder(ctx, nil, encoderFolder(t, "bert")))(t, "device")
	errorSays(pretrained.NewReranker(ctx, cpu, encoderFolder(t, "roberta-sequence")))(t, "has 3 outputs")
	errorSays(pretrained.NewTagger(ctx, cpu, encoderFolder(t, "bert-tokens"), pretrained.Aggregation("none")))(t, `"none" is none of`)

	dir := encoderFolder(t, "bert")
	families.Patch(t, dir, "added_tokens.json", `{"<new>": 58}`)
	errorSays(tensortest.Must(pretrained.NewEmbedder(ctx, cpu, dir)).Embed(ctx, []string{"a <new>"}))(t, `"<new>" has the id 58`)
}

// Each word of a long text must get the label that it has in the window of which it is nearest the middle.
func TestTaggerReadsLongTextsInWindows(t *testing.T) {
	dir := encoderFolder(t, "bert-tokens")
	families.Patch(t, dir, "config.json", `{"id2label": {"0": "B-0", "1": "B-1", "2": "B-2", "3": "B-3", "4": "B-4"}}`)
	tagger := tensortest.Must(pretrained.NewTagger(t.Context(), graph.CPU(), dir, pretrained.MaxLength(10)))
	tag := func(words []string) []pretrained.Entity {
		return tensortest.Must(tagger.Tag(t.Context(), []string{"sea", strings.Join(words, " ")}))[1]
	}
	all := strings.Fields("the coral reef is a stone of the sea and a fish is in the coral of é 礁 stone sea")
	for n := 7; n <= len(all); n++ {
		words, got := all[:n], tag(all[:n])
		if len(got) != n {
			t.Fatalf("%d words gave %d entities", n, len(got))
		}
		for start := 0; start == 0 || start+2 < n; start += 6 { // windows of 8, which overlap by 2
			for i, want := range tag(words[start:min(start+8, n)]) {
				e, cut := got[start+i], i == 0 && start > 0 || i == 7 && start+8 < n
				if !cut && (e.Label != want.Label || max(e.Score-want.Score, want.Score-e.Score) > 1e-5 || strings.Join(words, " ")[e.Start:e.End] != want.Text) {
					t.Errorf("word %d of %d is %v, want %v", start+i, n, e, want)
				}
			}
		}
	}
}

func TestEmbedderOverADecoder(t *testing.T) {
	dir, texts := families.Folder(t, "generator"), []string{"the coral reef is alive", "", "a fish"}
	m := tensortest.Must(pretrained.Load(t.Context(), dir, models.Bare))
	e := tensortest.Must(pretrained.NewEmbedder(t.Context(), graph.CPU(), dir))
	for i, got := range tensortest.Must(e.Embed(t.Context(), texts)) {
		want := make([]float32, m.Sizes().Hidden)
		if len(tensortest.Must(m.Tokenizer.Encode(texts[i])).IDs) > 0 {
			hidden := outputOf(t, m, texts[i])
			for j, v := range hidden[len(hidden)-len(want):] {
				want[j] = float32(v)
			}
		}
		families.Near(t, fmt.Sprintf("the vector of %q", texts[i]), got, want, 1e-5)
	}
	families.Patch(t, dir, "modules.json", moduleList(":Transformer", "1_Pooling:Pooling", "2:Normalize"))
	families.Patch(t, dir, "1_Pooling/config.json", `{"pooling_mode": ["lasttoken", "mean", "max", "weightedmean"]}`)
	families.Patch(t, dir, "tokenizer.json", `{"post_processor": null}`)
	size := 4 * m.Sizes().Hidden
	families.Near(t, "the vector of no tokens", vectorsOf(t, dir)[:size], make([]float32, size), 0)
}
