package cuda

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/testing/conformance"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// openForAttention returns a device that fuses attention of any size.
func openForAttention(t testing.TB) *Device {
	dev := inBothForms(t, openOwn(t))
	dev.gpu.Attention.MinBytes, dev.gpu.Attention.MinRatio, dev.gpu.Attention.RecomputedBytes = 0, 0, 0
	return dev
}

// precision is a way to reach one of the kernels.
type precision struct {
	dt        storage.DataType
	tolerance float64
	opts      []graph.Option
}

var precisions = map[string]precision{
	"mixed":   {storage.Float32, 0x1p-6, []graph.Option{graph.MixedPrecision()}},
	"float32": {storage.Float32, 1e-5, nil},
	"float64": {storage.Float64, 1e-13, nil},
}

func inEachPrecision(t *testing.T, test func(t *testing.T, dev *Device, p precision)) {
	dev := openForAttention(t)
	for name, p := range precisions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, dev, p)
		})
	}
}

// rounded returns normal numbers that BFloat16 holds exactly.
func (p precision) rounded(seed uint64, shape ...int) *storage.Tensor {
	numbers := values(filled(storage.BFloat16, normal(seed, 1), shape...))
	return filled(p.dt, func(i int) float64 { return numbers[i] }, shape...)
}

// composing is a device without the routine for attention.
type composing struct{ backend.Backend }

func (c composing) Target() ir.Target {
	t := c.Backend.Target()
	t.Attention = ir.AttentionTarget{}
	return t
}

var composingCPU = &Device{handle: backend.NewHandle(composing{backend.Of(graph.CPU())}, nil)}

func TestTheReferenceForAttentionIsComposed(t *testing.T) {
	x := must(storage.New(storage.Float32, 1, 1024, 16))
	listing := must(graph.NewFunc(composingCPU, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Attention(in[0], in[0], in[0], ops.Causal())}
	}).Plan(x))
	if strings.Contains(listing, "attention") {
		t.Errorf("it has the routine:\n%s", listing)
	}
}

// expectFused compares the GPU with the composed form on the CPU, which has no mixed precision.
func (p precision) expectFused(t *testing.T, dev *Device, build func(*graph.Graph, []*graph.Node) []*graph.Node, in ...*storage.Tensor) {
	newFunc := func() *graph.Func { return graph.NewFunc(dev, build, append(slices.Clip(p.opts), graph.Training())...) }
	if listing := must(newFunc().Plan(in...)); !strings.Contains(listing, "attention") {
		t.Fatalf("the plan has no fused attention:\n%s", listing)
	}
	got, again := must(newFunc().Call(in...)), must(newFunc().Call(in...))
	for i, result := range must(graph.NewFunc(composingCPU, build, graph.Training()).Call(in...)) {
		want := values(result)
		bound := p.tolerance * max(slices.Max(want), -slices.Min(want), 0.1)
		expectNear(t, fmt.Sprint("result ", i), values(got[i]), want, func(int) float64 { return bound })
		expectEqual(t, fmt.Sprint("result ", i, " of another call"), values(again[i]), values(got[i]))
	}
}

func TestFusedAttention(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		for _, c := range []struct {
			queries, keys, width, valueWidth int
			causal                           bool
			scale                            float64
			masks                            [][]int
		}{
			{256, 256, 64, 64, true, 0.125, nil}, {128, 192, 32, 32, false, 0.25, nil}, {1, 77, 16, 16, false, -0.5, nil},
			{131, 67, 48, 48, true, 0.125, nil}, {67, 200, 128, 128, true, 0.125, nil}, {100, 33, 80, 80, false, 0.125, nil},
			{3, 1, 64, 64, true, 0.125, nil}, {70, 70, 16, 16, true, 0, nil}, {90, 75, 70, 5, false, 0.125, nil},
			{128, 128, 64, 64, false, 0.125, [][]int{{2, 1, 1, 128}}}, {70, 99, 32, 32, true, 0.25, [][]int{{3, 70, 99}}},
			{99, 70, 16, 16, false, 0.25, [][]int{{99, 1}}}, {65, 66, 16, 16, false, 0.25, [][]int{{66}, {2, 3, 65, 1}}},
			{1500, 150, 64, 64, true, 0.125, [][]int{{2, 1, 1, 150}}}, // enough queries for whole tiles
		} {
			t.Run(fmt.Sprint(c), func(t *testing.T) {
				t.Parallel()
				in := []*storage.Tensor{
					p.rounded(1, 2, 3, c.queries, c.width), p.rounded(2, 2, 1, c.keys, c.width),
					p.rounded(3, 2, 3, c.keys, c.valueWidth), p.rounded(4, 2, 3, c.queries, c.valueWidth),
				}
				for _, shape := range c.masks {
					in = append(in, p.rounded(5, shape...))
				}
				p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
					opts := []ops.AttentionOption{ops.Scale(c.scale)}
					if c.causal {
						opts = append(opts, ops.Causal())
					}
					for _, mask := range in[4:] {
						opts = append(opts, ops.Mask(ops.Less(mask, 0.5)))
					}
					y := ops.Attention(in[0], in[1], in[2], opts...)
					return append(graph.VJP(y, in[3], in[:3]...), y)
				}, in...)
			})
		}
	})
}

