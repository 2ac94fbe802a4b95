package cuda

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// windowsSource has the three results of a convolution and all kinds of pool, over the same windows.
func windowsSource(dt storage.DataType, c layout.Conv) source {
	x, w := []int{c.Batch, c.Groups * c.In, c.H.In, c.W.In}, []int{c.Groups * c.Out, c.In, c.H.Size, c.W.Size}
	y, pooled := []int{c.Batch, c.Groups * c.Out, c.H.Out, c.W.Out}, []int{c.Batch, c.Groups * c.In, c.H.Out, c.W.Out}
	return sourceOf(func(in []*ir.Value) []*ir.Value {
		fixed := layout.Pool{Planes: x[0] * x[1], H: c.H, W: c.W, CountPadding: true}
		adaptive := layout.Pool{Planes: fixed.Planes, H: c.H, W: layout.Window{In: c.W.In, Out: c.W.Out, Dilation: 1}}
		return []*ir.Value{
			in[0].Convolve(ir.Conv{Conv: c, Result: ir.ConvOutput}, in[1], y),
			in[1].Convolve(ir.Conv{Conv: c, Result: ir.ConvInput}, in[2], x),
			in[0].Convolve(ir.Conv{Conv: c, Result: ir.ConvWeight}, in[2], w),
			in[0].Pool(ir.Pool{Pool: fixed, Kind: ir.PoolMax}, pooled),
			in[0].Pool(ir.Pool{Pool: adaptive, Kind: ir.PoolGather}, pooled, in[0]),
			in[0].Pool(ir.Pool{Pool: fixed, Kind: ir.PoolScatter}, x, in[3]),
			in[0].Pool(ir.Pool{Pool: fixed, Kind: ir.PoolAverage}, pooled),
			in[3].Pool(ir.Pool{Pool: adaptive, Kind: ir.PoolSpread}, x),
		}
	}, like(dt, x...), like(dt, w...), like(dt, y...), like(dt, pooled...))
}

func TestWindowKernelsCompile(t *testing.T) {
	strided := layout.Window{In: 28, Out: 14, Size: 3, Stride: 2, Padding: 1, Dilation: 1}
	long := layout.Window{In: 1 << 26, Out: 1 << 20, Size: 64, Stride: 64, Dilation: 1}
	sources := []source{
		windowsSource(storage.BFloat16, layout.Conv{Batch: 8, Groups: 1, In: 16, Out: 32, H: strided, W: strided}),
		windowsSource(storage.Float16, layout.Conv{Batch: 8, Groups: 1, In: 6, Out: 12, H: strided, W: strided}),
		windowsSource(storage.BFloat16, layout.Conv{Batch: 8, Groups: 24, In: 1, Out: 1, H: strided, W: strided}),
		windowsSource(storage.Float64, layout.Conv{Batch: 1, Groups: 2, In: 1, Out: 1, H: strided, W: long}),
	}
	for i, source := range sources {
		source.expectCompiles(t, fmt.Sprint(i), architectures...)
	}
}

func TestTheFirstLayersOfAResNet(t *testing.T) {
	p := planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			y := ops.BatchNorm(ops.Conv2D(in[0], in[1], ops.Stride(2), ops.Padding(3)), in[2], in[2], 1e-5)
			return graph.Grad(ops.Mean(ops.Sin(ops.MaxPool2D(ops.ReLU(y), 3, ops.Stride(2)))), in[1:]...)
		}, graph.MixedPrecision())
	}, must(storage.New(storage.Float32, 8, 3, 224, 224)), must(storage.New(storage.Float32, 64, 3, 7, 7)), must(storage.New(storage.Float32, 64)))
	l, kernels := &offline{hasDNN: true}, []codegen.Source{}
	for _, s := range lowered(p, l).All() {
		if s.Library == nil {
			kernels = append(kernels, s.Source)
		}
	}
	module := codegen.Module(kernels...)
	if len(l.convolutions) != 2 || l.convolutions[0].In != 24 || l.convolutions[1].In != 24 {
		t.Errorf("cuDNN gets %+v, want two with the taps of a row as channels", l.convolutions)
	}
	if pairs := strings.Count(module, "Both<"); pairs != 2 || strings.Count(module, "RootSquare<") != 1 {
		t.Errorf("%d passes have two sums, want those of the statistics and of their gradients", pairs)
	}
	source{module, module}.expectCompiles(t, "stem", 90)
}

