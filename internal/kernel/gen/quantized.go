package main

import (
	"fmt"
	"math"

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
		for _, c := range []coding{{"byte", group, levels}, {"nibble", group / 2, levels}} {
			for rows := 1; rows <= c.mostRows(); rows++ {
				c.dots(rows)
			}
			c.unpack()
		}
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

// mostRows is how many have room in the registers.
func (c coding) mostRows() int {
	switch {
	case vectorBytes == 64:
		return 4
	case c.isNibbles():
		return 2
	}
	return 3
}

// widener returns the emitter for a group, which hands use each vector of weights with its place among them.
// Nibbles come with their scale, which rounds them as a product of floats would, and bytes without.
func (c coding) widener() func(codes, scale operand.Mem, use func(i int, w op)) {
	one := func(inst func(...op), operands ...op) op {
		dst := newVector()
		inst(append(operands, dst)...)
		return dst
	}
	floats, lanes := func(x op) op { return one(build.VCVTDQ2PS, x) }, vectorBytes/4
	switch {
	case isNEON && vectorBytes == 32:
		return c.tableWidener()
	case !c.isNibbles():
		return func(codes, _ operand.Mem, use func(int, op)) {
			for i := range group / lanes {
				use(i, floats(one(build.VPMOVSXBD, codes.Offset(i*lanes))))
			}
		}
	case vectorBytes == 64: // a permutation looks the low four bits up
		levels := inRegister(c.levels)
		return func(codes, scale operand.Mem, use func(int, op)) {
			values, bytes := one(build.VMULPS_BCST, scale, levels), one(build.VPMOVZXBD, codes)
			use(0, one(build.VPERMPS, values, bytes))
			use(1, one(build.VPERMPS, values, one(build.VPSRLD, operand.U8(4), bytes)))
		}
	}
	mask := inRegister(bits32(15)[0])
	return func(codes, scale operand.Mem, use func(int, op)) {
		factor := one(build.VBROADCASTSS, scale)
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
func (c coding) tableWidener() func(codes, scale operand.Mem, use func(i int, w op)) {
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
		return func(codes, _ operand.Mem, use func(int, op)) {
			for half := range 2 {
				bytes := build.XMM()
				build.VMOVUPS(codes.Offset(16*half), bytes)
				use(2*half, floats(bytes, 0, 8)[0])
				use(2*half+1, floats(bytes, 1, 8)[0])
			}
		}
	}
	return func(codes, scale operand.Mem, use func(int, op)) {
		factor, lower, upper := newVector(), build.XMM(), build.XMM()
		f32.vbroadcast(scale, factor)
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

// dots reads four rows of weights side by side, and meanwhile asks for later ones in the order of memory.
func (c coding) dots(rows int) {
	function(fmt.Sprintf("%sDots%d%s", c.name, rows, widthName()), "func(y, x, codes, scales pointer, yRow, xRow, codesRow, scalesRow, depth, quads int)")
	y, quads, widen := param(0, "y"), param(9, "quads"), c.widener()
	x := newFourRows(param(1, "x"), param(5, "xRow"))
	codes, scales := newFourRows(param(2, "codes"), param(6, "codesRow")), newFourRows(param(3, "scales"), param(7, "scalesRow"))
	ahead := build.GP64()
	build.Label("quad")
	build.MOVQ(argument(1, "x"), x.base)
	build.LEAQ(operand.Mem{Base: codes.base, Index: codes.stride, Scale: 4, Disp: 2048}, ahead)
	sums := make([][4]op, rows)
	for r := range sums {
		for col := range sums[r] {
			sums[r][col] = inRegister(f32.constant(0)[0])
		}
	}
	left := param(8, "depth")
	loopHead("group")
	factors := make([][]op, rows)
	for r := range factors {
		for offset := 0; offset < 4*group; offset += vectorBytes {
			factor := op(x.row(r).Offset(offset))
			if rows == 1 || vectorBytes == 64 {
				factor = inRegister(factor)
			}
			factors[r] = append(factors[r], factor)
		}
	}
	for col := range 4 {
		widen(codes.row(col), scales.row(col), func(i int, w op) {
			for r := range sums {
				f32.vfma(factors[r][i], w, sums[r][col])
			}
		})
	}
	for line := 0; line < 4*c.bytes; line += 64 {
		build.PREFETCHT0(operand.Mem{Base: ahead, Disp: line})
	}
	build.ADDQ(operand.U32(4*c.bytes), ahead)
	build.ADDQ(operand.U32(4*group), x.base)
	build.ADDQ(operand.U8(c.bytes), codes.base)
	if c.isNibbles() {
		build.ADDQ(operand.U8(4), scales.base)
	}
	build.SUBQ(operand.U8(group), left)
	build.JG(operand.LabelRef("group"))

	out := copyOf(y)
	for _, four := range sums {
		total := totals(four)
		if !c.isNibbles() {
			factors := newVector()
			byWidth(build.VBROADCASTF128, build.VBROADCASTF32X4)(scales.row(0), factors)
			f32.vmul(factors, total, total)
		}
		byWidth(build.VEXTRACTF128, build.VEXTRACTF32X4)(operand.U8(0), total, operand.Mem{Base: out})
		build.ADDQ(argument(4, "yRow"), out)
	}
	// Go from where the first row ended to the fifth.
	back := param(8, "depth")
	if c.isNibbles() {
		build.SHRQ(operand.U8(3), back)
		build.SUBQ(back, scales.base)
		build.SHLQ(operand.U8(2), back)
	}
	build.SUBQ(back, codes.base)
	for _, r := range []fourRows{codes, scales} {
		build.LEAQ(operand.Mem{Base: r.base, Index: r.stride, Scale: 4}, r.base)
	}
	build.ADDQ(operand.U8(16), y)
	build.DECQ(quads)
	build.JNZ(operand.LabelRef("quad"))
	finish()
}

type instruction = func(...op)

// byWidth returns the instruction for AVX2 or that for AVX-512.
func byWidth(narrow any, wide instruction) instruction {
	if vectorBytes == 64 {
		return wide
	}
	return func(o ...op) {
		switch inst := narrow.(type) {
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
	total := fold(build.VUNPCKLPD, build.VUNPCKHPD, fold(build.VUNPCKLPS, build.VUNPCKHPS, four[0], four[1]), fold(build.VUNPCKLPS, build.VUNPCKHPS, four[2], four[3]))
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
		build.PREFETCHT0(operand.Mem{Base: from, Index: codesRow, Scale: 8})
		widen(operand.Mem{Base: from}, operand.Mem{Base: scale}, func(i int, w op) {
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
