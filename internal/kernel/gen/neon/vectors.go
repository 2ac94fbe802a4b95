package neon

import (
	"fmt"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// rule lowers one instruction of a description.
type rule func(f *function, operands []op)

// vectorRules give the bits that AVX2 gives, but for which NaN comes out, and for integers that a float cannot become: those saturate.
// A store past the caches is an ordinary one, since Arm cores notice streams by themselves.
var vectorRules = map[string]rule{
	"VMOVUPS": move, "VMOVAPS": move, "VMOVDQU": move, "VMOVNTPS": move, "VMOVNTDQ": move,
	"VPBROADCASTW": broadcast(2), "VBROADCASTSS": broadcast(4), "VPBROADCASTD": broadcast(4), "VBROADCASTSD": broadcast(8), "VPBROADCASTQ": broadcast(8),
	"VBROADCASTF128": func(f *function, o []op) { x := f.read(o[0], 16)[0]; f.write(o[1], x, x) },
	"VEXTRACTF128":   func(f *function, o []op) { f.write(o[2], f.read(o[1], 32)[number(o[0])]) },
	"VINSERTF128": func(f *function, o []op) {
		x := f.read(o[2], 32)
		x[number(o[0])] = f.read(o[1], 16)[0]
		f.write(o[3], x...)
	},
	"VPERM2F128": func(f *function, o []op) {
		x := append(f.read(o[2], 32), f.read(o[1], 32)...)
		f.write(o[3], x[number(o[0])&3], x[number(o[0])>>4&3])
	},
	"VPERMQ": func(f *function, o []op) {
		x, n := f.read(o[1], 32), number(o[0])
		f.write(o[2], f.pick(x, n&3, n>>2&3), f.pick(x, n>>4&3, n>>6))
	},
	"VPERMILPD": func(f *function, o []op) {
		x, n := f.read(o[1], 32), number(o[0])
		f.write(o[2], f.pick(x, n&1, n>>1&1), f.pick(x[1:], n>>2&1, n>>3&1))
	},
	"VMOVQ": func(f *function, o []op) {
		f.write(o[1], value{r: f.compute("fmov d%d, x%d", 0x9e670000, f.word(o[0], "MOVD"))})
	},
	"VMOVSD":     func(f *function, o []op) { f.storeLane(8, 0, o[0], o[1]) },
	"VMOVHPD":    func(f *function, o []op) { f.storeLane(8, 1, o[0], o[1]) },
	"VEXTRACTPS": func(f *function, o []op) { f.storeLane(4, number(o[0]), o[1], o[2]) },
	"VPINSRD":    loadLane(4), "VPINSRQ": loadLane(8),

	"VADDPS": same("fadd", 4), "VSUBPS": same("fsub", 4), "VMULPS": multiply(4), "VDIVPS": same("fdiv", 4), "VSQRTPS": same("fsqrt", 4),
	"VADDPD": same("fadd", 8), "VSUBPD": same("fsub", 8), "VMULPD": multiply(8), "VDIVPD": same("fdiv", 8), "VSQRTPD": same("fsqrt", 8),
	"VFMADD231PS": fused(4, 0), "VFMADD213PS": fused(4, 2), "VCMPPS": compare(4), "VROUNDPS": round(4),
	"VFMADD231PD": fused(8, 0), "VFMADD213PD": fused(8, 2), "VCMPPD": compare(8), "VROUNDPD": round(8),
	"VCVTDQ2PS": same("scvtf", 4), "VCVTPS2DQ": same("fcvtns", 4), "VCVTTPS2DQ": same("fcvtzs", 4),
	"VCVTPS2PD": widen("fcvtl", 4, 8), "VCVTPD2PSY": narrow("fcvtn", 4), "VCVTPH2PS": widen("fcvtl", 2, 4), "VCVTPS2PH": narrow("fcvtn", 2),

	"VANDPS": and, "VPAND": and, "VORPS": or, "VPOR": or, "VXORPS": same("eor", 1), "VPXOR": same("eor", 1),
	"VANDNPS":   lanewise(func(f *function, x []value) value { return f.combine("and", "bic", f.not(x[0]), x[1]) }),
	"VBLENDVPS": lanewise(func(f *function, x []value) value { return f.choose(x[2], x[1], x[0]) }),

	"VPADDD": same("add", 4), "VPADDQ": same("add", 8), "VPSUBD": same("sub", 4), "VPSUBQ": same("sub", 8), "VPMULLD": same("mul", 4), "VPMAXUD": same("umax", 4),
	"VPMAXSD": same("smax", 4), "VPMINSD": same("smin", 4), "VPSRAD": shift("sshr", 4),
	"VPABSB": same("abs", 1), "VPCMPEQQ": test("cmeq"), "VPCMPGTQ": test("cmgt"),
	"VPSLLD": shift("shl", 4), "VPSLLQ": shift("shl", 8), "VPSRLD": shift("ushr", 4), "VPSRLQ": shift("ushr", 8),
	"VPSLLVD": shiftEach(4, false), "VPSRLVD": shiftEach(4, true), "VPSLLVQ": shiftEach(8, false), "VPSRLVQ": shiftEach(8, true),
	"VPMULUDQ": func(f *function, o []op) {
		lows := func(o op) register { x := f.read(o, 32); return f.apply("uzp1", 4, f.in(x[0]), f.in(x[1])) }
		a, b := lows(o[1]), lows(o[0])
		f.write(o[2], value{r: f.lengthen("umull", 4, false, a, b)}, value{r: f.lengthen("umull", 4, true, a, b)})
	},
	"VPMOVZXBD": widen("uxtl", 1, 4), "VPMOVZXBQ": widen("uxtl", 1, 8), "VPMOVZXWD": widen("uxtl", 2, 4), "VPMOVZXDQ": widen("uxtl", 4, 8),
	"VPMOVSXBD": widen("sxtl", 1, 4), "VPMOVSXDQ": widen("sxtl", 4, 8),
	"VPACKSSDW": pack("sqxtn", 2), "VPACKSSWB": pack("sqxtn", 1), "VPACKUSDW": pack("sqxtun", 2), "VPACKUSWB": pack("sqxtun", 1),

	"VUNPCKLPS": same("zip1", 4), "VUNPCKHPS": same("zip2", 4), "VUNPCKLPD": same("zip1", 8), "VUNPCKHPD": same("zip2", 8),
	"VPUNPCKLQDQ": same("zip1", 8), "VPUNPCKHQDQ": same("zip2", 8),
	"VMOVSHDUP": func(f *function, o []op) { same("trn2", 4)(f, []op{o[0], o[0], o[1]}) },
	"VSHUFPS": func(f *function, o []op) {
		if number(o[0]) != 0x88 {
			panic("VSHUFPS can only take the even lanes")
		}
		same("uzp1", 4)(f, o[1:])
	},
}

// natives are for Op. They work on each 16 bytes, and a source that has no more serves both halves.
var natives = map[string]rule{
	// A NaN on either side gives NaN.
	"fmax.4s": same("fmax", 4), "fmin.4s": same("fmin", 4), "fmax.2d": same("fmax", 8), "fmin.2d": same("fmin", 8),
	"scvtf.2d": same("scvtf", 8),
	"bfcvtn":   narrow("bfcvtn", 2),
	"shl.16b":  shift("shl", 1),
	// shll widens bfloat16 values.
	"shll": func(f *function, o []op) {
		x := f.in(f.read(o[0], 16)[0])
		f.write(o[1], value{r: f.compute("shll v%d.4s, v%d.4h, #16", 0x2e613800, x)}, value{r: f.compute("shll2 v%d.4s, v%d.8h, #16", 0x6e613800, x)})
	},
	"dup.4s": repeat(4), "dup.2d": repeat(8),
	// tbl takes the bytes that the first operand numbers, and zero for a number past 15.
	"tbl": lanewise(func(f *function, x []value) value {
		return value{r: f.compute("tbl v%d.16b, {v%d.16b}, v%d.16b", 0x4e000000, f.in(x[0]), f.in(x[1]))}
	}),
	// scvtf.4s converts integers that have so many bits of fraction.
	"scvtf.4s": func(f *function, o []op) {
		lanewise(func(f *function, x []value) value {
			return value{r: f.compute(fmt.Sprintf("scvtf v%%d.4s, v%%d.4s, #%d", number(o[0])), 0x4f00e400|uint32(64-number(o[0]))<<16, f.in(x[0]))}
		})(f, o[1:])
	},
	// sdot adds to each lane the products of its four signed bytes in the sources.
	"sdot": accumulate(func(f *function, sum, a, b value) register {
		if b.form == splat {
			return f.update(fmt.Sprintf("sdot v%%d.4s, v%%d.16b, v%%d.4b[%d]", b.lane), byElement["sdot"]|laneBits(b), f.own(sum), f.in(a), b.r)
		}
		return f.update("sdot v%d.4s, v%d.16b, v%d.16b", 0x4e809400, f.own(sum), f.in(a), f.in(b))
	}),
	// sadalp does the same without the extension, if the sum of two neighbouring products fits 16 bits.
	"sadalp": accumulate(func(f *function, sum, a, b value) register {
		x, y := f.in(a), f.in(b)
		pairs := f.apply("addp", 2, f.lengthen("smull", 1, false, x, y), f.lengthen("smull", 1, true, x, y))
		return f.update("sadalp v%d.4s, v%d.8h", 0x4e606800, f.own(sum), pairs)
	}),
}

func number(o op) int { return int(o.(operand.U8)) }

func bytesOf(o op) int { return int(o.(reg.Register).Size()) }

// read returns the halves of so many bytes.
func (f *function) read(o op, bytes int) []value {
	x := make([]value, (bytes+15)/16)
	m, isMemory := o.(operand.Mem)
	for i := range x {
		switch {
		case !isMemory:
			x[i] = f.get(half{o.(reg.Register).ID(), i > 0 && bytesOf(o) > 16})
		case m.Symbol.Static:
			x[i] = value{form: constant, bits: f.vector(m, 16*i)}
		default:
			x[i].r = f.newRegister(true)
		}
	}
	if isMemory && !m.Symbol.Static {
		f.transfer(loads, bytes, x, m)
	}
	return x
}

// write clears the upper half of a register that gets only one.
func (f *function) write(o op, x ...value) {
	if m, ok := o.(operand.Mem); ok {
		f.transfer(stores, 16*len(x), x, m)
		return
	}
	for i, v := range append(x, value{form: constant})[:2] {
		f.set(half{o.(reg.Register).ID(), i > 0}, v)
	}
}

func (f *function) transfer(d direction, bytes int, x []value, m operand.Mem) {
	if len(x) == 2 {
		f.accessPair(d, f.in(x[0]), f.in(x[1]), f.locate(m, bytes))
	} else {
		f.access(d, bytes, f.in(x[0]), f.locate(m, bytes))
	}
}

func move(f *function, o []op) {
	sized := o[0]
	if operand.IsMem(sized) {
		sized = o[1]
	}
	f.write(o[1], f.read(o[0], bytesOf(sized))...)
}

func broadcast(size int) rule {
	return func(f *function, o []op) {
		x := value{form: splat, r: f.in(f.read(o[0], size)[0]), size: size}
		f.write(o[1], x, x)
	}
}

// repeat fills a vector with the numbered lane of 16 bytes.
func repeat(size int) rule {
	return func(f *function, o []op) {
		x := value{form: splat, r: f.in(f.read(o[1], 16)[0]), size: size, lane: number(o[0])}
		f.write(o[2], x, x)
	}
}

func (f *function) storeLane(size, index int, src, dst op) {
	if r, m := f.in(f.read(src, 16)[0]), dst.(operand.Mem); index == 0 {
		f.access(stores, size, r, f.locate(m, size))
	} else {
		f.accessLane(stores, size, index, r, f.address(m))
	}
}

func loadLane(size int) rule {
	return func(f *function, o []op) {
		r := f.own(f.read(o[2], 16)[0])
		f.accessLane(loads, size, number(o[0]), r, f.address(o[1].(operand.Mem)))
		f.write(o[3], value{r: r})
	}
}

// pick returns two of the 8-byte words in x.
func (f *function) pick(x []value, first, second int) value {
	a, b := f.in(x[first/2]), f.in(x[second/2])
	picked := value{isMask: x[first/2].isMask && x[second/2].isMask}
	switch first % 2 {
	case second % 2:
		picked.r = f.apply(fmt.Sprint("zip", 1+first%2), 8, a, b)
	case 1:
		picked.r = f.compute("ext v%d.16b, v%d.16b, v%d.16b, #8", 0x6e004000, a, b)
	default:
		panic("no instruction takes a lower word and an upper one")
	}
	return picked
}

// lanewise lowers each half by itself. The sources come in the order of Arm and Intel.
func lanewise(each func(f *function, sources []value) value) rule {
	return func(f *function, o []op) {
		dst := o[len(o)-1]
		sources := make([][]value, bytesOf(dst)/16)
		for i := len(o) - 2; i >= 0; i-- {
			for k, v := range f.read(o[i], bytesOf(dst)) {
				sources[k] = append(sources[k], v)
			}
		}
		var results []value
		for _, x := range sources {
			results = append(results, each(f, x))
		}
		f.write(dst, results...)
	}
}

func same(name string, size int) rule {
	return lanewise(func(f *function, x []value) value {
		var sources []register
		for _, v := range x {
			sources = append(sources, f.in(v))
		}
		return value{r: f.apply(name, size, sources...)}
	})
}

// accumulate is for an instruction that also reads its result.
func accumulate(each func(f *function, own, a, b value) register) rule {
	return func(f *function, o []op) {
		lanewise(func(f *function, x []value) value { return value{r: each(f, x[0], x[1], x[2])} })(f, append(o[:3:3], o[2]))
	}
}

// product returns the text, the word and the sources of a multiplication, which reads a splat where it lies.
func (f *function) product(name string, size int, a, b value) (string, uint32, register, register) {
	if a.form == splat {
		a, b = b, a
	}
	if b.form == splat && b.size == size {
		return uniform(name, size, 1) + "," + lane(size, b.lane), byElement[name] | laneBits(b), f.in(a), b.r
	}
	return uniform(name, size, 2), encode(name, size, size == 8), f.in(a), f.in(b)
}

func multiply(size int) rule {
	return lanewise(func(f *function, x []value) value {
		text, word, a, b := f.product("fmul", size, x[0], x[1])
		return value{r: f.compute(text, word, a, b)}
	})
}

// fused adds the product of two operands to the numbered third.
func fused(size, addend int) rule {
	return accumulate(func(f *function, own, a, b value) register {
		x := [3]value{own, a, b}
		text, word, first, second := f.product("fmla", size, x[1], x[2-addend])
		return f.update(text, word, f.own(x[addend]), first, second)
	})
}

func round(size int) rule {
	return func(f *function, o []op) {
		same([]string{"frintn", "frintm", "frintp"}[number(o[0])&3], size)(f, o[1:])
	}
}

// predicates are those of VCMPPS, each as a test that NaN fails.
var predicates = map[int]struct {
	name            string
	swapped, denied bool
}{
	0x00: {"fcmeq", false, false}, 0x04: {"fcmeq", false, true}, 0x11: {"fcmgt", true, false}, 0x12: {"fcmge", true, false},
	0x15: {"fcmgt", true, true}, 0x1d: {"fcmge", false, false}, 0x1e: {"fcmgt", false, false},
}

func compare(size int) rule {
	return func(f *function, o []op) {
		const unordered, unequal = 0x03, 0x04
		p, ok := predicates[number(o[0])]
		if number(o[0]) == unordered && o[1] == o[2] {
			p = predicates[unequal]
		} else if !ok {
			panic(fmt.Sprint("no rule for the predicate ", o[0]))
		}
		lanewise(func(f *function, x []value) value {
			if p.swapped {
				x[0], x[1] = x[1], x[0]
			}
			mask := value{r: f.apply(p.name, size, f.in(x[0]), f.in(x[1])), isMask: true}
			if p.denied {
				return f.not(mask)
			}
			return mask
		})(f, o[1:])
	}
}

func test(name string) rule {
	return lanewise(func(f *function, x []value) value {
		return value{r: f.apply(name, 8, f.in(x[0]), f.in(x[1])), isMask: true}
	})
}

func (f *function) not(x value) value {
	if x.form == inverted {
		return value{r: x.r, isMask: x.isMask}
	}
	return value{form: inverted, r: f.in(x), isMask: x.isMask}
}

var (
	and = lanewise(func(f *function, x []value) value { return f.combine("and", "bic", x[0], x[1]) })
	or  = lanewise(func(f *function, x []value) value { return f.combine("orr", "orn", x[0], x[1]) })
)

// combine emits a logical operation, or its sibling that inverts the last operand.
func (f *function) combine(name, inverting string, a, b value) value {
	if a.form == inverted {
		a, b = b, a
	}
	if b.form == inverted {
		name, b = inverting, f.not(b)
	}
	return value{r: f.apply(name, 1, f.in(a), f.in(b)), isMask: a.isMask && b.isMask}
}

// choose goes by the sign of each 4 bytes. Its result replaces whichever operand need not be copied for that.
func (f *function) choose(mask, yes, no value) value {
	if mask.form == inverted {
		mask, yes, no = f.not(mask), no, yes
	}
	if !mask.isMask {
		mask = value{r: f.shift("sshr", 4, f.in(mask), 31)}
	}
	name, x := "bsl", [3]value{mask, yes, no}
	if no.form != plain {
		name, x = "bit", [3]value{no, yes, mask}
	} else if yes.form != plain {
		name, x = "bif", [3]value{yes, no, mask}
	}
	return value{r: f.update(uniform(name, 1, 2), encode(name, 1, false), f.own(x[0]), f.in(x[1]), f.in(x[2]))}
}

func shift(name string, size int) rule {
	return func(f *function, o []op) {
		lanewise(func(f *function, x []value) value { return value{r: f.shift(name, size, f.in(x[0]), number(o[0]))} })(f, o[1:])
	}
}

// shiftEach gives zero from a count of a lane's bits on, whereas ushl reads only its lowest byte.
func shiftEach(size int, right bool) rule {
	limit := map[int]uint64{4: 32<<32 | 32, 8: 64}[size]
	return lanewise(func(f *function, x []value) value {
		count := f.in(x[1])
		within := f.apply("cmhi", size, f.in(value{form: constant, bits: [2]uint64{limit, limit}}), count)
		if right {
			count = f.apply("neg", size, count)
		}
		return value{r: f.apply("and", 1, f.apply("ushl", size, f.in(x[0]), count), within)}
	})
}

// widen makes 32 bytes from narrower lanes.
func widen(name string, from, to int) rule {
	return func(f *function, o []op) {
		x := f.in(f.read(o[0], 32*from/to)[0])
		for size := from; 2*size < to; size *= 2 {
			x = f.lengthen(name, size, false, x)
		}
		f.write(o[1], value{r: f.lengthen(name, to/2, false, x)}, value{r: f.lengthen(name, to/2, true, x)})
	}
}

// narrow makes 16 bytes from 32, rounding to nearest.
func narrow(name string, size int) rule {
	return func(f *function, o []op) {
		x := f.read(o[len(o)-2], 32)
		f.write(o[len(o)-1], value{r: f.shorten(name, size, f.in(x[0]), f.in(x[1]))})
	}
}

func pack(name string, size int) rule {
	return lanewise(func(f *function, x []value) value {
		if name == "sqxtn" && x[0].isMask && x[1].isMask {
			return value{r: f.apply("uzp1", size, f.in(x[0]), f.in(x[1])), isMask: true}
		}
		return value{r: f.shorten(name, size, f.in(x[0]), f.in(x[1]))}
	})
}
