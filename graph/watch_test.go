package graph_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var nan, inf = float32(math.NaN()), float32(math.Inf(1))

func watched(build func(x node) node, x *storage.Tensor, opts ...graph.Option) error {
	_, err := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{build(in[0])} }, opts...).Call(x)
	return err
}

func slope(y, x node) node { return graph.Grad(ops.Sum(y), x)[0] }

func thrice(x node, step func(node) node) node {
	final, _ := ops.Scan(3, []node{x}, nil, func(carry, _ []node) (_, _ []node) { return []node{step(carry[0])}, nil })
	return final[0]
}

func either(x node, then func(node) node) node {
	return ops.Cond(ops.Greater(ops.Max(x), 0), func() []node { return []node{then(x)} }, func() []node { return []node{x} })[0]
}

func TestAWatchNamesTheOpAndTheLine(t *testing.T) {
	lines := strings.Split(string(must(os.ReadFile("watch_test.go"))), "\n")
	broken := graph.NewVariable(vector(1, nan))
	for i, c := range []struct {
		x     *storage.Tensor
		want  string
		build func(x node) node
	}{
		{vector(1, -1), "ops.Log(float32[2]): it made a NaN", func(x node) node {
			y := ops.Log(x) // guilty
			return ops.Sum(ops.Sqrt(y))
		}},
		{vector(1, -1), "it made a NaN", func(x node) node {
			y := ops.Log(ops.Cast(x, storage.BFloat16)) // guilty
			return ops.Greater(y, 0)
		}},
		{vector(1, 100), "ops.Exp(float32[2]): it made an infinity", func(x node) node {
			y := ops.Exp(x) // guilty
			return ops.Div(y, y)
		}},
		{vector(1, 0), "ops.Sqrt(float32[2]): its gradient made an infinity", func(x node) node {
			y := ops.Sqrt(ops.Abs(x)) // guilty
			return slope(ops.Mul(y, 2), x)
		}},
		{vector(1, -1), "nn.Sequential.Forward: Log(float32[2]): it made a NaN", func(x node) node {
			return nn.Sequential{nn.LayerFunc(ops.Tanh), nn.LayerFunc(ops.Log), nn.LayerFunc(ops.Exp)}.Forward(x) // guilty
		}},
		{vector(1, 2), "Read(float32[2]): the variable has a NaN", func(x node) node {
			w := x.Graph().Read(broken) // guilty
			return ops.Mul(x, w)
		}},
		{vector(2, 99), "ops.Log(float32[2]): it made a NaN", func(x node) node {
			return thrice(x, func(x node) node {
				return ops.Log(x) // guilty
			})
		}},
		{vector(1, 0), "ops.Sqrt(float32[2]): its gradient made an infinity", func(x node) node {
			return slope(thrice(x, func(x node) node {
				return thrice(x, func(x node) node {
					return ops.Sqrt(x) // guilty
				})
			}), x)
		}},
		{vector(1, -1), "ops.Sqrt(float32[2]): it made a NaN", func(x node) node {
			return either(x, func(x node) node {
				return ops.Sqrt(x) // guilty
			})
		}},
		{vector(1, 0), "ops.Sqrt(float32[2]): its gradient made an infinity", func(x node) node {
			y := x
			x.Graph().Recompute(func() { y = ops.Sqrt(ops.Tanh(x)) }) // guilty
			return slope(y, x)
		}},
		{vector(1, -1), "it made a NaN", func(x node) node {
			return ops.Neg(x.Graph().Adopt(must(gorgonia.Log(x.Gorgonia())))) // guilty
		}},
		{vector(1, -1), "ops.Log(float32[2]): it made a NaN", func(x node) node {
			logits := ops.Log(x) // guilty
			return ops.Cast(ops.Categorical(logits, graph.NewRNG(1)), storage.Float32)
		}},
		{vector(1, -1), "it made a NaN; after that", func(x node) node {
			variances := ops.Sqrt(x) // guilty
			return ops.Cholesky(ops.Diag(variances))
		}},
		{vector(1, -1), "it made a NaN; after that", func(x node) node {
			variances := ops.Sqrt(x) // guilty
			return thrice(ops.Diag(variances), ops.Cholesky)
		}},
	} {
		err := watched(c.build, c.x, graph.WatchNaN(), graph.WatchInf())
		wantError(t, err, "watch_test.go:", c.want)
		if e, ok := errors.AsType[*graph.Error](err); !ok || e.Line > len(lines) || !strings.HasSuffix(lines[e.Line-1], "// guilty") {
			t.Errorf("case %d: %v has the wrong line", i, err)
		}
	}
	wantError(t, watched(ops.Exp, vector(nan), graph.WatchNaN()), "input 0 has a NaN")
	wantError(t, watched(ops.Neg, vector(nan, inf), graph.WatchInf()), "input 0 has an infinity")
	wantError(t, watched(func(x node) node { return slope(ops.Mul(ops.Sqrt(x), 0), x) }, vector(0), graph.WatchNaN()), "ops.Sqrt(float32[1]): its gradient made a NaN")
}

