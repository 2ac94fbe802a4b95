package export_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn/onnx"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// each applies functions to the first input.
func each(fs ...func(node) node) build {
	return func(_ *graph.Graph, in nodes) (out nodes) {
		for _, f := range fs {
			out = append(out, f(in[0]))
		}
		return out
	}
}

func one(f func(x node) nodes) build {
	return func(_ *graph.Graph, in nodes) nodes { return f(in[0]) }
}

func two(f func(x, y node) nodes) build {
	return func(_ *graph.Graph, in nodes) nodes { return f(in[0], in[1]) }
}

func three(f func(x, y, z node) nodes) build {
	return func(_ *graph.Graph, in nodes) nodes { return f(in[0], in[1], in[2]) }
}

func pair(a, b node) nodes { return nodes{a, b} }

func dim(x node, axis int) int { return x.Shape()[axis] }

func reductions(x node, fs ...func(node, ...int) node) (out nodes) {
	for _, f := range fs {
		out = append(out, f(x), f(x, 1), f(x, -1, 0))
	}
	return out
}

// anyType has the ops that take every type.
func anyType(x, mask, index node) nodes {
	sorted, order := ops.Sort(x, 1)
	return append(reductions(x, ops.Max, ops.Min, ops.Sum, ops.ArgMax, ops.Any, ops.All), sorted, order,
		ops.Where(mask, x, 1), ops.Equal(x, 1), ops.Less(x, 1), ops.Maximum(x, 1), ops.Pad(x, 1, 1, 2, 1), ops.ReplicatePad(x, 2, 1, 1),
		ops.Tril(x, 0), ops.Flip(x, 1), ops.Concat(1, x, x), ops.Broadcast(x, 2, dim(x, 0), dim(x, 1), 3), ops.Transpose(x), ops.Flatten(x, 0),
		ops.Split(x, 2, 1, 2)[1], ops.Gather(x, 2, index), ops.IndexSelect(x, 2, index), ops.CumSum(x, 1), ops.Ones(x.Graph(), x.DataType(), dim(x, 1)),
		ops.CopyRegion(x, ops.Slice(x, 2, 0, 1), 0, 0, 2), ops.CopyAt(x, 2, ops.Max(index), ops.Slice(x, 2, 0, 1)))
}

func inType(dt storage.DataType) build {
	return three(func(x, mask, index node) nodes {
		x = ops.Cast(ops.Round(ops.Clamp(ops.Abs(x), 0, 1.2)), dt)
		out := anyType(x, mask, index)
		if dt != storage.Bool {
			out = append(out, ops.Add(x, x), ops.Sub(x, ops.Flip(x, 2)), ops.Mul(x, x), ops.Neg(x), ops.Abs(x), ops.Sign(x), ops.ReLU(x), ops.ReLU6(x),
				ops.Pow(x, x), ops.Prod(x, 2), ops.MatMul(x, ops.Reshape(x, dim(x, 0), 3, -1)), ops.ScatterAdd(x, 2, index, x))
		}
		if dt.IsFloat() {
			out = append(out, ops.Softmax(x, 1), ops.Standardize(x, 0.1, 2), ops.RMSNorm(x, 0.1, 2), ops.Mean(x, 1), ops.Tanh(x), ops.Cos(x), ops.Norm(x, 2, 1))
		}
		for i, y := range out {
			if y.DataType() == storage.BFloat16 { // NumPy has none
				out[i] = ops.Cast(y, storage.Float32)
			}
		}
		return out
	})
}

func weightsOf(x node, shape ...int) node {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return ops.Reshape(ops.Sin(ops.Arange(x.Graph(), storage.Float32, n)), shape...)
}

