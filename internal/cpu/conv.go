package cpu

import (
	"math"
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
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
	return &pass{parts, max(layout.CeilDiv(minWork, max(cost/parts, 1)), parts/(16*kernel.Threads())), work}
}

func (p *pass) run(f *frame) { f.parallel(p, layout.CeilDiv(p.parts, p.chunk)) }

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
	return newConvStep(k, kernel.NewConv(k.Value.Type, r.Conv, r.Result == ir.ConvInput), cost)
}

func newConvStep(k *plan.Kernel, conv *kernel.Conv, cost int) *convStep {
	c, r := &convStep{Conv: conv, weight: k.In[1].Buffer}, k.Value.Routine.(ir.Conv)
	source := k.In[0].Buffer
	if r.Result == ir.ConvInput {
		source, c.weight = c.weight, source
	}
	c.key, c.bytes = [2]any{c.Form(), r.Result}, c.PackedBytes()+8*c.PackParts()
	largest := func(f *frame) []float64 { // of each share of the weights, after the packed ones
		return kernel.Slice[float64](unsafe.Add(f.form, c.PackedBytes()), c.PackParts())
	}
	c.packing = newPass(c.PackParts(), c.PackedBytes(), func(f *frame, part int, s *kernel.Scratch) {
		c.Pack(part, f.form, f.buffers[c.weight], s)
		if t, own := k.Value.Type, largest(f)[part:part+1]; r.Result == ir.ConvInput {
			n, each := k.In[0].Layout.Len(), layout.CeilDiv(k.In[0].Layout.Len(), c.PackParts())
			own[0] = 0
			for first := part * each; first < min((part+1)*each, n); first += kernel.MaxRow {
				kernel.MaxAbs[t].Rows(own, unsafe.Add(f.buffers[c.weight], first*t.Size()), min(min((part+1)*each, n)-first, kernel.MaxRow))
			}
		}
	})
	c.sums = newPass(c.Parts(), cost, func(f *frame, part int, s *kernel.Scratch) {
		operands := kernel.ConvOperands{Result: f.buffers[k.Out.Buffer], Source: f.buffers[source], Packed: f.form, Finisher: f}
		if r.Result == ir.ConvInput && !(slices.Max(largest(f)) <= math.MaxFloat64) {
			operands.Finisher = mender{f, k}
		} else if r.Result == ir.ConvOutput {
			c.absorb(f, &operands)
		}
		c.Do(part, &operands, s)
	})
	c.sums.chunk = max(c.sums.chunk, c.Parts()/(8*kernel.Threads())) // a block asks for the memory of the next
	return c
}

type convStep struct {
	*kernel.Conv
	weight, bytes int
	key           any
	packing, sums *pass
}

// absorb leaves the epilogue to the tiles, if they can do it.
func (c *convStep) absorb(f *frame, o *kernel.ConvOperands) {
	if e := f.epilogue; e != nil && e.affine != nil && c.TakesAffine(e.affine.width) && e.affine.inTiles(f, o.Result, &o.Affine) {
		o.Finisher = nil
	}
}

func (c *convStep) tableBytes() int { return c.TableBytes() }

func (c *convStep) fill(f *frame, dst unsafe.Pointer) {
	f.form = dst
	c.packing.run(f)
}

func (c *convStep) run(f *frame) {
	f.derived(c.weight, c.key, c.bytes, c)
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
