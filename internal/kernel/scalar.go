package kernel

import "math"

// FloorDiv divides and rounds toward minus infinity. Division by zero gives zero.
func FloorDiv(a, b int64) int64 {
	if b == 0 {
		return 0
	}
	var q int64
	if a == int64(int32(a)) && b == int64(int32(b)) {
		q = int64(float64(a) / float64(b)) // exact, and several times as fast on many processors
	} else {
		q = a / b
	}
	rest := a - q*b
	return q + (rest|-rest)&(rest^b)>>63 // one less if the rest is not zero and lacks the sign of b
}

func powInt(base, n int64) int64 {
	result := int64(1)
	for ; n > 0; n >>= 1 {
		if n&1 == 1 {
			result *= base
		}
		base *= base
	}
	return result
}

func sign(x float64) float64 {
	if x == 0 || x != x {
		return x
	}
	return math.Copysign(1, x)
}

func sigmoid(x float64) float64 {
	e := math.Exp(-math.Abs(x))
	if x >= 0 {
		return 1 / (1 + e)
	}
	return e / (1 + e)
}

const geluScale, geluCubic = 2 * math.Sqrt2 / math.SqrtPi, 0.044715

func geluTanhSlope(x float64) float64 {
	x = min(max(x, -1000), 1000)
	u := geluScale * x * (1 + geluCubic*x*x)
	return sigmoid(u) * (1 + x*geluScale*(1+3*geluCubic*x*x)*sigmoid(-u))
}

func siluSlope(x float64) float64 {
	x = min(max(x, -1000), 1000)
	return sigmoid(x) * (1 + x*sigmoid(-x))
}

func geluSlope(x float64) float64 {
	x = min(max(x, -1000), 1000)
	square := x * x
	return phi(x) + x*math.Exp(-square/2)*(1-math.FMA(x, x, -square)/2)/(math.Sqrt2*math.SqrtPi)
}

// phi is the normal distribution function. Its lower tail would magnify the rounding of x/√2, so that is put back.
func phi(x float64) float64 {
	const root = 0x1.6a09e667f3bcdp-1
	u := float64(-x * root)
	if !(u > 0.5 && u < 30) {
		return math.Erfc(u) / 2
	}
	lost := math.FMA(-x, root, -u) - x*(math.Sqrt2/2-root)
	tail := math.Erfc(u) / 2
	return math.FMA(-tail, lost*(u+math.Sqrt(u*u+1.5)), tail)
}

// asin and acos keep their precision near ±1, which those of package math do not.
func asin(x float64) float64 { return math.Atan(x / math.Sqrt((1-x)*(1+x))) }
func acos(x float64) float64 { return 2 * math.Atan(math.Sqrt((1-x)/(1+x))) }

// tan is math.Tan, which drops the cubic term too soon.
func tan(x float64) float64 {
	if math.Abs(x) < 1e-6 {
		return x + x*x*x/3
	}
	return math.Tan(x)
}

// atan2 is math.Atan2, which loses the sign of y where y/x underflows.
func atan2(y, x float64) float64 { return math.Copysign(math.Atan2(y, x), y) }

// exp is math.Exp, whose amd64 assembly overflows from 709.44 on, not 709.78.
func exp(x float64) float64 {
	if x > 709 {
		return math.Exp(x-1) * math.E
	}
	return math.Exp(x)
}

// log is math.Log, whose amd64 assembly misreads subnormal numbers.
func log(x float64) float64 {
	if x > 0 && x < 0x1p-1022 {
		return math.Log(x*0x1p64) - 64*math.Ln2
	}
	return math.Log(x)
}

// pow is x^y to a few ulp. math.Pow loses a bit for each doubling of y or of
// x's exponent, which is more than the norms' accuracy allows.
func pow(x, y float64) float64 {
	abs := math.Abs(x)
	if abs == 0 || abs == 1 || !isFinite(x) || !isFinite(y) || x < 0 && y != math.Trunc(y) {
		return math.Pow(x, y)
	}
	hi, lo := log2Pair(abs)
	t := float64(y * hi)
	rest := math.FMA(y, hi, -t) + y*lo
	if math.Abs(t) > 1100 {
		t, rest = math.Copysign(1100, t), 0
	}
	whole := math.Round(t)
	result := math.Ldexp(math.Exp2(t-whole+rest), int(whole))
	if x < 0 && math.Mod(y, 2) != 0 {
		return -result
	}
	return result
}

// log2Pair returns the binary logarithm of a positive finite x as an unevaluated sum.
func log2Pair(x float64) (hi, lo float64) {
	f, e := math.Frexp(x)
	if f < math.Sqrt2/2 {
		f, e = 2*f, e-1
	}
	// ln f = 2 atanh s = 2 (s + s³/3 + ...), where s = (f-1)/(f+1).
	den, denLo := twoSum(f, 1)
	s := (f - 1) / den
	sLo := (math.FMA(-s, den, f-1) - s*denLo) / den
	series := 0.0
	for k := 25.0; k >= 3; k -= 2 {
		series = (series + 1/k) * s * s
	}
	atanh, atanhLo := twoSum(s, float64(s*series))
	atanhLo += sLo * (1 + s*s)

	const scale, scaleHi = 2 / math.Ln2, 0x1.71547652b82fep+1
	hi = float64(atanh * scaleHi)
	lo = math.FMA(atanh, scaleHi, -hi) + atanh*(scale-scaleHi) + atanhLo*scaleHi
	hi, carry := twoSum(float64(e), hi)
	return hi, lo + carry
}

// twoSum returns a+b and the error of rounding it.
func twoSum(a, b float64) (sum, err float64) {
	sum = a + b
	fromB := sum - a
	return sum, (a - (sum - fromB)) + (b - fromB)
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

// lgamma is C's, which unlike Go's gives +Inf for -Inf.
func lgamma(x float64) float64 {
	if math.IsInf(x, -1) {
		return -x
	}
	y, _ := math.Lgamma(x)
	return y
}
