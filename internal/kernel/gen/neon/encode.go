package neon

import (
	"fmt"
	"math/bits"
)

// sizing is the way in which a word tells the size of its lanes.
type sizing int

const (
	untold   sizing = iota
	floating        // bit 22 is set for the wider of two
	integral        // bits 22 and 23 have its logarithm
	leading         // bits 16 to 22 have its bits, for a shift
)

// encodings are those for 16 bytes. An instruction between two sizes is listed for the lower half of the narrow side, and tells that size.
var encodings = map[string]struct {
	word   uint32
	sizing sizing
}{
	"fadd": {0x4e20d400, floating}, "fsub": {0x4ea0d400, floating}, "fmul": {0x6e20dc00, floating}, "fdiv": {0x6e20fc00, floating},
	"fmax": {0x4e20f400, floating}, "fmin": {0x4ea0f400, floating}, "fmla": {0x4e20cc00, floating}, "fsqrt": {0x6ea1f800, floating},
	"fcmeq": {0x4e20e400, floating}, "fcmge": {0x6e20e400, floating}, "fcmgt": {0x6ea0e400, floating},
	"frintn": {0x4e218800, floating}, "frintm": {0x4e219800, floating}, "frintp": {0x4ea18800, floating},
	"scvtf": {0x4e21d800, floating}, "fcvtns": {0x4e21a800, floating}, "fcvtzs": {0x4ea1b800, floating},
	"fcvtl": {0x0e217800, floating}, "fcvtn": {0x0e216800, floating}, "bfcvtn": {0x0ea16800, untold},

	"add": {0x4e208400, integral}, "sub": {0x6e208400, integral}, "mul": {0x4e209c00, integral}, "addp": {0x4e20bc00, integral},
	"abs": {0x4e20b800, integral}, "neg": {0x6e20b800, integral}, "umax": {0x6e206400, integral}, "ushl": {0x6e204400, integral},
	"smax": {0x4e206400, integral}, "smin": {0x4e206c00, integral},
	"cmeq": {0x6e208c00, integral}, "cmgt": {0x4e203400, integral}, "cmhi": {0x6e203400, integral},
	"zip1": {0x4e003800, integral}, "zip2": {0x4e007800, integral}, "uzp1": {0x4e001800, integral}, "trn2": {0x4e006800, integral},
	"umull": {0x2e20c000, integral}, "smull": {0x0e20c000, integral}, "sqxtn": {0x0e214800, integral}, "sqxtun": {0x2e212800, integral},
	"shl": {0x4f005400, leading}, "ushr": {0x6f000400, leading}, "sshr": {0x4f000400, leading},
	"uxtl": {0x2f00a400, leading}, "sxtl": {0x0f00a400, leading},

	"and": {0x4e201c00, untold}, "bic": {0x4e601c00, untold}, "orr": {0x4ea01c00, untold}, "orn": {0x4ee01c00, untold},
	"eor": {0x6e201c00, untold}, "mvn": {0x6e205800, untold},
	"bsl": {0x6e601c00, untold}, "bit": {0x6ea01c00, untold}, "bif": {0x6ee01c00, untold},
}

// byElement are the forms whose last operand is one lane.
var byElement = map[string]uint32{"fmla": 0x4f801000, "fmul": 0x4f809000, "sdot": 0x4f80e000}

const upperHalf = 1 << 30

func log2(n int) uint32 { return uint32(bits.TrailingZeros(uint(n))) }

func encode(name string, size int, wider bool) uint32 {
	switch e := encodings[name]; {
	case e.sizing == floating && wider:
		return e.word | 1<<22
	case e.sizing == integral:
		return e.word | log2(size)<<22
	case e.sizing == leading:
		return e.word | uint32(8*size)<<16
	default:
		return e.word
	}
}

func letter(size int) string { return string("bhsdq"[log2(size)]) }

// vector returns the format of a register, of which so many bytes are lanes of a size.
func vector(bytes, size int) string { return fmt.Sprintf(" v%%d.%d%s", bytes/size, letter(size)) }

func lane(size, index int) string { return fmt.Sprintf(" v%%d.%s[%d]", letter(size), index) }

// compute emits an instruction that has a new register first.
func (f *function) compute(text string, word uint32, sources ...register) register {
	r := f.newRegister(true)
	f.emit(instruction{text: text, word: word, regs: append([]register{r}, sources...), fields: []int{0, 5, 16}[:1+len(sources)], writes: 1})
	return r
}

// update emits an instruction that reads and writes its first register.
func (f *function) update(text string, word uint32, regs ...register) register {
	f.emit(instruction{text: text, word: word, regs: regs, fields: []int{0, 5, 16}[:len(regs)], writes: 1, updates: true})
	return regs[0]
}

func uniform(name string, size, sources int) string {
	text := name + vector(16, size)
	for range sources {
		text += "," + vector(16, size)
	}
	return text
}

