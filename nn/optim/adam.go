package optim

import (
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// Adam divides the gradient's running mean by the root of its running mean square.
type Adam struct{ optimizer }

// NewAdam returns an optimizer for params. Its own options are [Betas] and [Eps].
func NewAdam(params nn.Parameters, lr float64, opts ...Option) *Adam {
	return &Adam{newOptimizer(adam, params, lr, opts)}
}

// AdamW is [Adam] with weight decay that shrinks the weights directly, instead of
// passing through the moments.
type AdamW struct{ optimizer }

// NewAdamW returns an optimizer for params. Its own options are [Betas] and [Eps].
func NewAdamW(params nn.Parameters, lr float64, opts ...Option) *AdamW {
	return &AdamW{newOptimizer(adamW, params, lr, opts)}
}

var adam = algorithm{
	name:         "Adam",
	defaults:     hyper{beta1: 0.9, beta2: 0.999, eps: 1e-8},
	options:      []string{"Betas", "Eps"},
	moments:      adamMoments,
	rows:         2,
	coefficients: adamCoefficients,
	update: func(h *hyper, coefficients, moments []node, weight, grad node) node {
		return ops.Sub(weight, adamStep(h, coefficients, moments, withDecay(h, weight, grad)))
	},
}

var adamW = algorithm{
	name:     "AdamW",
	defaults: hyper{beta1: 0.9, beta2: 0.999, eps: 1e-8, weightDecay: 0.01},
	options:  adam.options,
	moments:  adamMoments,
	rows:     3,
	coefficients: func(s scalars) []node {
		return append(adamCoefficients(s), ops.Sub(1, ops.Mul(s.lr, s.each(func(h *hyper) float64 { return h.weightDecay }))))
	},
	update: func(h *hyper, coefficients, moments []node, weight, grad node) node {
		if kept := coefficients[2]; h.weightDecay > 0 {
			weight = ops.Mul(weight, kept)
		}
		return ops.Sub(weight, adamStep(h, coefficients, moments, grad))
	},
}

func adamMoments(*hyper) []moment {
	return []moment{{name: "exp_avg"}, {name: "exp_avg_sq", positive: true}}
}

// adamCoefficients folds both bias corrections into the step size and eps, so that they cost nothing per element.
func adamCoefficients(s scalars) []node {
	first := ops.Sub(1, ops.Pow(s.each(func(h *hyper) float64 { return h.beta1 }), s.step))
	second := ops.Sqrt(ops.Sub(1, ops.Pow(s.each(func(h *hyper) float64 { return h.beta2 }), s.step)))
	return []node{ops.Div(ops.Mul(s.lr, second), first), ops.Mul(second, s.each(func(h *hyper) float64 { return h.eps }))}
}

func adamStep(h *hyper, coefficients, moments []node, grad node) node {
	size, eps, grad := coefficients[0], coefficients[1], squarable(grad)
	moments[0], moments[1] = average(moments[0], grad, h.beta1), squareAverage(moments[1], grad, h.beta2)
	return ops.Mul(ops.Div(moments[0], ops.Add(ops.Sqrt(moments[1]), eps)), size)
}
