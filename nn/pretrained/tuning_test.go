package pretrained_test

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"image"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func succeeds(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// logitsOf runs a model on the ids or the pixels of a file of expectations.
func logitsOf(m *pretrained.Model, in map[string]*storage.Tensor) *storage.Tensor {
	return tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, x []*graph.Node) []*graph.Node {
		return []*graph.Node{m.Forward(models.Input{IDs: x[0], Pixels: x[0]})}
	}, cmp.Or(in["ids"], in["pixels"])))[0]
}

func TestAdaptersOfPEFT(t *testing.T) {
	for name, head := range map[string]models.Head{
		"gpt2": models.CausalLM, "llama": models.CausalLM, "bert": models.SequenceClassification, "vit": models.ImageClassification,
	} {
		adapter, saved := filepath.Join("testdata/adapters", name), t.TempDir()
		want, _, err := safetensors.Load(filepath.Join(adapter, "expected.safetensors"))
		succeeds(t, err)
		load := func(what, dir string, opts ...pretrained.Option) *pretrained.Model {
			m := tensortest.Must(pretrained.Load(t.Context(), dir, head, opts...))
			families.Near(t, name+" "+what, tensortest.Values(logitsOf(m, want)), tensortest.Values(want["logits"]), 5e-5)
			return m
		}
		m := load("with the option", families.Folder(t, name, "wordpiece"), pretrained.Adapter(adapter))
		succeeds(t, m.Save(t.Context(), saved))
		load("as an adapter's folder", saved)
		if name == "vit" { // whose modules have other names in an adapter
			plain := tensortest.Must(pretrained.Load(t.Context(), families.Folder(t, name), head, pretrained.NewHead(m.Labels...)))
			succeeds(t, lora.Load(saved, plain))
			tensortest.Equal(t, "after lora.Load", logitsOf(plain, want), logitsOf(m, want))
		}
		succeeds(t, lora.Merge(m))
		succeeds(t, m.Save(t.Context(), saved))
		if lora.Attached(load("merged", saved)) {
			t.Errorf("%s: the folder is still an adapter", name)
		}
	}
}

func TestAdapterReplacesAHeadOfAnySize(t *testing.T) {
	base := encoderFolder(t, "bert")
	families.Patch(t, base, "config.json", `{"id2label": null, "num_labels": 2000000000}`)
	m := tensortest.Must(pretrained.Load(t.Context(), base, models.SequenceClassification, pretrained.Adapter("testdata/adapters/bert")))
	if len(m.Labels) != 3 {
		t.Errorf("the labels are %q", m.Labels)
	}
}

func TestBodyOfALoadedModel(t *testing.T) {
	m := tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, "bert"), models.SequenceClassification, pretrained.NewHead("a", "b")))
	nn.SetFrozen(models.Body(m), true)
	if left := nn.Params(m); len(left) == 0 || left[len(left)-1].Name != "classifier.bias" || strings.Contains(fmt.Sprint(left), "encoder") {
		t.Errorf("freezing the body leaves %v", left)
	}
}

func TestSaveKeepsRenamedLabels(t *testing.T) {
	m := tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, "bert"), models.SequenceClassification, pretrained.NewHead("a", "b")))
	m.Labels[0] = "renamed"
	dir := t.TempDir()
	succeeds(t, m.Save(t.Context(), dir))
	if got := tensortest.Must(pretrained.Load(t.Context(), dir, models.SequenceClassification)).Labels; !slices.Equal(got, m.Labels) {
		t.Errorf("the saved labels are %q", got)
	}
	m.Labels = append(m.Labels, "c")
	errorSays(dir, m.Save(t.Context(), dir))(t, "2 outputs, but 3 Labels")
}

func TestExamplesRefuseAnIndexOutOfRange(t *testing.T) {
	m := tensortest.Must(pretrained.Load(t.Context(), encoderFolder(t, "bert"), models.SequenceClassification, pretrained.NewHead("a", "b")))
	source := tensortest.Must(m.Examples(t.Context(), []pretrained.Example{{Text: "a reef", Label: "a"}}))
	errorSays(source.Batch(nil, []int{1}))(t, "index 1 is out of range")
}

