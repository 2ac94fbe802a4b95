//go:build (amd64 || arm64) && unix && !noasm

package kernel

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// rooms are pieces of memory between pages that no one may touch.
type rooms struct {
	all  [][]byte
	used int
	skew int // elements before the end of a room, or -1 for its start
}

func newRooms(t *testing.T) *rooms {
	const count, size = 8, 1 << 20
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, count*(page+size)+page, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	r := new(rooms)
	for i := range count {
		r.all = append(r.all, memory[page+i*(page+size):][:size])
		if err := unix.Mprotect(r.all[i], unix.PROT_READ|unix.PROT_WRITE); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

// place copies elements of a size into the next room. Without rooms it copies them to the heap.
func (r *rooms) place(x []byte, size int) []byte {
	if r == nil {
		return append(Aligned(len(x) + cacheLine)[:0], x...)
	}
	room := r.all[r.used]
	if r.used++; r.skew >= 0 {
		room = room[len(room)-len(x)-r.skew*size:]
	}
	return room[:copy(room, x)]
}

func placed[T any](r *rooms, x []T) []T {
	size := int(unsafe.Sizeof(x[0]))
	return Slice[T](Pointer(r.place(asBytes(x), size)), len(x))
}

func asBytes[T any](x []T) []byte { return Slice[byte](Pointer(x), len(x)*int(unsafe.Sizeof(x[0]))) }

// The first two put the operands against a page, and the rest give them the other alignments.
var everySkew, edges = []int{-1, 0, 1, 2, 3}, []int{-1, 0}

// check runs a kernel at each skew, where it must not fault, and must give what was wanted.
func (r *rooms) check(t *testing.T, name string, skews []int, want []byte, run func(*rooms) []byte) {
	t.Helper()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			t.Fatalf("%s at skew %d: %v\n%s", name, r.skew, fault, debug.Stack())
		}
	}()
	for _, r.skew = range skews {
		if r.used = 0; !bytes.Equal(run(r), want) {
			t.Fatalf("%s at skew %d gives other results", name, r.skew)
		}
	}
}

// with returns what run gives on the heap while a variable has the value of its twin.
func with[T any](variable *T, twin T, run func(*rooms) []byte) []byte {
	defer func(usual T) { *variable = usual }(*variable)
	*variable = twin
	return run(nil)
}

// small returns whole numbers, whose sums are exact in any order.
func small(rng *rand.Rand, t dtype.Type, n int) []byte {
	values, x := make([]int64, n), make([]byte, n*t.Size())
	for i := range values {
		values[i] = rng.Int64N(7) - 3
	}
	portableCastTable[t][dtype.Int64](&Args{Dst: Pointer(x), N: n, Src: [3]Operand{{Pointer(values), Varying}}})
	return x
}

var portableCastTable = portableCasts()

// The sign and payload of a NaN are not promised, and differ between AVX-512 and the AVX2 that ends a tile.
func unifyNaNs[T float32 | float64](x []T) {
	for i := range x {
		if math.IsNaN(float64(x[i])) {
			x[i] = T(math.NaN())
		}
	}
}

// TestVectorMapsAgreeWithTwins has the values. Here each element must come out as it does in a long call.
func TestGuardedMaps(t *testing.T) {
	needVectors(t)
	const longest = 5 * Lanes
	r, rng := newRooms(t), rand.New(rand.NewPCG(1, 1))
	names := map[*Family]string{}
	for name, m := range vectorMaps {
		names[m.family] = name
	}
	for family, twin := range twins.maps {
		for typ := range dtype.End {
			if twin[typ] == nil {
				continue
			}
			to, from := typ, [3]dtype.Type{typ, typ, typ}
			switch family {
			case Equal, Less, LessEqual:
				to = dtype.Bool
			case Where:
				from[0] = dtype.Bool
			case PowTerms:
				to = dtype.Float64
			}
			x := [3][]byte{small(rng, from[0], longest), small(rng, from[1], longest), small(rng, from[2], longest)}
			run := func(r *rooms, n int) []byte {
				whole := layout.RoundUp(n, Lanes)
				a := Args{N: n}
				for i := range x {
					a.Src[i] = Operand{Pointer(r.place(x[i][:whole*from[i].Size()], from[i].Size())), Varying}
				}
				dst := r.place(make([]byte, whole*to.Size()), to.Size())
				a.Dst = Pointer(dst)
				family[typ](&a)
				switch to {
				case dtype.Float32:
					unifyNaNs(Slice[float32](Pointer(dst), n))
				case dtype.Float64:
					unifyNaNs(Slice[float64](Pointer(dst), n))
				}
				return dst[:n*to.Size()]
			}
			want := run(nil, longest)
			for n := 1; n <= longest; n++ {
				name := fmt.Sprint(names[family], vectorInts[family].name, " of ", n, " of type ", typ)
				r.check(t, name, everySkew, want[:n*to.Size()], func(r *rooms) []byte { return run(r, n) })
			}
		}
	}
}

