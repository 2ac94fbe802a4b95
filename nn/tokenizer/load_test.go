package tokenizer_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/tokenizer"
)

func splitBy(pattern string) string {
	return fmt.Sprintf(`"pre_tokenizer": {"type": "Split", "pattern": {"Regex": %q}}`, pattern)
}

func chain(part, list, step string, n int) string {
	return fmt.Sprintf(`%q: {"type": "Sequence", %q: [%s]}`, part, list, strings.Repeat(","+step, n)[1:])
}

func TestFaultsAreNamed(t *testing.T) {
	const double = `{"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}`
	erase := func(pattern string) string {
		return fmt.Sprintf(`{"type": "Replace", "pattern": {"Regex": %q}, "content": ""}`, pattern)
	}
	for change, part := range map[string]string{
		`"version": "2.0"`:                                                             `version "2.0"`,
		`"extras": 1`:                                                                  `unknown setting "extras"`,
		`"normalizer": {"type": "Rot13"}`:                                              `normalizer: "Rot13": unknown type`,
		`"normalizer": {"type": "NFC", "strict": true}`:                                `"NFC": unknown setting "strict"`,
		`"normalizer": {"type": "Strip", "strip_left": 3}`:                             `"strip_left" cannot be`,
		`"normalizer": {"type": "Precompiled"}`:                                        "damaged",
		`"pre_tokenizer": {"type": "UnicodeScripts"}`:                                  "UnicodeScripts",
		`"pre_tokenizer": {"type": "Punctuation", "behavior": "Up"}`:                   "Up",
		`"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "often"}`:            "often",
		`"post_processor": {"type": "Other"}`:                                          "Other",
		`"post_processor": {"type": "BertProcessing", "cls": ["x", 9999]}`:             "9999",
		`"post_processor": {"type": "TemplateProcessing"}`:                             "sequence A",
		`"decoder": {"type": "CTC"}`:                                                   "CTC",
		`"truncation": {"max_length": 4, "strategy": "Middle"}`:                        "Middle",
		`"added_tokens": [{"content": "x", "greedy": true}]`:                           "greedy",
		`"model": {"type": "Neural"}`:                                                  "Neural",
		`"model": {"dropout": 0.1}`:                                                    "dropout",
		`"model": {"merges": ["a nothing"]}`:                                           "a nothing",
		`"model": {"vocab": {"a": 4000000000}}`:                                        "4000000000",
		`"added_tokens": [{"content": "` + strings.Repeat("a", 4097) + `"}]`:           "4096 bytes",
		splitBy(`(a)\1`):                                                               "this escape",
		splitBy(`\p{Klingon}`):                                                         "Klingon",
		splitBy(`(?<=a+)b`):                                                            "look-behind",
		splitBy(`((ab){999}){999}`):                                                    "repetition",
		splitBy(`(a|aa)+b`):                                                            "backtracks too much",
		chain("normalizer", "normalizers", `{"type": "NFC"}`, 64):                      "64 steps",
		splitBy("(?i)" + strings.Repeat("[", 4000) + `\w` + strings.Repeat("]", 4000)): "so many classes",
		chain("normalizer", "normalizers", erase(`((a|b){0,99}){0,99}`), 60):           "repetition",
		chain("normalizer", "normalizers", erase(`a*b`), 60):                           "backtracks too much",
		chain("normalizer", "normalizers", double, 60):                                 "makes the text longer",
		chain("decoder", "decoders", double, 60):                                       "times as long",
		`"model": {"unk_token": "<?>", "vocab": {"b": 0}, "merges": []}`:               "<?>",
	} {
		tok, err := load(t, variant(`{"base": "gpt2", `+change+`}`))
		if err == nil {
			var e tokenizer.Encoding
			if e, err = tok.Encode(strings.Repeat("a", 100)); err == nil {
				_, err = tok.Decode(e.IDs)
			}
		}
		wantError(t, err, part)
	}
}

func TestFilesThatAreNoTokenizer(t *testing.T) {
	for data, part := range map[string]string{
		"": "not JSON", `{"model": {`: "not JSON", "\"\xff\"": "UTF-8", "[]": "want an object", `{"a": 0}`: `no "model"`,
		"version https://git-lfs.github.com/spec/v1": "Git LFS",
	} {
		_, err := load(t, []byte(data))
		wantError(t, err, part)
	}
	dir := t.TempDir()
	_, err := tokenizer.Load(dir)
	wantError(t, err, "LoadFolder")
	huge := must(os.Create(filepath.Join(dir, "huge")))
	defer huge.Close()
	_, err = tokenizer.Load(must(huge.Name(), huge.Truncate(128<<20+1)))
	wantError(t, err, "over the limit")
}

// exercise checks what holds for any file that loads.
func exercise(t *testing.T, file []byte, text string) {
	if tok, err := tokenizer.Parse(file); err == nil {
		exerciseLoaded(t, tok, text)
	}
}

