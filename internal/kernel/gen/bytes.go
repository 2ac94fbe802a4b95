package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

// byteCasts emits what goes into a product of bytes, and what restores Int8 codes.
func byteCasts() {
	mapLoop("i8ToF32", 4, []int{1}, func(dst reg.Register, src []reg.Register) {
		store(pair(dst, 0, 32), unary(build.VCVTDQ2PS, unary(build.VPMOVSXBD, pair(src[0], 0, 8))))
	})
	storeBytes := func(dst reg.Register, x vec) {
		x = binary(f32.vmin, binary(f32.vmax, x, f32.constant(0)), f32.constant(255)) // in this order NaN gives 0
		words := halves(packed(build.VPACKUSDW, unary(build.VCVTTPS2DQ, x)))
		build.VPACKUSWB(words[1], words[0], words[1])
		build.VMOVDQU(words[1], operand.Mem{Base: dst})
	}
	mapLoop("f32ToU8", 1, []int{4}, func(dst reg.Register, src []reg.Register) { storeBytes(dst, pair(src[0], 0, 32)) })

	function("toBytes"+isa, "func(dst, x pointer, n int, factor, offset float32)")
	dst, x, factor, offset := param(0, "dst"), param(1, "x"), newVector(), newVector()
	f32.vbroadcast(address(build.Param("factor")), factor)
	f32.vbroadcast(address(build.Param("offset")), offset)
	while("groups", param(2, "n"), 16, func() {
		storeBytes(dst, f32.add(f32.mul(vec{factor, factor}, pair(x, 0, 32)), vec{offset, offset}))
		build.ADDQ(operand.U8(64), x)
		build.ADDQ(operand.U8(16), dst)
	})
	finish()
}

func byteTiles() {
	for rows := 1; rows <= vectorBytes/8; rows *= 2 {
		if isNEON {
			for _, kind := range [][2]string{{"byte", "sadalp"}, {"dot", "sdot"}} {
				byteTile(kind[0], rows, func() func(a, w, sum op) { return func(a, w, sum op) { neon.Op(kind[1])(a, w, sum) } })
			}
			continue
		}
		byteTile("byte", rows, func() func(a, w, sum op) {
			ones := inRegister(bits32(0x00010001)[0])
			return func(a, w, sum op) {
				pairs := newVector()
				build.VPMADDUBSW(w, a, pairs)
				build.VPMADDWD(ones, pairs, pairs)
				build.VPADDD(pairs, sum, sum)
			}
		})
		if vectorBytes == 64 {
			byteTile("vnni", rows, func() func(a, w, sum op) { return func(a, w, sum op) { build.VPDPBUSD(w, a, sum) } })
		}
	}
}

// byteTile keeps Int32 sums two vectors wide in registers. The emitter that
// prepare returns adds to each lane the products of its four unsigned bytes of a and signed ones of w.
// NEON multiplies only bytes of one kind, so there a and its zeros are taken less 128.
func byteTile(name string, rows int, prepare func() func(a, w, sum op)) {
	function(fmt.Sprintf("%sTile%d%s", name, rows, widthName()), "func(y, a, zeros, panel, extra pointer, yRow, aRow, steps, extras, result int, rowScales, colScales pointer, ahead, pace int)")
	zeros, panel, multiply := param(2, "zeros"), param(3, "panel"), prepare()
	sums, columns := make([]vec, rows), load(pair(panel, 0, vectorBytes))
	for r := range sums {
		zero := newVector()
		f32.vbroadcast(operand.Mem{Base: zeros, Disp: 4 * r}, zero)
		if build.VCVTPS2DQ(zero, zero); isNEON {
			build.VPADDD(bits32(1<<32 - 128)[0], zero, zero)
		}
		sums[r] = binary(build.VPMULLD, columns, vec{zero, zero})
	}
	step := func(a strided, from vec) {
		weights := load(from)
		for r, sum := range sums {
			four := newVector()
			if build.VPBROADCASTD(a.row(r), four); isNEON {
				build.VPXOR(bits32(0x80808080)[0], four.AsX(), four.AsX())
				build.VPBROADCASTD(four.AsX(), four)
			}
			multiply(four, weights[0], sum[0])
			multiply(four, weights[1], sum[1])
		}
	}
	a := newStrided(param(1, "a"), param(6, "aRow"))
	ahead, pace := param(12, "ahead"), param(13, "pace")
	build.ADDQ(panel, ahead)
	steps := param(7, "steps")
	nextStep := func() vec {
		build.ADDQ(operand.U32(2*vectorBytes), panel)
		build.PREFETCHT0(operand.Mem{Base: panel, Disp: 2048})
		if vectorBytes == 64 {
			build.PREFETCHT0(operand.Mem{Base: panel, Disp: 2048 + 64})
		}
		build.PREFETCHT1(operand.Mem{Base: ahead})
		build.ADDQ(pace, ahead)
		return pair(panel, 0, vectorBytes)
	}
	if isNEON { // a register holds four steps of a row
		while("quads", steps, 4, func() {
			quads := make([]op, rows)
			for r := range quads {
				quads[r] = build.XMM()
				build.VMOVUPS(a.row(r), quads[r])
				build.VPXOR(bits32(0x80808080)[0], quads[r], quads[r])
			}
			for lane := range 4 {
				weights := load(nextStep())
				for r, sum := range sums {
					four := f32.lane(quads[r], lane)
					multiply(four, weights[0], sum[0])
					multiply(four, weights[1], sum[1])
				}
			}
			a.advance(operand.U8(16))
		})
	}
	while("steps", steps, 1, func() {
		step(a, nextStep())
		a.advance(operand.U8(4))
	})
	extra := param(4, "extra")
	while("extras", param(8, "extras"), 1, func() {
		first := build.GP64()
		build.MOVLQSX(operand.Mem{Base: extra}, first)
		build.ADDQ(argument(1, "a"), first)
		step(newStrided(first, a.stride), pair(extra, 64, vectorBytes))
		build.ADDQ(operand.U32(64+2*vectorBytes), extra)
	})
	result := param(9, "result")
	build.CMPQ(result, operand.U8(1))
	build.JL(operand.LabelRef("store"))
	for _, sum := range sums {
		build.VCVTDQ2PS(sum[0], sum[0])
		build.VCVTDQ2PS(sum[1], sum[1])
	}
	build.JE(operand.LabelRef("store"))
	rowScales, colScales := param(10, "rowScales"), load(pair(param(11, "colScales"), 0, vectorBytes))
	for r, sum := range sums {
		scale := newVector()
		f32.vbroadcast(operand.Mem{Base: rowScales, Disp: 4 * r}, scale)
		for i := range sum {
			f32.vmul(scale, sum[i], sum[i])
			f32.vmul(colScales[i], sum[i], sum[i])
		}
	}
	build.Label("store")
	y := newStrided(param(0, "y"), param(5, "yRow"))
	for r, sum := range sums {
		store(vec{y.row(r), y.row(r).Offset(vectorBytes)}, sum)
	}
	finish()
}
