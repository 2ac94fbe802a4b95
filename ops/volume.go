package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/storage"
)

// Conv3D is [Conv2D] for x of shape [batch, in, depth, height, width], or the same without
// a batch, and a weight of shape [out, in/groups, kd, kh, kw]. It copies x about kd times.
func Conv3D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return begin("Conv3D", x, weight).floats().widened(func(c call) node {
		s := c.sliding(3, opts, "Stride", "Padding", "Dilation", "Groups")
		g, channels, kernel := s.convChannels()
		s.takes(g, channels)
		space := s.space()
		d := s.slide(s.window(0, kernel[0], 1), space[0])
		// Each depth of the result is an image, whose channels are those of all the planes that it reads.
		x := Pad(Reshape(c.in[0], g.Batch, channels, d.In, space[1], space[2]), 2, d.Padding, d.Padding, 0)
		x = Reshape(x, g.Batch*channels*shapeOf(x)[2], space[1]*space[2])
		x = Reshape(indexSelect(x, 0, planesOf(x.Graph(), g.Batch, channels, d)), g.Batch*d.Out, channels*d.Size, space[1], space[2])
		y := conv(begin(c.name, x, Reshape(c.in[1], g.Groups*g.Out, g.In*d.Size, kernel[1], kernel[2])), 2, s.planar())
		return s.windowed("Conv", s.likeInput(SwapAxes(Reshape(y, slices.Concat([]int{g.Batch, d.Out}, shapeOf(y)[1:])...), 1, 2)), 0)
	})
}

// ConvTranspose3D is [ConvTranspose2D] for the x of [Conv3D] and a weight of shape [in, out/groups, kd, kh, kw].
func ConvTranspose3D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return begin("ConvTranspose3D", x, weight).floats().widened(func(c call) node {
		s := c.sliding(3, opts, "Stride", "Padding", "Dilation", "Groups", "OutputPadding")
		g, channels, kernel := s.convChannels()
		space, out := s.space(), g.Groups*g.In
		d := s.spread(0, kernel[0], space[0])
		x := SwapAxes(Reshape(c.in[0], g.Batch, channels, d.Out, space[1], space[2]), 1, 2)
		x = Reshape(x, g.Batch*d.Out, channels, space[1], space[2])
		y := convTranspose(begin(c.name, x, Reshape(c.in[1], g.Groups*g.Out, g.In*d.Size, kernel[1], kernel[2])), 2, s.planar())
		height, width := shapeOf(y)[2], shapeOf(y)[3]
		depth := d.In + 2*d.Padding
		y = Reshape(y, g.Batch, d.Out, out, d.Size, height*width)
		y = indexAdd(Zeros(y.Graph(), y.DataType(), g.Batch*out*depth, height*width), 0, planesOf(y.Graph(), g.Batch, out, d), y)
		y = Reshape(y, g.Batch, out, depth, height, width)
		return s.windowed("ConvTranspose", s.likeInput(Slice(y, 2, d.Padding, d.Padding+d.In)), 0)
	})
}

// planesOf returns which planes of a padded [batch, channels, depth] the windows read, as [batch, Out, channels, Size].
func planesOf(g *graph.Graph, batch, channels int, w layout.Window) node {
	depth, planes := w.In+2*w.Padding, Zeros(g, storage.Int64)
	for _, axis := range [][2]int{{batch, channels * depth}, {w.Out, w.Stride}, {channels, depth}, {w.Size, w.Dilation}} {
		planes = Add(Unsqueeze(planes, -1), Mul(Arange(g, storage.Int64, axis[0]), axis[1]))
	}
	return planes
}

// planar returns the options without their sizes for the depth.
func (s sliding) planar() (opts []WindowOption) {
	for name, sizes := range s.options {
		opts = append(opts, WindowOption{name, sizes[max(len(sizes)-2, 0):]})
	}
	return opts
}

// likeInput drops the batch axis of y if the input has none.
func (s sliding) likeInput(y node) node { return Reshape(y, shapeOf(y)[rank(y)-rank(s.in[0]):]...) }

// MaxPool3D is [MaxPool2D] in the last three axes. It also has the option [KernelDepth].
func MaxPool3D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("MaxPool3D", x).floats().sliding(3, opts, "Stride", "Padding", "Dilation", "KernelDepth", "KernelWidth", "CeilMode")
	return s.windowed("MaxPool", s.poolVolume(sliding.maxPool, s.fixed(size)), size)
}

// AvgPool3D is [AvgPool2D] in the last three axes. It also has the option [KernelDepth].
func AvgPool3D(x *graph.Node, size int, opts ...WindowOption) *graph.Node {
	s := begin("AvgPool3D", x).floats().sliding(3, opts, "Stride", "Padding", "ExcludePadding", "KernelDepth", "KernelWidth", "CeilMode")
	return s.windowed("AvgPool", s.poolVolume(sliding.avgPool, s.fixed(size)), size)
}

// AdaptiveAvgPool3D is [AdaptiveAvgPool2D] in the last three axes.
func AdaptiveAvgPool3D(x *graph.Node, depth, height, width int) *graph.Node {
	s := begin("AdaptiveAvgPool3D", x).floats().sliding(3, nil)
	return s.as("AdaptiveAvgPool", s.poolVolume(sliding.avgPool, s.adaptive(depth, height, width)), 0, depth, height, width)
}

// AdaptiveMaxPool3D is [AdaptiveMaxPool2D] in the last three axes.
func AdaptiveMaxPool3D(x *graph.Node, depth, height, width int) *graph.Node {
	s := begin("AdaptiveMaxPool3D", x).floats().sliding(3, nil)
	return s.as("AdaptiveMaxPool", s.poolVolume(sliding.maxPool, s.adaptive(depth, height, width)), 0, depth, height, width)
}

// poolVolume pools each plane, and then the depth.
func (s sliding) poolVolume(pool func(sliding, layout.Pool) node, window func(axis, size int) layout.Window) node {
	space, lead := s.space(), rank(s.in[0])-3
	d, h, w := window(0, space[0]), window(1, space[1]), window(2, space[2])
	pass := func(x node, windows ...layout.Window) node {
		plane := sliding{call{s.name, []node{x}}, 2, s.options}
		return pool(plane, plane.poolOf(func(axis, _ int) layout.Window { return windows[axis] }))
	}
	return s.widened(func(c call) node {
		y, area := pass(c.in[0], h, w), h.Out*w.Out
		y = pass(Reshape(y, append(y.Shape()[:lead], d.In, area)...), d, layout.Window{In: area, Out: area, Size: 1, Stride: 1, Dilation: 1})
		return Reshape(y, append(y.Shape()[:lead], d.Out, h.Out, w.Out)...)
	})
}
