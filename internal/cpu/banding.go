package cpu

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/layout"
)

// bands is a run of kernels that all work row by row, turned inside out: a few
// rows go through all of them before the next few do. What one hands to the next
// then stays in the cache, as in a fused softmax, layer norm or attention.
type bands struct {
	Count   int
	Body    *plan.Plan // of one band
	Last    *plan.Plan // of a shorter band that follows the others, or nil
	Windows []window
}

// window is what a slot of a band's plan is bound to: a buffer, Step elements further on for each band.
type window struct {
	Buffer, Step int
	Written      bool
}

const (
	bandBytes    = 32 << 10 // about how much of each tensor a band takes
	maxWindows   = 48       // slots of a band's plan
	minBands     = 8
	maxRowFactor = 8 // a single row may be this many times bandBytes
)

// span is consecutive kernels, each of which can be cut into the same number of independent rows.
type span struct {
	kernels  []*plan.Kernel
	rows     int
	largest  int // bytes of a buffer that it goes through
	accesses int
}

func formBands(p *plan.Plan) {
	uses := make([]int, len(p.Buffers))
	for _, k := range p.Kernels {
		for _, b := range append(k.Reads(), k.Writes()...) {
			uses[b]++
		}
	}
	var kernels []*plan.Kernel
	for rest := p.Kernels; len(rest) > 0; {
		var s span
		for len(s.kernels) < len(rest) && s.extend(p, rest[len(s.kernels)]) {
		}
		if len(s.kernels) < 2 || s.largest < minBands*bandBytes {
			kernels, rest = append(kernels, rest[0]), rest[1:]
			continue
		}
		kernels, rest = append(kernels, s.band(p, uses)), rest[len(s.kernels):]
	}
	p.Kernels = kernels
}

// accesses returns the views that follow the kernel's index, the written ones last.
func accesses(k *plan.Kernel) (all []*plan.Access) {
	for i, in := range k.Code {
		if in.Op == ir.Param {
			all = append(all, &k.Code[i].Access)
		}
	}
	for i := range k.In {
		all = append(all, &k.In[i])
	}
	for i := range k.Stores {
		all = append(all, &k.Stores[i].Access)
	}
	if k.Op != ir.Map {
		all = append(all, &k.Out)
	}
	return all
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// extend adds k to the span if it can.
func (s *span) extend(p *plan.Plan, k *plan.Kernel) bool {
	if k.Commit || k.Op == ir.Call || slices.ContainsFunc(k.Code, func(in plan.Instr) bool {
		return in.Op == ir.Iota || in.Op == ir.Gather || in.Op == ir.Require
	}) {
		return false
	}
	written := k.Writes()
	for _, earlier := range s.kernels {
		written = append(written, earlier.Writes()...)
	}
	next := span{append(s.kernels, k), gcd(s.rows, k.Outer), s.largest, s.accesses}
	for _, a := range accesses(k) {
		if a.Layout.Strides[0] < 0 {
			return false
		}
		next.rows, next.accesses = gcd(next.rows, a.Layout.Shape[0]), next.accesses+1
		if a.Layout.Strides[0] > 0 {
			next.largest = max(next.largest, min(a.Layout.Len(), p.Buffers[a.Buffer].Len)*p.Buffers[a.Buffer].Type.Size())
		}
		if slices.Contains(written, a.Buffer) {
			next.rows = gcd(next.rows, p.Buffers[a.Buffer].Len)
		}
	}
	if next.rows < minBands || next.largest/next.rows > maxRowFactor*bandBytes || next.accesses > maxWindows {
		return false
	}
	// Each row of a buffer that is written here must belong to the same row of every kernel.
	for _, a := range accesses(k) {
		row, step := firstRows(a.Layout, 1, next.rows)
		if _, end := row.Span(); slices.Contains(written, a.Buffer) && (step != p.Buffers[a.Buffer].Len/next.rows || end > step) {
			return false
		}
	}
	*s = next
	return true
}

// firstRows returns the first n of the rows of l, and the distance from one row to the next.
func firstRows(l layout.Layout, n, rows int) (first layout.Layout, step int) {
	each := l.Shape[0] / rows
	return l.Slice(0, 0, n*each, 1), each * l.Strides[0]
}

// band makes the kernel for a span. The cuts depend on shapes alone.
func (s span) band(p *plan.Plan, uses []int) *plan.Kernel {
	inside := map[int]int{}
	for _, k := range s.kernels {
		for _, a := range accesses(k) {
			inside[a.Buffer]++
		}
	}
	isPrivate := func(b int) bool { return p.Buffers[b].Slot == plan.Arena && inside[b] == uses[b] }
	height := 1 << (bits.Len(uint(max(s.rows/(s.largest/bandBytes), 1))) - 1)
	group := &bands{Count: s.rows / height}
	group.Body, group.Windows = s.bandPlan(p, height, isPrivate)
	if s.rows%height > 0 {
		group.Last, _ = s.bandPlan(p, s.rows%height, isPrivate)
	}
	for i := range group.Windows {
		group.Windows[i].Step *= height
	}
	return &plan.Kernel{Op: plan.Grouped, Group: group}
}

// bandPlan returns the plan for the first n rows of a span, and its windows with the step of one row.
func (s span) bandPlan(p *plan.Plan, n int, isPrivate func(buffer int) bool) (body *plan.Plan, windows []window) {
	body = &plan.Plan{IsBody: true}
	known := map[window]int{}
	for _, whole := range s.kernels {
		k := *whole
		k.N, k.Outer = k.N/s.rows*n, k.Outer/s.rows*n
		k.Code, k.Stores, k.In = slices.Clone(k.Code), slices.Clone(k.Stores), slices.Clone(k.In)
		for _, a := range accesses(&k) {
			w := window{Buffer: a.Buffer}
			if a.Layout, w.Step = firstRows(a.Layout, n, s.rows); k.Op != ir.MatMul {
				a.Layout = a.Layout.Coalesced()
			}
			if _, ok := known[w]; !ok {
				buffer := p.Buffers[w.Buffer]
				if isPrivate(w.Buffer) {
					buffer.Len = n * w.Step
				} else {
					// The first use of a buffer that is written here is that write.
					buffer.Slot, windows = len(windows), append(windows, window{w.Buffer, w.Step, slices.Contains(whole.Writes(), w.Buffer)})
				}
				known[w], body.Buffers = len(body.Buffers), append(body.Buffers, buffer)
			}
			a.Buffer = known[w]
		}
		body.Kernels = append(body.Kernels, &k)
	}
	body.Arena = plan.Place(body.Buffers, body.Kernels)
	return body, windows
}

func (b *bands) Reads() []int  { return b.buffers(false) }
func (b *bands) Writes() []int { return b.buffers(true) }

func (b *bands) buffers(written bool) (buffers []int) {
	for _, w := range b.Windows {
		if w.Written == written {
			buffers = append(buffers, w.Buffer)
		}
	}
	return buffers
}

func (b *bands) String() string {
	var steps []string
	for _, step := range b.Body.Kernels {
		steps = append(steps, step.String())
	}
	return fmt.Sprintf("%d bands of {%s}", b.Count, strings.Join(steps, "; "))
}

func (b *bands) Listing(outer *plan.Plan) (text string) {
	for slot, w := range b.Windows {
		text += fmt.Sprintf("tensor%d is %s, %d further on in each band\n", slot, outer.BufferName(w.Buffer), w.Step)
	}
	return text + b.Body.String()
}
