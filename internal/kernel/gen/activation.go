package main

import (
	"math"
	"math/big"
	"sync"
)

const geluScale, geluCubic = 2 * math.Sqrt2 / math.SqrtPi, 0.044715

// activations emits SiLU, GELU, and the slopes of the gated functions.
func activations(p precision) {
	k, one := p.constant, p.constant(1)
	p.mapOf("silu", 1, func(x ...vec) vec {
		n, q := p.expParts(p.atLeast(or(x[0], p.signBit()), pick(p, -120.0, -760)))
		return p.gated(x[0], n, p.add(q, one))
	})
	p.mapOf("siluSlope", 1, func(x ...vec) vec {
		v := p.atLeast(p.atMost(x[0], 1000), -1000)
		return p.gatedSlope(v, v)
	})
	p.mapOf("geluTanhSlope", 1, func(x ...vec) vec {
		limit := pick(p, 12.0, 25)
		v := p.atLeast(p.atMost(x[0], limit), -limit)
		square := p.mul(v, v)
		return p.gatedSlope(p.mul(v, p.fma(square, k(geluScale*geluCubic), k(geluScale))), p.mul(v, p.fma(square, k(3*geluScale*geluCubic), k(geluScale))))
	})
	p.mapOf("gelu", 1, func(x ...vec) vec {
		t := p.atMost(p.abs(x[0]), p.bellLimit())
		s := p.div(t, p.add(t, k(p.millsPole())))
		// The constant term joins last, which saves a rounding.
		centred, q := p.sub(s, k(0.5)), p.millsPoly()
		factor := p.fma(s, k(q[0]), p.mul(p.poly(centred, q[1:]), p.mul(s, centred)))
		return or(p.sub(p.atLeast(x[0], 0), p.bell(t, factor)), and(x[0], p.signBit()))
	})
	p.mapOf("geluSlope", 1, func(x ...vec) vec {
		t := p.atMost(p.abs(x[0]), p.bellLimit())
		r := p.div(one, p.add(t, k(p.millsPole())))
		below := p.bell(t, p.fma(r, p.mills(p.mul(t, r)), p.mul(t, k(-1/(math.Sqrt2*math.SqrtPi)))))
		return p.when(cmpLT, x[0], k(0), below, p.sub(one, below))
	})
}

// gated returns x·σ(u), given that u has the sign of x and e^-|u| = w·2^n. The
// power of two comes last, since σ turns subnormal before the product does.
func (p precision) gated(x, n, w vec) vec {
	quotient := p.div(p.atLeast(x, -1000), p.add(p.scale(w, n), p.constant(1)))
	return p.when(cmpLT, x, p.constant(0), p.scale(p.mul(quotient, w), n), quotient)
}

// gatedSlope returns the derivative of x·σ(u), given x times that of u.
func (p precision) gatedSlope(u, rate vec) vec {
	e := p.exp(or(u, p.signBit()))
	large := p.div(p.constant(1), p.add(e, p.constant(1)))
	small := p.mul(e, large)
	return p.fma(rate, p.mul(small, large), choose(p.negative(u), small, large))
}

// bellLimit is a t from which t·e^(-t²/2) rounds to zero.
func (p precision) bellLimit() float64 { return pick(p, 15.0, 39) }

// bell returns factor·e^(-t²/2). The square is not rounded, which the power would magnify.
func (p precision) bell(t, factor vec) vec {
	// e^(-u/2) = 1 + u·tail(u) for |u| <= ln 2.
	tail := fit(series(func(k float64) float64 { return math.Pow(-0.5, k+1) / math.Gamma(k+2) }), -0.694, 0.694, pick(p, 5, 11))
	hi, lo := p.ln2()
	n := p.round(toNearest, p.mul(p.mul(t, t), p.constant(-math.Log2E/2)))
	u := p.fma(n, p.constant(2*lo), p.fma(t, t, p.mul(n, p.constant(2*hi))))
	return p.scale(p.fma(p.mul(factor, u), p.poly(u, tail), factor), n)
}

func (p precision) millsPole() float64 { return pick(p, 2.0, 5) }

// mills returns (t+c)·Φ(-t)·e^(t²/2), given s = t/(t+c) for the millsPole c.
func (p precision) mills(s vec) vec { return p.poly(p.sub(s, p.constant(0.5)), p.millsPoly()) }

// millsPoly is in s - ½.
func (p precision) millsPoly() []float64 { return pick(p, narrowMills, wideMills)() }

var narrowMills, wideMills = fitMills(f32, 10), fitMills(f64, 23)

func fitMills(p precision, degree int) func() []float64 {
	return sync.OnceValue(func() []float64 {
		c := p.millsPole()
		return fit(func(centred float64) float64 { return millsRatio(centred, c) }, -0.5, p.bellLimit()/(p.bellLimit()+c)-0.5, degree)
	})
}

// millsRatio is what mills approximates, correctly rounded.
func millsRatio(centred, c float64) float64 {
	of := func(v float64) *big.Float { return new(big.Float).SetPrec(160).SetFloat64(v) }
	density, _ := of(0).SetString("0.39894228040143267793994605993438186847585863116493")
	t := of(0).Add(of(0.5), of(centred))
	t.Mul(t, of(c)).Quo(t, of(0).Sub(of(0.5), of(centred)))
	sum := of(0)
	if t.Cmp(of(3)) < 0 { // Taylor's series
		terms := [2]*big.Float{of(0.5), of(0).Neg(density)}
		terms[1].Mul(terms[1], t)
		for k := range 200 {
			sum.Add(sum, terms[k%2])
			terms[k%2].Mul(terms[k%2], t).Mul(terms[k%2], t).Quo(terms[k%2], of(float64(k+2)))
		}
	} else { // Laplace's continued fraction
		for k := 300.0; k > 0; k-- {
			sum.Quo(of(k), sum.Add(sum, t))
		}
		sum.Quo(density, sum.Add(sum, t))
	}
	ratio, _ := sum.Mul(sum, t.Add(t, of(c))).Float64()
	return ratio
}
