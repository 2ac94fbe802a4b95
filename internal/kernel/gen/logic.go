package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// comparison emits a map that turns the lanes of test's masks into Bools.
func comparison(name string, size int, test func(a, b vec) vec) {
	mapLoop(name, 1, []int{size, size}, func(dst reg.Register, src []reg.Register) {
		masks := func(offset int) vec { return test(pair(src[0], offset, 32), pair(src[1], offset, 32)) }
		mask := masks(0)
		if size == 8 {
			mask = vec{packed(build.VPACKSSDW, mask), packed(build.VPACKSSDW, masks(64))}
		}
		storeBools(operand.Mem{Base: dst}, mask)
	})
}

// storeBools writes a byte for each 32-bit lane of two AVX2 masks.
func storeBools(dst op, mask vec) {
	words := halves(packed(build.VPACKSSDW, mask))
	build.VPACKSSWB(words[1], words[0], words[1])
	build.VPABSB(words[1], words[1])
	build.VMOVDQU(words[1], dst)
}

// packed narrows two vectors into one, in order.
func packed(inst func(...op), x vec) op {
	both := build.YMM()
	inst(x[1], x[0], both)
	build.VPERMQ(operand.U8(0xd8), both, both)
	return both
}

func logic() {
	for _, p := range []precision{f32, f64} {
		comparison("equal"+p.name, p.size, func(a, b vec) vec { return p.compare(cmpEQ, a, b) })
		comparison("less"+p.name, p.size, func(a, b vec) vec { return p.compare(cmpLT, a, b) })
		comparison("lessEqual"+p.name, p.size, func(a, b vec) vec { return p.compare(cmpLE, a, b) })
		mapLoop("where"+p.name, p.size, []int{1, p.size, p.size}, func(dst reg.Register, src []reg.Register) {
			for offset := 0; offset < lanes*p.size; offset += 64 {
				bools := unary(pick(p, build.VPMOVZXBD, build.VPMOVZXBQ), pair(src[0], offset/p.size, 32/p.size))
				mask := p.negative(shift(p.vleft, bools, uint8(8*p.size-1)))
				store(pair(dst, offset, 32), choose(mask, pair(src[1], offset, 32), pair(src[2], offset, 32)))
			}
		})
	}
	comparison("equalI64", 8, func(a, b vec) vec { return binary(build.VPCMPEQQ, a, b) })
	comparison("lessI64", 8, func(a, b vec) vec { return binary(build.VPCMPGTQ, b, a) })
	comparison("lessEqualI64", 8, func(a, b vec) vec { return xor(binary(build.VPCMPGTQ, a, b), bits64(1<<64-1)) })

	bitwise := func(name string, inst func(b, a, dst op)) {
		mapLoop(name, 1, []int{1, 1}, func(dst reg.Register, src []reg.Register) {
			v := build.XMM()
			build.VMOVDQU(operand.Mem{Base: src[0]}, v)
			inst(operand.Mem{Base: src[1]}, v, v)
			build.VMOVDQU(v, operand.Mem{Base: dst})
		})
	}
	bitwise("andBool", build.VPAND)
	bitwise("orBool", build.VPOR)
	bitwise("xorBool", build.VPXOR)
}
