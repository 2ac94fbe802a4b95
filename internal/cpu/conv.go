package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
)

func init() {
	routines[ir.Conv{}.Name()] = newConv
	finishers[ir.Conv{}.Name()] = func(k *plan.Kernel) bool { return k.Value.Routine.(ir.Conv).Result != ir.ConvWeight }
}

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

func newConv(k *plan.Kernel) step {
	r, cost := k.Value.Routine.(ir.Conv), int(min(work(k), 1<<30))
	if r.Result == ir.ConvWeight {
		return newWeightGrad(k, kernel.NewWeightGrad(k.Value.Type, r.Conv), cost)
	}
	c := &convStep{Conv: kernel.NewConv(k.Value.Type, r.Conv, r.Result == ir.ConvInput), weight: k.In[1].Buffer}
	source := k.In[0].Buffer
	if r.Result == ir.ConvInput {
		source, c.weight = c.weight, source
	}
	c.key = c.Form()
	c.packing = newPass(c.PackParts(), c.PackedBytes(), func(f *frame, part int, s *kernel.Scratch) {
		c.Pack(part, f.form, f.buffers[c.weight], s)
	})
	c.sums = newPass(c.Parts(), cost, func(f *frame, part int, s *kernel.Scratch) {
		c.Do(part, &kernel.ConvOperands{Result: f.buffers[k.Out.Buffer], Source: f.buffers[source], Packed: f.form, Finisher: f}, s)
	})
	c.sums.chunk = max(c.sums.chunk, c.Parts()/(8*kernel.Threads())) // a block asks for the memory of the next
	return c
}

type convStep struct {
	*kernel.Conv
	weight        int
	key           any
	packing, sums *pass
}

func (c *convStep) tableBytes() int { return c.TableBytes() }

func (c *convStep) fill(f *frame, dst unsafe.Pointer) {
	f.form = dst
	c.packing.run(f)
}

func (c *convStep) run(f *frame) {
	f.derived(c.weight, c.key, c.PackedBytes(), c)
	c.sums.run(f)
}

func newWeightGrad(k *plan.Kernel, c *kernel.WeightGrad, cost int) step {
	w := &weightGradStep{WeightGrad: c}
	w.slabs = newPass(c.Parts(), cost, func(f *frame, part int, s *kernel.Scratch) {
		c.Do(part, f.buffers[k.Out.Buffer], w.partials(f), f.buffers[k.In[0].Buffer], f.buffers[k.In[1].Buffer], s)
	})
	if c.SumParts() > 0 {
		w.sum = newPass(c.SumParts(), c.PartialBytes()/4, func(f *frame, part int, s *kernel.Scratch) {
			c.Sum(part, f.buffers[k.Out.Buffer], w.partials(f), s)
		})
	}
	return w
}

type weightGradStep struct {
	*kernel.WeightGrad
	slabs, sum *pass
}

func (w *weightGradStep) tableBytes() int { return w.TableBytes() }

func (w *weightGradStep) partials(f *frame) unsafe.Pointer { return f.shared.Memory(w.PartialBytes()) }

func (w *weightGradStep) run(f *frame) {
	w.partials(f) // grown here, so that the parts only look it up
	if w.slabs.run(f); w.sum != nil {
		w.sum.run(f)
	}
}
