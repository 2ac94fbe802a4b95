package pretrained_test

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func encoderFolder(t *testing.T, name string) string { return families.Folder(t, name, "wordpiece") }

func outputOf(t *testing.T, m *pretrained.Model, text string, opts ...graph.Option) []float64 {
	t.Helper()
	ids, lengths, types, err := m.Tokenize([]string{text}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return tensortest.Values(tensortest.Must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{m.Forward(models.Input{IDs: in[0], Lengths: in[1], TypeIDs: in[2]})}
	}, opts...).Call(ids, lengths, types))[0])
}

// errorSays takes the results of a call, and returns a check that its error has some words.
func errorSays[T any](_ T, err error) func(t *testing.T, words string) {
	return func(t *testing.T, words string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("the error is %v, want one with %q", err, words)
		}
	}
}

func TestEncoderConfigsAreChecked(t *testing.T) {
	for _, c := range [][3]string{
		{"bert", `{"model_type": "albert"}`, `model_type "albert" is not supported`},
		{"bert", `{"model_type": null}`, "no model_type"},
		{"bert", `{"num_attention_heads": 0}`, "num_attention_heads is 0"},
		{"bert", `{"num_attention_heads": 5}`, "does not divide hidden_size"},
		{"bert", `{"hidden_size": -12}`, "hidden_size is -12"},
		{"bert", `{"hidden_size": "12"}`, "hidden_size is a JSON string"},
		{"bert", `{"num_hidden_layers": 1000000000}`, "num_hidden_layers"},
		{"bert", `{"num_hidden_layers": 1}`, "unexpected in the file: encoder.layer.1"},
		{"bert", `{"vocab_size": 16000000, "hidden_size": 12000}`, "not those that config.json describes"},
		{"bert", `{"hidden_act": "mish"}`, "hidden_act = mish"},
		{"bert", `{"position_embedding_type": "relative_key"}`, "position_embedding_type = relative_key"},
		{"bert", `{"is_decoder": true}`, "is_decoder"},
		{"bert", `{"pruned_heads": {"0": [1]}}`, "pruned_heads"},
		{"bert", `{"quantization_config": {"quant_method": "gptq"}}`, "gptq"},
		{"bert", `{"hidden_dropout_prob": 2}`, "hidden_dropout_prob is 2"},
		{"bert", `{"pad_token_id": 1000}`, "pad_token_id is 1000"},
		{"bert", `[]`, "config.json"},
		{"camembert", `{"pad_token_id": null}`, "pad_token_id is null"},
		{"camembert", `{"pad_token_id": 25}`, "pad_token_id is 25"},
		{"mpnet", `{"relative_attention_num_buckets": 8}`, "relative_attention_num_buckets = 8"},
		{"distilbert-masked", `{"n_heads": 0}`, "n_heads is 0"},
	} {
		dir := encoderFolder(t, c[0])
		families.Patch(t, dir, "config.json", c[1])
		errorSays(pretrained.Load(t.Context(), dir, models.Bare))(t, c[2])
	}
}

func TestLoadRefusesMisuse(t *testing.T) {
	ctx, bare, sequence := t.Context(), encoderFolder(t, "bert"), encoderFolder(t, "bert-sequence")
	errorSays(pretrained.Load(ctx, bare, models.SequenceClassification))(t, "no head for SequenceClassification: it lacks classifier.")
	errorSays(pretrained.Load(ctx, sequence, models.TokenClassification))(t, "is a BertForSequenceClassification")
	errorSays(pretrained.Load(ctx, bare, models.CausalLM))(t, `no head "CausalLM"`)
	errorSays(pretrained.Load(ctx, bare, models.Bare, pretrained.NewHead("a")))(t, "NewHead is for classifiers")
	errorSays(pretrained.Load(ctx, bare, models.TokenClassification, pretrained.NewHead("a", "a")))(t, "two labels are the same")
	errorSays(pretrained.Load(ctx, bare, models.Bare, pretrained.BatchBytes(1)))(t, "BatchBytes does not apply")
	errorSays(pretrained.Load(ctx, bare, models.Bare, pretrained.MaxLength(27)))(t, "has 26 positions")
	errorSays(pretrained.Load(ctx, bare, models.Bare, pretrained.DataType(storage.Int32)))(t, "not a float")
	errorSays(0, new(pretrained.Model).Save(ctx, t.TempDir()))(t, "not made by Load")
	families.Patch(t, sequence, "config.json", `{"id2label": {"1": "one"}}`)
	errorSays(pretrained.Load(ctx, sequence, models.SequenceClassification))(t, "none for 0")
}

