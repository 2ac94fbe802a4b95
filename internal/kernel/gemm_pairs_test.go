package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// needPairs lets the twins stand in where the processor has no such kernels.
func needPairs(t *testing.T) {
	if pairKernels.tiles != nil {
		return
	} else if testing.Short() {
		t.Skip("the processor does not multiply pairs of BFloat16, and the twins are slow")
	}
	t.Cleanup(func() { pairKernels = pairKernelSet{} })
	pairKernels = pairKernelSet{least: leastHalfGo, zip: zipHalvesGo}
	for bytes := tiles.vector; bytes <= tiles.bytes; bytes += tiles.vector {
		pairKernels.tiles = append(pairKernels.tiles, pairTileGo(bytes/4))
	}
}

// flushed takes a subnormal as zero.
func flushed(bits uint32) float32 {
	if bits&0x7f800000 == 0 {
		return 0
	}
	return math.Float32frombits(bits)
}

func pairTileGo(width int) func(*tileArgs) {
	tile := func(t *tileArgs) {
		for i := range t.rows * width {
			row, col, sum := i/width, i%width, float32(0)
			for k := range t.depth {
				a, b := *(*uint32)(unsafe.Add(t.a, row*t.aRow+k*t.aCol)), *(*uint32)(unsafe.Add(t.b, k*t.bRow+4*col))
				sum = flushed(math.Float32bits(sum + flushed(a>>16<<16)*flushed(b>>16<<16)))
				sum = flushed(math.Float32bits(sum + flushed(a<<16)*flushed(b<<16)))
			}
			c := at[float32](unsafe.Add(t.c, row*t.cRow), col)
			if t.accumulate != 0 {
				sum += *c
			}
			*c = sum
		}
	}
	return inStrips(tile)
}

func leastHalfGo(x unsafe.Pointer, rowBytes, rows, n int) uint16 {
	least := uint16(math.MaxUint16)
	for r := range rows {
		for _, bits := range Slice[uint16](unsafe.Add(x, r*rowBytes), n) {
			least = min(least, bits&0x7fff-1)
		}
	}
	return least
}

func zipHalvesGo(dst, x, y unsafe.Pointer, n int) {
	for i := range n {
		*at[uint16](dst, 2*i), *at[uint16](dst, 2*i+1) = *at[uint16](x, i), *at[uint16](y, i)
	}
}

func multiplyByPairs(g Gemm, memo *atomic.Uint32, threads int) (c []float32, isPaired bool) {
	c, s := make([]float32, g.Batch*g.M*g.N), new(Scratch)
	g.Type, g.TypeA, g.TypeB, g.C = dtype.Float32, dtype.BFloat16, dtype.BFloat16, Matrix{Pointer(c), g.M * g.N, g.N, 1}
	if g.SuitsPairs() {
		new(Pairing).Pair(&g, memo, s)
	}
	if threads == 3 && g.isPaired && g.suitsPanels() {
		g.Packed = packed(g)
	}
	Run(&g, g.Split(threads), s)
	return c, g.isPaired
}

func TestPairsSumEveryLayout(t *testing.T) {
	needPairs(t)
	rng, paired := rand.New(rand.NewPCG(7, 7)), 0
	for trial := range 160 {
		pick := func() int { return []int{13, 16, 32, 33, 47, 64, 130, 420}[rng.IntN(8)] }
		g := Gemm{Batch: 1 + trial%5/3, M: pick(), N: pick(), K: []int{96, 97, 130, 200, 401, 802}[rng.IntN(6)]}
		if g.Batch*g.M*g.N*g.K > 1<<23 {
			continue
		}
		matrix := func(lines int, isZipped bool) ([]float64, Matrix) {
			m := Matrix{Batch: []int{0, (lines + 2) * (g.K + 2)}[min(rng.IntN(3), 1)], Row: g.K + rng.IntN(8)/5*2 + rng.IntN(8)/7, Col: 1}
			if isZipped {
				m.Row, m.Col = 1, lines+rng.IntN(2)
			}
			values, halves := make([]float64, 3*(lines+2)*(g.K+3)), make([]uint16, 3*(lines+2)*(g.K+3)+1)[1:]
			for i := range values {
				values[i] = float64(rng.IntN(9) - 4)
				halves[i] = BF16Bits(values[i])
			}
			m.Ptr = Pointer(halves)
			return values, m
		}
		a, left := matrix(g.M, trial&1 == 0)
		b, right := matrix(g.N, trial&2 == 0)
		g.A, g.B = left, right.turned()
		c, isPaired := multiplyByPairs(g, nil, 1+rng.IntN(4))
		paired += flag(isPaired)
		for i, got := range c {
			batch, row, col, want := i/(g.M*g.N), i/g.N%g.M, i%g.N, 0.0
			for k := range g.K {
				want += a[batch*g.A.Batch+row*g.A.Row+k*g.A.Col] * b[batch*g.B.Batch+k*g.B.Row+col*g.B.Col]
			}
			if float64(got) != want {
				t.Fatalf("%+v, paired %t: C[%d,%d,%d] = %v, want %v", g, isPaired, batch, row, col, got, want)
			}
		}
	}
	if paired < 50 {
		t.Errorf("only %d products were paired", paired)
	}
}

