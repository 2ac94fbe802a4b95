package cuda

import (
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// expectRoundedOnce compares a program of BFloat16 on the GPU with the composed form in Float64. Weights
// that were rounded to BFloat16 would miss the bound where a result is near zero.
func expectRoundedOnce(t *testing.T, dev *Device, build func(*graph.Graph, []*graph.Node) []*graph.Node, inputs func(precision) []*storage.Tensor) {
	got := must(graph.NewFunc(dev, build).Call(inputs(precision{dt: storage.BFloat16})...))
	for n, result := range must(graph.NewFunc(composingCPU, build).Call(inputs(precisions["float64"])...)) {
		want := values(result)
		expectNear(t, "a result", values(got[n]), want, func(i int) float64 { return 0x1p-8*math.Abs(want[i]) + 4e-6 })
	}
}

func TestAttentionOfBFloat16RoundsOnce(t *testing.T) {
	const batch, heads, queries, keys = 2, 4, 83, 150
	dev := openForAttention(t)
	for i, name := range []string{"causal", "lengths", "window", "mask", "bias", "rows", "infinity", "huge", "all", "no heads", "one matrix"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			width := []int{64, 128, 16, 48, 80, 112}[i%6]
			expectRoundedOnce(t, dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
				order, qkv, opts := ops.Arange(g, storage.Int64, batch), slices.Clone(in[:3]), []ops.AttentionOption{ops.Causal()}
				counts := ops.Add(ops.Mul(order, 40), 90)
				switch name {
				case "no heads", "one matrix":
					for n, x := range qkv {
						if qkv[n] = ops.Squeeze(ops.Slice(x, 1, 0, 1), 1); name == "one matrix" {
							qkv[n] = ops.Squeeze(ops.Slice(qkv[n], 0, 0, 1), 0)
						}
					}
				default:
					opts = append(opts, ops.GroupedHeads())
				}
				return []*graph.Node{ops.Attention(qkv[0], qkv[1], qkv[2], append(opts, map[string][]ops.AttentionOption{
					"lengths":  {ops.KeyLengths(counts), ops.QueryStarts(ops.Sub(counts, queries))},
					"window":   {ops.SlidingWindow(20)},
					"mask":     {ops.Mask(ops.Less(in[3], 0.5))},
					"bias":     {ops.Mask(in[3])},
					"rows":     {ops.KeyRows(ops.Sub(1, order)), ops.KeyLengths(ops.Mul(order, 70))},
					"huge":     {ops.Scale(1e12)},
					"all":      {ops.KeyLengths(counts), ops.SlidingWindow(70), ops.Mask(ops.Less(in[3], 0.5))},
					"no heads": {ops.KeyLengths(counts)},
				}[name]...)...)}
			}, func(p precision) []*storage.Tensor {
				v := p.rounded(3, batch, heads/2, keys, width)
				if name == "infinity" {
					check(storage.Copy(must(must(v.Slice(2, 0, 1)).Slice(3, 5, 6)), filled(p.dt, func(int) float64 { return math.Inf(-1) })))
				}
				return []*storage.Tensor{p.rounded(1, batch, heads, queries, width), p.rounded(2, batch, heads/2, keys, width), v, p.rounded(4, heads, queries, keys)}
			})
		})
	}
}

// The heads are split off a row, so the output interleaves them, but the gradients do not.
func TestGradientsOfBFloat16AttentionRoundOnce(t *testing.T) {
	expectRoundedOnce(t, openForAttention(t), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		split := func(x *graph.Node) *graph.Node { return ops.SwapAxes(ops.Reshape(x, 2, 70, 3, 32), 1, 2) }
		y := ops.Flatten(ops.SwapAxes(ops.Attention(split(in[0]), split(in[1]), split(in[2]), ops.Causal()), 1, 2), 2)
		return append(graph.VJP(y, in[3], in[:3]...), y)
	}, func(p precision) []*storage.Tensor {
		return []*storage.Tensor{p.rounded(1, 2, 70, 96), p.rounded(2, 2, 70, 96), p.rounded(3, 2, 70, 96), p.rounded(4, 2, 70, 96)}
	})
}

// The values have one sign, so any bias of the additions would add up. Their means are spread between two BFloat16 numbers.
func TestAttentionOfBFloat16DoesNotShrinkALongSum(t *testing.T) {
	expectRoundedOnce(t, openForAttention(t), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{ops.Attention(in[0], in[1], in[2])}
	}, func(p precision) []*storage.Tensor {
		const keys, width = 1 << 16, 32
		v := filled(p.dt, func(i int) float64 { return 1 + float64(min(max(i%width-i/width%width, 0), 1))/128 }, keys, width)
		return []*storage.Tensor{p.rounded(1, 17, width), p.rounded(2, keys, width), v}
	})
}
