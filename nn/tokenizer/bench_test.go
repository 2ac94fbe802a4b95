package tokenizer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/nn/tokenizer"
)

// testdata/peer.py times Python's tokenizers on the same rows. The real models need REEF_TEST_MODELS.
var benchmarked = []string{
	"file:sentence-transformers/all-MiniLM-L6-v2", "file:distilbert/distilgpt2", "file:HuggingFaceTB/SmolLM2-135M-Instruct",
	"file:google-t5/t5-small", "file:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "case:llama2", "case:qwen2",
}

func BenchmarkLoad(b *testing.B) {
	for _, name := range benchmarked[:5] {
		b.Run(filepath.Base(name), func(b *testing.B) {
			path := must(realFiles(b, strings.TrimPrefix(name, "file:"))("tokenizer.json"))
			for b.Loop() {
				must(tokenizer.Load(path))
			}
		})
	}
}

func BenchmarkEncode(b *testing.B) {
	prose := string(must(os.ReadFile("../../docs/tutorial.md")))
	letters := strings.Map(func(c rune) rune {
		if c < 'a' || c > 'z' {
			return -1
		}
		return c
	}, prose)
	inputs := map[string][]string{"prose": strings.Split(prose, "\n\n"), "awkward": texts(1000)}
	rows := []string{"prose", "awkward"}
	for _, size := range []int{1 << 14, 1 << 20} {
		row := fmt.Sprint("word", size)
		rows, inputs[row] = append(rows, row), []string{strings.Repeat(letters, size/len(letters)+1)[:size]}
	}
	for _, name := range benchmarked {
		b.Run(filepath.Base(name), func(b *testing.B) {
			tok := open(b, name)
			for _, row := range rows {
				b.Run(row, func(b *testing.B) {
					b.SetBytes(int64(len(strings.Join(inputs[row], ""))))
					for b.Loop() {
						for _, text := range inputs[row] {
							must(tok.Encode(text, tokenizer.Truncate(0)))
						}
					}
				})
			}
		})
	}
}
