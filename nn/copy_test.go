package nn_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type counted struct {
	W    *graph.Variable
	Mean *graph.Variable `nn:",buffer"`
	N    *graph.Variable
}

func newCounted(value int) counted {
	return counted{graph.NewVariable(storage.Scalar(float32(value))), graph.NewVariable(storage.Scalar(float32(value))), graph.NewVariable(storage.Int(value))}
}

func (c counted) want(t *testing.T, want ...float64) {
	t.Helper()
	if got := slices.Concat(restored(c.W), restored(c.Mean), restored(c.N)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCopy(t *testing.T) {
	a, b := newCounted(1), newCounted(2)
	a.W, a.Mean = graph.NewVariable(storage.Scalar(1.0)), graph.NewVariable(storage.Scalar(float32(1)))
	nn.SetFrozen(b, true)
	mustWork(t, nn.Copy(a, b))
	mustWork(t, nn.Copy(b, newCounted(3)))
	if a.want(t, 2, 2, 2); a.W.Frozen() {
		t.Error("the copy is frozen")
	}
	mustWork(t, nn.Copy([]counted{a, b}, []counted{b, a}))
	a.want(t, 3, 3, 3)
	b.want(t, 2, 2, 2)

	for words, src := range map[string]any{
		"n: it is not in the source":                    counted{W: b.W, Mean: b.Mean},
		"n: it is int64[], but float32[] in the source": counted{b.W, b.Mean, b.W},
		"0.w: it is not in the destination":             []counted{b},
		"the tensor is nil":                             counted{b.W, b.Mean, graph.NewVariable(nil)},
		"export each field":                             struct{ hidden counted }{b},
	} {
		mustSay(t, nn.Copy(a, src), words)
	}
	a.want(t, 3, 3, 3)
	mustSay(t, nn.Copy(counted{b.W, b.W, b.N}, a), "mean: it is tied to w, but not in the source")
	mustSay(t, nn.Copy(nil, a), "has no variables")
}

func TestCopyOfLazyAndQuantizedModels(t *testing.T) {
	layer := func(seed uint64) *nn.Linear { return nn.NewLinear(nn.Lazy(source(seed)), 64, 200) }
	plain, small, twin := layer(1), layer(2), layer(3)
	mustWork(t, nn.Copy(plain, layer(4)))
	if !slices.Equal(restored(plain.Weight), restored(layer(4).Weight)) {
		t.Error("the copy of a lazy weight differs")
	}
	mustWork(t, nn.Quantize([]any{small, twin}, nn.Int8))
	mustSay(t, nn.Copy(small, plain), "weight: it is quantised")
	for _, dst := range []*nn.Linear{plain, twin} {
		if mustWork(t, nn.Copy(dst, small)); !slices.Equal(restored(dst.Weight), restored(small.Weight)) {
			t.Error("the copy of a quantised weight differs")
		}
	}
}

func TestMovingAverage(t *testing.T) {
	model, average, decay := newCounted(4), newCounted(0), 0.75
	step := func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		g.Assign(model.W, ops.Mul(g.Read(model.W), 2))
		nn.MovingAverage(g, average, model, decay)
		return nil
	}
	f := graph.NewFunc(graph.CPU(), step)
	tensortest.Must(f.Call())
	average.want(t, 2, 4, 4)
	tensortest.Must(f.Call())
	average.want(t, 5.5, 4, 4)
	decay = 2
	_, err := graph.Eval(graph.CPU(), step)
	mustSay(t, err, "the decay must be from 0 to 1")
}

func ExampleResidual() {
	rng := source(1)
	block := nn.Residual{
		Body:     nn.Sequential{nn.NewLinear(rng, 2, 3), nn.LayerFunc(ops.ReLU), nn.NewDropPath(rng, 0.1)},
		Shortcut: nn.NewLinear(rng, 2, 3, nn.NoBias()),
	}
	for _, p := range nn.Params(block) {
		fmt.Println(p.Name, p.Variable.Shape())
	}
	// Output:
	// body.0.weight [3 2]
	// body.0.bias [3]
	// shortcut.weight [3 2]
}
