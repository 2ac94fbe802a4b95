package conformance

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { table("layers", layerCases) }

type layerOptions = []nn.LayerOption

// layerCase is a row whose first input holds a layer's parameters, in the order of
// their names. call is the Python that uses the module, which stands at its %s.
func layerCase[L any](module, call string, build func(*rand.Rand, ...nn.LayerOption) L, opts layerOptions, use func(l L, in []node) node, in ...input) opCase {
	create := func(dt storage.DataType) (L, nn.Parameters) {
		l := build(seeded(module), append(slices.Clone(opts), nn.DataType(dt))...)
		return l, slices.SortedFunc(slices.Values(nn.Params(l)), func(a, b nn.Parameter) int { return cmp.Compare(a.Name, b.Name) })
	}
	total := 0
	_, params := create(storage.Float32)
	for _, p := range params {
		total += layout.Count(p.Variable.Shape())
	}
	return opCase{fmt.Sprintf(call, "load(nn."+module+", a)"), func(in []node) node {
		l, params := create(in[0].DataType())
		rest := in[0]
		for _, p := range params {
			parts := ops.Split(rest, 0, layout.Count(p.Variable.Shape()), -1)
			rest.Graph().Assign(p.Variable, ops.Reshape(parts[0], p.Variable.Shape()...))
			rest = parts[1]
		}
		return use(l, in[1:])
	}, append([]input{small(total)}, in...)}
}

// deep runs a row's halves in Float32. The table's tolerance is for one rounding, and
// these layers round after each of many ops; "layers in half types" bounds that.
func deep(c opCase) opCase {
	op := c.op
	c.op = func(in []node) node {
		wide := slices.Clone(in)
		for i, n := range in {
			if n.DataType().IsFloat() && n.DataType() != storage.Float64 {
				wide[i] = ops.Cast(n, storage.Float32)
			}
		}
		return ops.Cast(op(wide), in[0].DataType())
	}
	return c
}

func sized[L any](create func(*rand.Rand, int, int, ...nn.LayerOption) L, a, b int) func(*rand.Rand, ...nn.LayerOption) L {
	return func(rng *rand.Rand, opts ...nn.LayerOption) L { return create(rng, a, b, opts...) }
}

func sized3[L any](create func(*rand.Rand, int, int, int, ...nn.LayerOption) L, a, b, c int) func(*rand.Rand, ...nn.LayerOption) L {
	return func(rng *rand.Rand, opts ...nn.LayerOption) L { return create(rng, a, b, c, opts...) }
}

func normOf[L any](create func(int, ...nn.LayerOption) L, size int) func(*rand.Rand, ...nn.LayerOption) L {
	return func(_ *rand.Rand, opts ...nn.LayerOption) L { return create(size, opts...) }
}

// forwardCase applies a layer to one input, in training.
func forwardCase[L nn.Layer](module string, build func(*rand.Rand, ...nn.LayerOption) L, x input, opts ...nn.LayerOption) opCase {
	return layerCase(module, "%s(b)", build, opts, func(l L, in []node) node { return trainingForward(l, in[0]) }, x)
}

func trainingForward(l nn.Layer, x node) (y node) {
	x.Graph().WithTraining(true, func() { y = l.Forward(x) })
	return y
}

// restart makes each call of a row begin with the same state.
func restart(g *graph.Graph, v *graph.Variable, value int) {
	g.Assign(v, ops.Full(g, v.DataType(), value, v.Shape()...))
}

