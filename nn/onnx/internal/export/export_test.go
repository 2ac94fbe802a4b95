package export_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/onnx/internal/encode"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestNames(t *testing.T) {
	path, layer := filepath.Join(t.TempDir(), "model.onnx"), nn.NewLinear(source(), 4, 3)
	inputs := []onnx.Info{{Name: "x", DataType: storage.Float32, Shape: []int{1, 5, 4}, Axes: []string{"batch", "length"}}}
	tensortest.Must(path, onnx.Export(path, nil, one(func(x node) nodes {
		y := layer.Forward(x)
		return nodes{y, y, x, ops.Flatten(y, 1), x.Graph().Read(layer.Bias)}
	}), inputs, onnx.OutputNames("y", "again", "same", "flat", "value_0")))
	m := tensortest.Must(onnx.Load(path))
	const want = "[x float32[batch length 4]] [y float32[batch length 3] again float32[batch length 3] same float32[batch length 4] flat float32[batch ?] value_0 float32[3]]"
	if got := fmt.Sprint(m.Inputs(), m.Outputs()); got != want || len(m.Weights) != 2 {
		t.Errorf("got %s with the weights %v, want %s", got, m.Weights, want)
	}
}

func TestSizesBetweenStrides(t *testing.T) {
	s := newSuite(t)
	s.exports("skips", "f b 2 h w", nil, one(func(x node) nodes {
		// These two have the same size unless h is 1 more than a multiple of 32.
		up, down := x, ops.MaxPool2D(ops.Pad(x, 3, 0, 1, 0), 2)
		for i := range 5 {
			if up = ops.MaxPool2D(up, 3, ops.Stride(2), ops.Padding(1)); i > 0 {
				down = ops.MaxPool2D(down, 3, ops.Stride(2), ops.Padding(1))
			}
		}
		return nodes{up, ops.Arange(x.Graph(), storage.Int64, dim(down, 2)), ops.Interpolate(up, ops.Linear, x.Shape()[2:]), down}
	}))
	path := s.path()
	tensortest.Must(path, onnx.Export(path, nil, one(func(x node) nodes {
		return nodes{ops.Arange(x.Graph(), storage.Int64, (dim(x, 0)+31)/32), ops.Zeros(x.Graph(), storage.Int64, dim(x, 0)/32+1)}
	}), infos("f h", example)))
	m := tensortest.Must(onnx.Load(path))
	for n := 150; n < 200; n++ {
		if out := tensortest.Must(m.Run(graph.CPU(), draw("f h", map[string]int{"h": n})...)); out[0].Len() != (n+31)/32 || out[1].Len() != n/32+1 {
			t.Errorf("for %d the results have %d and %d elements", n, out[0].Len(), out[1].Len())
		}
	}
}

// expectCount requires the file for a count of one axis to be right at a range of sizes. It returns the error of the export.
func expectCount(t *testing.T, name string, example, from, to int, count func(n int) int) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.onnx")
	f := one(func(x node) nodes { return nodes{ops.Full(x.Graph(), storage.Int64, count(dim(x, 0)))} })
	if err := onnx.Export(path, nil, f, infos("f t", map[string]int{"t": example})); err != nil {
		return err
	}
	m := tensortest.Must(onnx.Load(path))
	for n := from; n <= to; n++ {
		got := tensortest.Must(m.Run(graph.CPU(), tensortest.Must(storage.New(storage.Float32, n))))[0]
		if tensortest.Values(got)[0] != float64(count(n)) {
			t.Errorf("%s of %d is %v, want %d", name, n, got, count(n))
			break
		}
	}
	return nil
}

func TestCountsFollowTheirAxis(t *testing.T) {
	upTo512 := func(n int) int { return make([]int, 513)[n] + n }
	for _, c := range []struct {
		name            string
		example, around int
		count           func(n int) int
	}{
		{"frames", 16000, 2000, func(n int) int { return len(make([]byte, n-400))/160 + 1 }},
		{"blocks", 5, 1536, func(n int) int { return (n + 511) / 512 }},
		{"the start of a window", 5, 700, func(n int) int { return max(n-700, 0) }},
		{"what a short one lacks", 50, 40, func(n int) int { return max(40-n, 0) }},
		{"a bound near the model's limit", 5, 384, func(n int) int { return min(upTo512(n), 384) }},
	} {
		if err := expectCount(t, c.name, c.example, c.around-2, c.around+2, c.count); err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
	}
	for name, count := range map[string]func(n int) int{
		"a far threshold":            func(n int) int { return min(n/9000, 1) },
		"a threshold near the limit": func(n int) int { return min(upTo512(n)/300, 1) * (n % 7) },
	} {
		expectError(t, expectCount(t, name, 5, 300, 302, count), "no expression of the shapes")
	}
}

func TestModelThatTakesOnlySomeSizes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.onnx")
	f := one(func(x node) nodes { return nodes{ops.Sum(ops.Reshape(x, 4, dim(x, 0)/20, 5), 0)} })
	tensortest.Must(path, onnx.Export(path, nil, f, infos("f t", map[string]int{"t": 20})))
	in := draw("f t", map[string]int{"t": 700})
	got, err := tensortest.Must(onnx.Load(path)).Run(graph.CPU(), in...)
	newSuite(t).compare("the sums", got, tensortest.Must(graph.Eval(graph.CPU(), f, in...)), err)
}