func TestAGreyImageIsNotPaddedForCuDNN(t *testing.T) {
	l := new(offline)
	lowered(planOf(convolutionAndProduct(graph.TF32Convolutions()),
		wholeNumbers(storage.Float32, 8, 1, 28, 28), wholeNumbers(storage.Float32, 32, 1, 3, 3), wholeNumbers(storage.Float32, 8, 32, 28, 28)), l)
	if len(l.convolutions) != 3 || slices.ContainsFunc(l.convolutions, func(c driver.Conv) bool { return c.In != 1 }) {
		t.Errorf("cuDNN is offered %+v", l.convolutions)
	}
}

// Sums of small integers are exact in any order.
func TestEachWayOfConvolvingMatchesTheCPU(t *testing.T) {
	dev := inBothForms(t, openWithoutTiles(t))
	for i, c := range []struct{ groups, in, out, side, size, stride, padding, dilation int }{
		{24, 1, 1, 14, 3, 1, 1, 1}, {16, 1, 1, 15, 3, 2, 1, 1}, {12, 1, 1, 9, 7, 1, 3, 1}, {5, 1, 1, 13, 5, 2, 0, 2}, {8, 1, 1, 6, 2, 2, 3, 1}, {8, 1, 1, 10, 3, 3, 1, 1},
		{1, 24, 10, 7, 1, 1, 0, 1}, {1, 24, 10, 7, 1, 2, 0, 1}, {2, 8, 128, 7, 3, 2, 1, 1}, {1, 3, 16, 17, 7, 2, 3, 1}, {3, 2, 3, 11, 3, 1, 2, 2}, {2, 6, 7, 21, 3, 2, 1, 1},
		{1, 3, 32, 12, 3, 2, 1, 1}, {1, 3, 16, 17, 7, 2, 3, 1}, {1, 1, 16, 17, 5, 1, 2, 2}, {1, 4, 24, 9, 4, 4, 0, 1}, {1, 1, 16, 11, 2, 1, 3, 2},
		{1, 5, 16, 13, 3, 1, 2, 2}, {1, 3, 16, 11, 2, 1, 3, 2},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			dt := []storage.DataType{storage.Float32, storage.Float16, storage.Float64}[i%3]
			in := []*storage.Tensor{wholeNumbers(dt, 3, c.groups*c.in, c.side-1, c.side), wholeNumbers(dt, c.groups*c.out, c.in, c.size, c.size)}
			expectFuncAsOnTheCPU(t, dt.String(), dev, func(dev graph.Device) *graph.Func {
				return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
					y := ops.Conv2D(in[0], in[1], ops.Groups(c.groups), ops.Stride(c.stride), ops.Padding(c.padding), ops.Dilation(c.dilation))
					pooled := ops.Add(ops.MaxPool2D(y, 2, ops.Stride(1)), ops.AvgPool2D(y, 2, ops.Stride(1)))
					return append(graph.VJP(pooled, ops.Sign(pooled), in...), y, pooled)
				}, graph.TF32Convolutions())
			}, 0, in...)
		})
	}
}

// Channels in fours are loaded as packs, and the larger images take the larger tiles.
func TestOwnConvolutionsOfPacksMatchTheCPU(t *testing.T) {
	dev := openWith(t, false)
	for _, c := range []struct {
		dt                            storage.DataType
		groups, in, out, side, stride int
	}{
		{storage.Float32, 1, 36, 44, 80, 1}, {storage.Float32, 1, 20, 12, 160, 2}, {storage.Float32, 2, 4, 72, 9, 2},
		{storage.Float16, 2, 8, 12, 11, 1}, {storage.Float64, 1, 12, 20, 13, 2},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			expectFuncAsOnTheCPU(t, "the results", dev, func(dev graph.Device) *graph.Func {
				return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
					y := ops.Conv2D(in[0], in[1], ops.Groups(c.groups), ops.Stride(c.stride), ops.Padding(1))
					return append(graph.VJP(y, ops.Sign(y), in...), y)
				})
			}, 0, wholeNumbers(c.dt, 3, c.groups*c.in, c.side-1, c.side), wholeNumbers(c.dt, c.groups*c.out, c.in, 3, 3))
		})
	}
}

