package conformance

import (
	"math"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["hard"] = hardCases
	suites["long"] = longSums
}

var inf, nan, negativeZero = math.Inf(1), math.NaN(), math.Copysign(0, -1)

func norm(p float64, axes ...int) func(node) node {
	return func(x node) node { return ops.Norm(x, p, axes...) }
}

// hardCases are inputs that other frameworks get wrong. grad is that of the result's sum.
func hardCases(d device) {
	type v = []float64
	const f32, f64, f16, bf16 = storage.Float32, storage.Float64, storage.Float16, storage.BFloat16
	mean := func(x node) node { return ops.Mean(x) }
	sum := func(x node) node { return ops.Sum(x) }
	std := func(x node) node { return ops.Std(x, 1) }
	variance := func(x node) node { return ops.Var(x, 1) }
	layerNorm := func(x node) node { return ops.Standardize(x, 1e-5) }
	class0 := func(x node) node { return nn.CrossEntropy(x, ops.Zeros(x.Graph(), storage.Int32)) }
	pow := func(p float64) func(node) node { return func(x node) node { return ops.Pow(x, p) } }
	head := func(op func(node) node) func(node) node {
		return func(x node) node { return ops.Slice(op(x), 0, 0, 1) }
	}
	cast := func(dt storage.DataType) func(node) node { return func(x node) node { return ops.Cast(x, dt) } }
	for _, c := range []struct {
		name          string
		dt            storage.DataType
		op            func(node) node
		x, want, grad v
	}{
		{"asin at its ends", f32, ops.Asin, v{1e-30, 1 - 0x1p-24, -1, 1.5, inf}, v{1e-30, math.Asin(1 - 0x1p-24), -math.Pi / 2, nan, nan}, nil},
		{"acos at its ends", f32, ops.Acos, v{1 - 0x1p-24, 1, -1, -1.5, inf}, v{3.4526698e-4, 0, math.Pi, nan, nan}, nil},
		{"sinh near zero and overflow", f32, ops.Sinh, v{1e-30, -89, 90, -inf, nan}, v{1e-30, math.Sinh(-89), inf, -inf, nan}, nil},
		{"cosh near overflow", f32, ops.Cosh, v{0, -89, 90, -inf, nan}, v{1, math.Cosh(89), inf, inf, nan}, nil},
		{"asinh of extremes", f32, ops.Asinh, v{1e-30, -3e38, 1e20, inf}, v{1e-30, math.Asinh(-3e38), math.Asinh(1e20), inf}, v{1, 1 / 3e38, 1e-20, 0}},
		{"acosh of extremes", f32, ops.Acosh, v{1, 1 + 0x1p-23, 3e38, inf, 0.5, -1e30}, v{0, math.Acosh(1 + 0x1p-23), math.Acosh(3e38), inf, nan, nan}, nil},
		{"atanh at its ends", f32, ops.Atanh, v{1e-30, 0x1p-24 - 1, 1, -1, 2}, v{1e-30, math.Atanh(0x1p-24 - 1), inf, -inf, nan}, nil},
		{"relu6 at its kinks", f32, ops.ReLU6, v{0, 6, inf}, v{0, 6, 6}, v{0, 0, 0}},
		{"hardswish of extremes", f32, ops.Hardswish, v{-inf, -3, 3, inf}, v{0, 0, 3, inf}, v{0, 0, 1, 1}},
		{"mish of extremes", f32, ops.Mish, v{-inf, 0, 100, inf}, v{0, 0, 100, inf}, v{0, 0.6, 1, 1}},
		{"elu of extremes", f32, func(x node) node { return ops.ELU(x, 2) }, v{-inf, -1e-30, 1000}, v{-2, -2e-30, 1000}, v{0, 2, 1}},
		{"wide reflection", f32, func(x node) node { return ops.ReflectPad(x, 0, 5, 1) }, v{1, 2, 3}, v{2, 1, 2, 3, 2, 1, 2, 3, 2}, v{2, 5, 2}},
		{"L2 overflow", f32, norm(2), v{3e20, 4e20}, v{5e20}, v{0.6, 0.8}},
		{"L2 overflow", f64, norm(2), v{3e200, 4e200}, v{5e200}, v{0.6, 0.8}},
		{"L2 overflow", f16, norm(2), v{600, 800}, v{1000}, v{0.6, 0.8}},
		{"L2 overflow", bf16, norm(2), v{0x3p100, 0x4p100}, v{0x5p100}, v{0.6, 0.8}},
		{"L2 underflow", f32, norm(2), v{3e-25, 4e-25}, v{5e-25}, v{0.6, 0.8}},
		{"L2 underflow", f64, norm(2), v{3e-200, 4e-200}, v{5e-200}, v{0.6, 0.8}},
		{"L2 of infinity", f32, norm(2), v{1, -inf}, v{inf}, nil},
		{"L2 of infinity", f64, norm(2), v{1, -inf}, v{inf}, nil},
		{"L2 at zero", f32, norm(2), v{0, 0}, v{0}, v{0, 0}},
		{"p=100", f32, norm(100), v{3, 4}, v{4}, v{4.27627e-13, 1}},
		{"p=100 of zeros", f32, norm(100), v{0, 0}, v{0}, v{0, 0}},
		{"p=1e6 of a tie", f32, norm(1e6), v{2, -2}, v{2.0000014}, v{0.5000003, -0.5000003}},
		{"p=-100 of a zero", f32, norm(-100), v{3, 0}, v{0}, v{0, 0}},
		{"p=-2 of a zero", f32, norm(-2), v{3, 0}, v{0}, v{0, 0}},
		{"p=-5.7 of a zero", f32, norm(-5.7), v{3, 0}, v{0}, v{0, 0}},
		{"p=5.36 of a zero", f32, norm(5.36), v{3, 0}, v{3}, v{1, 0}},
		{"p=-2 of infinity", f32, norm(-2), v{3, inf}, v{3}, v{1, 0}},
		{"p=-2 of infinity", f64, norm(-2), v{3, inf}, v{3}, v{1, 0}},
		{"p=3 of infinity", f32, norm(3), v{3, inf}, v{inf}, nil},
		{"p=3 of infinity", f64, norm(3), v{3, inf}, v{inf}, nil},
		{"p=3 at zero", f32, norm(3), v{0, 0}, v{0}, v{0, 0}},
		{"p=0", f32, norm(0), v{0, 2, -3, nan, negativeZero}, v{3}, v{0, 0, 0, 0, 0}},
		{"p=inf", f32, norm(inf), v{1, -5, 3}, v{5}, v{0, -1, 0}},
		{"p=-inf", f32, norm(-inf), v{1, -5, 3}, v{1}, v{1, 0, 0}},
		{"p=inf of a tie", f32, norm(inf), v{2, -2, 1}, v{2}, v{0.5, -0.5, 0}},
		{"p=0.5", f32, norm(0.5), v{0, 1, 4}, v{9}, v{0, 3, 1.5}},
		{"p=0.5", f64, norm(0.5), v{0, 1, 4}, v{9}, v{0, 3, 1.5}},
		{"subnormal p", f64, norm(1e-320), v{3, 4}, v{inf}, nil},
		{"mean overflow", f32, mean, v{3e38, 3e38, 3e38}, v{3e38}, nil},
		{"mean overflow", f64, mean, v{1e308, 1e308, 1e308}, v{1e308}, nil},
		{"sum overflow", f32, sum, v{3e38, 3e38, -3e38}, v{3e38}, nil},
		{"sum overflow", f64, sum, v{1e308, 1e308, -1e308}, v{1e308}, nil},
		{"sum of infinities", f64, sum, v{inf, 1, -inf}, v{nan}, nil},
		{"product overflow", f32, func(x node) node { return ops.Prod(x) }, v{1e30, 1e30, 1e-30}, v{1e30}, v{1, 1, inf}},
		{"variance overflow", f32, variance, v{3e38, 3e38, 3e38}, v{0}, v{0, 0, 0}},
		{"variance overflow", f64, variance, v{1e308, 1e308, 1e308}, v{0}, v{0, 0, 0}},
		{"deviation overflow", f32, std, v{3e38, -3e38, -3e38, -3e38}, v{3e38}, v{0.5, -1. / 6, -1. / 6, -1. / 6}},
		{"std cancellation", f32, std, v{1e7, 1e7 + 1, 1e7 + 1}, v{0.57735027}, v{-0.57735027, 0.28867513, 0.28867513}},
		{"std cancellation", f64, std, v{4e15, 4e15 + 1, 4e15 + 1}, v{math.Sqrt(1. / 3)}, nil},
		{"std of equals", f32, std, v{2, 2, 2}, v{0}, v{0, 0, 0}},
		{"std of one", f32, std, v{2}, v{nan}, nil},
		{"layer norm overflow", f32, layerNorm, v{0x1p100, 0x2p100, 0x3p100}, v{-1.224745, 0, 1.224745}, nil},
		{"layer norm overflow", f64, layerNorm, v{0x1p900, 0x2p900, 0x3p900}, v{-math.Sqrt(1.5), 0, math.Sqrt(1.5)}, nil},
		{"layer norm with a tiny eps", f32, func(x node) node { return ops.Standardize(x, 9e-50) }, v{-4e-25, 4e-25}, v{-0.8, 0.8}, nil},
		{"layer norm with a huge eps", f32, func(x node) node { return ops.Standardize(x, 9e40) }, v{-4e20, 4e20}, v{-0.8, 0.8}, nil},
		{"normalize overflow", f32, func(x node) node { return ops.Normalize(x, 2) }, v{2.4e38, 3.2e38}, v{0.6, 0.8}, nil},
		{"sigmoid tails", f32, ops.Sigmoid, v{20, -20, inf, -inf}, v{1, 2.0611536e-9, 1, 0}, v{2.0611536e-9, 2.0611536e-9, 0, 0}},
		{"tanh tail", f32, ops.Tanh, v{10}, v{1}, v{8.2446145e-9}},
		{"GELU limits", f32, ops.GELU, v{-inf, inf, -8}, v{0, inf, -4.9767685e-15}, v{0, 1, -3.9796073e-14}},
		{"cross-entropy near certainty", f32, class0, v{20, 0}, v{2.0611536e-9}, v{-2.0611536e-9, 2.0611536e-9}},
		{"cross-entropy of large logits", f32, class0, v{1e8, 1e8}, v{0.69314718}, v{-0.5, 0.5}},
		{"cross-entropy of a masked class", f32, class0, v{0, -inf}, v{0}, v{0, 0}},
		{"log-softmax near certainty", f32, func(x node) node { return ops.Slice(ops.LogSoftmax(x, 0), 0, 0, 1) },
			v{20, 0}, v{-2.0611536e-9}, v{2.0611536e-9, -2.0611536e-9}},
		{"softmax near certainty", f32, head(func(x node) node { return ops.Softmax(x, 0) }), v{20, 0, -inf}, v{1}, v{2.0611536e-9, -2.0611536e-9, 0}},
		{"softmax near certainty", f64, head(func(x node) node { return ops.Softmax(x, 0) }), v{50, 0}, v{1}, v{math.Exp(-50), -math.Exp(-50)}},
		{"logsumexp's slope near certainty", f32, head(func(x node) node { return graph.Grad(ops.LogSumExp(x), x)[0] }),
			v{20, 0}, v{1}, v{2.0611536e-9, -2.0611536e-9}},
		{"logsumexp of large values", f32, func(x node) node { return ops.LogSumExp(x) }, v{1e8, 1e8}, v{1e8}, v{0.5, 0.5}},
		{"logsumexp of masked values", f32, func(x node) node { return ops.LogSumExp(x) }, v{-inf, -inf}, v{-inf}, v{0, 0}},
		{"logsumexp of infinity", f32, func(x node) node { return ops.LogSumExp(x) }, v{inf, 0}, v{inf}, v{1, 0}},
		{"logsumexp of infinities", f64, func(x node) node { return ops.LogSumExp(x) }, v{inf, 1000, -inf, inf}, v{inf}, v{0.5, 0, 0, 0.5}},
		{"logsumexp of infinity in a column", f16, func(x node) node { return ops.LogSumExp(ops.Reshape(x, 2, 2), 0) },
			v{inf, 0, 100, -inf}, v{inf, 0}, v{1, 1, 0, 0}},
		{"logsumexp of NaN", f32, func(x node) node { return ops.LogSumExp(x) }, v{inf, nan, 0}, v{nan}, v{nan, nan, nan}},
		{"dilated pool with padding", f32, func(x node) node { return ops.MaxPool1D(x, 3, ops.Dilation(2), ops.Padding(2), ops.Stride(1)) },
			v{1, 5, 2, 4, 3}, v{2, 5, 3, 5, 3}, v{0, 2, 1, 0, 2}},
		{"x^0", f32, pow(0), v{0, nan}, v{1, 1}, v{0, 0}},
		{"0^b", f32, func(b node) node { return ops.Pow(ops.Mul(ops.Arange(b.Graph(), f32, 2), 2), b) }, v{1, 1}, v{0, 2}, v{0, 1.3862944}},
		{"root of -inf", f32, pow(0.5), v{-inf, -1}, v{inf, nan}, nil},
		{"root of -0", f32, func(x node) node { return ops.Div(1, ops.Pow(x, 0.5)) }, v{negativeZero}, v{inf}, nil},
		{"renorm to zero", f32, func(x node) node { return ops.Renorm(ops.Reshape(x, 2, 2), 2, 0, 0) }, v{1, 0, 0, 0}, v{0, 0, 0, 0}, v{0, 0, 0, 0}},
		{"renorm underflow", f32, func(x node) node { return ops.Renorm(ops.Reshape(x, 1, 2), 2, 0, 1e37) }, v{1e38, 1e-10}, v{1e37, 1e-11}, nil},
		{"renorm without a limit", f32, func(x node) node { return ops.Renorm(x, 2, 0, inf) }, v{0, 3}, v{0, 3}, v{1, 1}},
		{"atan2 at infinity", f32, func(x node) node { return ops.Atan2(x, 1) }, v{inf, -inf}, v{math.Pi / 2, -math.Pi / 2}, v{0, 0}},
		{"rounding once", f64, cast(bf16), v{1 + 0x1p-8 + 0x1p-30}, v{1.0078125}, nil},
		{"rounding to infinity", f32, cast(f16), v{65519, 65520}, v{65504, inf}, nil},
		{"saturation", f32, cast(storage.Int32), v{nan, inf, 3e9, -3e9}, v{0, 2147483647, 2147483647, -2147483648}, nil},
	} {
		d.run(c.name+" "+c.dt.String(), func(d device) {
			got := d.eval(func(_ *graph.Graph, in []node) []node {
				y := ops.Reshape(c.op(in[0]), -1)
				if c.grad == nil {
					return []node{y}
				}
				return append([]node{y}, graph.Grad(ops.Sum(y), in[0])...)
			}, d.tensor(c.dt, vector(c.x...)))
			limit := map[storage.DataType]float64{f32: 1e-6, f64: 1e-14, f16: 0x1p-11, bf16: 0x1p-8}[c.dt]
			d.near("value", got[0], vector(c.want...), limit, 0)
			if c.grad != nil {
				d.near("gradient", got[1], vector(c.grad...), 2*limit, 0)
			}
		})
	}
	d.run("overlap", func(d device) {
		t, err := d.tensor(f32, vector(0, 1, 2, 3, 4, 5, 6, 7, 8).shaped(3, 3)).To(d.dev)
		d.check(err)
		rows, err := t.Slice(0, 0, 2)
		d.check(err)
		block, err := rows.Slice(1, 0, 2)
		d.check(err)
		flipped, err := block.Transpose()
		d.check(err)
		d.check(storage.Copy(block, flipped))
		d.equal("matrix", d.array(t), vector(0, 3, 2, 1, 4, 5, 6, 7, 8).shaped(3, 3))
	})
}

