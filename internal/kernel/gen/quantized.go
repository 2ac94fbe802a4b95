package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

// group is the weights that a step of these kernels takes from each row.
const group = 32

func quantized() {
	var words []uint64
	for level := -8.0; level < 8; level += 2 {
		words = append(words, uint64(math.Float32bits(float32(level+1)))<<32|uint64(math.Float32bits(float32(level))))
	}
	levels := table("nibbleLevels", words...)
	for _, vectorBytes = range []int{64, 32} {
		bytes, nibbles := coding{"byte", group, levels}, coding{"nibble", group / 2, levels}
		for rows := 1; rows <= 2+vectorBytes/32; rows++ { // which have room in the registers
			switch bytes.dots(rows); {
			case !isNEON:
				if digitDots("digit", rows); vectorBytes == 64 {
					digitDots("vnni", rows)
				}
			case rows <= 2:
				nibbles.dots(rows)
			}
		}
		if !isNEON {
			digitSplitter()
		}
		bytes.unpack()
		nibbles.unpack()
		byteTiles()
	}
	byteCasts()
}

func widthName() string {
	if isNEON {
		return isa
	}
	return map[int]string{32: "Y", 64: "Z"}[vectorBytes]
}

// coding is a format of weights.
type coding struct {
	name   string
	bytes  int // of a group
	levels operand.Mem
}

func (c coding) isNibbles() bool { return c.bytes < group }

// one emits an instruction into a new vector.
func one(inst instruction, operands ...op) op {
	dst := newVector()
	inst(append(operands, dst)...)
	return dst
}

// widener returns the emitter for a group, which hands use each vector of weights with its place among them.
// Nibbles come with their scale, which rounds them as a product of floats would, and bytes without.
func (c coding) widener() func(codes operand.Mem, factor op, use func(i int, w op)) {
	floats, lanes := func(x op) op { return one(build.VCVTDQ2PS, x) }, vectorBytes/4
	switch {
	case isNEON && vectorBytes == 32:
		return c.tableWidener()
	case !c.isNibbles():
		return func(codes operand.Mem, _ op, use func(int, op)) {
			for i := range group / lanes {
				use(i, floats(one(build.VPMOVSXBD, codes.Offset(i*lanes))))
			}
		}
	case vectorBytes == 64: // a permutation looks the low four bits up
		levels := inRegister(c.levels)
		return func(codes operand.Mem, factor op, use func(int, op)) {
			values, bytes := one(build.VMULPS, factor, levels), one(build.VPMOVZXBD, codes)
			use(0, one(build.VPERMPS, values, bytes))
			use(1, one(build.VPERMPS, values, one(build.VPSRLD, operand.U8(4), bytes)))
		}
	}
	mask := inRegister(bits32(15)[0])
	return func(codes operand.Mem, factor op, use func(int, op)) {
		offset := one(build.VMULPS, f32.constant(-8)[0], factor)
		scaled := func(nibbles op) op {
			w := floats(nibbles)
			build.VFMADD213PS(offset, factor, w)
			return w
		}
		for i := range 2 {
			bytes := one(build.VPMOVZXBD, codes.Offset(8*i))
			use(i, scaled(one(build.VANDPS, mask, bytes)))
			use(2+i, scaled(one(build.VPSRLD, operand.U8(4), bytes)))
		}
	}
}

// tableWidener is the widener for NEON. One lookup puts four codes at the top of four lanes, which then convert as fixed-point numbers.
func (c coding) tableWidener() func(codes operand.Mem, factor op, use func(i int, w op)) {
	var places [2]vec
	for i := range places {
		var words []uint64
		for code := uint64(8 * i); len(words) < 4; code += 2 {
			words = append(words, (code+1)<<56|code<<24|0x00ffffff00ffffff)
		}
		places[i] = load(vec{table(newLabel("topBytes"), words...)})
	}
	floats := func(codes op, i int, bits uint8) vec {
		return shift(neon.Op("scvtf.4s"), binary(neon.Op("tbl"), vec{codes}, places[i]), 32-bits)
	}
	if !c.isNibbles() {
		return func(codes operand.Mem, _ op, use func(int, op)) {
			for half := range 2 {
				bytes := build.XMM()
				build.VMOVUPS(codes.Offset(16*half), bytes)
				use(2*half, floats(bytes, 0, 8)[0])
				use(2*half+1, floats(bytes, 1, 8)[0])
			}
		}
	}
	return func(codes operand.Mem, factor op, use func(int, op)) {
		lower, upper := build.XMM(), build.XMM()
		build.VMOVUPS(codes, upper)
		build.VPXOR(bits32(0x88888888)[0], upper, upper) // which subtracts 8
		neon.Op("shl.16b")(operand.U8(4), upper, lower)
		build.VPAND(bits32(0xf0f0f0f0)[0], upper, upper)
		for i := range 4 {
			use(i, f32.mul(floats([]op{lower, upper}[i/2], i%2, 4), vec{factor})[0])
		}
	}
}

