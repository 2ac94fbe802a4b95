//go:build (amd64 || arm64) && unix && !noasm

package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
)

func smallFloats(rng *rand.Rand, n int) []float64 {
	return Slice[float64](Pointer(small(rng, dtype.Float64, n)), n)
}

// withoutNegativeZeros hides the one difference that the order of exact sums can make.
func withoutNegativeZeros(x []float64) []byte {
	for i := range x {
		x[i] += 0
	}
	return asBytes(x)
}

func TestGuardedDenseSteps(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(1, 1))
	for rows := 1; rows <= 10; rows++ {
		for cols := 1; cols <= 21; cols++ {
			a, p, x := smallFloats(rng, (rows-1)*(cols+3)+cols), smallFloats(rng, 2*rows-1), smallFloats(rng, cols)
			run := func(r *rooms) []byte {
				d, spaced, q, x, y := Dense{placed(r, a), rows, cols, cols + 3}, placed(r, p), placed(r, p[:rows]), placed(r, x), placed(r, x)
				d.MulVec(q, x)
				d.AddRows(y, spaced, 2)
				d.AddOuters(spaced[rows-1:], x, q, y)
				Divide(x, -3)
				return append(withoutNegativeZeros(slices.Concat(d.Data, q, y)), asBytes(x)...)
			}
			r.check(t, fmt.Sprint(rows, " by ", cols), everySkew, with(&vectorized, false, run), run)
		}
		data, numbers := smallFloats(rng, rows*StripCols), smallFloats(rng, 2*rows)
		run := func(r *rooms) []byte {
			x, turns := placed(r, data), placed(r, Slice[Turn](Pointer(numbers), rows))
			strip := Slice[[StripCols]float64](Pointer(x), rows)
			Rotate(strip, 0, 1, turns[1:])
			Rotate(strip, rows-1, -1, turns[:rows-1])
			return withoutNegativeZeros(x)
		}
		r.check(t, fmt.Sprint(rows-1, " rotations"), edges, with(&vectorized, false, run), run)
	}
}

func TestGuardedButterflies(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(1, 1))
	for _, radix := range Radices {
		for _, span := range []int{1, 2, 5} {
			b, data := NewButterflies(radix, span), smallFloats(rng, 3*radix*span*PointSize)
			run := func(r *rooms) []byte {
				x := placed(r, data)
				b.Run(x)
				return asBytes(x)
			}
			got, want := run(nil), with(&vectorized, false, run)
			if !slices.EqualFunc(Slice[float64](Pointer(got), len(data)), Slice[float64](Pointer(want), len(data)), func(a, b float64) bool { return math.Abs(a-b) < 1e-13 }) {
				t.Errorf("radix %d over a span of %d differs from its twin", radix, span)
			}
			r.check(t, fmt.Sprint("radix ", radix), edges, got, run)
		}
	}
}

func TestGuardedPoints(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(1, 1))
	for n := 1; n <= 13; n++ {
		data, rows, numbers, order := smallFloats(rng, n*PointSize), smallFloats(rng, Signals*(n+1)-1), smallFloats(rng, 2*n), rng.Perm(n)
		for i := range order {
			order[i] *= PointSize
		}
		run := func(r *rooms) []byte {
			p, q, d := Points{placed(r, data), Signals}, Points{placed(r, data), Signals}, Dense{placed(r, rows), Signals, n, n + 1}
			places, factors := placed(r, order), placed(r, Slice[complex128](Pointer(numbers), n))
			p.Deal(places, d, 3)
			p.Untangle(places, factors[n/2:])
			q.Multiply(placed(r, slices.Sorted(slices.Values(order))), p, places, factors)
			Points{q.Data[Signals:], Signals}.Collect(places, d)
			return append(withoutNegativeZeros(slices.Concat(p.Data, q.Data)), asBytes(d.Data)...)
		}
		r.check(t, fmt.Sprint(n, " points"), edges, with(&vectorized, false, run), run)
	}
}
