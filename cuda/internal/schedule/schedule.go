// Package schedule regroups a plan's kernels into fewer launches. On a GPU a launch
// costs as much as moving several megabytes, and a row of a matrix fits in registers.
//
// Kernels that pass values to each other, or load the same ones, become one Task.
// Small tasks that have nothing to do with each other then share a Launch.
package schedule

import (
	"slices"

	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
)

// Schedule is a plan whose launches run in order. Its buffers have their places in the arena.
type Schedule struct {
	Buffers  []plan.Buffer
	Launches []*Launch
	Arena    int // bytes

	isBody, isJoint bool
}

// Launch is tasks that may run side by side. If there are several, all are small or all are narrow products.
type Launch struct {
	Tasks []*Task
	// Awaits says that the totals before it must have ended.
	Awaits bool
	footprint
}

// Task does the work of some of the plan's kernels, as a Kernel, Rows or Products. The one
// that has none of these publishes the call's verdict, after all checks and before any assignment.
type Task struct {
	Origins []int // indices into the plan's kernels
	// Kernel is as in a plan, except that a Reduce may have Stores too, and an
	// Out of another type than its Value, to which it casts.
	Kernel *plan.Kernel
	// Second, unless nil, is another Reduce that shares the pass of Kernel, as the instruction before its last.
	Second   *plan.Kernel
	Rows     *Rows
	Products *Products
	// Epilogue is nil unless a MatMul has one.
	Epilogue *Epilogue
	footprint
}

// footprint has the buffers that work touches, possibly with repeats.
type footprint struct{ reads, writes []int }

// verdict stands for the device's record of faults in a footprint, which keeps checks in their order.
const verdict = -1

// Reads and Writes make a Launch a plan.Step.
func (f footprint) Reads() []int  { return without(f.reads, verdict) }
func (f footprint) Writes() []int { return without(f.writes, verdict) }

func without(buffers []int, unwanted int) []int {
	return slices.DeleteFunc(slices.Clone(buffers), func(b int) bool { return b == unwanted })
}

func (f *footprint) include(other footprint) {
	f.reads, f.writes = append(f.reads, other.reads...), append(f.writes, other.writes...)
}

func (f footprint) conflicts(other footprint) bool {
	return meet(f.writes, other.reads) || meet(f.writes, other.writes) || meet(f.reads, other.writes)
}

func meet(a, b []int) bool {
	return slices.ContainsFunc(a, func(buffer int) bool { return slices.Contains(b, buffer) })
}

func footprintOf(k *plan.Kernel) footprint {
	f := footprint{k.Reads(), k.Writes()}
	if k.Commit {
		f.reads = append(f.reads, verdict)
	}
	// With a total, the verdict is that of all ranks, which must share it at the same point: after the last one.
	if _, joint := collective.TotalOf(k); joint || canFail(k) {
		f.writes = append(f.writes, verdict)
	}
	return f
}

// Device is what a schedule needs to know of one.
type Device struct {
	// HasEpilogue is asked before a product gets an Epilogue.
	HasEpilogue func(*Task) bool
	// HasClusters allows Products that are Tiled.
	HasClusters bool
}

// New schedules a plan, which it leaves as it is.
func New(p *plan.Plan, d Device) *Schedule {
	if p.IsBody {
		p = withoutCopies(p)
	}
	return newFuser(p, d).schedule()
}

// Sibling returns nil unless the number of rows decides the way of a plan's products. It then schedules them the other
// way, which is right but slow, and has the kernels that a text of another length will need.
func Sibling(p *plan.Plan, d Device) *Schedule {
	f := newFuser(p, d)
	var differs bool
	if f.shortText, differs = f.otherLength(); !differs {
		return nil
	}
	return f.schedule()
}

