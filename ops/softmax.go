package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
)

// Softmax returns e^x / Σe^x along an axis. Elements of -Inf give zero. Its
// gradient keeps its precision where a probability rounds to 1.
func Softmax(x *graph.Node, axis int) *graph.Node {
	c := begin("Softmax", x).floats()
	axes := []int{c.axis(axis)}
	return c.widened(func(c call) node { return softmax(c.in[0], axes, preciseSoftmaxGrad(axes)) })
}

func softmax(x node, axes []int, grad func(y, g node) []node) node {
	terms := Exp(Sub(x, peak(x, axes)))
	return call{"Softmax", []node{x}}.is(Custom(Mul(terms, Div(1, keep(Sum, terms, axes))), []node{x}, grad), axes...)
}

func softmaxGrad(axes []int) func(y, g node) []node {
	return func(y, g node) []node { return []node{Mul(y, Sub(g, keep(Sum, Mul(g, y), axes)))} }
}

// preciseSoftmaxGrad takes one more reduction. A shift of g changes nothing, and
// this one removes the term of a probability near 1, which would round the others away.
func preciseSoftmaxGrad(axes []int) func(y, g node) []node {
	return func(y, g node) []node {
		return softmaxGrad(axes)(y, Sub(g, StopGradient(keep(Sum, Where(Greater(y, 0.75), g, 0), axes))))
	}
}

// LogSoftmax returns the logarithm of Softmax. It and its gradient keep their
// precision where a probability rounds to 0 or to 1.
func LogSoftmax(x *graph.Node, axis int) *graph.Node {
	c := begin("LogSoftmax", x).floats()
	axes := []int{c.axis(axis)}
	return c.widened(func(c call) node {
		shifted := Sub(c.in[0], peak(c.in[0], axes))
		return c.is(Custom(Sub(shifted, logSumShifted(shifted, axes)), c.in, func(y, g node) []node {
			total := keep(Sum, g, axes)
			if count(y, axes) == 0 {
				return []node{g}
			}
			nearOne := Sub(Sub(g, total), Mul(total, Expm1(keep(Max, y, axes)))) // only the largest can be
			return []node{Where(Greater(y, -0.5), nearOne, Sub(g, Mul(total, Exp(y))))}
		}), axes...)
	})
}

// LogSumExp returns log(Σe^x) over the axes, without overflow. Elements of +Inf share the whole gradient equally.
func LogSumExp(x *graph.Node, axes ...int) *graph.Node {
	c := begin("LogSumExp", x).floats()
	axes = c.axes(axes)
	return c.widened(func(c call) node {
		x := c.in[0]
		top := peak(x, axes)
		finite := IsFinite(top)
		shifted := Sub(x, Where(finite, top, 0))
		sum := Squeeze(Where(finite, Add(top, logSumShifted(shifted, axes)), top), axes...)
		return Custom(sum, c.in, func(_, g node) []node {
			// e^(x-result) would inherit the rounding of a large result.
			terms := Exp(Where(Equal(x, math.Inf(1)), 0, Sub(x, Where(Equal(top, math.Inf(-1)), 0, top))))
			weights := Custom(Div(terms, nonZero(keep(Sum, terms, axes))), []node{x}, preciseSoftmaxGrad(axes))
			return []node{Mul(Unsqueeze(g, axes...), weights)}
		})
	})
}

// peak is the largest element as a constant, with the axes kept.
func peak(x node, axes []int) node {
	if count(x, axes) == 0 {
		return Add(keep(Sum, x, axes), math.Inf(-1))
	}
	return StopGradient(keep(Max, x, axes))
}

// logSumShifted is log(Σe^x) for a largest x of zero. That term's 1 is kept out
// of the sum, where it would round the others away.
func logSumShifted(x node, axes []int) node {
	top := Equal(x, 0)
	ties := Sub(keep(Sum, Cast(top, x.DataType()), axes), 1)
	return Log1p(Add(keep(Sum, Where(top, 0, Exp(x)), axes), ties))
}
