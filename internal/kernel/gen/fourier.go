package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// fourier emits a kernel.Butterflies for each radix. Here a vec is four complex numbers: their real parts, and their imaginary ones.
func fourier() {
	for _, radix := range []int{2, 3, 4, 5, 7, 11, 13} {
		function(fmt.Sprint("butterflies", radix), "func(x pointer, span, groups int, roots, twiddles pointer)")
		b := butterfly{radix: radix, x: param(0, "x"), stride: param(1, "span"), roots: param(3, "roots")}
		if radix > 5 {
			build.Attributes(0) // so that the stack may grow
			b.room = build.AllocLocal(64 * (radix - 1))
		}
		groups, rest := param(2, "groups"), build.GP64()
		build.SHLQ(operand.U8(6), b.stride)
		build.IMUL3Q(operand.U8(radix-1), b.stride, rest)
		while("group", groups, 1, func() {
			b.emit()
			left := param(1, "span")
			build.DECQ(left)
			b.twiddles = param(4, "twiddles")
			while("twiddled", left, 1, func() {
				b.emit()
				build.ADDQ(operand.U32(24*(radix-1)), b.twiddles)
			})
			build.ADDQ(rest, b.x)
		})
		finish()
	}
}

type butterfly struct {
	radix            int
	x, stride, roots reg.Register
	twiddles         reg.Register // or nil if all are 1
	room             operand.Mem  // for what the registers cannot hold
}

func (b butterfly) point(k int) vec {
	at := b.x
	for bit := range 4 {
		if k>>bit&1 == 1 {
			next := build.GP64()
			build.LEAQ(operand.Mem{Base: at, Index: b.stride, Scale: 1 << bit}, next)
			at = next
		}
	}
	return pair(at, 0, 32)
}

func (b butterfly) input(k int) vec {
	x := load(b.point(k))
	if k == 0 || b.twiddles == nil {
		return x
	}
	part := func(i int) vec { return splat(operand.Mem{Base: b.twiddles, Disp: 24*(k-1) + 8*i}) }
	y := f64.mul(x, part(0))
	addProduct(y, vec{part(1)[0], part(2)[0]}, vec{x[1], x[0]})
	return y
}

// fold returns the sum and the difference of two inputs.
func (b butterfly) fold(j, k int) (sum, difference vec) {
	x, y := b.input(j), b.input(k)
	return f64.add(x, y), f64.sub(x, y)
}

// mirror writes even - i·odd to point k, and even + i·odd to its mirror image.
func (b butterfly) mirror(k int, even, odd vec) {
	sum, difference := f64.add(even, vec{odd[1], odd[0]}), f64.sub(even, vec{odd[1], odd[0]})
	store(b.point(k), vec{sum[0], difference[1]})
	store(b.point(b.radix-k), vec{difference[0], sum[1]})
}

// emit transforms the points at x, and moves on.
func (b butterfly) emit() {
	switch b.radix {
	case 2:
		sum, difference := b.fold(0, 1)
		store(b.point(0), sum)
		store(b.point(1), difference)
	case 4:
		first, even := b.fold(0, 2)
		second, odd := b.fold(1, 3)
		store(b.point(0), f64.add(first, second))
		store(b.point(2), f64.sub(first, second))
		b.mirror(1, even, odd)
	default:
		b.prime()
	}
	build.ADDQ(operand.U8(64), b.x)
}

func (b butterfly) prime() {
	var folded [][2]vec
	for j := 1; 2*j < b.radix; j++ {
		sum, difference := b.fold(j, b.radix-j)
		both := [2]vec{sum, difference}
		for i := 0; i < 2 && b.room.Base != nil; i++ {
			at := b.room.Offset(128*(j-1) + 64*i)
			store(vec{at, at.Offset(32)}, both[i])
			both[i] = vec{at, at.Offset(32)}
		}
		folded = append(folded, both)
	}
	for k := 1; 2*k < b.radix; k++ {
		even, odd := load(pair(b.x, 0, 32)), vec{}
		for j, both := range folded {
			root := operand.Mem{Base: b.roots, Disp: 16 * (b.radix - (j+1)*k%b.radix)} // the conjugate
			if addProduct(even, splat(root), both[0]); j == 0 {
				odd = f64.mul(splat(root.Offset(8)), both[1])
			} else {
				addProduct(odd, splat(root.Offset(8)), both[1])
			}
		}
		b.mirror(k, even, odd)
	}
	total := pair(b.x, 0, 32)
	for _, both := range folded {
		total = f64.add(total, both[0])
	}
	store(pair(b.x, 0, 32), total)
}

