package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// ResNet is the shape of a residual network, with torchvision's strides.
type ResNet struct {
	Blocks     []int // in each stage
	Width      int   // of the first stage
	Bottleneck bool
}

// The shapes of ResNet-18 and ResNet-50.
var (
	ResNet18 = ResNet{Blocks: []int{2, 2, 2, 2}, Width: 64}
	ResNet50 = ResNet{Blocks: []int{3, 4, 6, 3}, Width: 64, Bottleneck: true}
)

// ImageClasses is the number of logits of the image models.
const ImageClasses = 1000

var (
	relu       = nn.LayerFunc(ops.ReLU)
	globalPool = nn.LayerFunc(func(x node) node { return ops.Mean(x, 2, 3) })
)

// Classifier maps [batch, 3, height, width] images to logits.
func (c ResNet) Classifier(rng *rand.Rand) nn.Layer {
	w, in := float32Weights(rng), c.Width
	pool := nn.LayerFunc(func(x node) node { return ops.MaxPool2D(x, 3, ops.Stride(2), ops.Padding(1)) })
	m := nn.Sequential{w.convNorm(3, in, 7, 2, 1), relu, pool}
	for stage, blocks := range c.Blocks {
		for i := range blocks {
			width, stride := c.Width<<stage, 1
			if stage > 0 && i == 0 {
				stride = 2
			}
			b, out := new(residual), width
			if c.Bottleneck {
				out *= 4
				b.Branch = nn.Sequential{w.convNorm(in, width, 1, 1, 1), relu, w.convNorm(width, width, 3, stride, 1), relu, w.closing(width, out, 1)}
			} else {
				b.Branch = nn.Sequential{w.convNorm(in, width, 3, stride, 1), relu, w.closing(width, out, 3)}
			}
			if in != out || stride > 1 {
				b.Shortcut = w.convNorm(in, out, 1, stride, 1)
			}
			m, in = append(m, b, relu), out
		}
	}
	return append(m, globalPool, w.linear(in, ImageClasses))
}

// residual adds two paths. An empty one is the identity.
type residual struct{ Branch, Shortcut nn.Sequential }

func (b *residual) Forward(x node) node { return ops.Add(b.Branch.Forward(x), b.Shortcut.Forward(x)) }