// apply emits an instruction whose lanes all have one size.
func (f *function) apply(name string, size int, sources ...register) register {
	return f.compute(uniform(name, size, len(sources)), encode(name, size, size == 8), sources...)
}

func (f *function) shift(name string, size int, x register, n int) register {
	amount := n
	if name != "shl" {
		amount = 8*size - n
	}
	return f.compute(fmt.Sprint(uniform(name, size, 1), ", #", n), encode(name, size, false)|uint32(amount)<<16, x)
}

// laneBits selects the last operand of a form in byElement.
func laneBits(v value) uint32 {
	if v.size == 8 {
		return 1<<22 | uint32(v.lane)<<11
	}
	return uint32(v.lane&1)<<21 | uint32(v.lane>>1)<<11
}

func (f *function) duplicate(v value) register {
	return f.compute("dup"+vector(16, v.size)+","+lane(v.size, v.lane), 0x4e000400|uint32((2*v.lane+1)*v.size)<<16, v.r)
}

// lengthen emits an instruction that doubles the size of the lanes in one half of its sources.
func (f *function) lengthen(name string, size int, upper bool, sources ...register) register {
	word, bytes := encode(name, size, size == 4), 8
	if upper {
		name, word, bytes = name+"2", word|upperHalf, 16
	}
	text := name + vector(16, 2*size)
	for range sources {
		text += "," + vector(bytes, size)
	}
	return f.compute(text, word, sources...)
}

// shorten joins two registers in one, whose lanes have the given size.
func (f *function) shorten(name string, size int, lower, upper register) register {
	word, from := encode(name, size, size == 4), ","+vector(16, 2*size)
	return f.update(name+"2"+vector(16, size)+from, word|upperHalf, f.compute(name+vector(8, size)+from, word, lower), upper)
}

// direction is the bit that tells a load from a store.
type direction uint32

const stores, loads direction = 0, 1 << 22

func (d direction) String() string { return map[direction]string{stores: "st", loads: "ld"}[d] }

func (d direction) writes(registers int) int { return int(d/loads) * registers }

// at completes an access of so many bytes, given its word for an offset that is a multiple of them.
func (p place) at(in instruction, bytes int, scaled, unscaled string) instruction {
	const scales = 1 << 24
	in.regs, in.fields = append(in.regs, p.base), append(in.fields, 5)
	switch {
	case p.indexed:
		in.text, in.word = scaled+in.text+", [x%d, x%d]", in.word&^scales|0x206800
		in.regs, in.fields = append(in.regs, p.index), append(in.fields, 16)
	case p.offset >= 0 && p.offset%bytes == 0:
		in.text, in.word = scaled+in.text+p.String(), in.word|uint32(p.offset/bytes)<<10
	default:
		in.text, in.word = unscaled+in.text+p.String(), in.word&^scales|uint32(p.offset&0x1ff)<<12
	}
	return in
}

func (p place) String() string {
	if p.offset == 0 {
		return ", [x%d]"
	}
	return fmt.Sprintf(", [x%%d, #%d]", p.offset)
}

// access moves the first bytes of a register. A load clears the rest.
func (f *function) access(d direction, bytes int, r register, p place) {
	word := 0x3d000000 | uint32(d) | log2(bytes)&3<<30 | log2(bytes)>>2<<23
	in := instruction{text: " " + letter(bytes) + "%d", word: word, regs: []register{r}, fields: []int{0}, writes: d.writes(1)}
	f.emit(p.at(in, bytes, d.String()+"r", d.String()+"ur"))
}

func (f *function) accessPair(d direction, first, second register, p place) {
	if p.offset%16 != 0 || p.offset >= 1024 {
		f.access(d, 16, first, p)
		f.access(d, 16, second, place{base: p.base, offset: p.offset + 16})
		return
	}
	f.emit(instruction{
		text: d.String() + "p q%d, q%d" + p.String(), word: 0xad000000 | uint32(d) | uint32(p.offset/16&0x7f)<<15,
		regs: []register{first, second, p.base}, fields: []int{0, 10, 5}, writes: d.writes(2),
	})
}

// accessLane moves one lane of 4 or 8 bytes.
func (f *function) accessLane(d direction, size, index int, r, address register) {
	f.emit(instruction{
		text: fmt.Sprintf("%s1 {v%%d.%s}[%d], [x%%d]", d, letter(size), index),
		word: 0x0d008000 | uint32(d) | uint32(size/8)<<10 | uint32(index*size/8)<<30 | uint32(index*size/4&1)<<12,
		regs: []register{r, address}, fields: []int{0, 5}, writes: d.writes(1), updates: d == loads,
	})
}

func (f *function) prefetch(level int, p place) {
	f.emit(p.at(instruction{text: fmt.Sprintf(" pldl%dkeep", level), word: 0xf9800000 | uint32(level-1)<<1}, 8, "prfm", "prfum"))
}
