package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func products() {
	for _, p := range []precision{f32, f64} {
		fourDots(p)
		for rows := 1; rows <= 6; rows++ {
			microKernel("tile", build.YMM, p, rows)
		}
		for rows := 1; rows <= 8; rows++ {
			microKernel("wideTile", build.ZMM, p, rows)
		}
	}
	for _, width := range []int{24, 32, 48, 64, 128} {
		packer(width)
	}
}

// strided addresses up to eight rows from two base registers.
type strided struct {
	top, bottom, stride, triple reg.Register
}

func newStrided(base, stride reg.Register) strided {
	s := strided{base, build.GP64(), stride, build.GP64()}
	build.LEAQ(operand.Mem{Base: stride, Index: stride, Scale: 2}, s.triple)
	build.LEAQ(operand.Mem{Base: base, Index: stride, Scale: 4}, s.bottom)
	return s
}

func (s strided) row(r int) operand.Mem {
	m := operand.Mem{Base: s.top}
	if r >= 4 {
		m.Base = s.bottom
	}
	switch r % 4 {
	case 1, 2:
		m.Index, m.Scale = s.stride, uint8(r%4)
	case 3:
		m.Index, m.Scale = s.triple, 1
	}
	return m
}

func (s strided) advance(by op) {
	build.ADDQ(by, s.top)
	build.ADDQ(by, s.bottom)
}

// microKernel keeps a tile of C, two vectors wide, in registers.
func microKernel(name string, vector func() reg.VecVirtual, p precision, rows int) {
	function(fmt.Sprintf("%s%d%s", name, rows, p.name), "func(t *tileArgs)")
	args := build.Dereference(build.Param("t"))
	field := func(name string) reg.Register { return word(args.Field(name)) }
	a, aCol, b, depth := newStrided(field("a"), field("aRow")), field("aCol"), field("b"), field("depth")
	c, size := newStrided(field("c"), field("cRow")), int(vector().Size())

	sums := make([]vec, rows)
	for r := range sums {
		for offset := 0; offset < 2*size; offset += 64 {
			build.PREFETCHT0(c.row(r).Offset(offset))
		}
		build.PREFETCHT0(c.row(r).Offset(2*size - 1))
		for i := range sums[r] {
			sums[r][i] = vector()
			p.vbroadcast(p.constant(0)[0], sums[r][i])
		}
	}
	step := func(k int) {
		weights := vec{vector(), vector()}
		for i, m := range pair(b, 2*size*k, size) {
			build.VMOVUPS(m, weights[i])
		}
		for r, sum := range sums {
			factor := vector()
			p.vbroadcast(a.row(r), factor)
			p.vfma(weights[0], factor, sum[0])
			p.vfma(weights[1], factor, sum[1])
		}
		a.advance(aCol)
	}
	const unroll = 4
	build.SUBQ(operand.U8(unroll), depth)
	build.JL(operand.LabelRef("rest"))
	loopHead("unrolled")
	for k := range unroll {
		step(k)
	}
	build.ADDQ(operand.U32(2*size*unroll), b)
	build.SUBQ(operand.U8(unroll), depth)
	build.JGE(operand.LabelRef("unrolled"))
	build.Label("rest")
	build.ADDQ(operand.U8(unroll), depth)
	build.JZ(operand.LabelRef("summed"))
	build.Label("single")
	step(0)
	build.ADDQ(operand.U32(2*size), b)
	build.DECQ(depth)
	build.JNZ(operand.LabelRef("single"))

	build.Label("summed")
	accumulate := field("accumulate")
	build.TESTQ(accumulate, accumulate)
	build.JZ(operand.LabelRef("store"))
	for r, sum := range sums {
		for i := range sum {
			p.vadd(c.row(r).Offset(size*i), sum[i], sum[i])
		}
	}
	build.Label("store")
	for r, sum := range sums {
		store(vec{c.row(r), c.row(r).Offset(size)}, sum)
	}
	finish()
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

// packer deals each row of the source out to panels that are width bytes wide.
func packer(width int) {
	function(fmt.Sprintf("pack%d", width), "func(dst, src pointer, rowBytes, depth, panels int)")
	dst, src, rowBytes, depth, panels := param(0, "dst"), param(1, "src"), param(2, "rowBytes"), param(3, "depth"), param(4, "panels")
	panelBytes, from, to, left := build.GP64(), build.GP64(), build.GP64(), build.GP64()
	build.IMUL3Q(operand.U32(width), depth, panelBytes)
	build.Label("row")
	build.MOVQ(src, from)
	build.MOVQ(dst, to)
	build.MOVQ(panels, left)
	build.Label("panel")
	// The last move overlaps if the width is no power of two.
	piece, v := 32, reg.Register(build.YMM())
	if width < 32 {
		piece, v = 16, build.XMM()
	}
	for start := 0; start < width; start += piece {
		offset := min(start, width-piece)
		build.VMOVUPS(operand.Mem{Base: from, Disp: offset}, v)
		build.VMOVUPS(v, operand.Mem{Base: to, Disp: offset})
	}
	build.ADDQ(operand.U32(width), from)
	build.ADDQ(panelBytes, to)
	build.DECQ(left)
	build.JNZ(operand.LabelRef("panel"))
	build.ADDQ(rowBytes, src)
	build.ADDQ(operand.U32(width), dst)
	build.DECQ(depth)
	build.JNZ(operand.LabelRef("row"))
	finish()
}
