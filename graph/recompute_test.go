package graph_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func ExampleGraph_Recompute() {
	x, _ := storage.FromSlice([]float32{0, 1})
	out, err := graph.Eval(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		y := in[0]
		for range 3 {
			// Only y is kept. Grad computes the sine and the product again.
			g.Recompute(func() { y = ops.Tanh(ops.Mul(ops.Sin(y), 2)) })
		}
		return graph.Grad(ops.Sum(y), in[0])
	}, x)
	if err != nil {
		panic(err)
	}
	grad, _ := storage.ToSlice[float32](out[0])
	fmt.Printf("%.3f\n", grad)
	// Output: [8.000 0.005]
}

// marks runs a part of a model, which it marks if it is true.
type marks bool

func (m marks) part(g *graph.Graph, build func()) {
	if m {
		g.Recompute(build)
	} else {
		build()
	}
}

// deepen adds four products, each with two activations of the shape of x.
func deepen(x, w node) node {
	for range 4 {
		x = ops.Tanh(ops.MatMul(x, w))
	}
	return x
}

func TestRecomputationSavesMemory(t *testing.T) {
	// The sum is no result, so the last part runs only in the backward pass.
	const activation = 2048 * 16 * 4
	for name, c := range map[string]struct {
		activations, products int // at most, and how many more than without the marks
		forward               func(m marks, x, w, gate node) node
	}{
		"a chain": {23, 15 * 4, func(m marks, x, w, _ node) node {
			for range 16 {
				m.part(x.Graph(), func() { x = deepen(x, w) })
			}
			return x
		}},
		"nested parts": {14, 3*16 + 4*3*4, func(m marks, x, w, _ node) node {
			for range 4 {
				m.part(x.Graph(), func() {
					for range 4 {
						m.part(x.Graph(), func() { x = deepen(x, w) })
					}
				})
			}
			return x
		}},
		"a captured value whose gradient every part adds to": {27, 15 * 4, func(m marks, x, w, gate node) node {
			for range 16 {
				m.part(x.Graph(), func() { x = ops.MatMul(ops.Mul(deepen(x, w), gate), w) })
			}
			return x
		}},
		"results that are views": {23, 15 * 4, func(m marks, x, w, _ node) node {
			for range 16 {
				m.part(x.Graph(), func() { x = ops.Reshape(deepen(ops.Reshape(x, -1, 16), w), 4, -1) })
			}
			return x
		}},
	} {
		plan := func(m marks) (products, arena int) {
			w := graph.NewVariable(zeros(16, 16))
			text, _, arena := planOf(func(g *graph.Graph, x node) []node {
				gate := ops.Exp(x)
				return graph.Grad(ops.Sum(c.forward(m, x, g.Read(w), gate)), g.Read(w), gate)
			}, zeros(2048, 16))
			return strings.Count(text, ": matmul"), arena
		}
		products, arena := plan(true)
		fewer, larger := plan(false)
		if arena/activation > c.activations || larger/activation < 127 || products != fewer+c.products {
			t.Errorf("%s: the marks take %d activations to %.1f, and add %d products", name, larger/activation, float64(arena)/activation, products-fewer)
		}
	}
}

func TestRecomputationIsFreeWithoutItsGradients(t *testing.T) {
	model := encoderOf(2, 32, 2)
	head := nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 32, 2)
	for name, results := range map[string]func(y node) []node{
		"inference":       func(y node) []node { return []node{y} },
		"a head's update": func(y node) []node { return graph.Grad(ops.Sum(head.Forward(y)), nn.Params(head).Read(y.Graph())...) },
	} {
		plan := func(m marks) string {
			text, _, _ := planOf(func(g *graph.Graph, x node) []node {
				m.part(g, func() { x = model.Forward(x) })
				return results(x)
			}, zeros(2, 8, 32))
			return text
		}
		if plan(true) != plan(false) {
			t.Errorf("the mark changes the plan of %s", name)
		}
	}
}

