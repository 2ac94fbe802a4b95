package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.Pool{}.Name()] = byFloat(newPool[float32], newPool[float64]) }

func newPool[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Pool)
	p := kernel.NewPool[T](r.Pool)
	in, out := r.H.In*r.W.In, r.H.Out*r.W.Out
	plane := func(f *frame, a *plan.Access, i, size int) []T { return elements[T](f, a)[i*size:][:size] }
	dst, a, b := &k.Out, &k.In[0], &k.In[len(k.In)-1]
	return newPass(r.Planes, 8*r.Planes*(in+out), func(f *frame, i int, _ *kernel.Scratch) {
		switch r.Kind {
		case ir.PoolMax:
			p.Max(plane(f, dst, i, out), plane(f, a, i, in))
		case ir.PoolGather:
			p.Gather(plane(f, dst, i, out), plane(f, a, i, in), plane(f, b, i, in))
		case ir.PoolScatter:
			p.Scatter(plane(f, dst, i, in), plane(f, a, i, in), plane(f, b, i, out))
		case ir.PoolAverage:
			p.Average(plane(f, dst, i, out), plane(f, a, i, in))
		case ir.PoolSpread:
			p.Spread(plane(f, dst, i, in), plane(f, a, i, out))
		}
	})
}
