package cpu

import (
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() { routines[ir.Conv{}.Name()] = byFloat(newConv[float32], newConv[float64]) }

// byFloat picks a routine's compiler by the type of the result.
func byFloat(single, double func(*plan.Kernel) step) func(*plan.Kernel) step {
	return func(k *plan.Kernel) step {
		if k.Value.Type == dtype.Float32 {
			return single(k)
		}
		return double(k)
	}
}

// elements returns an argument or the result of a routine.
func elements[T any](f *frame, a *plan.Access) []T {
	return kernel.Slice[T](f.buffers[a.Buffer], a.Layout.Len())
}

// pass is a step in parts, which it hands to the threads in runs long enough to repay that.
type pass struct {
	parts, chunk int
	work         func(f *frame, part int, s *kernel.Scratch)
}

// newPass takes the cost of all parts together, in additions.
func newPass(parts, cost int, work func(f *frame, part int, s *kernel.Scratch)) *pass {
	return &pass{parts, max(ceilDiv(minWork, max(cost/parts, 1)), parts/(16*kernel.Threads())), work}
}

func (p *pass) run(f *frame) { f.parallel(p, ceilDiv(p.parts, p.chunk)) }

func (p *pass) do(f *frame, chunk int, s *kernel.Scratch) {
	for part := chunk * p.chunk; part < min((chunk+1)*p.chunk, p.parts) && !s.Stopped(); part++ {
		p.work(f, part, s)
	}
}

func newConv[T float32 | float64](k *plan.Kernel) step {
	r := k.Value.Routine.(ir.Conv)
	c := kernel.NewConv[T](k.Value.Type, r.Conv)
	out, a, b := &k.Out, &k.In[0], &k.In[1]
	cost := r.Batch * r.Groups * r.In * r.Taps() * r.H.Out * r.W.Out * (1 + r.Out/4)
	switch r.Result {
	case ir.ConvOutput:
		return newPass(c.ForwardParts(), cost, func(f *frame, part int, s *kernel.Scratch) {
			c.Forward(part, elements[T](f, out), elements[T](f, a), elements[T](f, b), s)
		})
	case ir.ConvInput:
		return newPass(c.InputGradParts(), cost, func(f *frame, part int, s *kernel.Scratch) {
			c.InputGrad(part, elements[T](f, out), elements[T](f, a), elements[T](f, b), s)
		})
	}
	bytes := c.Partials() * k.Value.Type.Size()
	partials := func(f *frame) []T { return kernel.Slice[T](f.shared.Memory(bytes), c.Partials()) }
	return &weightGradStep{
		bytes: bytes,
		slabs: newPass(c.WeightGradParts(), cost, func(f *frame, part int, s *kernel.Scratch) {
			c.WeightGrad(part, partials(f), elements[T](f, a), elements[T](f, b), s)
		}),
		sum: newPass(c.WeightSumParts(), c.Partials(), func(f *frame, part int, s *kernel.Scratch) {
			c.WeightSum(part, elements[T](f, out), partials(f), s)
		}),
	}
}

type weightGradStep struct {
	bytes      int
	slabs, sum *pass
}

func (w *weightGradStep) run(f *frame) {
	f.shared.Memory(w.bytes) // grown here, so that the parts only look it up
	w.slabs.run(f)
	w.sum.run(f)
}
