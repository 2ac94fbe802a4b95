package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/dtype"
)

// withQuantizedSets runs a test with the portable kernels, and then with each set of assembly.
var withQuantizedSets = func(t *testing.T, test func(*testing.T)) { t.Run("Go", test) }

// tally counts how often each element is finished.
type tally []int

func (c tally) Finish(first, rows, cols, stride int, _ *Scratch) {
	for i := range rows * cols {
		c[first+i/cols*stride+i%cols]++
	}
}

// fencedIn returns n elements between others that intact checks.
func fencedIn[T comparable](n int, fence T) (inner []T, intact func() bool) {
	const margin = 67
	all := slices.Repeat([]T{fence}, n+2*margin)
	return all[margin : margin+n], func() bool {
		return !slices.ContainsFunc(slices.Concat(all[:margin], all[margin+n:]), func(v T) bool { return v != fence })
	}
}

var scaleTypes = []dtype.Type{dtype.Float32, dtype.BFloat16}

// storedAs returns floats in one of those types, and rounds them to it.
func storedAs(t dtype.Type, floats []float32) []byte {
	if t == dtype.Float32 {
		return Slice[byte](Pointer(floats), 4*len(floats))
	}
	halves, _ := fencedIn(len(floats), uint16(0xffff))
	for i, v := range floats {
		halves[i] = uint16(math.Float32bits(v) >> 16)
		floats[i] = float32(BF16Value(halves[i]))
	}
	return Slice[byte](Pointer(halves), 2*len(halves))
}

func TestQuantizedProducts(t *testing.T) {
	withQuantizedSets(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 2))
		for _, size := range [][3]int{
			{1, 1, 32}, {1, 7, 96}, {2, 64, 64}, {3, 37, 160}, {4, 5, 1056}, {7, 130, 576}, {16, 19, 32}, {17, 41, 64},
			{1, 3, 5}, {2, 9, 45}, {20, 35, 79}, {33, 530, 32}, {18, 6, 1088}, {260, 3, 64},
		} {
			for i := range 6 {
				q := Quantized{M: size[0], N: size[1], K: size[2], Nibbles: i&1 != 0, Transposed: i&2 != 0, ScaleType: scaleTypes[i/4]}
				if !q.Nibbles || q.K%Group == 0 {
					checkQuantized(t, rng, q)
				}
			}
		}
	})
}

func checkQuantized(t *testing.T, rng *rand.Rand, q Quantized) {
	_, rowBytes, groups := q.format()
	inner, width, nan := q.K, q.N, float32(math.NaN())
	if q.Transposed {
		inner, width = q.N, q.K
	}
	codes := make([]byte, q.N*rowBytes)
	for i := range codes {
		codes[i] = byte(rng.Uint32())
	}
	x, _ := fencedIn(q.M*inner, nan)
	scales, _ := fencedIn(q.N*groups, nan)
	for _, floats := range [][]float32{x, scales} {
		for i := range floats {
			floats[i] = float32(rng.NormFloat64())
		}
	}
	stored := storedAs(q.ScaleType, scales)
	weight := func(n, k int) float64 {
		if !q.Nibbles {
			return float64(int8(codes[n*q.K+k])) * float64(scales[n])
		}
		return float64(int(codes[n*rowBytes+k/32*16+k%16]>>(k%32/16*4)&15)-8) * float64(scales[n*groups+k/32])
	}
	var first []float32
	for _, threads := range []int{1, 3} {
		y, intact := fencedIn(q.M*width, float32(-7))
		finished := make(tally, len(y))
		for part := range q.Parts(threads) {
			q.Do(&QuantizedOperands{Pointer(y), Pointer(x), Pointer(codes), Pointer(stored), finished}, part, threads, new(Scratch))
		}
		if !intact() || slices.Min(finished) != 1 || slices.Max(finished) != 1 || first != nil && !slices.Equal(y, first) {
			t.Fatalf("%+v on %d threads: it wrote outside, did not finish each element once, or gave other bits", q, threads)
		}
		first = y
	}
	for i, got := range first {
		var want, size float64
		for k := range inner {
			n, at := i%width, k
			if q.Transposed {
				n, at = at, n
			}
			term := float64(x[i/width*inner+k]) * weight(n, at)
			want, size = want+term, size+math.Abs(term)
		}
		if !(math.Abs(float64(got)-want) <= 0x1p-21*size) {
			t.Fatalf("%+v: element %d is %v, want %v", q, i, got, want)
		}
	}
}

