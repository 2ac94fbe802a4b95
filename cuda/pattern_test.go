package cuda

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// nearlyRepeating has plans whose kernels differ in one respect each.
func nearlyRepeating() map[string]*plan.Plan {
	products := func(in []*graph.Node) []*graph.Node {
		x, w, other := in[0], ops.Slice(in[1], 0, 0, 64), in[2]
		for _, next := range []func() *graph.Node{
			func() *graph.Node { return ops.Tanh(ops.MatMul(x, w)) },
			func() *graph.Node { return ops.Exp(ops.MatMul(x, w)) },
			func() *graph.Node { return ops.Tanh(ops.MatMul(x, ops.Transpose(w))) },
			func() *graph.Node { return ops.Tanh(ops.MatMul(x, ops.Slice(in[1], 0, 1, 65))) },
			func() *graph.Node { return ops.Tanh(ops.MatMul(x, ops.Slice(other, 1, 0, 64))) },
			func() *graph.Node { return ops.Add(ops.MatMul(x, w), x) },
			func() *graph.Node { return ops.Add(ops.MatMul(x, w), in[0]) },
			func() *graph.Node { return ops.Tanh(ops.MatMul(ops.RMSNorm(x, 1e-5, 1), w)) },
			func() *graph.Node { return ops.Tanh(ops.MatMul(ops.RMSNorm(x, 1e-6, 1), w)) },
		} {
			for range 3 {
				x = next()
			}
		}
		return []*graph.Node{x}
	}
	convolutions := func(in []*graph.Node) []*graph.Node {
		x := in[0]
		for _, n := range []int{1, 1, 1, 2, 2, 1} {
			x = ops.ReLU(ops.Conv2D(x, in[1], ops.Padding(n), ops.Dilation(n)))
		}
		return []*graph.Node{x}
	}
	of := func(shape ...int) *storage.Tensor { return must(storage.New(storage.Float32, shape...)) }
	return map[string]*plan.Plan{
		"few rows":     planOfBuild(products, of(1, 64), of(65, 64), of(64, 68)),
		"tiles":        planOfBuild(products, of(100, 64), of(65, 64), of(64, 68)),
		"convolutions": planOfBuild(convolutions, of(1, 16, 12, 12), of(16, 16, 3, 3)),
	}
}

func TestRepeatedKernelsEqualFreshOnes(t *testing.T) {
	plans := nearlyRepeating()
	plans["a short text"] = planOf(encoder(3, 128, false), sentences(1, 20)...)
	plans["a longer text"] = planOf(encoder(3, 128, false), sentences(1, 57)...)
	plans["training"] = planOf(encoder(3, 128, true), sentences(4, 57)...)
	model := func(config string, head models.Head) models.Model {
		return must(models.New(nn.Lazy(rand.New(rand.NewPCG(1, 2))), []byte(config), head, storage.Float32))
	}
	resNet := model(`{"model_type": "resnet", "hidden_sizes": [64, 128], "depths": [3, 3]}`, models.ImageClassification)
	plans["images"] = planOfBuild(func(in []*graph.Node) []*graph.Node {
		return []*graph.Node{resNet.Forward(models.Input{Pixels: in[0]})}
	}, must(storage.New(storage.Float32, 1, 3, 64, 64)))
	for name, format := range map[string]nn.Quantization{"decoding": 0, "decoding int8": nn.Int8, "decoding int4": nn.Int4} {
		llama := model(`{"model_type": "llama", "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3, "num_attention_heads": 2, "vocab_size": 128}`, models.CausalLM)
		if format != 0 {
			must(0, nn.Quantize(llama, format))
		}
		cache := nn.NewCache(3, 2, 64)
		must(0, cache.Reserve(1, 16))
		plans[name] = planOfBuild(func(in []*graph.Node) []*graph.Node {
			return []*graph.Node{llama.Forward(models.Input{IDs: in[0], Cache: cache.Extend(in[0], nil, nil, nil), LastOnly: true})}
		}, sentences(1, 1)[0])
	}
	for name, p := range plans {
		for _, general := range []bool{false, true} {
			steps := func(afresh bool) []*lower.Step {
				all := must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132, Libraries: new(offline), General: general, Afresh: afresh})).All()
				for _, s := range all {
					s.Siblings, s.Library = nil, nil // which cannot be compared
				}
				return all
			}
			if !reflect.DeepEqual(steps(false), steps(true)) {
				t.Errorf("%s, general=%t: a step differs", name, general)
			}
		}
	}
}
