package lower

import (
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.ScatterAdd{}.Name()] = buildScatterAdd }

// scatterFan is how many entries of one level of scatter.cu make one of the next.
const scatterFan = 32

func buildScatterAdd(b *builder, k *plan.Kernel) error {
	t, shape, terms := k.Value.Type, k.Value.Shape, k.In[1].Buffer
	batch, m, rows, width := shape[0], k.Value.Args[0].Shape[1], shape[1], shape[2]
	narrow := isNarrow(max(m, rows))
	sorted := b.sort(sorting{order: "AsIndices", narrow: narrow, rows: batch, n: m, k: m}, k.In[0].Buffer)

	pack := min(width&-width, 16/t.Size())
	template := fmt.Sprintf("Scatter<%s, %t, %d, %d, %d, %d, %d, %d>", codegen.TypeName(t), narrow, batch, m, rows, width, pack, scatterFan)
	levels := b.runningSums(t, 1+batch*(m/(scatterFan-1))*width)
	for below := 1; m/below > 2*scatterFan; below *= scatterFan {
		span := below * scatterFan
		b.each("scatter.cu", fmt.Sprintf("%s::level<%d>", template, span), batch*(m/span)*width/pack, levels, sorted, terms)
	}
	bounds := sorted // not read for a width of 1
	if width > 1 {
		bounds = b.scratch(dtype.Int64, rows+1)
		b.each("scatter.cu", template+"::bound", rows+1, bounds, sorted)
	}
	buffers := []int{k.Out.Buffer, levels, sorted, terms, bounds}
	if len(k.In) > 2 {
		buffers = append(buffers, k.In[2].Buffer)
	}
	b.each("scatter.cu", template+"::results", batch*rows*width/pack, buffers...)
	return nil
}
