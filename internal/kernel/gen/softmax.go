package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// softmax emits the two steps of kernel.Softmax that take a number for each row.
func softmax() {
	for _, vectorBytes = range []int{64, 32} {
		byFourRows("shiftedExp", func(x, number, factor vec) vec { return f32.exp(f32.sub(f32.mul(x, factor), number)) })
		byFourRows("scaled", func(x, number, _ vec) vec { return f32.mul(number, x) })
	}
}

// byFourRows emits a kernel of rowArgs. Its rows are four chains of operations that overlap.
func byFourRows(name string, f func(x, number, factor vec) vec) {
	args := beginProduct(name, "rowArgs")
	src, dst := newStrided(args.load("src"), args.load("apart")), args.load("dst")
	numbers, count, last := newStrided(args.load("numbers"), args.load("numbersApart")), args.load("count"), args.load("bytes")
	build.SUBQ(operand.U8(vectorBytes), last)
	build.Label("row")
	offset := build.GP64()
	build.XORQ(offset, offset)
	loopHead("vector")
	from, to := src, src
	from.top, to.top = build.GP64(), build.GP64()
	build.LEAQ(operand.Mem{Base: src.top, Index: offset, Scale: 1}, from.top)
	build.LEAQ(operand.Mem{Base: dst, Index: offset, Scale: 1}, to.top)
	two := func(first int) func() {
		return func() {
			rows := func(s strided) vec { return vec{s.row(first), s.row(first + 1)} }
			factor := unary(f32.vbroadcast, vec{args("factor"), args("factor")})
			store(rows(to), f(rows(from), unary(f32.vbroadcast, rows(numbers)), factor))
		}
	}
	if isNEON { // whose vectors are two registers each
		two(0)()
		two(2)()
	} else {
		inTurns(two(0), two(2))
	}
	// The last vector overlaps the one before.
	build.CMPQ(offset, last)
	build.JE(operand.LabelRef("next"))
	build.ADDQ(operand.U8(vectorBytes), offset)
	build.CMPQ(offset, last)
	build.JLE(operand.LabelRef("vector"))
	build.MOVQ(last, offset)
	build.JMP(operand.LabelRef("vector"))
	build.Label("next")
	build.ADDQ(args("bytes"), src.top)
	build.ADDQ(args("bytes"), dst)
	build.ADDQ(operand.U8(4), numbers.top)
	build.DECQ(count)
	build.JG(operand.LabelRef("row"))
	finish()
}
