package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// rescale emits kernel.Rescale.
func rescale(name string, bytes int) {
	const dst, src, factor, gain, bias, operands = 0, 1, 2, 6, 7, 8
	function(name, "func(r *Rescale)")
	args := build.Dereference(build.Param("r"))
	list, rows, cols := args.Field("Operands"), word(args.Field("Rows")), word(args.Field("Cols"))
	vectorBytes = bytes
	build.Label("row")
	var at [operands]reg.Register
	var numbers []vec
	for i := range at {
		at[i] = word(list.Index(i).Field("At"))
		next := word(list.Index(i).Field("Step"))
		build.ADDQ(at[i], next)
		build.MOVQ(next, address(list.Index(i).Field("At")))
		if i >= factor && i < gain {
			number := unary(f32.vbroadcast, vec{operand.Mem{Base: at[i]}})[0]
			numbers = append(numbers, vec{number, number})
		}
	}
	k := build.GP64()
	build.XORQ(k, k)
	loop := func(label string, scale func(a, b vec) vec, isWhole bool) {
		group := func(i int) vec {
			m := operand.Mem{Base: at[i], Index: k, Scale: 4}
			if bytes == 64 {
				return vec{m}
			}
			return vec{m, m.Offset(32)}
		}
		loopHead(label)
		y := scale(f32.sub(f32.sub(f32.mul(group(src), numbers[0]), numbers[1]), numbers[2]), numbers[3])
		if isWhole {
			y = f32.add(f32.mul(y, group(gain)), group(bias))
		}
		for i, v := range y {
			if v != nil {
				build.VMOVUPS(v, group(dst)[i])
			}
		}
		build.ADDQ(operand.U8(lanes), k)
		build.CMPQ(k, cols)
		build.JL(operand.LabelRef(label))
		build.DECQ(rows)
		build.JNZ(operand.LabelRef("row"))
		finish()
	}
	build.TESTQ(at[gain], at[gain])
	build.JZ(operand.LabelRef("short"))
	loop("whole", f32.mul, true)
	build.Label("short")
	build.CMPB(address(args.Field("Divides")), operand.U8(0))
	build.JNE(operand.LabelRef("quotient"))
	loop("product", f32.mul, false)
	loop("quotient", f32.div, false)
	vectorBytes = 32
}
