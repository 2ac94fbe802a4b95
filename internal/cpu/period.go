package cpu

import (
	"math"
	"unsafe"

	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/layout"
)

// period describes a load that repeats a few elements for a long time, such as a scale for each channel of an
// image. The machine lays them out once, for more than a tile, and each tile then points into that.
type period struct {
	length, span uint32 // of what repeats, and of all its repetitions; zero if the load has no period
	isRow        bool   // whether it is the same contiguous elements throughout
}

func periodOf(l layout.Layout) (p period) {
	length := 1
	for i := len(l.Shape) - 1; i >= 0 && length <= tile && l.Len() <= math.MaxInt32; i-- {
		if span := length * l.Shape[i]; l.Strides[i] == 0 && length > 1 && span >= 4*tile {
			p = period{uint32(length), uint32(span), len(l.Shape) == 2 && l.Strides[1] == 1}
		}
		length *= l.Shape[i]
	}
	return p
}

// elements is the room that a period needs.
func (p period) elements() int { return layout.RoundUp(tile+int(p.length), kernel.Lanes) }

// laidOut says what the room of a period holds. It lies in the instruction's room for a uniform result.
type laidOut struct{ first, filled int }

func (m *machine) laidOut(i int) *laidOut { return (*laidOut)(unsafe.Add(m.memory, i*stateBytes)) }

func (m *machine) loadPeriodic(i, start, n int) kernel.Operand {
	o, has := &m.ops[i], m.laidOut(i)
	p, view, room := o.period, m.view(&o.Access, o.size), unsafe.Add(m.memory, o.place)
	phase := int(uint32(start) % p.length)
	if start < has.first || start+n > has.first+int(p.span) {
		if *has = (laidOut{first: start - int(uint32(start)%p.span)}); start+n > has.first+int(p.span) {
			view.Read(room, start, n)
			return varying(room)
		}
	}
	if has.filled < phase+n {
		has.filled = min(int(p.length)+n, int(p.span))
		view.Read(room, has.first, has.filled)
	}
	return varying(unsafe.Add(room, phase*o.size))
}
