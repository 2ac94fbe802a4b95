package ir

import (
	"math"

	"github.com/reef-ml/reef/internal/kernel"
)

// Fn is an elementwise primitive. It computes in Bool, Int64, Float32 or Float64, and on the CPU some do in Int32.
type Fn struct {
	Name string
	// Cost is the time per element, in additions.
	Cost int
	// Kernels are the CPU's loops, keyed on the type of the last operand.
	Kernels *kernel.Family
	// CUDA is the expression for a GPU, over the operands a, b and c. Functions
	// that CUDA lacks are in prelude.cu, activations.cu and quantiles.cu of cuda/kernels.
	CUDA string
}

// The elementwise primitives. Int64 arithmetic wraps. Div rounds integers down,
// and gives zero for a zero divisor. Max and Min propagate NaN.
var (
	Add   = &Fn{"add", 1, kernel.Add, "plus(a, b)"}
	Sub   = &Fn{"sub", 1, kernel.Sub, "minus(a, b)"}
	Mul   = &Fn{"mul", 1, kernel.Mul, "times(a, b)"}
	Div   = &Fn{"div", 3, kernel.Div, "divide(a, b)"}
	Max   = &Fn{"max", 1, kernel.Max, "larger(a, b)"}
	Min   = &Fn{"min", 1, kernel.Min, "smaller(a, b)"}
	Pow   = &Fn{"pow", 40, kernel.Pow, "power(a, b)"}
	Neg   = &Fn{"neg", 1, kernel.Neg, "-a"}
	Abs   = &Fn{"abs", 1, kernel.Abs, "magnitude(a)"}
	Sign  = &Fn{"sign", 1, kernel.Sign, "a > 0 ? 1 : a < 0 ? -1 : a"}
	Sqrt  = &Fn{"sqrt", 3, kernel.Sqrt, "sqrt(a)"}
	Floor = &Fn{"floor", 1, kernel.Floor, "floor(a)"}
	Ceil  = &Fn{"ceil", 1, kernel.Ceil, "ceil(a)"}
	Round = &Fn{"round", 1, kernel.Round, "rint(a)"}

	Exp     = &Fn{"exp", 8, kernel.Exp, "exp(a)"}
	Expm1   = &Fn{"expm1", 8, kernel.Expm1, "expm1(a)"}
	Log     = &Fn{"log", 10, kernel.Log, "log(a)"}
	Log1p   = &Fn{"log1p", 13, kernel.Log1p, "log1p(a)"}
	Tanh    = &Fn{"tanh", 11, kernel.Tanh, "tanh(a)"}
	Sigmoid = &Fn{"sigmoid", 10, kernel.Sigmoid, "sigmoid(a)"}

	Sin   = &Fn{"sin", 16, kernel.Sin, "sin(a)"}
	Cos   = &Fn{"cos", 16, kernel.Cos, "cos(a)"}
	Tan   = &Fn{"tan", 16, kernel.Tan, "tan(a)"}
	Asin  = &Fn{"asin", 13, kernel.Asin, "asin(a)"}
	Acos  = &Fn{"acos", 13, kernel.Acos, "acos(a)"}
	Atan  = &Fn{"atan", 13, kernel.Atan, "atan(a)"}
	Atan2 = &Fn{"atan2", 20, kernel.Atan2, "atan2(a, b)"}
	Erf   = &Fn{"erf", 16, kernel.Erf, "erf(a)"}

	Lgamma = &Fn{"lgamma", 100, kernel.Lgamma, "lgamma(a)"}

	// These are primitives because in the lower tail a Float32 gate turns subnormal, or magnifies its argument's rounding.
	SiLU     = &Fn{"silu", 12, kernel.SiLU, "silu(a)"}
	GELU     = &Fn{"gelu", 24, kernel.GELU, "gelu(a)"}
	GELUTanh = &Fn{"gelu_tanh", 16, kernel.GELUTanh, "gelu_tanh(a)"}

	SiLUSlope     = &Fn{"silu_slope", 14, kernel.SiLUSlope, "silu_slope(a)"}
	GELUSlope     = &Fn{"gelu_slope", 24, kernel.GELUSlope, "gelu_slope(a)"}
	GELUTanhSlope = &Fn{"gelu_tanh_slope", 14, kernel.GELUTanhSlope, "gelu_tanh_slope(a)"}

	Equal     = &Fn{"equal", 1, kernel.Equal, "a == b"}
	Less      = &Fn{"less", 1, kernel.Less, "a < b"}
	LessEqual = &Fn{"less_equal", 1, kernel.LessEqual, "a <= b"}
	And       = &Fn{"and", 1, kernel.And, "a && b"}
	Or        = &Fn{"or", 1, kernel.Or, "a || b"}
	Xor       = &Fn{"xor", 1, kernel.Xor, "a != b"}
	Where     = &Fn{"where", 1, kernel.Where, "a ? b : c"}

	// A shift by a negative count, or by 64 or more, moves every bit out. BitsDown keeps the sign.
	BitAnd   = &Fn{"bit_and", 1, kernel.BitAnd, "a & b"}
	BitOr    = &Fn{"bit_or", 1, kernel.BitOr, "a | b"}
	BitXor   = &Fn{"bit_xor", 1, kernel.BitXor, "a ^ b"}
	BitsUp   = &Fn{"bits_up", 1, kernel.BitsUp, "u64(b) < 64 ? i64(u64(a) << b) : i64(0)"}
	BitsDown = &Fn{"bits_down", 1, kernel.BitsDown, "a >> (u64(b) < 64 ? b : 63)"}
)

func (fn *Fn) compares() bool { return fn == Equal || fn == Less || fn == LessEqual }

// constantPower returns x^p in a few multiplications and at most one root, if p
// allows that. The results keep to IEEE 754's pow for zeros and infinities too.
func constantPower(x *Value, p float64) *Value {
	switch p {
	case 0:
		return x.Like(1).Broadcast(x.Shape)
	case 1:
		return x
	case 2:
		return x.Map(Mul, x)
	case 3:
		return x.Map(Mul, x).Map(Mul, x)
	case 4:
		return constantPower(x.Map(Mul, x), 2)
	case -1, -2:
		return constantPower(x.Like(1).Map(Div, x), -p)
	case -0.5:
		return x.Like(1).Map(Div, constantPower(x, 0.5))
	case 0.5, 1.5, 2.5:
		// Unlike sqrt, pow gives +0 for -0 and +Inf for -Inf.
		if x.Fn != Abs && x.Fn != Sigmoid && x.Fn != Exp {
			x = x.Map(Equal, x.Like(math.Inf(-1))).Map(Where, x.Like(math.Inf(1)), x.Map(Add, x.Like(0)))
		}
		y := x.Map(Sqrt)
		for range int(p) {
			y = y.Map(Mul, x)
		}
		return y
	}
	return nil
}