func layerCases() []opCase {
	image, sequence := floats(2, 4, 5, 6), floats(2, 4, 7)
	groupNorm := func(_ *rand.Rand, opts ...nn.LayerOption) *nn.GroupNorm { return nn.NewGroupNorm(2, 4, opts...) }
	mlp := func(rng *rand.Rand, opts ...nn.LayerOption) nn.Sequential {
		return nn.Sequential{nn.NewLinear(rng, 7, 3, opts...), nn.LayerFunc(ops.Tanh), nn.NewLinear(rng, 3, 2, opts...)}
	}
	// The batch for the running statistics is of integers, since no gradient reaches it.
	evaluate := func(l *nn.BatchNorm, in []node) node {
		batch := ops.Cast(in[1], in[0].DataType())
		restart(batch.Graph(), l.RunningMean, 0)
		restart(batch.Graph(), l.RunningVar, 1)
		trainingForward(l, batch)
		trainingForward(l, ops.Mul(batch, 2))
		return l.Forward(in[0])
	}
	const evaluated = "(lambda m: [m(c * 1.0), m(c * 2.0), m.eval()(b)][2])(%s)"
	return slices.Concat([]opCase{
		forwardCase("Linear(7, 3)", sized(nn.NewLinear, 7, 3), sequence),
		forwardCase("Linear(7, 3, bias=False)", sized(nn.NewLinear, 7, 3), floats(7), nn.NoBias()),
		deep(forwardCase("Sequential(nn.Linear(7, 3), nn.Tanh(), nn.Linear(3, 2))", mlp, sequence)),
		forwardCase("Embedding(6, 3)", sized(nn.NewEmbedding, 6, 3), indices(6, 2, 5)),
		forwardCase("Conv2d(4, 3, 3)", sized3(nn.NewConv2D, 4, 3, 3), image),
		forwardCase("Conv2d(4, 3, 1)", sized3(nn.NewConv2D, 4, 3, 1), floats(4, 2, 3)),
		forwardCase("Conv2d(4, 6, (3, 2), (2, 1), 1, (1, 2), 2, False)", sized3(nn.NewConv2D, 4, 6, 3), image,
			nn.KernelWidth(2), nn.Stride(2, 1), nn.Padding(1), nn.Dilation(1, 2), nn.Groups(2), nn.NoBias()),
		forwardCase("Conv1d(4, 3, 3, 2, 1)", sized3(nn.NewConv1D, 4, 3, 3), sequence, nn.Stride(2), nn.Padding(1)),
		forwardCase("ConvTranspose2d(4, 6, 3, 2, 1, (1, 0), 2)", sized3(nn.NewConvTranspose2D, 4, 6, 3), floats(2, 4, 3, 2),
			nn.Stride(2), nn.Padding(1), nn.OutputPadding(1, 0), nn.Groups(2)),
		forwardCase("ConvTranspose1d(4, 3, 2, 2)", sized3(nn.NewConvTranspose1D, 4, 3, 2), sequence, nn.Stride(2)),
		forwardCase("LayerNorm(7)", normOf(nn.NewLayerNorm, 7), sequence),
		forwardCase("LayerNorm(7, 0.5, bias=False)", normOf(nn.NewLayerNorm, 7), sequence, nn.Eps(0.5), nn.NoBias()),
		forwardCase("LayerNorm(7, elementwise_affine=False)", normOf(nn.NewLayerNorm, 7), sequence, nn.NoAffine()),
		forwardCase("RMSNorm(7)", normOf(nn.NewRMSNorm, 7), sequence),
		forwardCase("RMSNorm(7, 0.5)", normOf(nn.NewRMSNorm, 7), sequence, nn.Eps(0.5)),
		forwardCase("GroupNorm(2, 4)", groupNorm, image),
		forwardCase("GroupNorm(2, 4, 0.5)", groupNorm, floats(3, 4), nn.Eps(0.5)),
		forwardCase("BatchNorm1d(4)", normOf(nn.NewBatchNorm, 4), floats(9, 4)),
		forwardCase("BatchNorm2d(4)", normOf(nn.NewBatchNorm, 4), image),
		deep(layerCase("BatchNorm2d(4)", evaluated, normOf(nn.NewBatchNorm, 4), nil, evaluate, image, ints(-3, 9, 2, 4, 2, 2))),
		deep(layerCase("BatchNorm1d(4, 0.5, 0.75)", evaluated, normOf(nn.NewBatchNorm, 4),
			layerOptions{nn.Eps(0.5), nn.Momentum(0.75)}, evaluate, sequence, ints(-3, 9, 3, 4))),
	}, attentionLayerCases(), recurrentCases())
}