func TestGuardedCasts(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(2, 2))
	for pair, m := range vectorCasts {
		to, from := pair[0], pair[1]
		for n := 1; n <= 3*Lanes; n++ {
			x, cast := small(rng, from, n), Cast(to, from)
			run := func(r *rooms) []byte {
				dst := r.place(make([]byte, n*to.Size()), to.Size())
				cast(&Args{Dst: Pointer(dst), N: n, Src: [3]Operand{{Pointer(r.place(x, from.Size())), Varying}}})
				return dst
			}
			r.check(t, fmt.Sprint(m.name, " of ", n), everySkew, with(&cast, portableCastTable[to][from], run), run)
		}
	}
}

func TestGuardedReducers(t *testing.T) {
	needVectors(t)
	r := newRooms(t)
	for name, v := range vectorReducers {
		guardReducer(t, r, name, v.size, v.reducer, twins.reducers[name], func(sum float64) float64 { return sum })
	}
	for i, v := range wideReducers {
		guardReducer(t, r, fmt.Sprint("fold ", i), plainFold(i).size(), v, wideTwins[i], func(w Wide) float64 { return w.Div(1) })
	}
}

func guardReducer[A any](t *testing.T, r *rooms, name string, size int, v *Reducer[A], twin Reducer[A], value func(A) float64) {
	rng := rand.New(rand.NewPCG(3, 3))
	for cols := 1; cols <= 72; cols++ {
		rows := 8 + cols/8%2 // which ends in four rows side by side, or in one
		narrow, wide := make([]float32, rows*cols), make([]float64, rows*cols)
		for i := range wide {
			wide[i] = []float64{-2, -1, 0.5, 1, 2}[rng.IntN(5)] // whose products are exact too
			narrow[i] = float32(wide[i])
		}
		x := map[int][]byte{4: asBytes(narrow), 8: asBytes(wide)}[size]
		run := func(r *rooms) []byte {
			data, across, down := Pointer(r.place(x, size)), placed(r, slices.Repeat([]A{v.Zero}, rows)), placed(r, slices.Repeat([]A{v.Zero}, cols))
			v.Rows(across, data, cols)
			v.ManyCols(down, data, rows, cols*size)
			var values []float64
			for _, acc := range slices.Concat(across, down) {
				values = append(values, value(acc))
			}
			return asBytes(values)
		}
		r.check(t, fmt.Sprint(name, " of ", cols), everySkew, with(v, twin, run), run)
	}
}

