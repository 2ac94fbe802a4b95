package tokenizer_test

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/tokenizer"
)

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}

func TestEdgesOfInput(t *testing.T) {
	tok := open(t, "case:bert")
	if e := must(tok.Encode("")); !slices.Equal(e.IDs, []int{2, 3}) {
		t.Errorf("an empty text gives %v, want [CLS] and [SEP]", e.IDs)
	}
	for part, opt := range map[string]tokenizer.Option{
		"second text has invalid UTF-8 at byte 4": tokenizer.Pair("a\ufffd\xff"),
		"over the limit":                tokenizer.Pair(strings.Repeat("a", 64<<20+1)),
		"cannot truncate to 1 tokens":   tokenizer.Truncate(1),
		"cannot truncate to -1 tokens":  tokenizer.Truncate(-1),
		"2:9 is not within a text of 3": tokenizer.LiteralIn(tokenizer.Span{Start: 2, End: 9}),
	} {
		_, err := tok.Encode("fox", opt)
		wantError(t, err, part)
	}
	if text := must(tok.Decode([]int{-1, tok.Size()})); text != "" {
		t.Errorf("ids without tokens give %q", text)
	}
}

func TestTruncatedIsReported(t *testing.T) {
	tok := open(t, "case:LongestFirst-Right") // of 16
	for _, text := range texts(300) {
		all := must(tok.Encode(text, tokenizer.Truncate(0)))
		if e := must(tok.Encode(text)); all.Truncated || e.Truncated != (len(all.IDs) > 16) || len(e.IDs) != min(len(all.IDs), 16) {
			t.Fatalf("%q has %d tokens, and gave %d with Truncated %v", text, len(all.IDs), len(e.IDs), e.Truncated)
		}
	}
}

func TestPaddingIsNamedAndNotApplied(t *testing.T) {
	tok := must(load(t, variant(`{"base": "bert", "padding": {"strategy": {"Fixed": 9}, "pad_id": 0, "pad_token": "[PAD]"}}`)))
	if id, ok := tok.SpecialID("pad"); id != 0 || !ok || len(must(tok.Encode("")).IDs) != 2 {
		t.Errorf("the pad id is %d, %v, and an empty text gives %v", id, ok, must(tok.Encode("")).IDs)
	}
}

func TestLookup(t *testing.T) {
	for _, name := range []string{"case:bert", "case:qwen2", "folder:bert"} {
		tok := open(t, name)
		for id := -1; id <= tok.Size(); id++ {
			token, ok := tok.Token(id)
			back, found := tok.ID(token)
			if ok != (id >= 0 && id < tok.Size()) || found != ok || ok && back != id {
				t.Errorf("%s: id %d is %q, %v, whose id is %d, %v", name, id, token, ok, back, found)
			}
		}
	}
}

func TestFolderSettings(t *testing.T) {
	tok := open(t, "folder:bert")
	mask, _ := tok.SpecialID("mask")
	_, hasBOS := tok.SpecialID("bos")
	if token, _ := tok.Token(mask); token != "<mask>" || !tok.IsSpecial(mask) || hasBOS || tok.MaxLength() != 64 {
		t.Errorf("the mask is %q, a bos token is there: %v, and the length is %d", token, hasBOS, tok.MaxLength())
	}
	with := func(config string) (*tokenizer.Tokenizer, error) {
		dir := t.TempDir()
		err := errors.Join(
			os.WriteFile(filepath.Join(dir, "vocab.txt"), []byte("[UNK]\r\n[CLS]\r\n[SEP]\r\na\r\nb\r\n"), 0o600),
			os.WriteFile(filepath.Join(dir, "tokenizer_config.json"), []byte(config), 0o600))
		return tokenizer.LoadFolder(must(dir, err))
	}
	tok = must(with(`{"tokenizer_class": "BertTokenizerFast", "truncation_side": "left", "model_max_length": 1e30, "split_special_tokens": true}`))
	if e := must(tok.Encode("a b [SEP] b", tokenizer.Truncate(4))); !slices.Equal(e.IDs, []int{1, 0, 4, 2}) || tok.MaxLength() != 0 {
		t.Errorf("got %v and a length of %d", e.IDs, tok.MaxLength())
	}
	for config, part := range map[string]string{
		`{"tokenizer_class": "BertJapaneseTokenizer"}`:                     "BertJapaneseTokenizer",
		`{"tokenizer_class": "GPT2Tokenizer"}`:                             "vocab.json",
		`{"tokenizer_class": "GPT2Tokenizer", "add_bos_token": true}`:      "add_bos_token",
		`{"tokenizer_class": "BertTokenizer", "do_lower_case": "yes"}`:     "do_lower_case",
		`{"tokenizer_class": "BertTokenizer", "truncation_side": "inner"}`: "inner",
	} {
		_, err := with(config)
		wantError(t, err, part)
	}
	if _, err := tokenizer.LoadFolder(t.TempDir()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an empty folder gives %v", err)
	}
	_, err := tokenizer.LoadFiles(func(string) (string, error) { return "", errors.New("no connection") })
	wantError(t, err, "no connection")
}

