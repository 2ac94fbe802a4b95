package checkpoint_test

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// checkLoad requires that a file either changes nothing, or gives a state that survives saving and loading.
func checkLoad(t *testing.T, path string, file []byte, fresh func() any) {
	bytesOf := func(state any) []byte { return tt.Must(os.ReadFile(tt.Must(path, checkpoint.Save(path, state)))) }
	state, again := fresh(), fresh()
	err := os.WriteFile(path, file, 0o600)
	tt.AllocatesAtMost(t, 200*len(file), func() { err = checkpoint.Load(tt.Must(path, err), state) })
	got := bytesOf(state)
	if err == nil {
		tt.Must(0, checkpoint.Load(path, again))
	}
	if want := bytesOf(again); !bytes.Equal(got, want) {
		t.Errorf("after the error %v the state is %q, want %q", err, got, want)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(tt.Must(os.ReadFile("testdata/v1.safetensors")))
	path := filepath.Join(f.TempDir(), "checkpoint")
	f.Fuzz(func(t *testing.T, file []byte) { checkLoad(t, path, file, func() any { return newRun(1) }) })
}

// FuzzPart changes one entry of a file that is otherwise sound.
func FuzzPart(f *testing.F) {
	type state struct {
		Weight *graph.Variable
		RNG    *graph.RNG
		Numbers
	}
	fresh := func() any {
		return &state{graph.NewVariable(storage.Int(0)), graph.NewRNG(0), Numbers{Limit: new(0)}}
	}
	path := filepath.Join(f.TempDir(), "checkpoint")
	tt.Must(0, checkpoint.Save(path, state{graph.NewVariable(storage.Int(1)), graph.NewRNG(1), newKinds(true).Numbers}))
	sound, metadata, _ := safetensors.Load(path)
	delete(metadata, "reef.crc32c")
	for _, name := range []string{"rng", "timing.started", "bytes"} {
		f.Add(name, tt.Must(storage.ToSlice[byte](sound[name])), "1")
	}
	f.Add("rng", []byte("philox:short"), "1")
	f.Fuzz(func(t *testing.T, name string, value []byte, version string) {
		tensors := maps.Clone(sound)
		tensors[name], metadata["reef.checkpoint"] = tt.Must(storage.FromSlice(value)), version
		var file bytes.Buffer
		if safetensors.Write(&file, tensors, metadata) == nil {
			checkLoad(t, path, file.Bytes(), fresh)
		}
	})
}
