package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// winograd emits the transforms of kernel.winogradArgs, for tiles of the given bytes.
func winograd(name string, tileBytes int) {
	transform("winogradIn"+name, []string{"upper", "lower"}, func(field func(string) operand.Mem, d []operand.Mem, own reg.Register) {
		sign, t := newVector(), make([]vec, 4)
		f32.vbroadcast(field("sign"), sign)
		for j := range t {
			t[j] = f32.fma(vec{sign}, vec{d[4+j]}, vec{d[j]})
		}
		to := copyOf(own)
		for _, v := range []vec{f32.sub(t[0], t[2]), f32.add(t[1], t[2]), f32.sub(t[2], t[1]), f32.sub(t[1], t[3])} {
			build.VMOVUPS(v[0], operand.Mem{Base: to})
			build.ADDQ(field("pitch"), to)
		}
	})
	transform("winogradOut"+name, []string{"upper"}, func(_ func(string) operand.Mem, y []operand.Mem, own reg.Register) {
		fold := func(at func(i int) vec) (first, second vec) {
			a, b := at(1), at(2)
			return f32.add(f32.add(a, b), at(0)), f32.sub(f32.sub(a, b), at(3))
		}
		rows := func(i int) vec {
			left, right := fold(func(j int) vec { return load(vec{operand.Mem{Base: own, Disp: (4*i + j) * tileBytes}}) })
			return vec{left[0], right[0]}
		}
		upper, lower := fold(rows)
		store(vec{y[0], y[1]}, upper)
		store(vec{y[2], y[3]}, lower)
	})
}

// transform emits the loops over squares and channels. The step gets four places from each table.
func transform(name string, tables []string, step func(field func(string) operand.Mem, places []operand.Mem, own reg.Register)) {
	function(name, "func(a *winogradArgs)")
	args := build.Dereference(build.Param("a"))
	field := func(name string) operand.Mem { return address(args.Field(name)) }
	build.Label("square")
	k := word(args.Field("shift"))
	var places []operand.Mem
	for _, table := range tables {
		entry := word(args.Field(table))
		for range 4 {
			p := build.GP64()
			build.MOVQ(operand.Mem{Base: entry}, p)
			build.ADDQ(field("runStep"), entry)
			places = append(places, operand.Mem{Base: p, Index: k, Scale: 1})
		}
		build.ADDQ(operand.U8(8), field(table))
	}
	own := word(args.Field("own"))
	loopHead("vector")
	step(field, places, own)
	build.ADDQ(operand.U8(vectorBytes), own)
	build.ADDQ(operand.U8(vectorBytes), k)
	build.CMPQ(k, field("end"))
	build.JL(operand.LabelRef("vector"))
	build.ADDQ(word(args.Field("step")), field("own"))
	build.DECQ(field("squares"))
	build.JNZ(operand.LabelRef("square"))
	finish()
}
