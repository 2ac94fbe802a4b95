package pretrained_test

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"io"
	"math/rand/v2"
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
)

// A user loads a folder and gives the model some input.
type user func(t testing.TB, dir string) error

var someTexts = []string{"", "the coral reef"}

func embed(t testing.TB, dir string) error {
	e, err := pretrained.NewEmbedder(t.Context(), graph.CPU(), dir)
	if err == nil {
		_, err = e.Embed(t.Context(), someTexts)
	}
	return err
}

func classify(t testing.TB, dir string) error {
	c, err := pretrained.NewTextClassifier(t.Context(), graph.CPU(), dir)
	if err == nil {
		_, err = c.Classify(t.Context(), someTexts)
	}
	return err
}

func tag(t testing.TB, dir string) error {
	c, err := pretrained.NewTagger(t.Context(), graph.CPU(), dir)
	if err == nil {
		_, err = c.Tag(t.Context(), someTexts)
	}
	return err
}

func see(t testing.TB, dir string) error {
	c, err := pretrained.NewImageClassifier(t.Context(), graph.CPU(), dir)
	if err == nil {
		_, err = c.Classify(t.Context(), []image.Image{families.Picture(9, 20)})
	}
	return err
}

func chat(t testing.TB, dir string) error {
	g, err := pretrained.NewGenerator(t.Context(), graph.CPU(), dir)
	if err != nil {
		return err
	}
	return finalError(g.Chat(t.Context(), []pretrained.Message{{Role: "user", Content: "a"}}, pretrained.MaxTokens(2)))
}

func saveAs(head models.Head, opts ...pretrained.Option) user {
	return func(t testing.TB, dir string) error {
		m, err := pretrained.Load(t.Context(), dir, head, opts...)
		if err == nil {
			err = m.Save(t.Context(), filepath.Join(dir, "saved"))
		}
		return err
	}
}

// setting is a file of a working model.
type setting struct {
	dir, name string
	content   []byte
	use       user
}

// try uses the model with other contents in the file.
func (s setting) try(t testing.TB, content []byte) error {
	path := filepath.Join(s.dir, s.name)
	tensortest.Must(0, os.WriteFile(path, content, 0o600))
	defer func() { tensortest.Must(0, os.WriteFile(path, s.content, 0o600)) }()
	return s.use(t, s.dir)
}

func adapterFolder(t testing.TB) string {
	adapter := t.TempDir()
	tensortest.Must(0, os.CopyFS(adapter, os.DirFS("testdata/adapters/bert")))
	families.Patch(t, adapter, "adapter_config.json", fmt.Sprintf(`{"base_model_name_or_path": %q, "alpha_pattern": {"query": 2}}`, families.Folder(t, "bert", "wordpiece")))
	families.Patch(t, adapter, "adapter_labels.json", `["a", "b", "c"]`)
	return adapter
}

// allSettings has the config of each family, and each other kind of file that a task reads.
func allSettings(t testing.TB) (all []setting) {
	add := func(dir string, use user, names string) {
		for name := range strings.FieldsSeq(names) {
			all = append(all, setting{dir, name, tensortest.Must(os.ReadFile(filepath.Join(dir, name))), use})
		}
	}
	for _, c := range []struct {
		fixtures string
		use      user
	}{
		{"bert-sequence distilbert-sequence roberta-sequence mpnet-sequence gpt2-classifier", classify}, {"bert-tokens", tag},
		{"gpt2 llama mistral qwen2 qwen3", chat}, {"vit dinov2 resnet", see}, {"bert-masked distilbert-masked", saveAs(models.MaskedLM)},
		{"bert", saveAs(models.SequenceClassification, pretrained.NewHead("a", "b"), pretrained.Quantize(nn.Int4))},
	} {
		for fixture := range strings.FieldsSeq(c.fixtures) {
			dir := families.Folder(t, fixture, "wordpiece")
			families.Patch(t, dir, "preprocessor_config.json", `{"size": 12, "crop_size": 12}`)
			families.Patch(t, dir, "tokenizer_config.json", `{"chat_template": "{{ messages[0].content }}"}`)
			add(dir, c.use, "config.json")
		}
	}
	add(families.Folder(t, "images"), see, "preprocessor_config.json")
	add(sentenceFolder(t), embed, `modules.json 1_Pooling/config.json 2_Dense/config.json sentence_bert_config.json
		config_sentence_transformers.json vocab.txt tokenizer_config.json`)

	generator := families.Folder(t, "generator")
	families.Patch(t, generator, "generation_config.json", `{"do_sample": true, "temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1,
		"repetition_penalty": 1.1, "max_new_tokens": 9, "stop_strings": ["ab"], "num_beams": 1}`)
	add(generator, chat, "generation_config.json tokenizer.json tokenizer_config.json chat_template.jinja")

	add(adapterFolder(t), classify, "adapter_config.json adapter_labels.json adapter_model.safetensors")

	quantized := families.Folder(t, "generator")
	m := tensortest.Must(pretrained.Load(t.Context(), quantized, models.CausalLM, pretrained.Quantize(nn.Int8)))
	tensortest.Must(0, m.Save(t.Context(), quantized))
	tensortest.Must(0, os.Rename(filepath.Join(quantized, "model.safetensors"), filepath.Join(quantized, "shard")))
	families.Patch(t, quantized, "model.safetensors.index.json", `{"weight_map": {"model.norm.weight": "shard", "model.embed_tokens.weight": "shard"}}`)
	add(quantized, chat, "model.safetensors.index.json shard")
	return all
}