func exerciseLoaded(t *testing.T, tok *tokenizer.Tokenizer, text string) {
	for _, opt := range []tokenizer.Option{tokenizer.Pair(text), tokenizer.Literal(), tokenizer.Truncate(5)} {
		e, _ := tok.Encode(text, opt)
		for i, s := range e.Offsets {
			if !utf8.ValidString(text[s.Start:s.End]) || e.IDs[i] < 0 || e.IDs[i] >= tok.Size() {
				t.Fatalf("token %d has the id %d and the offsets %v", i, e.IDs[i], s)
			}
		}
		if out, _ := tok.Decode(append(e.IDs, 0, 1, 2), tokenizer.KeepSpecialTokens()); !utf8.ValidString(out) {
			t.Fatalf("decoded %q", out)
		}
	}
}

const fuzzText = "\x01The ab e\u0301 <s> 你好ｶﾞ  12 😀\n"

var fuzzModels = []string{
	`{"vocab": {"<unk>": 0, "a": 1, "b": 2, "ab": 3, "<0x20>": 4}, "merges": ["a b"], "unk_token": "<unk>", "byte_fallback": true}`,
	`{"vocab": {"[UNK]": 0, "a": 1, "##b": 2}, "max_input_chars_per_word": 9}`,
	`{"vocab": [["<unk>", 0], ["a", -1.5], ["ab", -2e0]], "unk_id": 0}`,
}

// smallFiles returns the cases, each with a model of a few tokens.
func smallFiles() (files [][]byte) {
	for i, name := range slices.Sorted(maps.Keys(cases())) {
		file := parse[object](variant(string(cases()[name])))
		file["model"] = []byte(fuzzModels[i%len(fuzzModels)])
		if data := must(json.Marshal(file)); len(data) < 3000 {
			files = append(files, data)
		}
	}
	return files
}

func charsMap() []byte {
	type normalizer struct {
		Data []byte `json:"precompiled_charsmap"`
	}
	return parse[normalizer](parse[object](cases()["Precompiled"])["normalizer"]).Data
}

func exerciseCharsMap(t *testing.T, data []byte, text string) {
	const file = `{"model": %s, "normalizer": {"type": "Precompiled", "precompiled_charsmap": %q}}`
	exercise(t, fmt.Appendf(nil, file, fuzzModels[2], base64.StdEncoding.EncodeToString(data)), text)
}

func FuzzLoad(f *testing.F) {
	for _, file := range smallFiles() {
		f.Add(file, fuzzText)
	}
	f.Fuzz(exercise)
}

func FuzzPrecompiled(f *testing.F) {
	f.Add(charsMap(), fuzzText)
	f.Fuzz(exerciseCharsMap)
}

// FuzzFolder replaces one file of a folder that has no tokenizer.json, or that adds to it.
func FuzzFolder(f *testing.F) {
	var paths []string
	root := f.TempDir()
	must(0, os.CopyFS(root, os.DirFS("testdata/folders")))
	for _, path := range must(filepath.Glob(filepath.Join(root, "*", "*"))) {
		f.Add(uint(len(paths)), must(os.ReadFile(path)))
		paths = append(paths, path)
	}
	f.Fuzz(func(t *testing.T, i uint, content []byte) {
		path := paths[i%uint(len(paths))]
		old := must(os.ReadFile(path))
		defer func() { must(0, os.WriteFile(path, old, 0o600)) }()
		must(0, os.WriteFile(path, content, 0o600))
		if tok, err := tokenizer.LoadFolder(filepath.Dir(path)); err == nil {
			exerciseLoaded(t, tok, fuzzText)
		}
	})
}

// Each token would be within the steps for a text of its size.
func TestAddedTokensShareTheirSteps(t *testing.T) {
	var tokens []string
	for i := range 1000 {
		tokens = append(tokens, fmt.Sprintf(`{"content": "%0500d", "normalized": true}`, i))
	}
	_, err := load(t, variant(`{"base": "gpt2", "normalizer": {"type": "Replace", "pattern": {"Regex": "0*x"}, "content": ""},
		"added_tokens": [`+strings.Join(tokens, ",")+`]}`))
	wantError(t, err, "backtracks too much")
}

func TestDamagedFiles(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	files, table, inputs, r := smallFiles(), charsMap(), texts(200), random(4)
	for range tensortest.Rounds(500) {
		file, text := files[r.below(len(files))], inputs[r.below(len(inputs))]+fuzzText
		for range 1 + r.below(2) {
			file = tensortest.Damaged(rng, file)
		}
		exercise(t, file, text)
		damaged := slices.Clone(table)
		for range 20 {
			damaged[r.below(len(damaged)*9/10)] = byte(r.below(256))
		}
		exerciseCharsMap(t, damaged, text)
	}
}
