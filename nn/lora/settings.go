package lora

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

// settings is an adapter_config.json.
type settings struct {
	Type        string         `json:"peft_type"`
	Rank        int            `json:"r"`
	Ranks       map[string]int `json:"rank_pattern"`
	Alpha       float64        `json:"lora_alpha"`
	Alphas      alphas         `json:"alpha_pattern"`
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

func readSettings(path string) (*settings, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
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

func (list *alphas) UnmarshalJSON(text []byte) error {
	var values map[string]float64
	if err := json.Unmarshal(text, &values); err != nil {
		return fmt.Errorf("alpha_pattern: %w", err)
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if key, ok := token.(string); ok {
			pattern, err := regexp.Compile(`^(.*\.)?(` + key + `)$`)
			if err != nil {
				return fmt.Errorf("alpha_pattern: %w", err)
			}
			*list = append(*list, alphas{{pattern, values[key]}}...)
		}
	}
	return nil
}

func (s *settings) alphaOf(module string) float64 {
	for _, alpha := range s.Alphas {
		if alpha.pattern.MatchString(module) {
			return alpha.value
		}
	}
	return s.Alpha
}
