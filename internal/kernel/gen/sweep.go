package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func sweeps() {
	for _, p := range []precision{f32, f64} {
		fourDots(p)
		dotSweep(p)
		for lines := 1; lines <= 4; lines *= 2 {
			mixSweep(p, lines)
		}
	}
}

// sweep has the fields of a sweepArgs.
type sweep struct {
	dst, x, rows, count, stride, ahead, step reg.Register
	aheadField                               operand.Mem
}

func beginSweep(name string) sweep {
	function(name, "func(a *sweepArgs)")
	args := build.Dereference(build.Param("a"))
	field := func(name string) reg.Register { return word(args.Field(name)) }
	return sweep{field("dst"), field("x"), field("rows"), field("count"), field("stride"), field("ahead"), field("step"), address(args.Field("ahead"))}
}

func (s sweep) prefetch() {
	build.PREFETCHT1(operand.Mem{Base: s.ahead})
	build.ADDQ(s.step, s.ahead)
}

func (s sweep) finish() {
	build.MOVQ(s.ahead, s.aheadField)
	finish()
}

// dotSweep adds in the order of fourDots.
func dotSweep(p precision) {
	s := beginSweep("dotSweep" + p.name)
	y := strided{top: s.rows, stride: s.stride, triple: build.GP64()}
	build.LEAQ(operand.Mem{Base: s.stride, Index: s.stride, Scale: 2}, y.triple)
	while("quads", s.count, 4, func() {
		multiplyFour(p, s.dst, copyOf(s.x), y, copyOf(s.stride), s.prefetch)
		build.ADDQ(y.triple, y.top)
		build.ADDQ(operand.U8(4*p.size), s.dst)
	})
	s.finish()
}

func mixSweep(p precision, lines int) {
	s := beginSweep(fmt.Sprintf("mixSweep%d%s", lines, p.name))
	sums := make([]vec, lines)
	for i := range sums {
		sums[i] = load(p.constant(0))
	}
	while("rows", s.count, 1, func() {
		weight := newVector()
		p.vbroadcast(operand.Mem{Base: s.x}, weight)
		for i, sum := range sums {
			for j, m := range pair(s.rows, 64*i, 32) {
				p.vfma(m, weight, sum[j])
			}
			s.prefetch()
		}
		build.ADDQ(operand.U8(p.size), s.x)
		build.ADDQ(s.stride, s.rows)
	})
	for i, sum := range sums {
		store(pair(s.dst, 64*i, 32), p.add(sum, pair(s.dst, 64*i, 32)))
	}
	s.finish()
}

// fourDots multiplies a vector with four others, which lie stride bytes apart. They all have a positive multiple of 64 bytes.
func fourDots(p precision) {
	function("fourDots"+p.name, "func(dst, x, y pointer, stride, bytes int)")
	multiplyFour(p, param(0, "dst"), param(1, "x"), newStrided(param(2, "y"), param(3, "stride")), param(4, "bytes"), func() {})
	finish()
}

// multiplyFour is the body of fourDots. It advances x and y, and calls eachLine for each 64 bytes of each row.
func multiplyFour(p precision, dst, x reg.Register, y strided, left reg.Register, eachLine func()) {
	var sums [4]vec
	for r := range sums {
		sums[r] = load(p.constant(0))
	}
	while("lines", left, 64, func() {
		for i, factor := range load(pair(x, 0, 32)) {
			for r, sum := range sums {
				p.vfma(y.row(r).Offset(32*i), factor, sum[i])
			}
		}
		for range sums {
			eachLine()
		}
		build.ADDQ(operand.U8(64), x)
		build.ADDQ(operand.U8(64), y.top)
	})
	hadd := func(o ...op) { pick(p, build.VHADDPS, build.VHADDPD)(o[0], o[1], o[2]) }
	first, second := vec{sums[0][0], sums[2][0]}, vec{sums[1][0], sums[3][0]}
	pairs := binary(hadd, p.add(first, vec{sums[0][1], sums[2][1]}), p.add(second, vec{sums[1][1], sums[3][1]}))
	if p.size == 4 {
		pairs = binary(hadd, vec{pairs[0]}, vec{pairs[1]})
	}
	for i, v := range pairs {
		if v != nil {
			both := halves(v)
			p.vadd(both[0], both[1], both[1])
			build.VMOVUPS(both[1], operand.Mem{Base: dst, Disp: 16 * i})
		}
	}
}