var opCases = []struct {
	name, inputs string
	build        build
}{
	{"pointwise", "f b t", each(ops.Abs, ops.Acos, ops.Acosh, ops.Asin, ops.Asinh, ops.Atan, ops.Atanh, ops.Ceil, ops.Copy, ops.Cos, ops.Cosh, ops.Erf, ops.Exp,
		ops.Expm1, ops.Floor, ops.IsFinite, ops.IsNaN, ops.Log, ops.Log1p, ops.Neg, ops.Reciprocal, ops.Round, ops.Rsqrt, ops.Sign, ops.Sin, ops.Sinh,
		ops.Sqrt, ops.StopGradient, ops.Tan, ops.Tanh)},
	{"activations", "f b t", each(ops.GELU, ops.GELUTanh, ops.Hardsigmoid, ops.Hardswish, ops.LogSigmoid, ops.Mish, ops.ReLU, ops.ReLU6, ops.SiLU, ops.Sigmoid, ops.Softplus)},
	{"activations with settings", "f b 3 t, f 3", two(func(x, s node) nodes {
		return nodes{ops.ELU(x, 0.7), ops.LeakyReLU(x, 0.2), ops.PReLU(x, s), ops.PReLU(x, ops.Sum(s)), ops.Softmax(x, 1), ops.LogSoftmax(x, -1), ops.Clamp(x, -0.5, 1)}
	})},
	{"near zero", "f b t", one(func(x node) nodes {
		return nodes{ops.Mul(ops.Expm1(ops.Mul(x, 1e-12)), 1e12), ops.Mul(ops.Log1p(ops.Mul(x, 1e-12)), 1e12), ops.Log1p(ops.Div(1, ops.Floor(x)))}
	})},
	{"arithmetic", "f b t, f t", two(func(x, y node) nodes {
		return nodes{ops.Add(x, y), ops.Sub(2, y), ops.Mul(x, y), ops.Div(x, y), ops.Pow(ops.Abs(x), y), ops.Maximum(x, y), ops.Minimum(x, 0), ops.Atan2(x, y), ops.Atan2(ops.Round(x), ops.Round(y))}
	})},
	{"integers", "i b t, i t", two(func(x, y node) nodes {
		x, y = ops.Sub(ops.Mul(x, 7), 8), ops.Sub(ops.Mul(y, 4), 3)
		return nodes{ops.FloorDiv(x, y), ops.Mod(x, y), ops.BitwiseAnd(x, y), ops.BitwiseOr(x, y), ops.BitwiseXor(x, y), ops.BitwiseNot(x), ops.Cast(ops.Mul(x, 50), storage.Int8)}
	})},
	{"casts that saturate", "f b t", one(func(x node) (out nodes) {
		for _, dt := range []storage.DataType{storage.Uint8, storage.Int8, storage.Int16, storage.Int32, storage.Int64} {
			huge := ops.Div(ops.Round(x), ops.Round(ops.Flip(x))) // with NaN and both infinities
			out = append(out, ops.Cast(ops.Mul(x, math.Exp2(float64(8*dt.Size()))), dt), ops.Cast(huge, dt), ops.Cast(ops.Cast(huge, storage.Float16), dt))
		}
		return out
	})},
	{"NaN and infinities", "f b t 3", one(func(x node) nodes {
		x = ops.Div(ops.Round(x), ops.Round(ops.Flip(x)))
		clean := ops.MaskedFill(x, ops.IsNaN(x), math.Inf(-1))
		return nodes{ops.Maximum(x, 0), ops.Minimum(1, x), ops.Clamp(x, -1, 1), ops.ReLU(x), ops.ReLU6(x), ops.Sign(x), ops.Sigmoid(x), ops.Tanh(x), ops.Softplus(x), ops.Cast(x, storage.Bool),
			ops.Max(clean, 2), ops.Min(clean, 1), ops.ArgMax(clean, 2), ops.LogSumExp(clean, 2), ops.Softmax(ops.Minimum(clean, 9), 2), ops.LogSoftmax(ops.Minimum(clean, 9), 2), ops.Exp(clean), ops.Expm1(clean)}
	})},
	{"large integers", "i b t 3", one(func(x node) nodes {
		x = ops.Add(ops.Mul(ops.Sub(x, 1), 1<<60+1<<31), ops.Flip(x))
		exact := func(y node) node { return ops.Mod(y, 1000003) }
		return nodes{exact(x), exact(ops.Max(x, 2)), exact(ops.Min(x, 1)), exact(ops.Sum(x, 2)), exact(ops.Maximum(x, ops.Flip(x, 1))), exact(ops.Minimum(x, 5)), ops.ArgMax(x, 2),
			exact(ops.FloorDiv(x, 7)), exact(ops.CumSum(x, 2)), exact(ops.Abs(x)), ops.Sign(x), ops.Less(x, ops.Flip(x, 1))}
	})},
	{"comparisons", "i b t, i t", two(func(x, y node) nodes {
		return nodes{ops.Equal(x, y), ops.NotEqual(x, y), ops.Less(x, y), ops.LessEqual(x, y), ops.Greater(x, y), ops.GreaterEqual(x, 1)}
	})},
	{"masks", "m b t, m t, f b t", three(func(m, n, x node) nodes {
		return nodes{ops.And(m, n), ops.Or(m, n), ops.Xor(m, n), ops.Not(ops.Cast(m, storage.Uint8)), ops.Where(m, 1, 2), ops.Where(n, x, x), ops.MaskedFill(x, n, math.Inf(-1))}
	})},
	{"reductions", "f b t 3", one(func(x node) nodes {
		return append(reductions(x, ops.Sum, ops.Mean, ops.Max, ops.Min, ops.ArgMax, ops.ArgMin, ops.LogSumExp), ops.Prod(x, 2), ops.CumSum(x, 1), ops.Sum(ops.Sum(x)), ops.ArgMax(ops.Sum(x)))
	})},
	{"norms", "f b t 3", one(func(x node) (out nodes) {
		for _, p := range []float64{0, 1, 2, 3, 0.5, -1, math.Inf(1), math.Inf(-1)} {
			out = append(out, ops.Norm(x, p, 1, 2))
		}
		return append(out, ops.Normalize(x, 2, -1), ops.Dist(x, ops.Exp(x), 2), ops.CosineSimilarity(x, ops.Exp(x), 1), ops.Renorm(x, 2, 1, 0.5))
	})},
	{"moments", "f b 3 t, f 3", two(func(x, w node) nodes {
		return nodes{ops.Std(x, 1, 1, 2), ops.Var(x, 0, 0), ops.Var(x, 1, 2), ops.Standardize(x, 0.01, 1), ops.Standardize(x, 0.01, 2, 1), ops.RMSNorm(x, 0.01, -1), ops.BatchNorm(x, w, w, 0.01)}
	})},
	{"views", "f b t 6", one(func(x node) nodes {
		b, t := dim(x, 0), dim(x, 1)
		return nodes{ops.Reshape(x, t, 3, b, 2), ops.Reshape(x, -1, 6), ops.Reshape(x, b, t, 2, 3), ops.Flatten(x, 1), ops.Squeeze(ops.Unsqueeze(x, 0, -1), 0),
			ops.Transpose(x, 1, 2, 0), ops.SwapAxes(x, 0, 1), ops.Broadcast(x, t, b, t, 6), ops.Flip(x), ops.Stack(1, x, x), ops.Concat(0, x, x)}
	})},
	{"slices", "f b t", one(func(x node) nodes {
		t := dim(x, 1)
		return append(ops.Split(x, 1, t/2, -1), ops.Slice(x, 1, t-1, t), ops.Slice(x, 1, -3, 100), ops.Slice(x, 1, 0, min(t, 7)), ops.Flatten(ops.Slice(x, 1, 1, t), 0),
			ops.SliceStep(x, 1, 1, t, 3), ops.SliceStep(x, 1, math.MaxInt, math.MinInt, -2), ops.SliceStep(x, 1, -8, math.MinInt, -1))
	})},
	{"pads", "f b t 4", one(func(x node) nodes {
		return nodes{ops.Pad(x, 1, 1, (8-dim(x, 1)%8)%8, 0.5), ops.Pad(x, 1, 0, -dim(x, 1)&255, 0),
			ops.ReflectPad(x, 1, 2, 7), ops.ReflectPad(x, 2, 2, 3), ops.ReplicatePad(x, 1, 2, 0), ops.CircularPad(x, 1, 7, 1), ops.CircularPad(x, 2, 3, 1)}
	})},
	{"constants", "i b t", one(func(x node) nodes {
		g, b, t := x.Graph(), dim(x, 0), dim(x, 1)
		return nodes{ops.Zeros(g, storage.Int32, b, t+1), ops.Full(g, storage.Int64, b*t), ops.Arange(g, storage.Float32, 2*t-1), ops.Const(g, tensortest.Of(storage.Int16, []int{2}, 3, 4)),
			ops.Full(g, storage.Float32, 1/math.Sqrt(float64(t)), b), ops.Full(g, storage.Float32, 0.3/float64(t)), ops.Full(g, storage.Float32, t+b), ops.Full(g, storage.Int64, math.MaxInt64),
			ops.OneHot(x, 3, storage.Float32), ops.Tril(x, 2), ops.Triu(x, -1)}
	})},
	{"indices", "f b t 3, i b t 2, i s", three(func(x, index, rows node) nodes {
		return nodes{ops.IndexSelect(x, 2, index), ops.Gather(x, 2, index), ops.Gather(x, 2, ops.Slice(index, 1, 0, 1)), ops.ScatterAdd(x, 2, index, x), ops.IndexAdd(x, 2, rows, ops.IndexSelect(x, 2, rows))}
	})},
	{"regions", "f b 5 t, i", two(func(x, start node) nodes {
		part := ops.SliceAt(x, 1, start, 2)
		return nodes{part, ops.CopyAt(x, 1, ops.Add(start, 1), part), ops.CopyRegion(x, ops.Slice(part, 2, 0, 1), 0, 2, dim(x, 2)-1)}
	})},
	{"sorts", "i b t 4", one(func(x node) nodes {
		return append(append(pair(ops.Sort(x, 1)), pair(ops.Sort(x, 1, ops.Descending()))...), pair(ops.TopK(x, 2, -1))...)
	})},
	{"products", "f b t 4, f 4 3, f 4", three(func(x, w, v node) nodes {
		return nodes{ops.MatMul(x, w), ops.MatMul(x, v), ops.MatMul(v, w), ops.MatMul(v, v), ops.MatMul(v, ops.SwapAxes(x, 1, 2)), ops.MatMul(x, ops.SwapAxes(x, 1, 2)),
			ops.Einsum("bid,bjd->bij", x, x), ops.Einsum("...D,Da,D", x, w, v), ops.Einsum("ii", ops.Slice(w, 0, 0, 3))}
	})},
	{"attention", "f b 4 t 6, f b 2 s 6, m b 1 t s", three(func(q, k, m node) nodes {
		grouped, bias := ops.GroupedHeads(), ops.Where(m, ops.Sum(q), math.Inf(-1))
		return nodes{ops.Attention(q, q, q, ops.Scale(0.1)), ops.Attention(q, k, k, grouped, ops.Causal()), ops.Attention(q, k, k, grouped, ops.Mask(m), ops.SlidingWindow(3)),
			ops.Attention(q, k, k, grouped, ops.Mask(ops.Mul(bias, 0.01))), ops.Attention(q, k, k, grouped, ops.Mask(m), ops.OnWeights(ops.Sqrt))}
	})},
	{"attention with spans", "f b 2 t 6, n b", two(func(x, n node) nodes {
		return nodes{ops.Attention(x, x, x, ops.KeyLengths(n)), ops.Attention(x, x, x, ops.Causal(), ops.QueryStarts(n)),
			ops.Attention(x, x, x, ops.KeyRows(ops.Mod(n, dim(x, 0))), ops.DropWeights(0.5, graph.NewRNG(1)))}
	})},
	{"rotary", "f b 2 t 6, i b t", two(func(x, at node) nodes {
		return nodes{ops.Rotary(x, at, ops.RotaryFrequencies(x.Graph(), 4, 100)), ops.RotaryInterleaved(x, ops.Sum(at, 0), ops.RotaryFrequencies(x.Graph(), 6, 100))}
	})},
	{"convolutions", "f b 4 h w", one(func(x node) nodes {
		w, line := weightsOf(x, 4, 2, 3, 2), ops.Max(x, 2)
		return nodes{ops.Conv2D(x, w, ops.Groups(2), ops.Stride(2, 1), ops.Padding(1, 2), ops.Dilation(1, 2)), ops.Conv2D(ops.Max(x, 0), w, ops.Groups(2)),
			ops.ConvTranspose2D(x, w, ops.Stride(2), ops.OutputPadding(1, 0), ops.Padding(1), ops.Groups(2)),
			ops.Conv1D(line, weightsOf(x, 2, 4, 3), ops.Stride(3)), ops.ConvTranspose1D(line, weightsOf(x, 4, 2, 3), ops.Dilation(2))}
	})},
	{"pools", "f b 2 h w", one(func(x node) nodes {
		return nodes{ops.MaxPool2D(x, 3, ops.Stride(2), ops.Padding(1), ops.KernelWidth(2)), ops.MaxPool2D(ops.Max(x, 0, 1), 2, ops.Dilation(2)), ops.MaxPool1D(x, 3),
			ops.AvgPool2D(x, 3, ops.Padding(1)), ops.AvgPool2D(x, 3, ops.Padding(1), ops.ExcludePadding()), ops.AvgPool1D(x, 2, ops.Stride(1))}
	})},
	{"pools that round up", "f b 2 h 5", one(func(x node) nodes {
		return nodes{ops.MaxPool2D(x, 2, ops.Padding(1), ops.CeilMode()), ops.AvgPool2D(x, 3, ops.Stride(2), ops.Padding(1), ops.CeilMode()), ops.AvgPool2D(x, 2, ops.CeilMode())}
	})},
	{"adaptive pools", "f b 2 h 6", one(func(x node) nodes {
		return nodes{ops.AdaptiveAvgPool2D(x, 1, 1), ops.AdaptiveAvgPool2D(x, 7, 4), ops.AdaptiveMaxPool2D(x, 1, 1), ops.AdaptiveMaxPool2D(x, 4, 7), ops.AdaptiveAvgPool1D(x, 3), ops.AdaptiveMaxPool1D(x, 2)}
	})},
	{"volumes", "f b 2 t 5 4", one(func(x node) nodes {
		return nodes{ops.Conv3D(x, weightsOf(x, 3, 2, 3, 2, 2), ops.Padding(1), ops.Stride(2, 1, 1)), ops.ConvTranspose3D(x, weightsOf(x, 2, 1, 3, 2, 2), ops.Stride(2)),
			ops.MaxPool3D(x, 2, ops.KernelDepth(1)), ops.AvgPool3D(x, 3, ops.Padding(1)), ops.AdaptiveAvgPool3D(x, 2, 2, 2), ops.AdaptiveMaxPool3D(x, 2, 1, 3)}
	})},
	{"interpolation", "f b 2 h w", one(func(x node) (out nodes) {
		for _, sizes := range [][]int{{2 * dim(x, 2), 2 * dim(x, 3)}, {7, 12}, {1}, {3, 4, 5}} {
			for _, mode := range []ops.Interpolation{ops.Nearest, ops.NearestExact, ops.Linear, ops.Cubic} {
				if out = append(out, ops.Interpolate(x, mode, sizes)); mode >= ops.Linear {
					out = append(out, ops.Interpolate(x, mode, sizes, ops.AlignCorners()), ops.Interpolate(x, mode, sizes, ops.Antialias()))
				}
			}
		}
		return out
	})},
	{"grids", "f b 2 h w, f b t 3 2", two(func(x, grid node) nodes {
		return nodes{ops.GridSample(x, grid, ops.Linear), ops.GridSample(x, grid, ops.Nearest, ops.BorderPadding()), ops.GridSample(x, grid, ops.Cubic, ops.ReflectionPadding(), ops.AlignCorners()),
			ops.GridSample(ops.Max(x, 2), ops.Unsqueeze(ops.Max(grid, 2, 3), -1), ops.Linear)}
	})},
	{"what only matters in training", "f b t", one(func(x node) nodes {
		return nodes{ops.Dropout(x, 0.5, graph.NewRNG(1)), ops.Tap(x, func(*storage.Tensor) {}), ops.Custom(ops.Exp(x), nodes{x}, func(_, g node) nodes { return nodes{g} })}
	})},
	{"scans", "f t b 3", one(func(x node) nodes {
		total := ops.Sum(x, 0)
		last, rows := ops.Scan(dim(x, 0), nodes{total}, nodes{x}, func(carry, row nodes) (next, y nodes) {
			inner, _ := ops.Scan(dim(x, 1), row, nil, func(carry, _ nodes) (next, y nodes) { return nodes{ops.Tanh(ops.Add(carry[0], total))}, nil })
			return nodes{ops.Sin(ops.Add(carry[0], inner[0]))}, nodes{carry[0], total, ops.Arange(x.Graph(), storage.Int64, 3*dim(x, 1))}
		})
		return append(last, rows...)
	})},
	{"loops and branches", "f b t", one(func(x node) (out nodes) {
		for _, limit := range []int{-1, 2} {
			out = append(out, ops.While(limit, nodes{x}, func(c nodes) node { return ops.Greater(ops.Norm(c[0], 2), 0.5) }, func(c nodes) nodes { return nodes{ops.Mul(c[0], 0.5)} })...)
		}
		return append(out, ops.Cond(ops.Greater(ops.Sum(x), 0), func() nodes { return nodes{x, ops.Mean(x, 0)} }, func() nodes { return nodes{ops.Neg(x), ops.Max(x, 0)} })...)
	})},
	{"diagonals and quantiles", "f b t 5", one(func(x node) nodes {
		return nodes{ops.Diag(ops.Sum(x, 0, 2)), ops.Diag(ops.MatMul(x, ops.SwapAxes(x, 1, 2))), ops.Eye(x.Graph(), x.DataType(), dim(x, 1)),
			ops.Linspace(x.Graph(), x.DataType(), -1, 2, dim(x, 1)), ops.Quantile(x, 0.3, 2)}
	})},
}