func TestAWatchRaisesNoFalseAlarm(t *testing.T) {
	for name, build := range map[string]func(x node) node{
		"a dead node": func(x node) node { ops.Log(x); return x },
		"a mask":      func(x node) node { return slope(ops.Softmax(ops.Where(ops.Less(x, 0), math.Inf(-1), x), 0), x) },
		"a norm at 0": func(x node) node { return slope(ops.Norm(ops.ReLU(x), 3), x) },
		"a branch":    func(x node) node { return slope(either(x, ops.Log), x) },
		"no elements": func(x node) node { return ops.Log(ops.Slice(x, 0, 0, 0)) },
	} {
		if err := watched(build, vector(0, -1), graph.WatchNaN(), graph.WatchInf()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if err := errors.Join(watched(ops.Log, vector(0), graph.WatchNaN()), watched(ops.Log, vector(-1), graph.WatchInf())); err != nil {
		t.Errorf("one watch did the other's job: %v", err)
	}
}

func TestAWatchDoesNotChangeTraining(t *testing.T) {
	train := func(opts ...graph.Option) (losses []float64) {
		rng := rand.New(rand.NewPCG(1, 2))
		tokens, lstm := nn.NewEmbedding(rng, 9, 8, nn.Sparse()), nn.NewLSTM(rng, 8, 8)
		top := nn.Sequential{nn.Recompute(nn.NewTransformerBlock(rng, 8, 2, 8, nn.Causal(), nn.DropoutRate(0.1))), nn.NewConv1D(rng, 3, 3, 1), nn.NewBatchNorm(3)}
		opt := optim.NewAdamW(nn.Params([]any{tokens, lstm, top}), 0.01, optim.ClipNorm(1), optim.Warmup(2), optim.Cosine(9, 0))
		f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
			y, _, _ := lstm.ForwardWith(tokens.Forward(in[0]), in[1], nil, nil)
			loss := nn.CrossEntropy(top.Forward(y), in[0], nn.IgnoreIndex(0), nn.LabelSmoothing(0.1))
			opt.Minimize(loss)
			return []node{loss}
		}, append(opts, graph.Training())...)
		for range 3 {
			losses = append(losses, tensortest.Values(must(f.Call(must(storage.FromSlice([]int64{1, 2, 3, 4, 0, 0}, 2, 3)), must(storage.FromSlice([]int64{3, 1}))))[0])...)
		}
		return losses
	}
	want := train()
	for i, got := range train(graph.WatchNaN(), graph.WatchInf()) {
		if math.Abs(got-want[i]) > 1e-5 {
			t.Errorf("loss %d is %v, but %v without a watch", i, got, want[i])
		}
	}
}

func ExampleWatchNaN() {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		x := ops.Tap(in[0], func(x *storage.Tensor) { fmt.Printf("%.1f\n", x) })
		return graph.Grad(ops.Sum(ops.Where(ops.Greater(x, 0), ops.Sqrt(x), 0)), x)
	}, graph.WatchNaN())
	_, err := f.Call(vector(4, 0))
	if e, ok := errors.AsType[*graph.Error](err); ok {
		fmt.Printf("%s: %s\n", e.Op, e.Reason) // File and Line say where
	}
	// Output:
	// float32[2] [4.0 0.0]
	// Sqrt: its gradient made a NaN
}

func ExampleVariable_Format() {
	v := graph.NewVariable(vector(1.0/3, -20))
	fmt.Printf("%v\n%.2f\n%v\n", v, v, graph.NewVariable(nil))
	// Output:
	// float32[2] [0.333333 -20]
	// float32[2] [0.33 -20.00]
	// (graph.NewVariable: the tensor is nil)
}
