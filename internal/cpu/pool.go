package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.Pool{}.Name()] = byFloat(newPool[float32], newPool[float64]) }

func newPool[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Pool)
	p := kernel.NewPool[T](r.Pool)
	in, out := r.H.In*r.W.In, r.H.Out*r.W.Out
	plane := func(f *frame, a *plan.Access, i, size int) []T { return elements[T](f, a)[i*size:][:size] }
	dst, a, b := &k.Out, &k.In[0], &k.In[len(k.In)-1]
	planes := newPass(r.Planes, 8*r.Planes*(in+out), func(f *frame, i int, s *kernel.Scratch) {
		switch r.Kind {
		case ir.PoolMax:
			p.Max(plane(f, dst, i, out), plane(f, a, i, in), s)
		case ir.PoolGather:
			p.Gather(plane(f, dst, i, out), plane(f, a, i, in), plane(f, b, i, in), s)
		case ir.PoolScatter:
			p.Scatter(plane(f, dst, i, in), plane(f, a, i, in), plane(f, b, i, out), s)
		case ir.PoolAverage:
			p.Average(plane(f, dst, i, out), plane(f, a, i, in), s)
		case ir.PoolSpread:
			p.Spread(plane(f, dst, i, in), plane(f, a, i, out), s)
		}
	})
	return &poolStep{planes, r.H.Out + r.W.Out}
}

type poolStep struct {
	*pass
	lines int // rows and columns, for each of which the kernel keeps a window and a divisor
}

func (p *poolStep) tableBytes() int { return p.lines * int(unsafe.Sizeof(layout.Span{})+8) }
