package export_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// shaken gives each float variable other values than the zeros and ones that some start with.
func shaken[T any](model T) T {
	rng := source()
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil && v.DataType().IsFloat() {
			values := make([]float64, layout.Count(v.Shape()))
			for i := range values {
				if values[i] = rng.Float64() - 0.5; strings.HasSuffix(n.Name, "running_var") {
					values[i]++
				}
			}
			tensortest.Must(v, v.Set(tensortest.Of(v.DataType(), v.Shape(), values...)))
		}
	})
	return model
}

// expectOps requires the file to have nodes of some ops, and none of those after a minus.
func expectOps(t *testing.T, path, names string) {
	t.Helper()
	file, _ := os.ReadFile(path)
	for name := range strings.FieldsSeq(names) {
		op, isBanned := strings.CutPrefix(name, "-")
		if bytes.Contains(file, append([]byte{4<<3 | 2, byte(len(op))}, op...)) == isBanned {
			t.Errorf("the ops of the file do not fit %s, of %s", name, names)
		}
	}
}

func TestLayers(t *testing.T) {
	s, rng := newSuite(t), source()
	adapted := nn.Sequential{nn.NewLinear(rng, 4, 6), nn.NewTransformerBlock(rng, 6, 2, 8)}
	tensortest.Must(adapted, lora.Attach(rng, adapted, lora.Config{Rank: 2, Dropout: 0.5}))
	for _, c := range []struct {
		inputs, ops string
		layer       nn.Layer
	}{
		{"f b 4", "Gemm -Add -Transpose", nn.NewLinear(rng, 4, 3)},
		{"f b t 4", "MatMul -Reshape", nn.NewLinear(rng, 4, 3, nn.NoBias())},
		{"f b 4 t", "Conv -Add", nn.NewConv1D(rng, 4, 2, 3, nn.Padding(1))},
		{"f b 4 h w", "Conv -Add -Shape", nn.NewConv2D(rng, 4, 6, 3, nn.Stride(2), nn.Groups(2))},
		{"f 4 h w", "Conv", nn.NewConv2D(rng, 4, 1, 3)},
		{"f b 4 t", "ConvTranspose -Add", nn.NewConvTranspose1D(rng, 4, 2, 3)},
		{"f b 4 h w", "ConvTranspose -Add", nn.NewConvTranspose2D(rng, 4, 2, 3, nn.Stride(2), nn.OutputPadding(1))},
		{"i b t", "Gather -Where", nn.NewEmbedding(rng, 3, 4, nn.PaddingIndex(1), nn.Sparse())},
		{"f b t 4", "LayerNormalization -Mul -Add", nn.NewLayerNorm(4)},
		{"f b t 4", "LayerNormalization", nn.NewLayerNorm(4, nn.NoAffine())},
		{"f b t 4", "ReduceMean", nn.NewRMSNorm(4)},
		{"f b 6 h w", "LayerNormalization", nn.NewGroupNorm(2, 6)},
		{"f b 4 h w", "BatchNormalization -Mul", nn.NewBatchNorm(4)},
		{"f b 4", "BatchNormalization", nn.NewBatchNorm(4, nn.NoAffine())},
		{"f b t 4", "LSTM -Scan", nn.NewLSTM(rng, 4, 3, nn.Layers(2), nn.Bidirectional(), nn.DropoutRate(0.5))},
		{"f b t 4", "GRU -Scan", nn.NewGRU(rng, 4, 3, nn.NoBias())},
		{"f b t 8", "Softmax -Exp", nn.NewMultiheadAttention(rng, 8, 4, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(100), nn.SlidingWindow(3))},
		{"f b t 8", "Softmax Gelu -Where", nn.NewTransformerBlock(rng, 8, 2, 6, nn.NormFirst(), nn.Activation(ops.GELU))},
		{"f b 4", "Relu", nn.Sequential{nn.Recompute(nn.NewLinear(rng, 4, 4)), nn.NewDropout(rng, 0.5), nn.LayerFunc(ops.ReLU)}},
		{"f b 4 t", "Conv Add -Mul", nn.Residual{Body: nn.Sequential{nn.NewChannelDropout(rng, 0.5), nn.NewConv1D(rng, 4, 4, 1), nn.NewDropPath(rng, 0.5)}}},
		{"f b t 4", "MatMul", adapted},
	} {
		path := s.exports(c.ops, c.inputs, shaken(c.layer), each(c.layer.Forward))
		expectOps(t, path, c.ops)
		if loaded, err := onnx.Load(path); err == nil {
			for _, p := range nn.Params(c.layer) {
				tensortest.Equal(t, p.Name, tensortest.Must(loaded.Weights[p.Name].Value()), tensortest.Must(p.Variable.Value()))
			}
		}
	}
}

