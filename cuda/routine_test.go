package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// expectAsOnTheCPU allows each element an error relative to itself.
func expectAsOnTheCPU(t *testing.T, dev *Device, relative float64, p primitives, in ...*storage.Tensor) {
	t.Helper()
	var types []*ir.Value
	for _, x := range in {
		types = append(types, like(x.DataType(), x.Shape()...))
	}
	got := p.compile(dev, types...)(in...)
	for k, result := range p.compile(graph.CPU(), types...)(in...) {
		want := values(result)
		expectNear(t, fmt.Sprint("result ", k), values(got[k]), want, func(i int) float64 { return relative * math.Abs(want[i]) })
	}
}

// everyWindowRoutine takes images of shape [3, 4, 17, 19].
func everyWindowRoutine(in []*ir.Value) []*ir.Value {
	x := in[0]
	part := func(shape ...int) *ir.Value {
		return slice(x.Reshape(x.Len()), 0, 1, layout.Count(shape), 1).Reshape(shape...)
	}
	h := layout.Window{In: 17, Out: 9, Size: 3, Stride: 2, Padding: 1, Dilation: 1}
	w := layout.Window{In: 19, Out: 17, Size: 2, Stride: 1, Dilation: 2}
	conv := layout.Conv{Batch: 3, Groups: 2, In: 2, Out: 3, H: h, W: w}
	weight, y, pooled := part(6, 2, 3, 2), part(3, 6, 9, 17), part(3, 4, 9, 17)
	peaks := layout.Pool{Planes: 12, H: h, W: w}
	means := layout.Pool{Planes: 12, H: h, W: layout.Window{In: 19, Out: 17, Dilation: 1}}
	return []*ir.Value{
		x.Convolve(ir.Conv{Conv: conv, Result: ir.ConvOutput}, weight, y.Shape),
		weight.Convolve(ir.Conv{Conv: conv, Result: ir.ConvInput}, y, x.Shape),
		x.Convolve(ir.Conv{Conv: conv, Result: ir.ConvWeight}, y, weight.Shape),
		x.Pool(ir.Pool{Pool: peaks, Kind: ir.PoolMax}, pooled.Shape),
		x.Pool(ir.Pool{Pool: peaks, Kind: ir.PoolGather}, pooled.Shape, slice(x, 3, 18, 19, -1)),
		x.Pool(ir.Pool{Pool: peaks, Kind: ir.PoolScatter}, x.Shape, pooled),
		x.Pool(ir.Pool{Pool: means, Kind: ir.PoolAverage}, pooled.Shape),
		pooled.Pool(ir.Pool{Pool: means, Kind: ir.PoolSpread}, x.Shape),
	}
}

func TestWindowsMatchTheCPU(t *testing.T) { bothWays(t, windowsMatchTheCPU) }

func windowsMatchTheCPU(t *testing.T, dev *Device) {
	// The products of small integers are exact, and the windows are full of ties. Only averages round.
	for dt, relative := range map[storage.DataType]float64{storage.Float16: 0x1p-10, storage.BFloat16: 0x1p-7, storage.Float32: 1e-6, storage.Float64: 1e-14} {
		rng := rand.New(rand.NewPCG(1, 2))
		expectAsOnTheCPU(t, dev, relative, everyWindowRoutine, filled(dt, func(int) float64 { return float64(rng.IntN(6)) }, 3, 4, 17, 19))
	}
}

// Their windows are shared by a few threads, and end within a warp.
func TestPoolsOfMiddlingWindowsMatchTheCPU(t *testing.T) {
	expectFuncAsOnTheCPU(t, "the pools", openTwice(t), func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) (out []*graph.Node) {
			x, options := in[0], []ops.WindowOption{ops.Stride(5), ops.Padding(8)}
			for _, y := range []*graph.Node{ops.AdaptiveAvgPool1D(x, 23), ops.AdaptiveMaxPool1D(x, 23), ops.AvgPool1D(x, 17, options...), ops.MaxPool1D(x, 17, options...)} {
				out = append(out, y, graph.VJP(y, y, x)[0])
			}
			return out
		})
	}, 1e-6, wholeNumbers(storage.Float32, 3, 5, 607))
}

func scatterAdd(in []*ir.Value) []*ir.Value {
	b, start := in[0].Builder(), in[2]
	return []*ir.Value{b.Call(ir.ScatterAdd{}, start.Type, start.Shape, in...), b.Call(ir.ScatterAdd{}, start.Type, start.Shape, in[:2]...)}
}

func TestScatterAddMatchesTheCPU(t *testing.T) {
	dev := openTwice(t)
	for dt, relative := range map[storage.DataType]float64{storage.Int64: 0, storage.Float32: 1e-6, storage.Float64: 1e-14} {
		for _, size := range [][4]int{{1, 1, 1, 1}, {1, 5000, 300, 70}, {33, 70, 1000, 1}, {2, 100_001, 3, 1}, {3, 2000, 2, 1}, {64, 3001, 2500, 1}, {2, 9000, 70_000, 1}} {
			t.Run(fmt.Sprint(dt, size), func(t *testing.T) {
				t.Parallel()
				batches, terms, rows, width := size[0], size[1], size[2], size[3]
				rng := rand.New(rand.NewPCG(1, 2))
				positive := func(int) float64 { return 100 * rng.Float64() }
				keys := filled(storage.Int64, func(int) float64 { return float64(rng.IntN(rows)) }, batches, terms)
				expectAsOnTheCPU(t, dev, relative, scatterAdd, keys, filled(dt, positive, batches, terms, width), filled(dt, positive, batches, rows, width))
			})
		}
	}
}

// castMaxima has a result that is only cast, one that is used again, and one whose
// cast the plan puts in the place of the reduction's input.
func castMaxima(in []*ir.Value) []*ir.Value {
	reduce := func(x *ir.Value, kind ir.Reducer) *ir.Value {
		return x.Reduce(ir.Reduction{Kind: kind}, []int{1}, dtype.Float32)
	}
	only := reduce(in[0], ir.Largest).Cast(dtype.BFloat16)
	shared := reduce(in[0], ir.Smallest)
	sharedCast := shared.Cast(dtype.Float16)
	inner := reduce(reduce(in[0], ir.MaxAbs), ir.Largest).Cast(dtype.Float64)
	gathered := inner.Gather(in[0].Builder().Iota(inner.Len()))
	return []*ir.Value{only, sharedCast, shared.Map(ir.Neg), gathered}
}

func TestResultCasts(t *testing.T) {
	expectAsOnTheCPU(t, openTwice(t), 0, castMaxima, filled(storage.Float32, normal(1, 1), 100_000, 8, 4))
}
