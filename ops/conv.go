package ops

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/layout"
)

// Conv2D slides weight, of shape [out, in/groups, kh, kw], over x, of shape
// [batch, in, height, width] or [in, height, width]. As in PyTorch, the weight is
// not flipped, and each spatial axis of the result has the size
//
//	(size + 2·padding - dilation·(k-1) - 1)/stride + 1
//
// Its options are [Stride], [Padding], [Dilation] and [Groups]. Add a bias of shape
// [out, 1, 1] to the result. Halves are summed in Float32.
func Conv2D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return conv(begin("Conv2D", x, weight), 2, opts)
}

// Conv1D is [Conv2D] for x of shape [batch, in, length] or [in, length], and a
// weight of shape [out, in/groups, k].
func Conv1D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return conv(begin("Conv1D", x, weight), 1, opts)
}

// ConvTranspose2D is the gradient of [Conv2D] with respect to its input, which
// enlarges an image by the stride. The weight has the shape [in, out/groups, kh, kw],
// and each spatial axis of the result has the size
//
//	(size-1)·stride - 2·padding + dilation·(k-1) + outputPadding + 1
//
// Its options are those of Conv2D, and [OutputPadding].
func ConvTranspose2D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return convTranspose(begin("ConvTranspose2D", x, weight), 2, opts)
}

// ConvTranspose1D is [ConvTranspose2D] for x of shape [batch, in, length] or
// [in, length], and a weight of shape [in, out/groups, k].
func ConvTranspose1D(x, weight *graph.Node, opts ...WindowOption) *graph.Node {
	return convTranspose(begin("ConvTranspose1D", x, weight), 1, opts)
}

func conv(c call, axes int, opts []WindowOption) node {
	s := c.floats().sliding(axes, opts, "Stride", "Padding", "Dilation", "Groups")
	g, channels, kernel := s.convChannels()
	s.takes(g, channels)
	g.H, g.W = s.plane(func(axis, size int) layout.Window { return s.slide(s.window(axis, kernel[axis], 1), size) })
	shape := s.resized(g.H.Out, g.W.Out)
	shape[len(shape)-axes-1] = g.Groups * g.Out
	return s.windowed("Conv", c.convolve(ir.Conv{Conv: g, Result: ir.ConvOutput}, shape), 0)
}

func convTranspose(c call, axes int, opts []WindowOption) node {
	s := c.floats().sliding(axes, opts, "Stride", "Padding", "Dilation", "Groups", "OutputPadding")
	g, channels, kernel := s.convChannels()
	if channels != g.Groups*g.Out {
		c.fail("the input has %d channels, but the weight takes %d", channels, g.Groups*g.Out)
	}
	g.H, g.W = s.plane(func(axis, size int) layout.Window { return s.spread(axis, kernel[axis], size) })
	shape := s.resized(g.H.In, g.W.In)
	shape[len(shape)-axes-1] = g.Groups * g.In
	c.check(layout.Check(shape, c.in[0].DataType().Size()))
	return s.windowed("ConvTranspose", begin(c.name, c.in[1], c.in[0]).convolve(ir.Conv{Conv: g, Result: ir.ConvInput}, shape), 0)
}

// spread returns the window of a transposed convolution along an axis of the given size.
func (s sliding) spread(axis, kernel, size int) layout.Window {
	w, extra := s.window(axis, kernel, 1), s.setting("OutputPadding", axis, 0, 0)
	if extra >= max(w.Stride, w.Dilation) {
		s.fail("OutputPadding %d must be less than the stride, %d, or the dilation, %d", extra, w.Stride, w.Dilation)
	}
	if w.In, w.Out = (size-1)*w.Stride-2*w.Padding+extent(w)+extra, size; w.In < 1 {
		s.fail("Padding %d leaves nothing of a result of size %d", w.Padding, w.In+2*w.Padding)
	}
	return w
}

// takes requires the channels that a convolution's weight is for.
func (s sliding) takes(g layout.Conv, channels int) {
	if channels != g.Groups*g.In {
		s.fail("the input has %d channels, but the weight takes %d (%d in each of %d groups)", channels, g.Groups*g.In, g.In, g.Groups)
	}
}

// convChannels returns a geometry without its windows, the channels of the input and the size of the kernel.
func (s sliding) convChannels() (g layout.Conv, channels int, kernel []int) {
	x, weight := s.in[0].Shape(), s.in[1].Shape()
	if len(x) != s.axes+1 && len(x) != s.axes+2 {
		s.fail("the input must have rank %d (batch, channels, then space), or %d without a batch", s.axes+2, s.axes+1)
	}
	if len(weight) != s.axes+2 {
		s.fail("the weight must have rank %d", s.axes+2)
	}
	groups, lead := s.setting("Groups", 0, 1, 1), len(x)-s.axes-1
	if weight[0]%groups != 0 {
		s.fail("the weight's first axis, of size %d, does not divide into %d groups", weight[0], groups)
	}
	return layout.Conv{Batch: layout.Count(x[:lead]), Groups: groups, In: weight[1], Out: weight[0] / groups}, x[lead], weight[2:]
}

// convolve adds the node that computes one tensor of a convolution from the other two.
func (c call) convolve(r ir.Conv, shape []int) node {
	c.check(layout.Check(shape, c.in[0].DataType().Size()))
	name := c.name
	return c.apply(
		func(in []*ir.Value) *ir.Value { return in[0].Convolve(r, in[1], shape) },
		func(at backward, i int) node {
			parts := slices.Insert(slices.Clone(at.In), int(r.Result), at.Grad)
			wanted := i
			if wanted >= int(r.Result) {
				wanted++
			}
			others := slices.Delete(parts, wanted, wanted+1)
			return begin(name, others...).convolve(ir.Conv{Conv: r.Conv, Result: ir.ConvPart(wanted)}, at.In[i].Shape())
		})
}
