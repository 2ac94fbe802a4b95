package nn

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// CrossEntropy returns the mean of -log(softmax(logits)[label]). The classes are
// on the last axis of logits, and the Int32 or Int64 labels have its other axes.
// A label out of range fails the call. The loss and its gradient keep their
// precision when the model is nearly certain.
//
// Labels with the shape and type of the logits are soft targets: a probability
// for each class. A class whose target is zero may have a logit of -Inf.
//
// It takes [LabelSmoothing], [ClassWeights] and, for integer labels, [IgnoreIndex].
func CrossEntropy(logits, labels *graph.Node, opts ...LossOption) *graph.Node {
	l := begin("CrossEntropy", logits, labels).loss(opts, "LabelSmoothing", "ClassWeights", "IgnoreIndex")
	shape := logits.Shape()
	l.require(logits.DataType().IsFloat() && len(shape) > 0 && sizeOf(logits, -1) > 0,
		"the logits must be floats with at least one class on their last axis")
	l.fraction("LabelSmoothing", l.smoothing)
	var heaviest *graph.Node
	if l.weighted {
		l.shaped("the class weights", l.weights, sizeOf(logits, -1))
		l.weights, heaviest = relative(widen(l.weights))
	}

	var half, counts *graph.Node
	if labels.DataType().IsFloat() && slices.Equal(labels.Shape(), shape) {
		l.floats(logits, labels)
		l.require(l.ignored == nil, "the option IgnoreIndex needs integer labels, not soft targets")
		half = l.halfSoftLosses(widen(logits), widen(labels))
	} else {
		l.require(isIndex(labels), "the labels must be int32 or int64, or soft targets of shape %v; use Cast", shape)
		rows, advice := shape[:len(shape)-1], ""
		if slices.Equal(labels.Shape(), shape) && shape[len(rows)] > 1 {
			advice = "; for one-hot labels, use ArgMax or Cast"
		} else if layout.Count(labels.Shape()) == layout.Count(rows) {
			advice = "; use Squeeze or Reshape"
		} else if len(shape) > 2 && slices.Equal(labels.Shape(), slices.Concat(shape[:1], shape[2:])) {
			advice = "; the classes go on the last axis, not the second as in PyTorch"
		}
		l.require(slices.Equal(labels.Shape(), rows), "the labels must have shape %v, one for each row of logits%s", rows, advice)
		half, counts = l.halfLabelLosses(widen(logits), labels)
	}

	if half = l.reduce(half); counts != nil && l.isMean() {
		half = ops.Div(half, ops.Mean(counts))
	} else if l.weighted {
		half = ops.Mul(half, heaviest)
	}
	return l.result(ops.Mul(half, 2))
}

// relative divides weights by the largest, so that no weighted loss overflows before it is reduced.
func relative(weights *graph.Node) (scaled, largest *graph.Node) {
	largest = ops.StopGradient(ops.Norm(weights, math.Inf(1)))
	largest = ops.Where(ops.Equal(largest, 0), 1, largest)
	return ops.Div(weights, largest), largest
}

// halfLabelLosses returns half of each row's loss, and how much the row counts in a mean, or nil if all count alike.
func (l loss) halfLabelLosses(logits, labels *graph.Node) (half, counts *graph.Node) {
	classes := sizeOf(logits, -1)
	var ignored *graph.Node
	if l.ignored != nil {
		ignored = ops.Equal(ops.Cast(labels, storage.Int64), *l.ignored)
		labels, logits = ops.Where(ignored, 0, labels), ops.Where(ops.Unsqueeze(ignored, -1), 0, logits)
	}
	labels = l.below(labels, classes, l.fault("label %d is out of range for %d classes", classes))
	if l.weighted {
		counts = pick(ops.Broadcast(l.weights, logits.Shape()...), labels)
	}
	if l.smoothing > 0 {
		half = l.halfSoftLosses(logits, ops.Cast(labelMask(labels, classes), logits.DataType()))
	} else if half = halfLosses(logits, labels); l.weighted {
		half = weigh(counts, half)
	}
	if ignored == nil {
		return half, counts
	}
	if counts == nil {
		counts = ops.Ones(l.g, logits.DataType())
	}
	return ops.Where(ignored, 0, half), ops.Where(ignored, 0, counts)
}

// halfSoftLosses returns half of each row's loss against a distribution.
func (l loss) halfSoftLosses(logits, targets *graph.Node) *graph.Node {
	if l.smoothing > 0 {
		targets = ops.Add(ops.Mul(targets, 1-l.smoothing), l.smoothing/float64(sizeOf(logits, -1)))
	}
	if l.weighted {
		targets = ops.Mul(targets, l.weights)
	}
	// Where a log-probability overflows, the distance from the largest logit is all of it.
	logs, top := ops.LogSoftmax(logits, -1), ops.Unsqueeze(ops.Max(logits, -1), -1)
	costs := ops.Where(ops.Equal(logs, math.Inf(-1)), halfDifference(top, logits), ops.Mul(logs, -0.5))
	costs = ops.Custom(costs, []*graph.Node{logs}, func(_, grad *graph.Node) []*graph.Node {
		return []*graph.Node{ops.Mul(grad, -0.5)}
	})
	return ops.Sum(weigh(targets, costs), -1)
}

// labelMask returns, for each label, a row that is true at its class.
func labelMask(labels *graph.Node, classes int) *graph.Node {
	exact := storage.Float32 // compares faster than Int64
	if classes > 1<<24 {
		exact = storage.Float64
	}
	return ops.Equal(ops.Arange(labels.Graph(), exact, classes), ops.Unsqueeze(ops.Cast(labels, exact), -1))
}

// halfLosses returns half of each row's loss, which unlike the loss cannot overflow.
func halfLosses(logits, labels *graph.Node) *graph.Node {
	isLabel := labelMask(labels, sizeOf(logits, -1))
	top := ops.StopGradient(ops.Max(logits, -1))
	chosen := pick(logits, labels)
	// The label's term stays out of the sum, where it would round the others away.
	terms := ops.Exp(ops.Sub(logits, ops.Unsqueeze(top, -1)))
	others := ops.Sum(ops.Where(isLabel, 0, terms), -1)
	logTotal := ops.Log1p(ops.Add(others, ops.Expm1(ops.Sub(chosen, top))))
	half := ops.Add(halfDifference(top, chosen), ops.Mul(logTotal, 0.5))
	return ops.Custom(half, []*graph.Node{logits}, func(_, grad *graph.Node) []*graph.Node {
		scale := ops.Div(ops.Mul(grad, 0.5), ops.Add(others, ops.Exp(ops.Sub(chosen, top))))
		return []*graph.Node{ops.Mul(ops.Where(isLabel, ops.Unsqueeze(ops.Neg(others), -1), terms), ops.Unsqueeze(scale, -1))}
	})
}

// pick returns each row's logit for its label.
func pick(logits, labels *graph.Node) *graph.Node {
	return use{name: "Pick"}.is("Pick", graphs.Apply(logits.Graph(), bridge.Op[*graph.Node]{
		Name: "Pick",
		Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
			rows := b.Iota(in[1].Len()).Reshape(in[1].Shape...)
			return in[0].Gather(rows.Map(ir.Mul, rows.Like(float64(in[0].Shape[len(in[1].Shape)]))).Map(ir.Add, in[1]))
		},
		Grad: func(at bridge.Backward[*graph.Node], _ int) *graph.Node {
			return ops.Where(labelMask(at.In[1], sizeOf(at.In[0], -1)), ops.Unsqueeze(at.Grad, -1), 0)
		},
	}, logits, labels), 0, logits, labels)
}
