//go:build (amd64 || arm64) && !noasm

package kernel

import (
	"bytes"
	"cmp"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

const guard = 0x3c

// chainTrial is a random chain, with two sets of operands: for it, and for its maps one after another.
type chainTrial struct {
	rng      *rand.Rand
	n        int
	reach    int // about how many operands an argument goes back
	types    []dtype.Type
	memory   [2][][]byte
	operands [2][]Operand
	steps    []Step
}

func (c *chainTrial) operand(t dtype.Type, isInput bool) int {
	data, mask := bytes.Repeat([]byte{guard}, (c.n+2*Lanes)*t.Size()), Varying
	if isInput {
		values := make([]float64, c.n+Lanes)
		for i := range values {
			values[i] = []float64{0, float64(specials[c.rng.IntN(len(specials))]), 3 * c.rng.NormFloat64(), c.rng.Float64()}[c.rng.IntN(4)]
		}
		if c.rng.IntN(3) == 0 {
			Fill(values, values[0])
			mask = 0
		}
		Cast(t, dtype.Float64)(&Args{Dst: Pointer(data), N: len(values), Src: [3]Operand{{Pointer(values), Varying}}})
	}
	for k := range c.memory {
		own := Aligned(len(data) + cacheLine)[:len(data)]
		copy(own, data)
		c.memory[k], c.operands[k] = append(c.memory[k], own), append(c.operands[k], Operand{Pointer(own), mask})
	}
	c.types = append(c.types, t)
	return len(c.types) - 1
}

// argument prefers the latest operand of a type.
func (c *chainTrial) argument(t dtype.Type) int {
	for i := len(c.types) - 1; i >= 0; i-- {
		if c.types[i] == t && c.rng.IntN(c.reach) == 0 {
			return i
		}
	}
	return c.operand(t, true)
}

func (c *chainTrial) add(key mapKey) {
	s := Step{Family: key.family, To: cmp.Or(key.to, key.from), From: key.from, Kept: c.rng.IntN(3) == 0}
	switch key.family {
	case Where:
		s.Args = []int{c.argument(dtype.Bool), c.argument(s.From), c.argument(s.From)}
	case Equal, Less, LessEqual:
		s.To = dtype.Bool
		fallthrough
	case Add, Sub, Mul, Div, Max, Min, Pow, Atan2, And, Or, Xor, BitAnd, BitOr, BitXor, BitsUp, BitsDown:
		s.Args = []int{c.argument(s.From), c.argument(s.From)}
	default:
		s.Args = []int{c.argument(s.From)}
	}
	s.Result, s.Streamed = c.operand(s.To, false), s.Kept && s.To == dtype.Float32 && c.rng.IntN(2) == 0
	if !s.Kept && c.rng.IntN(2) == 0 {
		c.operands[0][s.Result].Mask = Passing
	}
	for i, arg := range s.Args {
		if o := c.operands[0][arg]; o.Mask == 0 && c.types[arg] == dtype.Float32 && arg%4 != 0 {
			s.Numbers[i] = (*float32)(o.Ptr)
		}
	}
	c.steps = append(c.steps, s)

	a, m := Args{Dst: c.operands[1][s.Result].Ptr, N: c.n}, Cast(s.To, s.From)
	for i, arg := range s.Args {
		a.Src[i] = c.operands[1][arg]
	}
	if s.Family != nil {
		m = s.Family[s.From]
	} else {
		a.Src[0].Mask = Varying
	}
	m(&a)
}

// values returns an operand's elements. Which NaN a sum of two gives is open, so all are alike.
func (c *chainTrial) values(k, operand int) []uint64 {
	t, wide := c.types[operand], dtype.Int64
	if dtype.IsFloat(t) {
		wide = dtype.Float64
	}
	bits := callMap[uint64](Cast(wide, t), c.n, c.operands[k][operand].Ptr)
	for i, b := range bits {
		if wide == dtype.Float64 && math.IsNaN(math.Float64frombits(b)) {
			bits[i] = 1<<64 - 1
		}
	}
	return bits
}

func TestChainsGiveTheBitsOfTheirMaps(t *testing.T) {
	needVectors(t)
	defer func(had bool) { *extension = had }(*extension)
	keys := slices.SortedFunc(maps.Keys(chained), func(a, b mapKey) int {
		return cmp.Or(cmp.Compare(chained[a][0], chained[b][0]), cmp.Compare(a.from, b.from))
	})
	keys = slices.DeleteFunc(keys, func(k mapKey) bool {
		if _, ok := linkCodes[chained[k][0]]; !ok {
			t.Errorf("no chain can call %s", chained[k][0])
		}
		return k.family == PowTerms || k.family == Atan2 // whose result has the sign of a NaN
	})
	inRegisters := slices.DeleteFunc(slices.Clone(keys), func(k mapKey) bool { return chained[k][1] == "" })
	logic := slices.DeleteFunc(slices.Clone(keys), func(k mapKey) bool {
		return k.from != dtype.Bool && (k.from != dtype.Float32 || k.family != Less && k.family != Where)
	})
	rng, wide := rand.New(rand.NewPCG(9, 9)), *extension
	for trial := range 1500 {
		*extension = wide && trial%2 == 0
		c, kinds, steps := chainTrial{rng: rng, n: 1 + rng.IntN(400), reach: 2}, [][]mapKey{keys, inRegisters, inRegisters}, 1+rng.IntN(12)
		if trial%11 == 0 { // more masks than a chain has room for
			c.reach, kinds[0], kinds[1], steps = 12, logic, logic, 80
		}
		for range steps {
			from := kinds[rng.IntN(3)]
			c.add(from[rng.IntN(len(from))])
		}
		var chain Chain
		chain.Prefetch(0, c.types[0].Size(), 1<<16)
		chain.Append(c.steps)
		chain.Run(c.operands[0], c.n, trial%3 == 0, trial%5 == 0)
		for i, s := range c.steps {
			if s.Kept && !slices.Equal(c.values(0, s.Result), c.values(1, s.Result)) {
				t.Fatalf("trial %d: step %d, %s, differs from its map", trial, i, s.names()[0])
			}
			if past := c.memory[0][s.Result][layout.RoundUp(c.n, Lanes)*s.To.Size():]; bytes.Count(past, []byte{guard}) != len(past) {
				t.Fatalf("trial %d: step %d, %s, writes past its end", trial, i, s.names()[0])
			}
		}
	}
}

func TestVectorIntegersAgreeWithTwins(t *testing.T) {
	needVectors(t)
	defer func(had bool) { *extension = had }(*extension)
	var x, y []int64
	values := []int64{math.MinInt64, -1 << 32, -0x123456789abcdef, -64, -7, -1, 0, 1, 5, 63, 64, 1 << 31, 1 << 32, 1<<62 + 1<<38 + 1, 0x7edcba9876543210, math.MaxInt64}
	for i := range 256 {
		x, y = append(x, values[i/16]), append(y, values[i%16])
	}
	for _, *extension = range []bool{*extension, false} {
		for family, m := range vectorInts {
			if family != Where && !slices.Equal(callMap[int64](m.Map, 256, Pointer(x), Pointer(y)), callMap[int64](twins.maps[family][dtype.Int64], 256, Pointer(x), Pointer(y))) {
				t.Errorf("%s differs from its twin", m.name)
			}
		}
	}
	for _, limit := range []int64{1 << 50, 1<<50 + 1, 1 << 62} {
		a, b := slices.Clone(x), slices.Clone(y)
		for i := range a {
			a[i], b[i] = min(max(a[i], -limit), limit), min(max(b[i], -limit), limit-1)
		}
		for i, got := range callMap[int64](Div[dtype.Int64], 256, Pointer(a), Pointer(b)) {
			if got != FloorDiv(a[i], b[i]) {
				t.Errorf("%d over %d is %d", a[i], b[i], got)
			}
		}
	}
	for i, got := range callMap[float32](Cast(dtype.Float32, dtype.Int64), 256, Pointer(y)) {
		if got != float32(y[i]) {
			t.Errorf("%d becomes %v", y[i], got)
		}
	}
}

func TestVectorInt32sGiveInt64sCutShort(t *testing.T) {
	needVectors(t)
	defer func(had bool) { *extension = had }(*extension)
	var x, y []int32
	values := []int32{math.MinInt32, -0x1234567, -256, -32, -7, -1, 0, 1, 5, 31, 32, 63, 64, 257, 0x7edcba98, math.MaxInt32}
	for i := range 256 {
		x, y = append(x, values[i/16]), append(y, values[i%16])
	}
	wide := func(x []int32) unsafe.Pointer {
		return Pointer(callMap[int64](Cast(dtype.Int64, dtype.Int32), 256, Pointer(x)))
	}
	for _, *extension = range []bool{*extension, false} {
		for family, m := range vectorInt32s {
			twin := twins.maps[family]
			want := callMap[int32](Cast(dtype.Int32, dtype.Int64), 256, Pointer(callMap[int64](twin[dtype.Int64], 256, wide(x), wide(y))))
			for _, kernel := range []Map{m.Map, twin[dtype.Int32]} {
				if !slices.Equal(callMap[int32](kernel, 256, Pointer(x), Pointer(y)), want) {
					t.Errorf("%s or its twin differs from Int64", m.name)
				}
			}
		}
	}
}

func TestFloatsBecomeIntegersAsInTheTwin(t *testing.T) {
	needVectors(t)
	portable := portableCasts()
	for _, odd := range []float32{0.99, 0x1p31 - 128, 0x1p31, -0x1p31, 0x1p40, float32(math.NaN()), float32(math.Inf(-1))} {
		x := make([]float32, 70)
		for i := range x {
			x[i] = float32(i*i*i-20000) / 8
		}
		x[37] = odd
		for _, to := range []dtype.Type{dtype.Int32, dtype.Int64} {
			if !slices.Equal(callMap[int64](Cast(to, dtype.Float32), 70, Pointer(x)), callMap[int64](portable[to][dtype.Float32], 70, Pointer(x))) {
				t.Errorf("with %v, the cast to %v differs from its twin", odd, to)
			}
		}
	}
}

func TestWithinFindsEachOutlier(t *testing.T) {
	for n := 1; n < 70; n += 3 {
		for at := range n {
			for _, v := range []int64{math.MinInt64, -4, -3, 9, 10, math.MaxInt64} {
				x := slices.Concat([]int64{-9}, make([]int64, n), []int64{-9})[1 : n+1]
				if x[at] = v; Within(x, -3, 9) != (v >= -3 && v <= 9) {
					t.Fatalf("wrong for %d at %d of %d", v, at, n)
				}
			}
		}
	}
}

func TestVectorIntReducersAgreeWithPlainGo(t *testing.T) {
	needVectors(t)
	rng := rand.New(rand.NewPCG(11, 11))
	for name, v := range vectorIntReducers {
		for cols := 1; cols < 5000; cols += 1 + cols/40*30 {
			const rows = 9
			x, sign := make([]int64, rows*cols+2*Lanes), int64(1-cols/2%2*2) // of all, so that a zero in a spare lane would show
			for i := range x {
				x[i] = sign * rng.Int64()
			}
			got := slices.Repeat([]int64{v.reducer.Zero}, rows+cols)
			want := slices.Clone(got)
			v.reducer.Rows(got[:rows], Pointer(x[3:]), cols)
			v.reducer.ManyCols(got[rows:], Pointer(x[3:]), rows, 8*cols)
			for i, term := range x[3:][:rows*cols] {
				want[i/cols], want[rows+i%cols] = v.reducer.Merge(want[i/cols], term), v.reducer.Merge(want[rows+i%cols], term)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s of %d columns: got %v, want %v", name, cols, got, want)
			}
		}
	}
}

func TestWideReducersAgreeWithTwins(t *testing.T) {
	needVectors(t)
	rng := rand.New(rand.NewPCG(10, 10))
	for kind, vector := range wideReducers {
		size := plainFold(kind).size()
		for _, cols := range []int{1, 7, 8, 16, 37, 513, 1100} {
			for _, odd := range []float64{1, 0, math.NaN(), math.Inf(1), 1e-30, 1e-300, 1e300} {
				const rows = 43
				wide := slices.Repeat([]float64{math.NaN()}, rows*cols+2*Lanes) // as guards
				for i := range rows * cols {
					wide[3+i] = []float64{odd, 0.5 + rng.Float64(), 1 / odd}[min(rng.IntN(8), 1)+i%97/96]
				}
				x := Pointer(wide[3:])
				if size == 4 {
					x = unsafe.Add(Pointer(callMap[float32](Cast(dtype.Float32, dtype.Float64), len(wide), Pointer(wide))), 12)
				}
				var results [2][]Wide
				for k, r := range []*Reducer[Wide]{vector, &wideTwins[kind]} {
					results[k] = slices.Repeat([]Wide{r.Zero}, rows+cols)
					r.Rows(results[k][:rows], x, cols)
					r.ManyCols(results[k][rows:], x, rows, cols*size)
				}
				for i, got := range results[0] {
					want := results[1][i]
					g, w := math.Ldexp(got.mantissa(), got.exp-want.exp), want.mantissa()
					if g != w && (g == g || w == w) && !(math.Abs(g/w-1) < 1e-14) {
						t.Fatalf("fold %d of %d columns with %v: result %d is %v, want %v", kind, cols, odd, i, got, want)
					}
				}
			}
		}
	}
}