func TestGuardedProducts(t *testing.T) {
	needVectors(t)
	defer func(best *tiling) { tiles = best }(tiles)
	r, rng := newRooms(t), rand.New(rand.NewPCG(4, 4))
	for _, stored := range []dtype.Type{dtype.Float32, dtype.Float64, dtype.BFloat16, dtype.Float16} {
		for i := range 4 * 52 {
			g := Gemm{Type: dtype.Float32, TypeB: stored, Batch: 1, M: 1 + rng.IntN(14), N: 1 + i/4, K: 1 + i%67, Accumulate: i%3 == 0}
			if stored == dtype.Float64 {
				g.Type = stored
			}
			if i%13 == 0 { // few rows, by weights that come from memory
				g.M, g.N, g.K = g.M+i%8, 160+i%4*(i%11), 128+i%5*(i%3)
			}
			g.A, g.B, g.C = []Matrix{{Row: g.K, Col: 1}, {Row: 1, Col: g.M}}[i&1], []Matrix{{Row: g.N, Col: 1}, {Row: 1, Col: g.K}}[i>>1&1], Matrix{Row: g.N, Col: 1}
			a, b, c, s := small(rng, g.Type, g.M*g.K), small(rng, stored, g.K*g.N), small(rng, g.Type, g.M*g.N), new(Scratch)
			run := func(r *rooms) []byte {
				job, c := g, r.place(c, g.Type.Size())
				job.A.Ptr, job.B.Ptr, job.C.Ptr = Pointer(r.place(a, g.Type.Size())), Pointer(r.place(b, stored.Size())), Pointer(c)
				if job.suitsPanels() && i%5 < 2 {
					job.Packed = Pointer(r.place(make([]byte, job.PackedBytes()), g.Type.Size()))
					for part := range job.PackParts() {
						job.Pack(job.Packed, part, s)
					}
				}
				for part := range job.Split(1) {
					job.Do(part, s)
				}
				return c
			}
			want := with(&tiles, portableTiles, run)
			for _, tiles = range tilings[1:] {
				r.check(t, fmt.Sprintf("%+v", g), everySkew[:3], want, run)
			}
		}
	}
}

func TestGuardedPairing(t *testing.T) {
	needPairs(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(12, 12))
	for n := leastPaired; n < 100; n++ {
		x, zipped, least := make([]uint16, 2*n), make([]uint16, 2*n), uint16(1<<16-1)
		for i := range x {
			x[i] = uint16(rng.Uint32()) &^ uint16(rng.IntN(5)/4*0x7fff)
			zipped[i%n*2+i/n], least = x[i], min(least, x[i]&0x7fff-1)
		}
		r.check(t, fmt.Sprint("rows of ", n), everySkew, asBytes(append(zipped, least)), func(r *rooms) []byte {
			from, to := placed(r, x), placed(r, make([]uint16, 2*n))
			pairKernels.zip(Pointer(to), Pointer(from), Pointer(from[n:]), n)
			return asBytes(append(slices.Clone(to), pairKernels.least(Pointer(from), 2*n, 2, n)))
		})
	}
}

// Scores of -Inf and the largest of a row give terms that are exact. The others may differ from the twin's, as those of Exp do.
func TestGuardedSoftmax(t *testing.T) {
	needVectors(t)
	r, rng, s := newRooms(t), rand.New(rand.NewPCG(4, 4)), new(Scratch)
	for i := range 150 {
		rows, cols := 1+i%11, Lanes+i/3
		x := make([]float32, rows*cols)
		for j := range x {
			if x[j] = float32(j / cols); j%cols != i%cols && rng.IntN(2) == 0 {
				x[j] = float32(math.Inf(-1))
			}
		}
		run := func(r *rooms) []byte {
			src, dst := placed(r, x), placed(r, make([]float32, len(x)))
			if i%2 == 0 {
				dst = src
			}
			Softmax(Pointer(dst), Pointer(src), rows, cols, 0.3, s)
			return asBytes(dst)
		}
		r.check(t, fmt.Sprint(rows, " by ", cols), everySkew[:3], with(&rowKernels, portableRows, run), run)
	}
}

func TestGuardedConvolutions(t *testing.T) {
	needVectors(t)
	guardConvolutions[float32](t, dtype.Float32)
	guardConvolutions[float64](t, dtype.Float64)
}

func guardConvolutions[T float](t *testing.T, typ dtype.Type) {
	r, rng := newRooms(t), rand.New(rand.NewPCG(5, 5))
	for i := range 24 {
		g := []func(*rand.Rand) layout.Conv{randomConv, randomDepthwise}[i/12](rng)
		in := convTensors(g, func() T { return T(rng.IntN(7) - 3) })
		joined := func(x [3]guarded[T]) []byte {
			all := slices.Concat(x[0].data, x[1].data, x[2].data)
			for i := range all {
				all[i] += 0 // either zero will do
			}
			return asBytes(all)
		}
		r.check(t, fmt.Sprint(g), edges, joined(plainConv(g, in)), func(r *rooms) []byte {
			var x, y [3]guarded[T]
			for i := range in {
				x[i].data, y[i].data = placed(r, in[i].data), placed(r, in[i].data)
			}
			convolve(t, typ, g, x, y)
			return joined(y)
		})
	}
}