// The twin of a tile is a multiply-add for each element, the later of a pair first. A product of two halves is exact in Float32.
func TestPairsRoundAsMultiplyAdds(t *testing.T) {
	needPairs(t)
	const m, n, k = 45, 70, 300
	rng, x := rand.New(rand.NewPCG(8, 8)), make([]uint16, (m+n)*k)
	for i := range x {
		x[i] = BF16Bits(math.Ldexp(rng.NormFloat64(), rng.IntN(12)))
	}
	want := make([]float32, m*n)
	for i := range want {
		for j := range k {
			want[i] += float32(BF16Value(x[i/n*k+(j^1)]) * BF16Value(x[(m+i%n)*k+(j^1)]))
		}
	}
	for threads := 1; threads < 9; threads++ {
		g := Gemm{Batch: 1, M: m, N: n, K: k, A: Matrix{Pointer(x), 0, k, 1}, B: Matrix{Pointer(x[m*k:]), 0, 1, k}}
		if got, isPaired := multiplyByPairs(g, nil, threads); !isPaired || !slices.Equal(got, want) {
			t.Errorf("on %d threads, paired %t: the bits are not those of the twin", threads, isPaired)
		}
	}
}

func TestPairsLoseNothingTiny(t *testing.T) {
	needPairs(t)
	const side, depth = 40, 3400 // several parts
	for _, c := range []struct {
		a, b     [2]float64
		isPaired bool
	}{
		{[2]float64{0x1p-130}, [2]float64{0x1p100}, false},
		{[2]float64{0x1p100}, [2]float64{-0x1p-133}, false},
		{[2]float64{0x1p-70}, [2]float64{0x1p-70}, false},
		// The terms are normal, and their sum is the least multiple of their last bits.
		{[2]float64{0x1.02p-57, -0x1.04p-57}, [2]float64{0x1.02p-56, 0x1p-56}, false},
		{[2]float64{0x1.02p-56, -0x1.04p-56}, [2]float64{0x1.02p-56, 0x1p-56}, true},
		{[2]float64{0x1p127, 0x1p127}, [2]float64{1, 1}, true},
	} {
		for _, layout := range []Matrix{{Row: depth, Col: 1}, {Row: 1, Col: side}} {
			for _, at := range [][2]int{{0, 0}, {side - 1, depth - 2}} {
				operand := func(values [2]float64) Matrix {
					x, m := make([]uint16, side*depth), layout
					for i, v := range values {
						x[at[0]*m.Row+(at[1]+i)*m.Col] = BF16Bits(v)
					}
					m.Ptr = Pointer(x)
					return m
				}
				g, memo := Gemm{Batch: 1, M: side, N: side, K: depth, A: operand(c.a), B: operand(c.b).turned()}, new(atomic.Uint32)
				for call := range 2 {
					got, isPaired := multiplyByPairs(g, memo, 2)
					if want := float32(c.a[0]*c.b[0] + c.a[1]*c.b[1]); got[at[0]*(side+1)] != want || isPaired != c.isPaired {
						t.Errorf("%v at %v, call %d: got %v, want %v; paired %t", c, at, call, got[at[0]*(side+1)], want, isPaired)
					}
				}
			}
		}
	}
}

func TestPairsKeepInfinitiesAndNaN(t *testing.T) {
	needPairs(t)
	const side, depth = 40, 128
	a, b := slices.Repeat([]uint16{BF16Bits(1)}, side*depth), slices.Repeat([]uint16{BF16Bits(2)}, side*depth)
	a[0], a[depth+1], b[0] = BF16Bits(math.Inf(-1)), BF16Bits(math.NaN()), 0
	c, isPaired := multiplyByPairs(Gemm{Batch: 1, M: side, N: side, K: depth, A: Matrix{Pointer(a), 0, depth, 1}, B: Matrix{Pointer(b), 0, side, 1}}, nil, 2)
	if got := fmt.Sprint(c[0], c[1], c[side+1], c[2*side], c[2*side+1]); !isPaired || got != "NaN -Inf NaN 254 256" {
		t.Errorf("paired %t: got %s", isPaired, got)
	}
}

func TestFewRowsZipNoLargeWeights(t *testing.T) {
	needPairs(t)
	const side = 1024
	x := make([]uint16, side*side)
	for rows, want := range map[int]bool{16: false, 64: true} {
		g := Gemm{Type: dtype.Float32, Batch: 1, M: rows, N: side, K: side, A: Matrix{Pointer(x), 0, side, 1}, B: Matrix{Pointer(x), 0, side, 1}}
		if new(Pairing).Pair(&g, nil, new(Scratch)); g.isPaired != want {
			t.Errorf("%d rows: paired %t", rows, g.isPaired)
		}
	}
}
