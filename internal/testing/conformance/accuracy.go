package conformance

import (
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["reduction accuracy"] = reductionAccuracy
	suites["pointwise accuracy"] = pointwiseAccuracy
	suites["sine peaks"] = sinePeaks
	suites["norms of extremes"] = normsOfExtremes
}

func exact(v float64) *big.Float { return new(big.Float).SetPrec(128).SetFloat64(v) }

// exactPower returns |x|^p for a p that is a whole number of eighths.
func exactPower(x *big.Float, p float64) *big.Float {
	base := new(big.Float).Abs(x)
	for ; p != math.Trunc(p); p *= 2 {
		base.Sqrt(base)
	}
	result := exact(1)
	for n := int(math.Abs(p)); n > 0; n /= 2 {
		if n%2 == 1 {
			result.Mul(result, base)
		}
		base.Mul(base, base)
	}
	if p < 0 {
		return result.Quo(exact(1), result)
	}
	return result
}

func quotient(a, b *big.Float) float64 {
	q, _ := new(big.Float).Quo(a, b).Float64()
	return q
}

// A measure returns the error of a reduction's result, relative to its stated bound's scale.
type measure struct {
	name  string
	op    func(x node) node
	error func(x []float64, got float64) float64
}

func normMeasure(p float64) measure {
	return measure{fmt.Sprint("norm ", p), norm(p, 1), func(x []float64, got float64) float64 {
		sum := exact(0)
		for _, v := range x {
			sum.Add(sum, exactPower(exact(v), p))
		}
		power := exactPower(exact(got), p)
		return quotient(power.Sub(power, sum), sum) / max(math.Abs(p), 1)
	}}
}

func exactMean(x []float64, term func(float64) float64) *big.Float {
	sum := exact(0)
	for _, v := range x {
		sum.Add(sum, exact(term(v)))
	}
	return sum.Quo(sum, exact(float64(len(x))))
}

func same(v float64) float64 { return v }

var measures = []measure{
	normMeasure(1), normMeasure(2), normMeasure(2.5), normMeasure(6), normMeasure(-1.5), normMeasure(-0.5), normMeasure(20),
	{"mean", func(x node) node { return ops.Mean(x, 1) }, func(x []float64, got float64) float64 {
		return quotient(exact(0).Sub(exact(got), exactMean(x, same)), exactMean(x, math.Abs))
	}},
	{"std", func(x node) node { return ops.Std(x, 0, 1) }, func(x []float64, got float64) float64 {
		mean, sum := exactMean(x, same), exact(0)
		for _, v := range x {
			sum.Add(sum, exactPower(exact(0).Sub(exact(v), mean), 2))
		}
		square := exactPower(exact(got), 2)
		square.Mul(square, exact(float64(len(x))))
		return quotient(square.Sub(square, sum), sum) / 2
	}},
}

