//go:build (amd64 || arm64) && !noasm

package kernel

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// plainFold is a fold of a block in float64 alone, by which a Wide reducer takes many elements in one
// step. Blocks are short enough for their rounding not to count. One that left the range is folded again by the twin.
type plainFold uint8

const (
	plainSum plainFold = iota
	plainSumAbs
	plainSumSquares
	plainProduct32
	plainProduct64
)

const blockLength, blockRows = 512, 32

var wideReducers = [...]*Reducer[Wide]{Sum64, SumAbs64, SumSquares64, Product[dtype.Float32], Product[dtype.Float64]}

var wideTwins [len(wideReducers)]Reducer[Wide]

func installWide() {
	for i, r := range wideReducers {
		wideTwins[i] = *r
		r.Rows, r.manyCols = plainFold(i).rows, plainFold(i).manyCols
	}
}

// The kernels are called by name, or the sums would escape to the heap.

func (f plainFold) row(x unsafe.Pointer, n int) float64 {
	sum := wideTwins[f].Zero.hi
	switch f {
	case plainSum:
		sumTermsRows(&sum, x, 1, n)
	case plainSumAbs:
		sumAbsTermsRows(&sum, x, 1, n)
	case plainSumSquares:
		sumSquareTermsRows(&sum, x, 1, n)
	case plainProduct32:
		productRows(&sum, x, 1, n)
	default:
		product64Rows(&sum, x, 1, n)
	}
	return sum
}

func (f plainFold) fourCols(sums []float64, x unsafe.Pointer, stride int) {
	switch f {
	case plainSum:
		sumTermsFourCols(&sums[0], x, len(sums), stride)
	case plainSumAbs:
		sumAbsTermsFourCols(&sums[0], x, len(sums), stride)
	case plainSumSquares:
		sumSquareTermsFourCols(&sums[0], x, len(sums), stride)
	case plainProduct32:
		productFourCols(&sums[0], x, len(sums), stride)
	default:
		product64FourCols(&sums[0], x, len(sums), stride)
	}
}

func (f plainFold) size() int {
	if f == plainProduct32 {
		return 4
	}
	return 8
}

// take merges the result of a block into w, and reports whether that could be trusted.
func (f plainFold) take(w *Wide, result float64) bool {
	abs := math.Abs(result)
	if !(abs <= safeTerm) || f >= plainSumSquares && abs < 1/safeTerm {
		return false
	}
	if f <= plainSumSquares && w.exp == 0 {
		hi, lost := twoSum(w.hi, result)
		w.hi, w.lo = hi, w.lo+lost
	} else {
		*w = wideTwins[f].Merge(*w, Wide{hi: result})
	}
	return true
}

func (f plainFold) rows(acc []Wide, x unsafe.Pointer, cols int) {
	if cols < 8 {
		wideTwins[f].Rows(acc, x, cols)
		return
	}
	for r := range acc {
		f.blocks(acc[r:r+1], unsafe.Add(x, r*cols*f.size()), cols, blockLength)
	}
}

// blocks folds a row in blocks of the given length, and those that leave the range in shorter ones.
func (f plainFold) blocks(acc []Wide, x unsafe.Pointer, cols, length int) {
	for first := 0; first < cols; first += length {
		switch block, n := unsafe.Add(x, first*f.size()), min(length, cols-first); {
		case f.take(&acc[0], f.row(block, n)):
		case n > 32:
			f.blocks(acc, block, n, length/4)
		default:
			wideTwins[f].Rows(acc, block, n)
		}
	}
}

func (f plainFold) manyCols(acc []Wide, x unsafe.Pointer, rows, stride int) (done int) {
	if rows &^= 3; rows < 8 || len(acc) < Lanes {
		return 0
	}
	var memory [1024]float64
	body := min(len(acc)&^(Lanes-1), len(memory))
	for sums := memory[:body]; done < rows; done += blockRows {
		block, n := unsafe.Add(x, done*stride), min(blockRows, rows-done)
		Fill(sums, wideTwins[f].Zero.hi)
		for r := 0; r < n; r += 4 {
			f.fourCols(sums, unsafe.Add(block, r*stride), stride)
		}
		for c, sum := range sums {
			switch w, abs := &acc[c], math.Abs(sum); {
			case f <= plainSumAbs && w.exp == 0 && abs <= safeTerm: // these two save the calls of take
				hi, lost := twoSum(w.hi, sum)
				w.hi, w.lo = hi, w.lo+lost
			case f >= plainProduct32 && abs >= 1/safeTerm && math.Abs(w.hi*sum) >= 1/safeTerm && math.Abs(w.hi*sum) <= safeTerm:
				w.hi *= sum
			case !f.take(w, sum):
				wideTwins[f].ManyCols(acc[c:c+1], unsafe.Add(block, c*f.size()), n, stride)
			}
		}
		if body < len(acc) {
			wideTwins[f].ManyCols(acc[body:], unsafe.Add(block, body*f.size()), n, stride)
		}
	}
	return rows
}
