package cpu_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/cpu"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/testing/conformance"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type (
	node  = *graph.Node
	build = func(*graph.Graph, []node) []node
)

// retargeted is the CPU with another choice of where to use the routine.
type retargeted struct {
	cpu.Backend
	attention ir.AttentionTarget
}

func (r retargeted) Target() ir.Target {
	t := r.Backend.Target()
	t.Attention = r.attention
	return t
}

type device struct{ backend.Handle }

func (*device) String() string     { return "cpu" }
func (*device) Synchronize() error { return nil }

var (
	fused    = &device{backend.NewHandle(retargeted{attention: ir.AttentionTarget{MaxWidth: math.MaxInt}}, nil)}
	composed = &device{backend.NewHandle(retargeted{}, nil)}
)

func must[T any](v T, err error) T { return tensortest.Must(v, err) }

func filled(dt storage.DataType, value func(i int) float64, shape ...int) *storage.Tensor {
	values := make([]float64, must(storage.New(dt, shape...)).Len())
	for i := range values {
		values[i] = value(i)
	}
	return tensortest.Of(dt, shape, values...)
}

func normal(dt storage.DataType, seed uint64, shape ...int) *storage.Tensor {
	rng := rand.New(rand.NewPCG(seed, 0))
	return filled(dt, func(int) float64 { return rng.NormFloat64() }, shape...)
}

func call(dev graph.Device, b build, in ...*storage.Tensor) []*storage.Tensor {
	return must(graph.NewFunc(dev, b, graph.Training()).Call(in...))
}

// withGradients takes q, k, v and the output's gradient, and gives the three gradients and the output.
func withGradients(opts func(extra []node) []ops.AttentionOption) build {
	return func(_ *graph.Graph, in []node) []node {
		y := ops.Attention(in[0], in[1], in[2], opts(in[4:])...)
		return append(graph.VJP(y, in[3], in[:3]...), y)
	}
}

func options(opts ...ops.AttentionOption) func([]node) []ops.AttentionOption {
	return func([]node) []ops.AttentionOption { return opts }
}

var tolerances = map[storage.DataType]float64{storage.Float32: 1e-5, storage.Float64: 1e-13}

func inEachType(t *testing.T, test func(t *testing.T, dt storage.DataType)) {
	for dt := range tolerances {
		t.Run(dt.String(), func(t *testing.T) { test(t, dt) })
	}
}

func expectNear(t *testing.T, got, want []*storage.Tensor) {
	t.Helper()
	for i := range want {
		got, tolerance, want := tensortest.Values(got[i]), tolerances[want[i].DataType()], tensortest.Values(want[i])
		bound := tolerance * max(slices.Max(want), -slices.Min(want), 0.1)
		for j := range want {
			if !(math.Abs(got[j]-want[j]) <= bound) {
				t.Fatalf("element %d of result %d is %v, want %v", j, i, got[j], want[j])
			}
		}
	}
}

// expectAsComposed also requires the same bits from other numbers of threads.
func expectAsComposed(t *testing.T, b build, in ...*storage.Tensor) {
	t.Helper()
	if listing := must(graph.NewFunc(fused, b).Plan(in...)); !strings.Contains(listing, "attention") {
		t.Fatalf("the plan has no fused attention:\n%s", listing)
	}
	got := call(fused, b, in...)
	expectNear(t, got, call(composed, b, in...))
	for _, threads := range []int{1, 5} {
		restore := kernel.SetThreads(threads)
		again := call(fused, b, in...)
		restore()
		for i := range got {
			tensortest.Equal(t, fmt.Sprintf("result %d on %d threads", i, threads), again[i], got[i])
		}
	}
}

func TestAttentionConforms(t *testing.T) {
	conformance.RunSome(t, fused, "attention")
	conformance.RunSome(t, fused, "layer")
}

