package neon

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type op = operand.Op

// register is a virtual one.
type register int

// instruction is one line of the output. Go's assembler gets the text, or if it lacks the mnemonic, the word.
type instruction struct {
	text    string // a format for the numbers of the registers
	word    uint32 // without them, or zero
	regs    []register
	fields  []int // the bit at which the word has each
	writes  int   // how many of the first registers
	updates bool  // whether it also reads the first
	signals bool  // whether a branch needs its flags
	copies  bool

	label, target string
	leaves        bool // whether the next instruction does not follow it
}

// node returns nil for a copy that has become needless.
func (in *instruction) node(numbers []int) ir.Node {
	if in.label != "" {
		return ir.Label(in.label)
	}
	if in.copies && numbers[in.regs[0]] == numbers[in.regs[1]] {
		return nil
	}
	word, args := in.word, make([]any, len(in.regs))
	for i, r := range in.regs {
		args[i] = numbers[r]
	}
	for i, field := range in.fields {
		word |= uint32(numbers[in.regs[min(i, len(in.regs)-1)]]) << field
	}
	text := fmt.Sprintf(in.text, args...)
	if in.word != 0 {
		text = fmt.Sprintf("WORD $0x%08x // %s", word, text)
	}
	return &ir.Instruction{Opcode: text}
}

// half is a register of the description, or 16 bytes of one.
type half struct {
	id    reg.ID
	upper bool
}

// value is what a half holds. Unless it is plain, no register has it yet, as its user may do without.
type value struct {
	form       form
	r          register
	bits       [2]uint64 // of a constant
	size, lane int       // of a splat
	isMask     bool      // whether each lane is all ones or all zeros
}

type form int

const (
	plain form = iota
	constant
	splat    // one lane of r in all
	inverted // the complement of r
)

// function lowers one kernel. Within a block each register is written once. Between blocks the values lie in their homes.
type function struct {
	*data
	code     []*instruction
	isVector []bool // for each register
	frame    int    // its bytes, in whole vectors
	poolBase register
	homes    map[half]register

	values  map[half]value
	changed []half
	recent  map[any]use
}

// use is when a register was last asked for.
type use struct {
	r  register
	at int
}

func newFunction(d *data) *function {
	f := &function{data: d, homes: map[half]register{}, values: map[half]value{}, recent: map[any]use{}}
	f.poolBase = f.newRegister(false)
	f.findPool()
	return f
}

func (f *function) findPool() {
	f.emit(instruction{text: "MOVD $" + f.pool.Symbol.String() + "(SB), R%d", regs: []register{f.poolBase}, writes: 1})
}

func (f *function) newRegister(isVector bool) register {
	f.isVector = append(f.isVector, isVector)
	return register(len(f.isVector) - 1)
}

func (f *function) emit(in instruction) { f.code = append(f.code, &in) }

func (f *function) lower(nodes []ir.Node) error {
	for i, node := range nodes {
		switch n := node.(type) {
		case ir.Label:
			f.endBlock()
			f.emit(instruction{label: string(n)})
		case *ir.Instruction:
			if rule, ok := vectorRules[n.Opcode]; ok {
				rule(f, n.Operands)
			} else if rule, ok := natives[n.Opcode]; ok {
				rule(f, n.Operands)
			} else if !f.scalar(n, feedsBranch(nodes[i+1:])) {
				return fmt.Errorf("no rule for %s", n.Opcode)
			}
		}
	}
	return nil
}

// feedsBranch reports whether a branch reads the flags before any of the nodes sets them again.
func feedsBranch(nodes []ir.Node) bool {
	for _, node := range nodes {
		if in, ok := node.(*ir.Instruction); ok {
			if in.IsBranch || in.IsTerminal || slices.ContainsFunc([]string{"ADD", "SUB", "AND", "DEC", "CMP", "TEST"}, func(s string) bool { return strings.HasPrefix(in.Opcode, s) }) {
				return in.IsConditional
			}
		}
	}
	return false
}

func (f *function) copy(dst, src register) register {
	in := instruction{text: "MOVD R%[2]d, R%[1]d", regs: []register{dst, src}, writes: 1, copies: true}
	if f.isVector[dst] {
		in.text, in.word, in.fields = "mov v%d.16b, v%d.16b", encodings["orr"].word, []int{0, 5, 16}
	}
	f.emit(in)
	return dst
}

func (f *function) home(h half) register {
	if _, ok := f.homes[h]; !ok {
		f.homes[h] = f.newRegister(h.id.Kind() == reg.KindVector)
	}
	return f.homes[h]
}

func (f *function) get(h half) value {
	if _, ok := f.values[h]; !ok {
		home := f.home(h)
		f.values[h] = value{r: f.copy(f.newRegister(f.isVector[home]), home)}
	}
	return f.values[h]
}

func (f *function) set(h half, v value) {
	if f.values[h] = v; !slices.Contains(f.changed, h) {
		f.changed = append(f.changed, h)
	}
}

// endBlock copies every changed value home. The allocator removes nearly all of that.
func (f *function) endBlock() {
	for _, h := range f.changed {
		f.copy(f.home(h), f.own(f.values[h]))
	}
	f.changed = nil
	clear(f.values)
	clear(f.recent)
}

// reuse returns what compute gave for the key, if that was asked for so lately that keeping it takes little room.
func (f *function) reuse(key any, compute func() register) register {
	const window = 20
	last, ok := f.recent[key]
	if !ok || len(f.code)-last.at > window {
		last.r = compute()
	}
	f.recent[key] = use{last.r, len(f.code)}
	return last.r
}

// in returns a register with the value, for reading.
func (f *function) in(v value) register {
	if v.form == plain {
		return v.r
	}
	return f.reuse(v, func() register { return f.own(v) })
}

// own returns a register with the value, for an instruction to update.
func (f *function) own(v value) register {
	switch {
	case v.form == plain:
		return f.copy(f.newRegister(f.isVector[v.r]), v.r)
	case v.form == splat:
		return f.duplicate(v)
	case v.form == inverted:
		return f.apply("mvn", 1, v.r)
	case v.bits == [2]uint64{}:
		return f.compute("movi v%d.2d, #0", 0x6f00e400)
	}
	r := f.newRegister(true)
	f.access(loads, 16, r, place{base: f.poolBase, offset: f.offset(v.bits)})
	return r
}
