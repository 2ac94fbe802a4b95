package ir

import (
	"fmt"
	"math"
	"strings"

	"github.com/reef-ml/reef/internal/kernel"
)

// The elementwise primitives that random numbers are made with.
var (
	// RandomWord is the 32-bit word number c in stream b of the seed a; see kernel.RandomWord.
	RandomWord = &Fn{"random_word", 30, kernel.RandomWord, "random_word(a, b, c)"}
	// ShiftRight takes integers that are not negative, and shifts below 64.
	ShiftRight = &Fn{"shift_right", 1, kernel.BitsDown, "a >> b"}
	Erfinv     = &Fn{"erfinv", 40, kernel.Erfinv, "inverse_erf(a)"}
)

// Divided by 2u-1, the normal quantile of u is smooth in w = -ln(4u(1-u)), and from w = 4 on
// in √w. These are least-squares fits in w-1 and √w-3, with the highest power first.
var (
	middleQuantile = []float64{9.7583204e-08, -4.7497727e-07, -6.3222233e-06, 5.3570624e-05, 0.00014222911, -0.0033605145, 0.006011096, 0.35048857, 1.5943482}
	tailQuantile   = []float64{
		-2.9441147e-05, 0.00018525154, -0.00037510906, -0.0001076797, 0.0020398598, -0.0050753853, 0.0080693895, -0.01080269, 0.013353355, 1.4165823, 4.0064344,
	}
	normalQuantile = &Fn{
		"normal_quantile", 60, kernel.Binary(func(high, low float64) float64 { return math.Sqrt2 * math.Erfinv(2*(high+low)-1) }),
		strings.NewReplacer(" ", "f,", "[", "{", "]", "f}").Replace(fmt.Sprintf("normal_quantile(a,b,%v,%v)", middleQuantile, tailQuantile)),
	}
)

// NormalQuantile returns that of u = high + low, within 4 ulp. The Float32 high is a multiple of 2⁻¹⁶, and low is less than that.
func NormalQuantile(high, low *Value) *Value {
	if !high.builder.Target.Interprets { // as one Fn it has fused multiply-adds, but on the CPU no vector kernel
		return high.Map(normalQuantile, low)
	}
	minus := func(c float64) *Value { return high.Map(Sub, high.Like(c)).Map(Add, low) }
	polynomial := func(x *Value, centre float64, factors []float64) *Value {
		sum := x.Like(factors[0])
		for _, factor := range factors[1:] {
			sum = sum.Map(Mul, x.Map(Sub, x.Like(centre))).Map(Add, x.Like(factor))
		}
		return sum
	}
	half := minus(0.5)
	w := minus(0).Map(Mul, minus(1)).Map(Mul, half.Like(-4)).Map(Log).Map(Neg)
	middle, tail := polynomial(w, 1, middleQuantile), polynomial(w.Map(Sqrt), 3, tailQuantile)
	return w.Map(Less, w.Like(4)).Map(Where, middle, tail).Map(Mul, half.Map(Add, half))
}

// Dropout is the probability with which an element is dropped.
type Dropout float64

// Threshold returns the least random word that keeps its element.
func (p Dropout) Threshold() int64 { return int64(math.Round(float64(p) * 0x1p32)) }

// Rescale returns the factor of the elements that are kept.
func (p Dropout) Rescale() float64 {
	if p == 1 {
		return 1
	}
	return 1 / float64(1-p)
}
