package lower

import (
	"math"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.Pool{}.Name()] = (*builder).pool }

func (b *builder) pool(k *plan.Kernel) error {
	r := k.Value.Routine.(ir.Pool)
	inputs, outputs, lanes := r.Planes*r.H.In*r.W.In, r.Planes*r.H.Out*r.W.Out, 1
	channels := max(r.Channels, 1)
	// Threads share a wide window, or each of a warp would read from another line of the cache.
	if wide := r.W.Reads(r.W.Out / 2).Count; wide >= warp && channels < warp {
		lanes = warp
	} else if wide >= warp/2 && channels == 1 {
		lanes = warp / 8
	}
	vector := min(channels&-channels, 16/k.Value.Type.Size())
	if r.Kind == ir.PoolAverage || r.Kind == ir.PoolSpread { // whose sums take more registers
		vector = min(vector, 4)
	}
	g := b.newGeometry(r.H, r.W, inputs, outputs*lanes)
	g.Printf("  static constexpr Index Threads = %d, Channels = %d, count_padding = %t;\n", windowThreads, channels, r.CountPadding)
	g.Fixed("int", "V", vector)
	g.Size("Index", "Planes", r.Planes)
	g.Divisor("Lanes", lanes)
	launch := func(function string, threads int, buffers ...int) {
		b.slide(g, "pool.cu", "Pooling<G>::"+function, threads/vector, buffers...)
	}
	out, first, last := k.Out.Buffer, k.In[0].Buffer, k.In[len(k.In)-1].Buffer
	switch r.Kind {
	case ir.PoolMax:
		launch("largest", outputs*lanes, out, first)
	case ir.PoolGather:
		launch("gather", outputs*lanes, out, first, last)
	case ir.PoolScatter:
		index := dtype.Int32
		if area := span(r.H) * span(r.W); 0 < area && area < math.MaxUint8 {
			index = dtype.Uint8
		} else if g.wide {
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

// span returns how many inputs a window covers, up to 256, or 0 if it adapts to them.
func span(w layout.Window) int { return min(max((w.Size-1)*w.Dilation+1, 0), 256*min(w.Size, 1)) }