func TestConvolutionsTakeBoundedScratch(t *testing.T) {
	axis := layout.Window{In: 56, Out: 56, Size: 3, Stride: 1, Padding: 1, Dilation: 1}
	for _, batch := range []int{1, 32, 4096} {
		planned, _ := primitives(func(in []*ir.Value) []*ir.Value {
			c := layout.Conv{Batch: batch, Groups: 1, In: 128, Out: 128, H: axis, W: axis}
			return []*ir.Value{in[0].Convolve(ir.Conv{Conv: c, Result: ir.ConvWeight}, in[0], []int{128, 128, 3, 3})}
		}).plan(lower.Target, like(storage.Float32, batch, 128, 56, 56))
		l := new(offline)
		if scratch := lowered(planned, l).Arena - schedule.New(planned, everyEpilogue).Arena; scratch > 512<<20 || (len(l.products) > 0) != (batch < 4096) {
			t.Errorf("a batch of %d takes %d bytes and %d products", batch, scratch, len(l.products))
		}
	}
}

// A sequence that repeats lets a short one on the CPU give the results at the far end of a long one.
func TestWindowsPast32Bits(t *testing.T) {
	dev := openTwice(t)
	const period, channels = 14, 8
	run := func(dev graph.Device, repeats int) []*storage.Tensor {
		out, err := graph.Eval(dev, func(_ *graph.Graph, in []*graph.Node) (ends []*graph.Node) {
			x := ops.Reshape(ops.Broadcast(in[0], channels, repeats, period), channels, -1)
			for _, y := range []*graph.Node{
				ops.Conv1D(x, in[1], ops.Stride(period)),
				ops.Conv1D(x, in[2], ops.Stride(period), ops.Groups(channels)),
				ops.MaxPool1D(x, period),
				ops.AvgPool1D(x, 4, ops.Stride(period)),
			} {
				// Only the last results have a gradient, so the weights' does not depend on the length.
				last := ops.Slice(y, 1, -2, math.MaxInt)
				grads := graph.Grad(ops.Sum(last), x, in[1], in[2])
				ends = append(ends, last, ops.Slice(grads[0], 1, -3*period, math.MaxInt), grads[1], grads[2])
			}
			return ends
		}, wholeNumbers(storage.Float16, channels, 1, period), wholeNumbers(storage.Float16, channels, channels, 3), wholeNumbers(storage.Float16, channels, 1, 3))
		if errors.Is(err, driver.ErrOutOfMemory) {
			t.Skip(err)
		}
		return must(out, err)
	}
	got := run(dev, 1<<32/(channels*period)+5)
	for i, want := range run(graph.CPU(), 5) {
		expectEqual(t, fmt.Sprint("result ", i), values(got[i]), values(want))
	}
}

func wholeNumbers(dt storage.DataType, shape ...int) *storage.Tensor {
	next := normal(uint64(layout.Count(shape)), 2)
	return filled(dt, func(i int) float64 { return math.Round(next(i)) }, shape...)
}

// BenchmarkWindows times the value and all gradients.
func BenchmarkWindows(b *testing.B) {
	dev := open(b)
	run := func(name string, op func(in []*graph.Node) *graph.Node, shapes ...[]int) {
		f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			y := op(in)
			return graph.VJP(y, y, in...)
		})
		for _, dt := range []storage.DataType{storage.Float32, storage.BFloat16} {
			var in []*storage.Tensor
			for i, shape := range shapes {
				in = append(in, must(filled(dt, normal(uint64(i), 1), shape...).To(dev)))
			}
			b.Run(fmt.Sprint(name, "/", dt), func(b *testing.B) { timeCalls(b, dev, f, in...) })
		}
	}
	conv := func(groups int) func([]*graph.Node) *graph.Node {
		return func(in []*graph.Node) *graph.Node {
			return ops.Conv2D(in[0], in[1], ops.Padding(1), ops.Groups(groups))
		}
	}
	run("conv/1-32", conv(1), []int{128, 1, 28, 28}, []int{32, 1, 3, 3})
	run("conv/32-64", conv(1), []int{128, 32, 14, 14}, []int{64, 32, 3, 3})
	run("conv/256-256", conv(1), []int{64, 256, 14, 14}, []int{256, 256, 3, 3})
	run("conv/depthwise", conv(96), []int{32, 96, 56, 56}, []int{96, 1, 3, 3})
	run("maxpool", func(in []*graph.Node) *graph.Node { return ops.MaxPool2D(in[0], 2) }, []int{128, 32, 28, 28})
}