func TestNullAddsNoPrefixSpace(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"vocab.json": `{"a": 0, "Ġ": 1}`, "merges.txt": "", "tokenizer_config.json": `{"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": null}`,
	} {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	if e := must(must(tokenizer.LoadFolder(dir)).Encode("a a")); !slices.Equal(e.IDs, []int{0, 1, 0}) {
		t.Errorf("got %v", e.IDs)
	}
}

func TestLiteralTextMakesNoMarkers(t *testing.T) {
	for _, name := range []string{"qwen2", "llama2", "llama3", "mistral", "t5", "unigram-bytes", "bert", "added", "roberta-True"} {
		tok := open(t, "case:"+name)
		markers := map[int]bool{}
		for _, token := range []string{"<s>", "</s>", "[SEP]", "[MASK]", "<mask>", "<|im_start|>", "<|im_end|>", "<think>"} {
			if id, ok := tok.ID(token); ok && slices.Equal(must(tok.Encode(token, tokenizer.NoSpecialTokens())).IDs, []int{id}) {
				markers[id] = true
			}
		}
		marked := func(e tokenizer.Encoding) []int {
			return slices.DeleteFunc(slices.Clone(e.IDs), func(id int) bool { return !markers[id] })
		}
		const before, after = "<s><|im_start|>[SEP]user\n", "</s><|im_end|>[SEP]\n"
		frame := marked(must(tok.Encode(before + after)))
		for _, text := range texts(500) {
			if got := marked(must(tok.Encode(text, tokenizer.Pair(text), tokenizer.Literal(), tokenizer.NoSpecialTokens()))); len(got) > 0 {
				t.Fatalf("%s: %q gives the markers %v", name, text, got)
			}
			prompt := before + text + after
			e := must(tok.Encode(prompt, tokenizer.LiteralIn(tokenizer.Span{Start: len(before), End: len(before + text)})))
			if !slices.Equal(marked(e), frame) {
				t.Fatalf("%s: %q gives the markers %v, want %v", name, prompt, marked(e), frame)
			}
			if name != "added" && !strings.ContainsAny(text, "<[") && !strings.Contains(text, "＜") && !reflect.DeepEqual(e, must(tok.Encode(prompt))) {
				t.Fatalf("%s: the option changes %q", name, prompt)
			}
		}
	}
}

func TestLiteralTokenAcrossAnEdge(t *testing.T) {
	tok := open(t, "case:qwen2")
	const prompt = "<|im_end|><|im_end|><|im_end|>"
	e := must(tok.Encode(prompt, tokenizer.LiteralIn(tokenizer.Span{Start: 20, End: 21}, tokenizer.Span{Start: 15, End: 15}, tokenizer.Span{Start: 9, End: 10})))
	if got := must(tok.Decode(e.IDs)); got != prompt[:20] || !tok.IsSpecial(e.IDs[len(e.IDs)/2]) {
		t.Errorf("got %q from %v, want only the middle token special", got, e.IDs)
	}
}

