package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
)

func TestSweeps(t *testing.T) {
	testSweeps[float32](t, dtype.Float32)
	testSweeps[float64](t, dtype.Float64)
}

// testSweeps uses small integers, whose sums are exact in any order. What lies around a result must not change.
func testSweeps[T float](t *testing.T, dt dtype.Type) {
	rng := rand.New(rand.NewPCG(1, 2))
	draw := func(n int) []T {
		x := make([]T, n)
		for i := range x {
			x[i] = T(rng.IntN(17) - 8)
		}
		return x
	}
	compare := func(kernel, twin func(*sweepArgs), count, stride int) {
		x, rows, got := draw(count+stride), draw(1+count*stride), draw(count+stride)
		want := slices.Clone(got)
		for dst, sweep := range map[*T]func(*sweepArgs){&got[1]: kernel, &want[1]: twin} {
			sweep(&sweepArgs{dst: pointer(dst), x: Pointer(x[1:]), rows: Pointer(rows[1:]), count: count, stride: stride, step: cacheLine})
		}
		if !slices.Equal(got, want) {
			t.Errorf("%d rows of %d bytes of %v give %v, want %v", count, stride, dt, got, want)
		}
	}
	for count := 1; count < 10; count++ {
		for stride := cacheLine; stride <= 5*cacheLine; stride += cacheLine {
			compare(dotSweeps[dt], portableDotSweep[T], 4*count, stride)
			for n, twin := range portableMixSweeps[T]() {
				compare(mixSweeps[dt][n], twin, count, stride<<n)
			}
		}
	}
}
