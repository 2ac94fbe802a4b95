package main

import (
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

const lanes = 16 // kernel.Lanes

// mapCode has the registers of a kernel.Map. The step of an operand is zero if it is uniform.
type mapCode struct {
	dst, n     reg.Register
	stream     operand.Mem
	src, steps []reg.Register
	dstSize    int
}

// newMap starts a map. The sizes are those of the result's and the operands' elements.
func newMap(name string, dstSize int, srcSizes []int) mapCode {
	function(name, "func(a *Args)")
	mapNames = append(mapNames, name)
	args := build.Dereference(build.Param("a"))
	m := mapCode{dst: word(args.Field("Dst")), n: word(args.Field("N")), dstSize: dstSize}
	m.stream = address(args.Field("Stream"))
	for i, size := range srcSizes {
		in := args.Field("Src").Index(i)
		m.src, m.steps = append(m.src, word(in.Field("Ptr"))), append(m.steps, word(in.Field("Mask")))
		build.ANDQ(operand.U32(lanes*size), m.steps[i])
	}
	return m
}

// advance moves on by some groups of lanes elements.
func (m mapCode) advance(groups int) {
	for i, src := range m.src {
		build.LEAQ(operand.Mem{Base: src, Index: m.steps[i], Scale: uint8(groups)}, src)
	}
	build.ADDQ(operand.U32(groups*lanes*m.dstSize), m.dst)
	build.SUBQ(operand.U8(groups*lanes), m.n)
}

// store writes pairs of vectors of results, past the caches if the caller allows it.
func (m mapCode) store(offset int, pairs ...vec) {
	var x, dst []op
	for i, both := range pairs {
		both, to := load(both), pair(m.dst, offset+2*i*vectorBytes, vectorBytes)
		x, dst = append(x, both[:]...), append(dst, to[:]...)
	}
	if isNEON { // whose stores are all alike
		for i := range x {
			build.VMOVUPS(x[i], dst[i])
		}
		return
	}
	cached, stored := newLabel("cached"), newLabel("stored")
	build.CMPB(m.stream, operand.U8(0))
	build.JE(operand.LabelRef(cached))
	for i := range x {
		build.VMOVNTPS(x[i], dst[i])
	}
	build.JMP(operand.LabelRef(stored))
	build.Label(cached)
	for i := range x {
		build.VMOVUPS(x[i], dst[i])
	}
	build.Label(stored)
}

// loop repeats a body that handles lanes elements.
func (m mapCode) loop(body func()) {
	loopHead("loop")
	body()
	m.advance(1)
	build.JG(operand.LabelRef("loop"))
	build.Label("done")
	finish()
}

func mapLoop(name string, dstSize int, srcSizes []int, body func(dst reg.Register, src []reg.Register)) {
	m := newMap(name, dstSize, srcSizes)
	m.loop(func() { body(m.dst, m.src) })
}

// float32Map emits a map of float32 operands, which body gets in memory. Where there is
// AVX-512, it takes two groups at a time as far as it can, with the same results.
func float32Map(name string, dstSize, arity int, body func(m mapCode, x ...vec)) {
	m := newMap(name, dstSize, slices.Repeat([]int{4}, arity))
	x := make([]vec, arity)
	unlessAVX512("loop")
	build.CMPQ(m.n, operand.U8(lanes))
	build.JLE(operand.LabelRef("loop"))
	loopHead("wide")
	for i, src := range m.src {
		x[i] = vec{operand.Mem{Base: src}, operand.Mem{Base: src, Index: m.steps[i], Scale: 1}}
	}
	vectorBytes = 64
	body(m, x...)
	vectorBytes = 32
	m.advance(2)
	build.JLE(operand.LabelRef("done"))
	build.CMPQ(m.n, operand.U8(lanes))
	build.JG(operand.LabelRef("wide"))
	for i, src := range m.src {
		x[i] = pair(src, 0, 32)
	}
	m.loop(func() { body(m, x...) })
}

// mapOf emits a map whose operands and result are all of precision p. The operands that f gets are
// in memory. Where there is AVX-512, it takes four vectors at a time as far as it can, with the same results.
func (p precision) mapOf(name string, arity int, f func(x ...vec) vec) {
	mapBodies[name+p.name] = f
	m, groups := newMap(name+p.name, p.size, slices.Repeat([]int{p.size}, arity)), 16/p.size
	unlessAVX512("loop")
	build.CMPQ(m.n, operand.U8((groups-1)*lanes))
	build.JLE(operand.LabelRef("loop"))
	loopHead("wide")
	vectorBytes = 64
	var x [2][]vec
	for i, src := range m.src {
		further := build.GP64()
		build.LEAQ(operand.Mem{Base: src, Index: m.steps[i], Scale: uint8(groups / 2)}, further)
		for half, base := range []reg.Register{src, further} {
			if x[half] = append(x[half], pair(base, 0, 64)); p.size == 4 {
				x[half][i][1] = operand.Mem{Base: base, Index: m.steps[i], Scale: 1}
			}
		}
	}
	var y [2]vec
	inTurns(func() { y[0] = f(x[0]...) }, func() { y[1] = f(x[1]...) })
	m.store(0, y[:]...)
	vectorBytes = 32
	m.advance(groups)
	build.JLE(operand.LabelRef("done"))
	build.CMPQ(m.n, operand.U8((groups-1)*lanes))
	build.JG(operand.LabelRef("wide"))
	m.loop(func() {
		for offset := 0; offset < lanes*p.size; offset += 64 {
			var x []vec
			for _, s := range m.src {
				x = append(x, pair(s, offset, 32))
			}
			m.store(offset, f(x...))
		}
	})
}

func arithmetic(p precision) {
	p.mapOf("add", 2, func(x ...vec) vec { return p.add(x[0], x[1]) })
	p.mapOf("sub", 2, func(x ...vec) vec { return p.sub(x[0], x[1]) })
	p.mapOf("mul", 2, func(x ...vec) vec { return p.mul(x[0], x[1]) })
	p.mapOf("div", 2, func(x ...vec) vec { return p.div(x[0], x[1]) })
	p.mapOf("max", 2, func(x ...vec) vec { return p.extreme(p.vmax, x[0], x[1]) })
	p.mapOf("min", 2, func(x ...vec) vec { return p.extreme(p.vmin, x[0], x[1]) })
	p.mapOf("neg", 1, func(x ...vec) vec { return xor(x[0], p.signBit()) })
	p.mapOf("abs", 1, func(x ...vec) vec { return p.abs(x[0]) })
	p.mapOf("sqrt", 1, func(x ...vec) vec { return unary(p.vsqrt, x[0]) })
	p.mapOf("floor", 1, func(x ...vec) vec { return p.round(downward, x[0]) })
	p.mapOf("ceil", 1, func(x ...vec) vec { return p.round(upward, x[0]) })
	p.mapOf("round", 1, func(x ...vec) vec { return p.round(toNearest, x[0]) })
	p.mapOf("sign", 1, func(x ...vec) vec {
		v := load(x[0])
		one := or(and(v, p.signBit()), p.constant(1))
		return choose(p.compare(cmpLT, p.constant(0), p.abs(v)), one, v)
	})
}

func casts() {
	toF32 := func(name string, size int, convert func(x vec) vec) {
		mapLoop(name, 4, []int{size}, func(dst reg.Register, src []reg.Register) {
			store(pair(dst, 0, 32), convert(pair(src[0], 0, 8*size)))
		})
	}
	toF32("f16ToF32", 2, func(x vec) vec { return unary(build.VCVTPH2PS, x) })
	toF32("bf16ToF32", 2, func(x vec) vec {
		if isNEON {
			return unary(neon.Op("shll"), x)
		}
		return shift(build.VPSLLD, unary(build.VPMOVZXWD, x), 16)
	})
	toF32("u8ToF32", 1, func(x vec) vec { return unary(build.VCVTDQ2PS, unary(build.VPMOVZXBD, x)) })
	toF32("f64ToF32", 8, func(x vec) vec {
		eight := func(m op) op { return narrow(vec{m, m.(operand.Mem).Offset(32)}) }
		return vec{eight(x[0]), eight(x[1])}
	})

	mapLoop("f32ToF64", 8, []int{4}, func(dst reg.Register, src []reg.Register) {
		for half := range 2 {
			store(pair(dst, 64*half, 32), unary(build.VCVTPS2PD, pair(src[0], 32*half, 16)))
		}
	})
	mapLoop("f32ToF16", 2, []int{4}, func(dst reg.Register, src []reg.Register) {
		for i, x := range load(pair(src[0], 0, 32)) {
			build.VCVTPS2PH(operand.U8(0), x, pair(dst, 0, 16)[i])
		}
	})
	m := newMap("f32ToBF16", 2, []int{4})
	if isNEON {
		unlessSet("hasBF16", "loop")
		loopHead("extended")
		for i, x := range pair(m.src[0], 0, 32) {
			neon.Op("bfcvtn")(x, pair(m.dst, 0, 16)[i])
		}
		m.advance(1)
		build.JG(operand.LabelRef("extended"))
		finish()
	}
	m.loop(func() {
		storeBF16(roundToBF16(load(pair(m.src[0], 0, 32))), operand.Mem{Base: m.dst})
	})
}

// roundToBF16 leaves the result in the upper half of each lane, and anything in the lower.
func roundToBF16(x vec) vec {
	odd := and(shift(build.VPSRLD, x, 16), bits32(1))
	return f32.when(cmpNaN, x, x, bits32(0x7fff0000), binary(build.VPADDD, binary(build.VPADDD, x, bits32(0x7fff)), odd))
}

// storeBF16 writes the upper half of each lane.
func storeBF16(x vec, to operand.Mem) {
	if x = shift(build.VPSRLD, x, 16); vectorBytes == 32 {
		build.VMOVDQU(packed(build.VPACKUSDW, x), to)
		return
	}
	build.VPMOVDW(x[0], to)
	build.VPMOVDW(x[1], to.Offset(32))
}
