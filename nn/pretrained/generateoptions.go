package pretrained

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/pretrained/internal/sample"
)

// GenerateOption changes one request of a [Generator]. The defaults are those of the model's generation_config.json.
// A value that is out of range is the request's error.
type GenerateOption func(*generation) error

// generation is the settings of a request.
type generation struct {
	sample.Settings
	sampled   bool // whether Temperature applies
	maxTokens int
	begin     *int
	ends      []int
	stops     []string
	literal   bool
	continues bool           // whether the text follows the prompt's, and so keeps a first space
	values    map[string]any // for the chat template
	report    *Outcome
}

func inRange(name string, value any, ok bool, want string) error {
	if !ok {
		return fmt.Errorf("%s is %v, but must be %s", name, value, want)
	}
	return nil
}

// MaxTokens makes at most n new tokens. If the model states no such limit, only its length does.
func MaxTokens(n int) GenerateOption {
	return func(g *generation) error { g.maxTokens = n; return inRange("MaxTokens", n, n >= 0, "at least 0") }
}

// Temperature divides the logits before a token is drawn. With 0, each token is the likeliest.
func Temperature(t float64) GenerateOption {
	return func(g *generation) error {
		g.Temperature, g.sampled = t, true
		return inRange("Temperature", t, 0 <= t && t <= math.MaxFloat64, "finite and at least 0")
	}
}

// TopK draws from the k likeliest tokens, or with 0 from all. If the model states none, it is 50, as in transformers.
// It turns sampling on, unless the temperature is 0.
func TopK(k int) GenerateOption {
	return func(g *generation) error {
		g.TopK, g.sampled = k, true
		return inRange("TopK", k, k >= 0, "at least 0")
	}
}

// TopP draws from the fewest tokens whose probabilities, after [TopK], add up to p.
// It turns sampling on, unless the temperature is 0.
func TopP(p float64) GenerateOption {
	return func(g *generation) error {
		g.TopP, g.sampled = p, true
		return inRange("TopP", p, 0 <= p && p <= 1, "from 0 to 1")
	}
}

// RepetitionPenalty divides the positive logits of the tokens in the prompt and the new text, and multiplies the
// negative ones. 1 changes nothing.
func RepetitionPenalty(penalty float64) GenerateOption {
	return func(g *generation) error {
		g.Penalty = penalty
		return inRange("RepetitionPenalty", penalty, 0 < penalty && penalty <= math.MaxFloat32, "finite and positive")
	}
}

// Seed makes sampling repeatable, whatever other requests there are. Without it, each request has a random one.
func Seed(seed uint64) GenerateOption { return func(g *generation) error { g.Seed = seed; return nil } }

// The whole batch waits while each token is compared with its stop strings and end tokens.
const maxStops, maxStopBytes = 256, 1024

// Stop ends the new text before the first of these strings, in place of the model's own stop strings.
// Text that may be the start of one is held back until that is known. There may be 256, of 1,024 bytes each.
func Stop(texts ...string) GenerateOption {
	texts = slices.Clone(texts)
	return func(g *generation) error {
		if len(texts) > maxStops || slices.ContainsFunc(texts, func(s string) bool { return len(s) > maxStopBytes }) {
			return fmt.Errorf("the stop strings are above the limits of %d, and %d bytes each", maxStops, maxStopBytes)
		}
		if g.stops = texts; slices.ContainsFunc(texts, func(s string) bool { return s == "" || !utf8.ValidString(s) }) {
			return errors.New("a stop string is empty, or has invalid UTF-8")
		}
		return nil
	}
}

// LiteralPrompt takes the prompt of [Generator.Generate] as a user's text, in which nothing is a special token.
// The messages of [Generator.Chat] always are.
func LiteralPrompt() GenerateOption {
	return func(g *generation) error { g.literal = true; return nil }
}

