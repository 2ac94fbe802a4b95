package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

func products() {
	for _, tile := range []struct{ vector, rows, vectors, dotRows int }{{64, 8, 3, 6}, {32, 6, 2, 3}} {
		vectorBytes = tile.vector
		for _, f := range []format{singles, doubles, bfloats, halfFloats} {
			for n := 1; n <= tile.vectors; n++ {
				microKernel(f, tile.rows, n)
			}
			sums(f)
			if dots(f, tile.dotRows); f.size == 4 {
				rowPacker(f, tile.vectors)
				columnPacker(f)
			}
		}
		bandPacker(tile.rows * 4)
		bandPacker(tile.rows * 8)
	}
}

// format is how the elements of an operand are stored.
type format struct {
	precision // that they are multiplied in
	suffix    string
	stored    int // bytes
}

var singles, doubles, bfloats, halfFloats = format{f32, "F32", 4}, format{f64, "F64", 8}, format{f32, "BF16", 2}, format{f32, "F16", 2}

// storedBytes returns the bytes that make one vector.
func (f format) storedBytes() int { return vectorBytes / f.size * f.stored }

// fetch loads one vector.
func (f format) fetch(m operand.Mem) op {
	v := newVector()
	switch {
	case f.suffix == "BF16" && isNEON:
		neon.Op("shll")(m, v)
	case f.suffix == "BF16":
		build.VPMOVZXWD(m, v)
		build.VPSLLD(operand.U8(16), v, v)
	case f.suffix == "F16":
		build.VCVTPH2PS(m, v)
	default:
		build.VMOVUPS(m, v)
	}
	return v
}

// fields are those of the struct that a kernel takes.
type fields func(name string) operand.Mem

// beginProduct starts a kernel, whose name ends in the bytes of its vectors.
func beginProduct(name, argument string) fields {
	function(fmt.Sprintf("%sx%d", name, vectorBytes), "func(a *"+argument+")")
	args := build.Dereference(build.Param("a"))
	return func(name string) operand.Mem { return address(args.Field(name)) }
}

func (f fields) load(name string) reg.Register {
	r := build.GP64()
	build.MOVQ(f(name), r)
	return r
}

// byRows emits a body, which returns, for each count of rows. Its labels begin with the prefix.
func (f fields) byRows(most int, body func(rows int, prefix string)) {
	rows := f.load("rows")
	for n := most - 1; n > 0; n-- {
		build.CMPQ(rows, operand.U8(n))
		build.JE(operand.LabelRef(fmt.Sprint("rows", n)))
	}
	for n := most; n > 0; n-- {
		prefix := fmt.Sprint("rows", n)
		build.Label(prefix)
		body(n, prefix)
	}
}

// lookahead follows a kernel.lookahead, whose first words are base, next, end and burst.
type lookahead struct{ state, base, next reg.Register }

func (f fields) lookahead() lookahead {
	l := lookahead{f.load("ahead"), build.GP64(), build.GP64()}
	build.MOVQ(l.word(0), l.base)
	build.MOVQ(l.word(1), l.next)
	return l
}

func (l lookahead) word(i int) operand.Mem { return operand.Mem{Base: l.state, Disp: 8 * i} }

func (l lookahead) burst(label string) {
	left, offset := build.GP64(), build.GP64()
	build.CMPQ(l.next, l.word(2))
	build.JAE(operand.LabelRef(label + "Fetched"))
	build.MOVQ(l.word(3), left)
	build.Label(label + "Fetch")
	build.MOVLQSX(operand.Mem{Base: l.next}, offset)
	build.PREFETCHT1(operand.Mem{Base: l.base, Index: offset, Scale: 1})
	build.ADDQ(operand.U8(4), l.next)
	build.DECQ(left)
	build.JG(operand.LabelRef(label + "Fetch"))
	build.Label(label + "Fetched")
}

// allow is that of kernel.lookahead, whose further words are share and limit.
func (l lookahead) allow(label string) {
	end := copyOf(l.next)
	build.ADDQ(l.word(4), end)
	build.CMPQ(end, l.word(5))
	build.JL(operand.LabelRef(label + "Allowed"))
	build.MOVQ(l.word(5), end)
	build.Label(label + "Allowed")
	build.MOVQ(end, l.word(2))
}

func (l lookahead) save() { build.MOVQ(l.next, l.word(1)) }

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

// zeros returns rows of cleared vectors.
func zeros(rows, vectors int) [][]op {
	sums := make([][]op, rows)
	for r := range sums {
		for range vectors {
			v := newVector()
			build.VMOVUPS(bits64(0)[0], v)
			sums[r] = append(sums[r], v)
		}
	}
	return sums
}

