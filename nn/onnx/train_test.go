package onnx_test

import (
	"io"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var (
	pointInputs = []onnx.Info{{Name: "x", DataType: storage.Float32, Shape: []int{4, 2}, Axes: []string{"batch"}}}
	points      = tensortest.Of(storage.Float32, []int{4, 2}, 0, 0, 0, 1, 1, 0, 1, 1)
	xorLabels   = tensortest.Of(storage.Int64, []int{4}, 0, 1, 1, 0)
)

// exported returns a small classifier and its file, whose outputs are the logits and the features.
func exported(t *testing.T) (nn.Sequential, string) {
	rng, path := rand.New(rand.NewPCG(1, 2)), filepath.Join(t.TempDir(), "model.onnx")
	net := nn.Sequential{nn.NewLinear(rng, 2, 16), nn.NewLayerNorm(16), nn.LayerFunc(ops.GELU), nn.NewLinear(rng, 16, 2)}
	succeed(t, onnx.Export(path, net, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		features := net[:3].Forward(in[0])
		return []*graph.Node{net[3].Forward(features), features}
	}, pointInputs, onnx.OutputNames("logits", "features")))
	return net, path
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func logitsOf(m *onnx.Model) nn.LayerFunc {
	return func(x *graph.Node) *graph.Node { return m.Forward(x)[0] }
}

func predict(layer nn.Layer) *storage.Tensor {
	return tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{layer.Forward(in[0])} }, points))[0]
}

func expectLearnt(t *testing.T, layer nn.Layer) {
	t.Helper()
	tensortest.Equal(t, "the classes", predict(nn.LayerFunc(func(x *graph.Node) *graph.Node { return ops.ArgMax(layer.Forward(x), 1) })), xorLabels)
}

func fit(t *testing.T, model any, layer nn.Layer, opt optim.Optimizer, epochs int, resume string) {
	t.Helper()
	_, err := train.Loop{
		Device: graph.CPU(), Model: model, Optimizer: opt, Epochs: epochs, Checkpoint: resume, Progress: io.Discard,
		Data: tensortest.Must(data.NewLoader(tensortest.Must(data.Tensors(points, xorLabels)), 4)),
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": nn.CrossEntropy(layer.Forward(batch[0]), batch[1])}
		},
	}.Run(t.Context())
	succeed(t, err)
}

func TestOptimizersTrainItAsTheOriginal(t *testing.T) {
	for name, optimizer := range map[string]func(nn.Parameters) optim.Optimizer{
		"SGD":     func(p nn.Parameters) optim.Optimizer { return optim.NewSGD(p, 0.1, optim.Momentum(0.5)) },
		"AdamW":   func(p nn.Parameters) optim.Optimizer { return optim.NewAdamW(p, 0.01) },
		"RMSProp": func(p nn.Parameters) optim.Optimizer { return optim.NewRMSProp(p, 0.01) },
	} {
		net, path := exported(t)
		m := tensortest.Must(onnx.Load(path))
		if len(nn.Params(m)) != len(nn.Params(net)) {
			t.Fatalf("the parameters are %v, want %v", nn.Params(m), nn.Params(net))
		}
		fit(t, net, net, optimizer(nn.Params(net)), 3, "")
		fit(t, m, logitsOf(m), optimizer(nn.Params(m)), 3, "")
		for _, p := range nn.Params(net) {
			got := tensortest.Values(tensortest.Must(m.Weights[p.Name].Value()))
			for i, want := range tensortest.Values(tensortest.Must(p.Variable.Value())) {
				if d := got[i] - want; !(d*d < 1e-10) {
					t.Errorf("%s: element %d of %s is %v, want %v", name, i, p.Name, got[i], want)
				}
			}
		}
	}
}

func TestTunedWeightsGoBackToTheFile(t *testing.T) {
	_, path := exported(t)
	m := tensortest.Must(onnx.Load(path))
	m.Weights["0.weight"].SetFrozen(true)
	frozen := tensortest.Must(m.Weights["0.weight"].Value())
	fit(t, m, logitsOf(m), optim.NewAdam(nn.Params(m), 0.05), 60, "")
	succeed(t, m.Save(path))
	tuned := tensortest.Must(onnx.Load(path))
	expectLearnt(t, logitsOf(tuned))
	tensortest.Equal(t, "the logits", tensortest.Must(tuned.Run(graph.CPU(), points))[0], predict(logitsOf(m)))
	tensortest.Equal(t, "the frozen weight", tensortest.Must(tuned.Weights["0.weight"].Value()), frozen)
}

func TestCheckpointsResume(t *testing.T) {
	_, path := exported(t)
	run := func(epochs int, resume string) *onnx.Model {
		m := tensortest.Must(onnx.Load(path))
		fit(t, m, logitsOf(m), optim.NewAdam(nn.Params(m), 0.05), epochs, resume)
		return m
	}
	file, whole := filepath.Join(t.TempDir(), "run.safetensors"), run(4, "")
	run(2, file)
	tensortest.Equal(t, "the resumed run", predict(logitsOf(run(4, file))), predict(logitsOf(whole)))

	fresh := tensortest.Must(onnx.Load(path))
	succeed(t, checkpoint.Save(file, whole))
	succeed(t, checkpoint.Load(file, fresh))
	tensortest.Equal(t, "the loaded model", tensortest.Must(fresh.Run(graph.CPU(), points))[0], predict(logitsOf(whole)))
}

type reheaded struct {
	Body *onnx.Model
	Head *nn.Linear
}

func (r reheaded) Forward(x *graph.Node) *graph.Node { return r.Head.Forward(r.Body.Forward(x)[0]) }

func TestNewHeadTrainsAndExports(t *testing.T) {
	_, path := exported(t)
	net := reheaded{tensortest.Must(onnx.Load(path, onnx.Outputs("features"))), nn.NewLinear(rand.New(rand.NewPCG(3, 4)), 16, 2)}
	nn.SetFrozen(net.Body, true)
	if params := nn.Params(net); len(params) != 2 || params[0].Name != "head.weight" {
		t.Fatalf("the parameters are %v", params)
	}
	features := predict(logitsOf(net.Body))
	fit(t, net, net, optim.NewAdam(nn.Params(net), 0.1), 100, "")
	succeed(t, onnx.Export(path, net, nil, pointInputs))
	whole := tensortest.Must(onnx.Load(path))
	expectLearnt(t, logitsOf(whole))
	tensortest.Equal(t, "the features", predict(logitsOf(net.Body)), features)
	if whole.Weights["body.0.weight"] == nil || whole.Weights["head.bias"] == nil || len(whole.Weights) != 6 {
		t.Errorf("the weights are %v", whole.Weights)
	}
}
