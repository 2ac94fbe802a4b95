package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

type matMulStep struct {
	*plan.Kernel
	typeA, typeB dtype.Type
}

func newMatMul(p *plan.Plan, k *plan.Kernel) step {
	return &matMulStep{k, p.Buffers[k.In[0].Buffer].Type, p.Buffers[k.In[1].Buffer].Type}
}

func (m *matMulStep) run(f *frame) {
	matrix := func(a *plan.Access, t dtype.Type) kernel.Matrix {
		strides := a.Layout.Strides
		return kernel.Matrix{Ptr: unsafe.Add(f.buffers[a.Buffer], a.Layout.Offset*t.Size()), Batch: strides[0], Row: strides[1], Col: strides[2]}
	}
	t, shape := m.Value.Type, m.Out.Layout.Shape
	f.gemm = kernel.Gemm{
		Type: t, TypeA: m.typeA, TypeB: m.typeB, Batch: shape[0], M: shape[1], N: shape[2], K: m.In[0].Layout.Shape[2],
		A: matrix(&m.In[0], m.typeA), B: matrix(&m.In[1], m.typeB), C: matrix(&m.Out, t),
	}
	if f.epilogue != nil {
		f.gemm.Finisher = f
	}
	f.multiply()
}

// multiply runs f.gemm on as many threads as its size repays.
func (f *frame) multiply() {
	g := &f.gemm
	// A multiply-add in registers takes about a quarter of the time of a map's addition, and reading an element all of it.
	threads := 1
	if most := g.Batch * (g.M*g.N/4 + g.M + g.N) * g.K / minWork; most > 1 {
		threads = min(most, kernel.Threads())
	}
	parts := g.Split(threads)
	if threads > 1 {
		kernel.Run(g, parts, &f.scratch)
		return
	}
	for part := 0; part < parts && !f.scratch.Stopped(); part++ {
		g.Do(part, &f.scratch)
	}
}
