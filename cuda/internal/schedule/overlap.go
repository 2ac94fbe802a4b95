package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
)

// IsTotal reports whether the task is a collective, which runs beside the launches after it until one Awaits.
func (t *Task) IsTotal() bool {
	if t.Kernel == nil {
		return false
	}
	_, is := collective.TotalOf(t.Kernel)
	return is
}

// hoistTotals moves each total, with the maps that pack its argument, to just after what they need.
func hoistTotals(tasks []*Task) {
	for i, t := range tasks {
		if t.IsTotal() {
			hoist(tasks, i, 2)
		}
	}
}

// hoist moves a task up, and ahead of it the maps that it reads from, to some depth.
func hoist(tasks []*Task, i, depth int) {
	t := tasks[i]
	for j := 0; j < i && depth > 0; j++ {
		if k := tasks[j].Kernel; k != nil && k.Op == ir.Map && !k.Commit && meet(tasks[j].writes, t.Reads()) {
			hoist(tasks, j, depth-1)
		}
	}
	for ; i > 0 && !tasks[i-1].conflicts(t.footprint); i-- {
		tasks[i-1], tasks[i] = t, tasks[i-1]
	}
}

// awaitTotals marks the launches that need the totals under way, whose buffers keep their places until then.
func (s *Schedule) awaitTotals() {
	var pending footprint
	for _, l := range s.Launches {
		if len(pending.writes) > 0 && (l.conflicts(pending) || slices.ContainsFunc(l.Tasks, (*Task).Publishes)) {
			l.include(footprint{reads: slices.Concat(pending.reads, pending.writes)})
			l.Awaits, pending = true, footprint{}
		}
		if t := l.Tasks[0]; t.IsTotal() {
			pending.include(footprint{t.Reads(), t.Writes()})
		}
	}
}
