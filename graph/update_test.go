package graph_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var rowUpdates = map[string]func(x, at, row node) node{
	"CopyAt":     func(x, at, row node) node { return ops.CopyAt(x, 0, at, row) },
	"CopyRegion": func(x, _, row node) node { return ops.CopyRegion(x, row, 7) },
	"IndexAdd":   func(x, at, row node) node { return ops.IndexAdd(x, 0, at, row) },
	"ScatterAdd": func(x, at, row node) node { return ops.ScatterAdd(x, 0, ops.Broadcast(at, row.Shape()...), row) },
}

// updatingRow returns a warm call that updates row 7 of a table, and returns that row of the result.
func updatingRow(update func(x, at, row node) node, rows int) (call func(), row *storage.Tensor) {
	table := graph.NewVariable(zeros(rows, 64))
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		g.Assign(table, update(g.Read(table), in[0], ops.Add(in[1], 1)))
		return []node{ops.SliceAt(g.Read(table), 0, in[0], 1)}
	})
	in := []*storage.Tensor{must(storage.FromSlice([]int64{7})), zeros(1, 64)}
	out := must(f.Call(in...))
	return func() { must(0, f.CallInto(out, in...)) }, out[0]
}

func TestWarmUpdatesOfARowAllocateNothing(t *testing.T) {
	for name, update := range rowUpdates {
		call, row := updatingRow(update, 500)
		wantElements(t, row, slices.Repeat([]float32{1}, 64)...)
		if n := testing.AllocsPerRun(10, call); n != 0 {
			t.Errorf("%s: %v allocations per call", name, n)
		}
	}
}

func BenchmarkUpdateOfOneRow(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(rowUpdates)) {
		for _, rows := range []int{500, 500_000} {
			b.Run(fmt.Sprint(name, "/", rows), func(b *testing.B) {
				call, _ := updatingRow(rowUpdates[name], rows)
				for b.Loop() {
					call()
				}
			})
		}
	}
}
