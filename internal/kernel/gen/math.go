package main

import (
	"math"

	"github.com/mmcloughlin/avo/build"
)

func k32(v float64) vec { return f32.constant(v) }

var (
	// 2^r = 1 + r·exp2Tail(r) for |r| <= 1/2.
	exp2Tail = fit(series(func(k float64) float64 { return math.Pow(math.Ln2, k+1) / math.Gamma(k+2) }), -0.501, 0.501, 5)
	// log2(1+f) = f·log2Ratio(f) for 1+f in [√½, √2].
	log2Ratio = fit(series(func(k float64) float64 { return math.Pow(-1, k) / (k + 1) / math.Ln2 }), -0.293, 0.4143, 8)
	// log2(1+f) = s·atanhRatio(s²) for s = f/(2+f).
	atanhRatio = fit(series(func(k float64) float64 { return 2 / (2*k + 1) / math.Ln2 }), 0, 0.0295, 4)
)

// transcendentals emits the functions that each precision computes in a way of its own.
func transcendentals() {
	f32.mapOf("geluTanh", 1, func(x ...vec) vec {
		// The exponent grows to about 100, so it needs 31 bits.
		const linear, cubic = -2 * math.Sqrt2 / math.SqrtPi * math.Log2E, 0.044715
		var n, r vec
		for i, abs := range f32.atMost(f32.abs(x[0]), 12) {
			wide := widen(abs)
			t := f64.mul(wide, f64.fma(f64.mul(wide, wide), f64.constant(linear*cubic), f64.constant(linear)))
			whole := f64.round(toNearest, t)
			n[i], r[i] = narrow(whole), narrow(f64.sub(t, whole))
		}
		return f32.gated(x[0], n, exp2Fraction(r))
	})
	f32.mapOf("erf", 1, func(x ...vec) vec {
		// erf(a) = 1 - e^(-a-a·rate(a)). Past the end of the fit, that power hardly counts.
		rate := fit(func(a float64) float64 { return -math.Log1p(-math.Erf(a))/a - 1 }, 0, 2.9, 9)
		a := f32.atMost(f32.abs(x[0]), 4)
		return or(f32.abs(f32.expm1(or(f32.fma(a, f32.poly(a, rate), a), f32.signBit()))), and(x[0], f32.signBit()))
	})
	f64.mapOf("erfinv", 1, func(x ...vec) vec {
		// For |x| <= 0.999, erfinv(x)/x is smooth in w = -ln(1-x²), which is taken from the middle of its range.
		const middle = 3.11
		ratio := fit(func(t float64) float64 {
			x := math.Sqrt(-math.Expm1(-t - middle))
			return math.Erfinv(x) / x
		}, -middle, middle, 21)
		w := f64.ln(f64.fma(xor(x[0], f64.signBit()), x[0], f64.constant(1)))
		return f64.mul(x[0], f64.poly(f64.sub(f64.constant(-middle), w), ratio))
	})
	f32.mapOf("pow", 2, func(x ...vec) vec { return pow(x[0], x[1]) })
	f64.mapOf("pow", 2, func(x ...vec) vec { return widePow(x[0], x[1]) })
	f64.mapOf("geluTanh", 1, func(x ...vec) vec {
		a := f64.atMost(f64.abs(x[0]), 25)
		u := f64.mul(f64.mul(a, f64.constant(-geluScale)), f64.add(f64.mul(f64.mul(a, f64.constant(geluCubic)), a), f64.constant(1)))
		n, q := f64.expParts(u)
		return f64.gated(x[0], n, f64.add(q, f64.constant(1)))
	})
	f64.mapOf("erf", 1, func(x ...vec) vec {
		near := fit(series(func(k float64) float64 { return 2 / math.SqrtPi * math.Pow(-1, k) / math.Gamma(k+1) / (2*k + 1) }), 0, 1, 11)
		near[0]--
		t := f64.atMost(f64.mul(f64.abs(x[0]), f64.constant(math.Sqrt2)), 9)
		r := f64.div(f64.constant(1), f64.add(t, f64.constant(f64.millsPole())))
		far := f64.fma(f64.bell(t, f64.mul(f64.mills(f64.mul(t, r)), r)), f64.constant(-2), f64.constant(1))
		a := f64.abs(x[0])
		return or(f64.when(cmpLT, a, f64.constant(1), f64.fma(a, f64.poly(f64.mul(a, a), near), a), far), and(x[0], f64.signBit()))
	})
	float32Map("powTermsF32", 8, 3, powTerms)
}

func exp2Fraction(r vec) vec { return f32.fma(r, f32.poly(r, exp2Tail), k32(1)) }

// pow takes operands in memory. The product y·log2|x| needs 31 bits, so it is
// formed in float64.
func pow(x, y vec) vec {
	abs := f32.abs(x)
	e, f := f32.logParts(abs)
	e = f32.logEdges(e, abs)
	var n, r vec
	for i := range x {
		wide := widen(f[i])
		s := f64.div(wide, f64.add(wide, f64.constant(2)))
		log2 := f64.fma(s, f64.poly(f64.mul(s, s), atanhRatio), widen(e[i]))
		t := f64.mul(log2, widen(y[i]))
		t = f64.atLeast(f64.atMost(t, 200), -200)
		whole := f64.round(toNearest, t)
		n[i], r[i] = narrow(whole), narrow(f64.sub(t, whole))
	}
	return f32.powEdges(f32.scale(exp2Fraction(r), n), x, y)
}

