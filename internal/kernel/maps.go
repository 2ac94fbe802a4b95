package kernel

import (
	"math"

	"github.com/reef-ml/reef/internal/dtype"
)

// The elementwise functions that have, or may gain, assembly. Comparisons write
// Bool; Where takes a Bool and two values and is keyed on the values' type.
var (
	Add   = &Family{dtype.Float32: add[float32], dtype.Float64: add[float64], dtype.Int32: add[int32], dtype.Int64: add[int64]}
	Sub   = &Family{dtype.Float32: sub[float32], dtype.Float64: sub[float64], dtype.Int32: sub[int32], dtype.Int64: sub[int64]}
	Mul   = &Family{dtype.Float32: mul[float32], dtype.Float64: mul[float64], dtype.Int32: mul[int32], dtype.Int64: mul[int64]}
	Div   = Binary(func(a, b float64) float64 { return a / b }).with(dtype.Int64, floorDiv)
	Max   = Binary(func(a, b float64) float64 { return max(a, b) }).allInts(func(a, b int64) int64 { return max(a, b) })
	Min   = Binary(func(a, b float64) float64 { return min(a, b) }).allInts(func(a, b int64) int64 { return min(a, b) })
	Pow   = Binary(pow).Ints(powInt)
	Neg   = Unary(func(a float64) float64 { return -a }).Ints(func(a, _ int64) int64 { return -a })
	Abs   = Unary(math.Abs).Ints(func(a, _ int64) int64 { return max(a, -a) })
	Sign  = Unary(sign).Ints(func(a, _ int64) int64 { return min(max(a, -1), 1) })
	Sqrt  = Unary(math.Sqrt)
	Floor = Unary(math.Floor)
	Ceil  = Unary(math.Ceil)
	Round = Unary(math.RoundToEven)

	Exp     = Unary(exp)
	Expm1   = Unary(math.Expm1)
	Log     = Unary(log)
	Log1p   = Unary(math.Log1p)
	Tanh    = Unary(math.Tanh)
	Sigmoid = Unary(sigmoid)

	Sin    = Unary(math.Sin)
	Cos    = Unary(math.Cos)
	Tan    = Unary(tan)
	Asin   = Unary(asin)
	Acos   = Unary(acos)
	Atan   = Unary(math.Atan)
	Atan2  = Binary(atan2)
	Erf    = Unary(math.Erf)
	Erfinv = Unary(math.Erfinv)
	Lgamma = Unary(lgamma)

	SiLU     = gated(sigmoid)
	GELU     = gated(phi)
	GELUTanh = gated(func(x float64) float64 { return sigmoid(geluScale * x * (1 + float64(geluCubic*x*x))) })

	// These are the derivatives of the three.
	SiLUSlope     = Unary(siluSlope)
	GELUSlope     = Unary(geluSlope)
	GELUTanhSlope = Unary(geluTanhSlope)

	Equal     = &Family{dtype.Float32: equal[float32], dtype.Float64: equal[float64], dtype.Int64: equal[int64]}
	Less      = &Family{dtype.Float32: less[float32], dtype.Float64: less[float64], dtype.Int64: less[int64]}
	LessEqual = &Family{dtype.Float32: lessEqual[float32], dtype.Float64: lessEqual[float64], dtype.Int64: lessEqual[int64]}
	And       = &Family{dtype.Bool: lift2(func(a, b uint8) uint8 { return a & b })}
	Or        = &Family{dtype.Bool: lift2(func(a, b uint8) uint8 { return a | b })}
	Xor       = &Family{dtype.Bool: lift2(func(a, b uint8) uint8 { return a ^ b })}
	Where     = &Family{dtype.Float32: where[float32], dtype.Float64: where[float64], dtype.Int64: where[int64], dtype.Bool: where[uint8]}

	BitAnd   = new(Family).allInts(func(a, b int64) int64 { return a & b })
	BitOr    = new(Family).allInts(func(a, b int64) int64 { return a | b })
	BitXor   = new(Family).allInts(func(a, b int64) int64 { return a ^ b })
	BitsUp   = new(Family).allInts(func(a, b int64) int64 { return a << uint64(b) })
	BitsDown = new(Family).allInts(func(a, b int64) int64 { return a >> uint64(b) })

	// PowTerms computes |x|^p as a float64 from a float32 x, to float32's
	// precision. Its second and third operands are the two halves from SplitPower.
	PowTerms = &Family{dtype.Float32: powTerms}
)

