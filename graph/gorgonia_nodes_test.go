package graph_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"sync"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/stock"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// wantWhole checks a Gorgonia graph with Gorgonia's own functions.
func wantWhole(t *testing.T, eg *gorgonia.ExprGraph, roots ...*gorgonia.Node) {
	t.Helper()
	if got := eg.Roots(); len(got) != len(roots) || slices.ContainsFunc(roots, func(n *gorgonia.Node) bool { return !got.Contains(n) }) {
		t.Errorf("the roots are %v, want %v", got, roots)
	}
	sorted, dot := must(gorgonia.Sort(eg)), eg.ToDot()
	if len(sorted) != len(eg.AllNodes()) {
		t.Errorf("Sort gave %d of %d nodes", len(sorted), len(eg.AllNodes()))
	}
	edges := 0
	for i, n := range sorted {
		if eg.Node(n.ID()) != n || n.Graph() != eg {
			t.Errorf("the graph does not know %v by its ID", n)
		}
		for _, child := range stock.Children(n) {
			if edges++; slices.Index(sorted, child) <= i {
				t.Errorf("Sort puts %v before its user %v", child, n)
			}
			// Between Gorgonia's own gradient nodes, ToDot writes the edge backwards.
			if !regexp.MustCompile(fmt.Sprintf(`Node_%[1]p\S*->Node_%[2]p|Node_%[2]p\S*->Node_%[1]p.*dir=back`, n, child)).MatchString(dot) {
				t.Errorf("ToDot has no edge from %v to %v", n, child)
			}
		}
	}
	if got := eg.Edges().Len(); got != edges {
		t.Errorf("there are %d edges to users, but %d to children", got, edges)
	}
}

func wantWholeOf(t *testing.T, roots ...node) {
	t.Helper()
	var nodes gorgonia.Nodes
	for _, n := range roots {
		nodes = append(nodes, n.Gorgonia())
	}
	wantWhole(t, nodes[0].Graph(), nodes...)
}

func inFunc(build func(g *graph.Graph, x node)) {
	must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
		build(g, in[0])
		return in
	}, zeros(2, 3)))
}

func TestTheGorgoniaGraphOfAFuncIsWhole(t *testing.T) {
	inFunc(func(g *graph.Graph, x node) {
		h := ops.Sigmoid(x)
		y := ops.Norm(h, 2, 1)
		eg := x.Gorgonia().Graph()
		if n := len(eg.AllNodes()); n != 3 || !eg.HasEdgeFromTo(y.Gorgonia().ID(), h.Gorgonia().ID()) {
			t.Errorf("there are %d nodes, or the norm is not of the sigmoid", n)
		}
		wantWholeOf(t, y)

		// Later nodes are in the graph before anybody asks for them.
		loss := ops.Sum(ops.Mul(y, y))
		if roots := eg.Roots(); len(roots) != 1 || roots[0].Op().String() != "Sum" {
			t.Errorf("the roots are %v", roots)
		}
		w := g.Read(graph.NewVariable(vector(1)))
		wantWholeOf(t, loss, w)
		wantWholeOf(t, loss, w, graph.Grad(loss, x)[0])
	})
}

func TestOpsLeaveNoOtherRoots(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	labels := func(x node) node { return ops.Arange(x.Graph(), storage.Int64, 2) }
	batch := func(x node) node { return ops.Unsqueeze(x, 0) }
	for name, op := range map[string]func(x node) node{
		"five ops":      func(x node) node { return ops.Mean(ops.Norm(ops.Pow(ops.Sigmoid(ops.Copy(x)), 2.5), 3, 1)) },
		"softmax":       func(x node) node { return ops.Softmax(x, 1) },
		"variance":      func(x node) node { return ops.Var(x, 1, 1) },
		"cross-entropy": func(x node) node { return nn.CrossEntropy(x, labels(x)) },
		"linear":        nn.NewLinear(rng, 3, 4).Forward,
		"layer norm":    nn.NewLayerNorm(3).Forward,
		"embedding":     func(x node) node { return ops.Add(x, nn.NewEmbedding(rng, 4, 3).Forward(labels(x))) },
		"cosine":        func(x node) node { return ops.CosineSimilarity(x, x, 1) },
		"negative norm": func(x node) node { return ops.Norm(ops.Cast(x, storage.Float64), -2) },
		"angle":         func(x node) node { return ops.Atan2(x, x) },
		"class weights": func(x node) node {
			return nn.CrossEntropy(x, labels(x), nn.ClassWeights(ops.Arange(x.Graph(), storage.Float32, 3)))
		},
		"LSTM":        func(x node) node { return nn.NewLSTM(rng, 3, 4).Forward(batch(x)) },
		"GRU":         func(x node) node { return nn.NewGRU(rng, 3, 4, nn.Bidirectional()).Forward(batch(x)) },
		"attention":   func(x node) node { return ops.Attention(x, x, x, ops.Causal()) },
		"transformer": func(x node) node { return nn.NewTransformerBlock(rng, 3, 1, 4).Forward(batch(x)) },
	} {
		t.Run(name, func(t *testing.T) {
			inFunc(func(_ *graph.Graph, x node) { wantWholeOf(t, op(x)) })
			inFunc(func(_ *graph.Graph, x node) {
				y := op(x)
				wantWholeOf(t, graph.VJP(y, y, x)[0])
			})
		})
	}
}