func longSums(d device) {
	for _, c := range []struct {
		name        string
		dt          storage.DataType
		op          func(node) node
		shape       []int
		value, want float64
	}{
		{"L1", storage.Float32, norm(1), []int{1e7}, 0.1, 1e7 * float64(float32(0.1))},
		{"L1", storage.Float64, norm(1), []int{1e7}, 0.1, 1e6},
		{"L2 of columns", storage.Float32, norm(2, 0), []int{2e7, 2}, 1, math.Sqrt(2e7)},
		{"p=0", storage.Float32, norm(0), []int{2e7}, 1, 2e7},
		{"p=2.5", storage.Float32, norm(2.5), []int{1e7}, 3, 3 * math.Pow(1e7, 0.4)},
		{"mean", storage.Float16, func(x node) node { return ops.Mean(x) }, []int{70000}, 1, 1},
	} {
		d.run(c.name+" "+c.dt.String(), func(d device) {
			if testing.Short() && c.shape[0] > 1e6 {
				d.Skip("long")
			}
			x, err := storage.New(c.dt, c.shape...)
			d.check(err)
			d.check(storage.Copy(x, d.tensor(c.dt, vector(c.value))))
			got := d.eval(func(_ *graph.Graph, in []node) []node { return []node{c.op(in[0])} }, x)[0]
			d.near("value", got, array{got.shape, slices.Repeat([]float64{c.want}, len(got.data))}, 4*epsilon[c.dt], 0)
		})
	}
}
