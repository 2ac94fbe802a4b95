package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// SoftmaxRows returns how many rows of a length one call of Softmax should take, so that they stay in the L1 cache.
func SoftmaxRows(cols int) int { return max(2048/cols&^3, 4) }

// Softmax sets contiguous Float32 rows of at least Lanes elements to the softmax of those of src times a positive factor.
// It rounds each step as its Map or Reducer does: the terms are multiplied by the reciprocal of their sum. dst may be src.
func Softmax(dst, src unsafe.Pointer, rows, cols int, factor float32, s *Scratch) {
	termBytes := layout.RoundUp(4*rows*cols, cacheLine)
	terms := s.Memory(termBytes + 12*rows)
	wide, numbers := Slice[float64](unsafe.Add(terms, termBytes), rows), Slice[float32](unsafe.Add(terms, termBytes+8*rows), rows)
	Fill(wide, math.Inf(-1))
	Largest[dtype.Float32].Rows(wide, src, cols)
	for r, peak := range wide {
		numbers[r], wide[r] = float32(peak)*factor, 0
	}
	quarter := rows / 4
	s.rows = rowArgs{terms, src, Pointer(numbers), 4 * cols, 4 * cols * quarter, 4 * quarter, rows - 3*quarter, factor}
	rowKernels.shiftedExp(&s.rows)
	Sum32.Rows(wide, terms, cols)
	for r, sum := range wide {
		numbers[r] = 1 / float32(sum)
	}
	s.rows.dst, s.rows.src = dst, terms
	rowKernels.scaled(&s.rows)
	s.rows = rowArgs{}
}

// rowArgs describe four runs of count contiguous rows, each with a Float32 number. The runs may overlap, so dst must not be src.
type rowArgs struct {
	dst, src, numbers   unsafe.Pointer
	bytes               int // of a row
	apart, numbersApart int // the bytes from one run to the next
	count               int
	factor              float32
}

type rowKernelSet struct{ shiftedExp, scaled func(*rowArgs) }

var (
	portableRows = rowKernelSet{
		byRows(func(x, number, factor float32) float32 { return float32(exp(float64(float32(x*factor) - number))) }),
		byRows(func(x, number, _ float32) float32 { return x * number }),
	}
	rowKernels = portableRows
)

func byRows(f func(x, number, factor float32) float32) func(*rowArgs) {
	return func(a *rowArgs) {
		for r, number := range Slice[float32](a.numbers, 3*a.numbersApart/4+a.count) {
			dst := Slice[float32](unsafe.Add(a.dst, r*a.bytes), a.bytes/4)
			for i, x := range Slice[float32](unsafe.Add(a.src, r*a.bytes), len(dst)) {
				dst[i] = f(x, number, a.factor)
			}
		}
	}
}
