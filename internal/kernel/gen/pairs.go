package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pairProducts emits the kernels of kernel.Pairing. A tile takes each pair of BFloat16 as it would one Float32.
func pairProducts() {
	vectorBytes = 64
	pairs := format{f32, "Pairs", 4}
	pairs.vfma = func(x ...op) {
		build.Instruction(&ir.Instruction{Opcode: dotPairs, Operands: x, Inputs: x, Outputs: x[2:], ISA: []string{"AVX512_BF16"}})
	}
	for n := 1; n <= 3; n++ {
		microKernel(pairs, 8, n)
	}
	leastHalf()
	zipHalves()
	vectorBytes = 32
}

// overHalves runs body for each vector of n halves. The last overlaps the one before.
func overHalves(n reg.Register, body func(index reg.Register)) {
	index, last := build.GP64(), build.GP64()
	build.XORQ(index, index)
	build.LEAQ(operand.Mem{Base: n, Disp: -32}, last)
	loopHead("halves")
	build.CMPQ(index, last)
	build.CMOVQGT(last, index)
	body(index)
	build.ADDQ(operand.U8(32), index)
	build.CMPQ(index, n)
	build.JL(operand.LabelRef("halves"))
}

func leastHalf() {
	function("leastHalfAVX512", "func(x pointer, rowBytes, rows, n int) uint16")
	x, n, least := param(0, "x"), param(3, "n"), inRegister(bits32(0xffffffff)[0])
	magnitude, one := inRegister(bits32(0x7fff7fff)[0]), inRegister(bits32(0x00010001)[0])
	while("rows", param(2, "rows"), 1, func() {
		overHalves(n, func(index reg.Register) {
			v := newVector()
			build.VPANDD(operand.Mem{Base: x, Index: index, Scale: 2}, magnitude, v)
			build.VPSUBW(one, v, v)
			build.VPMINUW(v, least, least)
		})
		build.ADDQ(argument(1, "rowBytes"), x)
	})
	both, quarter, result := halves(least), build.XMM(), build.GP32()
	build.VPMINUW(both[0], both[1], both[1])
	build.VEXTRACTI32X4(operand.U8(1), both[1], quarter)
	build.VPMINUW(low(both[1]), quarter, quarter)
	build.VPHMINPOSUW(quarter, quarter)
	build.VMOVD(quarter, result)
	build.Store(result.As16(), build.ReturnIndex(0))
	finish()
}

func zipHalves() {
	function("zipHalvesAVX512", "func(dst, x, y pointer, n int)")
	dst, x, y := param(0, "dst"), param(1, "x"), param(2, "y")
	overHalves(param(3, "n"), func(index reg.Register) {
		widened := func(row reg.Register) vec {
			m := operand.Mem{Base: row, Index: index, Scale: 2}
			return unary(build.VPMOVZXWD, vec{m, m.Offset(32)})
		}
		to := operand.Mem{Base: dst, Index: index, Scale: 4}
		store(vec{to, to.Offset(64)}, or(widened(x), shift(build.VPSLLD, widened(y), 16)))
	})
	finish()
}

const dotPairs = "VDPBF16PS"

// encodeDotPairs writes out the bytes of that instruction, EVEX.512.F3.0F38.W0 52 /r, which Go's assembler lacks.
func encodeDotPairs(fn *ir.Function) error {
	for i, node := range slices.Backward(fn.Nodes) {
		in, ok := node.(*ir.Instruction)
		if !ok || in.Opcode != dotPairs {
			continue
		}
		index := func(place int) uint32 { return uint32(in.Operands[place].(reg.Physical).PhysicalIndex()) }
		rm, v, r := index(0), index(1), index(2)
		extensions := ^(r>>3&1<<7 | rm>>3<<5 | r>>4<<4) & 0xf0
		prefix := 0x62 | (extensions|0x02)<<8 | (^v&15<<3|0x06)<<16 | (0x40|^v>>4&1<<3)<<24
		fn.Nodes = slices.Replace(fn.Nodes, i, i+1, ir.Node(&ir.Instruction{
			Opcode: fmt.Sprintf("LONG $0x%08x; WORD $0x%02x52 // %s", prefix, 0xc0|r&7<<3|rm&7, dotPairs), Operands: in.Operands,
		}))
	}
	return nil
}
