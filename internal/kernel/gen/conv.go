package main

import (
	"fmt"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// convolutions emits the tiles of kernel.convArgs, and Winograd's transforms.
func convolutions() {
	for _, set := range []struct {
		name           string
		p              precision
		bytes, vectors int
	}{{"F32", f32, 32, 2}, {"F64", f64, 32, 2}, {"Wide", f32, 64, 4}} {
		vectorBytes = set.bytes
		for _, kind := range []string{"along", "across", "lanewise"} {
			for vectors := 1; vectors <= set.vectors; vectors++ {
				for _, rows := range []int{6, 5, 3, 1} {
					function(fmt.Sprintf("%s%dx%d%s", kind, rows, vectors, set.name), "func(a *convArgs)")
					newConvTile(set.p, rows, vectors).emit(kind)
				}
			}
		}
		if set.p.size == 4 {
			winograd(set.name, set.vectors*set.bytes)
			for _, w := range [][2]int{{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}} {
				for _, pixels := range []int{7, 1} {
					if pixels > 1 || w[1] == 1 {
						function(fmt.Sprintf("slide%dBy%dx%d%s", w[0], w[1], pixels, set.name), "func(a *convArgs)")
						newConvTile(set.p, pixels, 1).slide(w[0], w[1])
					}
				}
			}
		}
	}
	vectorBytes = 32
	ramp()
	affine("affine"+isa, 32)
	affine("affineAVX512", 64)
}

func ramp() {
	function("ramp"+isa, "func(entries pointer, n int, address uintptr, step int)")
	entries, left, step := param(0, "entries"), param(1, "n"), param(3, "step")
	splat := func(r reg.Register) reg.VecVirtual {
		v := build.YMM()
		build.VMOVQ(r, v.AsX())
		build.VPBROADCASTQ(v.AsX(), v)
		return v
	}
	address, steps := param(2, "address"), splat(step)
	// A step may not fit 32 bits, so its multiples are sums.
	once, twice, four := build.YMM(), build.YMM(), build.YMM()
	build.VPAND(table("oddLanes", 0, 1<<64-1, 0, 1<<64-1), steps, once)
	build.VPADDQ(steps, steps, steps)
	build.VPAND(table("upperLanes", 0, 0, 1<<64-1, 1<<64-1), steps, twice)
	build.VPADDQ(steps, steps, four)
	build.VPADDQ(once, twice, once)

	last, next := copyOf(left), splat(address)
	build.SUBQ(operand.U8(4), last)
	build.IMULQ(last, step)
	build.ADDQ(step, address)
	end := splat(address)
	build.VPADDQ(once, end, end)
	build.VMOVDQU(end, operand.Mem{Base: entries, Index: last, Scale: 8})
	build.VPADDQ(once, next, next)
	while("four", left, 4, func() {
		build.VMOVDQU(next, operand.Mem{Base: entries})
		build.VPADDQ(four, next, next)
		build.ADDQ(operand.U8(32), entries)
	})
	finish()
}

type convTile struct {
	precision
	field                func(name string) operand.Mem
	sums                 [][]op
	b, cursor, at, ahead reg.Register
}

func newConvTile(p precision, rows, vectors int) *convTile {
	args := build.Dereference(build.Param("a"))
	t := &convTile{precision: p, field: func(name string) operand.Mem { return address(args.Field(name)) }, sums: make([][]op, rows)}
	for r := range t.sums {
		t.sums[r] = make([]op, vectors)
	}
	return t
}

func (t *convTile) word(name string) reg.Register {
	r := build.GP64()
	build.MOVQ(t.field(name), r)
	return r
}

// eachOfC calls f with each vector of the tile and its place in C. It returns where the next tile lies.
func (t *convTile) eachOfC(f func(sum *op, place operand.Mem)) reg.Register {
	c := t.word("c")
	for r := range t.sums {
		for v := range t.sums[r] {
			f(&t.sums[r][v], operand.Mem{Base: c, Disp: v * vectorBytes})
		}
		build.ADDQ(t.field("cRow"), c)
	}
	return c
}

func (t *convTile) rowBytes() int { return len(t.sums[0]) * vectorBytes }

// rowOfB loads the k-th row from the current one on.
func (t *convTile) rowOfB(k int) (row []op) {
	for v := range t.sums[0] {
		row = append(row, inRegister(operand.Mem{Base: t.b, Disp: k*t.rowBytes() + v*vectorBytes}))
	}
	return row
}

// multiply adds the products of a row of B with one element for each row of the tile.
func (t *convTile) multiply(k int, element func(r int) operand.Mem) {
	row := t.rowOfB(k)
	for r, sums := range t.sums {
		factor := newVector()
		t.vbroadcast(element(r), factor)
		for v, sum := range sums {
			t.vfma(row[v], factor, sum)
		}
	}
}

func (t *convTile) entry(r int) reg.Register {
	p := build.GP64()
	build.MOVQ(operand.Mem{Base: t.cursor, Disp: 8 * r}, p)
	return p
}

func (t *convTile) emit(kind string) {
	build.Label("tile")
	t.eachOfC(func(sum *op, place operand.Mem) {
		if *sum = inRegister(t.constant(0)[0]); place.Disp%64 == 0 {
			build.PREFETCHT0(place)
		}
	})
	t.b, t.cursor, t.at = t.word("b"), t.word("table"), t.word("shift")
	runs := t.word("runs")
	t.ahead = t.word("ahead")
	loopHead("run")
	switch kind {
	case "along":
		t.along()
	case "across":
		p := t.entry(0)
		t.multiply(0, func(r int) operand.Mem { return operand.Mem{Base: p, Index: t.at, Scale: 1, Disp: r * t.size} })
		build.ADDQ(operand.U32(t.rowBytes()), t.b)
		t.prefetch(1)
	default:
		row := t.rowOfB(0)
		for r, sums := range t.sums {
			p := t.entry(r)
			build.ADDQ(t.at, p)
			for v, sum := range sums {
				t.vfma(operand.Mem{Base: p, Disp: v * vectorBytes}, row[v], sum)
			}
		}
		build.ADDQ(operand.U32(t.rowBytes()), t.b)
		t.prefetch((t.rowBytes() + 63) / 64)
	}
	build.ADDQ(t.field("runStep"), t.cursor)
	build.DECQ(runs)
	build.JNZ(operand.LabelRef("run"))
	build.MOVQ(t.ahead, t.field("ahead"))

	build.CMPB(t.field("accumulate"), operand.U8(0))
	build.JE(operand.LabelRef("store"))
	t.eachOfC(func(sum *op, place operand.Mem) { t.vadd(place, *sum, *sum) })
	if build.Label("store"); t.size == 4 && kind != "across" {
		t.affine(func(row string, v int) op { return operand.Mem{Base: t.word(row), Disp: v * vectorBytes} })
	}
	build.MOVQ(t.eachOfC(func(sum *op, place operand.Mem) { build.VMOVUPS(*sum, place) }), t.field("c"))
	if kind == "across" {
		build.ADDQ(operand.U8(len(t.sums)*t.size), t.field("shift"))
	} else {
		build.ADDQ(operand.U8(len(t.sums)*8), t.field("table"))
	}
	build.DECQ(t.field("tiles"))
	build.JNZ(operand.LabelRef("tile"))
	finish()
}

// affine applies a kernel.TileAffine, if there is one. The maximum and the minimum return their second operand if that is a NaN.
func (t *convTile) affine(parameter func(row string, v int) op) {
	build.CMPB(t.field("finishes"), operand.U8(0))
	build.JE(operand.LabelRef("finished"))
	number := func(name string) op { return one(t.vbroadcast, t.field(name)) }
	withAll := func(inst instruction, name string) {
		by := number(name)
		for _, sum := range slices.Concat(t.sums...) {
			inst(sum, by, sum)
		}
	}
	withAll(t.vmul, "factor")
	for v := range t.sums[0] {
		for i, inst := range []instruction{t.vsub, t.vmul, t.vadd} {
			by := inRegister(parameter([]string{"mean", "scale", "bias"}[i], v))
			if i == 2 {
				t.vadd(number("zero"), by, by)
			}
			for _, sums := range t.sums {
				inst(by, sums[v], sums[v])
			}
		}
	}
	withAll(t.vmax, "low")
	withAll(t.vmin, "high")
	build.Label("finished")
}

// slide emits one of kernel.slides. It loads each pixel of a row of the windows once, for all taps that take it.
func (t *convTile) slide(size, stride int) {
	last, runStep := len(t.sums)-1, t.word("runStep")
	t.ahead = t.word("ahead")
	build.Label("tile")
	t.b, t.at = t.word("b"), t.word("shift")
	channel := build.GP64() // in bytes
	build.XORQ(channel, channel)
	loopHead("channels")
	t.sums = zeros(len(t.sums), 1)
	entries, runs := newStrided(t.word("table"), runStep), t.word("runs")
	build.Label("run")
	var weights []op
	for tap := range size {
		weights = append(weights, t.rowOfB(tap)[0])
	}
	for column := range last*stride + size {
		p, first := build.GP64(), min(column/stride, last)
		build.MOVQ(entries.row(column-first*stride).Offset(8*first), p)
		x := inRegister(operand.Mem{Base: p, Index: t.at, Scale: 1})
		for r := first; r >= 0 && column-r*stride < size; r-- {
			t.vfma(x, weights[column-r*stride], t.sums[r][0])
		}
	}
	build.ADDQ(operand.U32(size*vectorBytes), t.b)
	t.prefetch(vectorBytes / 32)
	build.ADDQ(entries.triple, entries.top)
	if size > 3 {
		build.LEAQ(operand.Mem{Base: entries.top, Index: runStep, Scale: uint8(size - 3)}, entries.top)
		build.LEAQ(operand.Mem{Base: entries.top, Index: runStep, Scale: 4}, entries.bottom)
	}
	build.DECQ(runs)
	build.JNZ(operand.LabelRef("run"))
	t.affine(func(row string, _ int) op { return operand.Mem{Base: t.word(row), Index: channel, Scale: 1} })
	next := t.eachOfC(func(sum *op, place operand.Mem) { build.VMOVUPS(*sum, place.Idx(channel, 1)) })
	build.ADDQ(operand.U8(vectorBytes), t.at)
	build.ADDQ(operand.U8(vectorBytes), channel)
	build.CMPQ(channel, t.field("length"))
	build.JL(operand.LabelRef("channels"))
	build.MOVQ(next, t.field("c"))
	build.ADDQ(operand.U8(len(t.sums)*8), t.field("table"))
	build.DECQ(t.field("tiles"))
	build.JNZ(operand.LabelRef("tile"))
	build.MOVQ(t.ahead, t.field("ahead"))
	finish()
}

func (t *convTile) prefetch(lines int) {
	for range lines {
		build.PREFETCHT1(operand.Mem{Base: t.ahead})
		build.ADDQ(t.field("aheadStep"), t.ahead)
	}
}

// along emits one run.
func (t *convTile) along() {
	var rows []reg.Register
	for r := range t.sums {
		rows = append(rows, t.entry(r))
	}
	k, left := t.at, t.word("length")
	build.MOVQ(t.field("shift"), k)
	steps := func(n int) {
		row := func(r int) operand.Mem { return operand.Mem{Base: rows[r], Index: k, Scale: 1} }
		if isNEON && n > 1 {
			t.byLanes(t.sums, n, row, func(i int) operand.Mem { return operand.Mem{Base: t.b, Disp: i * t.rowBytes()} })
		} else {
			for i := range n {
				t.multiply(i, func(r int) operand.Mem { return row(r).Offset(i * t.size) })
			}
		}
		build.ADDQ(operand.U8(n*t.size), k)
		build.ADDQ(operand.U32(n*t.rowBytes()), t.b)
	}
	if unroll := 4 * 32 / vectorBytes; len(rows) >= 5 {
		while("unrolled", left, unroll, func() {
			steps(unroll)
			t.prefetch((unroll*t.rowBytes() + 255) / 256)
		})
	}
	while("single", left, 1, func() { steps(1) })
}
