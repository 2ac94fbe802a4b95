package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The x86 kernels for nibbles multiply integers, which takes half the instructions of widening them to floats.
//
// Half a group of x, which is four elements of every eight, shares a power of two as its step. Each element is then
// an integer of 24 bits, in three signed digits of a byte. A group has 16 bytes in each of some neighbouring vectors,
// and what it has there comes twice, for two rows of weights.
const (
	digits       = 3
	offsetVector = 4 * digits // after one for each digit of each eight elements: -8 times the sum of the integers
	stepVector   = offsetVector + 1
	digitVectors = stepVector + 1
)

// digitSplitter emits the kernel that puts groups of x in that form.
func digitSplitter() {
	width := vectorBytes
	function("toDigits"+widthName(), "func(dst, x pointer, groups int)")
	vectorBytes = 32
	defer func() { vectorBytes = width }()
	dst, x, left, lane := param(0, "dst"), param(1, "x"), param(2, "groups"), build.GP64()
	constant := func(name string, words ...uint64) op { return inRegister(table(newLabel(name), words...)) }
	byDigit := constant("byDigit", 0x0d0905010c080400, 0x0e0a0602, 0x0d0905010c080400, 0x0e0a0602)
	lower, upper := constant("lowerDigits", 4<<32, 4<<32, 5<<32|1, 5<<32|1), constant("upperDigit", 6<<32|2, 6<<32|2, 0, 0)
	place := func(vector int) op { return operand.Mem{Base: dst, Index: lane, Scale: 1, Disp: vector * width} }
	// across joins four vectors, and then the elements in each half.
	across := func(inst instruction, v [4]op) op {
		all := one(inst, one(inst, v[0], v[1]), one(inst, v[2], v[3]))
		for _, order := range []uint8{0x4e, 0xb1} {
			inst(one(build.VPSHUFD, operand.U8(order), all), all, all)
		}
		return all
	}
	word := func(bits uint32) op { return bits32(bits)[0] }
	build.XORQ(lane, lane)
	loopHead("group")
	var v [4]op
	for i := range v {
		v[i] = f32.abs(vec{operand.Mem{Base: x, Disp: 32 * i}})[0]
	}
	// Signed digits end just short of 2²³, so a largest element near the next power of two counts as that.
	const largest, exponent = 0x7f7f7f, 0x7f800000
	peak := across(build.VPMAXUD, v)
	step := one(build.VPMAXUD, word(23<<23), one(build.VANDPS, word(1<<32-1<<23), one(build.VPADDD, word(1<<17), peak)))
	build.VPSUBD(word(22<<23), step, step)
	factor := one(build.VPSUBD, step, inRegister(word(254<<23)))
	// An infinity or a NaN becomes the step.
	build.VPCMPGTD(word(exponent-1), peak, v[0])
	build.VPERMD(choose(vec{v[0]}, vec{peak}, vec{step})[0], lower, step)
	build.VMOVUPS(low(step), place(stepVector))
	for i := range v {
		scaled := f32.mul(vec{factor}, vec{operand.Mem{Base: x, Disp: 32 * i}})
		v[i] = one(build.VCVTPS2DQ, binary(f32.vmin, binary(f32.vmax, scaled, f32.constant(-largest)), f32.constant(largest))[0])
		bytes := one(build.VPSHUFB, byDigit, one(build.VXORPS, word(0x808080), one(build.VPADDD, word(0x808080), v[i])))
		first := one(build.VPERMD, bytes, lower)
		build.VMOVUPS(low(first), place(digits*i))
		build.VEXTRACTF128(operand.U8(1), first, place(digits*i+1))
		build.VMOVUPS(low(one(build.VPERMD, bytes, upper)), place(digits*i+2))
	}
	offset := one(build.VPMULLD, word(1<<32-8), across(build.VPADDD, v))
	build.VMOVUPS(low(one(build.VPERMD, offset, lower)), place(offsetVector))
	build.ADDQ(operand.U32(4*group), x)
	build.ADDQ(operand.U8(16), lane)
	build.ANDQ(operand.U8(width-1), lane)
	build.JNZ(operand.LabelRef("next"))
	build.ADDQ(operand.U32(digitVectors*width), dst)
	build.Label("next")
	build.DECQ(left)
	build.JNZ(operand.LabelRef("group"))
	finish()
}

