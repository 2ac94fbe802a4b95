package objective_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/optimize"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/optim/objective"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

func rosenbrock(x node, _ []node) node {
	a, b := ops.Slice(x, 0, 0, -1), ops.Slice(x, 0, 1, math.MaxInt)
	return ops.Sum(ops.Add(ops.Mul(ops.Pow(ops.Sub(b, ops.Mul(a, a)), 2), 100), ops.Pow(ops.Sub(1, a), 2)))
}

func ExampleNew() {
	samples, _ := storage.FromSlice([]float64{1, 2, 6})
	problem := objective.New(graph.CPU(), func(x *graph.Node, data []*graph.Node) *graph.Node {
		return ops.Mean(ops.Pow(ops.Sub(data[0], x), 2))
	}, samples)
	result, err := optimize.Minimize(problem, []float64{0}, nil, &optimize.LBFGS{})
	fmt.Printf("%.4f %v", result.X, err)
	// Output: [3.0000] <nil>
}

func TestEachKindOfMethodFindsTheMinimum(t *testing.T) {
	problem := objective.New(graph.CPU(), rosenbrock)
	for _, method := range []optimize.Method{&optimize.NelderMead{}, &optimize.LBFGS{}, &optimize.Newton{}, &optimize.CG{}} {
		result, err := optimize.Minimize(problem, []float64{-1.2, 1, 0.5}, &optimize.Settings{GradientThreshold: 1e-8}, method)
		if err != nil || !floats.EqualApprox(result.X, []float64{1, 1, 1}, 1e-4) {
			t.Errorf("%T: got %v, %v", method, result.X, err)
		}
	}
}

func TestAValueAndItsGradientTakeOneCall(t *testing.T) {
	calls := 0
	p := objective.New(graph.CPU(), func(x node, _ []node) node {
		return ops.HostMap(x, func(v float64) float64 { calls++; return v * v }, func(v float64) float64 { return 2 * v })
	})
	grad := make([]float64, 1)
	for _, x := range []float64{1, 2, 3} {
		y := p.Func([]float64{x})
		if p.Grad(grad, []float64{x}); y != x*x || grad[0] != 2*x {
			t.Errorf("at %v got %v and %v", x, y, grad)
		}
	}
	p.Func([]float64{4})
	if p.Grad(grad, []float64{5}); grad[0] != 10 || calls != 6 {
		t.Errorf("got the gradient %v after %d calls, want 10 after 6", grad, calls)
	}
}

func TestMinimizeReturnsTheErrorOfACall(t *testing.T) {
	root := func(x node, _ []node) node { return ops.Cholesky(ops.Reshape(x, 1, 1)) }
	for _, c := range []struct {
		f     func(node, []node) node
		start []float64
		want  string
	}{
		{root, []float64{-1}, "not positive definite"},
		{root, []float64{0.5}, "not positive definite"},
		{func(x node, _ []node) node { return x }, []float64{1, 2}, "float64[2]"},
		{nil, []float64{1}, "nil"},
	} {
		for _, method := range []optimize.Method{&optimize.NelderMead{}, &optimize.LBFGS{}, &optimize.Newton{}} {
			if _, err := optimize.Minimize(objective.New(graph.CPU(), c.f), c.start, nil, method); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%T from %v: got %v, want an error with %q", method, c.start, err, c.want)
			}
		}
	}
}
