//go:build (amd64 || arm64) && !noasm

package kernel

import (
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

var specials = []float32{0, float32(math.Copysign(0, -1)), 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.5, 88.7, 88.8, -87.4, -103.9,
	-104, 1e-45, -1e-45, 1e-38, 1e30, -1e30, math.MaxFloat32, -math.MaxFloat32, 1 << 24, 1<<23 + 1,
	float32(math.Inf(1)), float32(math.Inf(-1)), float32(math.NaN())}

// operands returns every pair of special values, then random ones of all scales.
func operands(rng *rand.Rand) (x, y []float32) {
	for _, a := range specials {
		for _, b := range specials {
			x, y = append(x, a), append(y, b)
		}
	}
	for len(x) < 1<<17 {
		switch len(x) % 4 {
		case 0:
			x, y = append(x, math.Float32frombits(rng.Uint32())), append(y, float32(rng.NormFloat64()))
		case 1:
			x, y = append(x, float32(rng.NormFloat64())), append(y, float32(rng.IntN(21)-10))
		case 2:
			x, y = append(x, float32(rng.Float64()*200-100)), append(y, math.Float32frombits(rng.Uint32()))
		default:
			x, y = append(x, float32(1+rng.NormFloat64()/5)), append(y, float32(rng.NormFloat64()*100))
		}
	}
	return x, y
}

func ulps[T float](got, want T) float64 {
	switch {
	case got != got || want != want:
		if got != got && want != want {
			return 0
		}
		return math.Inf(1)
	case math.Signbit(float64(got)) != math.Signbit(float64(want)):
		return math.Inf(1)
	case unsafe.Sizeof(got) == 4:
		return math.Abs(float64(int32(math.Float32bits(float32(got)) - math.Float32bits(float32(want)))))
	}
	return math.Abs(float64(int64(math.Float64bits(float64(got)) - math.Float64bits(float64(want)))))
}

// wideOperands returns float64 values: the narrow ones, and then others of all scales.
func wideOperands(rng *rand.Rand, narrow []float32) []float64 {
	x := callMap[float64](Cast(dtype.Float64, dtype.Float32), len(narrow), Pointer(narrow))
	edges := []float64{709.78, 709.79, -708.4, -745.1, -745.2, 5e-324, -5e-324, 2e-308, math.MaxFloat64, -math.MaxFloat64, 0.999, 0.9991}
	for i := len(x) / 2; i < len(x); i++ {
		x[i] = []float64{math.Float64frombits(rng.Uint64()), rng.NormFloat64(), rng.Float64()*1500 - 750, edges[rng.IntN(len(edges))]}[i%4]
	}
	return x
}

func needVectors(t *testing.T) {
	if !vectorized {
		t.Skip("this processor lacks AVX2 and FMA")
	}
}

func callMap[D any](m Map, n int, src ...unsafe.Pointer) []D {
	dst := make([]D, n+Lanes)
	a := Args{Dst: Pointer(dst), N: n}
	for i, p := range src {
		a.Src[i] = Operand{p, Varying}
	}
	m(&a)
	return dst[:n]
}

func TestVectorMapsAgreeWithTwins(t *testing.T) {
	needVectors(t)
	rng := rand.New(rand.NewPCG(1, 1))
	x, y := operands(rng)
	x64, y64 := wideOperands(rng, x), wideOperands(rng, y)
	for name, m := range vectorMaps {
		twin := twins.maps[m.family]
		if m.f32 != nil && name != "powTerms" {
			compareWithTwin(t, name, m.f32, twin[dtype.Float32], x, y)
		}
		if m.f64 != nil {
			compareWithTwin(t, name, m.f64, twin[dtype.Float64], x64, y64)
		}
	}
}

func compareWithTwin[T float](t *testing.T, name string, vector, twin Map, x, y []T) {
	n, src := len(x), []unsafe.Pointer{Pointer(x), Pointer(y)}
	agree := func(got, want T, _ int) bool { return ulps(got, want) == 0 }
	epsilon := []float64{0x1p-23, 0x1p-52}[unsafe.Sizeof(x[0])/8]
	switch name {
	case "equal", "less", "lessEqual":
		if !slices.Equal(callMap[uint8](vector, n, src...), callMap[uint8](twin, n, src...)) {
			t.Errorf("%T %s differs from its twin", x[0], name)
		}
		return
	case "where":
		src = append([]unsafe.Pointer{Pointer(callMap[uint8](less[T], n, src...))}, src...)
	case "max", "min":
		agree = func(got, want T, i int) bool { return ulps(got, want) == 0 || x[i] == y[i] } // either zero will do
	case "geluTanhSlope": // it passes through zero, so its error is absolute
		agree = func(got, want T, _ int) bool {
			return ulps(got, want) == 0 || math.Abs(float64(got-want)) <= 3.3*epsilon
		}
	case "siluSlope", "geluSlope": // their lower tails are precise too, as far as they are normal
		agree = func(got, want T, i int) bool {
			tiny := math.Abs(float64(got-want)) <= []float64{0x1p-126, 0x1p-1022}[unsafe.Sizeof(got)/8]
			return ulps(got, want) <= 8 || tiny || x[i] > -2 && math.Abs(float64(got-want)) <= 2*epsilon
		}
	case "erfinv": // it only serves to draw normal numbers
		agree = func(got, want T, _ int) bool { return ulps(got, want) <= 256 }
	case "exp", "expm1", "log", "log1p", "tanh", "sigmoid", "silu", "gelu", "geluTanh", "pow", "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "erf", "lgamma":
		// A float32 twin is within half an ulp of the truth. A float64 one has errors of its own.
		// Those are large where its gate is subnormal.
		isGated := name == "silu" || name == "gelu" || name == "geluTanh"
		agree = func(got, want T, _ int) bool {
			return ulps(got, want) <= float64(2+unsafe.Sizeof(got)/4) || isGated && got != want && math.Abs(float64(got-want)) <= 0x1p-1064
		}
	}
	got, want := callMap[T](vector, n, src...), callMap[T](twin, n, src...)
	for i := range got {
		if !agree(got[i], want[i], i) {
			t.Errorf("%T %s(%g, %g) = %g, want %g", x[0], name, x[i], y[i], got[i], want[i])
			return
		}
	}
}

func TestSineKeepsItsPrecisionNearZeros(t *testing.T) {
	needVectors(t)
	x := make([]float32, 1<<16)
	for i := range x {
		x[i] = float32(float64(i*(1+i/16)) * math.Pi / 2)
	}
	for _, name := range []string{"sin", "cos", "tan"} {
		m := vectorMaps[name]
		compareWithTwin(t, name, m.f32, twins.maps[m.family][dtype.Float32], x, x)
	}
}

func TestMapsWorkInPlaceAndPastTheCaches(t *testing.T) {
	needVectors(t)
	x, _ := operands(rand.New(rand.NewPCG(8, 8)))
	x = x[:2048+Lanes]
	wide := callMap[float64](Cast(dtype.Float64, dtype.Float32), len(x), Pointer(x))
	for name, m := range vectorMaps {
		if name == "powTerms" || name == "where" || m.family == Equal || m.family == Less || m.family == LessEqual {
			continue
		}
		if m.f32 != nil && !worksInPlace(m.f32, x) || m.f64 != nil && !worksInPlace(m.f64, wide) {
			t.Errorf("%s gives other results", name)
		}
	}
}

func worksInPlace[T float](m Map, x []T) bool {
	own := Slice[T](Pointer(Aligned(8*len(x))), len(x))
	copy(own, x)
	m(&Args{Dst: Pointer(own), N: len(x), Src: [3]Operand{{Pointer(own), Varying}, {Pointer(x), Varying}}, Stream: true})
	return slices.EqualFunc(own, callMap[T](m, len(x), Pointer(x), Pointer(x)), func(a, b T) bool { return ulps(a, b) == 0 })
}

func TestVectorIntegerComparisonsAgreeWithTwins(t *testing.T) {
	needVectors(t)
	var x, y []int64
	values := []int64{math.MinInt64, -1 << 32, -1, 0, 1, 1 << 31, 1 << 32, math.MaxInt64}
	for i := range 64 {
		x, y = append(x, values[i/8]), append(y, values[i%8])
	}
	for family, twin := range map[*Family]Map{Equal: equal[int64], Less: less[int64], LessEqual: lessEqual[int64]} {
		mask := callMap[byte](twin, 64, Pointer(x), Pointer(y))
		if got := callMap[byte](family[dtype.Int64], 64, Pointer(x), Pointer(y)); !bytes.Equal(got, mask) {
			t.Errorf("got %v, want %v", got, mask)
		}
		src := []unsafe.Pointer{Pointer(mask), Pointer(x), Pointer(y)}
		if got, want := callMap[int64](Where[dtype.Int64], 64, src...), callMap[int64](where[int64], 64, src...); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestVectorLogicAgreesWithTwins(t *testing.T) {
	needVectors(t)
	x, y := bytes.Repeat([]byte{0, 0, 1, 1}, 8), bytes.Repeat([]byte{0, 1}, 16)
	for family, m := range vectorLogic {
		got, want := callMap[byte](m.Map, 32, Pointer(x), Pointer(y)), callMap[byte](twins.maps[family][dtype.Bool], 32, Pointer(x), Pointer(y))
		if !bytes.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestPowTermsAgreesWithTwin(t *testing.T) {
	needVectors(t)
	x, _ := operands(rand.New(rand.NewPCG(2, 2)))
	for _, p := range []float64{-6, -5.7, -2.3, -0.25, 0.25, 0.7, 2.5, 3, 5.36, 5.9} {
		hi, lo := SplitPower(p)
		src := []unsafe.Pointer{Pointer(x), Pointer(slices.Repeat([]float32{hi}, len(x))), Pointer(slices.Repeat([]float32{lo}, len(x)))}
		got, want := callMap[float64](PowTerms[dtype.Float32], len(x), src...), callMap[float64](twins.maps[PowTerms][dtype.Float32], len(x), src...)
		for i, w := range want {
			if g := got[i]; g != w && (g == g || w == w) && !(math.Abs(g/w-1) <= 3e-7*max(math.Abs(p), 1)) {
				t.Fatalf("|%g|^%g = %g, want %g", x[i], p, g, w)
			}
		}
	}
}

func TestUniformOperandStaysPut(t *testing.T) {
	x, two := make([]float32, 64), slices.Repeat([]float32{2}, Lanes)
	for i := range x {
		x[i] = float32(i)
	}
	Sub[dtype.Float32](&Args{Dst: Pointer(x), N: 40, Src: [3]Operand{{Pointer(two), 0}, {Pointer(x), Varying}}})
	if x[39] != -37 || x[48] != 48 {
		t.Errorf("got %v", x)
	}
}

func TestVectorCastsAgreeWithTwinsAndStayInBounds(t *testing.T) {
	needVectors(t)
	portable := portableCasts()
	for pair := range vectorCasts {
		to, from := pair[0], pair[1]
		rng := rand.New(rand.NewPCG(3, 3))
		for _, n := range append(rng.Perm(50), 1<<16) {
			skew := rng.IntN(8)
			// One spare element, since the pointer must be valid when n is 0.
			src := make([]byte, (n+skew+1)*from.Size())[skew*from.Size():]
			for i := range src {
				if src[i] = byte(rng.Uint32()); from == dtype.Bool {
					src[i] &= 1
				}
			}
			var results [2][]float64
			for k, m := range []Map{Cast(to, from), portable[to][from]} {
				dst := bytes.Repeat([]byte{0x3c}, (n+2*Lanes)*to.Size())
				m(&Args{Dst: Pointer(dst[skew*to.Size():]), N: n, Src: [3]Operand{{Pointer(src), Varying}}})
				results[k] = callMap[float64](portable[dtype.Float64][to], n+2*Lanes, Pointer(dst))
			}
			if !slices.EqualFunc(results[0], results[1], func(a, b float64) bool { return a == b || a != a && b != b }) {
				t.Fatalf("cast of %d elements from type %d to %d differs from its twin", n, from, to)
			}
		}
	}
}

func TestVectorReducersAgreeWithTwins(t *testing.T) {
	needVectors(t)
	for name, v := range vectorReducers {
		rng, twin := rand.New(rand.NewPCG(4, 4)), twins.reducers[name]
		for cols := 1; cols < 7000; cols += 1 + cols/70*30 + cols/600*900 {
			for _, odd := range []float64{0, math.NaN(), math.Inf(-1)} {
				const rows = 9
				skew := 1 + rng.IntN(8)
				// NaN guards around the data would show in any result that read them.
				wide := slices.Repeat([]float64{math.NaN()}, rows*cols+2*Lanes)
				for i := range rows * cols {
					wide[skew+i] = float64(rng.IntN(2001) - 1000)
				}
				wide[skew+rng.IntN(rows*cols)] = odd
				x := Pointer(wide[skew:])
				if v.size == 4 {
					x = Pointer(callMap[float32](Cast(dtype.Float32, dtype.Float64), len(wide), Pointer(wide))[skew:])
				}
				var results [2][]float64
				for k, r := range []*Reducer[float64]{v.reducer, &twin} {
					acc := slices.Repeat([]float64{5}, rows+cols+2)
					r.Rows(acc[:rows], x, cols)
					r.ManyCols(acc[rows+1:][:cols], x, rows, cols*v.size)
					results[k] = acc
				}
				if !slices.EqualFunc(results[0], results[1], func(a, b float64) bool { return a == b || a != a && b != b }) {
					t.Fatalf("%s of %d columns: got %v, want %v", name, cols, results[0], results[1])
				}
			}
		}
	}
}

func BenchmarkMaps(b *testing.B) {
	rng := rand.New(rand.NewPCG(7, 7))
	x, dst := Slice[float32](Pointer(Aligned(4096)), 1024), Aligned(8*1024)
	for i := range x {
		x[i] = 0.1 + rng.Float32()
	}
	in := Operand{Pointer(x), Varying}
	for _, name := range slices.Sorted(maps.Keys(vectorMaps)) {
		if vectorMaps[name].f32 == nil {
			continue
		}
		b.Run(name, func(b *testing.B) {
			a, m := Args{Dst: Pointer(dst), N: len(x), Src: [3]Operand{in, in, in}}, vectorMaps[name].f32
			for b.Loop() {
				m(&a)
			}
		})
	}
}
