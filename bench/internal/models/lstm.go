package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
)

// LSTM is the shape of a recurrent network.
type LSTM struct{ Layers, Width, Classes int }

// LSTM256 has two layers of 256.
var LSTM256 = LSTM{Layers: 2, Width: 256, Classes: 10}

// Tagger maps [batch, time, width] features to logits for each step.
func (c LSTM) Tagger(rng *rand.Rand) nn.Layer {
	return nn.Sequential{nn.NewLSTM(rng, c.Width, c.Width, nn.Layers(c.Layers)), float32Weights(rng).linear(c.Width, c.Classes)}
}