func TestLayersWithMoreInputs(t *testing.T) {
	s, rng := newSuite(t), source()
	lstm, gru, attention := nn.NewLSTM(rng, 4, 3, nn.Bidirectional()), nn.NewGRU(rng, 4, 3, nn.Bidirectional()), nn.NewMultiheadAttention(rng, 4, 2, nn.KeyValueSizes(3, 3))
	s.exports("LSTM", "f b t 4, n b, f 2 b 3", lstm, three(func(x, lengths, state node) nodes {
		y, h, c := lstm.ForwardWith(x, lengths, state, ops.Neg(state))
		return nodes{y, h, c}
	}))
	s.exports("GRU", "f b t 4, n b, f 2 b 3", gru, three(func(x, lengths, h node) nodes { return pair(gru.ForwardWith(x, lengths, h)) }))
	s.exports("attention", "f b s 4, f b t 3, n b, m b t, f s t", attention, func(_ *graph.Graph, in nodes) nodes {
		return nodes{attention.ForwardWith(in[0], in[1], in[1], nn.KeyLengths(in[2]), nn.PaddingMask(in[3]), nn.AttentionMask(in[4]))}
	})
	for _, dt := range []storage.DataType{storage.Float16, storage.BFloat16, storage.Float64} {
		net := nn.Sequential{nn.NewLSTM(rng, 4, 4, nn.DataType(dt)), nn.NewTransformerBlock(rng, 4, 2, 6, nn.DataType(dt))}
		s.within(map[storage.DataType]float64{storage.Float16: 0.02, storage.BFloat16: 0.12, storage.Float64: 1e-5}[dt]).
			exports(dt.String(), "f b t 4", net, each(func(x node) node { return ops.Cast(net.Forward(ops.Cast(x, dt)), storage.Float32) }))
	}
	s.exports("losses", "f b 3, f b 3, i b", nil, three(func(x, y, labels node) nodes {
		return nodes{nn.CrossEntropy(x, labels), nn.CrossEntropy(x, labels, nn.LabelSmoothing(0.1), nn.PerExample()), nn.MSELoss(x, y), nn.L1Loss(x, y), nn.HuberLoss(x, y, 1),
			nn.BCEWithLogits(x, ops.Sigmoid(y)), nn.KLDiv(x, ops.Softmax(y, 1)), nn.TripletMarginLoss(x, y, ops.Neg(y), 1)}
	}))
}

func TestQuantizedLayers(t *testing.T) {
	s, rng := newSuite(t), source()
	for _, format := range []nn.Quantization{nn.Int8, nn.Int4, nn.Int8Activations} {
		net := nn.Sequential{nn.NewEmbedding(rng, 3, 64), nn.NewLinear(rng, 64, 200)}
		tensortest.Must(net, nn.Quantize(net, format))
		if format == nn.Int8Activations {
			expectError(t, onnx.Export(s.path(), net, nil, infos("i b t", example)), "models_test.go:", "Dequantize", "cannot be exported")
			continue
		}
		file, _ := os.ReadFile(s.exports(format.String(), "i b t", net, each(net.Forward)))
		if len(file) > 2*64*200 || !bytes.Contains(file, []byte("1.weight_scale")) {
			t.Errorf("%v: the file has %d bytes, or lacks the name of the scales", format, len(file))
		}
	}
}

func TestCachesAreRefused(t *testing.T) {
	layer := nn.NewMultiheadAttention(source(), 4, 2)
	cache := layer.NewCache(2, 8)
	err := onnx.Export(filepath.Join(t.TempDir(), "model.onnx"), layer, each(func(x node) node { return layer.ForwardWith(x, x, x, nn.Cached(cache)) }), infos("f 2 3 4", nil))
	expectError(t, err, "models_test.go:", "Assign", "keeps no state") // as for nn.NewCache
}

func TestEveryLayerIsCovered(t *testing.T) {
	expectCovered(t, "nn", `(?m)^func (New\w*)`, "models_test.go")
}

func TestPretrainedFamilies(t *testing.T) {
	s := newSuite(t)
	s.unseen = map[string]int{"b": 11, "t": 14, "h": 141, "w": 46} // some have only 16 positions
	for head, names := range map[models.Head]string{
		models.Bare:                   "bert camembert mpnet dinov2-swiglu resnet-basic vit-oblong",
		models.SequenceClassification: "bert-sequence distilbert-sequence roberta-sequence mpnet-sequence gpt2-classifier",
		models.TokenClassification:    "distilbert-tokens xlm-roberta-tokens",
		models.MaskedLM:               "bert-masked roberta-masked",
		models.ImageClassification:    "resnet vit dinov2",
		models.CausalLM:               "gpt2 llama mistral qwen3",
	} {
		for name := range strings.FieldsSeq(names) {
			dir := filepath.Join("../../../../internal/testing/families/fixtures", name)
			config := tensortest.Must(os.ReadFile(filepath.Join(dir, "config.json")))
			m := tensortest.Must(models.New(nn.Lazy(source()), config, head, storage.Float32))
			tensortest.Must(m, nn.Load(filepath.Join(dir, "model.safetensors"), m, m.FileOptions()...))
			if m.Sizes().Channels > 0 {
				s.exports(name, fmt.Sprint("f b ", m.Sizes().Channels, " h w"), m, each(func(x node) node { return m.Forward(models.Input{Pixels: x}) }))
				continue
			}
			path := s.exports(name, "i b t, n b, m b t", m, three(func(ids, lengths, types node) nodes {
				return nodes{m.Forward(models.Input{IDs: ids, Lengths: lengths, TypeIDs: ops.Cast(types, storage.Int32)})}
			}))
			expectOps(t, path, "Softmax -Exp -Erf")
		}
	}
}
