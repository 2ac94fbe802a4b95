package main

import (
	"fmt"
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// line is one use of an op in the sweep. Its name is the op's, and then what sets this use apart; if that ends
// in a float type, the floats have it. The Go function takes the operands in the order in which PyTorch's expression first names them.
type line struct {
	name, torch string
	reef        any
}

func along(op func(node, ...int) node, axes ...int) func(node) node {
	return func(x node) node { return op(x, axes...) }
}

func with[T any](op func(node, T) node, setting T) func(node) node {
	return func(x node) node { return op(x, setting) }
}

func sliding[T any](op func(node, T, ...ops.WindowOption) node, opts ...ops.WindowOption) func(node, T) node {
	return func(x node, window T) node { return op(x, window, opts...) }
}

func padded(op func(x node, axis, before, after int) node) func(node) node {
	return func(x node) node { return op(op(x, 3, 2, 2), 2, 2, 2) }
}

func resized(mode ops.Interpolation, side int, opts ...ops.SampleOption) func(node) node {
	return func(x node) node { return ops.Interpolate(x, mode, []int{side, side}, opts...) }
}

// smoothLines are timed alone, and with their gradients.
var smoothLines = []line{
	{"Add", "x + y", ops.Add[node, node]},
	{"Add/bias", "x + bias", ops.Add[node, node]},
	{"Add/bfloat16", "x + y", ops.Add[node, node]},
	{"Sub", "x - y", ops.Sub[node, node]},
	{"Mul", "x * y", ops.Mul[node, node]},
	{"Mul/channels", "image * slopes[:, None, None]", func(x, s node) node { return ops.Mul(x, ops.Unsqueeze(s, 1, 2)) }},
	{"Div", "x / positive", ops.Div[node, node]},
	{"Neg", "-x", ops.Neg},
	{"Abs", "x.abs()", ops.Abs},
	{"Maximum", "x.maximum(y)", ops.Maximum[node, node]},
	{"Minimum", "x.minimum(y)", ops.Minimum[node, node]},
	{"Clamp", "x.clamp(-1, 1)", func(x node) node { return ops.Clamp(x, -1, 1) }},
	{"Where", "torch.where(mask, x, y)", ops.Where[node, node]},
	{"MaskedFill", "x.masked_fill(mask, -1)", func(x, mask node) node { return ops.MaskedFill(x, mask, -1) }},
	{"Cast/to-bfloat16", "x.bfloat16()", with(ops.Cast, storage.BFloat16)},
	{"Cast/to-float64", "x.double()", with(ops.Cast, storage.Float64)},
	{"Custom", "x.exp()", func(x node) node {
		return ops.Custom(ops.Exp(x), []node{x}, func(y, g node) []node { return []node{ops.Mul(y, g)} })
	}},

	{"Sqrt", "positive.sqrt()", ops.Sqrt},
	{"Rsqrt", "positive.rsqrt()", ops.Rsqrt},
	{"Reciprocal", "positive.reciprocal()", ops.Reciprocal},
	{"Pow", "positive ** x", ops.Pow[node, node]},
	{"Pow/square", "x ** 2", with(ops.Pow[node, int], 2)},
	{"Pow/float64", "positive ** 1.7", with(ops.Pow[node, float64], 1.7)},
	{"Exp", "x.exp()", ops.Exp},
	{"Exp/float64", "x.exp()", ops.Exp},
	{"Expm1", "x.expm1()", ops.Expm1},
	{"Log", "positive.log()", ops.Log},
	{"Log/float64", "positive.log()", ops.Log},
	{"Log1p", "positive.log1p()", ops.Log1p},
	{"Lgamma", "positive.lgamma()", ops.Lgamma},
	{"Erf", "x.erf()", ops.Erf},
	{"Erf/float64", "x.erf()", ops.Erf},
	{"Sin", "x.sin()", ops.Sin},
	{"Sin/float64", "x.sin()", ops.Sin},
	{"Cos", "x.cos()", ops.Cos},
	{"Tan", "x.tan()", ops.Tan},
	{"Asin", "unit.asin()", ops.Asin},
	{"Acos", "unit.acos()", ops.Acos},
	{"Atan", "x.atan()", ops.Atan},
	{"Atan2", "y.atan2(x)", ops.Atan2[node, node]},
	{"Atan2/float64", "y.atan2(x)", ops.Atan2[node, node]},
	{"Sinh", "x.sinh()", ops.Sinh},
	{"Cosh", "x.cosh()", ops.Cosh},
	{"Tanh", "x.tanh()", ops.Tanh},
	{"Asinh", "x.asinh()", ops.Asinh},
	{"Acosh", "positive.acosh()", ops.Acosh},
	{"Atanh", "unit.atanh()", ops.Atanh},

	{"Sigmoid", "x.sigmoid()", ops.Sigmoid},
	{"LogSigmoid", "F.logsigmoid(x)", ops.LogSigmoid},
	{"Softplus", "F.softplus(x)", ops.Softplus},
	{"ReLU", "x.relu()", ops.ReLU},
	{"ReLU6", "F.relu6(x)", ops.ReLU6},
	{"LeakyReLU", "F.leaky_relu(x)", with(ops.LeakyReLU, 0.01)},
	{"PReLU", "F.prelu(image, slopes)", ops.PReLU},
	{"ELU", "F.elu(x)", with(ops.ELU, 1)},
	{"GELU", "F.gelu(x)", ops.GELU},
	{"GELU/bfloat16", "F.gelu(x)", ops.GELU},
	{"GELU/float64", "F.gelu(x)", ops.GELU},
	{"GELUTanh", "F.gelu(x, approximate='tanh')", ops.GELUTanh},
	{"SiLU", "F.silu(x)", ops.SiLU},
	{"SiLU/float64", "F.silu(x)", ops.SiLU},
	{"Mish", "F.mish(x)", ops.Mish},
	{"Hardsigmoid", "F.hardsigmoid(x)", ops.Hardsigmoid},
	{"Hardswish", "F.hardswish(x)", ops.Hardswish},

	{"Softmax", "x.softmax(1)", with(ops.Softmax, 1)},
	{"Softmax/short", "q.softmax(3)", with(ops.Softmax, 3)},
	{"Softmax/channels", "image.softmax(1)", with(ops.Softmax, 1)},
	{"LogSoftmax", "x.log_softmax(1)", with(ops.LogSoftmax, 1)},
	{"LogSumExp", "x.logsumexp(1)", along(ops.LogSumExp, 1)},
	{"Standardize", "F.layer_norm(x, x.shape[1:])", func(x node) node { return ops.Standardize(x, 1e-5, 1) }},
	{"Standardize/layer", "F.layer_norm(x, x.shape[1:], gain, bias)", func(x, gain, bias node) node {
		return ops.Add(ops.Mul(ops.Standardize(x, 1e-5, 1), gain), bias)
	}},
	{"BatchNorm", "F.batch_norm(image, None, None, slopes, levels, True)", func(x, weight, bias node) node { return ops.BatchNorm(x, weight, bias, 1e-5) }},
	{"RMSNorm", "F.rms_norm(x, x.shape[1:], eps=1e-5)", func(x node) node { return ops.RMSNorm(x, 1e-5, 1) }},
	{"Normalize", "F.normalize(x)", func(x node) node { return ops.Normalize(x, 2, 1) }},
	{"Renorm", "x.renorm(2, 0, 27)", func(x node) node { return ops.Renorm(x, 2, 0, 27) }},
	{"CosineSimilarity", "F.cosine_similarity(x, y)", func(x, y node) node { return ops.CosineSimilarity(x, y, 1) }},
	{"Dist", "torch.linalg.vector_norm(x - y, dim=1)", func(x, y node) node { return ops.Dist(x, y, 2, 1) }},

	{"Sum", "x.sum(1)", along(ops.Sum, 1)},
	{"Sum/columns", "x.sum(0)", along(ops.Sum, 0)},
	{"Sum/float64", "x.sum(1)", along(ops.Sum, 1)},
	{"Sum/columns/float64", "x.sum(0)", along(ops.Sum, 0)},
	{"Mean", "x.mean(1)", along(ops.Mean, 1)},
	{"Mean/all", "positive.mean()", along(ops.Mean)},
	{"Prod", "factor.prod(1)", along(ops.Prod, 1)},
	{"Prod/columns", "factor.prod(0)", along(ops.Prod, 0)},
	{"Max", "x.amax(1)", along(ops.Max, 1)},
	{"Min", "x.amin(0)", along(ops.Min, 0)},
	{"Norm", "torch.linalg.vector_norm(x, dim=1)", func(x node) node { return ops.Norm(x, 2, 1) }},
	{"Norm/float64", "torch.linalg.vector_norm(x, dim=1)", func(x node) node { return ops.Norm(x, 2, 1) }},
	{"Std", "x.std(1)", func(x node) node { return ops.Std(x, 1, 1) }},
	{"Var", "x.var(0)", func(x node) node { return ops.Var(x, 1, 0) }},
	{"CumSum", "x.cumsum(1)", with(ops.CumSum, 1)},
	{"CumSum/columns", "x.cumsum(0)", with(ops.CumSum, 0)},
	{"Sort", "x.sort(dim=1, stable=True)", func(x node) (node, node) { return ops.Sort(x, 1) }},
	{"Sort/all", "x.flatten().sort(stable=True)", func(x node) (node, node) { return ops.Sort(ops.Flatten(x, 0), 0) }},
	{"Quantile", "x.quantile(0.3, 1)", func(x node) node { return ops.Quantile(x, 0.3, 1) }},
	{"TopK", "x.topk(8)", func(x node) (node, node) { return ops.TopK(x, 8, 1) }},
	{"TopK/long", "x.view(-1, 49152).topk(50)", func(x node) (node, node) { return ops.TopK(ops.Reshape(x, -1, 49152), 50, 1) }},

	{"Copy", "x", ops.Copy},
	{"Reshape", "x.view(-1, 64)", along(ops.Reshape, -1, 64)},
	{"Flatten", "image.flatten(1)", with(ops.Flatten, 1)},
	{"Unsqueeze", "x[None]", along(ops.Unsqueeze, 0)},
	{"Squeeze", "x[None].squeeze(0)", func(x node) node { return ops.Squeeze(ops.Unsqueeze(x, 0), 0) }},
	{"Broadcast", "bias.expand(2048, -1)", func(x node) node { return ops.Broadcast(x, 2048, x.Shape()[0]) }},
	{"Transpose", "x.T", along(ops.Transpose)},
	{"Transpose/channels", "image.permute(0, 2, 3, 1)", along(ops.Transpose, 0, 2, 3, 1)},
	{"SwapAxes", "q.transpose(1, 2)", func(x node) node { return ops.SwapAxes(x, 1, 2) }},
	{"Flip", "x.flip(1)", along(ops.Flip, 1)},
	{"Slice", "x[:, 100:600]", func(x node) node { return ops.Slice(x, 1, 100, 600) }},
	{"SliceStep", "x[:, 0:768:2]", func(x node) node { return ops.SliceStep(x, 1, 0, 768, 2) }},
	{"SliceAt", "x.narrow(1, start, 500)", func(x, start node) node { return ops.SliceAt(x, 1, start, 500) }},
	{"Split", "x.split([512, 256], 1)", func(x node) (node, node) { parts := ops.Split(x, 1, 512, 256); return parts[0], parts[1] }},
	{"Concat", "torch.cat([x, y], 1)", func(x, y node) node { return ops.Concat(1, x, y) }},
	{"Stack", "torch.stack([x, y], 2)", func(x, y node) node { return ops.Stack(2, x, y) }},
	{"CopyRegion", "x.slice_scatter(y[:, :500], 1, 100, 600)", func(x, y node) node { return ops.CopyRegion(x, ops.Slice(y, 1, 0, 500), 0, 100) }},
	{"CopyAt", "x.slice_scatter(y[:, :500], 1, int(start), int(start) + 500)", func(x, y, start node) node {
		return ops.CopyAt(x, 1, start, ops.Slice(y, 1, 0, 500))
	}},
	{"Diag", "bias.diag()", ops.Diag},
	{"Tril", "q.tril()", with(ops.Tril, 0)},
	{"Triu", "x.triu(1)", with(ops.Triu, 1)},
	{"Pad", "F.pad(image, [2] * 4)", padded(func(x node, axis, before, after int) node { return ops.Pad(x, axis, before, after, 0) })},
	{"ReflectPad", "F.pad(image, [2] * 4, 'reflect')", padded(ops.ReflectPad)},
	{"ReplicatePad", "F.pad(image, [2] * 4, 'replicate')", padded(ops.ReplicatePad)},
	{"CircularPad", "F.pad(image, [2] * 4, 'circular')", padded(ops.CircularPad)},
	{"IndexSelect", "x.index_select(0, rows)", func(x, rows node) node { return ops.IndexSelect(x, 0, rows) }},
	{"IndexSelect/columns", "x.index_select(1, columns)", func(x, columns node) node { return ops.IndexSelect(x, 1, columns) }},
	{"IndexAdd", "x.index_add(0, rows, y)", func(x, rows, y node) node { return ops.IndexAdd(x, 0, rows, y) }},
	{"Gather", "x.gather(1, index)", func(x, index node) node { return ops.Gather(x, 1, index) }},
	{"ScatterAdd", "x.scatter_add(1, index, y)", func(x, index, y node) node { return ops.ScatterAdd(x, 1, index, y) }},
	{"Interpolate/nearest", "F.interpolate(image, 112)", resized(ops.Nearest, 112)},
	{"Interpolate/linear", "F.interpolate(image, 112, mode='bilinear')", resized(ops.Linear, 112)},
	{"Interpolate/cubic", "F.interpolate(image, 80, mode='bicubic')", resized(ops.Cubic, 80)},
	{"Interpolate/antialias", "F.interpolate(image, 24, mode='bilinear', antialias=True)", resized(ops.Linear, 24, ops.Antialias())},
	{"GridSample", "F.grid_sample(image, grid, align_corners=False)", func(x, grid node) node { return ops.GridSample(x, grid, ops.Linear) }},

	{"MatMul", "x @ weight", ops.MatMul},
	{"Einsum", "torch.einsum('bhid,bhjd->bhij', q, k)", func(q, k node) node { return ops.Einsum("bhid,bhjd->bhij", q, k) }},
	{"Attention", "F.scaled_dot_product_attention(q, k, v)", func(q, k, v node) node { return ops.Attention(q, k, v) }},
	{"Rotary", "rotary(q)", rotated(ops.Rotary)},
	{"RotaryInterleaved", "rotary_interleaved(q)", rotated(ops.RotaryInterleaved)},
	{"Conv1D", "F.conv1d(signal, filter1, padding=1)", sliding(ops.Conv1D, ops.Padding(1))},
	{"Conv2D", "F.conv2d(image, filter2, padding=1)", sliding(ops.Conv2D, ops.Padding(1))},
	{"Conv3D", "F.conv3d(volume, filter3, stride=2)", sliding(ops.Conv3D, ops.Stride(2))},
	{"ConvTranspose1D", "F.conv_transpose1d(signal, filter1, stride=2)", sliding(ops.ConvTranspose1D, ops.Stride(2))},
	{"ConvTranspose2D", "F.conv_transpose2d(image, filter2, stride=2)", sliding(ops.ConvTranspose2D, ops.Stride(2))},
	{"ConvTranspose3D", "F.conv_transpose3d(volume, filter3)", sliding(ops.ConvTranspose3D)},
	{"MaxPool1D", "F.max_pool1d(signal, 2)", with(sliding(ops.MaxPool1D), 2)},
	{"MaxPool2D", "F.max_pool2d(image, 3, 2, 1)", with(sliding(ops.MaxPool2D, ops.Stride(2), ops.Padding(1)), 3)},
	{"MaxPool3D", "F.max_pool3d(volume, 2)", with(sliding(ops.MaxPool3D), 2)},
	{"AvgPool1D", "F.avg_pool1d(signal, 2)", with(sliding(ops.AvgPool1D), 2)},
	{"AvgPool2D", "F.avg_pool2d(image, 2)", with(sliding(ops.AvgPool2D), 2)},
	{"AvgPool3D", "F.avg_pool3d(volume, 2)", with(sliding(ops.AvgPool3D), 2)},
	{"AdaptiveMaxPool1D", "F.adaptive_max_pool1d(signal, 100)", with(ops.AdaptiveMaxPool1D, 100)},
	{"AdaptiveMaxPool2D", "F.adaptive_max_pool2d(image, 6)", func(x node) node { return ops.AdaptiveMaxPool2D(x, 6, 6) }},
	{"AdaptiveMaxPool3D", "F.adaptive_max_pool3d(volume, 5)", func(x node) node { return ops.AdaptiveMaxPool3D(x, 5, 5, 5) }},
	{"AdaptiveAvgPool1D", "F.adaptive_avg_pool1d(signal, 100)", with(ops.AdaptiveAvgPool1D, 100)},
	{"AdaptiveAvgPool2D", "F.adaptive_avg_pool2d(image, 1)", func(x node) node { return ops.AdaptiveAvgPool2D(x, 1, 1) }},
	{"AdaptiveAvgPool3D", "F.adaptive_avg_pool3d(volume, 5)", func(x node) node { return ops.AdaptiveAvgPool3D(x, 5, 5, 5) }},

	{"Cholesky/float64", "torch.linalg.cholesky(dominant(weight @ weight.T))", func(a node) node {
		return ops.Cholesky(dominant(ops.MatMul(a, ops.Transpose(a))))
	}},
	{"Solve/float64", "torch.linalg.solve(dominant(weight), x.T)", func(a, x node) node { return ops.Solve(dominant(a), ops.Transpose(x)) }},
	{"SolveTriangular/float64", "torch.linalg.solve_triangular(dominant(weight), x.T, upper=True)", func(a, x node) node {
		return ops.SolveTriangular(dominant(a), ops.Transpose(x), true)
	}},
	{"CholeskySolve/float64", "torch.linalg.solve_triangular(dominant(weight).T, torch.linalg.solve_triangular(dominant(weight), x.T, upper=False), upper=True)", func(a, x node) node {
		return ops.CholeskySolve(dominant(a), ops.Transpose(x))
	}},
	{"Inverse/float64", "dominant(weight).inverse()", func(a node) node { return ops.Inverse(dominant(a)) }},
	{"LogDet/float64", "weight.slogdet()[::-1]", ops.LogDet},
	{"QR/float64", "tuple(torch.linalg.qr(weight))", ops.QR},
	{"Eigh/float64", "(lambda spectrum, basis: (spectrum, basis.abs()))(*torch.linalg.eigh(weight[:256, :256]))", func(a node) (node, node) {
		values, vectors := ops.Eigh(corner(a))
		return values, ops.Abs(vectors)
	}},
	{"Eigvalsh/float64", "torch.linalg.eigvalsh(weight[:256, :256])", func(a node) node { return ops.Eigvalsh(corner(a)) }},
	{"SVD/float64", "(lambda u, s, vt: u @ vt)(*torch.linalg.svd(weight[:256, :256]))", func(a node) node {
		u, _, vt := ops.SVD(corner(a))
		return ops.MatMul(u, vt)
	}},
	{"SVDVals/float64", "torch.linalg.svdvals(weight[:256, :256])", func(a node) node { return ops.SVDVals(corner(a)) }},
	{"RFFT/float64", "torch.view_as_real(torch.fft.rfft(x)).unbind(2)", func(x node) (node, node) { return ops.RFFT(x, 1) }},
	{"IRFFT/float64", "torch.fft.irfft(torch.complex(x, y), 1024)", func(x, y node) node { return ops.IRFFT(x, y, 1, 1024) }},
	{"HostMap", "x.sin()", func(x node) node { return ops.HostMap(x, math.Sin, math.Cos) }},

	{"Cond", "x.tanh() if start > 0 else -x", func(x, start node) node {
		return ops.Cond(ops.Greater(start, 0), func() []node { return []node{ops.Tanh(x)} }, func() []node { return []node{ops.Neg(x)} })[0]
	}},
	{"Scan", "recur(x.view(64, -1))", func(x node) node {
		x = ops.Reshape(x, 64, -1)
		_, ys := ops.Scan(64, []node{ops.Zeros(x.Graph(), x.DataType(), x.Shape()[1])}, []node{x}, func(h, x []node) (next, y []node) {
			next = []node{ops.Tanh(ops.Add(h[0], x[0]))}
			return next, next
		})
		return ys[0]
	}},
	{"While", "shrink(x)", func(x node) node {
		return ops.While(8, []node{x}, func(x []node) node { return ops.Greater(ops.Max(x[0]), 1) },
			func(x []node) []node { return []node{ops.Mul(x[0], 0.5)} })[0]
	}},
	{"Dropout", "F.dropout(x, 0.1)", func(x node) node { return ops.Dropout(x, 0.1, sweepRNG) }},
}

// dominant makes a square matrix well-conditioned.
func dominant(a node) node {
	n := a.Shape()[0]
	return ops.Add(a, ops.Mul(ops.Eye(a.Graph(), a.DataType(), n), n))
}

func corner(a node) node { return ops.Slice(ops.Slice(a, 0, 0, 256), 1, 0, 256) }

// longAttentionLines are for a GPU. They are causal, and four heads of queries share each of keys.
func longAttentionLines() (lines []line) {
	for _, length := range []int{512, 2048, 16384} {
		for _, width := range []int{64, 128, 256} {
			heads := func(x node) node { return ops.Reshape(x, -1, x.Shape()[1]/width, length, width) }
			lines = append(lines, line{
				fmt.Sprintf("Attention/%dx%d/bfloat16", length, width), fmt.Sprintf("causal(queries, keys, values, %d, %d)", length, width),
				func(q, k, v node) node {
					return ops.Attention(heads(q), heads(k), heads(v), ops.Causal(), ops.GroupedHeads())
				},
			})
		}
	}
	return lines
}

func rotated(op func(x, positions, frequencies node) node) func(node) node {
	return func(x node) node {
		return op(x, ops.Arange(x.Graph(), storage.Int64, x.Shape()[2]), ops.RotaryFrequencies(x.Graph(), x.Shape()[3], 1e4))
	}
}

// plainLines have no gradient, or one of zero.
var plainLines = []line{
	{"Sign", "x.sign()", ops.Sign},
	{"Floor", "x.floor()", ops.Floor},
	{"Ceil", "x.ceil()", ops.Ceil},
	{"Round", "x.round()", ops.Round},
	{"StopGradient", "x.detach()", ops.StopGradient},
	{"Tap", "(x, x.clone())[0]", with(ops.Tap, func(*storage.Tensor) {})},
	{"Equal", "x == y", ops.Equal[node, node]},
	{"NotEqual", "i != j", ops.NotEqual[node, node]},
	{"Less", "x < y", ops.Less[node, node]},
	{"LessEqual", "x <= y", ops.LessEqual[node, node]},
	{"Greater", "x > 0", with(ops.Greater[node, int], 0)},
	{"GreaterEqual", "x >= y", ops.GreaterEqual[node, node]},
	{"IsNaN", "x.isnan()", ops.IsNaN},
	{"IsFinite", "x.isfinite()", ops.IsFinite},
	{"Not", "~mask", ops.Not},
	{"And", "mask & sparse", ops.And},
	{"Or", "mask | sparse", ops.Or},
	{"Xor", "mask ^ sparse", ops.Xor},
	{"Any", "sparse.any(1)", along(ops.Any, 1)},
	{"All", "mask.all(0)", along(ops.All, 0)},
	{"ArgMax", "x.argmax(1)", along(ops.ArgMax, 1)},
	{"ArgMin", "x.argmin(0)", along(ops.ArgMin, 0)},

	{"Add/int64", "i + j", ops.Add[node, node]},
	{"Add/int32", "small + 7", with(ops.Add[node, int], 7)},
	{"Mul/int64", "i * j", ops.Mul[node, node]},
	{"Clamp/int64", "i.clamp(0, 255)", func(i node) node { return ops.Clamp(i, 0, 255) }},
	{"Sum/int64", "i.sum(1)", along(ops.Sum, 1)},
	{"Sum/bool", "mask.sum(1)", along(ops.Sum, 1)},
	{"Max/int64", "i.amax(1)", along(ops.Max, 1)},
	{"Cast/to-int64", "x.long()", with(ops.Cast, storage.Int64)},
	{"Cast/to-uint8", "positive.byte()", with(ops.Cast, storage.Uint8)},
	{"Cast/from-int32", "small.float()", with(ops.Cast, storage.Float32)},
	{"FloorDiv", "i // j", ops.FloorDiv[node, node]},
	{"Mod", "i % j", ops.Mod[node, node]},
	{"BitwiseAnd", "i & j", ops.BitwiseAnd[node, node]},
	{"BitwiseOr", "i | j", ops.BitwiseOr[node, node]},
	{"BitwiseXor", "small ^ 21", with(ops.BitwiseXor[node, int], 21)},
	{"BitwiseNot", "~i", ops.BitwiseNot},
	{"BitwiseLeftShift", "i << j", ops.BitwiseLeftShift[node, node]},
	{"BitwiseRightShift", "small >> 4", with(ops.BitwiseRightShift[node, int], 4)},

	{"Zeros", "torch.zeros_like(x)", func(x node) node { return ops.Zeros(x.Graph(), x.DataType(), x.Shape()...) }},
	{"Ones", "torch.ones_like(x)", func(x node) node { return ops.Ones(x.Graph(), x.DataType(), x.Shape()...) }},
	{"Full", "torch.full_like(x, torch.pi)", func(x node) node { return ops.Full(x.Graph(), x.DataType(), math.Pi, x.Shape()...) }},
	{"Eye", "torch.eye(len(x))", func(x node) node { return ops.Eye(x.Graph(), x.DataType(), x.Shape()[0]) }},
	{"Linspace", "torch.linspace(-1, 1, x.numel())", func(x node) node { return ops.Linspace(x.Graph(), x.DataType(), -1, 1, x.Shape()[0]*x.Shape()[1]) }},
	{"Host", "x.cpu().double().float().to(x.device)", func(x node) node {
		return ops.Host([]node{x}, x.Shape(), func(x [][]float64) ([]float64, error) { return x[0], nil }, nil)
	}},
	{"Arange", "torch.arange(i.numel())", func(i node) node { return ops.Arange(i.Graph(), i.DataType(), i.Shape()[0]*i.Shape()[1]) }},
	{"Const", "x * torch.tensor([1.0, 2.0]).repeat(384)", func(x node) node {
		pair, _ := storage.FromSlice([]float32{1, 2})
		return ops.Mul(x, ops.Flatten(ops.Broadcast(ops.Const(x.Graph(), pair), 384, 2), 0))
	}},
	{"OneHot", "F.one_hot(index[:, 0], 768)", func(i node) node { return ops.OneHot(ops.Squeeze(ops.Slice(i, 1, 0, 1), 1), 768, storage.Int64) }},
	{"RotaryFrequencies", "frequencies(len(bias))", func(x node) node { return ops.RotaryFrequencies(x.Graph(), x.Shape()[0], 1e4) }},
	{"Uniform", "torch.rand_like(x)", func(x node) node { return ops.Uniform(x.Graph(), sweepRNG, x.DataType(), x.Shape()...) }},
	{"Normal", "torch.randn_like(x)", func(x node) node { return ops.Normal(x.Graph(), sweepRNG, x.DataType(), x.Shape()...) }},
	{"Normal/float64", "torch.randn_like(x)", func(x node) node { return ops.Normal(x.Graph(), sweepRNG, x.DataType(), x.Shape()...) }},
	{"Categorical", "x.softmax(1).multinomial(1)[:, 0]", with(ops.Categorical, sweepRNG)},
}

var sweepRNG = graph.NewRNG(1)

// randomOps give other numbers than PyTorch's, so only their distributions are compared.
var randomOps = []string{"Dropout", "Uniform", "Normal", "Categorical"}
