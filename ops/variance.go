package ops

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// Std returns the standard deviation √(Σ(x-mean)² / (n-correction)). A correction
// of 1 is PyTorch's default and 0 is NumPy's. It is accurate however far the mean
// is from zero, and its gradient for equal elements is zero.
func Std(x *graph.Node, correction int, axes ...int) *graph.Node {
	return begin("Std", x).floats().widened(func(c call) node {
		m := c.moments(axes, correction)
		return c.as(c.name, Mul(m.drop(m.halfSpread(c.in[0])), 2), float64(correction), m.axes...)
	})
}

// Var returns the square of Std.
func Var(x *graph.Node, correction int, axes ...int) *graph.Node {
	return begin("Var", x).floats().widened(func(c call) node {
		m, x := c.moments(axes, correction), c.in[0]
		// Its own rule avoids the kink of the root at zero.
		return c.as(c.name, m.drop(Custom(Pow(Mul(m.halfSpread(x), 2), 2), c.in, func(_, g node) []node {
			return []node{Mul(Mul(g, 4/m.divisor), m.halfDeviation(x))}
		})), float64(correction), m.axes...)
	})
}

// Standardize returns (x-mean) / √(variance+eps) over the axes, with the biased
// variance. It is the core of layer, batch and group normalisation.
func Standardize(x *graph.Node, eps float64, axes ...int) *graph.Node {
	c := begin("Standardize", x)
	return c.as(c.name, standardize(c, eps, axes, true), eps, c.axes(axes)...)
}

// RMSNorm returns x / √(mean(x²)+eps) over the axes.
func RMSNorm(x *graph.Node, eps float64, axes ...int) *graph.Node {
	c := begin("RMSNorm", x)
	return c.as(c.name, standardize(c, eps, axes, false), eps, c.axes(axes)...)
}

// BatchNorm returns [Standardize] of x, of shape [batch, channels, ...], over all axes but the
// second, times weight, plus bias. Those are [channels]. Its gradients take half the sums that these steps would.
// It always uses the statistics of the batch; the layer nn.BatchNorm also keeps running ones, for inference.
func BatchNorm(x, weight, bias *graph.Node, eps float64) *graph.Node {
	c := begin("BatchNorm", x, weight, bias).floats().withEps(eps)
	if rank(x) < 2 || !slices.Equal(shapeOf(weight), shapeOf(x)[1:2]) || !slices.Equal(shapeOf(bias), shapeOf(weight)) {
		c.fail("it takes [batch, channels, ...], and a weight and a bias of [channels]")
	}
	return c.widened(func(c call) node {
		m, x := c.moments(slices.Delete(layout.AllAxes(rank(x)), 1, 2), 0), c.in[0]
		m.eps = eps
		spread, weight := m.halfSpread(x), Unsqueeze(c.in[1], m.axes...)
		y := call{c.name, c.in[:1]}.as("Standardize", m.standardized(x, spread), eps, m.axes...)
		return Custom(Add(Mul(y, weight), Unsqueeze(c.in[2], m.axes...)), c.in, func(_, g node) []node {
			along, level := keep(Mean, Mul(g, y), m.axes), keep(Mean, g, m.axes)
			dx := Mul(Sub(g, Add(Mul(y, along), level)), Div(Mul(weight, 0.5), spread))
			return []node{dx, Mul(m.drop(along), m.divisor), Mul(m.drop(level), m.divisor)}
		})
	})
}

func (c call) withEps(eps float64) call {
	if !(eps >= 0) {
		c.fail("eps is %v, but must not be negative", eps)
	}
	return c
}

func standardize(c call, eps float64, axes []int, centred bool) node {
	return c.floats().withEps(eps).widened(func(c call) node {
		m, x := c.moments(axes, 0), c.in[0]
		m.eps, m.centred = eps, centred
		spread := m.halfSpread(x)
		return Custom(m.standardized(x, spread), c.in, func(y, g node) []node {
			along := Mul(y, keep(Mean, Mul(g, y), m.axes))
			if centred {
				along = Add(along, keep(Mean, g, m.axes))
			}
			return []node{Mul(Sub(g, along), Div(0.5, spread))}
		})
	})
}

// moments computes deviations and their spread at half scale, because the
// distance between two finite numbers can overflow.
type moments struct {
	axes         []int
	divisor, eps float64
	centred      bool
}

func (c call) moments(axes []int, correction int) moments {
	axes = c.axes(axes)
	return moments{axes: axes, divisor: max(float64(count(c.in[0], axes))-float64(correction), 0), centred: true}
}