// digitDots emits the dots of kernel.codeKernels for such an x. A vector has some groups of two rows of weights.
func digitDots(name string, rows int) {
	d := newCodeDots(fmt.Sprintf("%sDots%d%s", name, rows, widthName()), true)
	groups, vnni := vectorBytes/16, name == "vnni"
	var scalePlaces []uint64
	for i := range uint64(2 * groups) {
		first := i%2*8 + i/2*2
		scalePlaces = append(scalePlaces, ((first+1)<<24|first<<16|0x8080)*(1<<32+1))
	}
	places, mask, ones, bases := op(table(newLabel("scalePlaces"), scalePlaces...)), bits32(0x0f0f0f0f)[0], bits32(1<<16 + 1)[0], bits32(1<<24 + 1<<8)[0]
	if rows == 1 || vectorBytes == 64 {
		places, mask, ones, bases = inRegister(places), inRegister(mask), inRegister(ones), inRegister(bases)
	}
	// multiply returns the integer products of some pairs with a row of x. It calls meanwhile after each vector of weights.
	multiply := func(pairs [][4]op, x operand.Mem, meanwhile func()) (products []op) {
		sums, offset := make([][digits]op, len(pairs)), x.Offset(offsetVector*vectorBytes)
		for i := range 4 {
			for j := range digits {
				factor := op(x.Offset((digits*i + j) * vectorBytes))
				if len(pairs) > 1 {
					factor = inRegister(factor)
				}
				for pair, w := range pairs {
					switch sum := &sums[pair][j]; {
					case vnni:
						if i == 0 {
							*sum = one(build.VPXORD, mask, mask)
						}
						build.VPDPBUSD(factor, w[i], *sum)
					case i == 0:
						*sum = one(build.VPMADDUBSW, factor, w[i])
					default:
						build.VPADDW(one(build.VPMADDUBSW, factor, w[i]), *sum, *sum)
					}
				}
			}
			meanwhile()
		}
		for _, sum := range sums {
			if vnni {
				build.VPSLLD(operand.U8(8), sum[1], sum[1])
			} else {
				build.VPMADDWD(ones, sum[2], sum[2])
				build.VPMADDWD(bases, sum[1], sum[1])
				build.VPMADDWD(ones, sum[0], sum[0])
			}
			build.VPADDD(offset, sum[0], sum[0])
			products = append(products, one(build.VPADDD, one(build.VPSLLD, operand.U8(16), sum[2]), one(build.VPADDD, sum[0], sum[1])))
		}
		return products
	}
	// The end of each product is put off into the midst of the next, as the processor would not look so far ahead.
	step := func(sums [][]op, codes, scales func(operand.Mem) op) {
		var later []func()
		abreast := vectorBytes / 32 // the pairs that have room in the registers
		meanwhile := func() {
			for i := 0; i < abreast && len(later) > 0; i++ {
				later[0]()
				later = later[1:]
			}
		}
		for first := 0; first < 2; first += abreast {
			pairs, factors := make([][4]op, abreast), make([]op, abreast)
			for i := range pairs {
				a, b, w := codes(d.codes.row(2*(first+i))), codes(d.codes.row(2*(first+i)+1)), &pairs[i]
				w[0], w[1] = one(build.VPUNPCKLQDQ, b, a), one(build.VPUNPCKHQDQ, b, a)
				for j := range 2 {
					w[2+j] = one(build.VPSRLD, operand.U8(4), w[j])
					build.VANDPS(mask, w[j], w[j])
					build.VANDPS(mask, w[2+j], w[2+j])
				}
			}
			for r := range sums {
				for i, t := range multiply(pairs, d.x.row(r), meanwhile) {
					pair := first + i
					later = append(later, func() { build.VCVTDQ2PS(t, t) }, func() { f32.vmul(d.x.row(r).Offset(stepVector*vectorBytes), t, t) }, func() {
						if r == 0 {
							factors[i] = one(build.VPSHUFB, places, one(build.VPUNPCKLQDQ, scales(d.scales.row(2*pair+1)), scales(d.scales.row(2*pair))))
						}
					}, func() { f32.vfma(t, factors[i], sums[r][pair]) })
				}
			}
		}
		for len(later) > 0 {
			meanwhile()
		}
	}
	d.each(func(left reg.Register) (totals []op) {
		sums := zeros(rows, 2)
		while("groups", left, vectorBytes, func() {
			step(sums, func(m operand.Mem) op { return inRegister(m) }, func(m operand.Mem) op {
				return one(byWidth(build.VPBROADCASTD, build.VPBROADCASTQ), m)
			})
			d.advance(vectorBytes, digitVectors*vectorBytes)
		})
		build.TESTQ(left, left)
		build.JZ(operand.LabelRef("totals"))
		codes, scales := lastGroups(left)
		step(sums, codes, scales)
		build.Label("totals")
		for _, s := range sums {
			totals = append(totals, acrossQuarters(one(f32.vadd, one(build.VSHUFPS, operand.U8(0x88), s[1], s[0]), one(build.VSHUFPS, operand.U8(0xdd), s[1], s[0]))))
		}
		return totals
	})
}

// lastGroups returns the loads of codes and scales for the bytes that are left of a row, which fill no vector.
func lastGroups(bytes reg.Register) (codes, scales func(operand.Mem) op) {
	if vectorBytes == 32 {
		// The group comes twice, and meets zeros the second time.
		return func(m operand.Mem) op { return one(byWidth(build.VBROADCASTF128, nil), m) }, func(m operand.Mem) op { return one(build.VPBROADCASTW, m) }
	}
	count, ofCodes, ofScales := build.ZMM(), build.K(), build.K()
	build.VPBROADCASTD(bytes.(reg.GP).As32(), count)
	var starts []uint64 // of the codes that each word has, and then of those that it scales
	for i := range uint64(8) {
		starts = append(starts, 8*i*(1<<32+1)+4<<32)
	}
	build.VPCMPGTD(table(newLabel("codeStarts"), starts...), count, ofCodes)
	for i := range starts {
		starts[i] *= 4
	}
	build.VPCMPGTD(table(newLabel("scaleStarts"), starts...), count, ofScales)
	codes = func(m operand.Mem) op { return one(func(o ...op) { build.VMOVDQU32_Z(o[0], ofCodes, o[1]) }, m) }
	return codes, func(m operand.Mem) op {
		return one(build.VPBROADCASTQ, low(one(func(o ...op) { build.VMOVDQU16_Z(o[0], ofScales, o[1]) }, m)))
	}
}