func TestOps(t *testing.T) {
	s := newSuite(t)
	for _, c := range opCases {
		s.exports(c.name, c.inputs, nil, c.build)
	}
}

func TestTypes(t *testing.T) {
	s := newSuite(t).within(0.01)
	for _, dt := range []storage.DataType{
		storage.Bool, storage.Uint8, storage.Int8, storage.Int16, storage.Int32, storage.Int64, storage.Float16, storage.BFloat16, storage.Float64,
	} {
		s.exports(dt.String(), "f b t 3, m b t 3, i b t 3", nil, inType(dt))
	}
}

// refused has the ops that cannot be exported, after their reasons.
var refused = map[string]map[string]func(x node) node{
	"no other runtime draws the same numbers": {
		"Uniform":     func(x node) node { return ops.Uniform(x.Graph(), graph.NewRNG(1), storage.Float32, 2) },
		"Normal":      func(x node) node { return ops.Normal(x.Graph(), graph.NewRNG(1), storage.Float32, 2) },
		"Categorical": func(x node) node { return ops.Categorical(ops.Cast(x, storage.Float32), graph.NewRNG(1)) },
	},
	"ONNX has no such operator": {
		"Lgamma":          ofMatrix(ops.Lgamma),
		"Cholesky":        ofMatrix(ops.Cholesky),
		"Inverse":         ofMatrix(ops.Inverse),
		"Eigvalsh":        ofMatrix(ops.Eigvalsh),
		"SVDVals":         ofMatrix(ops.SVDVals),
		"Solve":           ofMatrix(func(a node) node { return ops.Solve(a, a) }),
		"SolveTriangular": ofMatrix(func(a node) node { return ops.SolveTriangular(a, a, true) }),
		"CholeskySolve":   ofMatrix(func(a node) node { return ops.CholeskySolve(a, a) }),
		"LogDet":          ofMatrix(func(a node) node { return pair(ops.LogDet(a))[0] }),
		"QR":              ofMatrix(func(a node) node { return pair(ops.QR(a))[0] }),
		"Eigh":            ofMatrix(func(a node) node { return pair(ops.Eigh(a))[0] }),
		"SVD":             ofMatrix(func(a node) node { u, _, _ := ops.SVD(a); return u }),
	},
	"no rule writes ONNX's DFT": {
		"RFFT":  ofMatrix(func(a node) node { return pair(ops.RFFT(a, 0))[0] }),
		"IRFFT": ofMatrix(func(a node) node { return ops.IRFFT(a, a, 0, 4) }),
	},
	"a file holds no Go code": {
		"HostMap": ofMatrix(func(a node) node { return ops.HostMap(a, math.J0) }),
		"Host": func(x node) node {
			return ops.Host(nodes{x}, x.Shape(), func(x [][]float64) ([]float64, error) { return x[0], nil }, nil)
		},
	},
	"ONNX shifts only unsigned integers": {
		"BitwiseLeftShift":  func(x node) node { return ops.BitwiseLeftShift(x, 1) },
		"BitwiseRightShift": func(x node) node { return ops.BitwiseRightShift(x, 1) },
	},
}

