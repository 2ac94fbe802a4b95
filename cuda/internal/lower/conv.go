package lower

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.Conv{}.Name()] = (*builder).convolve }

// implicitProduct is a convolution as conv.cu sees it: count products of m×k and k×n matrices.
type implicitProduct struct {
	name           string
	count, m, n, k int
	a, b           int // the buffers that the operands are gathered from
}

func newImplicitProduct(r ir.Conv, first, second int) implicitProduct {
	columns, depth := r.Batch*r.H.Out*r.W.Out, r.In*r.Taps()
	switch r.Result {
	case ir.ConvOutput:
		return implicitProduct{"Forward", r.Groups, r.Out, columns, depth, second, first}
	case ir.ConvWeight:
		return implicitProduct{"WeightGrad", r.Groups, r.Out, depth, columns, second, first}
	}
	p := implicitProduct{"InputGrad", r.Groups, r.In, r.Batch, r.Out, first, second}
	for _, w := range []layout.Window{r.H, r.W} {
		p.count, p.n, p.k = p.count*min(w.Stride, w.In), p.n*divideUp(w.In, w.Stride), p.k*divideUp(w.Size, tapPeriod(w))
	}
	return p
}

// tapPeriod returns how far apart the taps are that can read the same input.
func tapPeriod(w layout.Window) int {
	common := w.Stride
	for rest := w.Dilation; rest != 0; {
		common, rest = rest, common%rest
	}
	return w.Stride / common
}

const (
	tileSide     = 16 // `side` of conv.cu: the least rows, columns and depth of a tile
	minTiledRows = 5
	minSlabSteps = 8
	// K is cut into slabs until each multiprocessor has this many threads.
	busyThreads = 4 * windowThreads
)

// schedule returns the kernel's call, the threads that it takes per slab, and its step along K.
func (p implicitProduct) schedule(t dtype.Type, multiprocessors int) (function string, threads, step int) {
	if p.m < minTiledRows {
		lanes := 1
		if p.name == "WeightGrad" { // there K runs along memory
			lanes = warp
		}
		return fmt.Sprintf("direct<G, %s<G>, %d>", p.name, lanes), p.count * p.m * p.n * lanes, lanes
	}
	fit := func(size, limit int) int {
		side := tileSide
		for side < min(size, limit) {
			side *= 2
		}
		return side
	}
	blocks := func(rows, cols int) int { return p.count * divideUp(p.m, rows) * divideUp(p.n, cols) }
	// Large tiles gather each element less often, but take more registers and make fewer blocks.
	rows, cols := fit(p.m, 128), fit(p.n, 128)
	if t == dtype.Float64 || blocks(rows, cols) < multiprocessors {
		rows, cols = fit(p.m, 64), fit(p.n, 64)
	}
	return fmt.Sprintf("tiled<G, %s<G>, %d, %d>", p.name, rows, cols), blocks(rows, cols) * windowThreads, tileSide
}

func (b *builder) convolve(k *plan.Kernel) error {
	r, results := k.Value.Routine.(ir.Conv), k.Value.Len()
	if err := b.convolveInDNN(r, k); !errors.Is(err, driver.ErrDeclined) {
		return err
	}
	if shouldUnfold(r, k.Value.Type) {
		return b.convolveUnfolded(r, k)
	}
	p := newImplicitProduct(r, k.In[0].Buffer, k.In[1].Buffer)
	function, threads, step := p.schedule(k.Value.Type, b.Multiprocessors)
	// The slabs take scratch memory only while there are few threads, which bounds it.
	slabs := max(min(b.Multiprocessors*busyThreads/threads, p.k/(minSlabSteps*step)), 1)
	depth := divideUp(divideUp(p.k, slabs), step) * step
	slabs = divideUp(p.k, depth)

	g := newGeometry(r.H, r.W, k.In[0].Layout.Len(), k.In[1].Layout.Len(), slabs*results, slabs*threads)
	g.define("groups = %d, in = %d, out = %d, period_h = %d, period_w = %d", r.Groups, r.In, r.Out, tapPeriod(r.H), tapPeriod(r.W))
	g.define("Count = %d, M = %d, N = %d, K = %d, Len = %d, Slabs = %d, Depth = %d", p.count, p.m, p.n, p.k, results, slabs, depth)
	if slabs == 1 {
		b.slide(g, "conv.cu", function, threads, k.Out.Buffer, p.a, p.b)
		return nil
	}
	sums, lanes := b.scratch(dtype.Compute(k.Value.Type), slabs*results), 1
	if slabs >= 2*warp {
		lanes = warp
	}
	b.slide(g, "conv.cu", function, slabs*threads, sums, p.a, p.b)
	b.slide(g, "conv.cu", fmt.Sprintf("add_slabs<G, %d>", lanes), results*lanes, k.Out.Buffer, sums)
	return nil
}
