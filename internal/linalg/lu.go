package linalg

import (
	"cmp"
	"errors"
	"math"

	"github.com/reef-ml/reef/internal/kernel"
)

// LU takes [N,N], and returns its factors with partial pivoting, in Size elements. It does not fail.
type LU struct{ N int }

// The first elements of an LU's result. The row that each step swapped with follows, and then both triangles.
const (
	LogAbsDet = iota
	SignOfDet
	isSingular
	luHeader
)

// Size returns the elements of the result for one matrix.
func (f LU) Size() int { return luHeader + f.N + f.N*f.N }

func (f LU) unpack(batch []float64, i int) (header, swaps []float64, factors matrix) {
	all := item(batch, i, f.Size())
	return all[:luHeader], all[luHeader:][:f.N], matrixAt(all[luHeader+f.N:], 0, f.N, f.N)
}

// Name implements ir.Computer.
func (LU) Name() string { return "lu" }

// Work implements ir.Computer.
func (f LU) Work() float64 { return float64(f.N+1) / 2 }

// Compute implements ir.Computer.
func (f LU) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	n := f.N
	return each(len(out)/f.Size(), volume(n, n, n), s, func(i int, s *kernel.Scratch) error {
		header, swaps, a := f.unpack(out, i)
		given := item(in[0], i, n*n)
		if copy(a.data, given); n <= panelCols {
			eliminateSmall(a.data, swaps)
		} else {
			eliminate(a, 0, n, swaps, s)
		}
		header[LogAbsDet], header[SignOfDet] = determinant(a, swaps)
		switch header[isSingular] = 0; {
		case !hasSmallPivot(a):
		case isFinite(given) && (hasTwins(matrixAt(given, 0, n, n)) || hasTwins(matrixAt(given, 0, n, n).transposed())):
			header[LogAbsDet], header[SignOfDet], header[isSingular] = math.Inf(-1), 0, 1
		case hasNoise(a):
			header[isSingular] = 1
		}
		return nil
	})
}

// determinant multiplies the pivots as far as that is safe, since logarithms would take much of a small matrix's time.
func determinant(factors matrix, swaps []float64) (logAbs, sign float64) {
	product, swapped := 1.0, 0
	for k, other := range swaps {
		pivot := factors.at(k, k)
		swapped ^= min(int(other)-k, 1)
		if size := math.Abs(product * pivot); size > 0x1p-900 && size < 0x1p900 {
			product *= pivot
			continue
		}
		logAbs, product = logAbs+math.Log(math.Abs(pivot)), product*math.Copysign(1, pivot)
	}
	if logAbs += math.Log(math.Abs(product)); math.IsNaN(logAbs) || math.IsInf(logAbs, -1) {
		return logAbs, math.Exp(logAbs)
	}
	return logAbs, math.Copysign(1, product) * float64(1-2*swapped)
}

// hasSmallPivot spares most matrices the other tests, as no element of L passes 1. Beside a NaN, any pivot counts.
func hasSmallPivot(factors matrix) bool {
	safe := 0x1p-30 * float64(factors.rows) * largest(factors.data)
	for k := range factors.rows {
		if !(math.Abs(factors.at(k, k)) > safe) {
			return true
		}
	}
	return false
}

// hasTwins reports whether a row is a multiple of another. Their pivot need not show that: what
// rounding leaves of the second is magnified by all later steps. Ratios that leave the range match nothing.
func hasTwins(a matrix) bool {
	seen, ratios := map[string]bool{}, make([]float64, a.cols)
	for i := range a.rows {
		first, inRange := 0.0, true
		for j := range ratios {
			v := a.at(i, j)
			if ratios[j], first = 0, cmp.Or(first, v); v != 0 {
				ratios[j] = v / first
				inRange = inRange && math.Abs(ratios[j]) >= 0x1p-1022 && !math.IsInf(ratios[j], 0)
			}
		}
		key := string(kernel.Slice[byte](kernel.Pointer(ratios), 8*len(ratios)))
		if seen[key] {
			return true
		}
		seen[key] = inRange
	}
	return false
}

// hasNoise reports whether a pivot is zero, or less than one rounding of the terms that were taken from it.
// Unlike a condition number, that does not depend on how rows and columns are scaled.
func hasNoise(factors matrix) bool {
	for k := range factors.rows {
		pivot, terms := math.Abs(factors.at(k, k)), 0.0
		for j, l := range factors.row(k)[:k] {
			terms += math.Abs(l * factors.at(j, k))
		}
		if pivot == 0 || pivot < 0x1p-52*terms {
			return true
		}
	}
	return false
}

