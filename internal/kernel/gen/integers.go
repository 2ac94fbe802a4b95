package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/reg"

	"github.com/reef-ml/reef/internal/kernel/gen/neon"
)

// integers emits the int64 maps, and the casts from and to integers.
func integers() {
	i64, zero := f64, bits64(0)
	i64.name = "I64"
	for _, m := range []struct {
		name string
		inst func(...op)
	}{
		{"add", build.VPADDQ}, {"sub", build.VPSUBQ}, {"bitAnd", build.VANDPS}, {"bitOr", build.VORPS}, {"bitXor", build.VXORPS}, {"bitsUp", build.VPSLLVQ},
	} {
		i64.mapOf(m.name, 2, func(x ...vec) vec { return binary(m.inst, x[0], x[1]) })
	}
	i64.mapOf("neg", 1, func(x ...vec) vec { return binary(build.VPSUBQ, zero, x[0]) })
	i64.mapOf("mul", 2, func(x ...vec) vec {
		cross := func(a, b vec) vec { return binary(build.VPMULUDQ, shift(build.VPSRLQ, a, 32), b) }
		high := shift(build.VPSLLQ, binary(build.VPADDQ, cross(x[0], x[1]), cross(x[1], x[0])), 32)
		return binary(build.VPADDQ, binary(build.VPMULUDQ, x[0], x[1]), high)
	})
	i64.mapOf("max", 2, func(x ...vec) vec { return choose(greater(x[0], x[1]), x[0], x[1]) })
	i64.mapOf("min", 2, func(x ...vec) vec { return choose(greater(x[0], x[1]), x[1], x[0]) })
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
