package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// affine emits kernel.Affine. It asks for the rows of the next block, if that follows this one.
func affine(name string, bytes int) {
	function(name, "func(a *Affine)")
	args := build.Dereference(build.Param("a"))
	field := func(name string) reg.Register { return word(args.Field(name)) }
	dst, src, residual, mean, scale, bias := field("Dst"), field("Src"), field("Residual"), field("Mean"), field("Scale"), field("Bias")
	rows, k := field("Rows"), build.GP64()
	ahead, residualAhead := field("Stride"), field("residualStride")
	for _, r := range [][2]reg.Register{{ahead, src}, {residualAhead, residual}} {
		build.IMULQ(rows, r[0])
		build.LEAQ(operand.Mem{Base: r[1], Index: r[0], Scale: 4}, r[0])
	}
	vectorBytes = bytes
	var numbers [3]reg.VecVirtual
	for i, name := range []string{"Factor", "Low", "High"} {
		numbers[i] = newVector()
		f32.vbroadcast(address(args.Field(name)), numbers[i])
	}
	at := func(p reg.Register) vec { return vec{operand.Mem{Base: p, Index: k, Scale: 4}} }
	number := func(i int) vec {
		if vectorBytes < bytes {
			return vec{numbers[i].AsY()}
		}
		return vec{numbers[i]}
	}
	step := func() {
		build.PREFETCHT1(at(ahead)[0])
		build.PREFETCHT1(at(residualAhead)[0])
		x := f32.add(f32.add(f32.mul(f32.sub(f32.mul(number(0), at(src)), at(mean)), at(scale)), at(bias)), at(residual))
		y := f32.keepNaN(binary(f32.vmin, binary(f32.vmax, x, number(1)), number(2)), x)
		build.VMOVUPS(y[0], at(dst)[0])
		build.ADDQ(operand.U8(vectorBytes/4), k)
	}
	build.Label("row")
	build.XORQ(k, k)
	left := field("Cols")
	while("vectors", left, bytes/4, step)
	if vectorBytes = 32; bytes > 32 {
		while("half", left, 8, step)
	}
	for _, r := range []struct {
		stride string
		places []reg.Register
	}{{"Stride", []reg.Register{dst, src, ahead}}, {"residualStride", []reg.Register{residual, residualAhead}}} {
		stride := field(r.stride)
		for _, p := range r.places {
			build.LEAQ(operand.Mem{Base: p, Index: stride, Scale: 4}, p)
		}
	}
	build.DECQ(rows)
	build.JNZ(operand.LabelRef("row"))
	finish()
}
