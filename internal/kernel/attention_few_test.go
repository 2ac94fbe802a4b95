package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
)

func TestFewQueries(t *testing.T) {
	defer func(best *tiling) { tiles = best }(tiles)
	for _, tiles = range tilings {
		testFewQueries[float32](t, dtype.Float32, dtype.BFloat16, dtype.Float16)
		testFewQueries[float64](t, dtype.Float64)
	}
}

// testFewQueries uses small integers, whose sums are exact in any order. What lies around a result must not change.
func testFewQueries[T float](t *testing.T, types ...dtype.Type) {
	rng, a := rand.New(rand.NewPCG(1, 2)), &Attention[T]{t: types[0]}
	draw := func(n int) []T {
		x := make([]T, n)
		for i := range x {
			x[i] = T(rng.IntN(17) - 8)
		}
		return x
	}
	for range 100 {
		stored, queries, keys := types[rng.IntN(len(types))], 1+rng.IntN(fewQueries), 1+rng.IntN(22)
		if tiles.kernels[stored] == nil {
			continue
		}
		width, pitch := (1+rng.IntN(5))*cacheLine/stored.Size(), keys+2
		q, rows, weights, mixed := draw(queries*width), draw(keys*width), draw(queries*pitch), draw(queries*width+1)
		y := floatRows(rows, a.t, width)
		if stored != a.t {
			y = keyMatrix{make([]byte, 2*len(rows)), stored, width}
			Cast(stored, a.t)(&Args{Dst: Pointer(y.bytes), N: len(rows), Src: [3]Operand{each(rows)}})
		}
		wantWeights, wantMixed := slices.Clone(weights), slices.Clone(mixed)
		for i := range queries * keys {
			query, key := i/keys, i%keys
			var weight T
			for k, v := range rows[key*width:][:width] {
				weight += q[query*width+k] * v
			}
			wantWeights[query*pitch+key] = weight
			for k, v := range rows[key*width:][:width] {
				wantMixed[query*width+k] += weight * v
			}
		}
		a.compareFew(weights, pitch, q, y, y.bytes, new(Scratch))
		a.mixFew(mixed[:queries*width], weights, pitch, y, y.bytes, new(Scratch))
		if !slices.Equal(weights, wantWeights) || !slices.Equal(mixed, wantMixed) {
			t.Fatalf("%d queries and %d keys of %d %v give other results", queries, keys, width, stored)
		}
	}
}