// Each row of x has one element that is not zero, at each place in turn, and must give its product with each level.
func TestNibblesKeepTheRangeOfFloats(t *testing.T) {
	withQuantizedSets(t, func(t *testing.T) {
		q := Quantized{M: 2, N: 16, K: 3 * Group, Nibbles: true, ScaleType: dtype.BFloat16}
		codes, scales := make([]byte, q.N*q.K/2), storedAs(q.ScaleType, slices.Repeat([]float32{0.5}, q.N*3))
		for i := range codes {
			codes[i] = byte(i / (q.K / 2) * 0x11)
		}
		for _, v := range []float64{0, 1, 2 - 0x1p-23, 1.984, 1.993, -1.993, 1e-30, 3e37, math.Inf(1), math.Inf(-1), math.NaN()} {
			for k := range q.K {
				x, y := make([]float32, q.M*q.K), make([]float32, q.M*q.N)
				x[k], x[q.K+k] = float32(v), 3
				q.Do(&QuantizedOperands{Y: Pointer(y), X: Pointer(x), Codes: Pointer(codes), Scales: Pointer(scales)}, 0, 1, new(Scratch))
				for i, got := range y {
					got, want := float64(got), float64(x[i/q.N*q.K+k])*float64(i%q.N-8)/2
					if got != want && (got == got || want == want) && !(isFinite(want) && math.Abs(got-want) <= 0x1p-22*math.Abs(want)) {
						t.Fatalf("with %v at %d, element %d is %v, want %v", v, k, i, got, want)
					}
				}
			}
		}
	})
}

func TestByteProductsAreExact(t *testing.T) {
	withQuantizedSets(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(3, 4))
		draws := []func() byte{
			func() byte { return byte(rng.Uint32()) },
			func() byte { return []byte{0, 127, 128, 255}[rng.IntN(4)] },
			func() byte { return []byte{64, 65, 191, 192, 255}[rng.IntN(5)] }, // pairs on either side of saturation
		}
		for _, size := range [][3]int{{1, 1, 4}, {3, 17, 8}, {15, 32, 36}, {8, 70, 132}, {71, 5, 12}, {2, 400, 20}, {1, 33, 4096}} {
			for i := range 16 {
				p := ByteProduct{ByteWeights{K: size[2], N: size[1], Transposed: i&1 != 0, Unsigned: i&2 != 0}, size[0], i&4 != 0}
				checkBytes(t, p, draws[i%3], i&8 != 0)
			}
		}
	})
}

// Each row has both ends of a range of 255 steps, so rounding gives back the bytes that it was made from.
func TestRoundedByteProducts(t *testing.T) {
	withQuantizedSets(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(5, 6))
		for _, size := range [][3]int{{1, 1, 4}, {3, 17, 16}, {15, 232, 36}, {71, 5, 300}} {
			p := ByteProduct{ByteWeights{K: size[2], N: size[1], Transposed: true}, size[0], true}
			x, levels, w, scales := make([]float32, p.M*p.K), make([]int, p.M*p.K), make([]int8, p.N*p.K), make([]float32, p.N)
			for i := range x {
				r, level, noise := i/p.K, rng.IntN(254)+1, 0.9*rng.Float32()-0.45
				if end := (i + r) % p.K; end < 2 {
					level, noise = 255*end, 0
				}
				levels[i] = level - 3*r
				x[i] = (float32(levels[i]) + noise) * float32(r+1)
			}
			for i := range w {
				w[i], scales[i/p.K] = int8(rng.Uint32()), rng.Float32()
			}
			y, intact := fencedIn(p.M*p.N, float32(-7))
			o := ByteOperands{Y: Pointer(y), A: Pointer(x), Packed: Pointer(Aligned(p.PackedBytes())), WScales: scales}
			for panel := range p.Panels() {
				p.Pack(o.Packed, Pointer(w), panel)
			}
			for part := range p.Parts(2) {
				p.Do(&o, part, 2, new(Scratch))
			}
			for i, got := range y {
				r, c, sum := i/p.N, i%p.N, 0
				for k := range p.K {
					sum += levels[r*p.K+k] * int(w[c*p.K+k])
				}
				if want := float64(sum*(r+1)) * float64(scales[c]); !intact() || !(math.Abs(float64(got)-want) <= 0x1p-21*math.Abs(want)) {
					t.Fatalf("%+v wrote outside, or element %d is %v, want %v", p, i, got, want)
				}
			}
		}
	})
}

