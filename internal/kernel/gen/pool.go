package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pools emits the kernels of kernel.poolArgs, for 8 and for 16 channels at a time.
func pools() {
	for _, vectors := range []int{1, 2} {
		overWindows("poolMax", vectors, func(w windowCode) { w.write(w.y, w.peak("peak")) })
		overWindows("poolScatter", vectors, func(w windowCode) {
			peak, left, v := w.peak("peak"), load(w.at(w.y)), w.word("v")
			w.taps("tap", func(x reg.Register) {
				in, to := load(w.at(x)), copyOf(x)
				hit := or(f32.compare(cmpEQ, in, peak), f32.compare(cmpNaN, in, in))
				build.ADDQ(v, to)
				w.write(to, f32.add(and(hit, left), w.at(to)))
				w.update(left, unless(hit, left))
			})
		})
		overWindows("poolAverage", vectors, func(w windowCode) {
			sums := make([]vec, vectors)
			for i := range sums {
				sums[i] = load(f64.constant(0))
			}
			w.taps("tap", func(x reg.Register) {
				for i, sum := range sums {
					w.update(sum, f64.add(sum, widen(w.at(x)[i])))
				}
			})
			factor := newVector()
			f64.vbroadcast(w.field("factor"), factor)
			for i, sum := range sums {
				build.VMOVUPS(narrow(f64.mul(sum, vec{factor, factor})), w.at(w.y)[i])
			}
		})
	}
}

// windowCode has the registers for some channels of one window.
type windowCode struct {
	field   func(name string) operand.Mem
	vectors int
	x, y    reg.Register
}

func overWindows(name string, vectors int, body func(w windowCode)) {
	function(fmt.Sprint(name, 8*vectors), "func(a *poolArgs)")
	args := build.Dereference(build.Param("a"))
	w := windowCode{field: func(name string) operand.Mem { return address(args.Field(name)) }, vectors: vectors}
	x, y, count := w.word("x"), w.word("y"), w.word("count")
	build.Label("window")
	w.x, w.y = copyOf(x), copyOf(y)
	while("channels", w.word("channels"), 8*vectors, func() {
		body(w)
		build.ADDQ(operand.U8(32*vectors), w.x)
		build.ADDQ(operand.U8(32*vectors), w.y)
	})
	build.ADDQ(w.field("xStep"), x)
	build.ADDQ(w.field("yStep"), y)
	build.DECQ(count)
	build.JNZ(operand.LabelRef("window"))
	finish()
}

func (w windowCode) word(name string) reg.Register {
	r := build.GP64()
	build.MOVQ(w.field(name), r)
	return r
}

func (w windowCode) some(x vec) (out vec) {
	copy(out[:w.vectors], x[:])
	return out
}

func (w windowCode) at(p reg.Register) vec { return w.some(pair(p, 0, 32)) }

func (w windowCode) write(p reg.Register, x vec) { w.update(w.at(p), x) }

func (windowCode) update(dst, x vec) {
	for i := range dst {
		if dst[i] != nil {
			build.VMOVUPS(x[i], dst[i])
		}
	}
}

func (w windowCode) taps(label string, body func(x reg.Register)) {
	row, rows := copyOf(w.x), w.word("rows")
	build.Label(label + "Row")
	x, cols := copyOf(row), w.word("cols")
	build.Label(label)
	body(x)
	build.ADDQ(w.field("colStep"), x)
	build.DECQ(cols)
	build.JNZ(operand.LabelRef(label))
	build.ADDQ(w.field("rowStep"), row)
	build.DECQ(rows)
	build.JNZ(operand.LabelRef(label + "Row"))
}

// peak returns the largest element of the window, or NaN if it has one.
func (w windowCode) peak(label string) vec {
	largest, odd := load(w.at(w.x)), load(w.some(bits32(0)))
	w.taps(label, func(x reg.Register) {
		in := load(w.at(x))
		w.update(largest, binary(f32.vmax, largest, in))
		w.update(odd, f32.keepNaN(odd, in))
	})
	return or(largest, odd)
}
