package main

import (
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained"
)

func TestChatsBeyondTheModelsLength(t *testing.T) {
	g := tensortest.Must(pretrained.NewGenerator(t.Context(), graph.CPU(), families.Folder(t, "generator"), pretrained.MaxLength(80)))
	var out strings.Builder
	const question = "a café for five €\n"
	in := strings.Repeat(question, 4) + strings.Repeat("a", 80) + "\n/new\n" + question + "/quit\n" + question
	if err := (chat{g, &out, []pretrained.GenerateOption{pretrained.MaxTokens(4)}}).run("be brief.", strings.NewReader(in)); err != nil {
		t.Fatal(err)
	}
	// The first answer is transformers', and comes again after /new.
	said := strings.Split(out.String(), "\n> ")
	if len(said) != 9 || said[1] != "gjta [token limit]\n" || said[7] != said[1] || !strings.Contains(said[5], "too long") || strings.Count(out.String(), "too long") != 1 {
		t.Errorf("the chat was %q", said)
	}
}
