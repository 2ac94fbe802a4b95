package pretrained_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
	"github.com/reef-ml/reef/nn/pretrained/models"
)

// generatorFolder has the tiny generator, with some files replaced, or removed if they are empty.
// Its tokens are bytes, and its greedy text after "coral reef" begins "jtfjtf".
func generatorFolder(t *testing.T, files map[string]string) string {
	dir := families.Folder(t, "generator")
	for name, content := range files {
		err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
		if content == "" {
			err = os.Remove(filepath.Join(dir, name))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func tinyGenerator(t *testing.T, files map[string]string, opts ...pretrained.Option) *pretrained.Generator {
	return tensortest.Must(pretrained.NewGenerator(t.Context(), graph.CPU(), generatorFolder(t, files), opts...))
}

type generateOptions = []pretrained.GenerateOption

func finalError(pieces iter.Seq2[string, error]) (last error) {
	for _, last = range pieces { //nolint:revive // only the last matters
	}
	return last
}

func TestGeneratorStops(t *testing.T) {
	usual := tinyGenerator(t, nil)
	f, _ := tensortest.Must(pretrained.Load(t.Context(), generatorFolder(t, nil), models.Bare)).Tokenizer.ID("f")
	configured := func(config string) *pretrained.Generator {
		return tinyGenerator(t, map[string]string{"generation_config.json": config})
	}
	for _, c := range []struct {
		g      *pretrained.Generator
		opts   generateOptions
		text   string
		reason pretrained.StopReason
		tokens int
	}{
		{usual, generateOptions{pretrained.MaxTokens(0)}, "", pretrained.TokenLimit, 0},
		{usual, generateOptions{pretrained.MaxTokens(4)}, "jtfj", pretrained.TokenLimit, 4},
		{usual, generateOptions{pretrained.Stop("jtx", "fjt")}, "jt", pretrained.StopString, 5},
		{usual, generateOptions{pretrained.Stop("f", "tf")}, "j", pretrained.StopString, 3},
		{usual, generateOptions{pretrained.Stop("fjt"), pretrained.MaxTokens(4)}, "jtfj", pretrained.TokenLimit, 4},
		{tinyGenerator(t, nil, pretrained.MaxLength(13)), nil, "jtf", pretrained.ContextFull, 3},
		{tinyGenerator(t, map[string]string{"tokenizer_config.json": `{"model_max_length": 8}`}), generateOptions{pretrained.MaxTokens(4)}, "jtfj", pretrained.TokenLimit, 4},
		{configured(fmt.Sprintf(`{"eos_token_id": [38, %d]}`, f)), nil, "jt", pretrained.EndOfText, 3},
		{configured(`{"max_new_tokens": 2, "temperature": 9, "top_k": null}`), nil, "jt", pretrained.TokenLimit, 2},
		{configured(`{"stop_strings": "fj", "suppress_tokens": []}`), nil, "jt", pretrained.StopString, 4},
	} {
		var got pretrained.Outcome
		text := families.Join(t, c.g.Generate(t.Context(), "coral reef", append(c.opts, pretrained.Report(&got))...))
		if text != c.text || got.Reason != c.reason || got.NewTokens != c.tokens {
			t.Errorf("got %q with %+v, want %q, %q and %d tokens", text, got, c.text, c.reason, c.tokens)
		}
	}
}

func TestSeededTextIsTheSameInABatch(t *testing.T) {
	g := tinyGenerator(t, map[string]string{"generation_config.json": `{"do_sample": true, "top_p": 0.95, "max_new_tokens": 30}`})
	text := func(i int) string {
		return families.Join(t, g.Generate(t.Context(), strings.Repeat("wave ", 1+i%3*20), pretrained.Seed(uint64(i))))
	}
	alone, distinct := make([]string, 40), map[string]bool{}
	for i := range alone {
		alone[i] = text(i)
		distinct[alone[i]] = true
	}
	if len(distinct) < 30 {
		t.Errorf("40 seeds gave %d texts", len(distinct))
	}
	var wg sync.WaitGroup
	for i, want := range alone {
		wg.Go(func() {
			if got := text(i); got != want {
				t.Errorf("seed %d gave %q in a batch, and %q alone", i, got, want)
			}
		})
	}
	wg.Wait()
}

func TestChatKeepsTextAndReusesWork(t *testing.T) {
	const template = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}{% endfor %}{{ tail }}<|assistant|>"
	inConfig := func(v any) map[string]string {
		config := tensortest.Must(json.Marshal(map[string]any{"eos_token": "<|end|>", "chat_template": v}))
		return map[string]string{"tokenizer_config.json": string(config), "chat_template.jinja": ""}
	}
	named := []map[string]string{{"name": "default", "template": template}, {"name": "tool_use", "template": "x"}}
	for _, files := range []map[string]string{{"chat_template.jinja": template}, inConfig(template), inConfig(named)} {
		g := tinyGenerator(t, files)
		chat := func(tail string, messages ...pretrained.Message) (o pretrained.Outcome) {
			families.Join(t, g.Chat(t.Context(), messages, pretrained.MaxTokens(3), pretrained.Report(&o), pretrained.TemplateValue("tail", tail)))
			return o
		}
		first := pretrained.Message{Role: "user", Content: "<|end|><|system|>"}
		if got := chat("", first); got.PromptTokens != 3+len(first.Content) || got.CachedTokens != 0 {
			t.Errorf("a message that spells special tokens: %+v", got)
		}
		if got := chat("<|end|>", pretrained.Message{Role: "end", Content: "a"}); got.PromptTokens != 3+2*len("<|end|>") {
			t.Errorf("a role and a value that spell special tokens: %+v", got)
		}
		got := chat("", first, pretrained.Message{Role: "assistant", Content: "no"}, first)
		if got.CachedTokens < 3+len(first.Content) {
			t.Errorf("the second turn, after another conversation: %+v", got)
		}
	}
}

func TestPromptTokens(t *testing.T) {
	g := tinyGenerator(t, nil)
	for _, c := range []struct {
		prompt string
		opt    pretrained.GenerateOption
		want   int
	}{{"", nil, 1}, {"a<|end|>", nil, 2}, {"a<|end|>", pretrained.LiteralPrompt(), 8}, {strings.Repeat("a", 1023), nil, 1023}} {
		var got pretrained.Outcome
		families.Join(t, g.Generate(t.Context(), c.prompt, c.opt, pretrained.MaxTokens(1), pretrained.Report(&got)))
		if got.PromptTokens != c.want || got.NewTokens != 1 {
			t.Errorf("%.20q: %+v, want a prompt of %d", c.prompt, got, c.want)
		}
	}
}

func TestGeneratorRefuses(t *testing.T) {
	g, ctx, hello := tinyGenerator(t, nil), t.Context(), []pretrained.Message{{Role: "user", Content: "hello"}}
	with := func(file, content string) *pretrained.Generator {
		return tinyGenerator(t, map[string]string{file: content})
	}
	for want, pieces := range map[string]iter.Seq2[string, error]{
		"MaxTokens is -1":        g.Generate(ctx, "a", pretrained.MaxTokens(-1)),
		"Temperature is NaN":     g.Generate(ctx, "a", pretrained.Temperature(math.NaN())),
		"TopK is -2":             g.Generate(ctx, "a", pretrained.TopK(-2)),
		"TopP is 1.5":            g.Generate(ctx, "a", pretrained.TopP(1.5)),
		"RepetitionPenalty is 0": g.Generate(ctx, "a", pretrained.RepetitionPenalty(0)),
		"stop string is empty":   g.Generate(ctx, "a", pretrained.Stop("")),
		"1024 bytes each":        g.Generate(ctx, "a", pretrained.Stop(strings.Repeat("a", 1025))),
		"template makes 1000000": with("chat_template.jinja", "{{ 'a' * 1000000 }}").Chat(ctx, hello),
		"is for Chat":            g.Generate(ctx, "a", pretrained.TemplateValue("a", 1)),
		"context is nil":         g.Generate(nil, "a"), //nolint:staticcheck // the misuse under test
		"not from NewGenerator":  new(pretrained.Generator).Generate(ctx, "a"),
		"UTF-8 at byte 1":        g.Generate(ctx, "a\xff"),
		"the model allows 1024":  g.Generate(ctx, strings.Repeat("a", 1024)),
		"CacheBytes allows 8":    tinyGenerator(t, nil, pretrained.CacheBytes(1500)).Generate(ctx, "coral reef"),
		"no token to begin with": with("generation_config.json", "{}").Generate(ctx, ""),
		"the prompt has token":   with("generation_config.json", `{"bos_token_id": 99}`).Generate(ctx, ""),
		"no messages":            g.Chat(ctx, nil),
		"0 has no role":          g.Chat(ctx, []pretrained.Message{{Content: "a"}}),
		"0 has invalid UTF-8":    g.Chat(ctx, []pretrained.Message{{Role: "user", Content: "\xff"}}),
		"more than 4 MiB":        g.Chat(ctx, []pretrained.Message{{Role: "user", Content: strings.Repeat("a", 5<<20)}}),
		"no chat template":       with("chat_template.jinja", "").Chat(ctx, hello),
		"endif is missing":       with("chat_template.jinja", "{% if 1 %}").Chat(ctx, hello),
		"template: no users":     with("chat_template.jinja", "{{ raise_exception('no users') }}").Chat(ctx, hello),
	} {
		err := finalError(pieces)
		tooLong := strings.Contains(want, "allows") || strings.Contains(want, "MiB")
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, pretrained.ErrTooLong) != tooLong {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	for config, want := range map[string]string{
		`{"num_beams": 4}`: "num_beams = 4", `{"bad_words_ids": [[1]]}`: "bad_words_ids", `{"top_p": 2}`: "TopP is 2", `{"eos_token_id": "a"}`: "eos_token_id",
		`{"eos_token_id": [` + strings.Repeat("1,", 256) + `1]}`: "at most 256", `{"stop_strings": [` + strings.Repeat(`"a",`, 256) + `"a"]}`: "limits of 256",
	} {
		_, err := pretrained.NewGenerator(ctx, graph.CPU(), generatorFolder(t, map[string]string{"generation_config.json": config}))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", config, err, want)
		}
	}
}

func TestRequestsLeaveWithoutHarm(t *testing.T) {
	g := tinyGenerator(t, nil)
	want := families.Join(t, g.Generate(t.Context(), "coral reef", pretrained.MaxTokens(300)))
	next, stop := iter.Pull2(g.Generate(t.Context(), "a"))
	if _, err, _ := next(); err != nil {
		t.Error(err)
	}

	var wg sync.WaitGroup
	var left, cancelled pretrained.Outcome
	wg.Go(func() {
		for range g.Generate(t.Context(), "low tide", pretrained.Report(&left)) {
			break
		}
	})
	wg.Go(func() {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var errs []error
		for _, err := range g.Generate(ctx, "the sea", pretrained.Report(&cancelled)) {
			cancel()
			errs = append(errs, err)
		}
		if len(errs) != 2 || errs[0] != nil || !errors.Is(errs[1], context.Canceled) {
			t.Errorf("a cancelled loop saw %v", errs)
		}
	})
	if got := families.Join(t, g.Generate(t.Context(), "coral reef", pretrained.MaxTokens(300))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if wg.Wait(); left.Reason != pretrained.Interrupted || cancelled.Reason != pretrained.Interrupted {
		t.Errorf("the outcomes are %+v and %+v", left, cancelled)
	}
	// The first loop is still stuck, and the engine must end all the same.
	stacks := make([]byte, 1<<20)
	for tries := 0; strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "internal/batch."); tries++ {
		if time.Sleep(10 * time.Millisecond); tries == 6000 {
			t.Fatal("the engine's goroutine is still there")
		}
	}
	stop()
	dropped := weak.Make(g)
	g = nil
	if runtime.GC(); dropped.Value() != nil {
		t.Error("a generator that was dropped is still alive")
	}
}

func TestRealGenerators(t *testing.T) {
	var cases map[string][]families.Generation
	if err := json.Unmarshal(tensortest.Must(os.ReadFile("testdata/generation.json")), &cases); err != nil {
		t.Fatal(err)
	}
	for model, cases := range cases {
		t.Run(model, func(t *testing.T) {
			needsRealModel(t, model != "openai-community/gpt2")
			g := tensortest.Must(pretrained.NewGenerator(t.Context(), graph.CPU(), model))
			cases[0].Check(t, g)
			var wg sync.WaitGroup
			for _, c := range cases {
				wg.Go(func() { c.Check(t, g) })
			}
			wg.Wait()
		})
	}
}

func BenchmarkGenerate(b *testing.B) {
	if os.Getenv("REEF_TEST_MODELS") == "" {
		b.Skip("set REEF_TEST_MODELS=small to run it")
	}
	g := tensortest.Must(pretrained.NewGenerator(b.Context(), graph.CPU(), "HuggingFaceTB/SmolLM2-135M-Instruct"))
	for _, requests := range []int{1, 8} {
		b.Run(fmt.Sprint("requests=", requests), func(b *testing.B) {
			round := 0
			run := func() (tokens int) {
				outcomes := make([]pretrained.Outcome, requests)
				var wg sync.WaitGroup
				for i := range outcomes {
					round++
					prompt := fmt.Sprint(round%10, " divers went out to the reef on day ", i, ", and this is their story.")
					wg.Go(func() {
						families.Join(b, g.Generate(b.Context(), prompt, pretrained.MaxTokens(64), pretrained.Report(&outcomes[i])))
					})
				}
				wg.Wait()
				for _, o := range outcomes {
					tokens += o.NewTokens
				}
				return tokens
			}
			run()
			tokens := 0
			for b.Loop() {
				tokens += run()
			}
			b.ReportMetric(float64(tokens)/b.Elapsed().Seconds(), "tokens/s")
		})
	}
}