func TestTheGorgoniaGraphIsWholeAfterTheBuild(t *testing.T) {
	var nodes []node
	inFunc(func(_ *graph.Graph, x node) {
		y := ops.Norm(ops.Sigmoid(x), 2)
		nodes = []node{x, y, graph.Grad(y, x)[0]}
	})
	got := make(gorgonia.Nodes, 12)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i] = nodes[i%3].Gorgonia() })
	}
	wg.Wait()
	for i, n := range got {
		if n == nil || n != nodes[i%3].Gorgonia() {
			t.Errorf("goroutine %d got %v", i, n)
		}
	}
	wantWholeOf(t, nodes[2])
}

func TestAnotherGoroutineMayAskDuringTheBuild(t *testing.T) {
	inFunc(func(_ *graph.Graph, x node) {
		var wg sync.WaitGroup
		y := x
		for i := range 100 {
			if y = ops.Sin(y); i%10 == 9 {
				asked := y
				wg.Go(func() { asked.Gorgonia() })
			}
		}
		grad := graph.VJP(y, y, x)[0]
		wg.Wait()
		wantWholeOf(t, grad)
	})
}

func TestAdoptedNodesArePartOfTheWhole(t *testing.T) {
	inFunc(func(g *graph.Graph, x node) {
		h := ops.Sigmoid(x)
		wantWholeOf(t, h)
		cube := must(gorgonia.Cube(h.Gorgonia()))
		adopted := g.Adopt(cube)
		if wantWhole(t, cube.Graph(), cube); adopted.Gorgonia() != cube || g.Adopt(h.Gorgonia()) != h {
			t.Error("Adopt does not undo Gorgonia")
		}
		loss := ops.Sum(adopted)
		wantWholeOf(t, loss)
		wantWholeOf(t, loss, graph.Grad(loss, x)[0])
	})
	inFunc(func(g *graph.Graph, x node) { // Adopt is the first to need the graph
		wantWholeOf(t, ops.Mul(ops.Sigmoid(x), g.Adopt(gorgonia.NewConstant(float32(2)))))
	})
}

func TestExtendKeepsTheRootsTrue(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", make([]float32, 6), 2, 3)
	wantWhole(t, eg, x)
	var y node
	must(0, graph.Extend(eg, func(g *graph.Graph) { y = ops.Norm(ops.Sigmoid(g.Adopt(x)), 2) }))
	wantWholeOf(t, y)
}

// The Lisp machine applies gradient rules aside from the graph that it runs.
func TestARuleMayAskForGorgoniaOnTheLispMachine(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", []float32{1, 2}, 2)
	var cost *gorgonia.Node
	must(0, graph.Extend(eg, func(g *graph.Graph) {
		own := g.Adopt(x)
		cost = ops.Sum(ops.Custom(own, []node{own}, func(_, grad node) []node {
			product := ops.Mul(grad, own)
			wantWholeOf(t, product)
			return []node{product}
		})).Gorgonia()
	}))
	runAll(gorgonia.NewLispMachine(eg))
	wantValue(t, must(x.Grad()), []float32{1, 2})
	wantWhole(t, eg, cost)
}

// The time for each node should be the same at both sizes.
func BenchmarkGorgoniaGraph(b *testing.B) {
	for _, nodes := range []int{10_000, 200_000} {
		b.Run(fmt.Sprint("nodes=", nodes), func(b *testing.B) {
			for b.Loop() {
				inFunc(func(_ *graph.Graph, x node) {
					y := x
					for range nodes {
						y = ops.Add(y, x)
					}
					y.Gorgonia()
				})
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*nodes), "µs/node")
		})
	}
}
