package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Lgamma returns the logarithm of the magnitude of the gamma function, which is +Inf at zero and the negative integers.
func Lgamma(x *graph.Node) *graph.Node {
	return begin("Lgamma", x).floats().widened(func(c call) node {
		return c.elementwise(ir.Lgamma, func(at backward, _ int) node {
			return Mul(at.Grad, begin(c.name, at.In[0]).inFloat64(func(in []node) node { return digamma(in[0]) }))
		})
	})
}

// digamma is the derivative of Lgamma. It reflects a negative x, and steps up to where the asymptotic series is exact in Float64.
func digamma(x node) node {
	const steps = 10
	negative := Less(x, 0)
	z := Where(negative, Sub(1, x), x)
	far := Add(z, steps)
	square := Pow(far, -2)
	series := Mul(square, 1.0/12)
	for _, term := range []float64{-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12} { // Bernoulli's B(2k)/2k
		series = Mul(Add(series, term), square)
	}
	y := Sub(Sub(Log(far), Div(0.5, far)), series)
	for i := steps - 1; i >= 0; i-- {
		y = Sub(y, Reciprocal(Add(z, i)))
	}
	fraction := Where(negative, Sub(x, Round(x)), 0.25) // any that keeps the unused branch finite
	return Where(negative, Sub(y, Div(math.Pi, Tan(Mul(fraction, math.Pi)))), y)
}
