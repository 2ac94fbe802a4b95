package nn

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// TestNewLayers compares new layers with PyTorch's, which testdata/layers.py describes.
func TestNewLayers(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	layers := map[string]any{
		"Linear(100, 400)":                     NewLinear(rng, 100, 400),
		"Linear(100, 400, bias=False)":         NewLinear(rng, 100, 400, NoBias()),
		"Conv1d(20, 400, 5)":                   NewConv1D(rng, 20, 400, 5),
		"Conv2d(8, 400, (3, 5), groups=2)":     NewConv2D(rng, 8, 400, 3, KernelWidth(5), Groups(2)),
		"ConvTranspose1d(20, 400, 3)":          NewConvTranspose1D(rng, 20, 400, 3),
		"ConvTranspose2d(8, 400, 3, groups=4)": NewConvTranspose2D(rng, 8, 400, 3, Groups(4)),
		"Embedding(200, 50)":                   NewEmbedding(rng, 200, 50),
		"Embedding(2, 5000, padding_idx=-1)":   NewEmbedding(rng, 2, 5000, PaddingIndex(-1)),
		"LayerNorm(6)":                         NewLayerNorm(6),
		"LayerNorm(6, bias=False)":             NewLayerNorm(6, NoBias()),
		"RMSNorm(6)":                           NewRMSNorm(6),
		"GroupNorm(2, 6)":                      NewGroupNorm(2, 6),
		"BatchNorm2d(6)":                       NewBatchNorm(6),
		"BatchNorm2d(6, affine=False)":         NewBatchNorm(6, NoAffine()),
		"MultiheadAttention(64, 4)":            NewMultiheadAttention(rng, 64, 4),

		"MultiheadAttention(64, 4, bias=False, kdim=16, vdim=200)": NewMultiheadAttention(rng, 64, 4, NoBias(), KeyValueSizes(16, 200)),
		"TransformerEncoderLayer(256, 4, 400)":                     NewTransformerBlock(rng, 256, 4, 400),
		"TransformerEncoderLayer(32, 4, 64, bias=False)":           NewTransformerBlock(rng, 32, 4, 64, NoBias()),
		"LSTM(10, 100, 2, bidirectional=True)":                     NewLSTM(rng, 10, 100, Layers(2), Bidirectional()),
		"GRU(10, 100, bias=False)":                                 NewGRU(rng, 10, 100, NoBias()),

		"Sequential(Linear(9, 400), ReLU(), Dropout(), Sequential(BatchNorm1d(400)))": Sequential{
			NewLinear(rng, 9, 400), LayerFunc(ops.ReLU), NewDropout(rng, 0.5), Sequential{NewBatchNorm(400)},
		},
	}
	var want []struct {
		Layer, Name, Type  string
		Shape              []int
		Trainable          bool
		Mean, Std, Largest float64
	}
	text, err := os.ReadFile("testdata/layers.json")
	if err == nil {
		err = json.Unmarshal(text, &want)
	}
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]entry{}
	for name, layer := range layers {
		for _, e := range entries(layer) {
			got[name+" "+e.Name] = e
		}
	}
	for _, w := range want {
		name := w.Layer + " " + w.Name
		e, ok := got[name]
		if delete(got, name); !ok {
			t.Errorf("%s is missing", name)
			continue
		}
		if v := e.Variable; v.DataType().String() != w.Type || !slices.Equal(v.Shape(), w.Shape) || e.buffer == w.Trainable {
			t.Errorf("%s is %v%v (buffer: %v), want %+v", name, v.DataType(), v.Shape(), e.buffer, w)
		}
		// Both are samples. The limits are four standard errors of a difference, and are zero for constants.
		limit := 4 * math.Sqrt2 * w.Std / math.Sqrt(float64(layout.Count(w.Shape)))
		mean, std, largest := statistics(t, e.Variable)
		isUniform := w.Largest < 2*w.Std
		if math.Abs(mean-w.Mean) > limit || math.Abs(std-w.Std) > limit/math.Sqrt2 ||
			isUniform != (largest < 2*std) || isUniform && math.Abs(largest/w.Largest-1) > 0.03 {
			t.Errorf("%s has mean %.4g, deviation %.4g and largest %.4g, want %+v", name, mean, std, largest, w)
		}
	}
	for name := range got {
		t.Errorf("%s is not in PyTorch's state_dict", name)
	}
}

func statistics(t *testing.T, v *graph.Variable) (mean, std, largest float64) {
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		x := ops.Cast(g.Read(v), storage.Float64)
		return []*graph.Node{ops.Stack(0, ops.Mean(x), ops.Std(x, 0), ops.Norm(x, math.Inf(1)))}
	})
	if err != nil {
		t.Fatal(err)
	}
	values, err := storage.ToSlice[float64](out[0])
	if err != nil {
		t.Fatal(err)
	}
	return values[0], values[1], values[2]
}

func TestALargeTableIsDrawnInPlace(t *testing.T) {
	const rows, size = 20_001, 64
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	layer := NewEmbedding(rand.New(rand.NewPCG(1, 2)), rows, size)
	runtime.ReadMemStats(&after)
	if taken := after.TotalAlloc - before.TotalAlloc; taken > 5*rows*size {
		t.Errorf("a table of %d bytes took %d", 4*rows*size, taken)
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for i, got := range tensortest.Must(storage.ToSlice[float32](tensortest.Must(layer.Weight.Value()))) {
		if want := float32(rng.NormFloat64()); got != want {
			t.Fatalf("element %d is %v, want %v", i, got, want)
		}
	}
}
