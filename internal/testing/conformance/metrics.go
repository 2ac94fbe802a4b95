package conformance

import (
	"fmt"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["metrics of a whole set"] = wholeMetrics }

// wholeMetrics has the figures of scikit-learn 1.9. One or two logits have many ties, and no tie depends on rounding.
// The fifth class is never a label.
func wholeMetrics(d device) {
	const rows = 101
	names := []string{"accuracy", "auc", "precision", "recall", "f1"}
	for _, c := range []struct {
		logits, classes int
		want            []float64
		matrix          string
	}{
		{1, 2, []float64{0.6138613861386139, 0.7598770851624232, 0.45614035087719296, 0.7647058823529411, 0.5714285714285714}, "[[36 31] [8 26]]"},
		{2, 2, []float64{0.693069306930693, 0.8086040386303776, 0.5294117647058824, 0.7941176470588235, 0.6352941176470588}, "[[43 24] [7 27]]"},
		{5, 4, []float64{0.2871287128712871, 0.7139761406148177, 0.46772727272727277, 0.24188948306595365, 0.26624508076413705},
			"[[3 2 5 9 15] [0 3 3 1 11] [0 1 15 4 13] [0 2 2 8 4] [0 0 0 0 0]]"},
	} {
		var logits, labels []float64
		for i := range rows {
			label := (i*i + i/3) % c.classes
			labels = append(labels, float64(label))
			for j := range c.logits {
				logits = append(logits, float64((i*(7+4*j)+j*j)%(13+4*j)-6)/4)
				if label == j+max(2-c.logits, 0) {
					logits[len(logits)-1]++
				}
			}
		}
		source := d.source(d.tensor(storage.Float32, vector(logits...).shaped(rows, c.logits)), d.tensor(storage.Int64, vector(labels...)))
		scores, err := train.Evaluate(d.Context(), d.dev, func(_ *graph.Graph, batch []node) train.Metrics {
			x, y := batch[0], batch[1]
			return train.Metrics{
				"accuracy": train.Accuracy(x, y), "auc": train.AUC(x, y), "precision": train.Precision(x, y), "recall": train.Recall(x, y),
				"f1": train.F1(x, y), "wrong": train.Confusion(x, y),
			}
		}, source, 16)
		d.check(err)
		for i, name := range names {
			if !(math.Abs(scores[name]-c.want[i]) < 1e-14) {
				d.Errorf("%d logits: the %s is %v, want %v", c.logits, name, scores[name], c.want[i])
			}
		}
		if got := fmt.Sprint(scores.Matrix("wrong")); got != c.matrix || scores["wrong"] != math.Round(rows*(1-c.want[0])) {
			d.Errorf("%d logits: %v are wrong in the matrix %s, want %s", c.logits, scores["wrong"], got, c.matrix)
		}
	}
}
