package ops

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// MaxPool2D returns the largest element of each size×size window in the last two
// axes of the floats x, or NaN if the window has one. The first such element, in
// row-major order, gets the whole gradient.
//
// Its options are [Stride], [Padding], [Dilation], [KernelWidth] and [CeilMode]. The
// padding may be at most half of what the dilated window spans.
func MaxPool2D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("MaxPool2D", x).floats().sliding(2, opts, "Stride", "Padding", "Dilation", "KernelWidth", "CeilMode")
	return s.windowed("MaxPool", s.maxPool(s.poolOf(s.fixed(size))), size)
}

// MaxPool1D is [MaxPool2D] along the last axis.
func MaxPool1D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("MaxPool1D", x).floats().sliding(1, opts, "Stride", "Padding", "Dilation", "CeilMode")
	return s.windowed("MaxPool", s.maxPool(s.poolOf(s.fixed(size))), size)
}

// AvgPool2D returns the mean of each size×size window in the last two axes of x,
// as accurately as [Mean]. Padding counts as zeros.
//
// Its options are [Stride], [Padding], [ExcludePadding], [KernelWidth] and [CeilMode].
// The padding may be at most half the size of the window.
func AvgPool2D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("AvgPool2D", x).floats().sliding(2, opts, "Stride", "Padding", "ExcludePadding", "KernelWidth", "CeilMode")
	return s.windowed("AvgPool", s.avgPool(s.poolOf(s.fixed(size))), size)
}

// AvgPool1D is [AvgPool2D] along the last axis.
func AvgPool1D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("AvgPool1D", x).floats().sliding(1, opts, "Stride", "Padding", "ExcludePadding", "CeilMode")
	return s.windowed("AvgPool", s.avgPool(s.poolOf(s.fixed(size))), size)
}

// AdaptiveAvgPool2D averages the last two axes of x to the given sizes. Along an
// axis that goes from n elements to m, result i covers those from ⌊i·n/m⌋ up to ⌈(i+1)·n/m⌉.
func AdaptiveAvgPool2D(x *graph.Node, height, width int) *graph.Node {
	s := begin("AdaptiveAvgPool2D", x).floats().sliding(2, nil)
	return s.as("AdaptiveAvgPool", s.avgPool(s.poolOf(s.adaptive(height, width))), 0, height, width)
}

// AdaptiveAvgPool1D is [AdaptiveAvgPool2D] along the last axis.
func AdaptiveAvgPool1D(x *graph.Node, length int) *graph.Node {
	s := begin("AdaptiveAvgPool1D", x).floats().sliding(1, nil)
	return s.as("AdaptiveAvgPool", s.avgPool(s.poolOf(s.adaptive(length))), 0, length)
}

// AdaptiveMaxPool2D is [MaxPool2D] over the windows of [AdaptiveAvgPool2D].
func AdaptiveMaxPool2D(x *graph.Node, height, width int) *graph.Node {
	s := begin("AdaptiveMaxPool2D", x).floats().sliding(2, nil)
	return s.as("AdaptiveMaxPool", s.maxPool(s.poolOf(s.adaptive(height, width))), 0, height, width)
}

// AdaptiveMaxPool1D is [AdaptiveMaxPool2D] along the last axis.
func AdaptiveMaxPool1D(x *graph.Node, length int) *graph.Node {
	s := begin("AdaptiveMaxPool1D", x).floats().sliding(1, nil)
	return s.as("AdaptiveMaxPool", s.maxPool(s.poolOf(s.adaptive(length))), 0, length)
}

// kernel returns the size of a pool's window along one axis.
func (s sliding) kernel(axis, size int) int {
	return s.setting([]string{"KernelDepth", "", "KernelWidth"}[3-s.axes+axis], axis, size, 1)
}

func (s sliding) fixed(size int) func(axis, in int) layout.Window {
	return func(axis, in int) layout.Window {
		size := s.kernel(axis, size)
		w := s.window(axis, size, size)
		if w.Padding > extent(w)/2 {
			s.fail("Padding %d is more than half the window's size, %d", w.Padding, extent(w))
		}
		return s.slide(w, in)
	}
}

func (s sliding) adaptive(sizes ...int) func(axis, in int) layout.Window {
	return func(axis, in int) layout.Window {
		out := sizes[axis]
		if limit := math.MaxInt / 2 / in; out < 1 || out > limit {
			s.fail("a size of the result must be from 1 to %d, not %d", limit, out)
		}
		if in%out == 0 {
			return layout.Window{In: in, Out: out, Size: in / out, Stride: in / out, Dilation: 1}
		}
		return layout.Window{In: in, Out: out, Dilation: 1}
	}
}

func (s sliding) poolOf(window func(axis, size int) layout.Window) (g layout.Pool) {
	g.H, g.W = s.plane(window)
	g.CountPadding = s.has("Padding") && !s.has("ExcludePadding")
	g.Planes = layout.Count(s.resized(1, 1))
	s.check(layout.Check(s.resized(g.H.Out, g.W.Out), s.in[0].DataType().Size()))
	return g
}

func (s sliding) maxPool(g layout.Pool) node {
	return s.pool(ir.Pool{Pool: g, Kind: ir.PoolMax}, s.resized(g.H.Out, g.W.Out))
}

// largeWindow is the number of elements from which a reduction is faster than a pool.
const largeWindow = 32

func (s sliding) avgPool(g layout.Pool) node {
	shape := s.resized(g.H.Out, g.W.Out)
	tiles := func(w layout.Window) bool { return w.Padding == 0 && w.Stride == w.Size && w.Out*w.Size == w.In }
	if tiles(g.H) && tiles(g.W) && g.H.Size*g.W.Size >= largeWindow {
		return Reshape(Mean(Reshape(s.in[0], g.Planes, g.H.Out, g.H.Size, g.W.Out, g.W.Size), 2, 4), shape...)
	}
	return s.pool(ir.Pool{Pool: g, Kind: ir.PoolAverage}, shape)
}

// poolTransposes has the kind that takes the gradient of each kind's result to that of its last argument.
var poolTransposes = map[ir.PoolKind]ir.PoolKind{
	ir.PoolMax: ir.PoolScatter, ir.PoolScatter: ir.PoolGather, ir.PoolGather: ir.PoolScatter,
	ir.PoolAverage: ir.PoolSpread, ir.PoolSpread: ir.PoolAverage,
}

func (c call) pool(r ir.Pool, shape []int) node {
	name := c.name
	return c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Pool(r, shape, in[1:]...) },
		func(at backward, i int) node {
			if i < len(at.In)-1 {
				return nil // it only says where the peaks are
			}
			back, in := ir.Pool{Pool: r.Pool, Kind: poolTransposes[r.Kind]}, []node{at.Grad}
			if back.Kind == ir.PoolScatter || back.Kind == ir.PoolGather {
				in = []node{at.In[0], at.Grad}
			}
			return begin(name, in...).pool(back, at.In[i].Shape())
		})
}