// FuzzFolder wants a result or an error, whatever a file of a model holds.
func FuzzFolder(f *testing.F) {
	all := allSettings(f)
	for i, s := range all {
		f.Add(uint(i), s.content)
	}
	f.Fuzz(func(t *testing.T, i uint, content []byte) {
		s := all[i%uint(len(all))]
		if err := s.try(t, content); err != nil && slices.Equal(content, s.content) {
			t.Errorf("%s as it was: %v", s.name, err)
		}
	})
}

func TestDamagedSettings(t *testing.T) {
	all, rng := allSettings(t), rand.New(rand.NewPCG(1, 2))
	for round := range tensortest.Rounds(3 * len(all)) {
		s := all[round%len(all)]
		content := s.content
		for range 1 + rng.IntN(3) {
			content = tensortest.Damaged(rng, content)
		}
		if size := tensortest.Allocated(func() { _ = s.try(t, content) }); size > 512<<20 {
			t.Errorf("%s took %d MiB with\n%s", s.name, size>>20, content)
		}
	}
}

// repeating is a file of torch.save whose matrices, of 65,536 columns, each repeat one element of their own.
func repeating(rows int, names ...string) string {
	pickle := "}("
	for i, name := range names {
		pickle += fmt.Sprintf("U%c%sctorch._utils\n_rebuild_tensor_v2\n((U\x07storagectorch\nByteStorage\nU\x010U\x03cpuK\x10tQK%c", len(name), name, i)
		pickle += "J" + string(binary.LittleEndian.AppendUint32(nil, uint32(rows))) + "J\x00\x00\x01\x00\x86K\x00K\x00\x86tR"
	}
	var file strings.Builder
	w := zip.NewWriter(&file)
	for name, text := range map[string]string{"m/data.pkl": pickle + "u.", "m/data/0": string(make([]byte, 16))} {
		tensortest.Must(io.WriteString(tensortest.Must(w.CreateHeader(&zip.FileHeader{Name: name})), text))
	}
	tensortest.Must(0, w.Close())
	return file.String()
}

func TestSmallFilesThatAskForMuch(t *testing.T) {
	for _, c := range []struct {
		fixtures, file, content string
		use                     user
		want                    string
	}{
		{"llama wordpiece", "model.safetensors", repeating(1<<20, "lm_head.weight", "model.embed_tokens.weight"), chat, "16 times and 64 MiB"},
		{"bert-sequence wordpiece", "config.json", `{"id2label": {}, "num_labels": 16000000}`, classify, "num_labels is 16000000"},
		{"vit", "preprocessor_config.json", `{"size": 2048}`, see, "65536 patches"},
	} {
		dir := families.Folder(t, strings.Fields(c.fixtures)...)
		families.Patch(t, dir, c.file, c.content)
		errorSays(0, c.use(t, dir))(t, c.want)
	}

	adapter := adapterFolder(t)
	families.Patch(t, adapter, "adapter_model.safetensors", repeating(1<<21, "base_model.model.classifier.weight"))
	errorSays(0, classify(t, adapter))(t, "2097152 labels")

	prompted := sentenceFolder(t)
	families.Patch(t, prompted, "config_sentence_transformers.json", fmt.Sprintf(`{"prompts": {"query": "%070000d"}}`, 0))
	errorSays(0, embed(t, prompted))(t, "limit of 64 KiB")
}

// As in Python, the last of two equal keys counts, and case matters. The model and its labels must agree on that.
func TestConfigKeysAreReadOneWay(t *testing.T) {
	for _, more := range []string{`"ID2LABEL": {"1": "b"}`, `"id2label": {"1": "b"}, "id2label": {"0": "a"}`,
		`"id2label": null, "num_labels": 1, "NUM_LABELS": 1000000000000`} {
		dir := encoderFolder(t, "bert-sequence")
		families.Patch(t, dir, "config.json", "{}")
		path := filepath.Join(dir, "config.json")
		succeeds(t, os.WriteFile(path, append(bytes.TrimSuffix(tensortest.Must(os.ReadFile(path)), []byte("}")), ","+more+"}"...), 0o600))
		if m, err := pretrained.Load(t.Context(), dir, models.SequenceClassification); err != nil || len(m.Labels) != 1 {
			t.Errorf("with %s: %v", more, err)
		}
	}
}
