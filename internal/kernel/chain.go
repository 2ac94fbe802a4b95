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
	Numbers  [3]*float32 // the arguments that are Float32 constants
	Kept     bool        // whether anything but the chain reads the result
	Streamed bool        // whether that may then be written past the caches
}

// Chain runs several maps on about a hundred elements at a time, with the bits that they give one after
// another. Float32 arithmetic hands its results on in registers, and memory is busy all along.
//
// Results of the same size may share their place where they could if each map ran alone.
type Chain struct {
	links    []link
	prefetch int // how many of the first links only do that
}

// Passing may be the Mask of a result that is not Kept, and that shares its place with none that is.
// It then needs no more than Passing+1 elements there, however many the chain runs on.
const Passing = 255

// link is one instruction of a chain. gen/chain.go has its layout too.
type link struct {
	code    uint16
	streams uint8
	slots   [4]uint32 // of the result and the arguments: their offsets among the Operands, or among the masks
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
	c.links = slices.Grow(c.links, 2*len(steps)+1)
	l := linker{Chain: c, value: holding{operand: -1}}
	Fill(l.masks[:], l.value)
	for i, s := range steps {
		l.Step, l.later = s, steps[i+1:]
		l.translate()
	}
	if last := &c.links[len(c.links)-1]; last.code == linkCodes["store"] {
		last.code = linkCodes["storeAndEnd"]
	} else {
		l.add("end")
	}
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
