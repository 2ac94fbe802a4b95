package kernel

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// guarded is a tensor between NaNs, which show in any result that read them.
type guarded[T float] struct{ all, data []T }

func newGuarded[T float](n int, element func() T) guarded[T] {
	const fence = 67
	all := slices.Repeat([]T{T(math.NaN())}, n+2*fence)
	for i := range n {
		all[fence+i] = element()
	}
	return guarded[T]{all, all[fence : fence+n]}
}

func (f guarded[T]) equal(o guarded[T]) bool {
	return slices.EqualFunc(f.all, o.all, func(a, b T) bool { return a == b || a != a && b != b })
}

func randomWindow(rng *rand.Rand) layout.Window {
	w := layout.Window{Size: 1 + rng.IntN(4), Stride: 1 + rng.IntN(3), Padding: rng.IntN(3), Dilation: 1 + rng.IntN(2)}
	reach := w.Dilation*(w.Size-1) + 1 - 2*w.Padding
	w.In = max(reach, 1) + rng.IntN(12)
	w.Out = (w.In-reach)/w.Stride + 1
	return w
}

func randomConv(rng *rand.Rand) layout.Conv {
	g := layout.Conv{Batch: 1 + rng.IntN(2), Groups: 1 + rng.IntN(2), In: 1 + rng.IntN(20), Out: 1 + rng.IntN(70), H: randomWindow(rng), W: randomWindow(rng)}
	switch rng.IntN(6) {
	case 0:
		g.In, g.Out = g.Out, g.In
	case 1, 2:
		g.Groups, g.In, g.Out = g.Out, 1, 1
	case 3:
		square := func(in, padding int) layout.Window {
			return layout.Window{In: in, Out: in + 2*padding - 2, Size: 3, Stride: 1, Padding: padding, Dilation: 1}
		}
		g = layout.Conv{Batch: 2, Groups: 1, In: 16 + 16*rng.IntN(2), Out: 32 + 16*rng.IntN(3), H: square(9+rng.IntN(2), rng.IntN(3)), W: square(7+rng.IntN(2), 1)}
	}
	return g
}

// randomDepthwise has a window that slides.
func randomDepthwise(rng *rand.Rand) layout.Conv {
	w := layout.Window{Size: 3 + 2*rng.IntN(3), Stride: 1 + rng.IntN(2), Padding: rng.IntN(4), Dilation: 1, In: 7 + rng.IntN(30)}
	w.Out = (w.In+2*w.Padding-w.Size)/w.Stride + 1
	return layout.Conv{Batch: 1 + rng.IntN(2), Groups: []int{2, 8, 16, 27, 48, 80}[rng.IntN(6)], In: 1, Out: 1, H: randomWindow(rng), W: w}
}

// counted notes how often each element is finished.
type counted []int

func (c counted) Finish(first, rows, cols, stride int, _ *Scratch) {
	for i := range rows * cols {
		c[first+i/cols*stride+i%cols]++
	}
}

// convolve sets each of out from the other two of x, w and y.
func convolve[T float](t *testing.T, typ dtype.Type, g layout.Conv, in, out [3]guarded[T]) {
	s := new(Scratch)
	for _, i := range []int{0, 2} {
		c, finished := NewConv(typ, g, i == 0), make(counted, len(out[i].data))
		packed := Pointer(Aligned(c.PackedBytes()))
		for part := range c.PackParts() {
			c.Pack(part, packed, Pointer(in[1].data), s)
		}
		for part := range c.Parts() {
			c.Do(part, &ConvOperands{Result: Pointer(out[i].data), Source: Pointer(in[2-i].data), Packed: packed, Finisher: finished}, s)
		}
		if slices.Min(finished) != 1 || slices.Max(finished) != 1 {
			t.Fatalf("%v: not each element of tensor %d is finished once", g, i)
		}
	}
	c := NewWeightGrad(typ, g)
	partials := Pointer(Aligned(c.PartialBytes() + 1))
	for part := range c.Parts() {
		c.Do(part, Pointer(out[1].data), partials, Pointer(in[0].data), Pointer(in[2].data), s)
	}
	for part := range c.SumParts() {
		c.Sum(part, Pointer(out[1].data), partials, s)
	}
}

