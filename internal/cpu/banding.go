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
	Windows []plan.Window

	programs *bandPrograms // which all with this Body share
}

const (
	bandBytes    = 32 << 10 // about how much of each tensor a band takes
	maxWindows   = 48       // slots of a band's plan
	minBands     = 8
	maxRowFactor = 8 // a single row may be this many times bandBytes
)

// member is a kernel as a span sees it.
type member struct {
	*plan.Kernel
	accesses []*plan.Access
	rows     int // that it can be cut into
	largest  int // bytes of a buffer that it goes through
}

// span is consecutive kernels, each of which can be cut into the same number of independent rows.
type span struct {
	members                 []member
	rows, largest, accesses int
}

func formBands(p *plan.Plan) {
	members, uses := membersOf(p)
	p.Kernels = p.Kernels[:0]
	var models bandModels
	for len(members) > 0 {
		s, least := longestSpan(p, members), minBands*bandBytes
		if s.largest < least && members[0].Op == ir.Reduce {
			// A small norm or softmax is banded too, or its rows would change threads from kernel to kernel.
			light := slices.IndexFunc(s.members, func(m member) bool { return m.Op != ir.Reduce && m.Op != ir.Map })
			if least = bandBytes / 2; light >= 0 {
				s = longestSpan(p, members[:light])
			}
		}
		if len(s.members) < 2 || s.largest < least {
			p.Kernels, members = append(p.Kernels, members[0].Kernel), members[1:]
			continue
		}
		p.Kernels, members = append(p.Kernels, models.band(p, s, uses)), members[len(s.members):]
	}
	p.Kernels = slices.Clone(p.Kernels) // lets go of those that bands have copied
}

// membersOf also counts the uses of each buffer.
func membersOf(p *plan.Plan) (members []member, uses []int) {
	members, uses = make([]member, len(p.Kernels)), make([]int, len(p.Buffers))
	all := make([]*plan.Access, 0, 4*len(p.Kernels))
	for i, k := range p.Kernels {
		if k.Op == plan.Grouped {
			for _, b := range k.Reads() {
				uses[b]++
			}
			members[i] = member{Kernel: k, rows: 1}
			continue
		}
		first := len(all)
		all = appendAccesses(all, k)
		m := member{Kernel: k, accesses: all[first:], rows: k.Outer}
		divisible := !k.Commit && !k.Updates && k.Op != ir.Call
		for j := range k.Code {
			switch in := &k.Code[j]; in.Op {
			case ir.Gather:
				uses[in.Access.Buffer]++
				divisible = false
			case ir.Iota, ir.Require:
				divisible = false
			}
		}
		for _, a := range m.accesses {
			uses[a.Buffer]++
			if divisible = divisible && a.Layout.Strides[0] >= 0; !divisible {
				m.rows = 1
				continue
			}
			if m.rows = layout.GCD(m.rows, a.Layout.Shape[0]); a.Layout.Strides[0] > 0 {
				m.largest = max(m.largest, min(a.Layout.Len(), p.Buffers[a.Buffer].Len)*p.Buffers[a.Buffer].Type.Size())
			}
		}
		members[i] = m
	}
	return members, uses
}

