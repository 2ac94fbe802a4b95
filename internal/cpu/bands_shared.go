package cpu

import (
	"slices"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// bandModels has the latest distinct spans of a plan with their bands. The layers of a
// model repeat a few spans on other buffers, and share the plans and programs of those.
type bandModels []bandModel

type bandModel struct {
	span
	*bands
}

const maxBandModels = 16

// band returns the kernel for a span.
func (models *bandModels) band(p *plan.Plan, s span, uses []int) *plan.Kernel {
	isPrivate := s.privateBuffers(p, uses)
	for _, m := range *models {
		if group := m.copyFor(p, s, isPrivate); group != nil {
			return &plan.Kernel{Op: plan.Grouped, Group: group}
		}
	}
	group := s.band(p, isPrivate)
	*models = append((*models)[max(len(*models)-maxBandModels+1, 0):], bandModel{s, group})
	return &plan.Kernel{Op: plan.Grouped, Group: group}
}

// copyFor returns the model's bands on the buffers of another span, or nil if that differs in more than those.
func (m bandModel) copyFor(p *plan.Plan, s span, isPrivate func(buffer int) bool) *bands {
	if m.rows != s.rows || m.accesses != s.accesses || !slices.EqualFunc(m.members, s.members, isAlike) {
		return nil
	}
	from, to := make([]int, 0, maxWindows), make([]int, 0, maxWindows)
	for i := range s.members {
		for j, a := range s.members[i].accesses {
			old := m.members[i].accesses[j].Buffer
			hasWindow := slices.ContainsFunc(m.Windows, func(w plan.Window) bool { return w.Buffer == old })
			if x, y := p.Buffers[old], p.Buffers[a.Buffer]; x.Type != y.Type || x.Len != y.Len ||
				hasWindow == isPrivate(a.Buffer) || slices.Index(from, old) != slices.Index(to, a.Buffer) {
				return nil
			}
			from, to = append(from, old), append(to, a.Buffer)
		}
	}
	group := *m.bands
	group.Windows = slices.Clone(m.Windows)
	for i, w := range group.Windows {
		group.Windows[i].Buffer = to[slices.Index(from, w.Buffer)]
	}
	return &group
}

// isAlike reports whether two kernels differ at most in their buffers.
func isAlike(a, b member) bool {
	return a.Op == b.Op && a.N == b.N && a.Outer == b.Outer && a.Len == b.Len && a.Inner == b.Inner && a.IsPart == b.IsPart &&
		(a.Op == ir.Map || a.Value.Type == b.Value.Type && a.Value.Args[0].Type == b.Value.Args[0].Type) &&
		(a.Op != ir.Reduce || a.Value.Reduction == b.Value.Reduction) && slices.EqualFunc(a.Code, b.Code, isSameStep) &&
		slices.EqualFunc(a.Stores, b.Stores, func(x, y plan.Store) bool { return x.Instr == y.Instr }) &&
		slices.EqualFunc(a.accesses, b.accesses, isSameView)
}

// isSameStep compares two instructions but for their accesses.
func isSameStep(a, b plan.Instr) bool {
	return a.Op == b.Op && a.Op != ir.Require && a.Type == b.Type && a.Fn == b.Fn && a.Bits == b.Bits && slices.Equal(a.Args, b.Args)
}

// isSameView compares two accesses but for their buffers.
func isSameView(a, b *plan.Access) bool { return a.Layout.Equal(b.Layout) }
