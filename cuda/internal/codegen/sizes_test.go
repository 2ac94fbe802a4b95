package codegen

import (
	"math/bits"
	"math/rand/v2"
	"testing"
)

func TestReciprocalsDivide(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, width := range []int{32, 64} {
		limit := uint64(1) << (width - 1)
		for range 20_000 {
			d := max(rng.Uint64N(limit)>>rng.IntN(width), 1)
			factor, shift := reciprocal(d, width == 64)
			multiple := (limit - 1) / d * d
			for _, n := range []uint64{0, d - 1, d, multiple - 1, multiple, limit - 1, rng.Uint64N(limit)} {
				high, _ := bits.Mul64(n, factor<<(64-width))
				if got := (high + n) >> shift; got != n/d {
					t.Fatalf("in %d bits, %d / %d gives %d", width, n, d, got)
				}
			}
		}
	}
}
