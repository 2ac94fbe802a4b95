package kernel

import (
	"slices"
	"unsafe"

	"github.com/reef-ml/reef/internal/dtype"
)

// Step is one map of a Chain. Its result and its arguments are numbers of Operands.
type Step struct {
	Family   *Family    // or nil for a cast
	To, From dtype.Type // of the result, and of the last argument
	Result   int
	Args     []int
	Kept     bool // whether anything but the chain reads the result
	Streamed bool // whether that may then be written past the caches
}

// Chain runs several maps on about a hundred elements at a time, with the bits that they give one after
// another. Float32 arithmetic hands its results on in registers, and memory is busy all along.
//
// Results of the same size may share their place where they could if each map ran alone.
type Chain struct {
	links    []link
	prefetch int // how many of the first links only do that
}

// link is one instruction of a chain. gen/chain.go has its layout too.
type link struct {
	code    uint16
	streams uint8
	slots   [4]uint32 // of the result and the arguments: their offsets among the Operands
	sizes   [4]uint8  // of their elements, or zero for no argument
}

type mapKey struct {
	family   *Family
	to, from dtype.Type // to is only that of a cast
}

// chained has the names that a map has among the linkCodes: for a call, and for work in registers if there is such a link.
var chained = map[mapKey][2]string{}

func (s Step) names() [2]string {
	if s.Family != nil {
		s.To = 0
	}
	return chained[mapKey{s.Family, s.To, s.From}]
}

// Chains reports whether a Chain can have the step.
func (s Step) Chains() bool { return s.names()[0] != "" }

// InRegisters reports whether a Chain does the step without a call.
func (s Step) InRegisters() bool { return s.names()[1] != "" }

func slot(operand int) uint32 { return uint32(operand * int(unsafe.Sizeof(Operand{}))) }

// Prefetch has the chain ask for the memory of an operand so many elements ahead. It must come before Append.
func (c *Chain) Prefetch(operand, size, ahead int) {
	// A link asks for four bytes per element, and the longest stretch has 128.
	for covered := 0; covered < size; covered += 4 {
		c.links = append(c.links, link{code: linkCodes["prefetch"], slots: [4]uint32{slot(operand), uint32(ahead + covered*128/size)}, sizes: [4]uint8{uint8(size)}})
	}
	c.prefetch = len(c.links)
}

// Append completes the chain.
func (c *Chain) Append(steps []Step) {
	add := func(name string, operands ...int) {
		l := link{code: linkCodes[name]}
		for i, o := range operands {
			l.slots[i] = slot(o)
		}
		c.links = append(c.links, l)
	}
	c.links = slices.Grow(c.links, 2*len(steps)+1)
	held, mask := -1, -1 // the operands that are in the registers and in the chain's mask
	for i, s := range steps {
		names := s.names()
		if names[1] == "" {
			c.links, held = append(c.links, s.call(linkCodes[names[0]])), -1
			continue
		}
		own := slices.Index(s.Args, held)
		if own < 0 {
			own = len(s.Args) / 3 // not the mask of Where
			add("load", 0, s.Args[own])
		}
		if s.Family == Where && s.Args[0] != mask {
			mask = s.Args[0]
			add("loadMask", 0, mask)
		}
		name, other := names[1], s.Args[len(s.Args)-1]
		if own == len(s.Args)-1 {
			other = s.Args[max(own-1, 0)]
		}
		if _, ok := linkCodes[name+"012"[own:own+1]]; ok { // or else the operands commute
			name += "012"[own : own+1]
		}
		add(name, 0, other)
		if held = s.Result; s.To == dtype.Bool {
			if held, mask = s.Args[own], s.Result; s.Kept || readsBools(steps[i+1:], mask) {
				add("storeMask", mask)
			}
		} else if s.Streamed {
			add("stream", s.Result)
		} else if s.Kept || readsFromMemory(steps[i+1:], s.Result) {
			add("store", s.Result)
		}
	}
	add("end")
}

// readsFromMemory reports whether the registers are not enough to hand an operand to the steps that follow it.
func readsFromMemory(steps []Step, operand int) bool {
	held := true
	for _, s := range steps {
		own := slices.Index(s.Args, operand)
		held = held && own >= 0 && s.InRegisters()
		if own >= 0 && (!held || slices.Contains(s.Args[own+1:], operand)) {
			return true
		}
		held = held && s.To == dtype.Bool
	}
	return false
}

// readsBools reports whether the chain's mask is not enough to hand a comparison to the steps that follow it.
func readsBools(steps []Step, operand int) bool {
	held := true
	for _, s := range steps {
		inRegisters := s.InRegisters()
		if slices.Contains(s.Args, operand) && (!held || !inRegisters) {
			return true
		}
		if inRegisters && (s.To == dtype.Bool || s.Family == Where && s.Args[0] != operand) {
			held = false
		}
	}
	return false
}

func (s Step) call(code uint16) link {
	l := link{code: code, slots: [4]uint32{slot(s.Result)}, sizes: [4]uint8{uint8(s.To.Size())}}
	for i, a := range s.Args {
		l.slots[i+1], l.sizes[i+1] = slot(a), uint8(s.From.Size())
	}
	if s.Family == Where {
		l.sizes[1] = 1
	}
	if s.Streamed {
		l.streams = 1
	}
	return l
}

// Run works on n elements, as a Map does. With stream, every Streamed result starts on a cache line.
func (c *Chain) Run(operands []Operand, n int, prefetch, stream bool) {
	first, streams := c.prefetch, 0
	if prefetch {
		first = 0
	}
	if stream {
		streams = 1
	}
	runChain(&c.links[first], &operands[0], n, streams)
}

// Bytes returns the memory that the chain holds.
func (c *Chain) Bytes() int { return cap(c.links) * int(unsafe.Sizeof(link{})) }
