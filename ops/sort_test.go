package ops_test

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestLongRowsSortStablyInLittleMoreThanTheirResults(t *testing.T) {
	const rows, n = 2, 1<<18 + 77
	for _, distinct := range []int{1, 5, 1 << 24} {
		rng, data := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*n)
		for i := range data {
			data[i] = float32(rng.IntN(distinct) - distinct/2)
		}
		x, _ := storage.FromSlice(data, rows, n)
		f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			_, indices := ops.Sort(in[0], 1, ops.Descending())
			return []*graph.Node{indices}
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		out, err := f.Call(x)
		if runtime.ReadMemStats(&after); err != nil {
			t.Fatal(err)
		}
		if got, limit := int(after.TotalAlloc-before.TotalAlloc), 10*len(data)+runtime.GOMAXPROCS(0)<<19; got > limit {
			t.Errorf("sorting takes %d bytes, want at most %d", got, limit)
		}
		indices, _ := storage.ToSlice[int64](out[0])
		for r := range rows {
			row, order := data[r*n:][:n], indices[r*n:][:n]
			if !slices.IsSortedFunc(order, func(a, b int64) int { return cmp.Or(cmp.Compare(row[b], row[a]), cmp.Compare(a, b)) }) || len(slices.Compact(order)) != n {
				t.Errorf("row %d of %d distinct values is not in stable order", r, distinct)
			}
		}
	}
}
