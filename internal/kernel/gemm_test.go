package kernel

import (
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

func TestGemm(t *testing.T) {
	defer func(best *tiling) { tiles = best }(tiles)
	for _, tiles = range tilings {
		t.Run("float32", func(t *testing.T) { testGemm[float32](t, dtype.Float32, dtype.Float32, dtype.BFloat16, dtype.Float16) })
		t.Run("float64", func(t *testing.T) { testGemm[float64](t, dtype.Float64) })
	}
}

func packed(g Gemm) unsafe.Pointer {
	dst, s := Pointer(Aligned(g.PackedBytes())), new(Scratch)
	for part := range g.PackParts() {
		g.Pack(dst, part, s)
	}
	return dst
}

// testGemm uses small integers, whose sums are exact in any order. What lies around a result must not change.
func testGemm[T float](t *testing.T, types ...dtype.Type) {
	rng, typ := rand.New(rand.NewPCG(2, 2)), types[0]
	matrix := func(batch, rows, cols int) ([]T, Matrix, dtype.Type) {
		m, stored := Matrix{Batch: 2*rows*cols + rows + cols, Row: cols + rng.IntN(2), Col: 1}, types[rng.IntN(len(types))]
		switch rng.IntN(5) {
		case 0, 1:
			m.Row, m.Col = 1, rows+1
		case 2:
			m.Row, m.Col, stored = 2*cols, 2, typ
		}
		data := make([]T, batch*m.Batch)
		for i := range data {
			data[i] = T(rng.IntN(9) - 4)
		}
		if m.Ptr = Pointer(data); stored != typ {
			m.Ptr = Pointer(make([]uint16, len(data)))
			Cast(stored, typ)(&Args{Dst: m.Ptr, N: len(data), Src: [3]Operand{each(data)}})
		}
		return data, m, stored
	}
	sizes := []int{1, 2, 3, 4, 5, 6, 7, 8, 16, 17, 32, 33, 50, 64, 70, 128, 300, 400, 1100}
	for trial := range 400 {
		pick := func() int { return sizes[rng.IntN(len(sizes))] }
		g := Gemm{Type: typ, Batch: 1 + rng.IntN(2), M: pick(), N: pick(), K: pick(), Accumulate: rng.IntN(4) == 0}
		if trial%8 == 0 { // a few rows, by weights that come from memory
			g.M, g.N, g.K = 1+rng.IntN(24), 128+rng.IntN(100), 130+rng.IntN(300)
		} else if trial%50 == 1 { // several parts of panels
			g.Batch, g.M, g.N, g.K = 1, 9+rng.IntN(120), 64+rng.IntN(40), 380+rng.IntN(30)
		} else if g.M*g.N*g.K > 1<<19 || max(g.M*g.K, g.K*g.N, g.M*g.N) > 1<<16 {
			continue
		}
		var a, b []T
		a, g.A, g.TypeA = matrix(g.Batch, g.M, g.K)
		b, g.B, g.TypeB = matrix(g.Batch, g.K, g.N)
		const guard = -0.5
		c, finished := make([]T, g.Batch*g.M*(g.N+1)), make(tally, g.Batch*g.M*(g.N+1))
		Fill(c, guard)
		g.C, g.Finisher = Matrix{Pointer(c), g.M * (g.N + 1), g.N + 1, 1}, finished
		job := g
		if job.suitsPanels() && rng.IntN(2) == 0 {
			job.Packed = packed(job)
		}
		Run(&job, job.Split(1+rng.IntN(4)), new(Scratch))
		g.Finisher = nil
		for i, got := range c {
			batch, row, col := i/g.C.Batch, i/g.C.Row%g.M, i%g.C.Row
			want, times := T(guard), 0
			if col < g.N {
				if times = 1; !g.Accumulate {
					want = 0
				}
				for k := range g.K {
					want += a[batch*g.A.Batch+row*g.A.Row+k*g.A.Col] * b[batch*g.B.Batch+k*g.B.Row+col*g.B.Col]
				}
			}
			if got != want || finished[i] != times {
				t.Fatalf("%+v: C[%d,%d,%d] = %v, want %v; it was finished %d times", g, batch, row, col, got, want, finished[i])
			}
		}
	}
}

func TestGemmGivesTheSameBitsHoweverItIsSplit(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 5))
	data := make([]float32, 700*700)
	for i := range data {
		data[i] = rng.Float32() - 0.5
	}
	for range 30 {
		pick := func() int { return []int{1, 3, 7, 13, 49, 200, 450}[rng.IntN(7)] }
		g := Gemm{Type: dtype.Float32, Batch: 1, M: pick(), N: pick(), K: 1 + rng.IntN(700)}
		g.A, g.B = Matrix{Pointer(data), 0, g.K, 1}, []Matrix{{Pointer(data), 0, g.N, 1}, {Pointer(data), 0, 1, g.K}}[rng.IntN(2)]
		product := func(g Gemm, threads int) []float32 {
			c := make([]float32, g.M*g.N)
			g.C = Matrix{Pointer(c), 0, g.N, 1}
			Run(&g, g.Split(threads), new(Scratch))
			return c
		}
		if threads := 2 + rng.IntN(30); !slices.Equal(product(g, 1), product(g, threads)) {
			t.Fatalf("%+v differs on %d threads", g, threads)
		}
	}
}

func TestPanelsGiveTheBitsOfTiles(t *testing.T) {
	defer func(best *tiling) { tiles = best }(tiles)
	rng := rand.New(rand.NewPCG(6, 6))
	data := make([]float32, 900*900)
	for i := range data {
		data[i] = rng.Float32() - 0.5
	}
	for _, tiles = range tilings {
		for i, size := range [][3]int{{15, 64, 900}, {23, 803, 21}, {17, 100, 385}, {101, 67, 250}, {230, 80, 205}, {40, 97, 833}} {
			for _, b := range []Matrix{{Pointer(data), 0, size[1], 1}, {Pointer(data), 0, 1, size[2]}} {
				g := Gemm{Type: dtype.Float32, Batch: 1, M: size[0], N: size[1], K: size[2], A: Matrix{Pointer(data), 0, size[2], 1}, B: b, Accumulate: i%3 == 0}
				product := func(g Gemm, split func(*Gemm, int) int) []float32 {
					c := slices.Clone(data[:g.M*g.N])
					g.C = Matrix{Pointer(c), 0, g.N, 1}
					Run(&g, split(&g, 1+rng.IntN(5)), new(Scratch))
					return c
				}
				want := product(g, (*Gemm).splitTiles)
				if !g.suitsPanels() || !slices.Equal(product(g, (*Gemm).Split), want) {
					t.Errorf("%+v differs", g)
				}
				if g.Packed = packed(g); !slices.Equal(product(g, (*Gemm).Split), want) {
					t.Errorf("%+v differs with a packed copy", g)
				}
			}
		}
	}
}
