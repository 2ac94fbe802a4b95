package cpu

import (
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/kernel"
)

// cursor follows a load or a store from one tile to the next, while that takes only an addition.
type cursor struct {
	next, n, left int // the index at which the next tile begins, its length, and how many such tiles there are
	offset, step  int // in bytes: of the latest tile in its buffer, and from there to the next
	stride        int // within a tile, in elements
}

func (m *machine) cursor(i int) *cursor {
	return (*cursor)(unsafe.Add(m.memory, i*stateBytes+uniformBytes))
}

// advance reports whether the tile is the one that the cursor expects.
func (c *cursor) advance(start, n int) bool {
	if c.next != start || c.n != n || c.left == 0 {
		return false
	}
	c.next, c.left, c.offset = start+n, c.left-1, c.offset+c.step
	return true
}

// seek reports whether a tile lies on one line.
func (c *cursor) seek(a *plan.Access, size, start, n int) bool {
	pos, stride, step, count := kernel.Lines(&a.Layout, start, n)
	c.next, c.n, c.left, c.offset, c.step, c.stride = start+n, n, max(count-1, 0), pos*size, step*size, stride
	return count > 0
}

// load sets the results of a Param.
func (m *machine) load(i, start, n int) {
	o, c := &m.ops[i], m.cursor(i)
	if !c.advance(start, n) && !c.seek(&o.Access, o.size, start, n) {
		c.stride = -1
	}
	switch p := unsafe.Add(m.frame.buffers[o.Access.Buffer], c.offset); {
	case o.period.length > 0 && (c.stride != 1 || n%kernel.Lanes != 0):
		m.results[i] = m.loadPeriodic(i, start, n)
	case c.stride == 0 || n == 1:
		uniform := unsafe.Add(m.memory, i*stateBytes)
		kernel.Splat(uniform, p, o.size, kernel.Lanes)
		m.results[i] = kernel.Operand{Ptr: uniform}
	case c.stride == 1 && n%kernel.Lanes == 0: // maps read whole vectors
		m.results[i] = varying(p)
	default:
		m.results[i] = varying(unsafe.Add(m.memory, o.place))
		m.view(&o.Access, o.size).Read(m.results[i].Ptr, start, n)
	}
}

// target returns where the results of a tile go, and whether that is the buffer that they are stored in.
func (m *machine) target(i, start, n int) (_ unsafe.Pointer, isDirect bool) {
	o, c := &m.ops[i], m.cursor(i)
	if o.direct != nil && n%kernel.Lanes == 0 && (c.advance(start, n) || c.seek(&o.direct.Access, o.size, start, n)) && c.stride == 1 {
		return unsafe.Add(m.frame.buffers[o.direct.Buffer], c.offset), true
	}
	return unsafe.Add(m.memory, o.place), false
}

// isStored reports whether the latest results have gone right into the buffer of a store.
func (m *machine) isStored(s *plan.Store) bool {
	o := &m.ops[s.Instr]
	return o.direct == s && (o.Op == ir.Map || o.Op == ir.Cast) && m.results[s.Instr].Ptr == unsafe.Add(m.frame.buffers[s.Buffer], m.cursor(s.Instr).offset)
}
