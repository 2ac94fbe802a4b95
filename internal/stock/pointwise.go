package stock

import (
	"fmt"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/internal/compile/ir"
)

func init() {
	rules["constantScalar"], rules["sizeOp"] = constant, size
	rules["elemUnaryOp"] = func(s site) *Rule { return s.unary(unaries[function(s.node)]) }
	rules["elemBinOp"] = func(s site) *Rule { return s.binary(binaries[operator(s.node)]) }
	rules["minBetween"] = func(s site) *Rule { return s.binary(mapTwo(ir.Min)) }
	rules["maxBetween"] = func(s site) *Rule { return s.binary(mapTwo(ir.Max)) }
	for _, name := range []string{"Iop", "dtConvOp", "reshapeOp"} {
		rules[name] = func(s site) *Rule { return s.unary(identity) }
	}
}

// operator returns the symbol of an elementwise op of two operands, or "".
func operator(n *gorgonia.Node) string {
	if kind(n.Op()) != "elemBinOp" {
		return ""
	}
	return private[fmt.Stringer](n.Op(), "ʘBinaryOperator").String()
}

// function returns the name of an elementwise op of one operand, or "".
func function(n *gorgonia.Node) string {
	if kind(n.Op()) != "elemUnaryOp" {
		return ""
	}
	return n.Op().String()
}

func identity(x *ir.Value) *ir.Value { return x }

func mapOne(fn *ir.Fn) func(x *ir.Value) *ir.Value {
	return func(x *ir.Value) *ir.Value { return x.Map(fn) }
}

func mapTwo(fn *ir.Fn) func(x, y *ir.Value) *ir.Value {
	return func(x, y *ir.Value) *ir.Value { return x.Map(fn, y) }
}

func power(p float64) func(x *ir.Value) *ir.Value {
	return func(x *ir.Value) *ir.Value { return x.Map(ir.Pow, x.Like(p)) }
}

var unaries = map[string]func(x *ir.Value) *ir.Value{
	"abs": mapOne(ir.Abs), "sign": mapOne(ir.Sign), "ceil": mapOne(ir.Ceil), "floor": mapOne(ir.Floor), "neg": mapOne(ir.Neg),
	"sin": mapOne(ir.Sin), "cos": mapOne(ir.Cos), "tanh": mapOne(ir.Tanh), "sigmoid": mapOne(ir.Sigmoid),
	"exp": mapOne(ir.Exp), "expm1": mapOne(ir.Expm1), "ln": mapOne(ir.Log), "log1p": mapOne(ir.Log1p),
	"sqrt": mapOne(ir.Sqrt), "square": power(2), "cube": power(3), "inv": power(-1), "invSqrt": power(-0.5),
	"log2":     func(x *ir.Value) *ir.Value { return x.Map(ir.Log).Map(ir.Div, x.Like(math.Ln2)) },
	"softplus": (*ir.Value).Softplus,
}

var binaries = map[string]func(x, y *ir.Value) *ir.Value{
	"+": (*ir.Value).Accumulate, "-": mapTwo(ir.Sub), "⊙": mapTwo(ir.Mul), "÷": mapTwo(ir.Div), "^": mapTwo(ir.Pow),
	"<": mapTwo(ir.Less), "<=": mapTwo(ir.LessEqual), "==": mapTwo(ir.Equal),
	">":  func(x, y *ir.Value) *ir.Value { return y.Map(ir.Less, x) },
	">=": func(x, y *ir.Value) *ir.Value { return y.Map(ir.LessEqual, x) },
	"!=": func(x, y *ir.Value) *ir.Value {
		equal := x.Map(ir.Equal, y)
		return equal.Map(ir.Xor, equal.Like(1))
	},
}

func (s site) unary(f func(x *ir.Value) *ir.Value) *Rule {
	if f == nil || !s.fits(s.in[0]) {
		return nil
	}
	return of(s.in[0], func(x *ir.Value) *ir.Value { return f(Fit(x, s.shape)) })
}

func (s site) binary(f func(x, y *ir.Value) *ir.Value) *Rule {
	if f == nil || !s.fits(s.in...) || s.in[0].Dtype() != s.in[1].Dtype() {
		return nil
	}
	return ofTwo(s.in[0], s.in[1], func(x, y *ir.Value) *ir.Value { return f(Fit(x, s.shape), Fit(y, s.shape)) })
}

func (s site) number(v float64) *Rule {
	return &Rule{Lower: func(b *ir.Builder, _ []*ir.Value) *ir.Value { return b.Float(s.t, v) }}
}

// number returns the value of a scalar float constant.
func number(n *gorgonia.Node) (v float64, ok bool) {
	if kind(n.Op()) != "constantScalar" {
		return 0, false
	}
	switch v := n.Value().Data().(type) {
	case float64:
		return v, true
	case float32:
		return float64(v), true
	}
	return 0, false
}

func constant(s site) *Rule {
	if v, ok := number(s.node); ok {
		return s.number(v)
	}
	return nil
}

func size(s site) *Rule {
	if shape, axis := Shape(s.in[0]), s.int("axis"); axis < len(shape) {
		return s.number(float64(shape[axis]))
	}
	return s.number(1)
}
