package pretrained

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/internal/atomicfile"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

// companions are the files that go with a model's config and weights.
var companions = []string{
	"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
	"vocab.txt", "vocab.json", "merges.txt", "sentencepiece.bpe.model", "tokenizer.model",
	"chat_template.jinja", "generation_config.json", "preprocessor_config.json",
}

// Save writes a folder that Reef and transformers both load: the weights, the config, and the files of the tokenizer
// or the preprocessor, which it takes from where the model came from. A bare model keeps those of sentence-transformers too.
// Of a model with a LoRA adapter it writes only that, for PEFT and Reef, with the name of the model that was loaded.
// After lora.Merge it writes the whole. Only Reef loads a quantised model.
//
// Nothing in dir changes until all is written. A model that was there is then replaced, and other files stay.
// A crash never leaves a mix of the two that loads.
func (m *Model) Save(ctx context.Context, dir string) (err error) {
	m = orZero(m)
	defer explain(&err, "Model.Save", dir)
	if ctx == nil {
		return errNilContext
	}
	if m.source == nil {
		return errNotLoaded
	}
	loaded, _ := m.config.labels() // Load has seen its error
	if classifies(m.head) && len(m.Labels) != len(loaded) {
		return fmt.Errorf("it has %d outputs, but %d Labels; for another number, load it with NewHead", len(loaded), len(m.Labels))
	}
	if lora.Attached(m.Model) {
		return atomicfile.Folder{Config: adapterConfig, Weights: adapterWeights, Stale: adapterFiles}.Write(dir, func(staged string) error { return m.saveAdapter(ctx, staged) })
	}
	if _, err := m.source.file(ctx, "config.json"); err != nil {
		return fmt.Errorf("the files that the model came from are gone, so only nn.Save can write its weights: %w", err)
	}
	c, opts, err := m.untied()
	if err != nil {
		return err
	}
	if classifies(m.head) && !slices.Equal(m.Labels, loaded) {
		c.nameLabels(m.Labels)
	}
	folder := atomicfile.Folder{Config: "config.json", Weights: "model.safetensors", Stale: slices.Concat(adapterFiles, []string{"modules.json"}, companions)}
	return folder.Write(dir, func(staged string) error {
		if m.head == models.Bare {
			if err := m.source.copyModules(ctx, staged); err != nil {
				return err
			}
		}
		for _, name := range companions {
			if err := m.source.copyFirst(ctx, staged, name); err != nil {
				return err
			}
		}
		if err := m.saveConfig(c, filepath.Join(staged, folder.Config)); err != nil {
			return err
		}
		if err := nn.Save(filepath.Join(staged, folder.Weights), m.Model, opts...); err != nil {
			return err
		}
		return ctx.Err()
	})
}

func (m *Model) saveConfig(c config, path string) error {
	class, err := models.Architecture(m.config.ModelType, m.head)
	if err != nil {
		return err
	}
	c.set("architectures", []string{class})
	if m.isQuantized() { // the file says how
		c.set("quantization_config", map[string]string{"quant_method": "reef"})
	}
	c.set("dtype", m.source.dataType.String())
	c.set("torch_dtype", m.source.dataType.String())
	return atomicfile.Write(path, func(w io.Writer) error {
		e := json.NewEncoder(w)
		e.SetIndent("", "  ")
		return e.Encode(c.all)
	})
}

// copyFirst copies the first of these files that the source has, if any.
func (s *source) copyFirst(ctx context.Context, dir string, names ...string) error {
	for _, name := range names {
		if err := s.copy(ctx, name, dir); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// copy puts one of the source's files into dir, under the same name.
func (s *source) copy(ctx context.Context, name, dir string) error {
	from, err := s.file(ctx, name)
	if err != nil {
		return err
	}
	f, err := os.Open(from)
	if err != nil {
		return err
	}
	defer f.Close()
	to := filepath.Join(dir, filepath.FromSlash(name))
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	return atomicfile.Write(to, func(w io.Writer) error { _, err := io.Copy(w, f); return err })
}