func TestAttention(t *testing.T) {
	inEachType(t, func(t *testing.T, dt storage.DataType) {
		for _, c := range []struct {
			heads, queries, keys, width, valueWidth int
			causal                                  bool
			scale, dropout                          float64
			masks                                   [][]int
		}{
			{3, 256, 256, 64, 64, true, 0.125, 0, nil}, {3, 128, 192, 32, 32, false, 0.25, 0, nil}, {3, 1, 77, 16, 16, false, -0.5, 0, nil},
			{3, 131, 67, 48, 48, true, 0.125, 0, nil}, {3, 67, 200, 128, 128, true, 0.125, 0, nil}, {3, 100, 33, 80, 80, false, 0.125, 0, nil},
			{3, 3, 1, 64, 64, true, 0.125, 0, nil}, {3, 70, 70, 16, 16, true, 0, 0, nil}, {3, 90, 75, 70, 5, false, 0.125, 0, nil},
			{1, 50, 300, 300, 270, false, 0.0625, 0, nil}, {2, 20, 30, 1, 1, false, 1, 0, nil},
			// Waves, copies of the queries' gradients and of the keys', and keys in shares.
			{3, 700, 700, 8, 8, true, 0.5, 0, nil}, {1, 2, 2500, 40, 33, false, 0.25, 0, nil}, {1, 1100, 3, 40, 33, false, 0.25, 0, nil},
			{1, 600, 300, 8, 8, true, 0.5, 0, nil}, {1, 60, 1300, 8, 8, true, 0.5, 0, nil}, {1, 289, 1027, 32, 32, false, 0.25, 0, nil},
			{3, 128, 128, 64, 64, false, 0.125, 0, [][]int{{2, 1, 1, 128}}}, {3, 70, 99, 32, 32, true, 0.25, 0, [][]int{{3, 70, 99}}},
			{3, 99, 70, 16, 16, false, 0.25, 0, [][]int{{99, 1}}}, {3, 65, 66, 16, 16, false, 0.25, 0, [][]int{{66}, {2, 3, 65, 1}}},
			{1, 9, 1500, 8, 8, false, 0.25, 0, [][]int{{1500}, {2, 1, 9, 1}}},
			{3, 128, 192, 64, 64, false, 0.125, 0.4, nil}, {3, 131, 67, 32, 32, true, 0.25, 0.1, nil}, {1, 70, 1031, 8, 8, false, 0.25, 0.5, [][]int{{1031}}},
		} {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				in := []*storage.Tensor{
					normal(dt, 1, 2, c.heads, c.queries, c.width), normal(dt, 2, 2, 1, c.keys, c.width),
					normal(dt, 3, 2, c.heads, c.keys, c.valueWidth), normal(dt, 4, 2, c.heads, c.queries, c.valueWidth),
				}
				for _, shape := range c.masks {
					in = append(in, normal(dt, 5, shape...))
				}
				expectAsComposed(t, withGradients(func(masks []node) []ops.AttentionOption {
					opts := []ops.AttentionOption{ops.Scale(c.scale), ops.DropWeights(c.dropout, graph.NewRNG(1))}
					if c.causal {
						opts = append(opts, ops.Causal())
					}
					for _, mask := range masks {
						opts = append(opts, ops.Mask(ops.Less(mask, 0.5)))
					}
					return opts
				}), in...)
			})
		}
	})
}

func TestAttentionTakesAFloatMask(t *testing.T) {
	inEachType(t, func(t *testing.T, dt storage.DataType) {
		for _, keys := range []int{131, 1100} {
			const queries = 30
			// Queries that see nothing, everything through the lowest float, and only the last keys.
			bias := filled(dt, func(i int) float64 {
				hidden := math.Inf(-1)
				return []float64{math.Sin(float64(i)), hidden, -math.MaxFloat32, []float64{0, hidden}[i%2], []float64{hidden, -1000}[i%keys/(keys-9)]}[i/keys%5]
			}, 3, queries, keys)
			expectAsComposed(t, func(_ *graph.Graph, in []node) []node {
				y := ops.Attention(in[0], in[1], in[2], ops.Mask(in[3]), ops.Mask(ops.Less(in[4], 1)))
				return append(graph.VJP(y, in[0], in[:4]...), y)
			}, normal(dt, 1, 2, 3, queries, 32), normal(dt, 2, 2, 3, keys, 32), normal(dt, 3, 2, 3, keys, 32), bias, normal(dt, 4, 2, 1, 1, keys))
		}
	})
}

func TestAttentionOfExtremeNumbers(t *testing.T) {
	times := func(factor float64, x *storage.Tensor) *storage.Tensor {
		values := tensortest.Values(x)
		return filled(x.DataType(), func(i int) float64 { return factor * values[i] }, x.Shape()...)
	}
	inEachType(t, func(t *testing.T, dt storage.DataType) {
		for _, queries := range []int{2, 49} {
			q, k, v := normal(dt, 1, queries, 40), normal(dt, 2, 1026, 40), normal(dt, 3, 1026, 40)
			// One key has all the weight, so that the scores have no gradient.
			expectAsComposed(t, withGradients(options()), times(1e5, q), times(1e5, k), v, q)

			huge := map[storage.DataType]float64{storage.Float32: 1e38, storage.Float64: 1e308}[dt]
			expectAsComposed(t, func(_ *graph.Graph, in []node) []node { return []node{ops.Attention(in[0], in[1], in[2])} },
				q, k, filled(dt, func(int) float64 { return huge }, 1026, 3))
		}
	})
}

func TestAttentionIgnoresHiddenKeys(t *testing.T) {
	const queries, keys = 60, 1100
	inEachType(t, func(t *testing.T, dt storage.DataType) {
		scattered := func(key int) bool { return key%7 == 3 || key > 200 && key < 600 || key > 1000 }
		for name, c := range map[string]struct {
			hidden func(key int) bool
			option func(mask node) ops.AttentionOption
		}{
			"causal": {func(key int) bool { return key >= queries }, func(node) ops.AttentionOption { return ops.Causal() }},
			"mask":   {scattered, func(mask node) ops.AttentionOption { return ops.Mask(ops.Equal(mask, 0)) }},
			"bias":   {scattered, ops.Mask},
			"all":    {func(int) bool { return true }, ops.Mask},
		} {
			t.Run(name, func(t *testing.T) {
				where := func(hidden float64, x *storage.Tensor) *storage.Tensor {
					values := tensortest.Values(x)
					for i := range values {
						if c.hidden(i / (len(values) / keys)) {
							values[i] = hidden
						}
					}
					return tensortest.Of(dt, x.Shape(), values...)
				}
				b := withGradients(func(mask []node) []ops.AttentionOption { return []ops.AttentionOption{c.option(mask[0])} })
				q, k, v, mask := normal(dt, 1, queries, 8), normal(dt, 2, keys, 8), normal(dt, 3, keys, 8), where(math.Inf(-1), must(storage.New(dt, keys)))
				expectNear(t, call(fused, b, q, where(math.NaN(), k), where(math.NaN(), v), q, mask), call(composed, b, q, k, v, q, mask))
			})
		}
	})
}

