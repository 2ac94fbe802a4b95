package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// MobileNet is the shape of a network of inverted residual blocks.
type MobileNet struct {
	First, Last int      // channels before and after the stages
	Stages      [][4]int // expansion, channels, blocks and stride
}

// MobileNetV2 is the shape of that network at a width of 1.
var MobileNetV2 = MobileNet{First: 32, Last: 1280, Stages: [][4]int{
	{1, 16, 1, 1}, {6, 24, 2, 2}, {6, 32, 3, 2}, {6, 64, 4, 2}, {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1},
}}

// Classifier maps [batch, 3, height, width] images to logits.
func (c MobileNet) Classifier(rng *rand.Rand) nn.Layer {
	w, in := float32Weights(rng), c.First
	relu6 := nn.LayerFunc(func(x node) node { return ops.Clamp(x, 0, 6) })
	m := nn.Sequential{w.convNorm(3, in, 3, 2, 1), relu6}
	for _, stage := range c.Stages {
		expansion, out, blocks, stride := stage[0], stage[1], stage[2], stage[3]
		for range blocks {
			var branch nn.Sequential
			wide := in * expansion
			if expansion > 1 {
				branch = append(branch, w.convNorm(in, wide, 1, 1, 1), relu6)
			}
			branch = append(branch, w.convNorm(wide, wide, 3, stride, wide), relu6)
			if in == out && stride == 1 {
				m = append(m, &residual{Branch: append(branch, w.closing(wide, out, 1))})
			} else {
				m = append(m, append(branch, w.convNorm(wide, out, 1, 1, 1)))
			}
			in, stride = out, 1
		}
	}
	return append(m, w.convNorm(in, c.Last, 1, 1, 1), relu6, globalPool, w.linear(c.Last, ImageClasses))
}
