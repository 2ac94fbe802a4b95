// Package models has well-known networks with random weights, written in plain nn
// and ops. Each has a PyTorch twin in bench/twins whose variables have the same names.
package models

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

// weights draws variables on all cores, at scales that keep the activations near 1.
// A result then depends on every layer, and nothing decays into subnormal numbers.
type weights struct {
	rng      *rand.Rand
	dataType storage.DataType
}

func float32Weights(rng *rand.Rand) weights { return weights{rng, storage.Float32} }

// draw returns uniform numbers with a standard deviation of std.
func (w weights) draw(std float64, shape ...int) *graph.Variable {
	const chunk = 1 << 18
	n, bound := layout.Count(shape), float32(std*math.Sqrt(3))
	data := make([]float32, n)
	var wg sync.WaitGroup
	for first := 0; first < n; first += chunk {
		source := rand.NewPCG(w.rng.Uint64(), 0)
		wg.Go(func() {
			for i := first; i < min(first+chunk, n); i++ {
				data[i] = float32(int32(source.Uint64())) * 0x1p-31 * bound
			}
		})
	}
	wg.Wait()
	return w.variable(data, shape...)
}

// variable converts data to the weights' type. Each use of the result reports a failure.
func (w weights) variable(data []float32, shape ...int) *graph.Variable {
	t, err := storage.FromSlice(data, shape...)
	if err == nil && w.dataType != storage.Float32 {
		wide := t
		t, err = storage.New(w.dataType, shape...)
		err = errors.Join(err, storage.Copy(t, wide))
	}
	if err != nil {
		t = nil
	}
	return graph.NewVariable(t)
}

// smallStd is that of biases and embeddings.
const smallStd = 0.02

func (w weights) projection(in, out int) *nn.Linear {
	return &nn.Linear{Weight: w.draw(1/math.Sqrt(float64(in)), out, in)}
}

func (w weights) linear(in, out int) *nn.Linear {
	l := w.projection(in, out)
	l.Bias = w.draw(smallStd, out)
	return l
}

func (w weights) embedding(count, size int) *nn.Embedding {
	return &nn.Embedding{Weight: w.draw(smallStd, count, size)}
}

// convNorm is a convolution that keeps the image's size at stride 1, and a batch norm.
func (w weights) convNorm(in, out, kernel, stride, groups int) nn.Sequential {
	conv := nn.NewConv2D(w.rng, in, out, kernel, nn.Stride(stride), nn.Padding(kernel/2), nn.Groups(groups), nn.NoBias())
	conv.Weight = w.draw(math.Sqrt(2/float64(in/groups*kernel*kernel)), conv.Weight.Shape()...)
	return nn.Sequential{conv, nn.NewBatchNorm(out)}
}

// closing is a convNorm that ends a residual branch, and so starts with a small scale.
func (w weights) closing(in, out, kernel int) nn.Sequential {
	layers := w.convNorm(in, out, kernel, 1, 1)
	layers[1].(*nn.BatchNorm).Weight = w.draw(0.2, out)
	return layers
}
