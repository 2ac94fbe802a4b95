package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

// newReduce picks the accumulator for a reduction, and the way from it to the result.
func newReduce(p *plan.Plan, k *plan.Kernel) step {
	r, t := k.Value.Reduction, k.Value.Args[0].Type
	if t == dtype.Int64 {
		reducer := map[ir.Reducer]*kernel.Reducer[int64]{
			ir.Sum: kernel.SumInt, ir.Product: kernel.ProductInt, ir.Largest: kernel.LargestInt, ir.Smallest: kernel.SmallestInt,
		}[r.Kind]
		return newReduceStep(p, k, k.Code, reducer, dtype.Int64, same)
	}
	plain := func(reducer *kernel.Reducer[float64], finish finisher[float64]) step {
		return newReduceStep(p, k, k.Code, reducer, dtype.Float64, finish)
	}
	wide := func(reducer *kernel.Reducer[kernel.Wide], finish func(kernel.Wide, float64) float64) step {
		return newReduceStep(p, k, k.Code, reducer, dtype.Float64, func(w workspace[kernel.Wide], acc []kernel.Wide) unsafe.Pointer {
			for i, a := range acc {
				kernel.Slice[float64](w.spare, len(acc))[i] = finish(a, r.Divisor)
			}
			return w.spare
		})
	}
	if exact := exactReducers[r.Kind]; exact != nil {
		return plain(exact[t], same)
	}
	switch single := t == dtype.Float32; {
	case r.Kind == ir.Product:
		return wide(kernel.Product[t], kernel.Wide.Div)
	case r.Kind == ir.RootPower:
		return newReduceStep(p, k, withPowTerms(k.Code, r.P), kernel.SumTerms, dtype.Float64, rootFinisher(r.P, k.Len))
	case r.Kind == ir.Sum && single:
		return plain(kernel.Sum32, quotientFinisher(r.Divisor, false))
	case r.Kind == ir.Sum:
		return wide(kernel.Sum64, kernel.Wide.Div)
	case r.Kind == ir.SumAbs && single:
		return plain(kernel.SumAbs32, same)
	case r.Kind == ir.SumAbs:
		return wide(kernel.SumAbs64, kernel.Wide.Div)
	case single:
		return plain(kernel.SumSquares32, quotientFinisher(r.Divisor, true))
	}
	return wide(kernel.SumSquares64, kernel.Wide.SqrtDiv)
}

var exactReducers = map[ir.Reducer]map[dtype.Type]*kernel.Reducer[float64]{
	ir.NonZeros: kernel.NonZeros, ir.Largest: kernel.Largest, ir.Smallest: kernel.Smallest,
	ir.MaxAbs: kernel.MaxAbs, ir.MinAbs: kernel.MinAbs,
}

func same[A any](_ workspace[A], acc []A) unsafe.Pointer { return kernel.Pointer(acc) }

func quotientFinisher(divisor float64, root bool) finisher[float64] {
	by := ir.Uniform(dtype.Float64, math.Float64bits(divisor))
	return func(w workspace[float64], acc []float64) unsafe.Pointer {
		sums := kernel.Pointer(acc)
		if divisor != 1 {
			w.call(kernel.Div[dtype.Float64], sums, len(acc), varying(sums), by)
		}
		if root {
			w.call(kernel.Sqrt[dtype.Float64], sums, len(acc), varying(sums))
		}
		return sums
	}
}

// rootFinisher takes the p-th root of sums of the given length. For short sums the
// roots would take most of the time, so those that fit a Float32 take them in vectors.
func rootFinisher(p float64, length int) finisher[float64] {
	hi, lo := kernel.SplitPower(1 / p)
	uniform := func(v float32) kernel.Operand { return ir.Uniform(dtype.Float32, uint64(math.Float32bits(v))) }
	high, low, vectors := uniform(hi), uniform(lo), length < 256 && kernel.Vectorized()
	return func(w workspace[float64], acc []float64) unsafe.Pointer {
		if vectors {
			narrow := w.call(kernel.Cast(dtype.Float32, dtype.Float64), w.other, len(acc), varying(kernel.Pointer(acc)))
			w.call(kernel.PowTerms[dtype.Float32], w.spare, len(acc), varying(narrow), high, low)
		}
		roots := kernel.Slice[float64](w.spare, len(acc))
		for i, sum := range acc {
			if exponent := math.Float64bits(sum)>>52 - 1023 + 126; exponent > 252 || !vectors {
				roots[i] = math.Exp(math.Log(sum) / p)
			}
		}
		return w.spare
	}
}

var powTerms = &ir.Fn{Name: "pow_terms", Cost: 20, Kernels: kernel.PowTerms}

// withPowTerms appends the instructions that raise the last result to the power p.
func withPowTerms(instrs []plan.Instr, p float64) []plan.Instr {
	hi, lo := kernel.SplitPower(p)
	n := len(instrs)
	return append(slices.Clip(instrs),
		plan.Instr{Op: ir.Const, Type: dtype.Float32, Bits: uint64(math.Float32bits(hi))},
		plan.Instr{Op: ir.Const, Type: dtype.Float32, Bits: uint64(math.Float32bits(lo))},
		plan.Instr{Op: ir.Map, Type: dtype.Float64, Fn: powTerms, Args: []int{n - 1, n, n + 1}})
}
