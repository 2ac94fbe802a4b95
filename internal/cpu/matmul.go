package cpu

import (
	"sync/atomic"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

type matMulStep struct {
	*plan.Kernel
	typeA, typeB dtype.Type
	packed       any // the key of the weights' packed copy, if that is worth keeping
	paired       any // the key of their memo, if the product suits pairs
}

type packedKey struct {
	t                             dtype.Type
	offset, depth, cols, row, col int
}

// pairMemo makes the memo of kernel.Pairing, and is its key.
type pairMemo struct {
	packedKey
	batches, batch int
}

func (pairMemo) fill(_ *frame, dst unsafe.Pointer) { *(*uint32)(dst) = 0 }

// maxKept is the most bytes that a program may take in, for its weights to be kept twice.
const maxKept = 256 << 20

func newMatMul(p *plan.Plan, k *plan.Kernel) *matMulStep {
	m := &matMulStep{Kernel: k, typeA: p.Buffers[k.In[0].Buffer].Type, typeB: p.Buffers[k.In[1].Buffer].Type}
	g := m.gemm()
	key := packedKey{g.Type, k.In[1].Layout.Offset, g.K, g.N, g.B.Row, g.B.Col}
	if g.SuitsPairs() {
		m.paired = pairMemo{key, g.Batch, g.B.Batch}
	}
	if g.WantsPacked() && !p.IsBody && p.Buffers[k.In[1].Buffer].Slot != plan.Arena && !p.Kernels[len(p.Kernels)-1].Commit {
		bytes := 0
		for _, b := range p.Buffers {
			if b.Slot != plan.Arena {
				bytes += b.Bytes()
			}
		}
		if bytes <= maxKept && g.K <= p.Buffers[k.In[1].Buffer].Len/g.N { // and it is no broadcast
			m.packed = key
		}
	}
	return m
}

// gemm returns the product without its addresses.
func (m *matMulStep) gemm() kernel.Gemm {
	matrix := func(a *plan.Access) kernel.Matrix {
		return kernel.Matrix{Batch: a.Layout.Strides[0], Row: a.Layout.Strides[1], Col: a.Layout.Strides[2]}
	}
	shape := m.Out.Layout.Shape
	return kernel.Gemm{
		Type: m.Value.Type, TypeA: m.typeA, TypeB: m.typeB, Batch: shape[0], M: shape[1], N: shape[2], K: m.In[0].Layout.Shape[2],
		A: matrix(&m.In[0]), B: matrix(&m.In[1]), C: matrix(&m.Out),
	}
}

func (m *matMulStep) fill(f *frame, dst unsafe.Pointer) {
	f.form = dst
	f.parallel(m, f.gemm.PackParts())
}

func (*matMulStep) do(f *frame, part int, s *kernel.Scratch) { f.gemm.Pack(f.form, part, s) }

func (m *matMulStep) run(f *frame) {
	address := func(a *plan.Access, t dtype.Type) unsafe.Pointer {
		return unsafe.Add(f.buffers[a.Buffer], a.Layout.Offset*t.Size())
	}
	g := &f.gemm
	*g = m.gemm()
	g.A.Ptr, g.B.Ptr, g.C.Ptr = address(&m.In[0], m.typeA), address(&m.In[1], m.typeB), address(&m.Out, g.Type)
	if m.paired != nil {
		f.pairing.Pair(g, (*atomic.Uint32)(f.kept(m.In[1].Buffer, m.paired, 4, m.paired.(filler))), &f.scratch)
	}
	if m.packed != nil {
		g.Packed = f.kept(m.In[1].Buffer, m.packed, g.PackedBytes(), m)
	}
	if g.Packed == nil && g.RepaysPacking() {
		g.Packed = f.forms.Memory(g.PackedBytes())
		m.fill(f, g.Packed)
	}
	if f.epilogue != nil {
		f.gemm.Finisher = f
	}
	if slabs := slabsOf(&f.gemm); slabs > 1 {
		f.multiplyInSlabs(slabs)
	} else {
		f.multiply()
	}
}

// slabsOf returns into how many pieces to cut the depth of a product. If a few rows wait for
// weights with short rows, threads must share out those rows, to each read contiguous memory.
func slabsOf(g *kernel.Gemm) int {
	const fewRows, longRow, leastSlab, mostSlabs = 8, 1 << 13, 1 << 15, 8
	slabs := 1
	if g.Batch == 1 && g.M <= fewRows && g.B.Col == 1 && g.N > g.M && g.N < longRow && g.C.Row == g.N && g.C.Col == 1 {
		for slabs < mostSlabs && g.K%(16*slabs) == 0 && g.K*g.N >= 2*slabs*leastSlab {
			slabs *= 2
		}
	}
	return slabs
}

// multiplyInSlabs adds up the products of the slabs, as a row of ones times those.
func (f *frame) multiplyInSlabs(slabs int) {
	whole, g, size := f.gemm, &f.gemm, f.gemm.Type.Size()
	n := g.M * g.N
	partial := f.scratch.Panels((n + 1) * slabs * size)
	g.Batch, g.K, g.Finisher = slabs, g.K/slabs, nil
	g.A.Batch, g.B.Batch, g.C.Batch, g.C.Ptr = g.K*g.A.Col, g.K*g.B.Row, n, partial
	f.multiply()
	ones := unsafe.Add(partial, n*slabs*size)
	if g.Type == dtype.Float32 {
		kernel.Fill(kernel.Slice[float32](ones, slabs), 1)
	} else {
		kernel.Fill(kernel.Slice[float64](ones, slabs), 1)
	}
	*g = kernel.Gemm{
		Type: g.Type, Batch: 1, M: 1, N: n, K: slabs, Finisher: whole.Finisher,
		A: kernel.Matrix{Ptr: ones, Row: slabs, Col: 1}, B: kernel.Matrix{Ptr: partial, Row: n, Col: 1}, C: kernel.Matrix{Ptr: whole.C.Ptr, Row: n, Col: 1},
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
