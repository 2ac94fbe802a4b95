package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// convolveInDNN adds no step if it returns an error.
func (b *builder) convolveInDNN(r ir.Conv, k *plan.Kernel) error {
	t, given := k.Value.Type, r.Conv
	joins := shouldJoin(r, t)
	if joins {
		given = joined(given)
	}
	op, err := b.libraries.Convolution(driver.Conv{Conv: given, Result: driver.ConvPart(r.Result), Type: t, TF32: b.tf32.Convolutions, MaxWorkspace: maxUnfoldedBytes})
	if err != nil {
		return err
	}
	tensors := slices.Insert([]Operand{b.operand(k.In[0]), b.operand(k.In[1])}, int(r.Result), b.operand(k.Out))
	filterRows := r.Out * r.H.Size
	if joins {
		tensors[ir.ConvInput].Buffer = b.join(tensors[ir.ConvInput].Buffer, r.Batch*r.H.In, r.W, r.In, given.In)
		if r.Result == ir.ConvWeight {
			tensors[ir.ConvWeight].Buffer = b.scratch(t, filterRows*given.In)
		} else {
			whole := layout.Window{In: r.W.Size, Out: 1, Size: r.W.Size, Stride: 1, Dilation: 1}
			tensors[ir.ConvWeight].Buffer = b.join(tensors[ir.ConvWeight].Buffer, filterRows, whole, r.In, given.In)
		}
	}
	b.call(op, append(tensors, b.workspace(op))...)
	if joins && r.Result == ir.ConvWeight {
		used := layout.Contiguous([]int{filterRows, given.In}).Slice(1, 0, r.W.Size*r.In, 1)
		b.copy(k.Out.Buffer, plan.Access{Buffer: tensors[ir.ConvWeight].Buffer, Layout: used})
	}
	return nil
}

// channelStep is the multiple of channels that cuDNN's tensor-core kernels want.
const channelStep = 8

// shouldJoin reports whether a convolution has too few channels for tensor cores, as a network's first has.
func shouldJoin(r ir.Conv, t dtype.Type) bool {
	c := joined(r.Conv)
	return r.Result != ir.ConvInput && r.Groups == 1 && r.In >= driver.MinDNNChannels && r.In < channelStep && r.W.Size > 1 && r.Out >= 2*channelStep &&
		c.Batch*c.H.In*c.W.In <= maxUnfoldedBytes/t.Size()/c.In
}

// joined returns the convolution whose channels are the taps of a row of c's window.
func joined(c layout.Conv) layout.Conv {
	c.In = layout.RoundUp(c.In*c.W.Size, channelStep)
	c.W = layout.Window{In: c.W.Out, Out: c.W.Out, Size: 1, Stride: 1, Dilation: 1}
	return c
}

// join returns a copy of [rows, w.In, in] as [rows, w.Out, channels].
func (b *builder) join(x, rows int, w layout.Window, in, channels int) int {
	t, n := b.Buffers[x].Type, rows*w.Out*channels
	g := b.newGeometry(layout.Window{In: 1, Out: 1, Size: 1, Stride: 1, Dilation: 1}, w, rows*w.In*in, n)
	g.Printf("  static constexpr Index groups = 1, in = %d, Joined = %d;\n", in, channels)
	g.Size("Index", "Rows", rows)
	out := b.scratch(t, n)
	b.slide(g, "unfold.cu", "Unfolded<G>::join", n*t.Size()/16, out, x)
	return out
}