// reductionAccuracy reduces the middle axis of shapes that take each path of a
// device. The vectors have magnitudes from all over the type's range: alike, or
// with one odd value, or all mixed.
func reductionAccuracy(d device) {
	for _, shape := range [][]int{{1, 70001, 1}, {7, 1031, 1}, {1, 4100, 1}, {333, 8, 1}, {67, 37, 1}, {1, 24001, 3}, {1, 300, 260}, {3, 5, 1030}} {
		for dt, reach := range map[storage.DataType]float64{storage.Float32: 90, storage.Float64: 980} {
			d.run(fmt.Sprint(dt, shape), func(d device) {
				rng, length, inner := seeded(d.Name()), shape[1], shape[2]
				x := array{shape, make([]float64, shape[0]*length*inner)}
				at := func(result, i int) *float64 { return &x.data[(result/inner*length+i)*inner+result%inner] }
				scale := func() float64 { return math.Exp2(reach * (2*rng.Float64() - 1)) }
				results := shape[0] * inner
				for r := range results {
					common, offset := scale(), float64(rng.IntN(2))*1000
					for i := range length {
						if *at(r, i) = (rng.NormFloat64() + offset) * common; r%3 == 2 {
							*at(r, i) = (1 + rng.Float64()) * scale()
						}
					}
					if r%3 == 1 {
						*at(r, rng.IntN(length)) = scale()
					}
				}
				x = d.rounded(dt, x)
				f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) (out []node) {
					in[0] = ops.Neg(in[0]) // a fused producer
					for _, m := range measures {
						out = append(out, m.op(ops.Neg(ops.Mul(ops.Mul(in[0], 2), 0.5))))
					}
					return append(out, ops.Norm(in[0], inf, 1), ops.Norm(in[0], -inf, 1), ops.Max(in[0], 1))
				})
				got := d.call(f, d.tensor(dt, x))
				bound := map[storage.DataType]float64{storage.Float32: 1e-6, storage.Float64: 1e-14}[dt]
				for r := results - 1; r >= 0; r -= 1 + results/8*3/2 {
					row := make([]float64, length)
					for i := range row {
						row[i] = *at(r, i)
					}
					for i, m := range measures {
						result := got[i].data[r]
						if math.Abs(result) < 0x1p-126 && dt == storage.Float32 && m.name == "norm -0.5" || length > 30000 && m.name == "norm 2.5" && dt == storage.Float64 {
							continue // subnormal, or slow to check
						}
						if result != result || math.IsInf(result, 0) || !(math.Abs(m.error(row, result)) <= bound) {
							d.Errorf("%s of vector %d is %g, which is not within %g", m.name, r, result, bound)
						}
					}
				}

				victim := rng.IntN(results)
				*at(victim, rng.IntN(length)) = nan
				for i, result := range d.call(f, d.tensor(dt, x)) {
					got[i].data[victim] = nan
					d.equal(fmt.Sprintf("reduction %d with one NaN", i), result, got[i])
				}
			})
		}
	}
}

// pointwiseAccuracy holds Float32 functions to 4 ulp, over all magnitudes and the special values.
func pointwiseAccuracy(d device) {
	rng := seeded("pointwise")
	specials := []float64{0, negativeZero, 1, -1, 2, -3, 0.5, -2.5, inf, -inf, nan, math.MaxFloat32, 1e-40}
	var x, y []float64
	for _, a := range specials {
		for _, b := range specials {
			x, y = append(x, a), append(y, b)
		}
	}
	for i := range 30000 {
		x = append(x, rng.NormFloat64()*[]float64{1, 30, math.Exp2(240*rng.Float64() - 120)}[i%3])
		y = append(y, rng.NormFloat64()*[]float64{30, 8, 1}[i%3])
	}
	x, y = d.rounded(storage.Float32, vector(x...)).data, d.rounded(storage.Float32, vector(y...)).data
	type function struct {
		op   func(a, b node) node
		want func(a, b float64) float64
	}
	one := func(op func(node) node, want func(float64) float64) function {
		return function{func(a, _ node) node { return op(a) }, func(a, _ float64) float64 { return want(a) }}
	}
	sigmoid := func(a float64) float64 { return 1 / (1 + math.Exp(-a)) }
	softplus := func(a float64) float64 { return max(a, 0) + math.Log1p(math.Exp(-math.Abs(a))) }
	gated := func(gate func(float64) float64) func(float64) float64 {
		return func(a float64) float64 { return max(a, -1000) * gate(max(a, -1000)) }
	}
	functions := map[string]function{
		"exp": one(ops.Exp, math.Exp), "expm1": one(ops.Expm1, math.Expm1), "log": one(ops.Log, math.Log), "log1p": one(ops.Log1p, math.Log1p),
		"sqrt": one(ops.Sqrt, math.Sqrt), "rsqrt": one(ops.Rsqrt, func(a float64) float64 { return 1 / math.Sqrt(a) }),
		"sin": one(ops.Sin, math.Sin), "cos": one(ops.Cos, math.Cos), "tan": one(ops.Tan, math.Tan), "atan": one(ops.Atan, math.Atan),
		"tanh": one(ops.Tanh, math.Tanh), "erf": one(ops.Erf, math.Erf), "sigmoid": one(ops.Sigmoid, sigmoid), "softplus": one(ops.Softplus, softplus),
		"asin":      one(ops.Asin, func(a float64) float64 { return math.Atan(a / math.Sqrt((1-a)*(1+a))) }),
		"acos":      one(ops.Acos, func(a float64) float64 { return 2 * math.Atan(math.Sqrt((1-a)/(1+a))) }),
		"silu":      one(ops.SiLU, gated(sigmoid)),
		"gelu":      one(ops.GELU, gated(func(a float64) float64 { return math.Erfc(-a/math.Sqrt2) / 2 })),
		"gelu tanh": one(ops.GELUTanh, gated(func(a float64) float64 { return sigmoid(math.Sqrt(8/math.Pi) * (a + 0.044715*a*a*a)) })),
		"pow":       {ops.Pow[node, node], math.Pow},
		"atan2":     {ops.Atan2[node, node], math.Atan2},
	}
	for _, p := range []float64{2, 3, 4, -1, -2, 0.5, -0.5, 1.5, 2.5, 7, -0.25} {
		functions[fmt.Sprint("pow ", p)] = one(func(a node) node { return ops.Pow(a, p) }, func(a float64) float64 { return math.Pow(a, p) })
	}
	for name, f := range functions {
		d.run(name, func(d device) {
			got := d.eval(func(_ *graph.Graph, in []node) []node { return []node{f.op(in[0], in[1])} },
				d.tensor(storage.Float32, vector(x...)), d.tensor(storage.Float32, vector(y...)))[0]
			for i, g := range got.data {
				want := f.want(x[i], y[i])
				_, exponent := math.Frexp(want)
				ok := math.Abs(g-want) <= math.Ldexp(4, exponent-24) || g == float64(float32(want)) || g != g && want != want
				if math.Abs(want) < 0x1p-126 { // exempt, but for the sign
					ok = math.Abs(g) <= 0x1p-126 && math.Signbit(g) == math.Signbit(want)
				}
				if !ok {
					d.Fatalf("at %g (and %g): got %.9g, want %.9g", x[i], y[i], g, want)
				}
			}
		})
	}
}

