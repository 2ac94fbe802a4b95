package models

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

func TestDecoderConfigs(t *testing.T) {
	for settings, want := range map[string]string{
		`"gpt2", "n_inner": null`:             "",
		`"gpt2", "n_head": 0`:                 "n_head is 0",
		`"gpt2", "n_layer": 99999999`:         "n_layer is 99999999",
		`"gpt2", "add_cross_attention": true`: "add_cross_attention = true",
		`"llama", "rope_scaling": null, "num_key_value_heads": null, "pad_token_id": -1`: "",
		`"llama", "num_attention_heads": 0`:                                              "num_attention_heads is 0",
		`"llama", "num_key_value_heads": 5`:                                              "num_key_value_heads is 5",
		`"llama", "head_dim": 3`:                                                         "head_dim is 3",
		`"llama", "hidden_size": "large"`:                                                "hidden_size is a JSON string",
		`"llama", "hidden_act": "mish"`:                                                  "hidden_act = mish",
		`"llama", "rope_scaling": {"type": "dynamic", "factor": 2}`:                      "",
		`"llama", "rope_parameters": {"rope_type": "longrope"}`:                          "rope_type = longrope",
		`"llama", "rope_scaling": {"rope_type": "linear"}`:                               "factor is 0",
		`"llama", "rope_scaling": {"rope_type": "llama3", "factor": 8}`:                  "low_freq_factor is 0",
		`"llama", "partial_rotary_factor": 0.5`:                                          "partial_rotary_factor = 0.5",
		`"mistral", "sliding_window": null, "head_dim": null`:                            "",
		`"mistral", "sliding_window": 0`:                                                 "sliding_window is 0",
		`"qwen2", "layer_types": ["full_attention"]`:                                     "1 entries for 32 layers",
		`"qwen3", "rope_parameters": {"full_attention": {}}`:                             "each type of layer",
		`"qwen3", "num_hidden_layers": 1, "layer_types": ["chunked_heads"]`:              "layer_types = chunked_heads",
	} {
		_, err := New(nn.Lazy(rand.New(rand.NewPCG(1, 2))), []byte(`{"model_type": `+settings+`}`), CausalLM, storage.Float32)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