// byLanes takes some steps of a tile whose rows of A are contiguous. NEON multiplies by one lane of a register, so a load
// serves several steps. Six rows, their 24 sums and one vector of B fill the 32 registers.
func (p precision) byLanes(sums [][]op, steps int, rowOfA, rowOfB func(int) operand.Mem) {
	factors, lanes := make([]op, len(sums)), 16/p.size
	for k := range steps {
		for r := 0; r < len(factors) && k%lanes == 0; r++ {
			factors[r] = build.XMM()
			build.VMOVUPS(rowOfA(r).Offset(k*p.size), factors[r])
		}
		row := rowOfB(k)
		for v := range sums[0] {
			w := inRegister(row.Offset(v * vectorBytes))
			for r, sum := range sums {
				p.vfma(w, p.lane(factors[r], k%lanes), sum[v])
			}
		}
	}
}

// lane repeats one element of 16 bytes, which costs NEON's multiplications nothing.
func (p precision) lane(x op, i int) op {
	return shift(neon.Op(pick(p, "dup.4s", "dup.2d")), vec{x}, uint8(i))[0]
}

// microKernel keeps a tile of C in registers, and then the next of its strip.
func microKernel(p format, most, vectors int) {
	args := beginProduct(fmt.Sprint("tile", vectors, p.suffix), "tileArgs")
	args.byRows(most, func(rows int, label string) {
		build.Label(label + "Tile")
		c := newStrided(args.load("c"), args.load("cRow"))
		for r := range rows {
			for offset := 0; offset < vectors*vectorBytes; offset += 64 {
				build.PREFETCHT1(c.row(r).Offset(offset))
			}
		}
		a, b, bRow, depth := newStrided(args.load("a"), args.load("aRow")), args.load("b"), args.load("bRow"), args.load("depth")
		aCol, sums, next := args.load("aCol"), zeros(rows, vectors), args.lookahead()
		next.allow(label)
		step := func() {
			weights := make([]op, vectors)
			for i := range weights {
				weights[i] = p.fetch(operand.Mem{Base: b, Disp: i * p.storedBytes()})
			}
			for r, sum := range sums {
				factor := newVector()
				p.vbroadcast(a.row(r), factor)
				for i, w := range weights {
					p.vfma(w, factor, sum[i])
				}
			}
			if build.ADDQ(aCol, a.top); rows > 4 {
				build.ADDQ(aCol, a.bottom)
			}
			build.ADDQ(bRow, b)
		}
		const unroll = 4
		if isNEON && p.stored == p.size { // halves need registers to be widened in
			build.CMPQ(aCol, operand.U8(p.size))
			build.JNE(operand.LabelRef(label + "Strided"))
			while(label+"Lanes", depth, unroll, func() {
				next.burst(label + "Lanes")
				p.byLanes(sums, unroll, a.row, func(k int) operand.Mem {
					if k > 0 {
						build.ADDQ(bRow, b)
					}
					return operand.Mem{Base: b}
				})
				build.ADDQ(bRow, b)
				a.advance(operand.U8(unroll * p.size))
			})
			build.Label(label + "Strided")
		}
		while(label+"Unrolled", depth, unroll, func() {
			next.burst(label)
			for range unroll {
				step()
			}
		})
		while(label+"Single", depth, 1, step)
		next.save()

		c = newStrided(args.load("c"), args.load("cRow"))
		build.CMPQ(args("accumulate"), operand.U8(0))
		build.JE(operand.LabelRef(label + "Store"))
		for r, sum := range sums {
			for i, v := range sum {
				p.vadd(c.row(r).Offset(i*vectorBytes), v, v)
			}
		}
		build.Label(label + "Store")
		for r, sum := range sums {
			for i, v := range sum {
				build.VMOVUPS(v, c.row(r).Offset(i*vectorBytes))
			}
		}
		build.CMPQ(args("more"), operand.U8(0))
		build.JE(operand.LabelRef(label + "Done"))
		build.DECQ(args("more"))
		for _, name := range []string{"a", "b", "c"} {
			build.ADDQ(args.load(name+"Step"), args(name))
		}
		build.JMP(operand.LabelRef(label + "Tile"))
		build.Label(label + "Done")
		finish()
	})
}