// eliminateSmall is for a matrix whose rows are too short for vectors to pay.
func eliminateSmall(a, swaps []float64) {
	n := len(swaps)
	for k := range swaps {
		other, best := k, math.Abs(a[k*n+k])
		for i := k + 1; i < n; i++ {
			if v := math.Abs(a[i*n+k]); v > best {
				other, best = i, v
			}
		}
		swaps[k] = float64(other)
		swap(item(a, k, n), item(a, other, n))
		pivot, beside := a[k*n+k], a[k*n+k+1:(k+1)*n]
		for i := k + 1; i < n && pivot != 0; i++ {
			l, row := a[i*n+k]/pivot, a[i*n+k+1:][:len(beside)]
			a[i*n+k] = l
			for j, u := range beside {
				row[j] -= l * u
			}
		}
	}
}

// panelCols is the most columns that are eliminated without a Gemm.
const panelCols = 32

// eliminate factorises the columns from first up to end, and swaps whole rows.
func eliminate(a matrix, first, end int, swaps []float64, s *kernel.Scratch) {
	if s.Stopped() {
		return
	}
	if end-first <= panelCols {
		panel := a.block(first, a.rows, first, end)
		columns := matrix{nil, panel.cols, panel.rows, (panel.rows+7)&^7 | 8, 1}
		columns.data = floatsOf(s, columns.rows*columns.down)
		columns.set(1, panel.transposed())
		for k := first; k < end; k++ {
			swaps[k] = float64(first + eliminateColumn(columns, k-first))
		}
		inColumns(a.cols, s, func(left, right int, _ *kernel.Scratch) {
			for k := first; k < end; k++ {
				swap(a.row(k)[left:right], a.row(int(swaps[k]))[left:right])
			}
		})
		panel.set(1, columns.transposed())
		return
	}
	middle := first + half(end-first)
	eliminate(a, first, middle, swaps, s)
	beside := a.block(first, middle, middle, end)
	triangle{matrix: a.block(first, middle, first, middle), unit: true}.solveNegated(beside, s)
	a.block(middle, a.rows, middle, end).addProduct(a.block(middle, a.rows, first, middle), beside, s)
	for i := range beside.rows {
		kernel.Divide(beside.row(i), -1)
	}
	eliminate(a, middle, end, swaps, s)
}

// eliminateColumn takes a transposed panel. It applies the earlier steps to row k, and returns where the pivot was.
func eliminateColumn(columns matrix, k int) (other int) {
	var negated [panelCols]float64
	x := columns.row(k)
	for i := range k {
		negated[i] = -x[i]
		for j, l := range columns.row(i)[i+1 : k] {
			x[i+1+j] += negated[i] * l
		}
	}
	columns.dense(0, k, k).AddRows(x[k:], negated[:], 1)
	other, best := k, math.Abs(x[k])
	for i, v := range x[k:] {
		if math.Abs(v) > best {
			other, best = k+i, math.Abs(v)
		}
	}
	for i := range columns.rows {
		row := columns.row(i)
		row[k], row[other] = row[other], row[k]
	}
	if best != 0 {
		kernel.Divide(x[k+1:], x[k])
	}
	return other
}

func swap(x, y []float64) {
	for len(x) >= 8 {
		a, b := (*[8]float64)(x), (*[8]float64)(y)
		*a, *b, x, y = *b, *a, x[8:], y[8:]
	}
	for i := range x {
		x[i], y[i] = y[i], x[i]
	}
}

// SolveLU takes the result of an LU and [N,M], and returns the [N,M] that the matrix, or its transpose, takes to the second.
type SolveLU struct {
	N, M       int
	Transposed bool
}

var errSingular = errors.New("is singular")

// Name implements ir.Computer.
func (SolveLU) Name() string { return "solve_lu" }

// Work implements ir.Computer.
func (f SolveLU) Work() float64 { return 2 * float64(f.N) }

// Compute implements ir.Computer.
func (f SolveLU) Compute(out []float64, in [][]float64, s *kernel.Scratch) error {
	return each(len(out)/(f.N*f.M), 2*volume(f.N, f.N, f.M), s, func(i int, s *kernel.Scratch) error {
		header, swaps, factors := LU{f.N}.unpack(in[0], i)
		if header[isSingular] != 0 {
			return errSingular
		}
		x, l, u := matrixAt(out, i, f.N, f.M), triangle{matrix: factors, unit: true}, triangle{matrix: factors, upper: true}
		if copy(x.data, item(in[1], i, f.N*f.M)); f.Transposed {
			u.transposed().solveNegated(x, s)
			l.transposed().solveNegated(x, s)
			for k := f.N - 1; k >= 0; k-- {
				swap(x.row(k), x.row(int(swaps[k])))
			}
			return nil
		}
		for k, other := range swaps {
			swap(x.row(k), x.row(int(other)))
		}
		l.solveNegated(x, s)
		u.solveNegated(x, s)
		return nil
	})
}