// fourRows addresses up to four rows.
type fourRows struct{ base, stride, triple reg.Register }

func newFourRows(base, stride reg.Register) fourRows {
	r := fourRows{base, stride, build.GP64()}
	build.LEAQ(operand.Mem{Base: stride, Index: stride, Scale: 2}, r.triple)
	return r
}

func (r fourRows) row(i int) operand.Mem {
	return [4]operand.Mem{{Base: r.base}, {Base: r.base, Index: r.stride, Scale: 1}, {Base: r.base, Index: r.stride, Scale: 2}, {Base: r.base, Index: r.triple, Scale: 1}}[i]
}

func argument(index int, name string) operand.Mem { return operand.NewParamAddr(name, 8*index) }

// codeDots is the frame of the dots of kernel.codeKernels.
type codeDots struct {
	x, codes, scales fourRows
	isNibbles        bool
}

func newCodeDots(name string, isNibbles bool) codeDots {
	function(name, "func(y, x, codes, scales pointer, yRow, xRow, codesRow, apart, count int)")
	stream := param(6, "codesRow")
	build.IMULQ(argument(7, "apart"), stream)
	d := codeDots{x: newFourRows(build.GP64(), param(5, "xRow")), codes: newFourRows(param(2, "codes"), stream), isNibbles: isNibbles}
	if isNibbles {
		stream = copyOf(stream)
		build.SHRQ(operand.U8(3), stream)
		d.scales = newFourRows(param(3, "scales"), stream)
	}
	return d
}

// each emits the loop over the rows of weights. The body takes the bytes of a row, and leaves those that it has not
// advanced by. It returns, for each row of x, a vector that begins with the four results.
func (d codeDots) each(body func(left reg.Register) []op) {
	y, count := param(0, "y"), param(8, "count")
	build.Label("rows")
	build.MOVQ(argument(1, "x"), d.x.base)
	for i := 0; i < 4 && d.isNibbles; i++ {
		build.PREFETCHT0(d.scales.row(i).Offset(128))
	}
	left := param(6, "codesRow")
	totals := body(left)
	if build.ADDQ(left, d.codes.base); d.isNibbles {
		build.SHRQ(operand.U8(3), left)
		build.ADDQ(left, d.scales.base)
	}
	out, apart := copyOf(y), param(7, "apart")
	for _, total := range totals {
		for i, at := 0, copyOf(out); i < 4; i++ {
			if build.VEXTRACTPS(operand.U8(i), low(total), operand.Mem{Base: at}); i < 3 {
				build.LEAQ(operand.Mem{Base: at, Index: apart, Scale: 4}, at)
			}
		}
		build.ADDQ(argument(4, "yRow"), out)
	}
	build.ADDQ(operand.U8(4), y)
	build.DECQ(count)
	build.JNZ(operand.LabelRef("rows"))
	finish()
}

// advance goes on by some bytes of the codes and of x.
func (d codeDots) advance(codes, x int) {
	ahead := map[int]int{32: 256, 64: 1536}[vectorBytes] // the best on Zen 3 and on Zen 5
	for i := range 4 {
		build.PREFETCHT0(d.codes.row(i).Offset(ahead))
	}
	build.ADDQ(operand.U32(x), d.x.base)
	if build.ADDQ(operand.U8(codes), d.codes.base); d.isNibbles {
		build.ADDQ(operand.U8(codes/8), d.scales.base)
	}
}

