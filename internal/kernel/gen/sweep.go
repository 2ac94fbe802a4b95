package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func sweeps() {
	for _, p := range []precision{f32, f64} {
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
