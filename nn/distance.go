package nn

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// MSELoss returns the mean of (prediction-target)² over all elements. As for the
// other losses, the two must have the same shape: they do not broadcast.
func MSELoss(prediction, target *graph.Node, opts ...LossOption) *graph.Node {
	l := begin("MSELoss", prediction, target).alike().loss(opts)
	d := ops.Sub(widen(prediction), widen(target))
	if n := layout.Count(d.Shape()); l.isMean() && n > 0 {
		return l.result(meanSquare(d, float64(n)))
	}
	return l.result(l.reduce(ops.Mul(d, d)))
}

// meanSquare goes through the root, whose reduction cannot overflow.
func meanSquare(x *graph.Node, n float64) *graph.Node {
	return use{name: "MSELoss"}.is("MeanSquare", graphs.Apply(x.Graph(), bridge.Op[*graph.Node]{
		Name: "MeanSquare",
		Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value {
			root := in[0].Reduce(ir.Reduction{Kind: ir.RootSquare, Divisor: n}, layout.AllAxes(len(in[0].Shape)), dtype.Float64)
			return root.Map(ir.Mul, root).Cast(in[0].Type)
		},
		Grad: func(at bridge.Backward[*graph.Node], _ int) *graph.Node {
			return ops.Mul(at.In[0], ops.Mul(at.Grad, 2/n))
		},
	}, x), 0, x)
}

// L1Loss returns the mean of |prediction-target| over all elements.
func L1Loss(prediction, target *graph.Node, opts ...LossOption) *graph.Node {
	l := begin("L1Loss", prediction, target).alike().loss(opts)
	return l.result(ops.Mul(l.reduce(ops.Abs(halfDifference(widen(prediction), widen(target)))), 2))
}

// HuberLoss returns the mean, over all differences d, of d²/2 where |d| is at most
// delta and of delta·(|d| - delta/2) elsewhere. PyTorch's default delta is 1.
func HuberLoss(prediction, target *graph.Node, delta float64, opts ...LossOption) *graph.Node {
	l := begin("HuberLoss", prediction, target).alike().loss(opts)
	l.require(delta > 0, "delta must be positive, but is %v", delta)
	prediction, target = widen(prediction), widen(target)
	slope := ops.Clamp(ops.Sub(prediction, target), -delta, delta)
	half := l.reduceProducts(slope, ops.Sub(halfDifference(prediction, target), ops.Mul(slope, 0.25)))
	return l.result(ops.Mul(half, 2))
}

// TripletMarginLoss returns the mean of max(0, d(anchor, positive) - d(anchor,
// negative) + margin) for vectors on the last axis. As in PyTorch, whose default
// margin is 1, d(a, b) is the norm of a - b + 1e-6. It takes [DistanceNorm].
func TripletMarginLoss(anchor, positive, negative *graph.Node, margin float64, opts ...LossOption) *graph.Node {
	l := begin("TripletMarginLoss", anchor, positive, negative).alike().loss(opts, "DistanceNorm")
	l.require(len(anchor.Shape()) > 0, "the vectors must be on the last axis, but a scalar has none")
	l.require(margin >= 0, "the margin must not be negative, but is %v", margin)
	l.require(l.p > 0, "DistanceNorm must be positive, but is %v", l.p)
	// The two distances cancel, so they are taken in Float64, and scaled down if even that could overflow.
	scale := ops.Ones(l.g, storage.Float64)
	if anchor.DataType() == storage.Float64 {
		for _, x := range l.in {
			scale = ops.Where(ops.Greater(ops.Norm(x, math.Inf(1)), 0x1p900), 0x1p-64, scale)
		}
	}
	scaled := func(x *graph.Node) *graph.Node { return ops.Mul(ops.Cast(x, storage.Float64), scale) }
	distance := func(x *graph.Node) *graph.Node {
		return ops.Norm(ops.Add(ops.Sub(scaled(anchor), scaled(x)), ops.Mul(scale, 1e-6)), l.p, -1)
	}
	excess := ops.Add(ops.Sub(distance(positive), distance(negative)), ops.Mul(scale, margin))
	return l.result(ops.Div(l.reduce(ops.Clamp(excess, 0, math.Inf(1))), scale))
}
