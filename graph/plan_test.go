package graph_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func planOf(build func(g *graph.Graph, x node) []node, x *storage.Tensor) (text string, kernels, arena int) {
	text = must(graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node { return build(g, in[0]) }).Plan(x))
	must(fmt.Sscanf(text, "%d kernels, %d bytes", &kernels, &arena))
	return text, kernels, arena
}

func TestFusion(t *testing.T) {
	w, m := graph.NewVariable(zeros(64, 64)), graph.NewVariable(zeros(64, 64))
	const whole = 64 * 64 * 4
	for name, c := range map[string]struct {
		kernels, arena int
		build          func(g *graph.Graph, x node) []node
	}{
		"a chain through views into a reduction": {1, 0, func(_ *graph.Graph, x node) []node {
			return []node{ops.Norm(ops.Pow(ops.Sigmoid(ops.Transpose(ops.Copy(x))), 2.5), 3, 1)}
		}},
		"two results of one chain": {1, 0, func(_ *graph.Graph, x node) []node { return []node{ops.Exp(x), ops.Neg(ops.Exp(x))} }},
		"dead code and constants": {1, 0, func(g *graph.Graph, x node) []node {
			ops.Sum(x)
			return []node{ops.Add(x, ops.Exp(ops.Ones(g, storage.Float32)))}
		}},
		"a transposed operand": {1, 0, func(_ *graph.Graph, x node) []node { return []node{ops.MatMul(x, ops.Transpose(x))} }},
		"updates in place": {1, 0, func(g *graph.Graph, x node) []node {
			g.Assign(m, ops.Add(g.Read(m), x))
			g.Assign(w, ops.Sub(g.Read(w), g.Read(m)))
			return nil
		}},
		"a long sum of short terms": {3, 2 * whole, func(_ *graph.Graph, x node) []node {
			var terms []node
			for i := range 150 {
				terms = append(terms, ops.Mul(x, i+2))
			}
			for _, term := range terms {
				x = ops.Add(x, term)
			}
			return []node{x}
		}},
		"reuse of the arena": {10, 2 * whole, func(_ *graph.Graph, x node) []node {
			y := x
			for range 10 {
				y = ops.MatMul(y, x)
			}
			return []node{y}
		}},
	} {
		if text, kernels, arena := planOf(c.build, zeros(64, 64)); kernels != c.kernels || arena != c.arena {
			t.Errorf("%s: want %d kernels and %d bytes, got %s", name, c.kernels, c.arena, text)
		}
	}
}

func TestRowwiseKernelsRunInBands(t *testing.T) {
	text, kernels, arena := planOf(func(_ *graph.Graph, x node) []node {
		return []node{ops.Softmax(ops.Standardize(x, 1e-5, 1), 1)}
	}, zeros(1031, 512))
	if kernels != 1 || arena != 0 {
		t.Errorf("want one kernel without whole intermediate values, got %s", text)
	}
}

func TestWarmCallIntoAllocatesNothing(t *testing.T) {
	layer := nn.NewLinear(rand.New(rand.NewPCG(1, 1)), 300, 200)
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		loss := nn.CrossEntropy(ops.Sigmoid(layer.Forward(in[0])), in[1])
		w := g.Read(layer.Weight)
		g.Assign(layer.Weight, ops.Sub(w, graph.Grad(loss, w)[0]))
		return []node{loss}
	})
	in := []*storage.Tensor{zeros(400, 300), must(storage.New(storage.Int32, 400))}
	out := must(f.Call(in...))
	if n := testing.AllocsPerRun(10, func() { must(0, f.CallInto(out, in...)) }); n != 0 {
		t.Errorf("%v allocations per call", n)
	}
}

func TestWarmUpdatesInPlaceAllocateNothing(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		return []node{ops.Add(in[0], 1), ops.Add(in[1], 1)}
	})
	state := []*storage.Tensor{zeros(5), must(zeros(3, 4).Transpose())}
	if n := testing.AllocsPerRun(100, func() { must(0, f.CallInto(state, state...)) }); n != 0 {
		t.Errorf("%v allocations per call", n)
	}
}

func TestImagesAreTransposedOnlyAtTheEnds(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	first, gate, last := nn.NewConv2D(rng, 3, 8, 3), nn.NewConv2D(rng, 8, 8, 1), nn.NewConv2D(rng, 16, 4, 3, nn.Groups(2))
	norm := nn.NewBatchNorm(8)
	text := must(graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		x := ops.MaxPool2D(ops.ReLU(norm.Forward(first.Forward(in[0]))), 2)
		y := ops.Add(x, ops.Mul(x, ops.Sigmoid(gate.Forward(ops.AdaptiveAvgPool2D(x, 1, 1)))))
		y = ops.Interpolate(ops.Pad(ops.Concat(1, x, y), 3, 1, 1, 0), ops.Nearest, []int{12, 18})
		return graph.Grad(ops.Mean(ops.Tanh(last.Forward(y))), in[0])
	}, graph.Training()).Plan(zeros(2, 3, 14, 16)))
	// A transposition is the only access whose last axis neither steps by one nor repeats.
	if found := regexp.MustCompile(`.* ([2-9]|\d\d+)\]\+\d+.*`).FindAllString(text, -1); len(found) != 2 {
		t.Errorf("want one for the input and one for its gradient, got %q in %s", found, text)
	}
}
