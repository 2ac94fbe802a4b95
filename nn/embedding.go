package nn

import (
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Embedding looks up a vector for each index.
type Embedding struct {
	Weight *graph.Variable // [count, size]

	padding *int
	sparse  bool
}

// Sparse makes a training step of an embedding cost the rows that it looks up, and not the
// whole table. The optimizers of package optim then update only those rows and their moments,
// so momentum and weight decay leave the others alone. graph.Grad still returns a node of the
// table's shape. If the loss also uses the table as a whole, as a tied output layer does, all rows are updated.
func Sparse() LayerOption { return LayerOption{"Sparse", func(o *layerOptions) { o.sparse = true }} }

// NewEmbedding draws count vectors from the standard normal distribution. It takes [PaddingIndex] and [Sparse].
func NewEmbedding(rng *rand.Rand, count, size int, opts ...LayerOption) (layer *Embedding) {
	defer keepFailure(&layer)
	m, l := construct("NewEmbedding", layerOptions{}, opts, "PaddingIndex", "Sparse"), new(Embedding)
	l.sparse = m.sparse
	if i := m.paddingIndex; i != nil {
		m.require(-count <= *i && *i < count, "PaddingIndex %d is out of range for %d vectors", *i, count)
		l.padding = new((*i + count) % count)
	}
	l.Weight = m.drawn(rng, func(rng *rand.Rand, i int) float64 {
		if l.padding != nil && i/size == *l.padding {
			return 0
		}
		return rng.NormFloat64()
	}, count, size)
	l.announce()
	return l
}

// announce tells optimizers that are made from now on to keep the state of a sparse table.
// Params calls it too, since the weight may have been replaced.
func (l *Embedding) announce() {
	if l.sparse {
		graphs.Notes(l.Weight).Sparse.Store(true)
	}
}

// Forward maps Int32 or Int64 indices of any shape to [..., size]. An index out of range fails the call.
func (l *Embedding) Forward(indices *graph.Node) *graph.Node {
	constructed(l)
	u := begin("Embedding", indices)
	u.require(isIndex(indices), "the indices must be int32 or int64; use Cast")
	y := ops.IndexSelect(u.g.Read(l.Weight), 0, indices)
	lookups := graphs.Lookups(u.g, l.Weight)
	lookups.Sparse, lookups.Dense = lookups.Sparse || l.sparse, lookups.Dense || !l.sparse
	if l.padding == nil {
		return y
	}
	if !slices.Contains(lookups.Paddings, *l.padding) {
		lookups.Paddings = append(lookups.Paddings, *l.padding)
	}
	return ops.Where(ops.Unsqueeze(ops.Equal(ops.Cast(indices, storage.Int64), *l.padding), -1), ops.StopGradient(y), y)
}
