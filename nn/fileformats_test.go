package nn_test

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func zerosLike(t *storage.Tensor) *graph.Variable {
	return graph.NewVariable(tt.Must(storage.New(t.DataType(), t.Shape()...)))
}

// expectLoads compares what Load makes of a file with the tensors of another. Both are from testdata/torch/make.py.
func expectLoads(t *testing.T, path, reference string, opts ...nn.FileOption) {
	t.Helper()
	want, _, _ := safetensors.Load("testdata/torch/" + reference)
	m := variableMap{}
	for name, tensor := range want {
		m[name] = zerosLike(tensor)
	}
	if m["tied"] != nil {
		m["tied"] = m["grid"]
	}
	if err := nn.Load(path, m, opts...); err != nil {
		t.Error(err)
		return
	}
	for name, tensor := range want {
		if got := tt.Must(m[name].Value()); !slices.EqualFunc(tt.Values(got), tt.Values(tensor), func(a, b float64) bool {
			return math.Float64bits(a) == math.Float64bits(b) || math.IsNaN(a) && math.IsNaN(b)
		}) {
			t.Errorf("%s of %s is %v, want %v", name, path, got, tensor)
		}
	}
}

func TestLoadWhatTorchSaved(t *testing.T) {
	for _, name := range []string{"zip.pt", "protocol5.pt", "legacy.pt", "pytorch_model.bin.index.json", "."} {
		expectLoads(t, "testdata/torch/"+name, "want.safetensors")
	}
	expectLoads(t, "torch", "want.safetensors", nn.FromFS(os.DirFS("testdata")))
	expectLoads(t, "testdata/torch/checkpoint.pt", "want.safetensors", nn.Prefix("model"))
}

func TestLoadEveryFloat8(t *testing.T) {
	expectLoads(t, "testdata/torch/float8.pt", "float8_want.safetensors")
	expectLoads(t, "testdata/torch/float8.safetensors", "float8_want.safetensors")
}

func TestLoadShards(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(safetensors.Save(dir+"/0", nil, nil), nn.Save(dir+"/1", filledWith(1, "a")), nn.Save(dir+"/2", filledWith(2, "b")), nn.Save(dir+"/3", filledWith(3, "a", "b"))); err != nil {
		t.Fatal(err)
	}
	load := func(text string) (variableMap, error) {
		m, path := filledWith(0, "a", "b"), filepath.Join(dir, "index")
		return m, errors.Join(os.WriteFile(path, []byte(text), 0o600), nn.Load(path, m))
	}
	if m, err := load(` {"metadata": {"total_size": 8}, "weight_map": {"a": "1", "b": "2"}}`); err != nil || !slices.Equal(m.firsts(), []float64{1, 2}) {
		t.Error(m.firsts(), err)
	}
	for text, want := range map[string]string{
		`{"weight_map": {"a": "1", "b": "./0"}}`:   "it has no tensors",
		`{"weight_map": {"a": "1", "b": "4"}}`:     "shard 4: it is missing",
		`{"weight_map": {"a": "1", "b": "1"}}`:     `lists "b", but 1 lacks it`,
		`{"weight_map": {"a": "1", "b": "3"}}`:     `another shard has "a"`,
		`{"weight_map": {"a": "1", "b": "../2"}}`:  "outside the folder",
		`{"weight_map": {"a": "1", "b": "index"}}`: "this is JSON",
		`{"model_type": "bert"}`:                   "no weight_map",

		"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90868376\n": "Git LFS pointer",
		string(tt.Must(os.ReadFile("testdata/torch/code.pt"))):                       `needs the Python code "builtins.print"`,
		string(tt.Must(os.ReadFile("testdata/torch/zip.pt"))[:900]):                  "truncated",
	} {
		if m, err := load(text); err == nil || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), want) || m.firsts()[0] != 0 {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
