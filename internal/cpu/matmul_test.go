package cpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestHalfWeightsAreNeverWidenedAsAWhole(t *testing.T) {
	const side = 320
	for _, dt := range []storage.DataType{storage.BFloat16, storage.Float16} {
		for _, rows := range []int{1, 8, 40} {
			// The gradient reads the weights in the other layout.
			build := func(g *graph.Graph, in []node) []node {
				y := ops.MatMul(in[0], ops.Transpose(ops.Cast(in[1], storage.Float32)))
				return []node{y, graph.Grad(ops.Sum(ops.Mul(y, y)), in[0])[0]}
			}
			x, narrow, wide := normal(storage.Float32, 1, rows, side), normal(dt, 2, side, side), must(storage.New(storage.Float32, side, side))
			must(0, storage.Copy(wide, narrow))
			f := graph.NewFunc(graph.CPU(), build)
			var kernels, bytes int
			must(fmt.Sscanf(must(f.Plan(x, narrow)), "%d kernels, %d bytes", &kernels, &bytes))
			if bytes >= 2*side*side {
				t.Errorf("%d rows with weights of %v take %d bytes", rows, dt, bytes)
			}
			want := must(f.Call(x, wide))
			for i, got := range must(f.Call(x, narrow)) {
				if !slices.Equal(must(storage.ToSlice[float32](got)), must(storage.ToSlice[float32](want[i]))) {
					t.Errorf("%d rows with weights of %v: result %d is not that of the same weights in Float32", rows, dt, i)
				}
			}
		}
	}
}