// TemplateValue gives the chat template a variable, such as Qwen3's "enable_thinking".
// The template sees the value as encoding/json writes it, and its strings are a user's text.
func TemplateValue(name string, value any) GenerateOption {
	data, err := json.Marshal(value)
	return func(g *generation) error {
		if err != nil {
			return fmt.Errorf("TemplateValue %q: %w", name, err)
		}
		if g.values == nil {
			g.values = map[string]any{}
		}
		g.values[name] = json.RawMessage(data)
		return nil
	}
}

// Report fills in an outcome when the loop over the text ends.
func Report(to *Outcome) GenerateOption {
	return func(g *generation) error { g.report = to; return nil }
}

// with returns the settings of one request.
func (g generation) with(opts []GenerateOption) (_ *generation, err error) {
	g.Seed = rand.Uint64()
	for _, opt := range opts {
		if opt != nil {
			err = errors.Join(err, opt(&g))
		}
	}
	if !g.sampled {
		g.Temperature = 0
	}
	return &g, err
}

// neutral has the settings of transformers that would change the text and are not supported, with the value that does not.
var neutral = map[string]any{
	"num_beams": 1.0, "penalty_alpha": 0.0, "typical_p": 1.0, "epsilon_cutoff": 0.0, "eta_cutoff": 0.0, "top_h": nil,
	"no_repeat_ngram_size": 0.0, "min_length": 0.0, "min_new_tokens": 0.0, "guidance_scale": 1.0, "token_healing": false,
	"bad_words_ids": nil, "force_words_ids": nil, "suppress_tokens": nil, "begin_suppress_tokens": nil, "sequence_bias": nil,
	"forced_bos_token_id": nil, "forced_eos_token_id": nil, "exponential_decay_length_penalty": nil, "dola_layers": nil,
	"watermarking_config": nil,
}

// generation reads generation_config.json. Older models have those settings in config.json.
func (s *source) generation(ctx context.Context) (generation, error) {
	c := struct {
		Sample      bool              `json:"do_sample"`
		Temperature float64           `json:"temperature"`
		TopK        int               `json:"top_k"`
		TopP        float64           `json:"top_p"`
		MinP        float64           `json:"min_p"`
		Penalty     float64           `json:"repetition_penalty"`
		MaxTokens   int               `json:"max_new_tokens"`
		Begin       *int              `json:"bos_token_id"`
		Ends        oneOrMany[int]    `json:"eos_token_id"`
		Stops       oneOrMany[string] `json:"stop_strings"`
	}{Temperature: 1, TopK: 50, TopP: 1, Penalty: 1, MaxTokens: math.MaxInt}
	var all map[string]any
	file := "generation_config.json"
	err := s.readJSON(ctx, file, &c, &all)
	if err != nil && optional(err) == nil {
		file = "config.json"
		err = s.readJSON(ctx, file, &c, &all)
	}
	if err != nil {
		return generation{}, err
	}
	g := generation{Settings: sample.Settings{MinP: c.MinP}, begin: c.Begin, ends: c.Ends}
	err = errors.Join(
		Temperature(c.Temperature)(&g), TopK(max(c.TopK, 0))(&g), TopP(c.TopP)(&g), RepetitionPenalty(c.Penalty)(&g),
		MaxTokens(c.MaxTokens)(&g), Stop(c.Stops...)(&g), inRange("min_p", c.MinP, 0 <= c.MinP && c.MinP <= 1, "from 0 to 1"),
		inRange("the number of eos_token_id", len(c.Ends), len(c.Ends) <= maxStops, fmt.Sprint("at most ", maxStops)))
	for _, key := range slices.Sorted(maps.Keys(neutral)) {
		if items, isList := all[key].([]any); all[key] != nil && all[key] != neutral[key] && (!isList || len(items) > 0) {
			err = errors.Join(err, fmt.Errorf("%s = %.80s is not supported", key, fmt.Sprint(all[key])))
		}
	}
	if g.sampled = c.Sample; err != nil {
		err = fmt.Errorf("%s: %w", file, err)
	}
	return g, err
}

// oneOrMany is a JSON list, which may be written as its only item.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if data[0] != '[' && string(data) != "null" {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]T)(l))
}
