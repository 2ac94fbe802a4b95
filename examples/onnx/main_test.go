package main

import (
	"os"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained/hub"
)

func TestRealModel(t *testing.T) {
	if os.Getenv("REEF_TEST_MODELS") == "" {
		t.Skip("set REEF_TEST_MODELS to run it")
	}
	file := tensortest.Must(hub.File(t.Context(), "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
	var text strings.Builder
	if err := describe(&text, graph.CPU(), file, "sequence_length=7", 1); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"input_ids int64[batch_size sequence_length]", "last_hidden_state float32[1 7 384]"} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("%q is not in:\n%s", want, &text)
		}
	}
	if err := describe(&text, graph.CPU(), file, "length=7", 1); err == nil {
		t.Error("the size of an unknown axis is accepted")
	}
}