// dots widens the codes to floats. Only NEON does so for nibbles.
func (c coding) dots(rows int) {
	d := newCodeDots(fmt.Sprintf("%sDots%d%s", c.name, rows, widthName()), c.isNibbles())
	widen, abreast := c.widener(), 4
	if isNEON {
		abreast = 1 // its widener needs more registers
	}
	d.each(func(left reg.Register) (results []op) {
		sums := zeros(rows, 4)
		while("groups", left, c.bytes, func() {
			factors, cols := map[operand.Mem]op{}, make([]func(), 4)
			factor := func(m operand.Mem) op {
				if factors[m] == nil || isNEON && rows > 1 {
					factors[m] = inRegister(m)
				}
				return factors[m]
			}
			for col := range cols {
				cols[col] = func() {
					var scale op
					if c.isNibbles() {
						scale = one(build.VPSLLD, operand.U8(16), one(build.VPBROADCASTW, d.scales.row(col)))
					}
					widen(d.codes.row(col), scale, func(i int, w op) {
						for r := range sums {
							f32.vfma(factor(d.x.row(r).Offset(i*vectorBytes)), w, sums[r][col])
						}
						pause()
					})
				}
			}
			for together := range slices.Chunk(cols, abreast) {
				inTurns(together...)
			}
			d.advance(c.bytes, 4*group)
		})
		for _, four := range sums {
			results = append(results, totals([4]op(four)))
		}
		return results
	})
}

type instruction = func(...op)

// byWidth returns the instruction for AVX2 or that for AVX-512.
func byWidth(narrow any, wide instruction) instruction {
	if vectorBytes == 64 {
		return wide
	}
	return func(o ...op) {
		switch inst := narrow.(type) {
		case instruction:
			inst(o...)
		case func(a, b op):
			inst(o[0], o[1])
		case func(a, b, c op):
			inst(o[0], o[1], o[2])
		}
	}
}

// totals returns a vector that begins with the sum of the lanes of each of four.
func totals(four [4]op) op {
	fold := func(low, high instruction, a, b op) op {
		return f32.add(binary(low, vec{a}, vec{b}), binary(high, vec{a}, vec{b}))[0]
	}
	return acrossQuarters(fold(build.VUNPCKLPD, build.VUNPCKHPD, fold(build.VUNPCKLPS, build.VUNPCKHPS, four[0], four[1]), fold(build.VUNPCKLPS, build.VUNPCKHPS, four[2], four[3])))
}

// acrossQuarters adds up the pieces of 16 bytes in a vector.
func acrossQuarters(total op) op {
	other := newVector()
	if vectorBytes == 32 {
		build.VPERM2F128(operand.U8(1), total, total, other)
		f32.vadd(other, total, total)
		return total
	}
	for _, order := range []uint8{0x4e, 0xb1} {
		build.VSHUFF32X4(operand.U8(order), total, total, other)
		f32.vadd(other, total, total)
	}
	return total
}

func (c coding) unpack() {
	function(c.name+"Unpack"+widthName(), "func(dst, codes, scales pointer, dstRow, codesRow, scalesRow, depth, rows int)")
	dst, codes, scales, rows, widen := param(0, "dst"), param(1, "codes"), param(2, "scales"), param(7, "rows"), c.widener()
	codesRow := param(4, "codesRow")
	build.Label("row")
	to, from, scale, left, factor := copyOf(dst), copyOf(codes), copyOf(scales), param(6, "depth"), newVector()
	if !c.isNibbles() {
		f32.vbroadcast(operand.Mem{Base: scale}, factor)
	}
	while("groups", left, group, func() {
		if c.isNibbles() {
			f32.vbroadcast(operand.Mem{Base: scale}, factor)
		}
		build.PREFETCHT0(operand.Mem{Base: from, Index: codesRow, Scale: 8})
		widen(operand.Mem{Base: from}, factor, func(i int, w op) {
			if !c.isNibbles() {
				f32.vmul(factor, w, w)
			}
			build.VMOVUPS(w, operand.Mem{Base: to, Disp: i * vectorBytes})
		})
		build.ADDQ(operand.U32(4*group), to)
		build.ADDQ(operand.U8(c.bytes), from)
		build.ADDQ(operand.U8(4), scale)
	})
	build.ADDQ(argument(3, "dstRow"), dst)
	build.ADDQ(codesRow, codes)
	build.ADDQ(argument(5, "scalesRow"), scales)
	build.DECQ(rows)
	build.JNZ(operand.LabelRef("row"))
	finish()
}