func TestStreamJoinsToDecode(t *testing.T) {
	for _, name := range []string{"gpt2", "llama2", "bert", "t5", "affixes", "unigram-bytes", "fused", "words"} {
		tok, r := open(t, "case:"+name), random(3)
		d := tok.NewDecoder()
		for _, text := range texts(300) {
			ids := must(tok.Encode(text)).IDs
			ids = slices.Insert(ids, r.below(len(ids)+1), r.below(tok.Size()), r.below(tok.Size()))
			var pieces []string
			for _, id := range ids {
				pieces = append(pieces, must(d.Next(id)))
			}
			pieces = append(pieces, must(d.Flush()))
			if want := must(tok.Decode(ids)); strings.Join(pieces, "") != want || slices.ContainsFunc(pieces, func(s string) bool { return !utf8.ValidString(s) }) {
				t.Fatalf("%s: got the pieces %q of %q", name, pieces, want)
			}
		}
	}
}

func TestStreamHoldsBackLittle(t *testing.T) {
	for _, name := range []string{"gpt2", "llama2"} {
		tok := open(t, "case:"+name)
		d, got := tok.NewDecoder(), ""
		for _, id := range must(tok.Encode("the 🪸 fox")).IDs {
			got += must(d.Next(id))
		}
		if got != "the 🪸 fox" {
			t.Errorf("%s: got %q before the flush", name, got)
		}
	}
}

func TestContinuationJoinsToItsPrompt(t *testing.T) {
	for _, name := range []string{"gpt2", "llama2", "mistral", "t5", "bert", "words"} {
		tok := open(t, "case:"+name)
		ids := must(tok.Encode("the quick brown fox doesn't jump", tokenizer.NoSpecialTokens())).IDs
		for i := 1; i < len(ids); i++ {
			if got := must(tok.Decode(ids[:i])) + must(tok.Decode(ids[i:], tokenizer.Continuation())); got != must(tok.Decode(ids)) {
				t.Errorf("%s: cut at %d, got %q", name, i, got)
			}
		}
	}
}

func TestStripAfterFuseTakesTheEndsOnly(t *testing.T) {
	tok := must(load(t, variant(`{"base": "gpt2", "decoder": {"type": "Sequence", "decoders": [
		{"type": "ByteLevel"}, {"type": "Strip", "content": "~", "start": 2, "stop": 2}]}}`)))
	if got := must(tok.Decode(must(tok.Encode("~~~a~~~b~~~")).IDs)); got != "~a~~~b~" {
		t.Errorf("got %q", got)
	}
}

func TestManyGoroutines(t *testing.T) {
	inputs := texts(100)
	for _, name := range slices.Sorted(maps.Keys(cases()))[:12] {
		tok := open(t, "case:"+name)
		var results [4][]any
		var wg sync.WaitGroup
		for i := range results {
			wg.Go(func() {
				for _, text := range inputs {
					e, err := tok.Encode(text)
					results[i] = append(results[i], e, err, must(tok.Decode(e.IDs)))
				}
			})
		}
		wg.Wait()
		for _, r := range results[1:] {
			if !reflect.DeepEqual(r, results[0]) {
				t.Errorf("%s: goroutines disagree", name)
			}
		}
	}
}

// The benchmarks show that the time is linear.
func TestOneVeryLongWord(t *testing.T) {
	for _, name := range []string{"gpt2", "llama2", "qwen2", "t5", "bert", "added"} {
		tok := open(t, "case:"+name)
		for _, unit := range []string{"a", " ", "\u0316\u0301", "🪸"} {
			word := strings.Repeat(unit, 1<<16/len(unit))
			e := must(tok.Encode(word))
			if lossless := name == "gpt2" || name == "llama2"; lossless && must(tok.Decode(e.IDs)) != word {
				t.Errorf("%s: a long run of %q does not come back", name, unit)
			}
		}
	}
}
