package families

import (
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func init() {
	for _, name := range []string{"gpt2", "llama", "mistral", "qwen2", "qwen3"} {
		family(name, models.CausalLM)
		suites[name+"-cached"] = func(d device) {
			d.fixture(name, models.CausalLM).decodes(storage.Float32, 2e-5)
			d.fixture(name, models.CausalLM).decodes(storage.Float16, 0.02)
		}
	}
	suites["decoder-files"] = func(d device) {
		d.fixture("gpt2", models.CausalLM).loadsAs("transformer.", "h.0.attn.bias", "h.0.attn.masked_bias", "lm_head.weight")
		d.fixture("llama", models.CausalLM).loadsAs("", "lm_head.weight", "model.layers.0.self_attn.rotary_emb.inv_freq")
	}
	family("gpt2-classifier", models.SequenceClassification)
	family("qwen3-bare", models.Bare)
	suites["generator"] = generates
}

// loadsAs checks a file as the hub also has them: without a prefix, and with entries that the model does not need.
func (f fixture) loadsAs(prefix string, spare ...string) {
	path := filepath.Join(f.dir, "model.safetensors")
	old, _, err := safetensors.Load(path)
	f.check(err)
	tensors := map[string]*storage.Tensor{}
	for name, t := range old {
		tensors[strings.TrimPrefix(name, prefix)] = t
	}
	for _, name := range spare {
		tensors[name] = storage.Scalar[float32](1)
	}
	f.check(safetensors.Save(path, tensors, nil))
	f.matches()
}

// decodes gives the first text to a cache in parts, and checks the logits after each.
func (f fixture) decodes(dt storage.DataType, tolerance float64) {
	m, want := f.load("model.safetensors", dt), f.output()
	s := m.Sizes()
	cache := nn.NewCache(s.Layers, s.KeyValueHeads, s.HeadSize, nn.DataType(dt))
	f.check(cache.Reserve(1, 16))
	pass := graph.NewFunc(f.dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		logits := m.Forward(models.Input{IDs: in[0], Cache: cache.Extend(in[0], nil, nil, nil), LastOnly: true})
		return []*graph.Node{ops.Cast(logits, storage.Float32)}
	})
	text, at := tensortest.Must(f.expected["ids"].Slice(0, 0, 1)), 0
	for _, n := range []int{5, 1, 5, 1} {
		out, err := pass.Call(tensortest.Must(text.Slice(1, at, at+n)))
		f.check(err)
		at += n
		what := fmt.Sprint("the logits in ", dt, " after token ", at)
		Near(f, what, tensortest.Values(out[0]), want[(at-1)*s.Vocabulary:][:s.Vocabulary], tolerance*largest(want))
	}
}

// Generation is a greedy text from transformers.
type Generation struct {
	Prompt                             string
	Messages                           []pretrained.Message
	Penalty                            float64
	Text                               string
	MaxTokens, PromptTokens, NewTokens int
}

// Check requires the same of g.
func (c Generation) Check(t testing.TB, g *pretrained.Generator) {
	t.Helper()
	var got pretrained.Outcome
	opts := []pretrained.GenerateOption{pretrained.MaxTokens(c.MaxTokens), pretrained.RepetitionPenalty(c.Penalty), pretrained.Report(&got)}
	pieces := g.Generate(t.Context(), c.Prompt, opts...)
	if c.Messages != nil {
		pieces = g.Chat(t.Context(), c.Messages, opts...)
	}
	if text := Join(t, pieces); text != c.Text || got.PromptTokens != c.PromptTokens || got.NewTokens != c.NewTokens {
		t.Errorf("got %q with %+v, want %+v", text, got, c)
	}
}

// Join returns a generator's text, whose pieces must be whole characters.
func Join(t testing.TB, pieces iter.Seq2[string, error]) string {
	t.Helper()
	var text strings.Builder
	for piece, err := range pieces {
		if text.WriteString(piece); err != nil || piece == "" || !utf8.ValidString(piece) {
			t.Errorf("the piece %q, %v", piece, err)
		}
	}
	return text.String()
}

// generates checks each case alone, and then all at once, also in a cache that is too small for that.
func generates(d device) {
	dir := Folder(d, "generator")
	var cases []Generation
	d.check(json.Unmarshal(tensortest.Must(os.ReadFile(filepath.Join(dir, "expected.json"))), &cases))
	for _, opt := range []pretrained.Option{{}, pretrained.CacheBytes(128 << 10)} {
		g, err := pretrained.NewGenerator(d.Context(), d.dev, dir, opt)
		d.check(err)
		var wg sync.WaitGroup
		for _, c := range cases {
			c.Check(d, g)
		}
		for _, c := range cases {
			wg.Go(func() { c.Check(d, g) })
		}
		wg.Wait()
	}

	// A checkpoint of a half type, which a GPU keeps.
	config := filepath.Join(dir, "config.json")
	d.check(os.WriteFile(config, []byte(strings.Replace(string(tensortest.Must(os.ReadFile(config))), "float32", "float16", 1)), 0o600))
	g, err := pretrained.NewGenerator(d.Context(), d.dev, dir)
	d.check(err)
	if text := Join(d, g.Generate(d.Context(), cases[2].Prompt, pretrained.MaxTokens(3))); text != cases[2].Text[:3] {
		d.Errorf("in float16 the text is %q, want the start of %q", text, cases[2].Text)
	}
}