// sums adds eight rows of B, each times its factor, to one of C.
func sums(f format) {
	args := beginProduct("sums"+f.suffix, "tileArgs")
	a, factors := newStrided(args.load("a"), args.load("aCol")), make([]op, 8)
	for k := range factors {
		factors[k] = newVector()
		f.vbroadcast(a.row(k), factors[k])
	}
	b, c, distance := newStrided(args.load("b"), args.load("bRow")), args.load("c"), args.load("aRow")
	ahead := strided{copyOf(b.top), copyOf(b.bottom), b.stride, b.triple}
	ahead.advance(distance)
	parts := 64 / f.storedBytes()
	while("lines", args.load("depth"), 64, func() {
		build.CMPQ(distance, operand.U8(0))
		build.JE(operand.LabelRef("fetched"))
		for k := range factors {
			build.PREFETCHT1(ahead.row(k))
		}
		ahead.advance(operand.U8(64))
		build.Label("fetched")
		for part := range parts {
			sum := f.mul(vec{f.fetch(b.row(0).Offset(part * f.storedBytes()))}, vec{factors[0]})[0]
			for k := 1; k < len(factors); k++ {
				f.vfma(f.fetch(b.row(k).Offset(part*f.storedBytes())), factors[k], sum)
			}
			to := operand.Mem{Base: c, Disp: part * vectorBytes}
			f.vadd(to, sum, sum)
			build.VMOVUPS(sum, to)
		}
		b.advance(operand.U8(64))
		build.ADDQ(operand.U32(parts*vectorBytes), c)
	})
	finish()
}

// dots multiplies up to so many rows with four vectors. Each sum has one register, whose lanes are added last.
func dots(f format, most int) {
	args := beginProduct("dots"+f.suffix, "dotArgs")
	args.byRows(most, func(rows int, label string) {
		y, count, out := newStrided(args.load("y"), args.load("yStep")), args.load("count"), args.load("c")
		ahead := strided{top: args.load("ahead"), stride: y.stride, triple: y.triple}
		build.Label(label + "Next")
		x, left, sums := newStrided(args.load("x"), args.load("xRow")), args.load("bytes"), zeros(rows, 4)
		parts := 64 / f.storedBytes()
		while(label+"Lines", left, 64, func() {
			for part := range parts {
				factors := make([]op, rows)
				for r := range factors {
					factors[r] = inRegister(x.row(r).Offset(part * vectorBytes))
				}
				for i := range 4 {
					w := f.fetch(y.row(i).Offset(part * f.storedBytes()))
					for r, factor := range factors {
						f.vfma(w, factor, sums[r][i])
					}
					if part == 0 {
						build.PREFETCHT1(ahead.row(i))
					}
				}
			}
			build.ADDQ(args("step"), ahead.top)
			build.ADDQ(operand.U8(64), y.top)
			if build.ADDQ(operand.U32(parts*vectorBytes), x.top); rows > 4 {
				build.ADDQ(operand.U32(parts*vectorBytes), x.bottom)
			}
		})
		c := newStrided(copyOf(out), args.load("cStep"))
		for _, sum := range sums {
			f.storeTotals(sum, c)
			build.ADDQ(args("cRow"), c.top)
		}
		build.ADDQ(operand.U8(f.size), out)
		build.DECQ(count)
		build.JG(operand.LabelRef(label + "Next"))
		build.MOVQ(ahead.top, args("ahead"))
		finish()
	})
}

// storeTotals writes the sum of the lanes of each of four vectors.
func (p precision) storeTotals(v []op, to strided) {
	// fold adds the neighbours in each 16 bytes of two vectors, and interleaves the sums.
	fold := func(a, b op, low, high func(...op)) op {
		return p.add(binary(low, vec{a}, vec{b}), binary(high, vec{a}, vec{b}))[0]
	}
	var totals []op
	if p.size == 4 {
		totals = []op{fold(fold(v[0], v[1], build.VUNPCKLPS, build.VUNPCKHPS), fold(v[2], v[3], build.VUNPCKLPS, build.VUNPCKHPS), build.VUNPCKLPD, build.VUNPCKHPD)}
	} else {
		totals = []op{fold(v[0], v[1], build.VUNPCKLPD, build.VUNPCKHPD), fold(v[2], v[3], build.VUNPCKLPD, build.VUNPCKHPD)}
	}
	for i, total := range totals {
		quarter := build.XMM()
		if vectorBytes == 64 {
			both := halves(total)
			p.vadd(both[0], both[1], both[1])
			total = both[1]
			build.VEXTRACTF32X4(operand.U8(1), total, quarter)
		} else {
			build.VEXTRACTF128(operand.U8(1), total, quarter)
		}
		if p.vadd(low(total), quarter, quarter); p.size == 8 {
			build.VMOVSD(quarter, to.row(2*i))
			build.VMOVHPD(quarter, to.row(2*i+1))
			continue
		}
		for lane := range 4 {
			build.VEXTRACTPS(operand.U8(lane), quarter, to.row(lane))
		}
	}
}
