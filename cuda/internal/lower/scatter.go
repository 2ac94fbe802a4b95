package lower

import (
	"math/bits"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.ScatterAdd{}.Name()] = buildScatterAdd }

// scatterFan is how many entries of one level of scatter.cu make one of the next.
const scatterFanBits, scatterFan = 5, 1 << 5

// maxBins is the most sums that a warp of bins.cu keeps.
const maxBins = 1024

// suitsBins reports whether a row has enough work for a warp, and not too much. One takes long over
// many keys, which only a large batch makes up for, and each window reads all of them.
func suitsBins(batch, m, rows int) bool {
	return max(m, rows) >= warp && (m <= 2*maxBins || batch >= 64 && rows <= 8*maxBins)
}

func (b *builder) scatterToBins(k *plan.Kernel, batch, m, rows int) {
	window, buffers := maxBins, []int{k.Out.Buffer}
	if !b.General {
		window = min(window, rows)
	}
	for _, in := range k.In {
		buffers = append(buffers, in.Buffer)
	}
	g, windows := b.Sizes("u64"), layout.CeilDiv(rows, window)
	g.Fixed("int", "Window", window)
	g.Fixed("int", "Bits", bits.Len(uint(window-1)))
	g.Size("u64", "M", m)
	g.Size("u64", "Rows", rows)
	g.Divisor("Windows", windows)
	b.launch(g.Call("bins.cu", "scatter_to_bins", batch*windows, warp, b.pointers(buffers...)...))
}

func buildScatterAdd(b *builder, k *plan.Kernel) error {
	t, shape, terms := k.Value.Type, k.Value.Shape, k.In[1].Buffer
	batch, m, rows, width := shape[0], k.Value.Args[0].Shape[1], shape[1], shape[2]
	if width == 1 && suitsBins(batch, m, rows) {
		b.scatterToBins(k, batch, m, rows)
		return nil
	}
	order := sorting{order: "AsIndices", keyBits: bits.Len(uint(rows - 1)), rows: batch, n: m, k: m}
	sorted := b.sort(order, k.In[0].Buffer)

	pack := min(width&-width, 16/t.Size())
	levels := b.runningSums(t, 1+batch*(m/(scatterFan-1))*width)
	kernel := func(function string, level, rows, threads int, buffers ...int) codegen.Kernel {
		g := b.Sizes("u64")
		g.Printf("  using T = %s;\n  static constexpr bool Narrow = %t, Bounded = %t;\n", codegen.TypeName(t), order.isNarrow(), width > 1)
		g.Fixed("int", "V", pack)
		g.Fixed("int", "FanBits", scatterFanBits)
		g.Size("int", "Level", level)
		g.Size("u64", "Batch", batch)
		g.Size("u64", "M", m)
		g.Divisor("Rows", rows)
		g.Divisor("Width", width)
		return g.Each("scatter.cu", "Scatter<G>::"+function, threads, b.pointers(buffers...)...)
	}
	addLevel := func(level int) codegen.Kernel {
		entries := m >> (scatterFanBits * level)
		return kernel("level", level, entries, batch*entries*width/pack, levels, sorted, terms)
	}
	for level := 1; m>>(scatterFanBits*(level-1)) > 2*scatterFan; level++ {
		b.launch(addLevel(level))
	}
	bounds := sorted // not read for a width of 1
	if width > 1 {
		bounds = b.scratch(dtype.Int64, rows+1)
		b.launch(kernel("bound", 0, rows, rows+1, bounds, sorted))
	}
	buffers := []int{k.Out.Buffer, levels, sorted, terms, bounds}
	if len(k.In) > 2 {
		buffers = append(buffers, k.In[2].Buffer)
	}
	results := kernel("results", 0, rows, batch*rows*width/pack, buffers...)
	results.Sibling = func() codegen.Kernel { return addLevel(1) }
	b.launch(results)
	return nil
}