// There are more blocks of queries and of keys than a card has multiprocessors. The second sequence ends in padding.
func TestHalfAttentionOfManyBlocks(t *testing.T) {
	const batch, heads, length = 2, 48, 140
	dev, p := openForAttention(t), precisions["mixed"]
	isToken := filled(p.dt, func(i int) float64 { return float64(1 - i/(length+70)) }, batch, 1, 1, length)
	for _, width := range []int{64, 128, 176, 256} {
		t.Run(fmt.Sprint(width), func(t *testing.T) {
			if t.Parallel(); width > dev.gpu.Attention.MaxHalfWidth {
				t.Skip("the card has no kernel for it")
			}
			p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				y := ops.Attention(in[0], in[1], in[2], ops.Causal(), ops.Mask(ops.Greater(in[4], 0)))
				return append(graph.VJP(y, in[3], in[:3]...), y)
			}, p.rounded(1, batch, heads, length, width), p.rounded(2, batch, heads, length, width),
				p.rounded(3, batch, heads, length, width), p.rounded(4, batch, heads, length, width), isToken)
		})
	}
}

func TestFusedAttentionOfHugeScores(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Attention(in[0], in[0], in[1], ops.Scale(1e12))}
		}, p.rounded(1, 200, 64), p.rounded(2, 200, 64))
	})
}

func TestFusedAttentionDropsWhatTheCPUDoes(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		for _, c := range [][3]int{{128, 192, 64}, {131, 67, 32}, {70, 102, 128}, {1500, 70, 32}} {
			queries, keys, width := c[0], c[1], c[2]
			p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				y := ops.Attention(in[0], in[1], in[2], ops.DropWeights(0.4, graph.NewRNG(1)))
				causal := ops.Attention(in[0], in[1], in[2], ops.DropWeights(0.1, graph.NewRNG(2)), ops.Causal())
				return slices.Concat(graph.VJP(y, in[3], in[:3]...), graph.VJP(causal, in[3], in[:3]...), []*graph.Node{y, causal})
			}, p.rounded(1, 3, queries, width), p.rounded(2, 3, keys, width), p.rounded(3, 2, 3, keys, width), p.rounded(4, 2, 3, queries, width))
		}
	})
}

func TestFusedAttentionTakesAFloatMask(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		const queries, keys = 70, 131
		noise := normal(5, 1)
		// Queries that see nothing, and those that see everything through the lowest float.
		bias := filled(p.dt, func(i int) float64 {
			return []float64{noise(i), math.Inf(-1), -math.MaxFloat32, []float64{0, math.Inf(-1)}[i%2]}[i/keys%4]
		}, 3, queries, keys)
		for _, batch := range []int{2, 24} { // the second has enough blocks for whole tiles
			p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				y := ops.Attention(in[0], in[1], in[2], ops.Mask(in[3]), ops.Mask(ops.Less(in[4], 1)))
				return append(graph.VJP(y, in[0], in[:4]...), y)
			}, p.rounded(1, batch, 3, queries, 32), p.rounded(2, batch, 3, keys, 32), p.rounded(3, batch, 3, keys, 32), bias, p.rounded(4, batch, 1, 1, keys))
		}
	})
}

// splitHeads is self-attention with its gradient, for rows that hold the queries, keys and values of three heads.
func splitHeads(_ *graph.Graph, in []*graph.Node) []*graph.Node {
	x, swap := in[0], func(x *graph.Node) *graph.Node { return ops.SwapAxes(x, 1, 2) }
	qkv := ops.Split(ops.Reshape(x, 2, x.Shape()[1], 9, -1), 2, 3, 3, 3)
	y := ops.Attention(swap(qkv[0]), swap(ops.Slice(qkv[1], 1, 0, 67)), swap(ops.Slice(qkv[2], 1, 0, 67)), ops.Causal(), ops.Mask(ops.Less(in[2], 1)))
	y = ops.Flatten(swap(y), 2)
	return append(graph.VJP(y, in[1], x), y)
}

func TestFusedAttentionOfSplitHeads(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		p.expectFused(t, dev, splitHeads, p.rounded(1, 2, 131, 9*32), p.rounded(2, 2, 131, 3*32), p.rounded(3, 2, 3, 1, 67))
	})
}

