package lower

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	strip = 4 // the pixels that a thread takes
	// A thread holds the pixels that a row of the window reaches, which bounds that.
	maxReach = 8
	// So few strips for each thread would leave more sums than they read pixels.
	minSlabStrips = 4
)

func isDepthwise(r ir.Conv) bool {
	reach := (r.W.Size - 1) * r.W.Dilation
	return r.In == 1 && r.Out == 1 && r.W.Stride <= 2 && reach <= maxReach && r.W.Padding <= maxReach
}

// convolveDepthwise launches the kernels of depthwise.cu.
func (b *builder) convolveDepthwise(r ir.Conv, k *plan.Kernel) {
	t, weights := k.Value.Type, r.Groups*r.Taps()
	vector, rows, width := min(r.Groups&-r.Groups, 16/t.Size()), r.Batch*r.H.Out, r.W.Out
	if r.W.Size > 3 {
		vector = min(vector, 4)
	}
	if r.Result == ir.ConvInput {
		rows, width = r.Batch*r.H.In, r.W.In
	}
	packs, strips := r.Groups/vector, layout.CeilDiv(width, strip)
	slabs := max(min(b.Multiprocessors*busyThreads/2/(packs*r.H.Size), rows*strips/minSlabStrips), 1)
	g := b.newGeometry(r.H, r.W, k.In[0].Layout.Len(), k.In[1].Layout.Len(), k.Value.Len(), slabs*weights)
	g.Printf("  static constexpr int V = %d, Strip = %d;\n  static constexpr Index Channels = %d;\n", vector, strip, r.Groups)
	g.Size("Index", "Rows", rows)
	g.Divisor("Strips", strips)
	// The position among the weights of each that the kernels have.
	byTap := layout.Contiguous([]int{r.Groups, r.Taps()}).Permute([]int{1, 0}).Coalesced()

	if r.Result == ir.ConvWeight {
		g.Size("Index", "Slabs", slabs)
		sums := b.scratch(dtype.Compute(t), slabs*weights)
		b.slide(g, "depthwise.cu", "Depthwise<G>::weight_sums", slabs*packs*r.H.Size, sums, k.In[0].Buffer, k.In[1].Buffer)
		b.addSlabs(plan.Access{Buffer: k.Out.Buffer, Layout: byTap}, sums)
		return
	}
	function, in, w := "Depthwise<G>::apply<false>", k.In[0].Buffer, k.In[1].Buffer
	if r.Result == ir.ConvInput {
		function, in, w = "Depthwise<G>::apply<true>", w, in
	}
	moved := b.scratch(t, weights)
	b.copy(moved, plan.Access{Buffer: w, Layout: byTap})
	b.slide(g, "depthwise.cu", function, rows*strips*packs, k.Out.Buffer, in, moved)
}