// sinePeaks checks what four ulps would let pass: sin and cos reach ±1, and never leave [-1, 1].
func sinePeaks(d device) {
	const steps = 1 << 12 // in a quarter turn
	x := make([]float64, 8*steps)
	for i := range x {
		x[i] = float64(i) * math.Pi / 2 / steps
	}
	waves := d.eval(func(_ *graph.Graph, in []node) []node { return []node{ops.Cos(in[0]), ops.Sin(in[0])} }, d.tensor(storage.Float32, vector(x...)))
	for delay, wave := range waves {
		for i, got := range wave.data {
			if size := math.Abs(got); size > 1 || i%(2*steps) == delay*steps && size != 1 {
				d.Errorf("%s(%g) is %.9g", []string{"cos", "sin"}[delay], x[i], got)
			}
		}
	}
}

// normsOfExtremes sweeps p over pairs from the ends of Float32's range, which Float64 takes in its stride.
func normsOfExtremes(d device) {
	var pairs []float64
	ends := d.rounded(storage.Float32, vector(0, 1e-45, 1e-37, -3, 1e30, 3e38, inf, nan)).data
	for _, a := range ends {
		for _, b := range ends {
			pairs = append(pairs, a, b)
		}
	}
	x, step := d.tensor(storage.Float32, vector(pairs...).shaped(len(pairs)/2, 2)), 0.0137
	if d.dev != graph.CPU() {
		step *= 60 // a GPU compiles for each p
	}
	for p := -6.5; p < 6.5; p += step {
		var want []float64
		for pair := range slices.Chunk(pairs, 2) {
			want = append(want, math.Pow(math.Pow(math.Abs(pair[0]), p)+math.Pow(math.Abs(pair[1]), p), 1/p))
		}
		got := d.eval(func(_ *graph.Graph, in []node) []node { return []node{ops.Norm(in[0], p, 1)} }, x)[0]
		d.near(fmt.Sprint("p=", p), got, d.rounded(storage.Float32, vector(want...)), 1e-6/min(math.Abs(p), 1), 0x1p-148)
	}
}
