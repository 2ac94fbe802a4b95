package graph_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestStockOpsHaveSecondDerivativesInAFunc(t *testing.T) {
	out := must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
		scaled := must(gorgonia.HadamardProd(in[0].Gorgonia(), gorgonia.NewConstant(dense(1, 1, 2))))
		y := g.Adopt(must(gorgonia.Sum(must(gorgonia.Cube(must(gorgonia.Slice(scaled, gorgonia.S(1, 3))))))))
		first := graph.Grad(y, in[0])[0]
		return []node{first, graph.Grad(ops.Sum(first), in[0])[0]}
	}, vector(1, 2, 3)))
	wantElements(t, out[0], 0, 12, 216)
	wantElements(t, out[1], 0, 12, 144)
}

func TestStockDropoutFollowsTheFunc(t *testing.T) {
	build := func(g *graph.Graph, in []node) []node {
		y := g.Adopt(must(gorgonia.Dropout(in[0].Gorgonia(), 0.5)))
		return []node{y, graph.Grad(ops.Sum(y), in[0])[0]}
	}
	ones := slices.Repeat([]float32{1}, 64)
	wantElements(t, must(graph.Eval(graph.CPU(), build, vector(ones...)))[0], ones...)
	f := graph.NewFunc(graph.CPU(), build, graph.Training())
	out := must(f.Call(vector(ones...)))
	mask := must(storage.ToSlice[float32](out[0]))
	wantElements(t, out[1], mask...)
	if slices.Min(mask) != 0 || slices.Max(mask) != 2 || slices.Equal(mask, must(storage.ToSlice[float32](must(f.Call(vector(ones...)))[0]))) {
		t.Errorf("the mask is %v, or does not change", mask)
	}
}

// Gorgonia's GroupNorm runs on the host, and hands its statistics to its gradient inside the op.
func TestAStockOpWithStateInAFunc(t *testing.T) {
	gradient := func(norm func(x node) node) *graph.Func {
		return graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
			return graph.VJP(norm(ops.Reshape(in[0], 1, 2, 2, 2)), ops.Reshape(ops.Sin(in[0]), 1, 2, 2, 2), in[0])
		})
	}
	own := gradient(func(x node) node { return ops.Standardize(x, 1e-5, 1, 2, 3) })
	f := gradient(func(x node) node {
		full := func(v float64) *gorgonia.Node {
			return ops.Add(ops.Zeros(x.Graph(), storage.Float32, 1, 2, 1, 1), v).Gorgonia()
		}
		return x.Graph().Adopt(must(gorgonia.GroupNorm(x.Gorgonia(), full(1), full(0), 1, 2, 1e-5)))
	})
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			x := vector(1, 2, -1, 0, 3, 1, 0.5, float32(i))
			got := must(storage.ToSlice[float32](must(f.Call(x))[0]))
			for j, want := range must(storage.ToSlice[float32](must(own.Call(x))[0])) {
				if d := got[j] - want; !(max(d, -d) < 1e-4) {
					t.Errorf("call %d: element %d is %v, want %v", i, j, got[j], want)
				}
			}
		})
	}
	wg.Wait()
}

func TestWhatAFuncCannotAdopt(t *testing.T) {
	for want, build := range map[string]func(x *gorgonia.Node) *gorgonia.Node{
		"w is a stock input": func(x *gorgonia.Node) *gorgonia.Node {
			return must(gorgonia.Add(x, stockInput(x.Graph(), "w", make([]float32, 4), 2, 2)))
		},
		"use nn.BatchNorm": func(x *gorgonia.Node) *gorgonia.Node {
			y, _, _, _, err := gorgonia.BatchNorm(x, x, x, 0.1, 1e-5)
			return must(y, err)
		},
		"is a statement":       func(x *gorgonia.Node) *gorgonia.Node { return gorgonia.Read(x, new(gorgonia.Value)) },
		"no second derivative": func(x *gorgonia.Node) *gorgonia.Node { return must(gorgonia.SoftMax(x)) },
	} {
		_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
			y := g.Adopt(build(ops.Reshape(in[0], 2, 2).Gorgonia()))
			return graph.Grad(ops.Sum(graph.Grad(ops.Norm(y, 2), in[0])[0]), in[0])
		}, vector(1, 2, 3, 4))
		wantError(t, err, want)
	}
}

