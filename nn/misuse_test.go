package nn_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestMisuse(t *testing.T) {
	var g *graph.Graph
	rng := rand.New(rand.NewPCG(1, 2))
	x := func(shape ...int) *graph.Node { return ops.Zeros(g, storage.Float32, shape...) }
	ints := func(shape ...int) *graph.Node { return ops.Zeros(g, storage.Int64, shape...) }
	attention, lstm := nn.NewMultiheadAttention(rng, 4, 2), nn.NewLSTM(rng, 4, 3)
	attend := func(opts ...nn.AttentionOption) { attention.ForwardWith(x(2, 3, 4), x(2, 3, 4), x(2, 3, 4), opts...) }
	cache := nn.NewCache(1, 2, 2)
	if err := cache.Reserve(2, 8); err != nil {
		t.Fatal(err)
	}
	step := func() *nn.CacheStep { return cache.Extend(x(2, 3), nil, nil, nil) }
	for want, misuse := range map[string]func(){
		"nn.NewLinear(): the option Stride does not apply":        func() { nn.NewLinear(rng, 2, 2, nn.Stride(2)).Forward(x()) },
		"nn.NewConv2D(): the option OutputPadding does not apply": func() { nn.NewConv2D(rng, 2, 2, 3, nn.OutputPadding(1)).Forward(x()) },
		"nn.NewConv1D(): the option KernelWidth does not apply":   func() { nn.NewConv1D(rng, 2, 2, 3, nn.KernelWidth(1)).Forward(x()) },
		"nn.NewLayerNorm(): the option Momentum does not apply":   func() { nn.NewLayerNorm(2, nn.Momentum(0.5)).Forward(x()) },
		"the option LabelSmoothing does not apply":                func() { nn.MSELoss(x(2), x(2), nn.LabelSmoothing(0.1)) },

		"negative":                              func() { nn.NewLinear(rng, -1, 2).Forward(x()) },
		"the random source is nil":              func() { nn.NewEmbedding(nil, 2, 2).Forward(x()) },
		"parameters must be floats, not int32":  func() { nn.NewLinear(rng, 2, 2, nn.DataType(storage.Int32)).Forward(x()) },
		"Stride must be at least 1, but is 0":   func() { nn.NewConv2D(rng, 2, 2, 3, nn.Stride(1, 0)).Forward(x()) },
		"Padding has 0 sizes":                   func() { nn.NewConv2D(rng, 2, 2, 3, nn.Padding()).Forward(x()) },
		"4 and 3 channels do not both split":    func() { nn.NewConv2D(rng, 4, 3, 3, nn.Groups(2)).Forward(x()) },
		"the kernel's size must be at least 1":  func() { nn.NewConvTranspose2D(rng, 2, 2, 0).Forward(x()) },
		"PaddingIndex 2 is out of range":        func() { nn.NewEmbedding(rng, 2, 2, nn.PaddingIndex(2)).Forward(x()) },
		"Eps must be finite and not negative":   func() { nn.NewRMSNorm(2, nn.Eps(-1)).Forward(x()) },
		"Momentum must be from 0 to 1":          func() { nn.NewBatchNorm(2, nn.Momentum(math.NaN())).Forward(x()) },
		"4 channels do not split into 0 groups": func() { nn.NewGroupNorm(0, 4).Forward(x()) },
		"the probability 50 is not in [0, 1]":   func() { nn.NewDropout(rng, 50).Forward(x()) },
		"6 features do not split among 4 heads": func() { nn.NewTransformerBlock(rng, 6, 4, 8).Forward(x()) },
		"the activation is nil":                 func() { nn.NewTransformerBlock(rng, 4, 4, 8, nn.Activation(nil)).Forward(x()) },
		"DropoutRate applies between layers":    func() { nn.NewGRU(rng, 2, 2, nn.DropoutRate(0.5)).Forward(x()) },
		"Layers must be at least 1":             func() { nn.NewLSTM(rng, 2, 2, nn.Layers(0)).Forward(x()) },

		"one for each row of logits; use Squeeze":              func() { nn.CrossEntropy(x(4, 2), ints(4, 1)) },
		"the classes go on the last axis":                      func() { nn.CrossEntropy(x(2, 3, 5), ints(2, 5)) },
		"for one-hot labels, use ArgMax":                       func() { nn.CrossEntropy(x(4, 2), ints(4, 2)) },
		"Linear(float32[5 3]): the input must have 2 features": func() { nn.NewLinear(rng, 2, 2).Forward(x(5, 3)) },
		"the input is float32, but the layer is float64":       func() { nn.NewLinear(rng, 2, 2, nn.DataType(storage.Float64)).Forward(x(2)) },

		"the input has 3 channels":           func() { nn.NewConv2D(rng, 2, 2, 1).Forward(x(1, 3, 4, 4)) },
		"the indices must be int32 or int64": func() { nn.NewEmbedding(rng, 2, 2).Forward(x(2)) },
		"the input must have 3 features":     func() { nn.NewLayerNorm(3, nn.NoAffine()).Forward(x()) },
		"the input must be [batch, 3, ...]":  func() { nn.NewBatchNorm(3).Forward(x(2, 4, 3)) },
		"more than one value per channel":    func() { nn.NewBatchNorm(3).Forward(x(1, 3)) },
		"the layer is nil":                   func() { nn.Recompute(nil).Forward(x()) },
		"layer 1 is nil":                     func() { nn.Sequential{nn.LayerFunc(ops.ReLU), nil}.Forward(x()) },

		"the inputs must be [batch, time, features]": func() { attention.Forward(x(3, 4)) },
		"the batch sizes 2 and 1 differ":             func() { attention.ForwardWith(x(2, 3, 4), x(1, 3, 4), x(1, 3, 4)) },
		"the key must have 4 features":               func() { attention.ForwardWith(x(2, 3, 4), x(2, 3, 5), x(2, 3, 4)) },
		"the padding mask must have shape [2 3]":     func() { attend(nn.PaddingMask(x(3, 2))) },
		"the attention mask must be [queries, keys]": func() { attend(nn.AttentionMask(x(2, 3, 3))) },
		"a mask must be bool or uint8, not int64":    func() { attend(nn.PaddingMask(ints(2, 3))) },
		"a node is nil":                             func() { attend(nn.PaddingMask(nil)) },
		"the cache is nil":                          func() { attend(nn.Cached(nil)) },
		"the cache is for a batch of 1":             func() { attend(nn.Cached(attention.NewCache(1, 8))) },
		"3 positions do not fit a cache of 2":       func() { attend(nn.Cached(attention.NewCache(2, 2))) },
		"a layer of another shape":                  func() { attend(nn.Cached(nn.NewMultiheadAttention(rng, 4, 1).NewCache(2, 8))) },
		"2 heads do not split among 3":              func() { nn.NewMultiheadAttention(rng, 4, 2, nn.KeyValueHeads(3)).Forward(x()) },
		"Rotary needs heads of an even size":        func() { nn.NewMultiheadAttention(rng, 6, 2, nn.Rotary(100)).Forward(x()) },
		"their size must be positive":               func() { nn.NewCache(0, 2, 2).Extend(x(2, 3), nil, nil, nil) },
		"the cache has no room; call Reserve":       func() { nn.NewCache(1, 2, 2).Extend(x(2, 3), nil, nil, nil) },
		"does not fit a cache of 2 rows":            func() { cache.Extend(x(3, 3), nil, nil, nil) },
		"int32 or int64 of shape [2], or nil":       func() { cache.Extend(x(2, 3), nil, ints(3), nil) },
		"layer 1 is out of range for a cache of 1":  func() { attend(nn.InCache(step(), 1)) },
		"the keys must have shape [2 2 3 2]":        func() { step().Attend(0, x(2, 2, 3, 2), x(2, 1, 3, 2), x(2, 2, 3, 2)) },
		"KeyLengths does not go with a cache":       func() { attend(nn.InCache(step(), 0), nn.KeyLengths(ints(2))) },
		"with at least one step":                    func() { lstm.Forward(x(2, 0, 4)) },
		"the lengths must be integers":              func() { lstm.ForwardWith(x(2, 3, 4), x(2), nil, nil) },
		"the lengths must have shape [2]":           func() { lstm.ForwardWith(x(2, 3, 4), ints(2, 1), nil, nil) },
		"the initial state must have shape [1 2 3]": func() { lstm.ForwardWith(x(2, 3, 4), nil, nil, x(2, 3)) },

		"the shapes [4 1] and [4] differ":          func() { nn.MSELoss(x(4, 1), x(4)) },
		"it takes floats, not int64; use Cast":     func() { nn.BCEWithLogits(x(4), ints(4)) },
		"PerExample and Summed exclude each other": func() { nn.L1Loss(x(4), x(4), nn.PerExample(), nn.Summed()) },
		"or soft targets of shape [4 3]; use Cast": func() { nn.CrossEntropy(x(4, 3), x(4)) },
		"the labels must have shape [4]":           func() { nn.CrossEntropy(x(4, 3), ints(4, 1)) },
		"IgnoreIndex needs integer labels":         func() { nn.CrossEntropy(x(4, 3), x(4, 3), nn.IgnoreIndex(0)) },
		"the class weights must have shape [3]":    func() { nn.CrossEntropy(x(4, 3), ints(4), nn.ClassWeights(x(4))) },
		"LabelSmoothing must be from 0 to 1":       func() { nn.CrossEntropy(x(4, 3), ints(4), nn.LabelSmoothing(2)) },
		"the positive weights must broadcast":      func() { nn.BCEWithLogits(x(4), x(4), nn.PositiveWeights(x(4, 1))) },
		"delta must be positive":                   func() { nn.HuberLoss(x(4), x(4), 0) },
		"the margin must not be negative":          func() { nn.TripletMarginLoss(x(4), x(4), x(4), -1) },
		"but a scalar has none":                    func() { nn.KLDiv(x(), x()) },
	} {
		_, err := graph.NewFunc(graph.CPU(), func(current *graph.Graph, _ []*graph.Node) []*graph.Node {
			g = current
			misuse()
			return nil
		}, graph.Training()).Call()
		var e *graph.Error
		if !errors.As(err, &e) || !strings.Contains(err.Error(), want) || !strings.HasSuffix(e.File, "misuse_test.go") {
			t.Errorf("got %v, want an error from this file with %q", err, want)
		}
	}
}

