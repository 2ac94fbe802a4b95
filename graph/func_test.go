package graph_test

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func zeros(shape ...int) *storage.Tensor { return must(storage.New(storage.Float32, shape...)) }

func vector(data ...float32) *storage.Tensor { return must(storage.FromSlice(data)) }

func wantElements(t *testing.T, x *storage.Tensor, want ...float32) {
	if t.Helper(); !slices.Equal(must(storage.ToSlice[float32](x)), want) {
		t.Errorf("got %v, want %v", x, want)
	}
}

func wantError(t *testing.T, err error, causes ...string) {
	t.Helper()
	for _, cause := range causes {
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got error %v, want one about %q", err, cause)
		}
	}
}

func TestErrorNamesOpShapesAndLine(t *testing.T) {
	var line int
	_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		_, _, line, _ = runtime.Caller(0)
		return []node{(&nn.Linear{Weight: graph.NewVariable(zeros(5, 4))}).Forward(in[0])}
	}, zeros(2, 3))
	var e *graph.Error
	if !errors.As(err, &e) || e.Op != "Linear" || e.Line != line+1 {
		t.Fatalf("got %#v", err)
	}
	wantError(t, err, "func_test.go", "nn.Linear.Forward: Linear(float32[2 3]): the input must have 4 features")
}

func TestMisuse(t *testing.T) {
	var stale node
	v := graph.NewVariable(zeros(2))
	must(graph.Eval(graph.CPU(), func(g *graph.Graph, _ []node) []node { stale = g.Read(v); return nil }))
	for cause, build := range map[string]func(g *graph.Graph, x node) node{
		"use Cast":            func(_ *graph.Graph, x node) node { return ops.Add(x, ops.Cast(x, storage.Float64)) },
		"do not broadcast":    func(g *graph.Graph, x node) node { return ops.Add(x, g.Read(v)) },
		"different graphs":    func(_ *graph.Graph, x node) node { return ops.Add(x, stale) },
		"not being built":     func(*graph.Graph, node) node { return ops.Neg(stale) },
		"a node is nil":       func(*graph.Graph, node) node { return nil },
		"variable is nil":     func(g *graph.Graph, _ node) node { return g.Read(nil) },
		"tensor is nil":       func(g *graph.Graph, _ node) node { return g.Read(graph.NewVariable(nil)) },
		"variable's shape":    func(g *graph.Graph, x node) node { g.Assign(v, x); return x },
		"must be a scalar":    func(_ *graph.Graph, x node) node { return graph.Grad(x, x)[0] },
		"only floats":         func(_ *graph.Graph, x node) node { return graph.Grad(ops.Sum(x), ops.ArgMax(x))[0] },
		"axis 2 is out":       func(_ *graph.Graph, x node) node { return ops.Norm(x, 2, 2) },
		"appears twice":       func(_ *graph.Graph, x node) node { return ops.Mean(x, 1, -1) },
		"must be a node":      func(*graph.Graph, node) node { return ops.Add(1, 2) },
		"2.5 is not a value":  func(_ *graph.Graph, x node) node { return ops.Mul(ops.ArgMax(x), 2.5) },
		"negative power -1":   func(_ *graph.Graph, x node) node { return ops.Pow(ops.ArgMax(x), -1) },
		"maxNorm not negativ": func(_ *graph.Graph, x node) node { return ops.Renorm(x, 2, 0, -1) },
		"above the limit":     func(_ *graph.Graph, x node) node { return ops.Broadcast(x, 1<<30, 1<<30, 2, 3) },
	} {
		_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node { return []node{build(g, in[0])} }, zeros(2, 3))
		wantError(t, err, cause, "func_test.go")
	}

	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return in })
	wantError(t, f.CallInto(nil, zeros(2)), "1 results")
	wantError(t, f.CallInto([]*storage.Tensor{zeros(2, 1)}, zeros(2)), "float32[2 1]")
	wantError(t, f.CallInto([]*storage.Tensor{zeros(2)}, nil), "input 0 is nil")
	wantError(t, v.Set(zeros(3)), "float32[3]")
	_, err := graph.Eval(nil, nil)
	wantError(t, err, "device is nil")
}

func TestOtherPanicsPassThroughAndLeaveTheFuncUsable(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{in[0]} })
	func() {
		defer func() {
			if _, ok := recover().(runtime.Error); !ok {
				t.Error("the index error did not come through")
			}
		}()
		must(f.Call())
	}()
	wantElements(t, must(f.Call(vector(1)))[0], 1)
}

func TestGradKeepsNoState(t *testing.T) {
	out := must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		x, unused := in[0], in[1]
		square := ops.Mul(x, x)
		y := ops.Sum(ops.Mul(square, x))
		first := graph.Grad(y, x, unused, square)
		penalty := ops.Sum(ops.Pow(first[0], 2)) // 9x⁴
		return append(first, graph.Grad(penalty, x)[0], graph.Grad(y, x)[0])
	}, vector(1, 2), vector(5)))
	for i, want := range [][]float32{{3, 12}, {0}, {1, 2}, {36, 288}, {3, 12}} {
		wantElements(t, out[i], want...)
	}
}

func TestFreezingAndTrainingScopes(t *testing.T) {
	v, builds := graph.NewVariable(vector(0)), 0
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []node) []node {
		builds++
		g.WithTraining(false, func() {
			if g.Training() {
				t.Error("the scope did not override the option")
			}
		})
		if x := g.Read(v); g.Training() && !v.Frozen() {
			g.Assign(v, ops.Add(x, 1))
		}
		return nil
	}, graph.Training())
	for i := range 6 {
		v.SetFrozen(i%2 == 0)
		must(f.Call())
	}
	if wantElements(t, must(v.Value()), 3); builds != 2 {
		t.Errorf("built %d times", builds)
	}
}

func TestDeepGraphsCompile(t *testing.T) {
	out := must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		y := in[0]
		for range 10_000 {
			y = ops.Add(y, in[0])
		}
		return []node{y, graph.Grad(y, in[0])[0]}
	}, vector(2)))
	wantElements(t, out[0], 20_002)
	wantElements(t, out[1], 10_001)
}

func TestNilOptionsDoNothing(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		values, _ := ops.Sort(in[0], 0, nil)
		return []node{values}
	}, nil)
	out := must(f.Call(must(storage.FromSlice([]int8{2, 1}))))
	if got := out[0].String(); got != "int8[2] [1 2]" {
		t.Errorf("got %s", got)
	}
}

func TestFuncRefusesTheOptionsOfAMachine(t *testing.T) {
	for _, option := range []graph.Option{graph.Watch(), graph.BindDualValues()} {
		_, err := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return in }, option).Call(vector(1))
		wantError(t, err, "options of a Machine")
	}
}

func TestAnErrorAfterTheCallbackNamesTheCallOfCallContext(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(*graph.Graph, []node) []node { return []node{nil} })
	_, err := f.CallContext(t.Context())
	wantError(t, err, "func_test.go:", "graph.Func.CallContext", "a node is nil")
}
