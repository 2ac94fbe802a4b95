package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	windowThreads = 256 // per block, for all kernels of convolutions and pools
	warp          = 32
)

// geometry is the struct G that conv.cu, unfold.cu and pool.cu take.
type geometry struct {
	*codegen.Sizes
	wide bool // whether its Index has 64 bits
}

// newGeometry chooses an index type that holds the sum of any two of the counts or positions in the windows.
func (b *builder) newGeometry(h, w layout.Window, counts ...int) geometry {
	windows := []layout.Window{h, w}
	for _, a := range windows {
		counts = append(counts, a.Extent())
	}
	g := geometry{Sizes: b.Sizes("u32")}
	if slices.Max(counts) >= 1<<30 {
		g = geometry{b.Sizes("u64"), true}
	}
	for i, a := range windows {
		axis := "HW"[i : i+1]
		g.Printf("  using %s = Window<Index, %d, %d, %d, %d>;\n", axis, a.Size, a.Stride, a.Padding, a.Dilation)
		g.Divisor("In"+axis, a.In)
		g.Divisor("Out"+axis, a.Out)
	}
	g.Divisor("Plane", h.In*w.In)
	g.Divisor("Pixels", h.Out*w.Out)
	return g
}

// slide adds a step that calls a function of the header, on at least the given number of threads.
func (b *builder) slide(g geometry, header, function string, threads int, buffers ...int) {
	b.launch(g.Call(header, function, layout.CeilDiv(threads, windowThreads), windowThreads, b.pointers(buffers...)...))
}