func TestAFailedConstructorIsReportedByEachUse(t *testing.T) {
	rng, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "weights")
	if err := nn.Save(path, nn.Sequential{nn.NewLinear(rng, 2, 2)}); err != nil {
		t.Fatal(err)
	}
	for _, layer := range []nn.Layer{nn.NewLinear(rng, -1, 2), nn.NewGRU(rng, -1, 2), nn.NewTransformerBlock(rng, 4, 2, -1)} {
		model := nn.Sequential{layer}
		for _, err := range []error{nn.Save(path, model), nn.Load(path, model), nn.Load(path, model, nn.Partial(new(nn.MismatchError)))} {
			if err == nil || !strings.Contains(err.Error(), "negative") {
				t.Errorf("%T gave %v", layer, err)
			}
		}
	}
}

func TestLayersThatAreNotSet(t *testing.T) {
	for _, layer := range []nn.Layer{
		new(nn.Linear), new(nn.Embedding), new(nn.Conv1D), new(nn.Conv2D), new(nn.ConvTranspose1D), new(nn.ConvTranspose2D),
		new(nn.LayerNorm), new(nn.RMSNorm), new(nn.GroupNorm), new(nn.BatchNorm),
		new(nn.MultiheadAttention), new(nn.TransformerBlock), new(nn.LSTM), new(nn.GRU),
	} {
		pointer := reflect.TypeOf(layer)
		for _, layer := range []nn.Layer{layer, reflect.Zero(pointer).Interface().(nn.Layer)} {
			_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				return []*graph.Node{layer.Forward(in[0])}
			}, storage.Scalar[float32](1))
			if want := "make it with nn.New" + pointer.Elem().Name(); err == nil || !strings.HasSuffix(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}
