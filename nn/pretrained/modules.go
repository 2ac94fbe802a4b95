package pretrained

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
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
	Index int    `json:"idx"`
	Name  string `json:"name"`
	Path  string `json:"path"`
	Type  string `json:"type"`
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

var denseActivations = map[string]nn.LayerFunc{
	"Identity": func(x *graph.Node) *graph.Node { return x },
	"Tanh":     ops.Tanh, "ReLU": ops.ReLU, "GELU": ops.GELU, "SiLU": ops.SiLU, "Sigmoid": ops.Sigmoid,
}

// dense loads the module of that name, for vectors of in elements. It stays in Float32.
func (s *source) dense(ctx context.Context, in int) (layer nn.Layer, out int, err error) {
	c := struct {
		In         int    `json:"in_features"`
		Out        int    `json:"out_features"`
		Bias       bool   `json:"bias"`
		Activation string `json:"activation_function"`
		Residual   bool   `json:"use_residual"`
		From       string `json:"module_input_name"`
		To         string `json:"module_output_name"`
	}{Bias: true, Activation: "torch.nn.Tanh", From: "sentence_embedding", To: "sentence_embedding"}
	if err := s.readJSON(ctx, "config.json", &c); err != nil {
		return nil, 0, err
	}
	activation := denseActivations[strings.TrimPrefix(path.Ext(c.Activation), ".")]
	switch {
	case activation == nil || !strings.HasPrefix(c.Activation, "torch."):
		err = fmt.Errorf("activation_function = %.80s is not supported", c.Activation)
	case c.Residual:
		err = errors.New("use_residual = true is not supported")
	case c.From != "sentence_embedding" || c.To != c.From:
		err = fmt.Errorf("module_input_name = %.40s with module_output_name = %.40s is not supported", c.From, c.To)
	case c.In != in || c.Out < 1:
		err = fmt.Errorf("in_features is %d and out_features %d, but the module gets %d", c.In, c.Out, in)
	}
	if err != nil {
		return nil, 0, fmt.Errorf("%s/config.json: %w", s.dir, err)
	}
	var opts []nn.LayerOption
	if !c.Bias {
		opts = append(opts, nn.NoBias())
	}
	linear := nn.NewLinear(nn.Lazy(rand.New(rand.NewPCG(0, 0))), c.In, c.Out, opts...)
	weights, err := s.weights(ctx)
	if err == nil {
		err = nn.Load(weights, linear, nn.Prefix("linear"))
	}
	return nn.Sequential{linear, activation}, c.Out, err
}

// copyModules gives dir the files that make a sentence-transformers folder of a model in its root, if the source has them.
func (s *source) copyModules(ctx context.Context, dir string) error {
	list, err := s.moduleList(ctx)
	if list == nil {
		return err
	}
	names := []string{"config_sentence_transformers.json"}
	for _, name := range transformerConfigs {
		if err := s.in(list[0].Path).copy(ctx, name, dir); !errors.Is(err, fs.ErrNotExist) {
			if err != nil {
				return err
			}
			break
		}
	}
	for _, m := range list[1:] {
		if m.class() != "Normalize" {
			names = append(names, path.Join(m.Path, "config.json"))
		}
		if m.class() == "Dense" {
			weights, err := s.in(m.Path).weights(ctx)
			if err != nil {
				return err
			}
			names = append(names, path.Join(m.Path, filepath.Base(weights)))
		}
	}
	for _, name := range names {
		if err := optional(s.copy(ctx, name, dir)); err != nil {
			return err
		}
	}
	list[0].Path = ""
	text, err := json.MarshalIndent(list, "", "  ")
	return cmp.Or(err, os.WriteFile(filepath.Join(dir, "modules.json"), text, 0o666))
}
