package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
)

// modules is what a sentence-transformers folder puts around its model.
type modules struct {
	Prompts       map[string]string `json:"prompts"`
	DefaultPrompt string            `json:"default_prompt_name"`
	TruncateDim   int               `json:"truncate_dim"`

	lowerCase bool
	pooling   pooling
	layers    nn.Sequential // after pooling
	size      int           // of the vectors
}

func (m *modules) forward(hidden, skip, lengths *graph.Node) *graph.Node {
	return ops.Slice(m.layers.Forward(m.pooling.forward(hidden, skip, lengths)), 1, 0, m.size)
}

// module is an entry of modules.json.
type module struct {
	Path string `json:"path"`
	Type string `json:"type"`
}

// class returns the name of one of the library's own classes, whose packages differ between its versions.
func (m module) class() string {
	if !strings.HasPrefix(m.Type, "sentence_transformers.") {
		return ""
	}
	return strings.TrimPrefix(path.Ext(m.Type), ".")
}

const maxModules = 16

// moduleList returns nil for a plain transformers folder.
func (s *source) moduleList(ctx context.Context) (list []module, err error) {
	if err := s.readJSON(ctx, "modules.json", &list); err != nil {
		return nil, optional(err)
	}
	for i, m := range list {
		if !slices.Contains([][]string{{"Transformer"}, {"Pooling"}, {"Dense", "Normalize"}}[min(i, 2)], m.class()) {
			return nil, fmt.Errorf("modules.json: module %d, %.100q, is not supported; they must be a Transformer, a Pooling, "+
				"and then any of Dense and Normalize", i, m.Type)
		}
	}
	if len(list) < 2 || len(list) > maxModules {
		return nil, fmt.Errorf("modules.json lists %d modules, but needs a Transformer and a Pooling, and at most %d in all", len(list), maxModules)
	}
	return list, nil
}

func (s *source) loadModules(ctx context.Context) (*Model, *modules, error) {
	list, err := s.moduleList(ctx)
	if err != nil {
		return nil, nil, err
	}
	all, body, limit := &modules{pooling: pooling{true, []string{"mean"}}}, s, 0
	if list != nil {
		body = s.in(list[0].Path)
		var err1, err2 error
		limit, all.lowerCase, err1 = body.transformerSettings(ctx)
		all.pooling, err2 = s.in(list[1].Path).pooling(ctx)
		if err := cmp.Or(err1, err2, optional(s.readJSON(ctx, "config_sentence_transformers.json", all))); err != nil {
			return nil, nil, err
		}
	}
	m, err := body.load(ctx, models.Bare)
	if err != nil {
		return nil, nil, err
	}
	if limit > 0 && s.maxLength == 0 {
		m.maxLength = min(limit, m.Sizes().Positions)
	}
	if list == nil && len(m.config.Architectures) > 0 && strings.HasSuffix(m.config.Architectures[0], "ForCausalLM") {
		all.pooling.modes = []string{"lasttoken"}
	}
	all.size = len(all.pooling.modes) * m.Sizes().Hidden
	for _, entry := range list[min(2, len(list)):] {
		var layer nn.Layer = nn.LayerFunc(func(x *graph.Node) *graph.Node { return ops.Normalize(x, 2, 1) })
		if entry.class() == "Dense" {
			if layer, all.size, err = s.in(entry.Path).dense(ctx, all.size); err != nil {
				return nil, nil, err
			}
		}
		all.layers = append(all.layers, layer)
	}
	if all.TruncateDim > 0 {
		all.size = min(all.size, all.TruncateDim)
	}
	return m, all, nil
}

// transformerConfigs has the name of the first module's config, and those that early versions gave it.
var transformerConfigs = []string{
	"sentence_bert_config.json", "sentence_roberta_config.json", "sentence_distilbert_config.json",
	"sentence_camembert_config.json", "sentence_xlm-roberta_config.json",
}

func (s *source) transformerSettings(ctx context.Context) (maxLength int, lowerCase bool, err error) {
	var c struct {
		MaxLength  int                        `json:"max_seq_length"`
		LowerCase  bool                       `json:"do_lower_case"`
		Modalities map[string]json.RawMessage `json:"modality_config"`
	}
	var keys map[string]any
	for _, name := range transformerConfigs {
		if err = s.readJSON(ctx, name, &c, &keys); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return 0, false, err
		}
		for _, setting := range [][2]string{
			{"transformer_task", "feature-extraction"}, {"module_output_name", "token_embeddings"},
			{"processing_kwargs", "map[]"}, {"config_args", "map[]"}, {"config_kwargs", "map[]"}, {"query_length"}, {"document_length"},
		} {
			if value := keys[setting[0]]; value != nil && fmt.Sprint(value) != setting[1] {
				return 0, false, fmt.Errorf("%s: %s = %.80s is not supported", name, setting[0], fmt.Sprint(value))
			}
		}
		if c.Modalities["message"] != nil {
			return 0, false, fmt.Errorf("%s: a modality_config with messages is not supported", name)
		}
		break
	}
	return c.MaxLength, c.LowerCase, nil
}

// copyModules gives dir the files that make a sentence-transformers folder of a model in its root, if the source has
// them. It keeps the modules that an Embedder would refuse too.
func (s *source) copyModules(ctx context.Context, dir string) error {
	var list []module
	if err := s.readJSON(ctx, "modules.json", &list); err != nil || len(list) == 0 || path.Clean(list[0].Path) != "." {
		return optional(err)
	}
	if len(list) > maxModules {
		return fmt.Errorf("modules.json lists more than %d modules", maxModules)
	}
	err := cmp.Or(s.copyFirst(ctx, dir, "modules.json"), s.copyFirst(ctx, dir, "config_sentence_transformers.json"), s.copyFirst(ctx, dir, transformerConfigs...))
	for _, m := range list[1:] {
		if err == nil && m.class() != "Normalize" && path.Clean(m.Path) != "." {
			err = s.copyFirst(ctx, dir, path.Join(m.Path, "config.json"))
			if err == nil && m.class() != "Pooling" {
				err = s.copyFirst(ctx, dir, path.Join(m.Path, "model.safetensors"), path.Join(m.Path, "pytorch_model.bin"))
			}
		}
	}
	return err
}
