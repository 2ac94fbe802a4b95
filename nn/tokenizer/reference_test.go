package tokenizer_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/nn/tokenizer"
)

// This file mirrors testdata/reference.py, and compares digests with that script's.

func TestFixturesMatchPython(t *testing.T) { compare(t, "testdata/tiny.digests") }

func TestRealModelsMatchPython(t *testing.T) { compare(t, "testdata/real.digests") }

func compare(t *testing.T, digests string) {
	const block = 100
	for row := range strings.Lines(string(must(os.ReadFile(digests)))) {
		name, rest, _ := strings.Cut(row, " ")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tok, want := open(t, name), strings.Fields(rest)
			inputs, vary := texts(len(want)*block), !strings.HasPrefix(name, "sweep:")
			if !vary {
				inputs = sweep()
			}
			got := slices.Collect(slices.Chunk(lines(t, tok, inputs, vary, strings.HasSuffix(name, "-Left")), block))
			for i := range want {
				if text := strings.Join(got[i], ""); fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text))) != want[i] {
					t.Fatalf("these lines differ from those of testdata/reference.py %s %d:\n%s", name, i, text)
				}
			}
		})
	}
}

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// open loads a tokenizer by its name in the digests.
func open(t testing.TB, name string) (tok *tokenizer.Tokenizer) {
	var err error
	switch kind, what, _ := strings.Cut(name, ":"); kind {
	case "case", "sweep":
		tok, err = load(t, variant(string(cases()[what])))
	case "folder":
		tok, err = tokenizer.LoadFolder(filepath.Join("testdata/folders", what))
	case "model":
		tok, err = tokenizer.LoadFiles(realFiles(t, what))
	case "file":
		var path string
		if path, err = realFiles(t, what)("tokenizer.json"); err == nil {
			tok, err = tokenizer.Load(path)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

var smallModels = []string{"sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2", "google-t5/t5-small", "dslim/bert-base-NER"}

// realFiles finds the files of a model on the hub, unless REEF_TEST_MODELS leaves it out.
func realFiles(t testing.TB, model string) func(string) (string, error) {
	switch which := os.Getenv("REEF_TEST_MODELS"); {
	case which != "" && which != "small" && which != "all":
		t.Fatalf("REEF_TEST_MODELS is %q, want small or all", which)
	case which == "" || which == "small" && !slices.Contains(smallModels, model):
		t.Skip("REEF_TEST_MODELS leaves this model out")
	}
	return func(name string) (string, error) { return hub.File(t.Context(), model, name) }
}

type object map[string]json.RawMessage

func parse[T any](data []byte) (x T) {
	if err := json.Unmarshal(data, &x); err != nil {
		panic(err)
	}
	return x
}

var cases = sync.OnceValue(func() object { return parse[object](must(os.ReadFile("testdata/cases.json"))) })

// variant returns the tiny model that changes names as its base, with the other parts of changes in place of its own.
func variant(changes string) []byte {
	parts := parse[object]([]byte(changes))
	file := parse[object](must(os.ReadFile("testdata/models/" + parse[string](parts["base"]) + ".json")))
	if parts["model"] != nil {
		model := parse[object](file["model"])
		maps.Copy(model, parse[object](parts["model"]))
		parts["model"] = must(json.Marshal(model))
	}
	maps.Copy(file, parts)
	delete(file, "base")
	return must(json.Marshal(file))
}

func load(t testing.TB, data []byte) (*tokenizer.Tokenizer, error) {
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return tokenizer.Load(path)
}

type random uint64

func (r *random) below(n int) int {
	*r = *r*6364136223846793005 + 1442695040888963407
	return int(*r>>33) % n
}

func texts(count int) []string {
	atoms, r := parse[[]string](must(os.ReadFile("testdata/atoms.json"))), random(1)
	either := func(odds, usual, rare int) int {
		if r.below(odds) > 0 {
			return r.below(usual)
		}
		return r.below(rare)
	}
	out := make([]string, count)
	for i := range out {
		most := 16
		if i%50 == 49 {
			most = 200
		}
		for range r.below(most) {
			if r.below(12) > 0 {
				out[i] += atoms[either(3, len(atoms), 52)]
			} else if c := rune(either(2, 0x20000, 0x3400)); utf8.ValidRune(c) {
				out[i] += string(c)
			} else {
				out[i] += "?"
			}
		}
	}
	return out
}

func sweep() (out []string) {
	for first := rune(0); first < 0x20000; first += 64 {
		var text strings.Builder
		for c := first; c < first+64; c++ {
			text.WriteString("ª" + string(c) + "\u0323 ")
		}
		if utf8.ValidRune(first) {
			out = append(out, text.String())
		}
	}
	return out
}

func lines(t *testing.T, tok *tokenizer.Tokenizer, inputs []string, vary, noWords bool) (out []string) {
	r := random(2)
	for i, text := range inputs {
		var opts []tokenizer.Option
		if turn := i % 7; vary {
			if turn%2 == 1 {
				opts = append(opts, tokenizer.Pair(inputs[i-1]))
			}
			switch turn / 2 {
			case 1:
				opts = append(opts, tokenizer.Truncate(5+i%20))
			case 2:
				opts = append(opts, tokenizer.NoSpecialTokens())
			}
		}
		e, err := tok.Encode(text, opts...)
		noisy := slices.Clone(e.IDs)
		for range 8 {
			noisy = append(noisy, r.below(tok.Size()))
		}
		if err != nil {
			out = append(out, "error\n")
			continue
		}
		var line []byte
		for j, id := range e.IDs {
			if noWords {
				e.Words[j] = 0
			}
			line = fmt.Appendf(line, "%d/%d/%d-%d/%d", id, e.TypeIDs[j], e.Offsets[j].Start, e.Offsets[j].End, e.Words[j])
			if e.Special[j] {
				line = append(line, '*')
			}
			line = append(line, ' ')
		}
		plain, err := tok.Decode(e.IDs)
		full, err2 := tok.Decode(noisy, tokenizer.KeepSpecialTokens())
		if err := cmp.Or(err, err2); err != nil {
			t.Fatal(err)
		}
		out = append(out, fmt.Sprintf("%s%x %x\n", line, plain, full))
	}
	return out
}
