package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Reducer folds elements into accumulators of type A. Its kernels touch exactly
// the elements they are given.
type Reducer[A any] struct {
	Zero  A
	Rows  func(acc []A, x unsafe.Pointer, cols int) // folds row r of x into acc[r]
	Cols  func(acc []A, x unsafe.Pointer)           // folds x[c] into acc[c]
	Merge func(a, b A) A

	// These are optional.
	fourCols func(acc []A, x unsafe.Pointer, stride int)
	manyCols func(acc []A, x unsafe.Pointer, rows, stride int) (done int)
}

// MaxRow is the longest row that one call of Rows may get. Counts are kept in float32 that far.
const MaxRow = 1 << 24

// ManyCols is Cols for each of some rows that lie stride bytes apart.
func (r *Reducer[A]) ManyCols(acc []A, x unsafe.Pointer, rows, stride int) {
	done := 0
	if r.manyCols != nil {
		done = r.manyCols(acc, x, rows, stride)
	}
	for ; r.fourCols != nil && done+4 <= rows; done += 4 {
		r.fourCols(acc, unsafe.Add(x, done*stride), stride)
	}
	for ; done < rows; done++ {
		r.Cols(acc, unsafe.Add(x, done*stride))
	}
}

// Reducers with a float64 accumulator. For float32 elements it can neither
// overflow nor underflow, and its rounding errors stay far below theirs.
var (
	Sum32        = fold[float32](0, identity, plus)
	SumAbs32     = fold[float32](0, math.Abs, plus)
	SumSquares32 = fold[float32](0, square, plus)
	SumTerms     = fold[float64](0, identity, plus) // for the results of PowTerms

	// These are exact, and keyed on the type of their elements.
	NonZeros = foldFloats(0, nonZero, plus)
	Largest  = foldFloats(math.Inf(-1), identity, larger)
	Smallest = foldFloats(math.Inf(1), identity, smaller)
	MaxAbs   = foldFloats(0, math.Abs, larger)
	MinAbs   = foldFloats(math.Inf(1), math.Abs, smaller)
)

// Reducers of int64 elements. Sums and products wrap.
var (
	SumInt      = foldInts(0, func(a, b int64) int64 { return a + b })
	ProductInt  = foldInts(1, func(a, b int64) int64 { return a * b })
	LargestInt  = foldInts(math.MinInt64, func(a, b int64) int64 { return max(a, b) })
	SmallestInt = foldInts(math.MaxInt64, func(a, b int64) int64 { return min(a, b) })
)

func identity(x float64) float64   { return x }
func square(x float64) float64     { return x * x }
func plus(a, b float64) float64    { return a + b }
func larger(a, b float64) float64  { return max(a, b) }
func smaller(a, b float64) float64 { return min(a, b) }

func nonZero(x float64) float64 {
	if x == 0 {
		return 0
	}
	return 1
}

func fold[T float](zero float64, term func(float64) float64, merge func(a, b float64) float64) *Reducer[float64] {
	return reducerOf(zero, func(a float64, x T) float64 { return merge(a, term(float64(x))) }, merge)
}

func foldFloats(zero float64, term func(float64) float64, merge func(a, b float64) float64) map[dtype.Type]*Reducer[float64] {
	return map[dtype.Type]*Reducer[float64]{dtype.Float32: fold[float32](zero, term, merge), dtype.Float64: fold[float64](zero, term, merge)}
}

func foldInts(zero int64, merge func(a, b int64) int64) *Reducer[int64] {
	return reducerOf(zero, merge, merge)
}

// reducerOf makes the portable Reducer that takes in one element at a time.
func reducerOf[A, T any](zero A, step func(A, T) A, merge func(a, b A) A) *Reducer[A] {
	return &Reducer[A]{
		Zero:  zero,
		Merge: merge,
		Rows: func(acc []A, x unsafe.Pointer, cols int) {
			for r, a := range acc {
				for _, v := range unsafe.Slice(at[T](x, r*cols), cols) {
					a = step(a, v)
				}
				acc[r] = a
			}
		},
		Cols: func(acc []A, x unsafe.Pointer) {
			for c, v := range Slice[T](x, len(acc)) {
				acc[c] = step(acc[c], v)
			}
		},
	}
}
