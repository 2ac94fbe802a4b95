package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

// integers emits the int32 and int64 maps, and the casts from and to integers.
func integers() {
	i32, i64, zero := f32, f64, bits64(0)
	i32.name, i64.name = "I32", "I64"
	for _, m := range []struct {
		name         string
		narrow, wide func(...op)
	}{
		{"add", build.VPADDD, build.VPADDQ}, {"sub", build.VPSUBD, build.VPSUBQ}, {"bitsUp", build.VPSLLVD, build.VPSLLVQ},
		{"bitAnd", build.VANDPS, build.VANDPS}, {"bitOr", build.VORPS, build.VORPS}, {"bitXor", build.VXORPS, build.VXORPS},
	} {
		i32.mapOf(m.name, 2, func(x ...vec) vec { return binary(m.narrow, x[0], x[1]) })
		i64.mapOf(m.name, 2, func(x ...vec) vec { return binary(m.wide, x[0], x[1]) })
	}
	i32.mapOf("mul", 2, func(x ...vec) vec { return binary(build.VPMULLD, x[0], x[1]) })
	i32.mapOf("max", 2, func(x ...vec) vec { return binary(build.VPMAXSD, x[0], x[1]) })
	i32.mapOf("min", 2, func(x ...vec) vec { return binary(build.VPMINSD, x[0], x[1]) })
	i32.mapOf("bitsDown", 2, func(x ...vec) vec {
		v := load(x[0])
		sign := shift(build.VPSRAD, v, 31)
		return xor(binary(build.VPSRLVD, xor(sign, v), x[1]), sign)
	})
	i64.mapOf("neg", 1, func(x ...vec) vec { return binary(build.VPSUBQ, zero, x[0]) })
	i64.mapOf("mul", 2, func(x ...vec) vec {
		cross := func(a, b vec) vec { return binary(build.VPMULUDQ, shift(build.VPSRLQ, a, 32), b) }
		high := shift(build.VPSLLQ, binary(build.VPADDQ, cross(x[0], x[1]), cross(x[1], x[0])), 32)
		return binary(build.VPADDQ, binary(build.VPMULUDQ, x[0], x[1]), high)
	})
	i64.mapOf("max", 2, func(x ...vec) vec { return largerInt(i64, x[0], x[1]) })
	i64.mapOf("min", 2, func(x ...vec) vec { return smallerInt(i64, x[0], x[1]) })
	i64.mapOf("smallDiv", 2, func(x ...vec) vec {
		// Added to this number, a small integer is the low bits of a float64.
		magic := f64.constant(0x1.8p52)
		float := func(x vec) vec { return f64.sub(binary(build.VPADDQ, x, magic), magic) }
		divisor := float(x[1])
		quotient := f64.round(downward, f64.div(float(x[0]), divisor))
		return unless(f64.compare(cmpEQ, divisor, zero), binary(build.VPSUBQ, f64.add(quotient, magic), magic))
	})
	outside()
	i64.mapOf("bitsDown", 2, func(x ...vec) vec {
		sign := greater(zero, x[0])
		return xor(binary(build.VPSRLVQ, xor(sign, x[0]), x[1]), sign)
	})

	// cast converts eight elements at a time.
	cast := func(name string, to, from int, convert func(x vec) vec) {
		mapLoop(name, to, []int{from}, func(dst reg.Register, src []reg.Register) {
			for half := range 2 {
				for i, y := range convert(pair(src[0], 8*from*half, 4*from)) {
					if y != nil {
						build.VMOVUPS(y, pair(dst, 8*to*half, 32)[i])
					}
				}
			}
		})
	}
	cast("i32ToI64", 8, 4, func(x vec) vec { return unary(build.VPMOVSXDQ, x) })
	cast("u8ToI64", 8, 1, func(x vec) vec { return unary(build.VPMOVZXBQ, x) })
	cast("i32ToF32", 4, 4, func(x vec) vec { return unary(build.VCVTDQ2PS, vec{x[0]}) })
	cast("smallF32ToI32", 4, 4, func(x vec) vec { return unary(build.VCVTTPS2DQ, vec{x[0]}) })
	cast("smallF32ToI64", 8, 4, func(x vec) vec {
		return unary(build.VPMOVSXDQ, halves(unary(build.VCVTTPS2DQ, vec{x[0]})[0]))
	})
	cast("i64ToI32", 4, 8, func(x vec) vec { return vec{evenLanes(x)} })
	cast("i64ToF64", 8, 8, fromInteger)
	cast("i64ToF32", 4, 8, func(x vec) vec {
		// Bits that float64 would round away are gathered in one, so that only float32 rounds.
		const low = 1<<11 - 1
		sticky := unless(bits64(low), or(binary(build.VPADDQ, and(x, bits64(low)), bits64(low)), x))
		small := binary(build.VPCMPEQQ, shift(build.VPSRLQ, binary(build.VPADDQ, x, bits64(1<<52)), 53), zero)
		return vec{narrow(fromInteger(choose(small, x, sticky)))}
	})
}

func largerInt(_ precision, a, b vec) vec  { a = load(a); return choose(greater(a, b), a, b) }
func smallerInt(_ precision, a, b vec) vec { a = load(a); return choose(greater(a, b), b, a) }

// outside leaves a negative word in signs if an element lies beyond the limits, which are on either side of zero.
func outside() {
	function("outside", "func(signs *int64, x *int64, n int, low, high int64)")
	x, n := param(1, "x"), param(2, "n")
	spread := func(index int, name string) vec {
		v := unary(build.VPBROADCASTQ, vec{operand.NewParamAddr(name, 8*index)})[0]
		return vec{v, v}
	}
	low, high, signs := spread(3, "low"), spread(4, "high"), load(bits64(0))
	loopHead("loop")
	for offset := 0; offset < 8*lanes; offset += 64 {
		v := load(pair(x, offset, 32))
		store(signs, or(signs, or(binary(build.VPSUBQ, v, low), binary(build.VPSUBQ, high, v))))
	}
	build.ADDQ(operand.U32(8*lanes), x)
	build.SUBQ(operand.U8(lanes), n)
	build.JG(operand.LabelRef("loop"))
	build.VMOVUPS(or(vec{signs[0]}, vec{signs[1]})[0], operand.Mem{Base: param(0, "signs")})
	finish()
}

// greater compares signed 64-bit lanes.
func greater(a, b vec) vec {
	return each(a, func(i int, dst reg.VecVirtual) {
		if vectorBytes == 32 {
			build.VPCMPGTQ(b[i], inRegister(a[i]), dst)
			return
		}
		k := build.K()
		build.VPCMPGTQ(b[i], inRegister(a[i]), k)
		build.VPMOVM2Q(k, dst)
	})
}

// fromInteger puts each half of an int64 in the low bits of a float64, and adds the two. NEON has an instruction for it.
func fromInteger(x vec) vec {
	if isNEON {
		return unary(neon.Op("scvtf.2d"), x)
	}
	high := xor(shift(build.VPSRLQ, x, 32), f64.constant(0x1p84+0x1p63))
	low := or(and(x, bits64(1<<32-1)), f64.constant(0x1p52))
	return f64.add(f64.sub(high, f64.constant(0x1p84+0x1p63+0x1p52)), low)
}
