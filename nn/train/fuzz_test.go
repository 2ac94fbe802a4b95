package train_test

import (
	"path/filepath"
	"testing"

	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// FuzzRecord resumes from a checkpoint whose record of the loop is any text.
func FuzzRecord(f *testing.F) {
	tensors, metadata, err := safetensors.Load("testdata/v1-sgd.safetensors")
	f.Add(tt.Must(storage.ToSlice[byte](tt.Must(tensors, err)["loop"])))
	for _, record := range []string{
		`null`, `{"trained":true}`, `{"epochs":[{},null],"best":2}`, `{"epochs":[{},{},{},{}],"best":1,"frozen":{"x":true}}`,
		`{"names":["other"],"sums":["1","0","NaN"]}`, `{"trained":true,"names":[],"sums":["1e300","-1"]}`,
		`{"trained":true,"names":["loss"],"sums":["0","0","0"]}`,
	} {
		f.Add([]byte(record))
	}
	path := filepath.Join(f.TempDir(), "run")
	f.Fuzz(func(t *testing.T, record []byte) {
		tensors["loop"] = tt.Must(storage.FromSlice(record))
		l := version1Loop("sgd", 9)
		l.Checkpoint, l.Epochs = tt.Must(path, safetensors.Save(path, tensors, metadata)), 2
		h, err := l.Run(t.Context())
		if err == nil && (len(h.Epochs) < l.Epochs || h.Best < 0 || h.Best > len(h.Epochs)) {
			t.Errorf("the run ended after %d epochs, of which %d is the best", len(h.Epochs), h.Best)
		}
	})
}
