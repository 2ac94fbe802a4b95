package export_test

import (
	"math"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// These are models as users write them, from layers and ops.

func TestHandWrittenDecoder(t *testing.T) {
	s, rng := newSuite(t), source()
	m := shaken(struct {
		Words, Places *nn.Embedding
		Norm          *nn.LayerNorm
		QKV           *nn.Linear
	}{nn.NewEmbedding(rng, 3, 8), nn.NewEmbedding(rng, 64, 8), nn.NewLayerNorm(8), nn.NewLinear(rng, 8, 24)})
	const spec = "i b t, f b 2 s 4, f b 2 s 4, n b"
	f := func(g *graph.Graph, in nodes) nodes {
		b, t, past := dim(in[0], 0), dim(in[0], 1), dim(in[1], 2)
		x := ops.Add(m.Words.Forward(in[0]), m.Places.Forward(ops.Add(ops.Arange(g, storage.Int64, t), past)))
		qkv := ops.Split(ops.SwapAxes(ops.Reshape(m.QKV.Forward(m.Norm.Forward(x)), b, t, 6, 4), 1, 2), 1, 2, 2, 2)
		k, v := ops.Concat(2, in[1], qkv[1]), ops.Concat(2, in[2], qkv[2])
		isPadding := ops.Greater(ops.Arange(g, storage.Int32, past+t), ops.Reshape(in[3], b, 1, 1, 1))
		isHidden := ops.Or(ops.Triu(ops.Ones(g, storage.Bool, t, past+t), past+1), isPadding)
		y := ops.MatMul(ops.Softmax(ops.MaskedFill(ops.MatMul(qkv[0], ops.SwapAxes(k, 2, 3)), isHidden, math.Inf(-1)), -1), v)
		y = ops.Add(y, ops.Attention(qkv[0], k, v, ops.Causal()))
		y = ops.Add(x, ops.Reshape(ops.SwapAxes(y, 1, 2), b, t, 8))
		recent := ops.Slice(k, 2, max(past+t-20, 0), past+t)
		return nodes{ops.MatMul(ops.Slice(y, 1, t-1, t), ops.Transpose(g.Read(m.Words.Weight))), ops.Reshape(recent, b*2, -1, 4), ops.Reshape(in[2], 2*b, past, 2, 2)}
	}
	s.exports("with a past", spec, m, f)
	s.unseen = map[string]int{"b": 3, "t": 7, "s": 0}
	s.exports("without a past", spec, m, f)
}

func TestUNet(t *testing.T) {
	s, rng := newSuite(t), source()
	block := func(in int) nn.Layer {
		return nn.Sequential{nn.NewConv2D(rng, in, 2, 3, nn.Padding(1)), nn.NewBatchNorm(2), nn.LayerFunc(ops.ReLU), nn.NewDropout(rng, 0.3)}
	}
	var m struct{ Down, Up, Merge []nn.Layer }
	for range 3 {
		m.Down, m.Up, m.Merge = append(m.Down, block(2)), append(m.Up, nn.NewConvTranspose2D(rng, 2, 2, 2, nn.Stride(2))), append(m.Merge, block(6))
	}
	var level func(i int, x node) node
	level = func(i int, x node) node {
		if i == len(m.Down) {
			return x
		}
		below := level(i+1, m.Down[i].Forward(ops.MaxPool2D(x, 2)))
		up := m.Up[i].Forward(below)
		for axis := 2; axis < 4; axis++ {
			lack := dim(x, axis) - dim(up, axis)
			up = ops.Pad(up, axis, lack/2, lack-lack/2, 0)
		}
		return m.Merge[i].Forward(ops.Concat(1, x, up, ops.Interpolate(below, ops.Nearest, x.Shape()[2:])))
	}
	s.exports("U-Net", "f b 2 h w", shaken(m), each(func(x node) node { return level(0, x) }))
}

func TestTagger(t *testing.T) {
	s, rng := newSuite(t), source()
	words, letters, lstm, tags := nn.NewEmbedding(rng, 3, 4), nn.NewGRU(rng, 4, 2), nn.NewLSTM(rng, 6, 3, nn.Bidirectional()), nn.NewLinear(rng, 6, 3)
	s.exports("tagger", "i b t, i b t s, n b", []any{words, letters, lstm, tags}, three(func(ids, spelling, lengths node) nodes {
		b, t := dim(ids, 0), dim(ids, 1)
		_, spelt := letters.ForwardWith(words.Forward(ops.Reshape(spelling, b*t, -1)), nil, nil)
		y, _, _ := lstm.ForwardWith(ops.Concat(2, words.Forward(ids), ops.Reshape(spelt, b, t, 2)), lengths, nil, nil)
		scores := ops.SwapAxes(tags.Forward(y), 0, 1)
		first := ops.Squeeze(ops.Slice(scores, 0, 0, 1), 0)
		last, _ := ops.Scan(t, nodes{first}, nodes{scores}, func(best, x nodes) (next, _ nodes) {
			return nodes{ops.Add(x[0], ops.LogSumExp(ops.Add(ops.Unsqueeze(best[0], 2), weightsOf(ids, 3, 3)), 1))}, nil
		})
		return nodes{last[0], ops.ArgMax(last[0], 1)}
	}))
}

func TestLesserAndGreaterOfTwoAxes(t *testing.T) {
	newSuite(t).exports("square", "f b h w", nil, each(func(x node) node {
		side := min(dim(x, 1), dim(x, 2))
		return ops.Div(ops.Slice(ops.Slice(x, 1, 0, side), 2, 0, side), max(dim(x, 1), dim(x, 2)))
	}))
}
