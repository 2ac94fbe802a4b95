package lower

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

// maxUnfoldedBytes bounds the scratch memory of a convolution, unfolded or in cuDNN.
const maxUnfoldedBytes = 512 << 20

// patchType is wider for the input's gradient, whose patches are partial sums.
func patchType(r ir.Conv, t dtype.Type) dtype.Type {
	if r.Result == ir.ConvInput {
		return dtype.Compute(t)
	}
	return t
}

// shouldUnfold reports whether the patches of a convolution fit in scratch memory, and are
// used often enough for cuBLAS to repay storing them. Tensor cores make that sooner for halves.
func shouldUnfold(r ir.Conv, t dtype.Type) bool {
	depth, minOut := r.In*r.Taps(), 128
	if t != dtype.Compute(t) {
		minOut = 16
	}
	columnBytes := r.Groups * (depth*patchType(r, t).Size() + r.Out*t.Size())
	return r.Out >= minOut && depth >= 64 && r.Batch*r.H.Out*r.W.Out <= maxUnfoldedBytes/columnBytes
}

// convolveUnfolded makes each of the three results one product, batched over the
// groups, of the matrices that unfold.cu describes: channels = weights·patches.
func (b *builder) convolveUnfolded(r ir.Conv, k *plan.Kernel) (err error) {
	depth, columns := r.In*r.Taps(), r.Batch*r.H.Out*r.W.Out
	g := b.newGeometry(r.H, r.W, k.In[0].Layout.Len(), k.Value.Len()) // the matrices are bounded, and x is one of these
	g.Printf("  static constexpr Index in = %d, out = %d;\n", r.Groups*r.In, r.Groups*r.Out)
	g.Size("Index", "Batch", r.Batch)
	g.Divisor("Columns", columns)
	run := func(function string, result, input int) {
		b.slide(g, "unfold.cu", "Unfolded<G>::"+function, b.Buffers[result].Len, result, input)
	}
	matrices := func(buffer, rows, cols int) plan.Access {
		return plan.Access{Buffer: buffer, Layout: layout.Contiguous([]int{r.Groups, rows, cols})}
	}
	transposed := func(a plan.Access) plan.Access {
		return plan.Access{Buffer: a.Buffer, Layout: a.Layout.Permute([]int{0, 2, 1})}
	}
	multiply := func(out, x, y plan.Access) error {
		return b.multiply(product{out: out, x: x, y: y, tf32: b.tf32.Convolutions})
	}
	patches := matrices(b.scratch(patchType(r, k.Value.Type), r.Groups*depth*columns), depth, columns)
	channels := matrices(b.scratch(k.Value.Type, r.Groups*r.Out*columns), r.Out, columns)

	switch out, first, second := k.Out.Buffer, k.In[0].Buffer, k.In[1].Buffer; r.Result {
	case ir.ConvOutput:
		run("unfold", patches.Buffer, first)
		err = multiply(channels, matrices(second, r.Out, depth), patches)
		run("to_images", out, channels.Buffer)
	case ir.ConvInput:
		run("to_channels", channels.Buffer, second)
		err = multiply(patches, transposed(matrices(first, r.Out, depth)), channels)
		run("fold", out, patches.Buffer)
	case ir.ConvWeight:
		run("unfold", patches.Buffer, first)
		run("to_channels", channels.Buffer, second)
		err = multiply(matrices(out, r.Out, depth), channels, transposed(patches))
	}
	return err
}
