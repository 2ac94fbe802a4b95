package ops_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestCustom(t *testing.T) {
	rules := 0
	// The value is a+b, but the rule is that of a·a·b, and it gives c nothing.
	out, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		a, b := in[0], in[1]
		y := ops.Custom(ops.Add(a, b), in, func(_, grad *graph.Node) []*graph.Node {
			rules++
			return []*graph.Node{ops.Mul(grad, ops.Mul(ops.Mul(a, b), 2)), ops.Mul(grad, ops.Mul(a, a)), nil}
		})
		first := graph.Grad(ops.Mul(y, 10), in...)
		return slices.Concat([]*graph.Node{y}, first, graph.Grad(first[0], a, b))
	}, storage.Scalar(3.0), storage.Scalar(5.0), storage.Scalar(7.0))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []float64{8, 300, 90, 0, 100, 60} {
		if got, err := out[i].Item(); got != want || err != nil {
			t.Errorf("result %d is %v (%v), want %v", i, got, err, want)
		}
	}
	if rules != 1 {
		t.Errorf("the rule ran %d times for one gradient", rules)
	}
}

func TestCustomChecksItsRule(t *testing.T) {
	for cause, rule := range map[string]func(out, grad *graph.Node) []*graph.Node{
		"returned 2 nodes for 1 inputs":  func(_, grad *graph.Node) []*graph.Node { return []*graph.Node{grad, grad} },
		"must be a node like that input": func(_, grad *graph.Node) []*graph.Node { return []*graph.Node{ops.Unsqueeze(grad, 0)} },
	} {
		_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return graph.Grad(ops.Custom(in[0], in, rule), in[0])
		}, storage.Scalar(1.0))
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error about %q", err, cause)
		}
	}
}

func TestTapIsSilentBehindAFault(t *testing.T) {
	_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		ops.Tap(ops.OneHot(in[0], 2, storage.Bool), func(v *storage.Tensor) { t.Errorf("the tap got %v", v) })
		return nil
	}, storage.Int(2))
	if err == nil {
		t.Error("the index out of range was accepted")
	}
}
