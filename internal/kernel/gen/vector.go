package main

import (
	"fmt"
	"iter"
	"log"
	"math"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/ir"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type op = operand.Op

// vec is one value spread over two vectors. Each operation is emitted for both
// in turn, so that two dependency chains overlap. A constant is the same memory
// operand twice. A nil half is skipped.
type vec [2]op

// precision holds the instructions that differ between float32 and float64.
type precision struct {
	name                                     string
	size                                     int
	vadd, vsub, vmul, vdiv, vmax, vmin, vfma func(...op)
	vsqrt, vbroadcast                        func(...op)
	vcmp                                     func(...op)
	vround                                   func(i, src, dst op)
	fraction, bias                           int // the bits of the fraction, and the bias of the exponent
	vaddInt, vleft, vright                   func(...op)
}

var (
	f32 = precision{"F32", 4, build.VADDPS, build.VSUBPS, build.VMULPS, build.VDIVPS, build.VMAXPS, build.VMINPS,
		build.VFMADD231PS, build.VSQRTPS, build.VBROADCASTSS, build.VCMPPS, build.VROUNDPS,
		23, 127, build.VPADDD, build.VPSLLD, build.VPSRLD}
	f64 = precision{"F64", 8, build.VADDPD, build.VSUBPD, build.VMULPD, build.VDIVPD, build.VMAXPD, build.VMINPD,
		build.VFMADD231PD, build.VSQRTPD, build.VBROADCASTSD, build.VCMPPD, build.VROUNDPD,
		52, 1023, build.VPADDQ, build.VPSLLQ, build.VPSRLQ}
)

// Predicates of VCMPPS. Only cmpNE, cmpNotLT and cmpNaN hold for NaN.
const (
	cmpEQ    = 0x00
	cmpNaN   = 0x03
	cmpNE    = 0x04
	cmpLT    = 0x11
	cmpLE    = 0x12
	cmpNotLT = 0x15
)

// Modes of VROUNDPS, with exceptions suppressed.
const (
	toNearest = 8
	downward  = 9
	upward    = 10
)

// vectorBytes is the width of the code being emitted: 32 for AVX2 and for a pair of NEON registers, 64 for AVX-512.
var vectorBytes = 32

// unlessAVX512 jumps to the label on a processor without AVX-512.
func unlessAVX512(label string) {
	if isNEON {
		build.JMP(operand.LabelRef(label))
		return
	}
	unlessSet("hasAVX512", label)
}

// unlessSet jumps to the label if a variable of package kernel is false.
func unlessSet(variable, label string) {
	build.CMPB(operand.NewDataAddr(operand.Symbol{Name: "·" + variable}, 0), operand.U8(0))
	build.JE(operand.LabelRef(label))
}

func newVector() reg.VecVirtual {
	if vectorBytes == 64 {
		return build.ZMM()
	}
	return build.YMM()
}

var constants = map[uint64]operand.Mem{}

func table(name string, words ...uint64) operand.Mem {
	m := build.GLOBL(name, attr.RODATA|attr.NOPTR)
	for i, w := range words {
		build.DATA(8*i, operand.U64(w))
	}
	return m
}

// bits64 returns a constant that repeats one 64-bit pattern.
func bits64(pattern uint64) vec {
	m, ok := constants[pattern]
	if !ok {
		m = table(fmt.Sprintf("k%016x", pattern), slices.Repeat([]uint64{pattern}, 8)...)
		constants[pattern] = m
	}
	return vec{m, m}
}

func bits32(pattern uint32) vec { return bits64(uint64(pattern)<<32 | uint64(pattern)) }

// integer returns a constant with the same bits in each lane.
func (p precision) integer(bits uint64) vec { return bits64(pick(p, bits<<32|bits, bits)) }

func (p precision) bitsOf(v float64) uint64 {
	return pick(p, uint64(math.Float32bits(float32(v))), math.Float64bits(v))
}

func (p precision) constant(v float64) vec { return p.integer(p.bitsOf(v)) }

// pick returns what goes with the precision.
func pick[T any](p precision, single, double T) T {
	if p.size == 4 {
		return single
	}
	return double
}

func (p precision) signBit() vec { return p.constant(math.Copysign(0, -1)) }

func (p precision) abs(x vec) vec { return and(x, p.integer(1<<(8*p.size-1)-1)) }

// negative returns a mask for choose that is set where the sign of x is.
func (p precision) negative(x vec) vec {
	if p.size == 4 {
		return x
	}
	return unary(build.VMOVSHDUP, x)
}

// each builds a vec by emitting code into a new register for each half of like.
func each(like vec, emit func(i int, dst reg.VecVirtual)) (out vec) {
	for i := range out {
		if like[i] != nil {
			dst := newVector()
			emit(i, dst)
			out[i] = dst
		}
	}
	pause()
	return out
}

// pause follows each operation on a vec.
var pause = func() {}

// inTurns emits the operations of independent pieces of code alternately. The processor looks too
// few instructions ahead to overlap long dependency chains by itself.
func inTurns(pieces ...func()) {
	defer func(outer func()) { pause = outer }(pause)
	var steps []func() (struct{}, bool)
	for _, piece := range pieces {
		next, stop := iter.Pull(func(yield func(struct{}) bool) {
			var own func()
			own = func() { yield(struct{}{}); pause = own }
			pause = own
			piece()
		})
		defer stop()
		steps = append(steps, next)
	}
	for busy := true; busy; {
		busy = false
		for _, next := range steps {
			_, more := next()
			busy = busy || more
		}
	}
}

func inRegister(x op) op {
	if operand.IsMem(x) {
		r := newVector()
		build.VMOVUPS(x, r)
		return r
	}
	return x
}

func load(x vec) vec { return vec{inRegister(x[0]), inRegister(x[1])} }

func unary(inst func(...op), x vec) vec {
	return each(x, func(i int, dst reg.VecVirtual) { inst(x[i], dst) })
}

// binary emits a∘b in Intel's operand order.
func binary(inst func(...op), a, b vec) vec {
	return each(a, func(i int, dst reg.VecVirtual) { inst(b[i], inRegister(a[i]), dst) })
}

func shift(inst func(...op), x vec, n uint8) vec {
	return each(x, func(i int, dst reg.VecVirtual) { inst(operand.U8(n), inRegister(x[i]), dst) })
}

func and(a, b vec) vec    { return binary(build.VANDPS, a, b) }
func or(a, b vec) vec     { return binary(build.VORPS, a, b) }
func xor(a, b vec) vec    { return binary(build.VXORPS, a, b) }
func unless(m, x vec) vec { return binary(build.VANDNPS, m, x) }

// choose takes yes in the 32-bit lanes where the mask's sign bit is set.
func choose(mask, yes, no vec) vec {
	return each(mask, func(i int, dst reg.VecVirtual) {
		if vectorBytes == 32 {
			build.VBLENDVPS(inRegister(mask[i]), yes[i], inRegister(no[i]), dst)
			return
		}
		k := build.K()
		build.VPMOVD2M(inRegister(mask[i]), k)
		blend("VBLENDMPS", yes[i], inRegister(no[i]), k, dst)
	})
}

// blend is an AVX-512 blend. avo's own would read dst, and so keep it alive from the function's start.
func blend(opcode string, yes, no, k, dst op) {
	build.Instruction(&ir.Instruction{Opcode: opcode, Operands: []op{yes, no, k, dst}, Inputs: []op{yes, no, k}, Outputs: []op{dst}, ISA: []string{"AVX512F"}})
}

func (p precision) add(a, b vec) vec { return binary(p.vadd, a, b) }
func (p precision) sub(a, b vec) vec { return binary(p.vsub, a, b) }
func (p precision) mul(a, b vec) vec { return binary(p.vmul, a, b) }
func (p precision) div(a, b vec) vec { return binary(p.vdiv, a, b) }

// atLeast and atMost keep a NaN in x, since the instructions return their second operand then.
func (p precision) atLeast(x vec, floor float64) vec { return binary(p.vmax, p.constant(floor), x) }
func (p precision) atMost(x vec, limit float64) vec  { return binary(p.vmin, p.constant(limit), x) }

// extreme is vmax or vmin with a NaN on either side giving NaN.
func (p precision) extreme(inst func(...op), a, b vec) vec {
	a = load(a)
	return p.keepNaN(binary(inst, a, b), a)
}

// keepNaN makes y a NaN where x is one, given that y came from x by vmax and vmin. Those of NEON do so themselves.
func (p precision) keepNaN(y, x vec) vec {
	if isNEON {
		return y
	}
	return or(y, p.compare(cmpNaN, x, x))
}

func (p precision) compare(predicate uint8, a, b vec) vec {
	return each(a, func(i int, dst reg.VecVirtual) {
		if vectorBytes == 32 {
			p.vcmp(operand.U8(predicate), b[i], inRegister(a[i]), dst)
			return
		}
		k := build.K()
		p.vcmp(operand.U8(predicate), b[i], inRegister(a[i]), k)
		pick(p, build.VPMOVM2D, build.VPMOVM2Q)(k, dst)
	})
}

// when is choose for the mask of one comparison.
func (p precision) when(predicate uint8, a, b, yes, no vec) vec {
	if vectorBytes == 32 {
		return choose(p.compare(predicate, a, b), yes, no)
	}
	return each(a, func(i int, dst reg.VecVirtual) {
		k := build.K()
		p.vcmp(operand.U8(predicate), b[i], inRegister(a[i]), k)
		blend(pick(p, "VBLENDMPS", "VBLENDMPD"), yes[i], inRegister(no[i]), k, dst)
	})
}

func (p precision) round(mode uint8, x vec) vec {
	return each(x, func(i int, dst reg.VecVirtual) {
		if vectorBytes == 32 {
			p.vround(operand.U8(mode), x[i], dst)
			return
		}
		pick(p, build.VRNDSCALEPS, build.VRNDSCALEPD)(operand.U8(mode), x[i], dst)
	})
}

// fma returns a*b+c, rounded once.
func (p precision) fma(a, b, c vec) vec {
	return each(a, func(i int, dst reg.VecVirtual) {
		build.VMOVUPS(c[i], dst)
		p.vfma(b[i], inRegister(a[i]), dst)
	})
}

// poly evaluates a polynomial, lowest coefficient first.
func (p precision) poly(x vec, coefficients []float64) vec {
	if len(coefficients) > 14 { // two chains of half the length overlap
		var parts [2][]float64
		for i, c := range coefficients[1:] {
			parts[i%2] = append(parts[i%2], c)
		}
		square := p.mul(x, x)
		return p.fma(p.fma(p.poly(square, parts[1]), x, p.poly(square, parts[0])), x, p.constant(coefficients[0]))
	}
	step, last := pick(p, build.VFMADD213PS, build.VFMADD213PD), len(coefficients)-1
	sum := each(x, func(i int, dst reg.VecVirtual) { build.VMOVUPS(p.constant(coefficients[last])[i], dst) })
	for k := last - 1; k >= 0; k-- {
		for i := range sum {
			if sum[i] != nil {
				step(p.constant(coefficients[k])[i], x[i], sum[i])
			}
		}
		pause()
	}
	return sum
}

// halves splits a register.
func halves(x op) vec {
	if vectorBytes == 64 {
		high := build.YMM()
		build.VEXTRACTF32X8(operand.U8(1), x, high)
		return vec{x.(reg.Vec).AsY(), high}
	}
	high := build.XMM()
	build.VEXTRACTF128(operand.U8(1), x, high)
	return vec{low(x), high}
}

// widen converts one vector of float32 values to float64.
func widen(x op) vec {
	if m, ok := x.(operand.Mem); ok {
		return unary(build.VCVTPS2PD, vec{m, m.Offset(vectorBytes / 2)})
	}
	return unary(build.VCVTPS2PD, halves(x))
}

// narrow is the reverse of widen.
func narrow(x vec) op {
	out := newVector()
	build.VMOVUPS(x[0], out) // or avo would keep its unwritten half alive from the function's start
	if vectorBytes == 64 {
		high := build.YMM()
		build.VCVTPD2PS(x[0], out.AsY())
		build.VCVTPD2PS(x[1], high)
		build.VINSERTF32X8(operand.U8(1), high, out, out)
		return out
	}
	high := build.XMM()
	build.VCVTPD2PSY(x[0], out.AsX())
	build.VCVTPD2PSY(x[1], high)
	build.VINSERTF128(operand.U8(1), high, out, out)
	return out
}

func low(x op) op { return x.(reg.Vec).AsX() }

// function starts a kernel.
func function(name, signature string) {
	build.TEXT(name, attr.NOSPLIT, signature)
	build.Pragma("noescape")
}

func address(c gotypes.Component) operand.Mem {
	b, err := c.Resolve()
	if err != nil {
		log.Fatal(err)
	}
	return b.Addr
}

// word loads an int or a pointer. build.Load would refuse an unsafe.Pointer.
func word(c gotypes.Component) reg.Register {
	r := build.GP64()
	build.MOVQ(address(c), r)
	return r
}

// param loads the index-th argument of a function whose arguments are all words.
func param(index int, name string) reg.Register {
	r := build.GP64()
	build.MOVQ(operand.NewParamAddr(name, 8*index), r)
	return r
}

func finish() {
	build.VZEROUPPER()
	build.RET()
}

var labels = map[string]int{}

// newLabel numbers those that begin alike.
func newLabel(prefix string) string {
	labels[prefix]++
	return fmt.Sprint(prefix, labels[prefix])
}

func loopHead(label string) {
	build.Instruction(&ir.Instruction{Opcode: "PCALIGN", Operands: []op{operand.U8(32)}})
	build.Label(label)
}

// pair addresses two consecutive pieces of memory of the given size.
func pair(base reg.Register, offset, bytes int) vec {
	return vec{operand.Mem{Base: base, Disp: offset}, operand.Mem{Base: base, Disp: offset + bytes}}
}

func store(dst, x vec) {
	for i := range dst {
		build.VMOVUPS(inRegister(x[i]), dst[i])
	}
}