// The first checkpoints of BERT have the heads of pretraining, tied copies, and older names.
func TestLoadPretrainingCheckpoint(t *testing.T) {
	dir := encoderFolder(t, "bert-masked")
	heads := []models.Head{models.Bare, models.MaskedLM}
	var want [][]float64
	for _, head := range heads {
		want = append(want, outputOf(t, tensortest.Must(pretrained.Load(t.Context(), dir, head)), "the reef"))
	}
	path := filepath.Join(dir, "model.safetensors")
	tensors, _, _ := safetensors.Load(path)
	old := map[string]*storage.Tensor{
		"cls.predictions.decoder.weight": tensors["bert.embeddings.word_embeddings.weight"],
		"cls.seq_relationship.weight":    tensortest.Must(storage.New(storage.Float32, 2, 12)),
		"bert.pooler.dense.weight":       tensortest.Must(storage.New(storage.Float32, 12, 12)),
		"bert.pooler.dense.bias":         tensortest.Must(storage.New(storage.Float32, 12)),
	}
	for name, tensor := range tensors {
		old[strings.NewReplacer("LayerNorm.weight", "LayerNorm.gamma", "LayerNorm.bias", "LayerNorm.beta").Replace(name)] = tensor
	}
	if err := safetensors.Save(path, old, nil); err != nil {
		t.Fatal(err)
	}
	for i, head := range heads {
		families.Near(t, string(head), outputOf(t, tensortest.Must(pretrained.Load(t.Context(), dir, head)), "the reef"), want[i], 0)
	}
	tensortest.Must(pretrained.Load(t.Context(), dir, models.SequenceClassification, pretrained.NewHead("no", "yes")))
}

func TestDecoderClassifiesBeforeItsPadding(t *testing.T) {
	dir := encoderFolder(t, "gpt2-classifier")
	logits := func(padding string, ids ...int) []float64 {
		families.Patch(t, dir, "config.json", `{"pad_token_id": `+padding+`}`)
		m := tensortest.Must(pretrained.Load(t.Context(), dir, models.SequenceClassification))
		return tensortest.Values(logitsOf(m, map[string]*storage.Tensor{"ids": tensortest.Must(storage.FromInts(ids, 1, len(ids)))}))
	}
	want := logits("null", 5, 3, 7)
	families.Near(t, "the logits", logits("3", 5, 3, 7, 3, 3), want, 1e-5)
	families.Near(t, "the logits of padding alone", logits("3", 3, 3), logits("null", 3), 1e-5)
	if slices.Equal(logits("null", 5, 3, 7, 0), want) {
		t.Error("without a pad_token_id, a token was taken for padding")
	}
}

func TestDynamicRopeIsPlainWithinThePositions(t *testing.T) {
	dir := families.Folder(t, "generator")
	want := outputOf(t, tensortest.Must(pretrained.Load(t.Context(), dir, models.CausalLM)), "coral reef")
	families.Patch(t, dir, "config.json", `{"rope_scaling": {"type": "dynamic", "factor": 4}}`)
	m := tensortest.Must(pretrained.Load(t.Context(), dir, models.CausalLM))
	if families.Near(t, "the logits", outputOf(t, m, "coral reef"), want, 0); m.Sizes().Positions != 1024 {
		t.Errorf("it has %d positions", m.Sizes().Positions)
	}
}

func TestTiedHeadThatTheFileHasToo(t *testing.T) {
	for name, embedding := range map[string]string{"gpt2": "transformer.wte.weight", "llama": "model.embed_tokens.weight"} {
		dir := encoderFolder(t, name)
		path := filepath.Join(dir, "model.safetensors")
		tensors, _, _ := safetensors.Load(path)
		with := func(head *storage.Tensor) *pretrained.Model {
			tensors["lm_head.weight"] = head
			succeeds(t, safetensors.Save(path, tensors, nil))
			return tensortest.Must(pretrained.Load(t.Context(), dir, models.CausalLM))
		}
		tied, own := with(tensors[embedding]), with(tensortest.Must(storage.New(storage.Float32, tensors[embedding].Shape()...)))
		if len(nn.Params(own)) != len(nn.Params(tied))+1 {
			t.Errorf("%s has %d parameters with a copy, and %d with another head", name, len(nn.Params(tied)), len(nn.Params(own)))
		}
		succeeds(t, own.Save(t.Context(), dir))
		got := outputOf(t, tensortest.Must(pretrained.Load(t.Context(), dir, models.CausalLM)), "the reef")
		families.Near(t, name+" with a head of zeros", got, make([]float64, len(got)), 0)
	}
}

