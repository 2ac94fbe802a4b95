package tokenizer_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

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
	for change, part := range map[string]string{
		`"version": "2.0"`:                                                   `version "2.0"`,
		`"extras": 1`:                                                        `unknown setting "extras"`,
		`"normalizer": {"type": "Rot13"}`:                                    `normalizer: "Rot13": unknown type`,
		`"normalizer": {"type": "NFC", "strict": true}`:                      `"NFC": unknown setting "strict"`,
		`"normalizer": {"type": "Strip", "strip_left": 3}`:                   `"strip_left" cannot be`,
		`"normalizer": {"type": "Precompiled"}`:                              "damaged",
		`"pre_tokenizer": {"type": "UnicodeScripts"}`:                        "UnicodeScripts",
		`"pre_tokenizer": {"type": "Punctuation", "behavior": "Up"}`:         "Up",
		`"pre_tokenizer": {"type": "Metaspace", "prepend_scheme": "often"}`:  "often",
		`"post_processor": {"type": "Other"}`:                                "Other",
		`"post_processor": {"type": "BertProcessing", "cls": ["x", 9999]}`:   "9999",
		`"post_processor": {"type": "TemplateProcessing"}`:                   "sequence A",
		`"decoder": {"type": "CTC"}`:                                         "CTC",
		`"truncation": {"max_length": 4, "strategy": "Middle"}`:              "Middle",
		`"added_tokens": [{"content": "x", "greedy": true}]`:                 "greedy",
		`"model": {"type": "Neural"}`:                                        "Neural",
		`"model": {"dropout": 0.1}`:                                          "dropout",
		`"model": {"merges": ["a nothing"]}`:                                 "a nothing",
		`"model": {"vocab": {"a": 4000000000}}`:                              "4000000000",
		`"added_tokens": [{"content": "` + strings.Repeat("a", 4097) + `"}]`: "4096 bytes",
		splitBy(`(a)\1`):                                                     "this escape",
		splitBy(`\p{Klingon}`):                                               "Klingon",
		splitBy(`(?<=a+)b`):                                                  "look-behind",
		splitBy(`((ab){999}){999}`):                                          "repetition",
		splitBy(`(a|aa)+b`):                                                  "backtracks too much",
		chain("normalizer", "normalizers", `{"type": "NFC"}`, 64):            "64 steps",
		chain("normalizer", "normalizers", double, 60):                       "makes the text longer",
		chain("decoder", "decoders", double, 60):                             "times as long",
		`"model": {"unk_token": "<?>", "vocab": {"b": 0}, "merges": []}`:     "<?>",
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
	tok, err := tokenizer.Parse(file)
	if err != nil {
		return
	}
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

// Changing bytes, as a fuzzer does, seldom leaves JSON. This changes values.
func TestDamagedFiles(t *testing.T) {
	const rounds = 500
	value := regexp.MustCompile(`[:\[,]("(?:[^"\\]|\\.)*"|[-\w.]+)[,}\]]`)
	odd := strings.Fields(`null true false 0 1 -1 65535 1e99 4294967295 [] {} "" "a" "\u0020" "▁" "ab" "B" "a*" "^|$" "Sequence"`)
	files, table, inputs, r := smallFiles(), charsMap(), texts(200), random(4)
	for range rounds {
		file, text := files[r.below(len(files))], inputs[r.below(len(inputs))]+fuzzText
		for range 1 + r.below(2) {
			all := value.FindAllSubmatchIndex(file, -1)
			at := all[r.below(len(all))]
			file = slices.Concat(file[:at[2]], []byte(odd[r.below(len(odd))]), file[at[3]:])
		}
		exercise(t, file, text)
		damaged := slices.Clone(table)
		for range 20 {
			damaged[r.below(len(damaged)*9/10)] = byte(r.below(256))
		}
		exerciseCharsMap(t, damaged, text)
	}
}
