package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// Pow returns a to the power b, with the special cases of IEEE 754. An integer
// to a negative power is an error.
func Pow[A, B Operand](a A, b B) *graph.Node {
	return binary("Pow", a, b, func(c call) node {
		if !c.numbers().in[0].DataType().IsFloat() {
			return c.as(ir.Pow.Name, integerPow(c), 0)
		}
		return c.widened(func(c call) node { return c.elementwise(ir.Pow, powGrad) })
	})
}

func powGrad(at backward, i int) node {
	base, exponent := at.In[0], at.In[1]
	if i == 1 {
		// 0^b is flat in b for b >= 0, where the formula would give 0·(-Inf).
		flat := And(Equal(base, 0), GreaterEqual(exponent, 0))
		return Mul(at.Grad, Mul(at.Out, Log(Where(flat, 1, base))))
	}
	// Likewise a^0 is flat in a, even where 1/a is not finite.
	lowered := Sub(exponent, 1)
	if p, isConst := graphs.Value(exponent).Number(); !isConst || p == 0 {
		lowered = Where(And(Equal(exponent, 0), Not(Less(Abs(Div(1, base)), math.Inf(1)))), 0, lowered)
	}
	return Mul(at.Grad, Mul(exponent, Pow(base, lowered)))
}

func integerPow(c call) node {
	const refusal = "an integer cannot be raised to the negative power %d; use Cast"
	if p, isConst := graphs.Value(c.in[1]).Number(); isConst && p < 0 {
		c.fail(refusal, int64(p))
	}
	fault := graphs.Fault(c.name, c.in, refusal)
	return c.broadcasts().apply(func(in []*ir.Value) *ir.Value {
		exponent := in[1].Require(in[1].Like(0).Map(ir.LessEqual, in[1]), fault)
		return in[0].Widen().Map(ir.Pow, exponent).Cast(in[0].Type)
	}, nil)
}
