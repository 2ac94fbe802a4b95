package lora

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/tensorio"
)

// settings is an adapter_config.json.
type settings struct {
	Type        string         `json:"peft_type"`
	Rank        int            `json:"r"`
	Ranks       map[string]int `json:"rank_pattern"`
	Alpha       float64        `json:"lora_alpha"`
	Alphas      alphas         `json:"-"`
	RSLoRA      bool           `json:"use_rslora"`
	Dropout     float64        `json:"lora_dropout"`
	Keep        []string       `json:"modules_to_save"`
	Bias        string         `json:"bias"`
	FanInFanOut bool           `json:"fan_in_fan_out"`

	all map[string]any
}

// understood has the settings above, those that the file's entries follow from, and those without
// effect on a finished adapter. PEFT gains variants of LoRA often, so any other must be switched off.
var understood = strings.Fields(`peft_type r rank_pattern lora_alpha alpha_pattern use_rslora lora_dropout modules_to_save bias
	fan_in_fan_out init_lora_weights target_modules exclude_modules layers_to_transform layers_pattern
	auto_mapping base_model_name_or_path revision task_type inference_mode peft_version runtime_config
	megatron_core qalora_group_size eva_config`)

// plainInits leave the base model as it is. An adapter from any other needs weights that its folder lacks.
var plainInits = []string{"null", "true", "false", `"gaussian"`, `"orthogonal"`, `"eva"`}

// The limits of an adapter_config.json. Each kept part and each pattern is compared with every layer.
const (
	maxConfigBytes  = 1 << 20
	maxKept         = 1 << 10
	maxPatternBytes = 1 << 10
	maxInstructions = 1 << 17 // of all patterns, once compiled
)

func readSettings(path string) (*settings, error) {
	text, err := tensorio.ReadFile(path, maxConfigBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	s := &settings{Rank: 8, Alpha: 8, Bias: "none", all: map[string]any{}}
	var raw map[string]json.RawMessage
	for _, into := range []any{s, &raw} {
		if err := json.Unmarshal(text, into); err != nil {
			return nil, fmt.Errorf("%s: %w", configFile, err)
		}
	}
	if s.Type != "LORA" {
		return nil, fmt.Errorf("peft_type %q is not supported, only LORA", s.Type)
	}
	if err := s.Alphas.read(raw["alpha_pattern"]); err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	if len(s.Keep) > maxKept {
		return nil, fmt.Errorf("%s: modules_to_save is above the limit of %d names", configFile, maxKept)
	}
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		var value bytes.Buffer
		_ = json.Compact(&value, raw[key]) // it has been parsed
		isOff := slices.Contains([]string{"null", "false", "{}", "[]"}, value.String())
		if !isOff && !slices.Contains(understood, key) || key == "init_lora_weights" && !slices.Contains(plainInits, value.String()) {
			return nil, fmt.Errorf("%s: the setting %s = %.100s is not supported", configFile, key, value.String())
		}
		s.all[key] = raw[key]
	}
	s.all["fan_in_fan_out"] = s.FanInFanOut
	return s, nil
}

// alphas are in the order of the file, since the first that matches counts.
type alphas []struct {
	pattern *regexp.Regexp
	value   float64
}

func (list *alphas) read(text []byte) error {
	if text == nil {
		return nil
	}
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return fmt.Errorf("alpha_pattern: %w", err)
	}
	tokens, room := json.NewDecoder(bytes.NewReader(text)), maxInstructions
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if key, ok := token.(string); ok {
			if room -= cost(key); room < 0 {
				return fmt.Errorf("alpha_pattern is above the limits of %d bytes in a pattern, and %d instructions in all", maxPatternBytes, maxInstructions)
			}
			pattern, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
			if err != nil {
				return fmt.Errorf("alpha_pattern: %w", err)
			}
			*list = append(*list, alphas{{pattern, values[key]}}...)
		}
	}
	return nil
}

// cost returns the size of a pattern's program, which counted repetitions make far larger than its text.
func cost(pattern string) (size int) {
	const overhead = 16
	if len(pattern) > maxPatternBytes {
		return maxInstructions + 1
	}
	var program *syntax.Prog
	parsed, err := syntax.Parse("("+pattern+")", syntax.Perl)
	if err == nil {
		program, err = syntax.Compile(parsed.Simplify())
	}
	if err != nil {
		return 0 // regexp.Compile reports it
	}
	for _, instruction := range program.Inst {
		size += 1 + len(instruction.Rune)/16
	}
	return overhead + size
}

func (s *settings) alphaOf(module string) float64 {
	for _, alpha := range s.Alphas {
		if alpha.pattern.MatchString(module) {
			return alpha.value
		}
	}
	return s.Alpha
}