func TestAttentionPropagatesNaN(t *testing.T) {
	inEachType(t, func(t *testing.T, dt storage.DataType) {
		for _, length := range []int{4, 1030} {
			x := filled(dt, func(i int) float64 { return []float64{1, math.NaN()}[i/(length*16-1)] }, length, 16)
			y := call(fused, func(g *graph.Graph, in []node) []node {
				return []node{ops.Attention(in[0], in[0], ops.Ones(g, dt, length, 1), ops.Causal())}
			}, x)[0]
			for i, v := range tensortest.Values(y) {
				if last := i == length-1; math.IsNaN(v) != last || math.Abs(v-1) > tolerances[dt] {
					t.Fatalf("query %d of %d gives %v", i, length, v)
				}
			}
		}
	})
}

func causalInputs(heads, length, width int) []*storage.Tensor {
	var in []*storage.Tensor
	for seed := range uint64(4) {
		in = append(in, normal(storage.Float32, seed, 1, heads, length, width))
	}
	return in
}

func causalOutput(_ *graph.Graph, in []node) []node {
	return []node{ops.Attention(in[0], in[1], in[2], ops.Causal())}
}

var causalBuilds = map[string]build{"forward": causalOutput, "gradients": withGradients(options(ops.Causal()))}

// A first call allocates the arena, the memory that parts share, and the calling thread's scratch.
func TestAttentionTakesLinearMemory(t *testing.T) {
	defer kernel.SetThreads(1)()
	const heads, width = 2, 8
	for name, b := range causalBuilds {
		for _, length := range []int{2048, 4096, 8192} {
			in := causalInputs(heads, length, width)
			bytes := tensortest.Allocated(func() { call(graph.CPU(), b, in...) })
			if operand := 4 * heads * length * width; bytes > uint64(16*operand+2<<20) {
				t.Errorf("%s at length %d took %d bytes, where an operand has %d", name, length, bytes, operand)
			}
		}
	}
}

func TestWhereAttentionIsFused(t *testing.T) {
	for _, c := range []struct {
		batch, queries, keys, width int
		causal, want                bool
	}{
		{1, 128, 128, 64, true, true}, {1, 127, 127, 64, true, false}, {1, 128, 128, 128, true, false},
		{1, 512, 512, 64, false, true}, {1, 200, 200, 64, false, false}, {256, 200, 200, 64, false, true},
		{1, 4096, 4096, 512, false, true}, {64, 1, 1 << 18, 64, false, false},
	} {
		f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
			q, k := ops.Broadcast(in[0], c.batch, c.queries, c.width), ops.Broadcast(in[0], c.keys, c.width)
			return []node{ops.Attention(q, k, k, map[bool]ops.AttentionOption{true: ops.Causal()}[c.causal])}
		})
		if got := strings.Contains(must(f.Plan(normal(storage.Float32, 1, c.width))), "attention"); got != c.want {
			t.Errorf("%+v: fused is %v", c, got)
		}
	}
}

func TestWarmAttentionAllocatesNothing(t *testing.T) {
	dt := storage.Float32
	f := graph.NewFunc(fused, withGradients(func(masks []node) []ops.AttentionOption {
		return []ops.AttentionOption{ops.Mask(masks[0]), ops.Mask(ops.Less(masks[0], 1)), ops.DropWeights(0.1, graph.NewRNG(1))}
	}), graph.Training())
	in := []*storage.Tensor{normal(dt, 1, 20, 8), normal(dt, 2, 1100, 8), normal(dt, 3, 1100, 8), normal(dt, 4, 20, 8), normal(dt, 5, 1100)}
	out := must(f.Call(in...))
	if n := testing.AllocsPerRun(10, func() { must(0, f.CallInto(out, in...)) }); n != 0 {
		t.Errorf("%v allocations per call", n)
	}
}

// BenchmarkAttention times causal attention over 9 heads of width 64.
func BenchmarkAttention(b *testing.B) {
	for _, length := range []int{512, 4096} {
		for _, name := range []string{"forward", "gradients"} {
			b.Run(fmt.Sprintf("length=%d/%s", length, name), func(b *testing.B) {
				f, in := graph.NewFunc(graph.CPU(), causalBuilds[name]), causalInputs(9, length, 64)
				out := must(f.Call(in...))
				for b.Loop() {
					must(0, f.CallInto(out, in...))
				}
			})
		}
	}
}