func attentionLayerCases() []opCase {
	type attention = *nn.MultiheadAttention
	const module, causal = "MultiheadAttention(6, 2, batch_first=True%s)", "torch.ones(4, 4).triu(1).bool()"
	x, memory, build := small(2, 4, 6), small(2, 5, 6), sized(nn.NewMultiheadAttention, 6, 2)
	attend := func(settings, call string, opts layerOptions, use func(l attention, in []node) node, in ...input) opCase {
		return deep(layerCase(fmt.Sprintf(module, settings), "%s("+call+")[0]", build, opts, use, in...))
	}
	self := func(l attention, in []node) node { return l.Forward(in[0]) }
	padding := func(lengths node, keys int) nn.AttentionOption {
		return nn.PaddingMask(ops.GreaterEqual(ops.Arange(lengths.Graph(), lengths.DataType(), keys), lengths))
	}
	block := sized3(nn.NewTransformerBlock, 6, 2, 5)
	return []opCase{
		attend("", "b, b, b", nil, self, x),
		attend(", bias=False", "b, b, b, attn_mask="+causal, layerOptions{nn.Causal(), nn.NoBias()}, self, x),
		attend("", "b, c, c, torch.arange(5) >= d", nil, func(l attention, in []node) node {
			return l.ForwardWith(in[0], in[1], in[1], padding(in[2], 5))
		}, x, memory, ints(1, 4, 2, 1)),
		attend(", kdim=3, vdim=2", "b, c, d, e, attn_mask=f", layerOptions{nn.KeyValueSizes(3, 2)}, func(l attention, in []node) node {
			return l.ForwardWith(in[0], in[1], in[2], nn.PaddingMask(in[3]), nn.AttentionMask(in[4]))
		}, x, small(2, 5, 3), small(2, 5, 2), small(2, 5), small(4, 5)),
		attend("", "b, c, c, attn_mask=(torch.arange(5) == d).flatten(0, 1)", nil, func(l attention, in []node) node {
			return l.ForwardWith(in[0], in[1], in[1], nn.AttentionMask(ops.Equal(ops.Arange(in[2].Graph(), in[2].DataType(), 5), in[2])))
		}, x, memory, ints(0, 4, 2, 2, 4, 1)),
		// Three uses of a cache, with room to spare, give what one pass does.
		attend("", "b, b, b, attn_mask="+causal, layerOptions{nn.Causal()}, func(l attention, in []node) node {
			cache, parts := l.NewCache(2, 6), ops.Split(in[0], 1, 1, 2, 1)
			restart(in[0].Graph(), cache.Length, 0)
			restart(in[0].Graph(), cache.Keys, 0)
			restart(in[0].Graph(), cache.Values, 0)
			for i, x := range parts {
				parts[i] = l.ForwardWith(x, x, x, nn.Cached(cache))
			}
			return ops.Concat(1, parts...)
		}, x),
		deep(layerCase("TransformerEncoderLayer(6, 2, 5, batch_first=True)", "%s.eval()(b)", block, nil,
			func(l *nn.TransformerBlock, in []node) node { return l.Forward(in[0]) }, floats(2, 4, 6))),
		deep(layerCase("TransformerEncoderLayer(6, 2, 5, 0, 'gelu', 0.1, True, True, False)", "%s(b, "+causal+", torch.arange(4) >= c)", block,
			layerOptions{nn.DropoutRate(0), nn.Activation(ops.GELU), nn.Eps(0.1), nn.NormFirst(), nn.NoBias(), nn.Causal()},
			func(l *nn.TransformerBlock, in []node) node { return l.ForwardWith(in[0], padding(in[1], 4)) }, floats(2, 4, 6), ints(1, 3, 2, 1))),
	}
}

func joined(parts ...node) node {
	for i, part := range parts {
		parts[i] = ops.Reshape(part, -1)
	}
	return ops.Concat(0, parts...)
}

func recurrentCases() []opCase {
	x, lengths, state := small(4, 5, 2), ints(1, 5, 4), small(4, 4, 3)
	lstm, gru, stacked := sized(nn.NewLSTM, 2, 3), sized(nn.NewGRU, 2, 3), layerOptions{nn.Layers(2), nn.Bidirectional()}
	return []opCase{
		deep(layerCase("LSTM(2, 3, batch_first=True)", "%s(b)[0]", lstm, nil, func(l *nn.LSTM, in []node) node { return l.Forward(in[0]) }, x)),
		deep(layerCase("GRU(2, 3, 3, False, True)", "%s(b)[0]", gru, layerOptions{nn.Layers(3), nn.NoBias()},
			func(l *nn.GRU, in []node) node { return l.Forward(in[0]) }, small(2, 2, 2))),
		deep(layerCase("LSTM(2, 3, 2, bidirectional=True)", "recur(%s, b, c, (d, e))", lstm, stacked,
			func(l *nn.LSTM, in []node) node { return joined(l.ForwardWith(in[0], in[1], in[2], in[3])) }, x, lengths, state, state)),
		deep(layerCase("GRU(2, 3, 2, bidirectional=True)", "recur(%s, b, c, d)", gru, stacked,
			func(l *nn.GRU, in []node) node { return joined(l.ForwardWith(in[0], in[1], in[2])) }, x, lengths, state)),
	}
}