func TestGuardedPoolsAndAffine(t *testing.T) {
	needVectors(t)
	r, rng, s := newRooms(t), rand.New(rand.NewPCG(6, 6)), new(Scratch)
	floats := func(n int) []float32 { return Slice[float32](Pointer(small(rng, dtype.Float32, n)), n) }
	for channels := 1; channels <= 40; channels++ {
		w := layout.Window{In: 5, Out: 3, Size: 3, Stride: 2, Padding: 1, Dilation: 1}
		for _, kind := range []Pooling{PoolMax, PoolScatter, PoolAverage} {
			x, pooled := floats(channels*w.In*w.In), floats(channels*w.Out*w.Out)
			run := func(r *rooms) []byte {
				p, y := NewPool[float32](kind, layout.Pool{Planes: channels, H: w, W: w}, channels), pooled
				if kind == PoolScatter {
					y = x
				}
				y, x, pooled := placed(r, y), placed(r, x), placed(r, pooled)
				for part := range p.Parts() {
					p.Do(part, y, x, pooled, s)
				}
				return asBytes(y)
			}
			r.check(t, fmt.Sprint("pool ", kind, " of ", channels), everySkew, with(&vectorPools, [PoolSpread][2]func(*poolArgs){}, run), run)
		}
	}
	for cols := 8; cols <= 64; cols += 8 {
		x, row := floats(3*cols), floats(cols)
		run := func(r *rooms) []byte {
			dst, src, each := placed(r, x), placed(r, x), placed(r, row)
			Affine{
				Dst: addressOf(dst), Src: addressOf(src), Residual: addressOf(src), Mean: addressOf(each), Scale: addressOf(each), Bias: addressOf(each),
				Factor: 0.5, Low: 1, High: 4, Rows: 3, Cols: cols, Stride: cols,
			}.Run(s)
			return asBytes(slices.Concat(dst, src, each))
		}
		r.check(t, fmt.Sprint("affine of ", cols), everySkew, with(&affine, affineGo, run), run)
	}
}

func TestGuardedMoves(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(7, 7))
	for cols := 1; cols <= 40; cols++ {
		for _, rows := range []int{1, 8, 19} {
			x := Slice[int32](Pointer(small(rng, dtype.Int32, rows*cols)), rows*cols)
			for _, strides := range [][2]int{{cols, 1}, {1, rows}, {1, 0}} {
				want := make([]int32, len(x))
				for i := range want {
					want[i] = x[i/cols*strides[0]+i%cols*strides[1]]
				}
				r.check(t, fmt.Sprint(rows, "×", cols, " by ", strides), everySkew, asBytes(want), func(r *rooms) []byte {
					dst := placed(r, make([]int32, len(x)))
					move(4, Pointer(dst), cols, 1, Pointer(placed(r, x)), strides[0], strides[1], rows, cols)
					return asBytes(dst)
				})
			}
			r.check(t, fmt.Sprint("a stream of ", len(x)), everySkew, asBytes(x), func(r *rooms) []byte {
				dst, src := placed(r, make([]int32, len(x))), Pointer(placed(r, x))
				Prefetch(src, -4096, 3*4096)
				Stream(Pointer(dst), src, 4*len(x))
				return asBytes(dst)
			})
		}
		n := cols + 3
		want := make([]uintptr, n)
		for i := range want {
			want[i] = uintptr(7 + i<<33)
		}
		r.check(t, fmt.Sprint("a ramp of ", n), everySkew, asBytes(want), func(r *rooms) []byte {
			entries := placed(r, make([]uintptr, n))
			vectorRamp(Pointer(entries), n, 7, 1<<33)
			return asBytes(entries)
		})
	}
}