func TestAdapterOnTheHub(t *testing.T) {
	folders := map[string]string{"/tiny/bert": families.Folder(t, "bert", "wordpiece"), "/tiny/adapter": "testdata/adapters/bert", "/tiny/orphan": "testdata/adapters/vit"}
	folders["/tiny/local"] = t.TempDir()
	succeeds(t, os.WriteFile(filepath.Join(folders["/tiny/local"], "adapter_config.json"), []byte(`{"base_model_name_or_path": "."}`), 0o600))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		repo, file, _ := strings.Cut(r.URL.Path, "/resolve/")
		revision, file, _ := strings.Cut(file, "/")
		if folders[repo] == "" || revision == "v2" && repo != "/tiny/adapter" {
			w.Header().Set("X-Error-Code", "RepoNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		content, err := os.ReadFile(filepath.Join(folders[repo], file))
		if err != nil {
			w.Header().Set("X-Error-Code", "EntryNotFound")
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	defer server.Close()
	for key, value := range map[string]string{"HF_ENDPOINT": server.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""} {
		t.Setenv(key, value)
	}
	classify := func(model string, opts ...pretrained.Option) []pretrained.Label {
		c := tensortest.Must(pretrained.NewTextClassifier(t.Context(), graph.CPU(), model, opts...))
		return tensortest.Must(c.Classify(t.Context(), []string{"coral"}))[0]
	}
	want := classify(folders["/tiny/bert"], pretrained.Adapter(folders["/tiny/adapter"]))
	for _, got := range [][]pretrained.Label{classify("tiny/adapter", pretrained.Revision("v2")), classify("tiny/bert", pretrained.Adapter("tiny/adapter"))} {
		if len(got) != 3 || !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	pinned := tensortest.Must(pretrained.Load(t.Context(), "tiny/bert", models.SequenceClassification, pretrained.Adapter("tiny/adapter"), pretrained.Hub(hub.Revision("v3"))))
	saved := t.TempDir()
	succeeds(t, pinned.Save(t.Context(), saved))
	if config := tensortest.Must(os.ReadFile(filepath.Join(saved, "adapter_config.json"))); !bytes.Contains(config, []byte(`"v3"`)) {
		t.Errorf("the adapter lacks its base's revision: %s", config)
	}
	errorSays(pretrained.NewTextClassifier(t.Context(), graph.CPU(), "tiny/local"))(t, "the local folder")
	errorSays(pretrained.NewImageClassifier(t.Context(), graph.CPU(), "tiny/orphan"))(t, "whose base model cannot be had")
	errorSays(pretrained.NewEmbedder(t.Context(), graph.CPU(), "tiny/bert", pretrained.Adapter("tiny/orphan")))(t, "for another model")
	errorSays(pretrained.NewEmbedder(t.Context(), graph.CPU(), "tiny/bert", pretrained.Adapter("tiny/bert")))(t, "adapter_config.json")
}

// TestTunedModelsSave also has transformers and PEFT load them, if REEF_TEST_PEFT names a Python with those.
func TestTunedModelsSave(t *testing.T) {
	root, texts := t.TempDir(), []pretrained.Example{{Text: "the a", Label: "x"}, {Text: "reef of stone", Label: "y"}}
	prose := []pretrained.Example{{Text: "the coral"}, {Prompt: "a", Text: " sea of fish"}}
	images := []pretrained.Example{{Image: families.Picture(9, 9), Label: "x"}, {Image: families.Picture(30, 20), Label: "y"}}
	for _, c := range []struct {
		fixture  string
		head     models.Head
		examples []pretrained.Example
		lora     lora.Config
	}{
		{"bert", models.SequenceClassification, texts, lora.Config{RSLoRA: true}},
		{"roberta-sequence", models.SequenceClassification, texts, lora.Config{Targets: []string{"dense"}}},
		{"distilbert-sequence", models.SequenceClassification, texts, lora.Config{Pattern: `.*_lin`}},
		{"gpt2", models.CausalLM, prose, lora.Config{Dropout: 0.1}},
		{"llama", models.CausalLM, prose, lora.Config{Targets: []string{"v_proj"}, Keep: []string{"lm_head", "norm"}}},
		{"dinov2", models.ImageClassification, images, lora.Config{}},
		{"vit", models.ImageClassification, images, lora.Config{Targets: []string{"query", "value", "dense"}}},
	} {
		base, dir := families.Folder(t, c.fixture, "wordpiece"), filepath.Join(root, string(c.head)+"-"+c.fixture)
		succeeds(t, os.WriteFile(filepath.Join(base, "preprocessor_config.json"), []byte(`{"size": 12, "crop_size": 12}`), 0o600))
		var opts []pretrained.Option
		if c.head != models.CausalLM {
			opts = append(opts, pretrained.NewHead("x", "y"))
		}
		m := tensortest.Must(pretrained.Load(t.Context(), base, c.head, opts...))
		in := map[string]*storage.Tensor{"ids": tensortest.Must(storage.FromInts([]int{2, 7, 9, 3}, 1, 4))}
		if m.Tokenizer == nil {
			in = map[string]*storage.Tensor{"pixels": tensortest.Must(m.Preprocess([]image.Image{images[0].Image}))}
		}
		before := tensortest.Values(logitsOf(m, in))
		succeeds(t, lora.Attach(rand.New(rand.NewPCG(1, 2)), m, c.lora))
		families.Tune(t, graph.CPU(), m, c.examples, 3)
		if in["logits"] = logitsOf(m, in); slices.Equal(before, tensortest.Values(in["logits"])) {
			t.Errorf("%s has learnt nothing", c.fixture)
		}
		succeeds(t, m.Save(t.Context(), filepath.Join(dir, "adapter")))
		succeeds(t, lora.Merge(m))
		succeeds(t, m.Save(t.Context(), filepath.Join(dir, "merged")))
		succeeds(t, safetensors.Save(filepath.Join(dir, "expected.safetensors"), in, nil))
		for _, name := range []string{"adapter", "merged"} {
			loaded := tensortest.Must(pretrained.Load(t.Context(), filepath.Join(dir, name), c.head))
			families.Near(t, c.fixture+" "+name, tensortest.Values(logitsOf(loaded, in)), tensortest.Values(in["logits"]), 5e-5)
			if !slices.Equal(loaded.Labels, m.Labels) {
				t.Errorf("%s %s has the labels %q", c.fixture, name, loaded.Labels)
			}
		}
	}
	if python := os.Getenv("REEF_TEST_PEFT"); python != "" {
		out, err := exec.CommandContext(t.Context(), python, "testdata/tuning.py", "--check", root).CombinedOutput()
		if err != nil || strings.Count(string(out), "agrees:") != 7 {
			t.Errorf("%v\n%s", err, out)
		}
	}
}

func TestExamplesOfALanguageModel(t *testing.T) {
	m := tensortest.Must(pretrained.Load(t.Context(), families.Folder(t, "generator"), models.CausalLM, pretrained.MaxLength(12)))
	examples := []pretrained.Example{
		{Prompt: "ab", Text: "cd"}, {Messages: []pretrained.Message{{Role: "user", Content: "a"}}, Text: "b"},
		{Text: "<|end|>"}, {Prompt: "a", Text: "bcdefghijklmnopq"},
	}
	batch := tensortest.Must(tensortest.Must(m.Examples(t.Context(), examples)).Batch(nil, []int{0, 1, 2, 3}))
	ids, lengths, targets := tensortest.Values(batch[0]), tensortest.Values(batch[1]), tensortest.Values(batch[3])
	logits, sum, count := tensortest.Values(logitsOf(m, map[string]*storage.Tensor{"ids": batch[0]})), 0.0, 0.0
	for i, want := range []string{
		"a b:c c:d d:<|end|>", "<|user|> a <|end|> Ċ <|assistant|>:b b:<|end|>",
		"<:| |:e e:n n:d d:| |:> >:<|end|>", "a:b b:c c:d d:e e:f f:g g:h h:i i:j j:k k:l",
	} {
		var got []string
		for at := 12 * i; at < 12*i+int(lengths[i]); at++ {
			token, _ := m.Tokenizer.Token(int(ids[at]))
			if next := int(targets[at]); next >= 0 {
				name, _ := m.Tokenizer.Token(next)
				row, total := logits[at*m.Sizes().Vocabulary:][:m.Sizes().Vocabulary], 0.0
				for _, logit := range row {
					total += math.Exp(logit)
				}
				token, sum, count = token+":"+name, sum+math.Log(total)-row[next], count+1
			}
			got = append(got, token)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("example %d is %q, want %q", i, strings.Join(got, " "), want)
		}
	}
	scores := tensortest.Must(train.Evaluate(t.Context(), graph.CPU(), m.Objective, tensortest.Must(m.Examples(t.Context(), examples)), 4))
	families.Near(t, "the loss", []float64{scores["loss"]}, []float64{sum / count}, 1e-5)

	for want, e := range map[string]pretrained.Example{
		"no token to learn": {Prompt: "abcdefghijklmnop", Text: "q"}, "its Label does not apply": {Text: "a", Label: "x"}, "UTF-8": {Text: "\xff"},
		"both": {Prompt: "a", Messages: examples[1].Messages},
	} {
		errorSays(m.Examples(t.Context(), []pretrained.Example{e}))(t, want)
	}
}

func TestExamplesOfAClassifier(t *testing.T) {
	load := func(head models.Head, labels ...string) *pretrained.Model {
		return tensortest.Must(pretrained.Load(t.Context(), families.Folder(t, "bert", "wordpiece"), head, pretrained.NewHead(labels...)))
	}
	m := load(models.SequenceClassification, "x", "y")
	errorSays(m.Examples(t.Context(), nil))(t, "no examples")
	errorSays(m.Examples(t.Context(), []pretrained.Example{{Label: "x"}, {Label: "z"}}))(t, `example 1: the label "z"`)
	errorSays(m.Examples(t.Context(), []pretrained.Example{{Prompt: "a", Label: "x"}}))(t, "its Prompt")
	errorSays(load(models.TokenClassification, "x", "y").Examples(t.Context(), []pretrained.Example{{}}))(t, "of your own")

	// A new head alone learns the scores of pairs, and resumes to the same bits.
	pairs := []pretrained.Example{{Text: "reef", Pair: "coral", Value: 1}, {Text: "reef", Pair: strings.Repeat("stone ", 40), Value: -1}}
	run := func(epochs int, checkpoint string) (*pretrained.Model, train.History) {
		m := load(models.SequenceClassification, "score")
		nn.SetFrozen(models.Body(m.Model), true)
		return m, tensortest.Must(train.Loop{
			Device: graph.CPU(), Model: m, Optimizer: optim.NewAdam(nn.Params(m), 0.01), Objective: m.Objective, Epochs: epochs, Checkpoint: checkpoint,
			Data: tensortest.Must(data.NewLoader(tensortest.Must(m.Examples(t.Context(), pairs)), 2)), Progress: io.Discard,
		}.Run(t.Context()))
	}
	path := filepath.Join(t.TempDir(), "run")
	run(2, path)
	_, resumed := run(4, path)
	m, whole := run(60, "")
	if resumed.Epochs[3].Train["loss"] != whole.Epochs[3].Train["loss"] {
		t.Errorf("resumed %v, unbroken %v", resumed.Epochs, whole.Epochs[:4])
	}
	scores := tensortest.Must(train.Evaluate(t.Context(), graph.CPU(), m.Objective, tensortest.Must(m.Examples(t.Context(), pairs)), 2))
	if scores["loss"] > whole.Epochs[0].Train["loss"]/4 {
		t.Errorf("the loss goes from %v to %v", whole.Epochs[0].Train, scores)
	}
}

func TestRealFineTuneFollowsPyTorch(t *testing.T) {
	needsRealModel(t, true)
	const name, reference = "sentence-transformers/all-MiniLM-L6-v2", "testdata/tuning-real.safetensors"
	var examples []pretrained.Example
	for line := range strings.Lines(string(tensortest.Must(os.ReadFile("../../examples/finetune/messages.tsv")))) {
		label, text, _ := strings.Cut(strings.TrimSpace(line), "\t")
		examples = append(examples, pretrained.Example{Text: text, Label: label})
	}
	// A copy of the model, whose config has no dropout.
	dir := t.TempDir()
	succeeds(t, tensortest.Must(pretrained.Load(t.Context(), name, models.SequenceClassification, pretrained.NewHead("account", "billing", "delivery"))).Save(t.Context(), dir))
	var config map[string]any
	succeeds(t, json.Unmarshal(tensortest.Must(os.ReadFile(filepath.Join(dir, "config.json"))), &config))
	config["hidden_dropout_prob"], config["attention_probs_dropout_prob"] = 0, 0
	succeeds(t, os.WriteFile(filepath.Join(dir, "config.json"), tensortest.Must(json.Marshal(config)), 0o600))
	m := tensortest.Must(pretrained.Load(t.Context(), dir, models.SequenceClassification))
	succeeds(t, nn.Load(reference, m, nn.Partial(nil))) // PyTorch's new head

	var losses []float64
	tensortest.Must(train.Loop{
		Device: graph.CPU(), Model: m, Optimizer: optim.NewAdamW(nn.Params(m), 1e-4), Epochs: 4, Progress: io.Discard,
		Data: tensortest.Must(data.NewLoader(tensortest.Must(m.Examples(t.Context(), examples)), 8)),
		Objective: func(g *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": ops.Tap(m.Objective(g, batch)["loss"], func(loss *storage.Tensor) { losses = append(losses, tensortest.Values(loss)...) })}
		},
	}.Run(t.Context()))
	want, _, err := safetensors.Load(reference)
	succeeds(t, err)
	t.Logf("\nReef    %.6f\nPyTorch %.6f", losses, tensortest.Values(want["losses"]))
	families.Near(t, "the losses", losses, tensortest.Values(want["losses"]), 1e-4)
}
