package kernel

import (
	"math"
	"slices"

	"github.com/reef-ml/reef/internal/dtype"
)

// The masks in a chain's frame, as gen/chain.go has them.
const maskCount, maskBytes = 8, 256

// linker turns steps into links. A result goes to memory only if it is Kept, or when it must make room and is still to be read.
type linker struct {
	*Chain
	Step
	later []Step
	value holding // in the registers
	masks [maskCount]holding
}

type holding struct {
	operand  int
	isStored bool
	isHalf   bool // a BFloat16, which the registers hold widened
}

func (l *linker) add(name string, slots ...uint32) {
	next := link{code: linkCodes[name]}
	copy(next.slots[:], slots)
	l.links = append(l.links, next)
}

func (l *linker) translate() {
	switch names := l.names(); {
	case l.Family != nil && l.From == dtype.Bool && l.Family != Where && max(l.find(l.Args[0]), l.find(l.Args[1])) >= 0:
		a, b := l.mask(l.Args[0]), l.mask(l.Args[1])
		l.add(names[0]+"Masks", 0, a, l.newMask(l.Result), b)
	case names[1] == "":
		for _, a := range l.Args {
			l.store(a)
		}
		l.release()
		l.links, l.value.operand = append(l.links, l.call(linkCodes[names[0]])), -1
		return
	case l.Family == nil && l.From == dtype.BFloat16:
		if l.release(); l.value.operand != l.Args[0] {
			l.add(names[1], 0, slot(l.Args[0]))
		}
	case l.Family == nil && l.To == dtype.BFloat16:
		if l.release(); l.value.operand != l.Args[0] {
			l.add("load", 0, slot(l.Args[0]))
		}
		l.add(names[1])
	case l.Family == nil:
		l.release()
		l.add(names[1], 0, 0, l.mask(l.Args[0]))
	default:
		l.compute(names[1])
	}
	if l.To != dtype.Bool {
		l.value = holding{operand: l.Result, isHalf: l.To == dtype.BFloat16}
	}
	if l.Streamed {
		l.add("stream", slot(l.Result))
		l.value.isStored = true
	} else if l.Kept {
		l.store(l.Result)
	}
}

// compute adds the links of a step that works on the registers.
func (l *linker) compute(name string) {
	first, last := len(l.Args)/3, len(l.Args)-1 // not the mask of Where
	own := slices.Index(l.Args, l.value.operand)
	if own < 0 {
		if own = first; l.Numbers[first] != nil {
			own = last
		}
		l.release()
		l.add("load", 0, slot(l.Args[own]))
		l.value = holding{operand: l.Args[own], isStored: true}
	}
	other, number := l.Args[first+last-own], l.Numbers[first+last-own]
	switch isLimit := number != nil && *number == *number && *number != 0; {
	case l.Family == Mul && other == l.Args[own]:
		name = "square"
	case l.Family == Max && isLimit:
		name = "atLeast"
	case l.Family == Min && isLimit:
		name = "atMost"
	case l.Family == Max && own == 0 && number != nil && math.Float32bits(*number) == 0:
		name = "positive"
	case first < last:
		l.store(other)
		if _, ok := linkCodes[name+"012"[own:own+1]]; ok { // or else the operands commute
			name += "012"[own : own+1]
		}
	}
	var mask uint32
	if l.To == dtype.Bool {
		mask = l.newMask(l.Result)
	} else if l.release(); l.Family == Where {
		mask = l.mask(l.Args[0])
	}
	l.add(name, 0, slot(other), mask)
}

func (l *linker) isReadLater(operand int) bool {
	return slices.ContainsFunc(l.later, func(s Step) bool { return slices.Contains(s.Args, operand) })
}

// release lets the registers be overwritten.
func (l *linker) release() {
	if l.isReadLater(l.value.operand) {
		l.store(l.value.operand)
	}
}

// store makes sure that an operand is in memory.
func (l *linker) store(operand int) {
	if i := l.find(operand); i >= 0 && !l.masks[i].isStored {
		l.add("storeMask", slot(operand), 0, uint32(i*maskBytes))
		l.masks[i].isStored = true
	} else if l.value.operand == operand && !l.value.isStored {
		name := "store"
		if l.value.isHalf {
			name = "storeBF16"
		}
		l.add(name, slot(operand))
		l.value.isStored = true
	}
}

// find returns which mask has an operand, or -1.
func (l *linker) find(operand int) int {
	return slices.IndexFunc(l.masks[:], func(h holding) bool { return h.operand == operand })
}

// mask returns the offset of the mask with an operand, which it loads if need be.
func (l *linker) mask(operand int) uint32 {
	if l.find(operand) < 0 {
		l.add("loadMask", 0, slot(operand), l.newMask(operand))
		l.masks[l.find(operand)].isStored = true
	}
	return uint32(l.find(operand) * maskBytes)
}

// newMask makes room for an operand, and returns its offset.
func (l *linker) newMask(operand int) uint32 {
	isSpare := func(h holding) bool { return !slices.Contains(l.Args, h.operand) }
	i := slices.IndexFunc(l.masks[:], func(h holding) bool { return isSpare(h) && !l.isReadLater(h.operand) })
	if i < 0 {
		i = slices.IndexFunc(l.masks[:], isSpare)
		l.store(l.masks[i].operand)
	}
	l.masks[i] = holding{operand: operand}
	return uint32(i * maskBytes)
}
