package lower

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
)

func init() { routines[ir.Pool{}.Name()] = (*builder).pool }

func (b *builder) pool(k *plan.Kernel) error {
	r := k.Value.Routine.(ir.Pool)
	inputs, outputs, lanes := r.Planes*r.H.In*r.W.In, r.Planes*r.H.Out*r.W.Out, 1
	channels := max(r.Channels, 1)
	if r.W.Reads(r.W.Out/2).Count >= warp && channels < warp {
		lanes = warp
	}
	g := b.newGeometry(r.H, r.W, inputs, outputs*lanes)
	g.Printf("  static constexpr Index Threads = %d, Channels = %d, count_padding = %t;\n", windowThreads, channels, r.CountPadding)
	g.Size("Index", "Planes", r.Planes)
	g.Divisor("Lanes", lanes)
	launch := func(function string, threads int, buffers ...int) {
		b.slide(g, "pool.cu", "Pooling<G>::"+function, threads, buffers...)
	}
	out, first, last := k.Out.Buffer, k.In[0].Buffer, k.In[len(k.In)-1].Buffer
	switch r.Kind {
	case ir.PoolMax:
		launch("largest", outputs*lanes, out, first)
	case ir.PoolGather:
		launch("gather", outputs*lanes, out, first, last)
	case ir.PoolScatter:
		index := dtype.Int32
		if g.wide {
			index = dtype.Int64
		}
		peaks := b.scratch(index, outputs)
		launch("locate", outputs*lanes, peaks, first)
		launch("scatter", inputs, out, peaks, last)
	case ir.PoolAverage:
		launch("average", outputs*lanes, out, first)
	case ir.PoolSpread:
		launch("spread", inputs, out, first)
	}
	return nil
}