func ofMatrix(f func(a node) node) func(x node) node {
	return func(x node) node { return f(ops.Diag(ops.Add(ops.Abs(ops.Cast(x, storage.Float32)), 1))) }
}

func TestRefusedOps(t *testing.T) {
	for _, all := range refused {
		for name, f := range all {
			err := onnx.Export(filepath.Join(t.TempDir(), "model.onnx"), nil, each(f), infos("i b", example))
			expectError(t, err, "ops_test.go:", "ops."+name+"(", "cannot be exported")
		}
	}
}

func expectError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v, want one with %q", err, word)
		}
	}
}

// expectCovered requires a test file to use each function of a package whose declaration matches.
func expectCovered(t *testing.T, dir, declaration, file string) {
	tests, found := tensortest.Must(os.ReadFile(file)), 0
	for _, path := range tensortest.Must(filepath.Glob(filepath.Join("../../../..", dir, "*.go"))) {
		for _, match := range regexp.MustCompile(declaration).FindAllSubmatch(tensortest.Must(os.ReadFile(path)), -1) {
			if found++; !strings.HasSuffix(path, "_test.go") && !regexp.MustCompile(dir+`\.`+string(match[1])+`\b`).Match(tests) {
				t.Errorf("%s.%s is in no case of %s, and has no reason there for being refused", dir, match[1], file)
			}
		}
	}
	if found < 10 {
		t.Errorf("package %s has only %d such functions", dir, found)
	}
}

func TestEveryOpIsCovered(t *testing.T) {
	expectCovered(t, "ops", `(?m)^func ([A-Z]\w*).*\*graph\.Node\)? \{`, "ops_test.go")
}