func TestGradPassesStockOpsInAStockGraph(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", []float32{1, 2}, 2)
	var grad *gorgonia.Node
	must(0, graph.Extend(eg, func(g *graph.Graph) {
		y := g.Adopt(must(gorgonia.Square(ops.Mul(g.Adopt(x), 3).Gorgonia())))
		grad = graph.Grad(ops.Sum(y), g.Adopt(x))[0].Gorgonia()
	}))
	for _, m := range []gorgonia.VM{gorgonia.NewTapeMachine(eg), newMachine(eg)} {
		runAll(m)
		wantValue(t, grad.Value(), []float32{18, 36})
	}
}

// The usual loop makes a new Lisp machine for each step.
func TestLispMachineTrainsReefOps(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", []float32{4, -8, 1}, 3)
	var cost *gorgonia.Node
	must(0, graph.Extend(eg, func(g *graph.Graph) {
		used := ops.Split(g.Adopt(x), 0, 2, 1)[0]
		cost = ops.Sum(ops.Mul(used, used)).Gorgonia()
	}))
	nodes, solver := len(eg.AllNodes()), gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(0.25))
	for range 3 {
		must(0, gorgonia.NewLispMachine(eg).RunAll())
		must(0, solver.Step([]gorgonia.ValueGrad{x}))
	}
	wantValue(t, cost.Value(), float32(5))
	if wantValue(t, x.Value(), []float32{0.5, -1, 1}); len(eg.AllNodes()) != nodes {
		t.Errorf("the graph grew from %d to %d nodes", nodes, len(eg.AllNodes()))
	}
}

func TestHalvesOnEveryMachine(t *testing.T) {
	for name, run := range map[string]func(eg *gorgonia.ExprGraph, cost, x *gorgonia.Node){
		"Lisp": func(eg *gorgonia.ExprGraph, _, _ *gorgonia.Node) { runAll(gorgonia.NewLispMachine(eg)) },
		"Reef": func(eg *gorgonia.ExprGraph, cost, x *gorgonia.Node) {
			must(gorgonia.Grad(cost, x))
			runAll(newMachine(eg))
		},
		"tape": func(eg *gorgonia.ExprGraph, cost, x *gorgonia.Node) {
			must(gorgonia.Grad(cost, x))
			runAll(gorgonia.NewTapeMachine(eg))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eg := gorgonia.NewGraph()
			x := gorgonia.NodeFromAny(eg, tensor.New(tensor.WithBacking([]float32{1, 2})), gorgonia.WithName("x"))
			var cost *gorgonia.Node
			var read gorgonia.Value
			must(0, graph.Extend(eg, func(g *graph.Graph) {
				half := ops.Cast(g.Adopt(x), storage.BFloat16)
				gorgonia.Read(half.Gorgonia(), &read)
				if name == "tape" { // it cannot add two gradients of a half
					cost = ops.Cast(ops.Sum(ops.Pow(half, 2)), storage.Float32).Gorgonia()
				} else {
					cost = ops.Cast(ops.Sum(ops.Mul(half, half)), storage.Float32).Gorgonia()
				}
			}))
			run(eg, cost, x)
			wantValue(t, must(x.Grad()), []float32{2, 4})
			must(0, gorgonia.Let(x, dense(3, 4)))
			runAll(newMachine(eg))
			if _, ok := read.Data().([]storage.BF16); !ok || fmt.Sprint(read) != "[3 4]" {
				t.Errorf("it read %v as a %T", read, read.Data())
			}
		})
	}
}
