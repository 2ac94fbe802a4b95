package train_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func classScores(t *testing.T, logits, labels *storage.Tensor) (train.Scores, error) {
	return train.Evaluate(t.Context(), graph.CPU(), func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
		x, y := batch[0], batch[1]
		return train.Metrics{
			"auc": train.AUC(x, y), "precision": train.Precision(x, y), "recall": train.Recall(x, y), "f1": train.F1(x, y), "wrong": train.Confusion(x, y),
			"accuracy": train.Accuracy(x, y),
		}
	}, must(data.Tensors(logits, labels)), 16)
}

func TestClassMetricsAtTheEdges(t *testing.T) {
	nan := float32(math.NaN())
	for _, c := range []struct {
		logits, labels []float32
		want           string // auc, precision, recall, f1, the wrong ones, and the matrix
	}{
		{[]float32{1, nan, -1, 2}, []float32{1, -1, 0, 0}, "0.5 0.5 1 0.6666666666666666 1 [[1 1] [0 1]]"},
		{[]float32{50, 60, 70}, []float32{0, 0.9, 1}, "1 0.6666666666666666 1 0.8 1 [[0 1] [0 2]]"},
		{[]float32{0, -1}, []float32{0, 0}, "NaN 0 0 0 0 [[2 0] [0 0]]"},
		{[]float32{nan, 1}, []float32{0, 1}, "NaN NaN NaN NaN NaN []"},
		{[]float32{1, 1}, []float32{-1, -1}, "NaN NaN NaN NaN NaN []"},
	} {
		s := must(classScores(t, must(storage.FromSlice(c.logits)), must(storage.FromSlice(c.labels))))
		if got := fmt.Sprint(s["auc"], s["precision"], s["recall"], s["f1"], s["wrong"], s.Matrix("wrong")); got != c.want {
			t.Errorf("%v with the labels %v: got %s, want %s", c.logits, c.labels, got, c.want)
		}
	}
	_, err := classScores(t, must(storage.FromSlice([]float32{1, 1})), must(storage.FromInts([]int{0, 2})))
	if !strings.Contains(fmt.Sprint(err), "the label 2 is out of range for 2 classes") {
		t.Errorf("got %v", err)
	}
}

func TestWholeIsMonitoredAndSaved(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run")
	for range 2 { // the second run only reads the checkpoint
		l, m := walk()
		l.Validation = must(data.Tensors(must(storage.FromSlice([]float64{9, 1, 6, 2, 30}))))
		l.Patience, l.Monitor, l.Checkpoint = 1, "median", path
		l.Objective = func(g *graph.Graph, batch []*graph.Node) train.Metrics {
			x, w := ops.Cast(batch[0], storage.Float64), g.Read(m.W)
			median := func(values [][]float64) float64 { slices.Sort(values[0]); return values[0][len(values[0])/2] }
			return train.Metrics{
				"loss": ops.Neg(w), "median": train.Whole(median, ops.Abs(ops.Sub(x, w))), "wrong": train.Confusion(ops.Sub(x, w), ops.Greater(x, 7)),
			}
		}
		h := must(l.Run(t.Context()))
		best := h.Epochs[h.Best-1]
		if got := fmt.Sprint(len(h.Epochs), h.Best, best.Train.Names(), best.Validation.Names(), best.Validation["median"], best.Validation.Matrix("wrong")); got !=
			"3 2 [loss] [loss median wrong] 3 [[2 1] [0 2]]" {
			t.Error(got)
		}
	}
}

func TestMonitoredNaNIsAnError(t *testing.T) {
	l, _ := walk()
	l.Patience, l.Monitor = 2, "late"
	if h, err := l.Run(t.Context()); !errors.Is(err, train.ErrNotFinite) || !strings.Contains(err.Error(), `epoch 1: the monitored metric "late"`) || h.Best != 0 {
		t.Errorf("got %v, and the best epoch %d", err, h.Best)
	}
}

func TestWholeHasNoValueInTheGraph(t *testing.T) {
	x := must(storage.FromSlice([]float32{0, 1}))
	_, err := train.Evaluate(t.Context(), graph.CPU(), func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
		return train.Metrics{"gini": ops.Sub(ops.Mul(train.AUC(batch[0], batch[0]), 2), 1)}
	}, must(data.Tensors(x)), 2)
	if got := fmt.Sprint(err); !strings.Contains(got, "has no value for one batch") || !strings.Contains(got, "whole_test.go") {
		t.Errorf("got %v", err)
	}
	if _, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { train.F1(in[0], in[0]); return in }, x); err != nil {
		t.Errorf("a metric that nothing uses gave %v", err)
	}
}