func TestRecomputationRepeatsNoEffect(t *testing.T) {
	builds, taps, count := 0, 0, graph.NewVariable(vector(0))
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		var y node
		g.Recompute(func() {
			builds++
			g.Assign(count, ops.Add(g.Read(count), 1))
			picked := ops.Tap(ops.IndexSelect(in[0], 0, in[1]), func(*storage.Tensor) { taps++ })
			y = ops.Sum(ops.Pow(ops.Mul(picked, g.Read(count)), 3))
		})
		g.Assign(count, ops.Add(g.Read(count), 1)) // the part must not see this one
		return append(graph.Grad(y, in[0]), y)
	})
	x, index := vector(1, 2), func(i int64) *storage.Tensor { return must(storage.FromSlice([]int64{i})) }
	wantElements(t, must(f.Call(x, index(1)))[0], 0, 12)
	wantElements(t, must(f.Call(x, index(0)))[0], 81, 0)
	_, err := f.Call(x, index(7))
	wantError(t, err, "IndexSelect", "recompute_test.go")
	wantElements(t, must(count.Value()), 4)
	if checks := strings.Count(must(f.Plan(x, index(0))), "require"); builds != 1 || taps != 2 || checks != 1 {
		t.Errorf("there are %d builds, %d taps in two calls and %d checks", builds, taps, checks)
	}
}

// Without the mark h is stored for the gradient's product, and so is summed in its own order, not in that of x.
func TestRecomputationKeepsTheOrderOfASum(t *testing.T) {
	x := tensortest.Of(storage.Float32, []int{2, 2}, 1e30, 1, -1e30, 1)
	sum := func(m marks) *storage.Tensor {
		return must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
			var y, total node
			m.part(g, func() {
				h := ops.Neg(ops.Transpose(in[0]))
				y, total = ops.MatMul(h, in[1]), ops.Sum(h)
			})
			return append(graph.Grad(ops.Sum(y), in[1]), total)
		}, x, x))[1]
	}
	tensortest.Equal(t, "the sum", sum(true), sum(false))
}

func TestRecomputationAmongGradients(t *testing.T) {
	x := tensortest.Of(storage.Float64, []int{2, 2}, 0.1, -0.2, 0.3, 0.4)
	for name, build := range map[string]func(g *graph.Graph, x node) node{
		"a Grad inside the part": func(g *graph.Graph, x node) (y node) {
			g.Recompute(func() {
				g.Recompute(func() { y = deepen(x, x) })
				y = ops.Mul(y, graph.Grad(ops.Sum(y), x)[0])
			})
			return y
		},
		"a part inside a gradient": func(g *graph.Graph, x node) node {
			y := ops.Custom(ops.Sin(x), []node{x}, func(_, grad node) []node {
				g.Recompute(func() { grad = ops.Mul(grad, ops.Cos(x)) })
				return []node{grad}
			})
			return graph.Grad(ops.Sum(deepen(y, x)), x)[0]
		},
		"a gradient for a node inside the part": func(g *graph.Graph, x node) node {
			var inner, y node
			g.Recompute(func() { inner = deepen(x, x); y = deepen(inner, x) })
			return graph.Grad(ops.Sum(y), inner)[0]
		},
		"an empty part": func(g *graph.Graph, x node) node {
			g.Recompute(func() {})
			return ops.Sin(x)
		},
	} {
		if err := graph.CheckGrad(graph.CPU(), func(g *graph.Graph, in []node) []node { return []node{build(g, in[0])} }, x); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRecomputeUnderExtend(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", []float32{1, 2}, 2)
	var grad *gorgonia.Node
	if err := graph.Extend(eg, func(g *graph.Graph) {
		var y node
		g.Recompute(func() { y = ops.Sum(ops.Pow(ops.Add(g.Adopt(x), 1), 2)) })
		grad = graph.Grad(y, g.Adopt(x))[0].Gorgonia()
	}); err != nil {
		t.Fatal(err)
	}
	runAll(newMachine(eg))
	wantValue(t, grad.Value(), []float32{4, 6})
}

func TestRecomputeMisuse(t *testing.T) {
	var ended *graph.Graph
	for _, c := range []struct {
		cause string
		build func(g *graph.Graph)
	}{
		{"Recompute(): the callback is nil", func(g *graph.Graph) { ended = g; g.Recompute(nil) }},
		{"Recompute(): the graph is not being built", func(*graph.Graph) { ended.Recompute(func() {}) }},
		{"a node is nil", func(g *graph.Graph) { g.Recompute(func() { ops.Sin(nil) }) }},
	} {
		_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, _ []node) []node { c.build(g); return nil })
		wantError(t, err, c.cause, "recompute_test.go")
	}
}
