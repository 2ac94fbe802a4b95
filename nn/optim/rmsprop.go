package optim

import (
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// RMSProp divides the gradient by the root of its running mean square.
type RMSProp struct{ optimizer }

// NewRMSProp returns an optimizer for params. Its own options are [Alpha], [Eps],
// [Momentum] and [Centered].
func NewRMSProp(params nn.Parameters, lr float64, opts ...Option) *RMSProp {
	return &RMSProp{newOptimizer(rmsProp, params, lr, opts)}
}

var rmsProp = algorithm{
	name:     "RMSProp",
	defaults: hyper{alpha: 0.99, eps: 1e-8},
	options:  []string{"Alpha", "Eps", "Momentum", "Centered"},
	moments: func(h *hyper) []moment {
		moments := []moment{{name: "square_avg", positive: !h.centered}}
		if h.centered {
			moments = append(moments, moment{name: "grad_avg"})
		}
		return append(moments, momentumBuffer(h)...)
	},
	rows:         1,
	coefficients: onlyLR,
	update: func(h *hyper, lr, moments []node, weight, grad node) node {
		grad = squarable(withDecay(h, weight, grad))
		var spread node
		if h.centered {
			spread = centeredVariance(moments, grad, h.alpha)
		} else {
			moments[0] = squareAverage(moments[0], grad, h.alpha)
			spread = moments[0]
		}
		direction := ops.Div(grad, ops.Add(ops.Sqrt(spread), h.eps))
		if last := len(moments) - 1; h.momentum > 0 {
			moments[last] = ops.Add(ops.Mul(moments[last], h.momentum), direction)
			direction = moments[last]
		}
		return ops.Sub(weight, ops.Mul(direction, lr[0]))
	},
}

// centeredVariance advances the mean square and the mean, and returns the variance. That of a steady
// gradient would be lost in rounding the mean square, so it is then stored in its place, negated.
func centeredVariance(moments []node, grad node, rate float64) node {
	stored, mean := moments[0], moments[1]
	variance := ops.Abs(ops.Sub(ops.Where(ops.Less(0, stored), ops.Mul(mean, mean), 0), stored))
	deviation := ops.Sub(grad, mean)
	variance = decayed(variance, rate, func(share float64) node { return ops.Mul(ops.Mul(deviation, share*rate), deviation) })
	mean = average(mean, grad, rate)
	square := ops.Mul(mean, mean)
	moments[0], moments[1] = ops.Where(ops.Less(variance, square), ops.Neg(variance), ops.Add(variance, square)), mean
	return variance
}
