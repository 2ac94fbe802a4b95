package ops

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Add returns a + b. Integers wrap.
func Add[A, B Operand](a A, b B) *graph.Node {
	return binary("Add", a, b, func(c call) node {
		return c.numbers().elementwise(ir.Add, func(at backward, _ int) node { return at.Grad })
	})
}

// Sub returns a - b.
func Sub[A, B Operand](a A, b B) *graph.Node {
	return binary("Sub", a, b, func(c call) node {
		return c.numbers().elementwise(ir.Sub, func(at backward, i int) node {
			if i == 1 {
				return Neg(at.Grad)
			}
			return at.Grad
		})
	})
}

// Mul returns a * b, element by element.
func Mul[A, B Operand](a A, b B) *graph.Node {
	return binary("Mul", a, b, func(c call) node {
		return c.numbers().elementwise(ir.Mul, func(at backward, i int) node { return Mul(at.Grad, at.In[1-i]) })
	})
}

// Div returns a / b for floats. Integers have FloorDiv.
func Div[A, B Operand](a A, b B) *graph.Node {
	return binary("Div", a, b, func(c call) node {
		return c.floats().elementwise(ir.Div, func(at backward, i int) node {
			if i == 1 {
				return Neg(Mul(Div(at.Grad, at.In[1]), at.Out)) // b*b could overflow
			}
			return Div(at.Grad, at.In[1])
		})
	})
}

// FloorDiv divides integers and rounds down, as Python's // does. A zero divisor fails the call.
func FloorDiv[A, B Operand](a A, b B) *graph.Node { return binary("FloorDiv", a, b, floorDiv) }

// Mod returns the remainder of FloorDiv, which has the sign of b.
func Mod[A, B Operand](a A, b B) *graph.Node {
	return binary("Mod", a, b, func(c call) node { return c.is(Sub(c.in[0], Mul(floorDiv(c), c.in[1]))) })
}

func floorDiv(c call) node {
	if c.numbers().in[0].DataType().IsFloat() {
		c.fail("it takes integers; for floats use Floor and Div")
	}
	fault := graphs.Fault(c.name, c.in, "division by %d")
	return c.as("FloorDiv", c.broadcasts().apply(func(in []*ir.Value) *ir.Value {
		divisor := in[1].Widen()
		divisor = divisor.Require(divisor.Map(ir.Less, divisor.Like(0)).Map(ir.Or, divisor.Like(0).Map(ir.Less, divisor)), fault)
		return in[0].Widen().Map(ir.Div, divisor).Cast(in[0].Type)
	}, nil), 0)
}

// Neg returns -x.
func Neg(x *graph.Node) *graph.Node {
	return begin("Neg", x).numbers().elementwise(ir.Neg, func(at backward, _ int) node { return Neg(at.Grad) })
}

// Maximum returns the larger of a and b, or NaN if either is. A tie splits the gradient.
func Maximum[A, B Operand](a A, b B) *graph.Node {
	return binary("Maximum", a, b, func(c call) node {
		return c.elementwise(ir.Max, func(at backward, i int) node { return winnerGrad(at, Less(at.In[i], at.In[1-i])) })
	})
}

// Minimum returns the smaller of a and b, or NaN if either is. A tie splits the gradient.
func Minimum[A, B Operand](a A, b B) *graph.Node {
	return binary("Minimum", a, b, func(c call) node {
		return c.elementwise(ir.Min, func(at backward, i int) node { return winnerGrad(at, Less(at.In[1-i], at.In[i])) })
	})
}

func winnerGrad(at backward, lost node) node {
	return Where(lost, 0, Where(Equal(at.In[0], at.In[1]), Mul(at.Grad, 0.5), at.Grad))
}

// Clamp limits x to [lo, hi]; where lo > hi the result is hi. At a limit the gradient goes to x.
func Clamp[L, H Operand](x *graph.Node, lo L, hi H) *graph.Node {
	limit := func(x node, bound any, fn *ir.Fn, beyond func(a, b node) node) node {
		return binary("Clamp", x, bound, func(c call) node {
			return c.numbers().elementwise(fn, func(at backward, i int) node {
				if i == 1 {
					return Where(beyond(at.In[0], at.In[1]), at.Grad, 0)
				}
				return Where(beyond(at.In[0], at.In[1]), 0, at.Grad)
			})
		})
	}
	return limit(limit(x, lo, ir.Max, Less), hi, ir.Min, Greater)
}
