package lower

import (
	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.ScatterAdd{}.Name()] = buildScatterAdd }

// scatterFan is how many entries of one level of scatter.cu make one of the next.
const scatterFanBits, scatterFan = 5, 1 << 5

func buildScatterAdd(b *builder, k *plan.Kernel) error {
	t, shape, terms := k.Value.Type, k.Value.Shape, k.In[1].Buffer
	batch, m, rows, width := shape[0], k.Value.Args[0].Shape[1], shape[1], shape[2]
	narrow := isNarrow(max(m, rows))
	sorted := b.sort(sorting{order: "AsIndices", narrow: narrow, rows: batch, n: m, k: m}, k.In[0].Buffer)

	pack := min(width&-width, 16/t.Size())
	levels := b.runningSums(t, 1+batch*(m/(scatterFan-1))*width)
	kernel := func(function string, level, rows, threads int, buffers ...int) codegen.Kernel {
		g := b.Sizes("u64")
		g.Printf("  using T = %s;\n  static constexpr bool Narrow = %t, Bounded = %t;\n", codegen.TypeName(t), narrow, width > 1)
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
