package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func moves() {
	rowMover("copyRows"+isa, false)
	rowMover("splatRows"+isa, true)
	transposeStrip()
	shuffles()

	function("streamLines"+isa, "func(dst, src pointer, lines int)")
	dst, src, lines := param(0, "dst"), param(1, "src"), param(2, "lines")
	loopHead("line")
	for i, v := range load(pair(src, 0, 32)) {
		build.VMOVNTDQ(v, pair(dst, 0, 32)[i])
	}
	build.ADDQ(operand.U8(64), src)
	build.ADDQ(operand.U8(64), dst)
	build.DECQ(lines)
	build.JG(operand.LabelRef("line"))
	finish()

	function("prefetchLines"+isa, "func(src pointer, offset, lines int)")
	src, lines = param(0, "src"), param(2, "lines")
	build.ADDQ(param(1, "offset"), src)
	build.Label("line")
	build.PREFETCHT2(operand.Mem{Base: src})
	build.ADDQ(operand.U8(64), src)
	build.DECQ(lines)
	build.JG(operand.LabelRef("line"))
	build.RET()
}

// overlapping repeats body at offsets a vector apart, and last at the given one.
func overlapping(last reg.Register, step int, body func(offset reg.Register)) {
	offset := build.GP64()
	build.XORQ(offset, offset)
	build.JMP(operand.LabelRef("test"))
	build.Label("piece")
	body(offset)
	build.ADDQ(operand.U8(step), offset)
	build.Label("test")
	build.CMPQ(offset, last)
	build.JL(operand.LabelRef("piece"))
	body(last)
}

// rowMover writes rows of at least 32 bytes: copies of the source's, or of one 4-byte element each.
func rowMover(name string, splat bool) {
	function(name, "func(dst pointer, dstRow int, src pointer, srcRow, rows, bytes int)")
	dst, dstRow, src, srcRow := param(0, "dst"), param(1, "dstRow"), param(2, "src"), param(3, "srcRow")
	rows, last, v := param(4, "rows"), param(5, "bytes"), build.YMM()
	build.SUBQ(operand.U8(32), last)
	build.Label("row")
	if splat {
		build.VBROADCASTSS(operand.Mem{Base: src}, v)
	}
	overlapping(last, 32, func(offset reg.Register) {
		if !splat {
			build.VMOVUPS(operand.Mem{Base: src, Index: offset, Scale: 1}, v)
		}
		build.VMOVUPS(v, operand.Mem{Base: dst, Index: offset, Scale: 1})
	})
	build.ADDQ(dstRow, dst)
	build.ADDQ(srcRow, src)
	build.DECQ(rows)
	build.JNZ(operand.LabelRef("row"))
	finish()
}

// shuffles emits kernels that write groups of eight 4-byte elements, each from a few neighbouring ones.
func shuffles() {
	shuffle := func(name string, step int, group func(src operand.Mem) vec) {
		function(name+isa, "func(dst, src pointer, groups int)")
		dst, src, groups := param(0, "dst"), param(1, "src"), param(2, "groups")
		loopHead("group")
		build.VMOVUPS(group(operand.Mem{Base: src})[0], operand.Mem{Base: dst})
		build.LEAQ(operand.Mem{Base: src, Disp: step}, src)
		build.ADDQ(operand.U8(32), dst)
		build.DECQ(groups)
		build.JG(operand.LabelRef("group"))
		finish()
	}
	swapped := func(x op) vec { return or(shift(build.VPSLLQ, vec{x}, 32), shift(build.VPSRLQ, vec{x}, 32)) }
	shuffle("swapPairs", 32, func(src operand.Mem) vec { return swapped(inRegister(src.Offset(-4))) })
	shuffle("reverse", -32, func(src operand.Mem) vec {
		y := build.YMM()
		build.VPERMQ(operand.U8(0x1b), src.Offset(-28), y)
		return swapped(y)
	})
	shuffle("double", 16, func(src operand.Mem) vec {
		x := unary(build.VPMOVZXDQ, vec{src})
		return or(x, shift(build.VPSLLQ, x, 32))
	})
	shuffle("takeEven", 64, func(src operand.Mem) vec { return vec{evenLanes(vec{src, src.Offset(32)})} })
}

// evenLanes returns every other 4-byte element of two vectors.
func evenLanes(x vec) op {
	y := build.YMM()
	build.VSHUFPS(operand.U8(0x88), x[1], inRegister(x[0]), y)
	build.VPERMQ(operand.U8(0xd8), y, y)
	return y
}

func transposeStrip() {
	function("transposeStrip"+isa, "func(dst pointer, dstRow int, src pointer, srcCol, rows int)")
	dstRow, srcCol, rows := param(1, "dstRow"), param(3, "srcCol"), param(4, "rows")
	build.SHLQ(operand.U8(2), dstRow)
	build.SHLQ(operand.U8(2), srcCol)
	dst, src, step := newStrided(param(0, "dst"), dstRow), newStrided(param(2, "src"), srcCol), build.GP64()
	build.IMUL3Q(operand.U8(8), dstRow, step)
	// The caller's next strip lies eight lines on.
	next := newStrided(copyOf(src.top), srcCol)
	build.LEAQ(operand.Mem{Base: src.top, Index: srcCol, Scale: 8}, next.top)
	build.LEAQ(operand.Mem{Base: src.bottom, Index: srcCol, Scale: 8}, next.bottom)
	loopHead("block")
	for i := range 8 {
		build.PREFETCHT2(next.row(i))
	}
	next.advance(operand.U8(32))
	for half := range 2 {
		// Lines i and i+4 share a register, so each 128-bit lane is a 4×4 transpose.
		var lines [4]op
		for i := range lines {
			v := build.YMM()
			build.VMOVUPS(src.row(i).Offset(16*half), v.AsX())
			build.VINSERTF128(operand.U8(1), src.row(i+4).Offset(16*half), v, v)
			lines[i] = v
		}
		even, odd := vec{lines[0], lines[2]}, vec{lines[1], lines[3]}
		for j, pairs := range []vec{binary(build.VUNPCKLPS, even, odd), binary(build.VUNPCKHPS, even, odd)} {
			for k, inst := range []func(...op){build.VUNPCKLPD, build.VUNPCKHPD} {
				build.VMOVUPS(binary(inst, vec{pairs[0]}, vec{pairs[1]})[0], dst.row(4*half+2*j+k))
			}
		}
	}
	src.advance(operand.U8(32))
	dst.advance(step)
	build.SUBQ(operand.U8(8), rows)
	build.JG(operand.LabelRef("block"))
	finish()
}
