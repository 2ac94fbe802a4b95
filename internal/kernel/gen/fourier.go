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
