package conformance

import (
	"fmt"

	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { table("pointwise", pointwiseCases) }

func pointwiseCases() []opCase {
	x, pos, whole := floats(3, 7), positive(3, 7), ints(-5, 5, 3, 7)
	wide := input{"float", []int{5, 7}, -250, 250}
	cases := []opCase{
		unary("a.sigmoid()", ops.Sigmoid, x),
		unary("a.sigmoid()", ops.Sigmoid, floats()),
		unary("a.sigmoid()", ops.Sigmoid, floats(0, 3)),
		unary("a.clone()", ops.Copy, x),
		unary("a.double()", func(a node) node { return ops.Cast(a, storage.Float64) }, x),
		unary("a.int()", func(a node) node { return ops.Cast(a, storage.Int32) }, x),
		unary("a.bool()", func(a node) node { return ops.Cast(a, storage.Bool) }, whole),
		unary("a.relu()", ops.ReLU, x),
		unary("a.relu()", ops.ReLU, whole),
		unary("-a", ops.Neg, x),
		unary("-a", ops.Neg, whole),
		unary("a.abs()", ops.Abs, x),
		unary("a.abs()", ops.Abs, whole),
		unary("a.sign()", ops.Sign, x),
		unary("a.sign()", ops.Sign, whole),
		unary("a.sqrt()", ops.Sqrt, pos),
		unary("a.rsqrt()", ops.Rsqrt, pos),
		unary("a.reciprocal()", ops.Reciprocal, pos),
		unary("a.exp()", ops.Exp, x),
		unary("a.expm1()", ops.Expm1, x),
		unary("a.log()", ops.Log, pos),
		unary("a.log1p()", ops.Log1p, small(3, 7)),
		unary("a.sin()", ops.Sin, x),
		unary("a.cos()", ops.Cos, x),
		unary("a.tan()", ops.Tan, small(3, 7)),
		unary("a.atan()", ops.Atan, x),
		unary("a.tanh()", ops.Tanh, x),
		unary("a.asin()", ops.Asin, small(3, 7)),
		unary("a.acos()", ops.Acos, small(3, 7)),
		unary("a.atanh()", ops.Atanh, small(3, 7)),
		unary("a.sinh()", ops.Sinh, x),
		unary("a.cosh()", ops.Cosh, x),
		unary("a.asinh()", ops.Asinh, x),
		unary("a.acosh()", ops.Acosh, input{"float", []int{3, 7}, 33, 96}),
		unary("F.relu6(a)", ops.ReLU6, wide),
		unary("F.relu6(a)", ops.ReLU6, ints(-9, 9, 3, 7)),
		unary("F.relu6(a + 3) / 6", ops.Hardsigmoid, wide),
		unary("F.hardswish(a)", ops.Hardswish, wide),
		unary("F.mish(a)", ops.Mish, wide),
		unary("F.elu(a, 0.7)", func(a node) node { return ops.ELU(a, 0.7) }, x),
		unary("~a", ops.BitwiseNot, whole),
		binary("F.prelu(a, b)", ops.PReLU, floats(2, 3, 4), small(3)),
		binary("F.prelu(a, b)", ops.PReLU, floats(7), small(1)),
		binary("a & b", ops.BitwiseAnd, ints(-99, 99, 3, 7), ints(-99, 99, 7)),
		binary("a | b", ops.BitwiseOr, ints(-99, 99, 3, 7), ints(-99, 99, 7)),
		binary("a ^ b", ops.BitwiseXor, ints(-99, 99, 3, 7), ints(-99, 99, 7)),
		binary("a << b", ops.BitwiseLeftShift, whole, ints(-1, 4, 3, 7)),
		binary("a >> b", ops.BitwiseRightShift, ints(-99, 99, 3, 7), ints(-1, 9, 3, 7)),
		unary("a.erf()", ops.Erf, x),
		unary("a.floor()", ops.Floor, x),
		unary("a.ceil()", ops.Ceil, x),
		unary("a.round()", ops.Round, floats(5, 31)),
		unary("F.gelu(a)", ops.GELU, x),
		unary("F.gelu(a, approximate='tanh')", ops.GELUTanh, x),
		unary("F.silu(a)", ops.SiLU, x),
		unary("F.softplus(a)", ops.Softplus, x),
		unary("F.logsigmoid(a)", ops.LogSigmoid, x),
		unary("F.leaky_relu(a, 0.1)", func(a node) node { return ops.LeakyReLU(a, 0.1) }, x),
		unary("a.clamp(-1, 2)", func(a node) node { return ops.Clamp(a, -1, 2) }, x),
		unary("a.clamp(-1, 2)", func(a node) node { return ops.Clamp(a, -1, 2) }, whole),
		unary("2.5 ** a", func(a node) node { return ops.Pow(2.5, a) }, x),
		unary("0.3 - a / 7", func(a node) node { return ops.Sub(0.3, ops.Div(a, 7)) }, x),
		unary("3 * a + 1", func(a node) node { return ops.Add(ops.Mul(3, a), 1) }, whole),
		unary("a.isfinite()", ops.IsFinite, x),
		unary("a.log().isnan()", func(a node) node { return ops.IsNaN(ops.Log(a)) }, x),
		unary("~a", ops.Not, masks(3, 7)),
		binary("a ** b", ops.Pow, positive(3, 1, 5), floats(4, 5)),
		binary("a ** b", ops.Pow, ints(-3, 3, 3, 7), ints(0, 4, 7)),
		binary("a // b", ops.FloorDiv, ints(-20, 20, 3, 7), ints(1, 5, 7)),
		binary("a % b", ops.Mod, ints(-20, 20, 3, 7), ints(-5, -1, 7)),
		binary("a / b", ops.Div, x, positive(3, 1)),
		binary("torch.atan2(a, b)", ops.Atan2, x, floats(7)),
		binary("a & b", ops.And, masks(3, 7), masks(7)),
		binary("a | b", ops.Or, masks(3, 7), masks(7)),
		binary("a ^ b", ops.Xor, masks(3, 7), masks(7)),
		binary("torch.where(a, b, 2.0)", func(a, b node) node { return ops.Where(a, b, 2) }, masks(3, 7), floats(7)),
		ternary("torch.where(a, b, c)", ops.Where, masks(3, 1), x, floats()),
		ternary("torch.where(a, b, c)", ops.Where, masks(3, 7), whole, whole),
		ternary("a.clamp(b - 4, c)", func(a, b, c node) node { return ops.Clamp(a, ops.Sub(b, 4), c) }, x, positive(7), positive(3, 1)),
	}
	for _, p := range []float64{0, 1, 2, 3, 4, 5, -1, -2, 0.5, -0.5, 1.5, 2.5, 0.3} {
		base := pos
		if p == float64(int(p)) && p >= 0 {
			base = x
		}
		cases = append(cases, unary(fmt.Sprint("a ** ", p), func(a node) node { return ops.Pow(a, p) }, base))
	}
	for torch, op := range map[string]func(a, b node) node{
		"a + b": ops.Add[node, node], "a - b": ops.Sub[node, node], "a * b": ops.Mul[node, node],
		"a.maximum(b)": ops.Maximum[node, node], "a.minimum(b)": ops.Minimum[node, node],
		"a == b": ops.Equal[node, node], "a != b": ops.NotEqual[node, node], "a < b": ops.Less[node, node],
		"a <= b": ops.LessEqual[node, node], "a > b": ops.Greater[node, node], "a >= b": ops.GreaterEqual[node, node],
	} {
		cases = append(cases, binary(torch, op, floats(3, 1, 5), floats(4, 1)), binary(torch, op, whole, whole))
	}
	return append(cases, binary("a * b", ops.Mul, floats(0, 3), floats(3)), binary("a + b", ops.Add, floats(), floats(1)))
}
