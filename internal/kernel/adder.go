package kernel

// Adder sums elements of type T in accumulators of type A, whose zero value is
// the empty sum. It is for ops that keep many sums, or need every partial one.
type Adder[A, T any] struct {
	*Reducer[A]
	Round   func(dst []T, acc []A)
	Scan    func(dst, x []T, start A)          // dst[i] = start + x[0] + ... + x[i]
	Scatter func(acc []A, keys []int64, x []T) // adds x[i] to acc[keys[i]]
}

// The adders, with the accumulators of Sum32, Sum64 and SumInt.
var (
	Adder32  = plainAdder[float64, float32](Sum32)
	AdderInt = plainAdder[int64, int64](SumInt)
	Adder64  = &Adder[Wide, float64]{
		// Not Sum64, whose long blocks in vectors would start a scan's segments some ulps off.
		Reducer: wideSum(Wide.addValue, sumBlock, sumOfFour, 0),
		Round: func(dst []float64, acc []Wide) {
			for i, w := range acc {
				dst[i] = w.rounded()
			}
		},
		Scan: func(dst, x []float64, sum Wide) {
			for i, v := range x {
				sum = sum.addValue(v)
				dst[i] = sum.rounded()
			}
		},
		Scatter: func(acc []Wide, keys []int64, x []float64) {
			for i, key := range keys {
				acc[key] = acc[key].addValue(x[i])
			}
		},
	}
)

func (w Wide) rounded() float64 {
	if w.exp == 0 {
		return w.mantissa()
	}
	return w.Div(1)
}

func plainAdder[A, T number](r *Reducer[A]) *Adder[A, T] {
	return &Adder[A, T]{
		Reducer: r,
		Round: func(dst []T, acc []A) {
			for i, sum := range acc {
				dst[i] = T(sum)
			}
		},
		Scan: func(dst, x []T, sum A) {
			for i, v := range x {
				sum += A(v)
				dst[i] = T(sum)
			}
		},
		Scatter: func(acc []A, keys []int64, x []T) {
			for i, key := range keys {
				acc[key] += A(x[i])
			}
		},
	}
}