// points emits the kernels of kernel.Points.
func points() {
	// place returns the point whose place a list has at an index.
	place := func(memory, list reg.Register, index int) vec {
		at := build.GP64()
		build.MOVQ(operand.Mem{Base: list, Disp: 8 * index}, at)
		build.LEAQ(operand.Mem{Base: memory, Index: at, Scale: 8}, at)
		return pair(at, 0, 32)
	}
	for _, deals := range []bool{true, false} {
		const arguments = "func(memory, places, rows pointer, stride, cols int"
		var factor vec
		if deals {
			function("dealF64", arguments+", factor float64)")
			factor = splat(operand.NewParamAddr("factor", 40))
		} else {
			function("collectF64", arguments+")")
		}
		memory, places, rows := param(0, "memory"), param(1, "places"), newStrided(param(2, "rows"), param(3, "stride"))
		while("square", param(4, "cols"), 4, func() {
			var inRows, inPoints [2]vec
			for i := range 4 {
				inRows[i%2][i/2], inPoints[i%2][i/2] = rows.row(i), place(memory, places, i)[0]
			}
			if deals {
				transposeSquare(inPoints, [2]vec{f64.mul(factor, inRows[0]), f64.mul(factor, inRows[1])})
			} else {
				transposeSquare(inRows, [2]vec{f64.add(inPoints[0], f64.constant(0)), f64.add(inPoints[1], f64.constant(0))})
			}
			build.ADDQ(operand.U8(32), places)
			build.ADDQ(operand.U8(32), rows.top)
		})
		finish()
	}

	function("multiplyF64", "func(dst, to, src, from, factors pointer, count int)")
	dst, to, src, from, factors := param(0, "dst"), param(1, "to"), param(2, "src"), param(3, "from"), param(4, "factors")
	while("point", param(5, "count"), 1, func() {
		store(place(dst, to, 0), timesNext(load(place(src, from, 0)), factors))
		build.ADDQ(operand.U8(8), to)
		build.ADDQ(operand.U8(8), from)
	})
	finish()

	function("untangleF64", "func(memory, ups, downs, twists pointer, count int)")
	memory, ups, downs, twists := param(0, "memory"), param(1, "ups"), param(2, "downs"), param(3, "twists")
	while("pair", param(4, "count"), 1, func() {
		up, down := place(memory, ups, 0), place(memory, downs, 0)
		a, b := load(up), load(down)
		sum, difference := f64.add(a, b), f64.sub(a, b)
		even, odd := vec{sum[0], difference[1]}, timesNext(vec{difference[0], sum[1]}, twists)
		store(down, f64.sub(vec{even[0], odd[1]}, vec{odd[0], even[1]}))
		store(up, f64.add(even, odd))
		build.ADDQ(operand.U8(8), ups)
		build.SUBQ(operand.U8(8), downs)
	})
	finish()
}

// timesNext multiplies by the next of a list of complex numbers.
func timesNext(x vec, list reg.Register) vec {
	straight, crossed := f64.mul(x, splat(operand.Mem{Base: list})), f64.mul(x, splat(operand.Mem{Base: list, Disp: 8}))
	build.ADDQ(operand.U8(16), list)
	return vec{f64.sub(vec{straight[0]}, vec{crossed[1]})[0], f64.add(vec{straight[1]}, vec{crossed[0]})[0]}
}

// transposeSquare writes the transpose of four registers. Both sides have rows 0 and 2, and then rows 1 and 3.
func transposeSquare(dst, rows [2]vec) {
	for i, unpack := range []func(...op){build.VUNPCKLPD, build.VUNPCKHPD} {
		pairs := binary(unpack, rows[0], rows[1])
		store(dst[i], each(pairs, func(half int, to reg.VecVirtual) {
			build.VPERM2F128(operand.U8(0x20+0x11*half), pairs[1], pairs[0], to)
		}))
	}
}
