package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// exponentials emits the functions that exist in both precisions.
func exponentials(p precision) {
	one := p.constant(1)
	p.mapOf("exp", 1, func(x ...vec) vec { return p.exp(p.atMost(x[0], p.expLimit())) })
	p.mapOf("expm1", 1, func(x ...vec) vec {
		return or(p.expm1(p.atLeast(p.atMost(x[0], p.expLimit()), -40)), and(x[0], p.signBit()))
	})
	p.mapOf("sigmoid", 1, func(x ...vec) vec {
		e := p.exp(or(x[0], p.signBit()))
		return p.div(choose(p.negative(x[0]), e, one), p.add(e, one))
	})
	p.mapOf("tanh", 1, func(x ...vec) vec {
		abs := p.atMost(p.abs(x[0]), 20)
		e := p.expm1(p.add(abs, abs))
		return or(p.div(e, p.add(e, p.constant(2))), and(x[0], p.signBit()))
	})
	p.mapOf("log", 1, func(x ...vec) vec { return p.ln(load(x[0])) })
	p.mapOf("log1p", 1, func(x ...vec) vec {
		// What rounding 1+x lost comes back through the logarithm's slope.
		u := p.add(x[0], one)
		lost := p.div(p.sub(x[0], p.sub(u, one)), u)
		lost = unless(p.compare(cmpNaN, lost, lost), lost)
		return or(p.add(p.ln(u), lost), and(x[0], p.signBit()))
	})
}

// expLimit is just above the largest x whose exponential is finite.
func (p precision) expLimit() float64 { return pick(p, 89.0, 710) }

// ln2 comes in two parts. The first has few bits, so its product with an exponent is exact.
func (p precision) ln2() (hi, lo float64) {
	const short, long = 0x1.63p-1, 0x1.62e42ffp-1
	return pick(p, short, long), pick(p, math.Ln2-short, math.Ln2-long)
}

// expParts returns n and q such that e^x = 2^n·(1+q).
func (p precision) expParts(x vec) (n, q vec) {
	// e^r = 1 + r + r²·tail(r) for |r| <= ln2/2.
	tail := fit(series(func(k float64) float64 { return 1 / math.Gamma(k+3) }), -0.347, 0.347, pick(p, 5, 10))
	hi, lo := p.ln2()
	n = p.round(toNearest, p.mul(x, p.constant(math.Log2E)))
	r := p.fma(n, p.constant(-lo), p.fma(n, p.constant(-hi), x))
	return n, p.fma(p.mul(r, r), p.poly(r, tail), r)
}

// lastBit is the power of two whose last bit is worth 1. A small whole number that is added to it stands in its low bits.
func (p precision) lastBit() float64 { return math.Ldexp(1, p.fraction) }

// twoTo returns 2^(n+offset) for whole numbers n, in the normal range.
func (p precision) twoTo(n vec, offset int) vec {
	return shift(p.vleft, p.add(n, p.constant(p.lastBit()+float64(p.bias+offset))), uint8(p.fraction))
}

// scale returns x·2^n in two steps, which reach the subnormals and infinity.
func (p precision) scale(x, n vec) vec {
	if vectorBytes == 64 {
		return binary(pick(p, build.VSCALEFPS, build.VSCALEFPD), x, n)
	}
	both := p.add(n, p.constant(p.lastBit()+float64(2*p.bias))) // its low bits are the sum of the two biased exponents
	first := shift(p.vright, both, 1)
	second := binary(pick(p, build.VPSUBD, build.VPSUBQ), both, first)
	return p.mul(p.mul(x, shift(p.vleft, first, uint8(p.fraction))), shift(p.vleft, second, uint8(p.fraction)))
}

// exp takes x up to expLimit.
func (p precision) exp(x vec) vec {
	n, q := p.expParts(p.atLeast(x, pick(p, -105.0, -746)))
	return p.scale(p.add(q, p.constant(1)), n)
}

// expm1 takes x from -40 to expLimit. It works at half scale, because 2^n may overflow where the result does not.
func (p precision) expm1(x vec) vec {
	n, q := p.expParts(x)
	s := p.twoTo(n, -1)
	half := p.fma(s, q, p.sub(s, p.constant(0.5)))
	return p.add(half, half)
}

// logParts returns e and f such that x = 2^e·(1+f) with 1+f in [√½, √2), for a
// positive finite x.
func (p precision) logParts(x vec) (e, f vec) {
	sqrtHalf, one := p.bitsOf(math.Sqrt2/2), p.constant(1)
	if vectorBytes == 64 {
		m := each(x, func(i int, dst reg.VecVirtual) { pick(p, build.VGETMANTPS, build.VGETMANTPD)(operand.U8(4), x[i], dst) })
		e = unary(pick(p, build.VGETEXPPS, build.VGETEXPPD), x)
		for i := range m {
			if m[i] == nil {
				continue
			}
			k := build.K()
			p.vcmp(operand.U8(cmpNotLT), p.constant(math.Sqrt2)[i], m[i], k)
			p.vadd(one[i], e[i], k, e[i])
			p.vmul(p.constant(0.5)[i], m[i], k, m[i])
		}
		return e, p.sub(m, one)
	}
	subnormal := p.compare(cmpLT, x, p.constant(math.Ldexp(1, 1-p.bias)))
	x = p.mul(x, choose(subnormal, p.constant(0x1p64), one))
	moved := binary(p.vaddInt, x, p.integer(p.bitsOf(1)-sqrtHalf)) // so that the exponent steps at √2
	f = p.sub(binary(p.vaddInt, and(moved, p.integer(1<<p.fraction-1)), p.integer(sqrtHalf)), one)
	e = or(shift(p.vright, moved, uint8(p.fraction)), p.constant(p.lastBit()))
	offset := p.lastBit() + float64(p.bias)
	return p.sub(e, choose(subnormal, p.constant(offset+64), p.constant(offset))), f
}

// logEdges replaces y by the logarithm of x where x is zero, infinite or NaN.
func (p precision) logEdges(y, x vec) vec {
	y = p.when(cmpNotLT, x, p.constant(math.Inf(1)), x, y)
	return p.when(cmpEQ, x, p.constant(0), p.constant(math.Inf(-1)), y)
}

func (p precision) ln(x vec) vec {
	// ln(1+f) = f + f²·tail(f).
	tail := fit(series(func(k float64) float64 { return -math.Pow(-1, k) / (k + 2) }), -0.293, 0.4143, pick(p, 8, 19))
	hi, lo := p.ln2()
	e, f := p.logParts(x)
	y := p.fma(p.mul(f, f), p.poly(f, tail), p.mul(e, p.constant(lo)))
	y = p.fma(e, p.constant(hi), p.add(y, f))
	if vectorBytes == 64 {
		// From the lowest digit on: NaNs stay, zero gives -Inf, one y, -Inf NaN, +Inf itself, a negative x NaN, and any other y.
		for i := range y {
			pick(p, build.VFIXUPIMMPS, build.VFIXUPIMMPD)(operand.U8(0), p.integer(0x03530422)[i], inRegister(x[i]), y[i])
		}
		return y
	}
	return or(p.logEdges(y, x), p.compare(cmpLT, x, p.constant(0)))
}
