package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/atomicfile"
	"github.com/reef-ml/reef/nn/internal/statefile"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

const (
	adapterConfig  = "adapter_config.json"
	adapterWeights = "adapter_model.safetensors"
	adapterLabels  = "adapter_labels.json" // PEFT has no place for the names of a new head's outputs
)

var adapterFiles = []string{adapterConfig, adapterWeights, "adapter_model.bin", adapterLabels}

// Adapter applies a LoRA adapter in PEFT's format, which is a name on the hub or a folder. An adapter that names its
// base model can instead be given as the model. [Load] leaves it attached, as lora.Load does. A task merges it, unless
// the weights are quantised or of a half type, which would round it away.
func Adapter(name string) Option {
	return Option{"Adapter", func(s *settings) error {
		if s.adapterName = name; name == "" {
			return errors.New("the name is empty")
		}
		return nil
	}}
}

// findAdapter opens the adapter of the option. Without one, if the model is an adapter, its base becomes the model.
func (s *source) findAdapter(ctx context.Context) error {
	var c struct {
		Base     string `json:"base_model_name_or_path"`
		Revision string `json:"revision"`
	}
	at := func(name, revision string) (*hub.Repo, error) {
		return hub.Open(name, append(slices.Clone(s.hub), hub.Revision(cmp.Or(revision, "main")))...)
	}
	if s.adapterName != "" {
		repo, err := at(s.adapterName, "")
		if s.adapter = (&source{repo: repo}); err == nil {
			err = s.adapter.readJSON(ctx, adapterConfig, &c)
		}
		return err
	}
	// Whatever keeps a model from being had is told best of this file.
	if _, err := s.file(ctx, "config.json"); optional(err) != nil {
		return err
	}
	if err := s.readJSON(ctx, adapterConfig, &c); err != nil {
		return optional(err)
	}
	if c.Base == "" {
		return fmt.Errorf("%s names no base model; load that with the option Adapter", adapterConfig)
	}
	if isFolder(c.Base) && !isFolder(s.repo.String()) {
		return fmt.Errorf("it is an adapter from the hub whose base model is the local folder %.200q; to use that, load it with the option Adapter", c.Base)
	}
	base, err := at(c.Base, c.Revision)
	if err == nil {
		_, err = base.File(ctx, "config.json")
	}
	if err != nil {
		return fmt.Errorf("it is an adapter, whose base model cannot be had: %w", err)
	}
	s.adapter, s.repo = &source{repo: s.repo}, base
	return nil
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// maxLabels is that of package models, which sees a head only after its labels have been made.
const maxLabels = 1 << 20

var adapterHead = regexp.MustCompile(`^base_model\.model\.(score|classifier(\.1|\.out_proj)?)\.weight$`)

// adoptHead asks for a new head if the adapter brings one that the base model has no room for.
func (s *source) adoptHead(ctx context.Context, c *config, head models.Head) error {
	if s.adapter == nil || s.newHead != nil || !classifies(head) {
		return nil
	}
	path, err := s.adapter.repo.First(ctx, adapterFiles[1:3]...)
	if err != nil {
		return err
	}
	file, err := statefile.Open(nil, path)
	if err != nil {
		return err
	}
	defer file.Close()
	names := file.Names()
	i := slices.IndexFunc(names, adapterHead.MatchString)
	if i < 0 {
		return nil
	}
	_, shape, err := file.Describe(names[i])
	if err != nil || len(shape) != 2 || min(shape[0], shape[1]) < 1 {
		return fmt.Errorf("the adapter's %s is not a matrix", names[i])
	}
	if shape[0] > maxLabels {
		return fmt.Errorf("the adapter's head has %d labels, which is above the limit of %d", shape[0], maxLabels)
	}
	var labels []string
	if err := optional(s.adapter.readJSON(ctx, adapterLabels, &labels)); err != nil {
		return err
	}
	hasHead := slices.ContainsFunc(c.Architectures, func(class string) bool { return strings.HasSuffix(class, string(head)) })
	if hasHead && cmp.Or(len(c.Labels), c.NumLabels) == shape[0] {
		if own, err := c.labels(); err == nil && (len(labels) == 0 || slices.Equal(labels, own)) {
			return nil
		}
	}
	if s.newHead = labels; len(labels) == 0 {
		s.newHead, _ = (&config{NumLabels: shape[0]}).labels()
	}
	return nil
}

func (m *Model) loadAdapter(ctx context.Context) error {
	s := m.source
	if s.adapter == nil {
		return nil
	}
	path, err := s.adapter.repo.First(ctx, adapterFiles[1:3]...)
	if err != nil {
		return err
	}
	if err := lora.Load(filepath.Dir(path), m); err != nil || s.tunable || s.dataType.Size() < 4 || m.isQuantized() {
		return err
	}
	return lora.Merge(m.Model)
}

var vitModules = strings.NewReplacer(
	"encoder.layer.", "layers.", "attention.query", "q_proj", "attention.key", "k_proj", "attention.value", "v_proj",
	"attention.output.dense", "attention.o_proj", "intermediate.dense", "mlp.fc1", "output.dense", "mlp.fc2")

// ModuleName returns the name that a part of the model has in an adapter, for package lora. It differs from the
// checkpoint's only for ViT, whose modules transformers 5 has renamed.
func (m *Model) ModuleName(part string) string {
	if m = orZero(m); m.config != nil && m.config.ModelType == "vit" {
		return vitModules.Replace(part)
	}
	return part
}

var peftTasks = map[models.Head]string{models.SequenceClassification: "SEQ_CLS", models.TokenClassification: "TOKEN_CLS", models.CausalLM: "CAUSAL_LM"}

func (m *Model) saveAdapter(ctx context.Context, dir string) (err error) {
	for i := 0; m.source.adapter != nil && i < len(companions); i++ {
		if err := optional(m.source.adapter.copy(ctx, companions[i], dir)); err != nil {
			return err
		}
	}
	base := lora.Base{Name: m.source.repo.String(), Task: peftTasks[m.head], FanInFanOut: m.config.ModelType == "gpt2"}
	if revision := m.source.repo.Revision(); revision != "main" {
		base.Revision = revision
	}
	if isFolder(base.Name) {
		if base.Name, err = filepath.Abs(base.Name); err != nil {
			return err
		}
	}
	if err := lora.Save(dir, m, base); err != nil || m.Labels == nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, adapterLabels), func(w io.Writer) error { return json.NewEncoder(w).Encode(m.Labels) })
}
