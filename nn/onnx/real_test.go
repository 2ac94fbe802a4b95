package onnx

import (
	"os"
	"path"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/pretrained/hub"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func TestRealModels(t *testing.T) { runRealModels(t, graph.CPU()) }

// runRealModels compares published files with ONNX Runtime, whose results testdata/real.py has saved.
func runRealModels(t *testing.T, dev graph.Device) {
	if os.Getenv("REEF_TEST_MODELS") == "" {
		t.Skip("set REEF_TEST_MODELS to run it")
	}
	saved, _, err := safetensors.Load("testdata/real.safetensors")
	raise(err)
	for _, c := range []struct {
		repo, file string
		tolerance  float64
	}{
		{"Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", 2e-5},
		{"Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", 0.1}, // the last bit of an activation can decide a whole step of 8 bits
		{"rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", 1e-4},
	} {
		t.Run(path.Base(c.file), func(t *testing.T) {
			m, err := Load(tensortest.Must(hub.File(t.Context(), c.repo, c.file)))
			if err != nil {
				t.Fatal(err)
			}
			in := map[string]*storage.Tensor{}
			for _, info := range m.Inputs() {
				in[info.Name] = saved[c.file+":"+info.Name]
			}
			out, err := m.RunNamed(dev, in)
			if err != nil {
				t.Fatal(err)
			}
			for name, got := range out {
				if err := compareTensors(got, saved[c.file+":"+name], 0, c.tolerance); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		})
	}
}
