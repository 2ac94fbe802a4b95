package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

type matMulStep struct{ *plan.Kernel }

func newMatMul(k *plan.Kernel) step { return matMulStep{k} }

func (m matMulStep) run(f *frame) {
	t := m.Value.Type
	matrix := func(a plan.Access) kernel.Matrix {
		strides := a.Layout.Strides
		return kernel.Matrix{Ptr: unsafe.Add(f.buffers[a.Buffer], a.Layout.Offset*t.Size()), Batch: strides[0], Row: strides[1], Col: strides[2]}
	}
	shape := m.Out.Layout.Shape
	f.gemm = kernel.Gemm{
		Type: t, Batch: shape[0], M: shape[1], N: shape[2], K: m.In[0].Layout.Shape[2],
		A: matrix(m.In[0]), B: matrix(m.In[1]), C: matrix(m.Out),
	}
	if f.epilogue != nil {
		f.gemm.Finisher = f
	}
	f.multiply()
}

// multiply runs f.gemm on as many threads as its size repays.
func (f *frame) multiply() {
	g := &f.gemm
	// A multiply-add in registers takes about a quarter of the time of a map's addition.
	threads := min(max(g.Batch*g.M*g.N/4*g.K/minWork, 1), kernel.Threads())
	parts := g.Split(threads)
	if threads > 1 {
		kernel.Run(g, parts, &f.scratch)
		return
	}
	for part := 0; part < parts && !f.scratch.Stopped(); part++ {
		g.Do(part, &f.scratch)
	}
}
