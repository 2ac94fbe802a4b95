package batch

import (
	"cmp"
	"slices"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/pretrained/internal/sample"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// results returns the logits, and perhaps [batch, m.Greatest, 2] with the greatest and their ids.
func (m Model) results(logits *graph.Node) []*graph.Node {
	if vocabulary := logits.Shape()[1]; m.Greatest == 0 || vocabulary <= m.Greatest || vocabulary > 1<<24 {
		return []*graph.Node{logits}
	}
	values, ids := ops.TopK(logits, m.Greatest, 1)
	return []*graph.Node{logits, ops.Stack(2, values, ops.Cast(ids, storage.Float32))}
}

// fetch reads the last of those results, and the first only if a request asks for it.
func fetch(out []*storage.Tensor) (logitsOf func(row int) sample.Logits, err error) {
	all := sync.OnceValues(func() ([]float32, error) { return storage.ToSlice[float32](out[0]) })
	var pairs []float32
	if len(out) > 1 {
		pairs, err = storage.ToSlice[float32](out[1])
	} else {
		_, err = all()
	}
	rows, vocabulary := out[0].Shape()[0], out[0].Shape()[1]
	return func(row int) (l sample.Logits) {
		own := slices.Chunk(pairs[row*len(pairs)/rows:][:len(pairs)/rows], 2)
		for _, pair := range slices.SortedFunc(own, func(a, b []float32) int { return cmp.Compare(a[1], b[1]) }) {
			l.Greatest, l.IDs = append(l.Greatest, pair[0]), append(l.IDs, int(pair[1]))
		}
		l.All = func() ([]float32, error) {
			logits, err := all()
			if err != nil {
				return nil, err
			}
			return logits[row*vocabulary:][:vocabulary], nil
		}
		return l
	}, err
}
