package nn_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

func TestNamesAsPeopleHaveThem(t *testing.T) {
	base := nn.Base("bert")
	for _, c := range []struct {
		file, model string
		opts        []nn.FileOption
		want        []float64 // by sorted name, or nil for a mismatch
	}{
		{"n.gamma n.beta e.position_ids l.rotary_emb.inv_freq n.num_batches_tracked", "n.weight n.bias", nil, []float64{1, 1}},
		{"gamma weight", "weight", nil, nil},
		{"n.gamma", "n.gamma", nil, []float64{1}},
		{"bert.n.gamma cls.w", "n.weight", []nn.FileOption{base}, []float64{1}},
		{"n.w", "bert.n.w head.w", []nn.FileOption{base, nn.Skip("head")}, []float64{1, 0}},
		{"n.w", "bert.n.w head.w", []nn.FileOption{base}, nil},
		{"bert.w cls.w head.w", "bert.w head.w", []nn.FileOption{base}, []float64{1, 1}},
		{"bert.w head.w head.scale", "bert.w head.w", []nn.FileOption{base}, nil},
		{"bert.w bert.scale", "w", []nn.FileOption{base}, nil},
		{"m.bert.w m.cls.w other", "w", []nn.FileOption{base, nn.Prefix("m")}, []float64{1}},
		{"h.0.attn.bias h.0.w", "h.0.w", []nn.FileOption{nn.Ignore("h.*.attn", "w", "unused")}, []float64{1}},
		{"h.c_attn.bias w", "w", []nn.FileOption{nn.Ignore("attn.bias")}, nil},
		{"w", "pool.a pool.b w", []nn.FileOption{nn.Optional("pool", "unused")}, []float64{0, 0, 1}},
		{"pool.a pool.b w", "pool.a pool.b w", []nn.FileOption{nn.Optional("pool")}, []float64{1, 1, 1}},
		{"pool.a w", "pool.a pool.b w", []nn.FileOption{nn.Optional("pool")}, nil},
		{"A B", "a b", []nn.FileOption{nn.Skip("b"), nn.Places(func(n string) nn.Place { return nn.Place{Name: strings.ToUpper(n)} })}, []float64{1, 0}},
	} {
		m := filledWith(0, strings.Fields(c.model)...)
		err := nn.Load(savedTo(t, filledWith(1, strings.Fields(c.file)...)), m, c.opts...)
		if _, mismatch := errors.AsType[*nn.MismatchError](err); mismatch != (c.want == nil) || !mismatch && !slices.Equal(m.firsts(), c.want) {
			t.Errorf("%q into %q: got %v, %v", c.file, c.model, m.firsts(), err)
		}
	}
}

func TestBatchNormCounter(t *testing.T) {
	path, layer := savedTo(t, nn.NewBatchNorm(2), nn.Skip("num_batches_tracked")), nn.NewBatchNorm(2)
	if err := nn.Load(path, layer); err != nil {
		t.Error(err)
	}
	layer.NumBatchesTracked = graph.NewVariable(tt.Of(storage.Int64, []int{1}, 7))
	path, layer = savedTo(t, layer), nn.NewBatchNorm(2)
	if err := nn.Load(path, layer); err != nil {
		t.Error(err)
	}
	tt.Equal(t, "the counter", tt.Must(layer.NumBatchesTracked.Value()), storage.Int(7))
}

func TestPlacesWorkBothWays(t *testing.T) {
	type model struct{ Q, K, Out, Spare *graph.Variable }
	places := nn.Places(func(name string) nn.Place {
		fused := nn.Place{Name: "qk", Transposed: true, Part: true}
		return map[string]nn.Place{"q": fused, "k": fused, "out": {Name: "proj", Transposed: true}}[name]
	})
	matrix := func(rows int, values ...float64) *storage.Tensor {
		return tt.Of(storage.Float32, []int{rows, len(values) / rows}, values...)
	}
	q, k, out := matrix(2, 1, 2, 3, 4), matrix(1, 5, 6), matrix(2, 1, 2, 3, 4, 5, 6)
	m := model{graph.NewVariable(q), graph.NewVariable(k), graph.NewVariable(out), graph.NewVariable(k)}
	path := savedTo(t, m, places)
	file, metadata, _ := safetensors.Load(path)
	if len(file) != 2 || metadata["format"] != "pt" {
		t.Fatal(slices.Collect(maps.Keys(file)), metadata)
	}
	tt.Equal(t, "qk", file["qk"], matrix(2, 1, 3, 5, 2, 4, 6))
	tt.Equal(t, "proj", file["proj"], matrix(3, 1, 4, 2, 5, 3, 6))
	if err := nn.Save(path, m, places, nn.Skip("k")); err == nil {
		t.Error("half an entry was saved")
	}

	m = model{zerosLike(q), zerosLike(k), zerosLike(out), zerosLike(k)}
	if err := nn.Load(path, m, places); err != nil {
		t.Fatal(err)
	}
	for v, want := range map[*graph.Variable]*storage.Tensor{m.Q: q, m.K: k, m.Out: out} {
		tt.Equal(t, "loaded", tt.Must(v.Value()), want)
	}
	m.K = zerosLike(q)
	if err := nn.Load(path, m, places); err == nil || !strings.Contains(err.Error(), "the model needs float32[2 4]") {
		t.Error(err)
	}
	m.K = zerosLike(out)
	if err := nn.Load(path, m, places); err == nil || !strings.Contains(err.Error(), `two parts are named "qk"`) {
		t.Error(err)
	}
}
