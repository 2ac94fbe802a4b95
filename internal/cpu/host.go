package cpu

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

func init() {
	routines[ir.Host{}.Name()] = func(k *plan.Kernel) step { return &hostStep{k, k.Value.Routine.(ir.Host).Computer} }
}

type hostStep struct {
	*plan.Kernel
	computer ir.Computer
}

func (h *hostStep) run(f *frame) {
	in := make([][]float64, len(h.In))
	for i := range in {
		in[i] = elements[float64](f, &h.In[i])
	}
	if err := h.computer.Compute(elements[float64](f, &h.Out), in, &f.scratch); err != nil && !f.scratch.Stopped() {
		f.fail(h.Value.Blame(err))
	}
}

// mayWait reports whether a kernel runs Go code that may wait for other calls.
func mayWait(k *plan.Kernel) bool {
	if l, ok := k.Group.(*plan.Loop); ok {
		return slices.ContainsFunc(l.Plans(), func(p *plan.Plan) bool { return slices.ContainsFunc(p.Kernels, mayWait) })
	}
	if k.Op != ir.Call {
		return false
	}
	h, ok := k.Value.Routine.(ir.Host)
	return ok && h.Computer.Work() == 0
}
