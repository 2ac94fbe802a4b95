package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// philox emits Philox4x32-10 for eight blocks at a time. Each word has a 64-bit lane,
// whose upper half holds leftovers that no multiplication reads.
func philox() {
	function("philox"+isa, "func(dst *uint32, key, high, low uint64, blocks int)")
	dst, blocks := param(0, "dst"), param(4, "blocks")
	spread := func(index int, name string) vec {
		return unary(build.VPBROADCASTQ, vec{operand.NewParamAddr(name, 8*index), operand.NewParamAddr(name, 8*index)})
	}
	upper := func(x vec) vec { return shift(build.VPSRLQ, x, 32) }
	// The blocks are dealt to the lanes so that interleaving puts them in order.
	offsets := table("philoxOffsets", 0, 4, 1, 5, 2, 6, 3, 7)
	done := build.GP64()
	build.XORQ(done, done)
	loopHead("blocks")
	count := build.YMM()
	build.VMOVQ(done, count.AsX())
	build.VPBROADCASTQ(count.AsX(), count)
	c0 := binary(build.VPADDQ, binary(build.VPADDQ, spread(3, "low"), vec{count, count}), vec{offsets, offsets.Offset(32)})
	c1, c2 := upper(c0), spread(2, "high")
	c3 := upper(c2)
	k0 := vec{spread(1, "key")[0]}
	k1 := upper(k0)
	for range 10 {
		p, q := binary(build.VPMULUDQ, c0, bits64(0xd2511f53)), binary(build.VPMULUDQ, c2, bits64(0xcd9e8d57))
		c0, c1, c2, c3 = xor(upper(q), xor(c1, vec{k0[0], k0[0]})), q, xor(upper(p), xor(c3, vec{k1[0], k1[0]})), p
		k0, k1 = binary(build.VPADDD, k0, bits64(0x9e3779b9)), binary(build.VPADDD, k1, bits64(0xbb67ae85))
	}
	join := func(first, second vec) vec { return or(and(first, bits64(1<<32-1)), shift(build.VPSLLQ, second, 32)) }
	front, back := join(c0, c1), join(c2, c3)
	store(pair(dst, 0, 32), binary(build.VPUNPCKLQDQ, front, back))
	store(pair(dst, 64, 32), binary(build.VPUNPCKHQDQ, front, back))
	build.ADDQ(operand.U32(128), dst)
	build.ADDQ(operand.U8(8), done)
	build.CMPQ(done, blocks)
	build.JL(operand.LabelRef("blocks"))
	finish()
}