func (f *fuser) schedule() *Schedule {
	p := f.Plan
	tasks := f.fuseEpilogues(f.fuseProducts(f.tasks()))
	hoistTotals(tasks)
	for i, t := range slices.Backward(tasks) {
		if slices.Contains(t.writes, verdict) && !p.IsBody {
			tasks = slices.Insert(tasks, i+1, &Task{footprint: footprint{writes: []int{verdict}}})
			break
		}
	}
	s := &Schedule{Buffers: slices.Clone(p.Buffers), isBody: p.IsBody, isJoint: slices.ContainsFunc(tasks, (*Task).IsTotal)}
	for _, t := range tasks {
		l := s.launchFor(t)
		l.Tasks = append(l.Tasks, t)
		l.include(t.footprint)
	}
	s.awaitTotals()
	// A buffer whose values stay in registers gets no place.
	s.Arena = plan.Place(s.Buffers, s.Launches)
	return s
}

// Up to these sizes a task is small. Larger ones repay a launch, and registers, of their own.
const (
	SmallMap       = 1 << 21
	smallReduction = 1 << 15
	tinyMap        = 1 << 13
)

const (
	// A kernel's parameters may take 4 KiB. A load of one element may have a pointer to itself.
	maxPointers = 448
	// Reductions take up to 6 KiB of shared memory each, of the 48 that a block has.
	maxReductions = 6
	// So many products may run side by side, if each has at most so many results.
	maxBeside, narrowProduct = 4, 1 << 20
	// launchWindow bounds the search, and how long before its use a value is made.
	launchWindow = 256
)

// launchFor returns the latest launch that can take a task, or a new one. A tiny Map
// holds no memory to speak of, so it takes the earliest, which lets its readers move up too. It could await a total there, though.
func (s *Schedule) launchFor(t *Task) (found *Launch) {
	if t.isNarrowProduct() {
		found = s.productsFor(t)
	}
	for i := len(s.Launches) - 1; i >= max(len(s.Launches)-launchWindow, 0) && t.isSmall(); i-- {
		l := s.Launches[i]
		// Assignments stay last, so that a call that cannot be queued makes none but its updates in place.
		if l.conflicts(t.footprint) || l.Tasks[0].Commits() != t.Commits() && !s.isBody {
			break
		}
		if l.Tasks[0].isSmall() && l.hasRoom(t) {
			if found = l; !t.isTinyMap() || s.isJoint {
				break
			}
		}
	}
	if found != nil {
		return found
	}
	s.Launches = append(s.Launches, new(Launch))
	return s.Launches[len(s.Launches)-1]
}

// productsFor returns a recent launch of products that can take another, or nil.
func (s *Schedule) productsFor(t *Task) *Launch {
	for _, l := range slices.Backward(s.Launches[max(len(s.Launches)-fusionWindow, 0):]) {
		if l.conflicts(t.footprint) {
			break
		}
		if l.Tasks[0].isNarrowProduct() && len(l.Tasks) < maxBeside {
			return l
		}
	}
	return nil
}

// isNarrowProduct reports whether a task is a product with too few results to keep a large GPU busy.
func (t *Task) isNarrowProduct() bool {
	return t.Kernel != nil && t.Kernel.Op == ir.MatMul && t.Kernel.Out.Layout.Len() <= narrowProduct
}

func (l *Launch) hasRoom(t *Task) bool {
	reductions := 0
	for _, other := range append(slices.Clip(l.Tasks), t) {
		if other.Rows != nil || other.Kernel != nil && other.Kernel.Op == ir.Reduce {
			reductions++
		}
	}
	return reductions <= maxReductions && len(l.reads)+len(l.writes)+len(t.reads)+len(t.writes) <= maxPointers
}

// Publishes reports whether the task is the one that publishes the verdict.
func (t *Task) Publishes() bool { return t.Kernel == nil && t.Rows == nil && t.Products == nil }

// Commits reports whether the task assigns variables.
func (t *Task) Commits() bool { return t.Kernel != nil && t.Kernel.Commit }

func (t *Task) isTinyMap() bool {
	return t.Kernel != nil && t.Kernel.Op == ir.Map && t.Kernel.N <= tinyMap
}

func (t *Task) isSmall() bool {
	switch k := t.Kernel; {
	case t.Rows != nil:
		return t.Rows.Count*t.Rows.Len <= smallReduction
	case k == nil:
		return t.Publishes()
	default:
		return k.Op == ir.Map && k.N <= SmallMap || k.Op == ir.Reduce && k.N <= smallReduction
	}
}
