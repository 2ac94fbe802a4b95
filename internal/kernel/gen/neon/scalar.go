package neon

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

var (
	branches   = map[string]string{"JMP": "B", "JE": "BEQ", "JZ": "BEQ", "JNE": "BNE", "JNZ": "BNE", "JL": "BLT", "JLE": "BLE", "JG": "BGT", "JGE": "BGE", "JAE": "BHS"}
	moves      = map[string]string{"MOVQ": "MOVD", "MOVLQSX": "MOVW", "MOVLQZX": "MOVWU", "MOVWQZX": "MOVHU", "MOVBQZX": "MOVBU"}
	arithmetic = map[string]string{"ADDQ": "ADD", "SUBQ": "SUB", "ANDQ": "AND", "SHLQ": "LSL", "SHRQ": "LSR"}
	hints      = map[string]int{"PREFETCHT0": 1, "PREFETCHT1": 2, "PREFETCHT2": 3} // the level of the cache
)

// scalar lowers the instructions that count, address and branch. It reports whether it knew this one.
func (f *function) scalar(in *ir.Instruction, signals bool) bool {
	switch name, o := in.Opcode, in.Operands; {
	case branches[name] != "":
		f.endBlock()
		f.emit(instruction{text: branches[name] + " " + o[0].Asm(), target: o[0].Asm(), leaves: !in.IsConditional})
	case moves[name] != "":
		f.setWord(o[1], f.word(o[0], moves[name]))
	case arithmetic[name] != "":
		f.modify(arithmetic[name], o[0], o[1], signals)
	case hints[name] != 0:
		f.prefetch(hints[name], f.locate(o[0].(operand.Mem), 8))
	case name == "DECQ":
		f.modify("SUB", operand.U8(1), o[0], signals)
	case name == "XORQ" && o[0] == o[1]:
		f.setWord(o[1], f.word(operand.U8(0), "MOVD"))
	case name == "IMULQ" || name == "IMUL3Q":
		f.setWord(o[len(o)-1], f.calculate("MUL R%[2]d, R%[3]d", f.word(o[0], "MOVD"), f.word(o[1], "MOVD")))
	case name == "LEAQ":
		f.setWord(o[1], f.address(o[0].(operand.Mem)))
	case name == "CMPQ":
		f.test("CMP", o[1], f.word(o[0], "MOVD"))
	case name == "CMPB":
		f.test("CMP", o[1], f.word(o[0], "MOVBU"))
	case name == "TESTQ":
		f.test("TST", o[0], f.word(o[1], "MOVD"))
	case name == "CALL":
		f.emit(instruction{text: "CALL (R%d)", regs: []register{f.word(o[0], "MOVD")}})
		clear(f.recent)
		f.findPool()
	case name == "RET":
		f.endBlock()
		f.emit(instruction{text: "RET", leaves: true})
	case name == "PCALIGN":
		f.endBlock()
		f.emit(instruction{text: "PCALIGN $16"})
	default:
		return name == "VZEROUPPER"
	}
	return true
}

// calculate emits an instruction that ends in a new register. Its format counts that as the first.
func (f *function) calculate(text string, sources ...register) register {
	r := f.newRegister(false)
	f.emit(instruction{text: text + ", R%[1]d", regs: append([]register{r}, sources...), writes: 1})
	return r
}

// word returns a register with a number, a register or what a load of the given kind finds.
func (f *function) word(o op, load string) register {
	switch o := o.(type) {
	case reg.Register:
		return f.get(half{id: o.ID()}).r
	case operand.Mem:
		text, base := f.memory(o)
		return f.calculate(load+" "+text, base...)
	}
	return f.calculate("MOVD " + o.Asm())
}

func (f *function) setWord(o op, r register) {
	if m, ok := o.(operand.Mem); ok {
		text, base := f.memory(m)
		f.emit(instruction{text: "MOVD R%[1]d, " + text, regs: append([]register{r}, base...)})
		return
	}
	f.set(half{id: o.(reg.Register).ID()}, value{r: r})
}

// source appends an operand to the registers of an instruction, unless it is a number, and returns its format.
func (f *function) source(o op, regs ...register) (string, []register) {
	if _, ok := o.(operand.Constant); ok {
		return o.Asm(), regs
	}
	return fmt.Sprintf("R%%[%d]d", len(regs)+1), append(regs, f.word(o, "MOVD"))
}

func (f *function) modify(name string, by, o op, signals bool) {
	if signals {
		name += "S"
	}
	r := f.newRegister(false)
	text, regs := f.source(by, r, f.word(o, "MOVD"))
	f.emit(instruction{text: name + " " + text + ", R%[2]d, R%[1]d", regs: regs, writes: 1, signals: signals})
	f.setWord(o, r)
}

func (f *function) test(name string, with op, r register) {
	text, regs := f.source(with, r)
	f.emit(instruction{text: name + " " + text + ", R%[1]d", regs: regs})
}

// memory returns the format of an operand, and its register if it has one. That counts as the second.
func (f *function) memory(m operand.Mem) (string, []register) {
	switch m.Base {
	case reg.StackPointer: // the return address comes first
		return fmt.Sprintf("%d(RSP)", m.Disp+8), nil
	case reg.StaticBase, reg.FramePointer:
		if m.Symbol.Static {
			f.keep(m.Symbol.Name)
		}
		return m.Asm(), nil
	}
	base := f.word(m.Base, "MOVD")
	if m.Index != nil {
		index := f.word(m.Index, "MOVD")
		base = f.reuse([3]register{base, index, register(m.Scale)}, func() register {
			return f.calculate(strings.TrimSuffix(fmt.Sprintf("ADD R%%[3]d<<%d", bits.TrailingZeros8(m.Scale)), "<<0")+", R%[2]d", base, index)
		})
	}
	return fmt.Sprintf("%d(R%%[2]d)", m.Disp), []register{base}
}

func (f *function) address(m operand.Mem) register {
	switch text, base := f.memory(m); {
	case base == nil:
		return f.calculate("MOVD $" + text)
	case m.Disp == 0:
		return base[0]
	default:
		return f.calculate(fmt.Sprintf("ADD $%d, R%%[2]d", m.Disp), base...)
	}
}

// place is an address in one of the forms that an access of vector registers can take.
type place struct {
	base, index register
	indexed     bool
	offset      int
}

// locate returns a place for an access of so many bytes.
func (f *function) locate(m operand.Mem, bytes int) place {
	if m.Index != nil && m.Scale == 1 && m.Disp == 0 && bytes <= 16 {
		return place{base: f.word(m.Base, "MOVD"), index: f.word(m.Index, "MOVD"), indexed: true}
	}
	reaches := m.Disp >= -256 && m.Disp < 240 || m.Disp > 0 && m.Disp%min(bytes, 16) == 0 && m.Disp < 4095*min(bytes, 16)
	if m.Base.Kind() == reg.KindPseudo || !reaches {
		return place{base: f.address(m)}
	}
	_, base := f.memory(m)
	return place{base: base[0], offset: m.Disp}
}
