package main

import (
	"math"

	"github.com/mmcloughlin/avo/reg"
)

// logGamma emits Lgamma for positive, finite Float32 values, which it computes in Float64 with one logarithm.
func logGamma() {
	const stirlingFrom = 4.5
	p, k := f64, f64.constant
	near := fit(func(t float64) float64 { y, _ := math.Lgamma(2 + t); return y / t }, -0.5, 0.5, 9)
	mapLoop("lgammaF32", 4, []int{4}, func(dst reg.Register, src []reg.Register) {
		var y vec
		for i, narrowX := range pair(src[0], 0, 32) {
			// With n the nearest whole number, Γ(n+t) is Γ(2+t) times or over a few factors.
			x := widen(narrowX)
			n := p.round(toNearest, x)
			t := p.sub(x, n)
			factors := p.when(cmpLT, n, k(2), x, k(1))
			for _, f := range []struct{ from, to, offset float64 }{{0, 0, 1}, {3, 4, 2}, {4, 4, 3}} {
				applies := and(p.compare(cmpLE, k(f.from), n), p.compare(cmpLE, n, k(f.to)))
				factors = p.mul(factors, choose(applies, p.add(t, k(f.offset)), k(1)))
			}
			logarithm := p.ln(p.when(cmpLT, x, k(stirlingFrom), factors, x))
			x = widen(narrowX) // again, since the registers are short
			n = p.round(toNearest, x)
			t = p.sub(x, n)
			shifted := p.fma(p.when(cmpLT, n, k(2), k(-1), k(1)), logarithm, p.mul(t, p.poly(t, near)))
			r := p.div(k(1), x)
			series := p.fma(r, p.poly(p.mul(r, r), []float64{1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680}), p.sub(k(math.Log(2*math.Pi)/2), x))
			y[i] = narrow(p.when(cmpLT, x, k(stirlingFrom), shifted, p.fma(p.sub(x, k(0.5)), logarithm, series)))
		}
		store(pair(dst, 0, 32), y)
	})
}
