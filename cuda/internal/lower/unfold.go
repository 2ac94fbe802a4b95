package lower

import (
	"slices"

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

// convolveUnfolded makes each of the three results one product, batched over the groups: y = patches·wᵀ.
func (b *builder) convolveUnfolded(r ir.Conv, k *plan.Kernel) error {
	depth, pixels := r.In*r.Taps(), r.Batch*r.H.Out*r.W.Out
	tensors := slices.Insert([]int{k.In[0].Buffer, k.In[1].Buffer}, int(r.Result), k.Out.Buffer)
	x, patches := tensors[ir.ConvInput], tensors[ir.ConvInput]
	move := func(function string, result, input int) {
		if r.IsPointwise() {
			return
		}
		g := b.newGeometry(r.H, r.W, r.Batch*r.H.In*r.W.In*r.Groups*r.In) // the patches are bounded
		g.Printf("  static constexpr Index groups = %d, in = %d;\n", r.Groups, r.In)
		g.Size("Index", "Batch", r.Batch)
		b.slide(g, "unfold.cu", "Unfolded<G>::"+function, b.Buffers[result].Len, result, input)
	}
	if !r.IsPointwise() {
		patches = b.scratch(patchType(r, k.Value.Type), pixels*r.Groups*depth)
	}
	matrices := func(buffer int, shape []int, order ...int) plan.Access {
		return plan.Access{Buffer: buffer, Layout: layout.Contiguous(shape).Permute(order)}
	}
	p := matrices(patches, []int{pixels, r.Groups, depth}, 1, 0, 2)
	w := func(order ...int) plan.Access {
		return matrices(tensors[ir.ConvWeight], []int{r.Groups, r.Out, depth}, order...)
	}
	y := func(order ...int) plan.Access {
		return matrices(tensors[ir.ConvOutput], []int{pixels, r.Groups, r.Out}, order...)
	}
	multiply := func(out, x, y plan.Access) error {
		return b.multiply(product{out: out, x: x, y: y, tf32: b.tf32.Convolutions})
	}
	switch r.Result {
	case ir.ConvOutput:
		move("unfold", patches, x)
		return multiply(y(1, 0, 2), p, w(0, 2, 1))
	case ir.ConvWeight:
		move("unfold", patches, x)
		return multiply(w(0, 1, 2), y(1, 2, 0), p)
	}
	err := multiply(p, y(1, 0, 2), w(0, 1, 2))
	move("fold", x, patches)
	return err
}