// appendAccesses appends the views that follow the kernel's index, the written ones last.
func appendAccesses(all []*plan.Access, k *plan.Kernel) []*plan.Access {
	for i := range k.Code {
		if k.Code[i].Op == ir.Param {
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

func (m *member) written() []*plan.Access { return m.accesses[len(m.accesses)-max(len(m.Stores), 1):] }

// longestSpan returns the span of as many of the first members as can form one.
func longestSpan(p *plan.Plan, members []member) (s span) {
	written := make([]int, 0, maxWindows)
	for i := range members {
		m := &members[i]
		next := span{members[:i+1], layout.GCD(s.rows, m.rows), max(s.largest, m.largest), s.accesses + len(m.accesses)}
		if next.rows < minBands || next.accesses > maxWindows {
			break
		}
		for _, a := range m.written() {
			written = append(written, a.Buffer)
		}
		for _, a := range m.accesses {
			if slices.Contains(written, a.Buffer) {
				next.rows = layout.GCD(next.rows, p.Buffers[a.Buffer].Len)
			}
		}
		// Each row of a buffer that is written here must belong to the same row of every kernel.
		strays := func(a *plan.Access) bool {
			return slices.Contains(written, a.Buffer) && !keepsToRows(a.Layout, next.rows, p.Buffers[a.Buffer].Len/next.rows)
		}
		if next.rows < minBands || next.largest/next.rows > maxRowFactor*bandBytes || slices.ContainsFunc(m.accesses, strays) {
			break
		}
		s = next
	}
	return s
}

// keepsToRows reports whether each of the rows of l stays within that row of a buffer, whose rows have the given length.
func keepsToRows(l layout.Layout, rows, length int) bool {
	_, end := l.Span()
	return l.Shape[0]/rows*l.Strides[0] == length && end <= rows*length
}

// firstRows returns the first n of the rows of l, and the distance from one row to the next.
func firstRows(l layout.Layout, n, rows int) (first layout.Layout, step int) {
	each := l.Shape[0] / rows
	return l.Slice(0, 0, n*each, 1), each * l.Strides[0]
}

// privateBuffers returns a test for those that only the span uses.
func (s span) privateBuffers(p *plan.Plan, uses []int) func(buffer int) bool {
	inside := map[int]int{}
	for _, m := range s.members {
		for _, a := range m.accesses {
			inside[a.Buffer]++
		}
	}
	return func(b int) bool { return p.Buffers[b].Slot == plan.Arena && inside[b] == uses[b] }
}

// band cuts a span. The cuts depend on shapes alone.
func (s span) band(p *plan.Plan, isPrivate func(buffer int) bool) *bands {
	height := 1 << (bits.Len(uint(max(s.rows/max(s.largest/bandBytes, 2), 1))) - 1)
	if s.rows/height >= 8*minBands { // the threads have enough to share, and each band has a fixed cost
		height *= 2
	}
	group := &bands{Count: s.rows / height, programs: new(bandPrograms)}
	group.Body, group.Windows = s.bandPlan(p, height, isPrivate)
	if s.rows%height > 0 {
		group.Last, _ = s.bandPlan(p, s.rows%height, isPrivate)
	}
	for i := range group.Windows {
		group.Windows[i].Step *= height
	}
	return group
}

// bandPlan returns the plan for the first n rows of a span, and its windows with the step of one row.
func (s span) bandPlan(p *plan.Plan, n int, isPrivate func(buffer int) bool) (body *plan.Plan, windows []plan.Window) {
	body = &plan.Plan{IsBody: true}
	known := map[plan.Window]int{}
	var accesses []*plan.Access
	for _, whole := range s.members {
		k := *whole.Kernel
		k.N, k.Outer = k.N/s.rows*n, k.Outer/s.rows*n
		k.Code, k.Stores, k.In = slices.Clone(k.Code), slices.Clone(k.Stores), slices.Clone(k.In)
		accesses = appendAccesses(accesses[:0], &k)
		for _, a := range accesses {
			w := plan.Window{Buffer: a.Buffer}
			if a.Layout, w.Step = firstRows(a.Layout, n, s.rows); k.Op != ir.MatMul {
				a.Layout = a.Layout.Coalesced()
			}
			if _, ok := known[w]; !ok {
				buffer := p.Buffers[w.Buffer]
				if isPrivate(w.Buffer) {
					buffer.Len = n * w.Step
				} else {
					// The first use of a buffer that is written here is that write.
					buffer.Slot, windows = len(windows), append(windows, plan.Window{Buffer: w.Buffer, Step: w.Step, Written: slices.Contains(whole.Writes(), w.Buffer)})
				}
				known[w], body.Buffers = len(body.Buffers), append(body.Buffers, buffer)
			}
			a.Buffer = known[w]
		}
		body.Kernels = append(body.Kernels, &k)
	}
	joinSoftmaxes(body)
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
