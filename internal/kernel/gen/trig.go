package main

import "math"

// trigonometry emits the circular functions. The periodic ones take |x| up to 2^17 in float32, and 2^28 in float64.
func trigonometry(p precision) {
	k := p.constant
	odd := func(y, x vec) vec { return xor(y, and(x, p.signBit())) }
	p.mapOf("sin", 1, func(x ...vec) vec { return odd(p.sine(p.abs(x[0]), 0), x[0]) })
	p.mapOf("cos", 1, func(x ...vec) vec { return p.sine(p.abs(x[0]), 0.5) })
	p.mapOf("tan", 1, func(x ...vec) vec {
		cos := series(func(k float64) float64 { return math.Pow(-1, k) / math.Gamma(2*k+1) })
		gap := series(func(k float64) float64 { return math.Pow(-1, k) * (2*k + 2) / math.Gamma(2*k+4) }) // (sin r/r - cos r)/r²
		a := p.abs(x[0])
		n := p.round(toNearest, p.mul(a, k(2/math.Pi)))
		y := p.oddPoly(p.turnBack(a, n, 0.5), fit(func(s float64) float64 { return gap(s) / cos(s) }, 0, 0.65, pick(p, 6, 14)))
		return odd(choose(p.negative(p.parity(n)), p.div(k(-1), y), y), x[0])
	})
	p.mapOf("atan", 1, func(x ...vec) vec {
		a := p.abs(x[0])
		y := p.arctangent(p.div(p.atMost(a, 1), p.atLeast(a, 1)))
		return odd(p.when(cmpLT, k(1), a, p.sub(k(math.Pi/2), y), y), x[0])
	})
	p.mapOf("atan2", 2, func(x ...vec) vec {
		up, across := p.abs(x[0]), p.abs(x[1])
		ratio := p.div(binary(p.vmin, up, across), binary(p.vmax, across, up)) // a NaN on either side gets in
		y := p.arctangent(p.when(cmpEQ, up, across, p.when(cmpEQ, up, k(0), up, k(1)), ratio))
		y = p.when(cmpLT, p.abs(x[1]), p.abs(x[0]), p.sub(k(math.Pi/2), y), y)
		return odd(choose(p.negative(x[1]), p.sub(k(math.Pi), y), y), x[0])
	})
	// Above ½, asin a = π/2 - 2·asin √((1-a)/2).
	arcsine := func(x vec) (a, y vec) {
		tail := series(func(k float64) float64 {
			return math.Gamma(k+1.5) / math.Gamma(k+2) / math.SqrtPi / (2*k + 3)
		})
		a = p.abs(x)
		square := binary(p.vmin, p.mul(a, a), p.fma(a, k(-0.5), k(0.5)))
		z := p.when(cmpLT, a, k(0.5), a, unary(p.vsqrt, square))
		return a, p.fma(p.mul(z, square), p.poly(square, fit(tail, 0, 0.25, pick(p, 4, 12))), z)
	}
	p.mapOf("asin", 1, func(x ...vec) vec {
		a, y := arcsine(x[0])
		return odd(p.when(cmpLT, a, k(0.5), y, p.fma(y, k(-2), k(math.Pi/2))), x[0])
	})
	p.mapOf("acos", 1, func(x ...vec) vec {
		a, y := arcsine(x[0])
		y = odd(y, x[0])
		return p.when(cmpLT, a, k(0.5), p.sub(k(math.Pi/2), y), p.fma(y, k(2), p.when(cmpLT, x[0], k(0), k(math.Pi), k(0))))
	})
}

// oddPoly returns x + x³·tail(x²).
func (p precision) oddPoly(x vec, tail []float64) vec {
	square := p.mul(x, x)
	return p.fma(p.mul(x, square), p.poly(square, tail), x)
}

// arctangent takes z from 0 to 1.
func (p precision) arctangent(z vec) vec {
	if p.size == 4 {
		return p.oddPoly(z, fit(func(s float64) float64 { return (math.Atan(math.Sqrt(s))/math.Sqrt(s) - 1) / s }, 0, 1, 8))
	}
	// atan z = π/4 + atan((z-1)/(z+1)).
	one, limit := p.constant(1), p.constant(0.5)
	near := p.when(cmpLT, z, limit, z, p.div(p.sub(z, one), p.add(z, one)))
	y := p.oddPoly(near, fit(series(func(k float64) float64 { return -math.Pow(-1, k) / (2*k + 3) }), 0, 0.25, 12))
	return p.when(cmpLT, z, limit, y, p.add(y, p.constant(math.Pi/4)))
}

// turnBack returns x - n·unit·π. With π in three parts, the result keeps its precision however small it is.
func (p precision) turnBack(x, n vec, unit float64) vec {
	const short1, short2, long1, long2 = 0x1.921fb6p1, -0x1.777a5cp-24, 0x1.921fb54442d18p1, 0x1.1a62633145c07p-53
	for _, part := range pick(p, []float64{short1, short2, math.Pi - short1 - short2}, []float64{long1, long2, math.Pi - long1 - long2}) {
		x = p.fma(n, p.constant(-unit*part), x)
	}
	return x
}

// parity returns the sign bit where the whole number n, which is not negative, is odd.
func (p precision) parity(n vec) vec {
	return shift(p.vleft, p.add(n, p.constant(p.lastBit())), uint8(8*p.size-1))
}

// sine returns sin(x + phase·π).
func (p precision) sine(x vec, phase float64) vec {
	tail := fit(series(func(k float64) float64 { return -math.Pow(-1, k) / math.Gamma(2*k+4) }), 0, 2.55, pick(p, 4, 8))
	n := p.round(toNearest, p.fma(x, p.constant(1/math.Pi), p.constant(phase)))
	turns := n
	if phase != 0 {
		turns = p.sub(n, p.constant(phase))
	}
	r := p.turnBack(x, turns, 1)
	a, sign := p.abs(r), xor(and(r, p.signBit()), p.parity(n))
	// So near a peak the sine rounds to 1, which the polynomial may miss by an ulp.
	distance := p.abs(p.sub(a, p.constant(math.Pi/2)))
	return or(p.when(cmpLT, distance, p.constant(pick(p, 0x1p-12, 0x1p-27)), p.constant(1), p.atMost(p.oddPoly(a, tail), 1)), sign)
}
