package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// dense emits the kernels of kernel.Dense, and kernel.Divide and kernel.Rotate.
func dense() {
	function("mulVecF64", "func(a pointer, stride, rows, bytes int, y, x pointer)")
	y, x := param(4, "y"), param(5, "x")
	inBands(func(b band) {
		sums := zeros(b.rows, 2)
		b.columns(func(at func(reg.Register) vec) {
			factor := load(at(x))
			for r, row := range b.starts {
				addProduct(vec(sums[r]), factor, at(row))
			}
		})
		for _, sum := range sums {
			both, upper := halves(f64.add(vec{sum[0]}, vec{sum[1]})[0]), build.XMM()
			build.VADDPD(both[0], both[1], both[1])
			build.VUNPCKHPD(both[1], both[1], upper)
			build.VADDPD(upper, both[1], both[1])
			build.VMOVSD(both[1], operand.Mem{Base: y})
			build.ADDQ(operand.U8(8), y)
		}
	})

	function("addRowsF64", "func(a pointer, stride, rows, bytes int, y, factors pointer, step int)")
	y, factors, step := param(4, "y"), param(5, "factors"), param(6, "step")
	inBands(func(b band) {
		numbers := b.numbers(factors, step)
		b.columns(func(at func(reg.Register) vec) {
			sum := load(at(y))
			for r, row := range b.starts {
				addProduct(sum, numbers[r], at(row))
			}
			storeSome(at(y), sum)
		})
	})

	function("addOutersF64", "func(a pointer, stride, rows, bytes int, p, x, q, y pointer)")
	p, x, q, y := param(4, "p"), param(5, "x"), param(6, "q"), param(7, "y")
	inBands(func(b band) {
		ps, qs := b.numbers(p, operand.U8(8)), b.numbers(q, operand.U8(8))
		b.columns(func(at func(reg.Register) vec) {
			xs, ys := load(at(x)), load(at(y))
			for r, row := range b.starts {
				sum := load(at(row))
				addProduct(sum, ps[r], xs)
				addProduct(sum, qs[r], ys)
				storeSome(at(row), sum)
			}
		})
	})

	function("divideF64", "func(x pointer, n int, divisor float64)")
	x, left, divisor := param(0, "x"), param(1, "n"), splat(operand.NewParamAddr("divisor", 16))
	while("vectors", left, 4, func() {
		at := vec{operand.Mem{Base: x}}
		storeSome(at, f64.add(f64.div(at, divisor), f64.constant(0)))
		build.ADDQ(operand.U8(32), x)
	})
	finish()
	rotate()
}

// splat fills both halves with one Float64.
func splat(m operand.Mem) vec {
	v := unary(f64.vbroadcast, vec{m})[0]
	return vec{v, v}
}

// addProduct adds a·b to the registers of sum. a is in registers too.
func addProduct(sum, a, b vec) {
	for i := range sum {
		if b[i] != nil {
			f64.vfma(b[i], a[i], sum[i])
		}
	}
}

// storeSome is store for registers, of which the second may be missing.
func storeSome(dst, x vec) {
	for i := range dst {
		if dst[i] != nil {
			build.VMOVUPS(x[i], dst[i])
		}
	}
}

// band is some rows of a matrix.
type band struct {
	rows   int
	starts []reg.Register
}

// inBands ends a function whose first arguments are a matrix. It takes four rows at a time, and then single ones.
func inBands(body func(band)) {
	a, left := param(0, "a"), param(2, "rows")
	for _, rows := range []int{4, 1} {
		while(fmt.Sprint("rows", rows), left, rows, func() {
			b := band{rows: rows}
			for range rows {
				b.starts = append(b.starts, copyOf(a))
				build.ADDQ(operand.NewParamAddr("stride", 8), a)
			}
			body(b)
		})
	}
	finish()
}

// numbers takes one for each row.
func (b band) numbers(from reg.Register, step op) (all []vec) {
	for range b.rows {
		all = append(all, splat(operand.Mem{Base: from}))
		build.ADDQ(step, from)
	}
	return all
}

// columns takes two vectors of them at a time, and then perhaps one. at finds them in a row.
func (b band) columns(body func(at func(row reg.Register) vec)) {
	left, offset := param(3, "bytes"), build.GP64()
	build.XORQ(offset, offset)
	for _, vectors := range []int{2, 1} {
		while(fmt.Sprint("rows", b.rows, "Vectors", vectors), left, 32*vectors, func() {
			body(func(row reg.Register) (v vec) {
				for i := range vectors {
					v[i] = operand.Mem{Base: row, Index: offset, Scale: 1, Disp: 32 * i}
				}
				return v
			})
			build.ADDQ(operand.U8(32*vectors), offset)
		})
	}
}

// rotate keeps in registers the row that two rotations share.
func rotate() {
	function("rotateF64", "func(row pointer, step int, turns pointer, count int)")
	row, step, turns, left := param(0, "row"), param(1, "step"), param(2, "turns"), param(3, "count")
	carried := []vec{load(pair(row, 0, 32)), load(pair(row, 64, 32))}
	while("turn", left, 1, func() {
		cos, sin, done := splat(operand.Mem{Base: turns}), splat(operand.Mem{Base: turns, Disp: 8}), copyOf(row)
		minus := xor(vec{sin[0]}, f64.signBit())[0]
		build.ADDQ(step, row)
		build.ADDQ(operand.U8(16), turns)
		for i, x := range carried {
			y := load(pair(row, 64*i, 32))
			first, second := f64.mul(cos, x), f64.mul(cos, y)
			addProduct(first, sin, y)
			store(pair(done, 64*i, 32), first)
			for k := range x {
				build.VFMADD213PD(second[k], minus, x[k])
			}
		}
	})
	for i, x := range carried {
		store(pair(row, 64*i, 32), x)
	}
	finish()
}