func (m moments) drop(x node) node { return Reshape(x, layout.Without(shapeOf(x), m.axes)...) }

func (m moments) standardized(x, halfSpread node) node {
	if m.eps >= 0x1p-200 { // the reciprocal fits
		return Mul(m.halfDeviation(x), Div(1, halfSpread))
	}
	return Div(m.halfDeviation(x), halfSpread)
}

func (m moments) halfDeviation(x node) node {
	return begin("Deviation", x).apply(
		func(in []*ir.Value) *ir.Value { return m.lowerDeviation(in[0]) },
		func(at backward, _ int) node { return m.halfDeviation(at.Grad) })
}

// lowerDeviation subtracts the mean in two parts, since its rounding error can be as large as the deviations.
func (m moments) lowerDeviation(x *ir.Value) *ir.Value {
	halve := func(v *ir.Value) *ir.Value { return v.Map(ir.Mul, v.Like(0.5)) }
	if !m.centred {
		return halve(x)
	}
	mean := func(v *ir.Value) *ir.Value { return m.wide(ir.Sum, v).Reshape(layout.Collapsed(v.Shape, m.axes)...) }
	whole := halve(mean(x))
	high := whole.Cast(x.Type)
	rough := halve(x).Map(ir.Sub, high)
	if x.Type == float64Type {
		return rough.Map(ir.Sub, mean(rough))
	}
	return rough.Map(ir.Sub, whole.Map(ir.Sub, high.Cast(float64Type)).Cast(x.Type))
}

func (m moments) count(x *ir.Value) float64 {
	return float64(layout.Count(layout.Pick(x.Shape, m.axes)))
}

// wide returns the mean or the root mean square, in Float64.
func (m moments) wide(kind ir.Reducer, x *ir.Value) *ir.Value {
	return x.Reduce(ir.Reduction{Kind: kind, Divisor: m.count(x)}, m.axes, float64Type)
}

// lowerSpread needs no second pass over a batch of widened BFloat16s, if the device adds a few squares at a time. Those of
// elements that are close then add exactly, so all that the difference of two means loses is n·2⁻³⁶, at worst.
func (m moments) lowerSpread(x *ir.Value) *ir.Value {
	source := x
	for source.Op == ir.View || source.Op == ir.Cast && source.Type == float32Type {
		source = source.Args[0]
	}
	n := m.count(x)
	if !m.centred && x.Builder().Target.Interprets { // the divisor halves it, which saves a pass
		return x.Reduce(ir.Reduction{Kind: ir.RootSquare, Divisor: 4 * m.divisor}, m.axes, x.Type)
	}
	if !m.centred || !x.Builder().Target.PairsSums || source.Type != dtype.BFloat16 || n <= 1<<11 || n > 1<<22 || m.divisor == 0 || m.axes[0] != 0 {
		return m.lowerDeviation(x).Reduce(ir.Reduction{Kind: ir.RootSquare, Divisor: m.divisor}, m.axes, x.Type)
	}
	root, mean := m.wide(ir.RootSquare, x), m.wide(ir.Sum, x)
	variance := root.Map(ir.Sub, mean).Map(ir.Mul, root.Map(ir.Add, mean)).Map(ir.Max, root.Like(0))
	return variance.Map(ir.Mul, root.Like(n/m.divisor/4)).Map(ir.Sqrt).Cast(x.Type)
}

// hypot is √(a²+b²) for a >= 0 and b > 0, without the squares, which could overflow or underflow.
func hypot(a, b *ir.Value) *ir.Value {
	larger := a.Map(ir.Max, b)
	ratio := a.Map(ir.Min, b).Map(ir.Div, larger)
	return larger.Map(ir.Mul, ratio.Map(ir.Mul, ratio).Map(ir.Add, ratio.Like(1)).Map(ir.Sqrt))
}

// halfSpread keeps the reduced axes.
func (m moments) halfSpread(x node) node {
	return begin("Spread", x).apply(func(in []*ir.Value) *ir.Value {
		spread := m.lowerSpread(in[0])
		if m.divisor == 0 {
			spread = spread.Map(ir.Div, spread.Like(0))
		}
		if m.eps > 0 {
			spread = hypot(spread, spread.Like(math.Sqrt(m.eps)/2))
		}
		return spread.Reshape(layout.Collapsed(in[0].Shape, m.axes)...)
	}, func(at backward, _ int) node {
		return Mul(Mul(at.Grad, 0.5/m.divisor), Div(m.halfDeviation(at.In[0]), nonZero(at.Out)))
	})
}