// widePow is pow in float64, where the logarithm and its product with y are each a sum of two.
func widePow(x, y vec) vec {
	const ln2Hi, thirdsHi = 0x1.62e42ffp-1, 0x1.5555555555555p-1
	p, k := f64, f64.constant
	neg := func(x vec) vec { return xor(x, p.signBit()) }
	var out vec
	for i := range x { // one at a time, or the registers would not do
		x, y := vec{x[i]}, vec{y[i]}
		e, f := p.logParts(p.abs(x))
		// ln(1+f) = 2s + 2s³/3 + s⁵·tail(s²) for s = f/(2+f).
		tail := fit(series(func(k float64) float64 { return 2 / (2*k + 5) }), 0, 0.0295, 7)
		r := p.div(vec{k(1)[0]}, p.add(f, k(2)))
		s := p.mul(f, r)
		sLo := p.mul(p.fma(neg(s), f, p.fma(s, k(-2), f)), r)
		square := p.mul(s, s)
		cube := p.mul(square, s)
		cubeLo := p.fma(p.fma(s, s, neg(square)), s, p.fma(square, s, neg(cube)))
		third := p.mul(cube, k(thirdsHi))
		lo := p.fma(cube, k(2.0/3-thirdsHi), p.fma(cubeLo, k(thirdsHi), p.fma(cube, k(thirdsHi), neg(third))))
		lo = p.fma(p.mul(cube, square), p.poly(square, tail), p.fma(p.add(sLo, sLo), p.add(square, k(1)), lo))
		lo = p.fma(e, k(math.Ln2-ln2Hi), lo)
		hi, rest := p.mul(e, k(ln2Hi)), vec{}
		for j, term := range []vec{p.add(s, s), third, lo} {
			sum := p.add(hi, term)
			lost := p.add(p.sub(hi, sum), term)
			if hi = sum; j > 0 {
				lost = p.add(lost, rest)
			}
			rest = lost
		}
		hi = p.logEdges(hi, p.abs(x))
		t := p.mul(hi, y)
		rest = p.when(cmpLT, p.abs(t), k(750), p.fma(rest, y, p.fma(hi, y, neg(t))), k(0))
		t = p.when(cmpLT, t, k(-750), k(-750), p.when(cmpLT, t, k(750), t, p.when(cmpNaN, t, t, t, k(750))))
		n, q := p.expParts(t)
		out[i] = p.powEdges(p.scale(p.add(p.fma(rest, p.add(q, k(1)), q), k(1)), n), x, y)[0]
	}
	return out
}

// powEdges gives |x|^y the special cases of IEEE 754's pow.
func (p precision) powEdges(result, x, y vec) vec {
	one, zero := p.constant(1), p.constant(0)
	whole := p.compare(cmpEQ, p.round(toNearest, y), y)
	result = choose(and(p.compare(cmpEQ, p.abs(x), one), whole), one, result)
	half := p.mul(y, p.constant(0.5))
	odd := and(whole, p.compare(cmpNE, p.round(toNearest, half), half))
	result = xor(result, and(and(odd, x), p.signBit()))
	negative := and(p.compare(cmpLT, x, zero), p.compare(cmpNE, x, p.constant(math.Inf(-1))))
	result = or(result, unless(whole, negative))
	return choose(or(p.compare(cmpEQ, x, one), p.compare(cmpEQ, y, zero)), one, result)
}

// powTerms keeps the large part of p·log2|x|, p times the exponent, exact, and
// so gets by in float32.
func powTerms(m mapCode, src ...vec) {
	x, hi, lo := src[0], src[1], src[2]
	e, f := f32.logParts(f32.abs(x))
	small := f32.fma(f32.mul(f, f32.add(hi, lo)), f32.poly(f, log2Ratio), f32.mul(e, lo))
	large := f32.mul(e, hi)
	n := f32.round(toNearest, f32.add(large, small))
	w := exp2Fraction(f32.add(f32.sub(large, n), small))

	// Zero and infinity give themselves, or each other if p is negative.
	abs := f32.abs(x)
	edge := or(f32.compare(cmpEQ, abs, k32(0)), f32.compare(cmpNotLT, abs, k32(math.Inf(1))))
	swapped := or(xor(abs, k32(math.Inf(1))), f32.compare(cmpNaN, abs, abs))
	w, n = choose(edge, choose(hi, swapped, abs), w), unless(edge, n)

	biased := binary(build.VPADDD, unary(build.VCVTPS2DQ, n), bits32(1023))
	for i := range w {
		power := shift(build.VPSLLQ, unary(build.VPMOVZXDQ, halves(biased[i])), 52)
		store(pair(m.dst, 2*vectorBytes*i, vectorBytes), f64.mul(widen(w[i]), power))
	}
}
