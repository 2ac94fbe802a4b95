package conformance

import (
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["taps"] = taps
	suites["taps of a failure"] = tapsOfAFailure
	suites["watches"], alone["watches"] = watches, true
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

// A call that fails shows the taps that the fault has no bearing on, with the numbers that it drew.
func tapsOfAFailure(d device) {
	var seen []array
	keep := func(t *storage.Tensor) { seen = append(seen, d.array(t)) }
	run := func(index float64) error {
		_, err := graph.Eval(d.dev, func(g *graph.Graph, in []node) []node {
			x := ops.Tap(ops.Uniform(g, graph.NewRNG(1), storage.Float32, 3), keep)
			ops.Tap(ops.IndexSelect(x, 0, in[0]), keep)
			return []node{ops.Tap(ops.Neg(x), keep)}
		}, d.tensor(storage.Int64, vector(index)))
		return err
	}
	d.check(run(0))
	if err := run(3); err == nil || len(seen) != 5 {
		d.Fatalf("got the error %v and %d taps, want an error and 5", err, len(seen))
	}
	d.equal("the tap before the fault", seen[3], seen[0])
	d.equal("the tap beside it", seen[4], seen[2])
}

func watches(d device) {
	for want, x := range map[string]array{"": vector(4, 1), "ops.Sqrt(float32[2]): it made a NaN": vector(4, -1), "ops.Sqrt(float32[2]): its gradient made an infinity": vector(4, 0)} {
		v := graph.NewVariable(d.tensor(storage.Float32, x))
		_, err := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
			roots, _ := ops.Scan(1, []node{g.Read(v)}, nil, func(x, _ []node) (_, _ []node) { return []node{ops.Sqrt(x[0])}, nil })
			g.Assign(v, graph.Grad(ops.Sum(roots[0]), g.Read(v))[0])
			return nil
		}, graph.WatchNaN(), graph.WatchInf()).Call()
		if want == "" {
			d.check(err)
			x = vector(0.25, 0.5)
		} else if err == nil || !strings.Contains(err.Error(), want) {
			d.Errorf("got %v, want %q", err, want)
		}
		_ = d.dev.Synchronize() // a GPU reports the fault once more
		value, err := v.Value()
		d.check(err)
		d.equal("the variable", d.array(value), x)
	}
}