func TestFusedAttentionOfRotatedHeads(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		lengths := filled(storage.Int64, func(i int) float64 { return float64(131 - 50*i) }, 2)
		for _, width := range []int{32, 64} {
			p.expectFused(t, dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
				split := func(x *graph.Node) *graph.Node { return ops.SwapAxes(ops.Reshape(x, 2, 131, -1, width), 1, 2) }
				rotate := func(x *graph.Node) *graph.Node {
					return ops.Rotary(split(x), ops.Arange(g, storage.Int64, 131), ops.RotaryFrequencies(g, width, 100))
				}
				var out []*graph.Node
				for _, hiding := range []ops.AttentionOption{ops.Causal(), ops.KeyLengths(in[4])} {
					y := ops.Flatten(ops.SwapAxes(ops.Attention(rotate(in[0]), rotate(in[1]), split(in[2]), ops.GroupedHeads(), hiding), 1, 2), 2)
					out = append(append(out, y), graph.VJP(y, in[3], in[:3]...)...)
				}
				return out
			}, p.rounded(1, 2, 131, 6*width), p.rounded(2, 2, 131, 2*width), p.rounded(3, 2, 131, 2*width), p.rounded(4, 2, 131, 6*width), lengths)
		}
	})
}

func TestFusedAttentionConforms(t *testing.T) {
	conformance.RunSome(t, openForAttention(t), "attention")
}

func TestSecondDerivativesOfFusedAttention(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		p.tolerance *= 4
		p.expectFused(t, dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			y := ops.Attention(in[0], in[0], in[1], ops.Causal(), ops.Mask(ops.Less(in[2], 1)))
			grads := graph.Grad(ops.Sum(ops.Mul(y, y)), in[:2]...)
			return graph.Grad(ops.Sum(ops.Mul(grads[0], grads[1])), in[:2]...)
		}, p.rounded(1, 2, 20, 16), p.rounded(2, 2, 20, 16), p.rounded(3, 20))
	})
}

func TestFusedAttentionPropagatesNaN(t *testing.T) {
	inEachPrecision(t, func(t *testing.T, dev *Device, p precision) {
		x := filled(p.dt, func(i int) float64 { return []float64{1, math.NaN()}[min(i/(3*16+15), 1)] }, 4, 16)
		f := graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Attention(in[0], in[0], ops.Ones(g, p.dt, 4, 16), ops.Causal())}
		}, p.opts...)
		expectEqual(t, "the output", values(must(f.Call(x))[0]), append(slices.Repeat([]float64{1}, 3*16), slices.Repeat([]float64{math.NaN()}, 16)...))
	})
}

func attentionGradients(dev *Device, p precision, kind string) *graph.Func {
	return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		options := map[string]ops.AttentionOption{
			"causal": ops.Causal(), "dropout": ops.DropWeights(0.1, graph.NewRNG(1)), "bias": ops.Mask(ops.Unsqueeze(ops.StopGradient(ops.Mean(in[1], -1)), -2)),
		}
		return graph.VJP(ops.Attention(in[0], in[1], in[2], options[kind]), in[0], in...)
	}, append(slices.Clip(p.opts), graph.Training())...)
}

func TestLongAttentionStoresNoWeights(t *testing.T) {
	const length = 1 << 14
	dev, p := inBothForms(t, openOwn(t)), precisions["float32"]
	dev.gpu.Attention.RecomputedBytes = 4*length*length - 1
	values(must(attentionGradients(dev, p, "dropout").Call(p.rounded(1, length, 32), p.rounded(2, length, 32), p.rounded(3, length, 32)))[0])
	if peak := dev.MemoryStats().Peak; peak > length*length/4 {
		t.Errorf("it took %d bytes, where the weights have %d", peak, 4*length*length)
	}
}

// BenchmarkAttention times the gradients each way, which is what AttentionTarget rests on.
func BenchmarkAttention(b *testing.B) {
	devices := map[string]*Device{"fused": openForAttention(b), "composed": openForAttention(b), "chosen": inBothForms(b, openOwn(b))}
	devices["composed"].gpu.Attention = ir.AttentionTarget{}
	for _, length := range []int{512, 4096} {
		for _, name := range []string{"float32", "mixed"} {
			for _, kind := range []string{"plain", "causal", "dropout", "bias"} {
				for way, dev := range devices {
					b.Run(fmt.Sprintf("length=%d/%s/%s/%s", length, name, kind, way), func(b *testing.B) {
						p := precisions[name]
						x := must(p.rounded(1, 32, length, 64).To(dev))
						timeCalls(b, dev, attentionGradients(dev, p, kind), x, x, x)
					})
				}
			}
		}
	}
}
