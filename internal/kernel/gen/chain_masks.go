package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A chain keeps Bools as masks in its frame: all lanes of each vector, or with AVX-512 a bit for each.

// ownMask is the place in which a link names the mask that it sets, or else the one that it reads.
const ownMask = 2

// mask returns where the frame has each vector of the mask that the link names in the given place.
func (c chainCode) mask(place int) (m []op) {
	p := build.GP64()
	build.LEAQ(c.frame.Offset(maskOffset+31), p)
	build.ANDQ(operand.I8(-32), p)
	build.ADDQ(c.slot(place).Index, p)
	for i := range c.value {
		m = append(m, operand.Mem{Base: p, Disp: 32 * i})
	}
	return m
}

func maskBits(m op) reg.Register {
	k := build.K()
	build.KMOVW(m, k)
	return k
}

// compare sets a mask, and leaves the running value as it is.
func (c chainCode) compare(predicate uint8, x []op) {
	for i, m := range c.mask(ownMask) {
		if vectorBytes == 32 {
			build.VMOVUPS(f32.compare(predicate, vec{c.value[i]}, vec{x[i]})[0], m)
			continue
		}
		k := build.K()
		build.VCMPPS(operand.U8(predicate), x[i], c.value[i], k)
		build.KMOVW(k, m)
	}
}

func (c chainCode) loadMask(bools []op) {
	var lanes op
	for i, m := range c.mask(ownMask) {
		if vectorBytes == 32 {
			if i == 0 || bools[i] != bools[0] {
				lanes = shift(build.VPSRAD, shift(build.VPSLLD, unary(build.VPMOVZXBD, vec{bools[i]}), 31), 31)[0]
			}
			build.VMOVUPS(lanes, m)
			continue
		}
		k, b := build.K(), build.XMM()
		build.VMOVDQU(bools[i], b)
		build.VPTESTMB(b, b, k)
		build.KMOVW(k, m)
	}
}

func (c chainCode) storeMask() {
	dst, mask := c.here(c.slot(0), 1), c.mask(ownMask)
	for i, m := range mask {
		if vectorBytes == 64 {
			bools := build.XMM()
			build.VMOVDQU8_Z(bits32(0x01010101)[0], maskBits(m), bools)
			build.VMOVDQU(bools, dst[i])
		} else if i%2 == 0 {
			storeBools(dst[i], vec{inRegister(m), mask[i+1]})
		}
	}
}

// combineMasks sets a mask from those in the places 1 and 3.
func (c chainCode) combineMasks(vectors func(a, b vec) vec, bits func(a, b, dst op)) {
	a, b := c.mask(1), c.mask(3)
	for i, m := range c.mask(ownMask) {
		if vectorBytes == 32 {
			build.VMOVUPS(vectors(vec{a[i]}, vec{b[i]})[0], m)
			continue
		}
		k := maskBits(a[i])
		bits(maskBits(b[i]), k, k)
		build.KMOVW(k, m)
	}
}

// toFloat sets the running value to the ones and zeros of a mask.
func (c chainCode) toFloat() {
	one := inRegister(k32(1)[0])
	for i, m := range c.mask(ownMask) {
		if vectorBytes == 32 {
			build.VANDPS(m, one, c.value[i])
		} else {
			build.VMOVUPS_Z(one, maskBits(m), c.value[i])
		}
	}
}

func (c chainCode) where(ownIfTrue bool, x []op) {
	for i, m := range c.mask(ownMask) {
		yes, no := x[i], c.value[i]
		if ownIfTrue {
			yes, no = no, inRegister(yes)
		}
		if vectorBytes == 32 {
			build.VBLENDVPS(inRegister(m), yes, no, c.value[i])
		} else {
			blend("VBLENDMPS", yes, no, maskBits(m), c.value[i])
		}
	}
}