// Unary makes a Family from a scalar reference. Float32 is computed in float64 and rounded.
func Unary(f func(float64) float64) *Family {
	return &Family{dtype.Float32: unary[float32](f), dtype.Float64: unary[float64](f)}
}

// gated is x·gate(x), for a gate that is zero below -1000, where x would only turn that into NaN.
func gated(gate func(float64) float64) *Family {
	return Unary(func(x float64) float64 { return max(x, -1000) * gate(x) })
}

// Binary is Unary for a function of two arguments.
func Binary(f func(a, b float64) float64) *Family {
	return &Family{
		dtype.Float32: lift2(func(a, b float32) float32 { return float32(f(float64(a), float64(b))) }),
		dtype.Float64: lift2(f),
	}
}

// Ints adds the Int64 member. A unary function ignores its second argument.
func (f *Family) Ints(fn func(a, b int64) int64) *Family {
	both := lift2(fn)
	f[dtype.Int64] = func(a *Args) {
		if a.Src[1].Ptr == nil {
			a.Src[1] = a.Src[0]
		}
		both(a)
	}
	return f
}

// allInts adds the Int32 member too, for a function of two arguments.
func (f *Family) allInts(fn func(a, b int64) int64) *Family {
	return f.Ints(fn).with(dtype.Int32, lift2(func(a, b int32) int32 { return int32(fn(int64(a), int64(b))) }))
}

func (f *Family) with(t dtype.Type, m Map) *Family {
	f[t] = m
	return f
}

func unary[T float](f func(float64) float64) Map {
	return func(a *Args) {
		dst, x := Slice[T](a.Dst, a.N), a.Src[0]
		for i := range dst {
			dst[i] = T(f(float64(element[T](x, i))))
		}
	}
}

func lift2[T any](f func(a, b T) T) Map {
	return func(a *Args) {
		dst, x, y := Slice[T](a.Dst, a.N), a.Src[0], a.Src[1]
		for i := range dst {
			dst[i] = f(element[T](x, i), element[T](y, i))
		}
	}
}

// The commonest loops are written out, since a call per element would triple their time.

func add[T number | int32](a *Args) {
	for i, dst, x, y := 0, Slice[T](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) + element[T](y, i)
	}
}

func sub[T number | int32](a *Args) {
	for i, dst, x, y := 0, Slice[T](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) - element[T](y, i)
	}
}

func mul[T number | int32](a *Args) {
	for i, dst, x, y := 0, Slice[T](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) * element[T](y, i)
	}
}

func floorDiv(a *Args) {
	for i, dst, x, y := 0, Slice[int64](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = FloorDiv(element[int64](x, i), element[int64](y, i))
	}
}

// Within reports whether all of x lie between two limits, which are on either side of zero. Both are allowed.
func Within(x []int64, low, high int64) bool {
	var signs [4]int64
	if body := len(x) &^ (Lanes - 1); vectorized && body > 0 {
		outside(&signs[0], &x[0], body, low, high)
		x = x[body:]
	}
	all := signs[0] | signs[1] | signs[2] | signs[3]
	for _, v := range x {
		all |= (v - low) | (high - v)
	}
	return all >= 0
}

func equal[T number](a *Args) {
	for i, dst, x, y := 0, Slice[bool](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) == element[T](y, i)
	}
}

func less[T number](a *Args) {
	for i, dst, x, y := 0, Slice[bool](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) < element[T](y, i)
	}
}

func lessEqual[T number](a *Args) {
	for i, dst, x, y := 0, Slice[bool](a.Dst, a.N), a.Src[0], a.Src[1]; i < len(dst); i++ {
		dst[i] = element[T](x, i) <= element[T](y, i)
	}
}

func where[T any](a *Args) {
	dst := Slice[T](a.Dst, a.N)
	for i := range dst {
		dst[i] = element[T](a.Src[2-element[uint8](a.Src[0], i)&1], i)
	}
}

// MaxTermPower is the largest |p| for which sums of |x|^p over float32 values
// stay inside float64's range.
const MaxTermPower = 6

// SplitPower splits p so that the first half times a float32's exponent is exact.
func SplitPower(p float64) (hi, lo float32) {
	hi = math.Float32frombits(math.Float32bits(float32(p)) &^ 0xfff)
	return hi, float32(p - float64(hi))
}

func powTerms(a *Args) {
	p := float64(element[float32](a.Src[1], 0)) + float64(element[float32](a.Src[2], 0))
	dst := Slice[float64](a.Dst, a.N)
	for i := range dst {
		dst[i] = math.Exp(p * math.Log(math.Abs(float64(element[float32](a.Src[0], i)))))
	}
}
