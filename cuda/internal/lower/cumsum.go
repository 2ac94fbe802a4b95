package lower

import (
	"fmt"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() {
	routines[ir.CumSum{}.Name()] = func(b *builder, k *plan.Kernel) error {
		shape, t := k.Value.Shape, k.Value.Type
		b.cumSum(k.Out.Buffer, k.In[0].Buffer, t, codegen.TypeName(t), shape[0], shape[1], shape[2])
		return nil
	}
}

const (
	// Lines stay whole if they give work to this many threads. It is the same on
	// every GPU, and so is the order of the additions.
	enoughThreads = 1 << 16
	scanSteps     = 32 // of a thread along a segment
)

func (b *builder) cumSum(out, x int, t dtype.Type, element string, outer, n, inner int) {
	pack := 4
	if t == dtype.Float64 { // a sum of doubles is a lot of code
		pack = 2
	}
	lanes := 1 // with wide lines, neighbouring threads take neighbouring columns
	if inner < 8 {
		lanes = min(layout.CeilPow2(layout.CeilDiv(n, pack)), warp)
	}
	segment := min(n, scanSteps*lanes)
	if outer*inner*lanes >= enoughThreads {
		segment = n
	}
	segments := layout.CeilDiv(n, segment)
	threads := (outer*segments*inner*lanes + 31) &^ 31 // shuffles need whole warps
	g := b.Sizes("u64")
	g.Printf("  using T = %s;\n  using Element = %s;\n", codegen.TypeName(t), element)
	g.Fixed("int", "V", pack)
	g.Flag("Packed", inner == 1 && n%pack == 0)
	g.Size("u64", "Outer", outer)
	g.Size("u64", "N", n)
	g.Size("u64", "Segment", segment)
	g.Divisor("Inner", inner)
	g.Divisor("Segments", segments)
	g.Divisor("Lanes", lanes)
	launch := func(function string, buffers ...int) {
		b.launch(g.Each("cumsum.cu", "CumSum<G>::"+function, threads, b.pointers(buffers...)...))
	}
	if segments == 1 {
		launch("scan", out, x)
		return
	}
	totals := b.runningSums(t, outer*segments*inner)
	launch("totals", totals, x)
	b.cumSum(totals, totals, t, fmt.Sprintf("Running<%s>", codegen.TypeName(t)), outer, segments, inner)
	launch("scan", out, x, totals)
}

// runningSums returns scratch memory for n of running.cu's sums of the given type.
func (b *builder) runningSums(t dtype.Type, n int) int {
	if t != dtype.Int64 {
		n *= 3
	}
	return b.scratch(t, n)
}