func TestNewHeadKeepsTheRestAndSaves(t *testing.T) {
	for _, name := range []string{"bert", "bert-tokens", "distilbert-sequence", "roberta-sequence", "xlm-roberta-tokens", "mpnet-masked"} {
		for _, head := range []models.Head{models.SequenceClassification, models.TokenClassification} {
			dir, labels := encoderFolder(t, name), []string{"x", "y", "z"}
			families.Patch(t, dir, "config.json", `{"someone's key": 12345678901234567890}`)
			m := tensortest.Must(pretrained.Load(t.Context(), dir, head, pretrained.NewHead(labels...)))
			file, _, _ := safetensors.Load(filepath.Join(dir, "model.safetensors"))
			params := nn.Params(m)
			for i, p := range params {
				stored := file[p.Name]
				if name == "bert" {
					stored = file[strings.TrimPrefix(p.Name, "bert.")]
				}
				isNew := i >= len(params)-2
				if stored != nil && slices.Equal(tensortest.Values(stored), tensortest.Values(tensortest.Must(p.Variable.Value()))) == isNew {
					t.Errorf("%s with %s: %s should be new: %v", name, head, p.Name, isNew)
				}
			}
			want, saved := outputOf(t, m, "the reef"), filepath.Join(t.TempDir(), "a", "b")
			if slices.Equal(want, outputOf(t, m, "the reef", graph.Training())) {
				t.Errorf("%s with %s has no dropout in training", name, head)
			}
			if err := m.Save(t.Context(), saved); err != nil {
				t.Fatal(err)
			}
			again := tensortest.Must(pretrained.Load(t.Context(), saved, head))
			families.Near(t, name, outputOf(t, again, "the reef"), want, 0)
			config := string(tensortest.Must(os.ReadFile(filepath.Join(saved, "config.json"))))
			if !slices.Equal(again.Labels, labels) || !strings.Contains(config, "12345678901234567890") || !strings.Contains(config, "For"+string(head)) {
				t.Errorf("%s with %s has the labels %q, and the config %s", name, head, again.Labels, config)
			}
		}
	}
}

func TestSaveOverAFolder(t *testing.T) {
	dir := encoderFolder(t, "bert-sequence")
	families.Patch(t, dir, "notes.json", `"mine"`)
	families.Patch(t, dir, "tokenizer.json", `"of the model that was here"`)
	contents := func() map[string]string {
		files := map[string]string{}
		for _, entry := range tensortest.Must(os.ReadDir(dir)) {
			files[entry.Name()] = string(tensortest.Must(os.ReadFile(filepath.Join(dir, entry.Name()))))
		}
		return files
	}
	before, m := contents(), tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, "mpnet"), models.Bare))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := m.Save(cancelled, dir); !errors.Is(err, context.Canceled) || !maps.Equal(contents(), before) {
		t.Errorf("a cancelled Save returned %v, or changed the folder", err)
	}
	for range 2 { // the second time, onto its own source
		if err := m.Save(t.Context(), dir); err != nil || contents()["notes.json"] != `"mine"` {
			t.Fatalf("Save returned %v, or lost a file", err)
		}
		again := tensortest.Must(pretrained.Load(t.Context(), dir, models.Bare))
		families.Near(t, "the output", outputOf(t, again, "a fish"), outputOf(t, m, "a fish"), 0)
		m = again
	}
	tensortest.Must(0, os.RemoveAll(dir))
	errorSays(0, m.Save(t.Context(), t.TempDir()))(t, "came from are gone")
}

func TestTokenize(t *testing.T) {
	m := tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, "bert"), models.Bare, pretrained.MaxLength(6)))
	ids, lengths, types, err := m.Tokenize([]string{"the", "reef reef reef"}, []string{"a", "sea"})
	if err != nil {
		t.Fatal(err)
	}
	families.Near(t, "the ids", tensortest.Values(ids), []float64{2, 5, 3, 23, 3, 0, 2, 7, 7, 3, 11, 3}, 0)
	families.Near(t, "the lengths", tensortest.Values(lengths), []float64{5, 6}, 0)
	families.Near(t, "the types", tensortest.Values(types), []float64{0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1}, 0)
	_, _, _, err = m.Tokenize([]string{"a"}, []string{})
	errorSays(0, err)(t, "1 texts, but 0 pairs")
}
