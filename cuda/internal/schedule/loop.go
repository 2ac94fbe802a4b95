package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// maxBrief bounds the kernels that a loop adds to a graph, each of which takes some KiB of the host's memory.
const maxBrief = 1 << 15

// IsBrief reports whether all steps of a loop can be queued at once, and so be captured in a graph.
// The host follows any other, and ends it with a fault if the call is cancelled.
func IsBrief(l *plan.Loop) bool { return kernelsRun(l) <= maxBrief }

// kernelsRun counts only up to a little more than maxBrief.
func kernelsRun(l *plan.Loop) (kernels int) {
	if !l.IsStatic() || l.Steps > maxBrief || slices.ContainsFunc(l.Body.Kernels, isOnHost) {
		return maxBrief + 1
	}
	for _, k := range l.Body.Kernels {
		if inner, ok := k.Group.(*plan.Loop); ok {
			kernels += kernelsRun(inner)
		} else {
			kernels++
		}
	}
	return min(kernels*l.Steps, maxBrief+1)
}

// canFail reports whether a kernel may record a fault.
func canFail(k *plan.Kernel) bool {
	if l, ok := k.Group.(*plan.Loop); ok {
		return !IsBrief(l) || slices.ContainsFunc(l.Body.Kernels, canFail)
	}
	return isOnHost(k) || slices.ContainsFunc(k.Code, func(in plan.Instr) bool { return in.Op == ir.Require })
}

func isOnHost(k *plan.Kernel) bool {
	return k.Op == ir.Call && k.Value.Routine.Name() == ir.Host{}.Name()
}

// withoutCopies returns a body in which a product or a routine writes a carry itself, if nothing reads the old one from then on.
func withoutCopies(body *plan.Plan) *plan.Plan {
	p := *body
	p.Kernels = slices.Clone(p.Kernels)
	for i := len(p.Kernels) - 1; i >= 0 && p.Kernels[i].Commit; i-- {
		k := p.Kernels[i]
		if len(k.Code) != 1 || k.Code[0].Op != ir.Param || len(k.Stores) != 1 {
			continue
		}
		from, to := k.Code[0].Access, k.Stores[0].Access
		maker := slices.IndexFunc(p.Kernels, func(k *plan.Kernel) bool {
			return (k.Op == ir.MatMul || k.Op == ir.Call) && k.Out.Buffer == from.Buffer
		})
		isInTheWay := func(other *plan.Kernel) bool {
			both := []int{from.Buffer, to.Buffer}
			return other != k && (meet(other.Reads(), both) || other != p.Kernels[maker] && meet(other.Writes(), both))
		}
		if temp := p.Buffers[from.Buffer]; maker < 0 || temp.Slot != plan.Arena || temp.Len != p.Buffers[to.Buffer].Len ||
			!from.Layout.Covers(temp.Len) || !to.Layout.Covers(temp.Len) || slices.ContainsFunc(p.Kernels[maker:], isInTheWay) {
			continue
		}
		direct := *p.Kernels[maker]
		direct.Out.Buffer = to.Buffer
		p.Kernels[maker], p.Kernels = &direct, slices.Delete(p.Kernels, i, i+1)
	}
	return &p
}

// joinsParts reports whether k only adds a part to a buffer whose other parts the merged code writes. In a body, where launches are most of the time, those share one.
func (m *merger) joinsParts(k *plan.Kernel) bool {
	return m.IsBody && k.IsPart && !canFail(k) && !slices.ContainsFunc(k.Stores[1:], func(s plan.Store) bool { return slices.Contains(m.written, s.Buffer) })
}

// overwritesRead reports whether a store would change elements that other threads of the merged code read.
func (m *merger) overwritesRead(s plan.Store) bool {
	return slices.ContainsFunc(m.Code, func(in Instr) bool {
		return in.Access.Buffer == s.Buffer && (in.Op == ir.Gather || in.Op == ir.Param && !sameAccess(in.Access, s.Access))
	})
}
