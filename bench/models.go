package main

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// model has the parameter names of its twin in peer.py.
type model = nn.Layer

func trainingSteps(s sizes) []workload {
	relu := nn.LayerFunc(ops.ReLU)
	pool := nn.LayerFunc(func(x node) node { return ops.MaxPool2D(x, 2) })
	flatten := nn.LayerFunc(func(x node) node { return ops.Flatten(x, 1) })
	layers, width, heads, length, batch := 4, 128, 4, 64, 16
	if s.gpu {
		layers, width, heads, length, batch = 6, 384, 6, 256, 64
	}
	batch *= s.scale
	tiny := 32 * s.scale
	if s.odd {
		width, length, tiny = width+heads, length-3, tiny-3
	}
	// A step multiplies each weight three times, and twice in the first layer, whose input needs no gradient.
	flops := func(rows, first, rest int) float64 { return 2 * float64(rows) * float64(2*first+3*rest) }
	steps := []workload{{
		name: "train/tiny", torch: "mlp(nn.Sigmoid, 16, 32, 10)", data: batchOf(tiny, 16), stock: stockMLP(false), flops: flops(tiny, 16*32, 32*10),
		model: func(rng *rand.Rand) model {
			return nn.Sequential{nn.NewLinear(rng, 16, 32), nn.LayerFunc(ops.Sigmoid), nn.NewLinear(rng, 32, 10)}
		},
	}, {
		name: "train/mlp", torch: fmt.Sprintf("mlp(nn.ReLU, 784, %d, %d, 10)", s.wide, s.narrow), data: batchOf(s.batch, 784), stock: stockMLP(true),
		flops: flops(s.batch, 784*s.wide, s.wide*s.narrow+s.narrow*10),
		model: func(rng *rand.Rand) model {
			return nn.Sequential{nn.NewLinear(rng, 784, s.wide), relu, nn.NewLinear(rng, s.wide, s.narrow), relu, nn.NewLinear(rng, s.narrow, 10)}
		},
	}, {
		name: "train/cnn", torch: "cnn()", data: batchOf(s.batch, 1, 28, 28), stock: stockCNN, convolves: true,
		flops: flops(s.batch, 28*28*9*32, 14*14*9*32*64+3136*128+128*10),
		model: func(rng *rand.Rand) model {
			return nn.Sequential{
				nn.NewConv2D(rng, 1, 32, 3, nn.Padding(1)), relu, pool, nn.NewConv2D(rng, 32, 64, 3, nn.Padding(1)), relu, pool,
				flatten, nn.NewLinear(rng, 3136, 128), relu, nn.NewLinear(rng, 128, 10),
			}
		},
	}, {
		name: "train/gpt", torch: fmt.Sprintf("GPT(%d, %d, %d, %d)", layers, width, heads, length), mixed: s.gpu,
		flops: flops(batch*length, 0, layers*(12*width*width+length*width)+256*width),
		data: func() ([]*storage.Tensor, error) {
			ids, err := integers(1, 256, batch, length)
			if err != nil {
				return nil, err
			}
			labels, err := integers(2, 256, batch*length)
			return []*storage.Tensor{ids, labels}, err
		},
		model: func(rng *rand.Rand) model { return newGPT(rng, layers, width, heads, length) },
	}}
	if s.gpu {
		fed := steps[1]
		fed.name, fed.fromHost = fed.name+"/host", true
		steps = slices.Insert(steps, 2, fed)
	}
	return steps
}

func integers(seed uint64, below int64, shape ...int) (*storage.Tensor, error) {
	t, err := storage.New(storage.Int64, shape...)
	if err != nil {
		return nil, err
	}
	rng := rand.New(rand.NewPCG(seed, 0))
	return t, storage.Write(t.Storage(), func(data []int64) {
		for i := range data {
			data[i] = rng.Int64N(below)
		}
	})
}

func batchOf(shape ...int) func() ([]*storage.Tensor, error) {
	return func() ([]*storage.Tensor, error) {
		images, err := normals(storage.Float32, layout.Count(shape), false).shaped(shape...)()
		if err != nil {
			return nil, err
		}
		labels, err := integers(1, 10, shape[0])
		return append(images, labels), err
	}
}

type gpt struct {
	Pos  *graph.Variable
	Tok  *nn.Embedding
	Body nn.Sequential
}

func newGPT(rng *rand.Rand, layers, width, heads, length int) *gpt {
	pos, _ := storage.New(storage.Float32, length, width) // a nil tensor is reported when the variable is read
	m := &gpt{Pos: graph.NewVariable(pos), Tok: nn.NewEmbedding(rng, 256, width)}
	for range layers {
		m.Body = append(m.Body, &block{
			heads, nn.NewLayerNorm(width), nn.NewLayerNorm(width), nn.NewLinear(rng, width, 3*width), nn.NewLinear(rng, width, width),
			nn.Sequential{nn.NewLinear(rng, width, 4*width), nn.LayerFunc(ops.GELUTanh), nn.NewLinear(rng, 4*width, width)},
		})
	}
	m.Body = append(m.Body, nn.NewLayerNorm(width), nn.NewLinear(rng, width, 256))
	return m
}

func (m *gpt) Forward(ids node) node {
	return ops.Reshape(m.Body.Forward(ops.Add(m.Tok.Forward(ids), ids.Graph().Read(m.Pos))), -1, 256)
}

type block struct {
	heads    int
	N1, N2   *nn.LayerNorm
	QKV, Out *nn.Linear
	MLP      nn.Sequential
}

func (b *block) Forward(x node) node {
	shape := x.Shape()
	qkv := ops.Split(ops.Reshape(b.QKV.Forward(b.N1.Forward(x)), shape[0], shape[1], 3*b.heads, -1), 2, b.heads, b.heads, b.heads)
	head := func(x node) node { return ops.SwapAxes(x, 1, 2) }
	mixed := ops.Attention(head(qkv[0]), head(qkv[1]), head(qkv[2]), ops.Causal())
	x = ops.Add(x, b.Out.Forward(ops.Reshape(head(mixed), shape...)))
	return ops.Add(x, b.MLP.Forward(b.N2.Forward(x)))
}
