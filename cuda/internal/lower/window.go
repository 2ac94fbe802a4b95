package lower

import (
	"fmt"
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/internal/layout"
)

const (
	windowThreads = 256 // per block, for all kernels of convolutions and pools
	warp          = 32
)

func divideUp(a, b int) int { return (a + b - 1) / b }

// geometry is the struct G that conv.cu and pool.cu take.
type geometry struct {
	wide   bool // whether its Index has 64 bits
	fields string
}

// newGeometry chooses an index type that holds the sum of any two of the counts or positions in the windows.
func newGeometry(h, w layout.Window, counts ...int) *geometry {
	windows := []layout.Window{h, w}
	for _, a := range windows {
		counts = append(counts, a.In+2*a.Padding+a.Stride+a.Size*a.Dilation)
	}
	g := &geometry{wide: slices.Max(counts) >= 1<<30}
	for i, a := range windows {
		g.fields += fmt.Sprintf("  using %c = Window<Index, %d, %d, %d, %d, %d, %d>;\n", "HW"[i], a.In, a.Out, a.Size, a.Stride, a.Padding, a.Dilation)
	}
	return g
}

func (g *geometry) index() string {
	if g.wide {
		return "u64"
	}
	return "u32"
}

// define adds constants of the index type.
func (g *geometry) define(format string, values ...any) {
	g.fields += "  static constexpr Index " + fmt.Sprintf(format, values...) + ";\n"
}

// slide adds a step that calls a function of the header, on at least the given number of threads.
func (b *builder) slide(g *geometry, header, function string, threads int, buffers ...int) {
	params := make([]codegen.Param, len(buffers))
	for i, buffer := range buffers {
		params[i] = b.Pointer(buffer)
	}
	k := codegen.Call(header, function, divideUp(threads, windowThreads), windowThreads, params...)
	k.Declarations = fmt.Sprintf("struct G {\n  using Index = %s;\n%s};\n", g.index(), g.fields)
	b.launch(k)
}