func TestGuardedQuantizedProducts(t *testing.T) {
	needVectors(t)
	r, s := newRooms(t), new(Scratch)
	wanted := map[string][]byte{} // from the twins, which run first
	withQuantizedSets(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(8, 8))
		check := func(name string, run func(*rooms) []byte) {
			if wanted[name] == nil {
				wanted[name] = run(nil)
			}
			r.check(t, name, everySkew[:3], wanted[name], run)
		}
		for i := range 144 {
			q := Quantized{M: 1 + i/2%18, N: 1 + i%11, K: Group * (1 + i%(3+i/72*2)), Nibbles: i&1 != 0, ScaleType: scaleTypes[i/72]}
			_, rowBytes, groups := q.format()
			x, codes, scales := small(rng, dtype.Float32, q.M*q.K), small(rng, dtype.Int8, q.N*rowBytes), storedAs(q.ScaleType, slices.Repeat([]float32{0.5}, q.N*groups))
			check(fmt.Sprintf("%+v", q), func(r *rooms) []byte {
				y := r.place(make([]byte, 4*q.M*q.N), 4)
				o := QuantizedOperands{Y: Pointer(y), X: Pointer(r.place(x, 4)), Codes: Pointer(r.place(codes, 1)), Scales: Pointer(r.place(scales, q.ScaleType.Size()))}
				for part := range q.Parts(1) {
					q.Do(&o, part, 1, s)
				}
				return y
			})

			p := ByteProduct{ByteWeights{K: 4 + 4*(i%13), N: 1 + i%35}, 1 + i%9, i&1 != 0}
			a, w, zeros := small(rng, []dtype.Type{dtype.Int8, dtype.Float32}[i&1], p.M*p.K), small(rng, dtype.Int8, p.K*p.N), make([]float32, p.M)
			check(fmt.Sprintf("%+v", p), func(r *rooms) []byte {
				y := r.place(make([]byte, 4*p.M*p.N), 4)
				o := ByteOperands{Y: Pointer(y), A: Pointer(r.place(a, len(a)/p.M/p.K)), AZeros: Pointer(placed(r, zeros)), Packed: Pointer(r.place(make([]byte, p.PackedBytes()), 4))}
				if p.Float {
					o.WScales = placed(r, slices.Repeat([]float32{0.5}, p.N))
				}
				for panel := range p.Panels() {
					p.Pack(o.Packed, Pointer(w), panel)
				}
				for part := range p.Parts(1) {
					p.Do(&o, part, 1, s)
				}
				return y
			})
		}
	})
}

func TestGuardedChains(t *testing.T) {
	needVectors(t)
	r, rng := newRooms(t), rand.New(rand.NewPCG(9, 9))
	const f32 = dtype.Float32
	steps := []Step{
		{Family: Mul, To: f32, From: f32, Result: 2, Args: []int{0, 1}},
		{Family: Less, To: dtype.Bool, From: f32, Result: 4, Args: []int{2, 0}},
		{Family: Floor, To: f32, From: f32, Result: 3, Args: []int{2}},
		{Family: Where, To: f32, From: f32, Result: 2, Args: []int{4, 3, 1}, Kept: true},
	}
	var chain Chain
	chain.Prefetch(0, 4, 1024)
	chain.Append(steps)
	for n := 1; n <= 300; n++ {
		whole := layout.RoundUp(n, Lanes)
		x, y := small(rng, f32, whole), small(rng, f32, whole)
		operands := func(r *rooms) (all []Operand) {
			for _, data := range [][]byte{x, y, x, x, x[:whole]} {
				all = append(all, Operand{Pointer(r.place(data, len(data)/whole)), Varying})
			}
			return all
		}
		want := operands(nil)
		for _, s := range steps {
			a := Args{Dst: want[s.Result].Ptr, N: n}
			for i, arg := range s.Args {
				a.Src[i] = want[arg]
			}
			twins.maps[s.Family][f32](&a)
		}
		r.check(t, fmt.Sprint("a chain of ", n), everySkew, Slice[byte](want[2].Ptr, 4*n), func(r *rooms) []byte {
			all := operands(r)
			chain.Run(all, n, true, false)
			return Slice[byte](all[2].Ptr, 4*n)
		})
	}
}
