package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.ArgSort{}.Name()] = newArgSort }

const (
	minRun   = 1 << 14 // the shortest piece of a row that is worth a thread
	sortCost = 30      // per element, in additions
)

// argSort cuts rows into runs if they are too few for the threads. It sorts each
// run, keeps its first K items, and merges neighbours until one run is left.
type argSort struct {
	*plan.Kernel
	kernel.Sorter
	rows, n       int
	runs, runSize int // runs is a power of two
	passes        []*pass
}

func newArgSort(k *plan.Kernel) step {
	shape := k.In[0].Layout.Shape
	a := &argSort{Kernel: k, rows: shape[0], n: shape[1], runs: 1, Sorter: kernel.Sorter{
		Type: k.Value.Args[0].Type, Descending: k.Value.Routine.(ir.ArgSort).Descending, K: k.Out.Layout.Shape[1],
	}}
	if a.K == a.n && a.n >= longRow {
		return newLongSort(k, a.Sorter)
	}
	for a.rows*a.runs < kernel.Threads() && a.n/a.runs >= 2*minRun {
		a.runs *= 2
	}
	a.runSize = layout.CeilDiv(a.n, a.runs)
	parts := a.rows * a.runs
	a.passes = []*pass{newPass(parts, a.rows*a.n*sortCost, a.sort)}
	for level := 1; 1<<level <= a.runs; level++ {
		a.passes = append(a.passes, newPass(parts, parts*min(a.runSize, a.K)*sortCost, func(f *frame, part int, s *kernel.Scratch) {
			a.merge(f, part, level, s)
		}))
	}
	if a.runs == 1 {
		return a.passes[0]
	}
	return a
}

func (a *argSort) run(f *frame) {
	a.items(f, 0, 0) // allocates them before the threads start
	for _, p := range a.passes {
		p.run(f)
	}
}

// items returns the run that is merged from 2^level first ones, from the one of the given part on.
func (a *argSort) items(f *frame, level, part int) []kernel.Item {
	each, parts := min(a.runSize, a.K), a.rows*a.runs
	all := borrow[kernel.Item](&f.shared, 2*parts*each)
	return all[(level%2*parts+part)*each:][:min(a.runSize<<level, a.n-part%a.runs*a.runSize, a.K)]
}

func (a *argSort) sort(f *frame, part int, s *kernel.Scratch) {
	row, first := part/a.runs, part%a.runs*a.runSize
	items := a.Sort(unsafe.Add(f.buffers[a.In[0].Buffer], row*a.n*a.Type.Size()), first, min(first+a.runSize, a.n), s)
	for first, end := range s.Stretches(len(items)) {
		if a.runs == 1 {
			a.finish(f, items[first:end], row*a.K+first)
		} else {
			copy(a.items(f, 0, part)[first:], items[first:end])
		}
	}
}

// merge makes one part's share of a run, so that every level has work for all threads.
func (a *argSort) merge(f *frame, part, level int, s *kernel.Scratch) {
	sharers := 1 << level
	left, share := part/sharers*sharers, part%sharers
	dst := a.items(f, level, left)
	start := len(dst) * share / sharers
	for first, end := range s.Stretches(len(dst)*(share+1)/sharers - start) {
		some := dst[start+first : start+end]
		kernel.MergeItems(some, a.items(f, level-1, left), a.items(f, level-1, left+sharers/2), start+first)
		if sharers == a.runs {
			a.finish(f, some, part/a.runs*a.K+start+first)
		}
	}
}

func (a *argSort) finish(f *frame, items []kernel.Item, first int) {
	out := elements[int64](f, &a.Out)[first:]
	for i, item := range items {
		out[i] = item.Index
	}
}
