package train

import (
	"fmt"
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Accuracy returns the Float64 share of the labels that are the index of the first
// largest logit. The classes are the last axis of logits, which labels lacks.
//
// One logit for each example, as nn.BCEWithLogits takes it, predicts class 1 if it is above 0.
// The logits are then a vector or have a last axis of 1, and the labels may have their shape and type.
//
// Negative labels are padding, and do not count. If there are no others the share is NaN,
// as is the loss with nn.IgnoreIndex.
func Accuracy(logits, labels *graph.Node) *graph.Node {
	logits, labels = classified("Accuracy", logits, labels)
	count := func(mask *graph.Node) *graph.Node { return ops.Sum(ops.Cast(mask, storage.Float64)) }
	return ops.Div(count(ops.Equal(ops.ArgMax(logits, -1), labels)), count(ops.GreaterEqual(labels, 0)))
}

// classified returns logits with an axis of at least two classes, and Int64 labels without it.
func classified(op string, logits, labels *graph.Node) (_, _ *graph.Node) {
	graphs.Check(op, logits, labels)
	in, shape := []*graph.Node{logits, labels}, logits.Shape()
	if same := slices.Equal(shape, labels.Shape()); same && len(shape) == 1 {
		logits = ops.Unsqueeze(logits, 1)
	} else if same && len(shape) > 1 && shape[len(shape)-1] == 1 {
		labels = ops.Squeeze(labels, -1)
	}
	shape = logits.Shape()
	last := len(shape) - 1
	if last < 0 || shape[last] == 0 || !slices.Equal(shape[:last], labels.Shape()) || labels.DataType().IsFloat() && shape[last] > 1 {
		panic(graphs.Error(op, in, "the labels must be integers, in the shape of the logits without their last axis, or go with one logit each"))
	}
	if labels.DataType().IsFloat() {
		labels = ops.Where(ops.GreaterEqual(labels, 0), ops.Round(labels), -1)
	}
	if shape[last] == 1 {
		logits = ops.Pad(logits, last, 1, 0, 0)
	}
	return logits, ops.Cast(labels, storage.Int64)
}

// Precision is the share of the predictions of a class that are right, or 0 if there are none. Like [Recall], [F1], [AUC]
// and [Confusion], it is a [Whole] metric that takes the arguments of [Accuracy], and is NaN if a logit is. With one or
// two logits it is that of class 1. With more it is the plain mean over the classes that are labelled or predicted.
func Precision(logits, labels *graph.Node) *graph.Node {
	return perClass("Precision", logits, labels, func(right, predicted, _ float64) float64 { return right / max(predicted, 1) })
}

// Recall is the share of the examples of a class that are predicted as it, or 0 if there are none. See [Precision].
func Recall(logits, labels *graph.Node) *graph.Node {
	return perClass("Recall", logits, labels, func(right, _, labelled float64) float64 { return right / max(labelled, 1) })
}

// F1 is the harmonic mean of a class's precision and recall. See [Precision].
func F1(logits, labels *graph.Node) *graph.Node {
	return perClass("F1", logits, labels, func(right, predicted, labelled float64) float64 { return 2 * right / max(predicted+labelled, 1) })
}

func perClass(op string, logits, labels *graph.Node, score func(right, predicted, labelled float64) float64) *graph.Node {
	return ofClasses(op, logits, labels, prediction, func(e examples, name string, into Scores) {
		right, predicted, labelled := make([]float64, e.classes), make([]float64, e.classes), make([]float64, e.classes)
		for i, label := range e.labels {
			if predicted[int(e.values[i])]++; int(e.values[i]) == label {
				right[label]++
			}
			labelled[label]++
		}
		into[name] = e.mean(func(c int) (float64, bool) {
			return score(right[c], predicted[c], labelled[c]), predicted[c]+labelled[c] > 0
		})
	})
}

// Confusion counts the examples by label and prediction, in up to 4,096 classes. Its score is
// the number of wrong predictions, and [Scores.Matrix] has the counts. See [Precision].
func Confusion(logits, labels *graph.Node) *graph.Node {
	if logits, labels = classified("Confusion", logits, labels); classesOf(logits) > maxClasses {
		panic(graphs.Error("Confusion", []*graph.Node{logits, labels}, "there are more than %d classes", maxClasses))
	}
	return ofClasses("Confusion", logits, labels, prediction, func(e examples, name string, into Scores) {
		counts, wrong := map[[2]int]float64{{e.classes - 1, e.classes - 1}: 0}, 0.0 // the corner gives the size
		for i, label := range e.labels {
			if counts[[2]int{label, int(e.values[i])}]++; int(e.values[i]) != label {
				wrong++
			}
		}
		into[name] = wrong
		for at, count := range counts {
			into[name+fmt.Sprintf(cellFormat, at[0], at[1])] = count
		}
	})
}

// AUC is the area under the ROC curve: the chance that an example of a class gets a higher probability
// of it than another example does, with a tie counting half. With more than two logits it is the plain mean
// over the classes that are labelled. It is NaN if all labels are the same. See [Precision].
func AUC(logits, labels *graph.Node) *graph.Node {
	odds := func(logits *graph.Node) *graph.Node { // they keep their order where probabilities round to 1
		if logits = ops.Cast(logits, storage.Float64); classesOf(logits) > 2 {
			return ops.LogSoftmax(logits, -1)
		}
		return ops.Sub(ops.Slice(logits, -1, 1, 2), ops.Slice(logits, -1, 0, 1))
	}
	return ofClasses("AUC", logits, labels, odds, func(e examples, name string, into Scores) {
		width := len(e.values) / len(e.labels)
		into[name] = e.mean(func(class int) (float64, bool) {
			var own, others []float64
			for i, label := range e.labels {
				if v := e.values[i*width+min(class, width-1)]; label == class {
					own = append(own, v)
				} else {
					others = append(others, v)
				}
			}
			return outranks(own, others), len(own) > 0
		})
	})
}

// outranks returns the share of the pairs in which a has the larger number. It sorts both.
func outranks(a, b []float64) float64 {
	slices.Sort(a)
	slices.Sort(b)
	wins, below, upTo := 0.0, 0, 0
	for _, v := range a {
		for below < len(b) && b[below] < v {
			below++
		}
		for upTo < len(b) && b[upTo] <= v {
			upTo++
		}
		wins += float64(below+upTo) / 2
	}
	return wins / (float64(len(a)) * float64(len(b)))
}

func classesOf(logits *graph.Node) int { return logits.Shape()[len(logits.Shape())-1] }

// prediction returns the class of each example, or NaN.
func prediction(logits *graph.Node) *graph.Node {
	return ops.Where(ops.Any(ops.IsNaN(logits), -1), math.NaN(), ops.Cast(ops.ArgMax(logits, -1), storage.Float64))
}

// examples are those of a whole set that are not padding.
type examples struct {
	classes int
	labels  []int
	values  []float64 // equally many for each label, and no NaN
}

// mean returns the score of class 1 of two, or else the mean of those that count.
func (e examples) mean(score func(class int) (value float64, counts bool)) float64 {
	if e.classes == 2 {
		value, _ := score(1)
		return value
	}
	sum, n := 0.0, 0.0
	for class := range e.classes {
		if value, counts := score(class); counts {
			sum, n = sum+value, n+1
		}
	}
	return sum / n
}

// ofClasses returns a whole that scores the labels, and what keep makes of their logits.
func ofClasses(op string, logits, labels *graph.Node, keep func(logits *graph.Node) *graph.Node, score func(e examples, name string, into Scores)) *graph.Node {
	logits, labels = classified(op, logits, labels)
	classes := classesOf(logits)
	return newWhole(op, func(values [][]float64, name string, into Scores) error {
		e, width := examples{classes: classes, values: values[0][:0]}, len(values[0])/max(len(values[1]), 1)
		for i, label := range values[1] {
			if label >= float64(classes) {
				return fmt.Errorf("the label %v is out of range for %d classes", label, classes)
			} else if label >= 0 {
				e.labels, e.values = append(e.labels, int(label)), append(e.values, values[0][i*width:][:width]...)
			}
		}
		if into[name] = math.NaN(); len(e.labels) > 0 && !slices.ContainsFunc(e.values, math.IsNaN) {
			score(e, name, into)
		}
		return nil
	}, keep(logits), labels)
}
