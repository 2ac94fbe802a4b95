package models

import (
	"math/rand/v2"

	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
)

// Recommender is the shape of a matrix factorisation whose tables have sparse gradients.
type Recommender struct{ Users, Items, Width, Ratings int }

// MillionUsers has a table of 1,000,000 × 64.
var MillionUsers = Recommender{Users: 1_000_000, Items: 100_000, Width: 64, Ratings: 5}

// Rater maps [batch, 2] pairs of a user and an item, which is hashed into its table, to logits for the ratings.
func (c Recommender) Rater(rng *rand.Rand) nn.Layer {
	table := func(rows int) *nn.Embedding { return nn.NewEmbedding(rng, rows, c.Width, nn.Sparse()) }
	return &rater{table(c.Users), table(c.Items), float32Weights(rng).linear(c.Width, c.Ratings)}
}

type rater struct {
	Users, Items *nn.Embedding
	Head         *nn.Linear
}

func (m *rater) Forward(pairs node) node {
	column := func(i int) node { return ops.Squeeze(ops.Slice(pairs, 1, i, i+1), 1) }
	return m.Head.Forward(ops.Mul(m.Users.Forward(column(0)), m.Items.Forward(ops.Mod(column(1), m.Items.Weight.Shape()[0]))))
}