func TestWhatCannotBeDynamic(t *testing.T) {
	for words, f := range map[string]func(x node) node{
		`the axis "t" cannot be dynamic: with b=2 and t=6`: func(x node) node { return ops.Reshape(x, dim(x, 0), 5) },
		"other inputs, types or ranks with b=1":            func(x node) node { return ops.Squeeze(x) },
		"does something else here with b=2 and t=6": func(x node) node {
			for range dim(x, 1) {
				x = ops.Tanh(x)
			}
			return x
		},
		"does something else here with b=2 and t=1025": func(x node) node {
			if dim(x, 1) > 1000 {
				return ops.Sin(x)
			}
			return ops.Tanh(x)
		},
		"other elements": func(x node) node {
			return ops.Const(x.Graph(), tensortest.Of(storage.Float32, []int{2}, 1, float64(dim(x, 1))))
		},
		"no expression of the shapes": func(x node) node { return ops.Add(x, 1<<(dim(x, 1)%5)) },
		"settings to be fixed":        func(x node) node { return ops.MaxPool1D(x, dim(x, 1)) },
	} {
		path := filepath.Join(t.TempDir(), "model.onnx")
		tensortest.Must(path, onnx.Export(path, nil, each(f), infos("f 2 5", nil)))
		before := tensortest.Must(os.ReadFile(path))
		err := onnx.Export(path, nil, each(f), infos("f b t", example))
		if expectError(t, err, words, "export_test.go:"); !errors.As(err, new(*graph.Error)) || string(tensortest.Must(os.ReadFile(path))) != string(before) {
			t.Errorf("%v is no *graph.Error, or the file has changed", err)
		}
	}
}

func TestBadArguments(t *testing.T) {
	dir, layer, in := t.TempDir(), nn.NewLinear(source(), 4, 3), infos("f b 4", example)
	path := filepath.Join(dir, "model.onnx")
	for words, err := range map[string]error{
		"must be a Model, or an nn.Layer": onnx.Export(path, 3, nil, in),
		"must have 4 features":            onnx.Export(path, layer, nil, infos("f b 5", example)),
		"1 outputs, but there are 2":      onnx.Export(path, layer, nil, in, onnx.OutputNames("a", "b")),
		`which "in0" is not`:              onnx.Export(path, layer, nil, in, onnx.OutputNames("in0")),
		`which "bias" is not`:             onnx.Export(path, layer, nil, in, onnx.OutputNames("bias")),
		"the shape of an example":         onnx.Export(path, layer, nil, []onnx.Info{{Name: "x", DataType: storage.Float32, Shape: []int{-1, 4}}}),
		`the axis "b" has the size 2`:     onnx.Export(path, nil, each(ops.Neg), append(in, infos("f b", unseen)...)),
		"0 outputs":                       onnx.Export(path, nil, each(), in),
		"graph.Grad":                      onnx.Export(path, nil, one(func(x node) nodes { return graph.Grad(ops.Sum(x), x) }), in),
		"missing":                         onnx.Export(filepath.Join(dir, "missing", "model.onnx"), layer, nil, in),
	} {
		expectError(t, err, words)
	}
	if left := tensortest.Must(os.ReadDir(dir)); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestLargeModelsHaveExternalData(t *testing.T) {
	defer func(was int64) { encode.MaxBytes = was }(encode.MaxBytes)
	encode.MaxBytes = 8000
	s, rng := newSuite(t), source()
	net := nn.Sequential{nn.NewLinear(rng, 4, 300), nn.NewLinear(rng, 300, 7)}
	path := s.exports("exported", "f b 4", net, each(net.Forward))
	if model, data := tensortest.Must(os.Stat(path)), tensortest.Must(os.Stat(path+".data")); model.Size() > 1000 || data.Size() < 4*300*12 {
		t.Errorf("the model has %d bytes, and its data %d", model.Size(), data.Size())
	}
	loaded, tuned := shaken(tensortest.Must(onnx.Load(path))), s.path()
	tensortest.Must(tuned, loaded.Save(tuned))
	s.matches("saved", "f b 4", tuned, func(_ *graph.Graph, in nodes) nodes { return loaded.Forward(in...) })
}

func TestImportedModelsExportAgain(t *testing.T) {
	s, rng := newSuite(t), source()
	net := nn.Sequential{nn.NewEmbedding(rng, 3, 4), nn.NewLSTM(rng, 4, 4), nn.NewTransformerBlock(rng, 4, 2, 6, nn.Causal())}
	loaded := tensortest.Must(onnx.Load(s.exports("first", "i b t", net, each(net.Forward))))
	s.exports("second", "i b t", loaded, func(_ *graph.Graph, in nodes) nodes { return loaded.Forward(in...) })
}

func TestSameBytesEachTime(t *testing.T) {
	net, files := nn.NewTransformerBlock(source(), 4, 2, 6), map[string]bool{}
	for range 3 {
		path := filepath.Join(t.TempDir(), "model.onnx")
		tensortest.Must(path, onnx.Export(path, net, nil, infos("f b t 4", example)))
		files[string(tensortest.Must(os.ReadFile(path)))] = true
	}
	if len(files) != 1 {
		t.Errorf("there are %d different files", len(files))
	}
}
