package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Wide is the accumulator for float64 elements: the number (hi+lo)·2^exp, with
// twice their precision and more than their range.
type Wide struct {
	hi, lo float64
	exp    int
}

// Reducers with a Wide accumulator.
var (
	Sum64        = wideSum(Wide.addValue, sumBlock, sumOfFour, 0)
	SumAbs64     = wideSum(func(w Wide, x float64) Wide { return w.addValue(math.Abs(x)) }, sumAbsBlock, sumAbsOfFour, 0)
	SumSquares64 = wideSum(Wide.addSquare, sumSquaresBlock, sumSquaresOfFour, 1/safeTerm)

	// Product is keyed on the type of its elements.
	Product = map[dtype.Type]*Reducer[Wide]{dtype.Float32: product[float32](), dtype.Float64: product[float64]()}
)

// Terms up to safeTerm are added unscaled: 2^64 of them cannot overflow.
const safeTerm = 0x1p900

// Div returns w/n rounded to a float64.
func (w Wide) Div(n float64) float64 { return math.Ldexp(w.mantissa()/n, w.exp) }

// SqrtDiv returns the square root of w/n, for a sum of squares.
func (w Wide) SqrtDiv(n float64) float64 { return math.Ldexp(math.Sqrt(w.mantissa()/n), w.exp/2) }

func (w Wide) mantissa() float64 {
	if !isFinite(w.hi) {
		return w.hi // lo is NaN
	}
	return w.hi + w.lo
}

func (w Wide) add(o Wide) Wide {
	if w.exp != o.exp {
		if o.hi == 0 && o.lo == 0 {
			return w
		}
		if w.exp < o.exp || w.hi == 0 && w.lo == 0 {
			w, o = o, w
		}
		o.hi, o.lo = math.Ldexp(o.hi, o.exp-w.exp), math.Ldexp(o.lo, o.exp-w.exp)
	}
	sum, err := twoSum(w.hi, o.hi)
	return Wide{sum, w.lo + o.lo + err, w.exp}
}

func (w Wide) addValue(x float64) Wide {
	if math.Abs(x) > safeTerm {
		return w.add(Wide{hi: x * 0x1p-128, exp: 128})
	}
	return w.add(Wide{hi: x})
}

func (w Wide) addSquare(x float64) Wide {
	switch abs := math.Abs(x); {
	case abs > 0x1p450:
		return w.add(Wide{hi: square(x * 0x1p-600), exp: 1200})
	case abs < 0x1p-450:
		return w.add(Wide{hi: square(x * 0x1p600), exp: -1200})
	}
	return w.add(Wide{hi: x * x})
}

// wideSum sums rows in short blocks, and columns in fours, with plain arithmetic, and takes a block
// again element by element only if its sum lies outside [floor, safeTerm].
func wideSum(step func(Wide, float64) Wide, sum func(*block) float64, four func(a, b, c, d float64) float64, floor float64) *Reducer[Wide] {
	r := reducerOf(Wide{}, step, Wide.add)
	r.Rows = func(acc []Wide, x unsafe.Pointer, cols int) {
		for i, w := range acc {
			row := unsafe.Slice(at[float64](x, i*cols), cols)
			for len(row) > 0 {
				n := min(len(row), len(block{}))
				if n == len(block{}) {
					if s := sum((*block)(row)); math.Abs(s) >= floor && math.Abs(s) <= safeTerm {
						w, row = w.add(Wide{hi: s}), row[n:]
						continue
					}
				}
				for _, v := range row[:n] {
					w = step(w, v)
				}
				row = row[n:]
			}
			acc[i] = w
		}
	}
	r.fourCols = func(acc []Wide, x unsafe.Pointer, stride int) {
		row := func(i int) []float64 { return Slice[float64](unsafe.Add(x, i*stride), len(acc)) }
		a, b, c, d := row(0), row(1), row(2), row(3)
		for i := range acc {
			w := &acc[i]
			if s := four(a[i], b[i], c[i], d[i]); w.exp == 0 && math.Abs(s) >= floor && math.Abs(s) <= safeTerm {
				sum, err := twoSum(w.hi, s)
				w.hi, w.lo = sum, w.lo+err
			} else {
				*w = step(step(step(step(*w, a[i]), b[i]), c[i]), d[i])
			}
		}
	}
	return r
}

type block [32]float64

func sumOfFour(a, b, c, d float64) float64 { return (a + b) + (c + d) }

func sumAbsOfFour(a, b, c, d float64) float64 {
	return sumOfFour(math.Abs(a), math.Abs(b), math.Abs(c), math.Abs(d))
}

func sumSquaresOfFour(a, b, c, d float64) float64 { return sumOfFour(a*a, b*b, c*c, d*d) }

func sumBlock(x *block) (s float64) {
	for i := 0; i < len(x); i += 4 {
		s += sumOfFour(x[i], x[i+1], x[i+2], x[i+3])
	}
	return s
}

func sumAbsBlock(x *block) (s float64) {
	for i := 0; i < len(x); i += 4 {
		s += sumAbsOfFour(x[i], x[i+1], x[i+2], x[i+3])
	}
	return s
}

func sumSquaresBlock(x *block) (s float64) {
	for i := 0; i < len(x); i += 4 {
		s += sumSquaresOfFour(x[i], x[i+1], x[i+2], x[i+3])
	}
	return s
}

// product keeps the exponent apart, so that only the final result can overflow.
func product[T float]() *Reducer[Wide] {
	times := func(w Wide, x float64) Wide {
		if abs := math.Abs(w.hi * x); abs >= 1/safeTerm && abs <= safeTerm {
			return Wide{hi: w.hi * x, exp: w.exp}
		}
		f, e := math.Frexp(w.hi)
		g, d := math.Frexp(x)
		return Wide{hi: f * g, exp: w.exp + e + d}
	}
	return reducerOf(Wide{hi: 1}, func(w Wide, x T) Wide { return times(w, float64(x)) },
		func(a, b Wide) Wide { return times(Wide{hi: a.hi, exp: a.exp + b.exp}, b.hi) })
}