func checkBytes(t *testing.T, p ByteProduct, draw func() byte, withZeros bool) {
	value := func(b byte) int32 {
		if p.Unsigned {
			return int32(b)
		}
		return int32(int8(b))
	}
	a, w, aZeros, wZeros := make([]byte, p.M*p.K), make([]byte, p.K*p.N), make([]float32, p.M), make([]float32, p.N)
	for _, bytes := range [][]byte{a, w} {
		for i := range bytes {
			bytes[i] = draw()
		}
	}
	for i := range aZeros {
		aZeros[i] = float32(draw())
	}
	packed, packedIntact := fencedIn(p.PackedBytes()/4, int32(0x55555555))
	y, intact := fencedIn(p.M*p.N, int32(-7))
	finished := make(tally, len(y))
	o := ByteOperands{Y: Pointer(y), A: Pointer(a), AZeros: Pointer(aZeros), Packed: Pointer(packed), Finisher: finished}
	for i := 0; i < p.N && withZeros; i++ {
		wZeros[i], o.WZeros = float32(value(draw())), wZeros
	}
	for panel := range p.Panels() {
		p.Pack(o.Packed, Pointer(w), panel)
	}
	for part := range p.Parts(3) {
		p.Do(&o, part, 3, new(Scratch))
	}
	if !intact() || !packedIntact() || slices.Min(finished) != 1 || slices.Max(finished) != 1 {
		t.Fatalf("%+v wrote outside, or did not finish each element once", p)
	}
	for i, got := range y {
		r, c, want := i/p.N, i%p.N, int32(0)
		for k := range p.K {
			at := k*p.N + c
			if p.Transposed {
				at = c*p.K + k
			}
			want += (int32(a[r*p.K+k]) - int32(aZeros[r])) * (value(w[at]) - int32(wZeros[c]))
		}
		if p.Float {
			want = int32(math.Float32bits(float32(want)))
		}
		if got != want {
			t.Fatalf("%+v: element %d has the bits %#x, want %#x", p, i, got, want)
		}
	}
}

// BenchmarkQuantized multiplies on one thread by more weights than the caches hold, and by some that they do.
func BenchmarkQuantized(b *testing.B) {
	const n, k = 1536, 576
	for _, c := range []struct{ rows, matrices int }{{1, 1}, {1, 256}, {4, 256}, {8, 256}, {16, 256}, {17, 256}, {128, 256}} {
		for _, nibbles := range []bool{false, true} {
			b.Run(fmt.Sprintf("rows=%d/matrices=%d/nibbles=%v", c.rows, c.matrices, nibbles), func(b *testing.B) {
				q, s := Quantized{M: c.rows, N: n, K: k, Nibbles: nibbles, ScaleType: dtype.BFloat16}, new(Scratch)
				_, rowBytes, groups := q.format()
				codes, scales, x, y := Aligned(c.matrices*n*rowBytes), Aligned(2*c.matrices*n*groups), Aligned(4*c.rows*k), Aligned(4*c.rows*n)
				Fill(codes, 0x37)
				Fill(scales, 0x37)
				Fill(x, 0x3f)
				b.SetBytes(int64(n * (rowBytes + 2*groups)))
				for i := 0; b.Loop(); i = (i + 1) % c.matrices {
					o := QuantizedOperands{Y: Pointer(y), X: Pointer(x), Codes: Pointer(codes[i*n*rowBytes:]), Scales: Pointer(scales[2*i*n*groups:])}
					for part := range q.Parts(1) {
						q.Do(&o, part, 1, s)
					}
				}
				b.ReportMetric(2*float64(c.rows*n*k*b.N)/float64(b.Elapsed()), "GFLOP/s")
			})
		}
	}
}
