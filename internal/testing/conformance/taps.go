package conformance

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["taps"] = taps
	suites["CheckGrad"] = func(d device) {
		d.check(graph.CheckGrad(d.dev, func(_ *graph.Graph, in []node) []node {
			return []node{ops.CumSum(ops.Sin(in[0]), 0)}
		}, d.tensor(storage.Float64, vector(1, 2, 3))))
	}
}

func taps(d device) {
	var seen []*storage.Tensor
	keep := func(t *storage.Tensor) { seen = append(seen, t) }
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		y := ops.Tap(ops.Mul(ops.Tap(in[0], keep), 3), keep)
		ops.Tap(graph.Grad(ops.Sum(y), in[0])[0], keep) // no result depends on it
		return []node{ops.Add(y, 1)}
	})
	x := d.tensor(storage.Float32, vector(1, 2))
	for range 2 {
		d.check(f.CallInto([]*storage.Tensor{x}, x))
	}
	want := []array{vector(1, 2), vector(3, 6), vector(3, 3), vector(4, 7), vector(12, 21), vector(3, 3)}
	if len(seen) != len(want) {
		d.Fatalf("the taps ran %d times, want %d", len(seen), len(want))
	}
	for i, t := range seen {
		d.equal("a tapped value", d.array(t), want[i])
	}
	d.equal("the result", d.array(x), vector(13, 22))
}