func convTensors[T float](g layout.Conv, element func() T) (all [3]guarded[T]) {
	for i, n := range [...]int{g.Batch * g.H.In * g.W.In * g.In, g.Out * g.In * g.Taps(), g.Batch * g.H.Out * g.W.Out * g.Out} {
		all[i] = newGuarded(g.Groups*n, element)
	}
	return all
}

func plainConv[T float](g layout.Conv, in [3]guarded[T]) [3]guarded[T] {
	out := convTensors(g, func() T { return 0 })
	for pixel := range g.Batch * g.H.Out * g.W.Out {
		for tap := range g.Taps() {
			row, col := pixel/g.W.Out%g.H.Out*g.H.Stride+tap/g.W.Size*g.H.Dilation-g.H.Padding, pixel%g.W.Out*g.W.Stride+tap%g.W.Size*g.W.Dilation-g.W.Padding
			if row < 0 || row >= g.H.In || col < 0 || col >= g.W.In {
				continue
			}
			for o := range g.Groups * g.Out {
				first, y := (((pixel/g.W.Out/g.H.Out*g.H.In+row)*g.W.In+col)*g.Groups+o/g.Out)*g.In, pixel*g.Groups*g.Out+o
				for c := range g.In {
					x, w := first+c, (o*g.In+c)*g.Taps()+tap
					out[0].data[x] += in[1].data[w] * in[2].data[y]
					out[1].data[w] += in[0].data[x] * in[2].data[y]
					out[2].data[y] += in[0].data[x] * in[1].data[w]
				}
			}
		}
	}
	return out
}

func TestConvolutionsAreExactOnWholeNumbersAndStayInBounds(t *testing.T) {
	testConvolutions[float32](t, dtype.Float32)
	testConvolutions[float64](t, dtype.Float64)
}

func testConvolutions[T float](t *testing.T, typ dtype.Type) {
	usual, wide := convTiles[typ], wideConvTiles
	defer func() { convTiles[typ], wideConvTiles = usual, wide }()
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range 100 {
		g := []func(*rand.Rand) layout.Conv{randomConv, randomDepthwise}[i/60](rng)
		in := convTensors(g, func() T { return T(rng.IntN(7) - 3) })
		want := plainConv(g, in)
		for name, sets := range map[string][2]*tileSet{"twin": {portableConvTiles[T]()}, "narrow": {usual}, "wide": {usual, wide}} {
			convTiles[typ], wideConvTiles = sets[0], sets[1]
			got := convTensors(g, func() T { return 7 })
			convolve(t, typ, g, in, got)
			for i := range got {
				if !got[i].equal(want[i]) {
					t.Fatalf("%v with the %s tiles: tensor %d is wrong", g, name, i)
				}
			}
		}
	}
}

func TestConvolutionsDoNotDependOnThreads(t *testing.T) {
	defer SetThreads(1)()
	rng := rand.New(rand.NewPCG(3, 4))
	for i := range 40 {
		g := []func(*rand.Rand) layout.Conv{randomConv, randomDepthwise}[i/30](rng)
		g.Batch *= 9
		in := convTensors(g, rng.Float32)
		var results [2][3]guarded[float32]
		for i, threads := range []int{1, 7} {
			SetThreads(threads)
			results[i] = convTensors(g, rng.Float32)
			convolve(t, dtype.Float32, g, in, results[i])
		}
		if !slices.EqualFunc(results[0][:], results[1][:], guarded[float32].equal) {
			t.Fatalf("%v differs", g)
		}
	}
}

