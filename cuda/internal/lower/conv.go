package lower

import (
	"errors"
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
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
		p.count, p.n, p.k = p.count*min(w.Stride, w.In), p.n*layout.CeilDiv(w.In, w.Stride), p.k*layout.CeilDiv(w.Size, tapPeriod(w))
	}
	return p
}

// tapPeriod returns how far apart the taps are that can read the same input.
func tapPeriod(w layout.Window) int { return w.Stride / layout.GCD(w.Stride, w.Dilation) }

const (
	tileSide         = 16 // `side` of conv.cu: the least rows, columns and depth of a tile
	minTiledRows     = 5
	minSlabSteps     = 8
	maxUnrolledSteps = 49 // a 7×7 window
	// K is cut into slabs until each multiprocessor has this many threads.
	busyThreads = 4 * windowThreads
)

// convTiling is a block's rows and columns of results. With none, each thread has one result.
type convTiling struct{ rows, cols int }

// fitTile returns the least side of a tile that holds a size, up to a limit.
func fitTile(size, limit int) int { return min(max(layout.CeilPow2(size), tileSide), limit) }

func (p implicitProduct) tile(t dtype.Type, multiprocessors int) convTiling {
	if p.m < minTiledRows {
		return convTiling{}
	}
	// Large tiles gather each element less often, but take more registers and make fewer blocks.
	if large := (convTiling{rows: fitTile(p.m, 128), cols: fitTile(p.n, 128)}); t != dtype.Float64 && p.threads(large) >= multiprocessors*windowThreads {
		return large
	}
	return convTiling{rows: fitTile(p.m, 64), cols: fitTile(p.n, 64)}
}

// threads returns how many a slab takes.
func (p implicitProduct) threads(t convTiling) int {
	if t.rows == 0 {
		return p.count * p.m * p.n
	}
	return p.count * layout.CeilDiv(p.m, t.rows) * layout.CeilDiv(p.n, t.cols) * windowThreads
}

func (b *builder) convolve(k *plan.Kernel) error {
	r, results := k.Value.Routine.(ir.Conv), k.Value.Len()
	if isDepthwise(r) {
		b.convolveDepthwise(r, k)
		return nil
	}
	if r.IsPointwise() {
		return b.convolveUnfolded(r, k)
	}
	if err := b.convolveInDNN(r, k); !errors.Is(err, driver.ErrDeclined) {
		return err
	}
	if shouldUnfold(r, k.Value.Type) {
		return b.convolveUnfolded(r, k)
	}
	p := newImplicitProduct(r, k.In[0].Buffer, k.In[1].Buffer)
	t := p.tile(k.Value.Type, b.Multiprocessors)
	// The slabs take scratch memory only while there are few threads, which bounds it.
	step := max(min(t.rows, tileSide), 1)
	slabs := max(min(b.Multiprocessors*busyThreads/p.threads(t), p.k/(minSlabSteps*step)), 1)
	depth := layout.RoundUp(layout.CeilDiv(p.k, slabs), step)
	slabs = layout.CeilDiv(p.k, depth)
	if b.General && t.rows > 0 { // the slabs decide the bits, and the tiles do not
		t.rows, t.cols = fitTile(p.m, 64), 64
	}
	threads := slabs * p.threads(t)

	g := b.newGeometry(r.H, r.W, k.In[0].Layout.Len(), k.In[1].Layout.Len(), slabs*results, threads)
	g.Printf("  static constexpr Index groups = %d, in = %d, out = %d, period_h = %d, period_w = %d, M = %d;\n",
		r.Groups, r.In, r.Out, tapPeriod(r.H), tapPeriod(r.W), p.m)
	g.Divisor("Count", p.count)
	g.Size("Index", "K", p.k)
	g.Size("Index", "Len", results)
	g.Size("Index", "Depth", depth)
	g.Divisor("N", p.n)
	g.Divisor("Slabs", slabs)
	for i, w := range []layout.Window{r.H, r.W} {
		g.Divisor("Phases"+"HW"[i:i+1], min(w.Stride, w.In))
		g.Divisor("Length"+"HW"[i:i+1], layout.CeilDiv(w.In, w.Stride))
	}
	function := fmt.Sprintf("tiled<%s<G>, %d, %d>", p.name, t.rows, t.cols)
	if t.rows == 0 {
		unroll := 4
		if !b.General && depth <= maxUnrolledSteps {
			unroll = maxUnrolledSteps
		}
		function = fmt.Sprintf("direct<%s<G>, %d>", p.name, unroll)
	} else {
		g.Divisor("Across", layout.CeilDiv(p.n, t.cols))
	}
	if slabs == 1 {
		b.slide(g, "conv.cu", function, threads, k.Out.Buffer, p.a, p.b)
		return nil
	}
	sums := b.scratch(dtype.Compute(k.Value.Type), slabs*results)
	b.slide(g, "conv.cu", function, threads, sums, p.a, p.b)
	b.addSlabs(plan.Access{Buffer: k.Out.Buffer, Layout: k.Out.Layout.Coalesced()}, sums)
	return nil
}

// tiles returns the kernel of Tiled products, which may be a convolution.
func (b *builder) tiles(p *schedule.Products) codegen.Kernel {
	if p.Conv == nil {
		return b.Tiles(p, b.Sizes("u32"))
	}
	g := b.newGeometry(p.Conv.H, p.Conv.W)
	g.Fixed("Index", "In", p.Conv.In)
	return b.Tiles(p, g.Sizes)
}

// addSlabs sums a buffer that has several times the elements of out.
func (b *builder) addSlabs(out plan.Access, slabs int) {
	t, n, results := b.Buffers[slabs].Type, b.Buffers[slabs].Len, out.Layout.Len()
	sum := ir.NewBuilder(Target).Param(0, t, []int{2}).Reduce(ir.Reduction{Kind: ir.Sum}, []int{0}, t)
	b.launch(b.Reduce(&plan.Kernel{
		Op: ir.Reduce, Value: sum, N: n, Outer: 1, Len: n / results, Inner: results, Out: out,
		Code: []plan.Instr{{Op: ir.Param, Type: t, Access: plan.Access{Buffer: slabs, Layout: layout.Contiguous([]int{n})}}},
	}, nil, true))
}