func TestATileAffineHasTheBitsOfAnAffine(t *testing.T) {
	usual, wide := convTiles[dtype.Float32], wideConvTiles
	defer func() { convTiles[dtype.Float32], wideConvTiles = usual, wide }()
	rng, s, inf := rand.New(rand.NewPCG(7, 8)), new(Scratch), float32(math.Inf(1))
	pick := func(of ...float32) float32 { return of[rng.IntN(len(of))] }
	for i := range 90 {
		sets := [][2]*tileSet{{portableConvTiles[float32]()}, {usual}, {usual, wide}}[i%3]
		convTiles[dtype.Float32], wideConvTiles = sets[0], sets[1]
		g := []func(*rand.Rand) layout.Conv{randomConv, randomDepthwise}[i%2](rng)
		if g.In*g.Out == 1 {
			g.Groups = layout.RoundUp(g.Groups, 16)
		} else if g.Out = layout.RoundUp(g.Out, 16); i%10 == 0 {
			g.Batch, g.Groups, g.In, g.Out = 1, 1, 601, 32 // whose sums come in pieces
		}
		c, channels := NewConv(dtype.Float32, g, false), g.Groups*g.Out
		if !c.TakesAffine(channels) {
			continue
		}
		in := convTensors(g, func() float32 { return pick(0, 0, 0, 0, rng.Float32()-0.5) })
		a := TileAffine{Factor: pick(1, 0.5, -0.7), Low: pick(0, 0, -inf, -0.1), High: pick(inf, 0.2)}
		for _, row := range []*unsafe.Pointer{&a.Mean, &a.Scale, &a.Bias} {
			if rng.IntN(4) > 0 {
				*row = Pointer(newGuarded(channels, func() float32 { return pick(0, 1/-inf, 1/-inf, -1, rng.Float32(), inf) }).data)
			}
		}
		packed := Pointer(Aligned(c.PackedBytes()))
		for part := range c.PackParts() {
			c.Pack(part, packed, Pointer(in[1].data), s)
		}
		got, want := in[2].data, slices.Clone(in[2].data)
		for part := range c.Parts() {
			c.Do(part, &ConvOperands{Result: Pointer(got), Source: Pointer(in[0].data), Packed: packed, Affine: a}, s)
			c.Do(part, &ConvOperands{Result: Pointer(want), Source: Pointer(in[0].data), Packed: packed}, s)
		}
		Affine{
			Dst: addressOf(want), Src: addressOf(want), Mean: uintptr(a.Mean), Scale: uintptr(a.Scale), Bias: uintptr(a.Bias),
			Factor: a.Factor, Low: a.Low, High: a.High, Rows: len(want) / channels, Cols: channels, Stride: channels,
		}.Run(s)
		runtime.KeepAlive(a)
		if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b }) {
			t.Fatalf("%v with %+v differs", g, a)
		}
	}
}

func TestPoolsAgreeWithTwinsAndStayInBounds(t *testing.T) {
	vector := vectorPools
	defer func() { vectorPools = vector }()
	rng := rand.New(rand.NewPCG(5, 6))
	for i := range 400 {
		kind, channels := Pooling(i%5), max(rng.IntN(60)-15, 1)
		g := layout.Pool{Planes: channels * (1 + rng.IntN(max(20/channels, 2))), H: randomWindow(rng), W: randomWindow(rng)}
		if kind >= PoolAverage {
			g.H, g.W = layout.Window{In: g.H.In, Out: g.H.Out, Dilation: 1}, layout.Window{In: 9, Out: 5, Size: 3, Stride: 2, Padding: 1, Dilation: 1}
		}
		in, out := g.Planes*g.H.In*g.W.In, g.Planes*g.H.Out*g.W.Out
		sizes := [...][3]int{PoolMax: {out, in}, PoolGather: {out, in, in}, PoolScatter: {in, in, out}, PoolAverage: {out, in}, PoolSpread: {in, out}}[kind]
		a := newGuarded(sizes[1], func() float32 { return []float32{-1, 0, 1, 1, 2, float32(math.NaN())}[rng.IntN(5+rng.IntN(2))] })
		b := newGuarded(sizes[2], rng.Float32)
		var results [2]guarded[float32]
		for k := range results {
			if vectorPools = vector; k > 0 {
				clear(vectorPools[:])
			}
			p := NewPool[float32](kind, g, channels)
			results[k] = newGuarded(sizes[0], rng.Float32)
			for part := range p.Parts() {
				p.Do(part, results[k].data, a.data, b.data, new(Scratch))
			}
		}
		if !results[0].equal(results[1]) {
			t.Fatalf("kind %d of %v with %d channels differs", kind, g, channels)
		}
	}
}
