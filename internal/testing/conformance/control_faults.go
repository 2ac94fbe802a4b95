package conformance

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["control flow that does not run"] = untaken
	suites["control flow that faults"] = faultInLoop
	suites["control flow that a context ends"] = endlessLoop
	suites["control flow of many steps"] = manySteps
	suites["control flow over changing tensors"] = loopOverChangingTensors
	suites["control flow with half types"] = halfLoop
}

func (d device) index(i float64) *storage.Tensor {
	return d.tensor(storage.Int64, array{[]int{}, []float64{i}})
}

// untaken has an index that is out of range, and a gradient that is infinite, wherever the code does not run.
func untaken(d device) {
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		x, i := in[0], in[1]
		root := func() []node { return list(ops.Sqrt(ops.IndexSelect(x, 0, i))) }
		y := ops.Cond(ops.Less(i, 2), root, func() []node { return list(ops.Sum(x)) })[0]
		never := ops.While(5, list(y), func([]node) node { return ops.Less(i, 0) }, func([]node) []node { return root() })
		none, _ := ops.Scan(0, never, nil, func(_, _ []node) (_, _ []node) { return root(), nil })
		// The test is not made again once the limit is reached.
		last := ops.While(3, list(ops.Zeros(g, storage.Int64)), func(c []node) node { return ops.Less(ops.IndexSelect(x, 0, c[0]), 99) },
			func(c []node) []node { return list(ops.Add(c[0], 1)) })
		return list(none[0], graph.Grad(none[0], x)[0], last[0])
	})
	x := d.tensor(storage.Float32, vector(9, 4, 0))
	for range 3 {
		for i, want := range map[float64][]array{
			1: {vector(2).shaped(), vector(0, 0.25, 0), vector(3).shaped()},
			2: {vector(13).shaped(), vector(1, 1, 1), vector(3).shaped()},
			7: {vector(13).shaped(), vector(1, 1, 1), vector(3).shaped()},
		} {
			for j, got := range d.call(f, x, d.index(i)) {
				d.equal("a result", got, want[j])
			}
		}
	}
}

// faultInLoop updates a variable in place before the loop, and assigns another after it.
func faultInLoop(d device) {
	for name, loop := range map[string]func(table, i node) node{
		"scan": func(table, i node) node {
			final, _ := ops.Scan(4, list(i, ops.Sum(table)), nil, func(c, _ []node) (_, _ []node) {
				return list(ops.Add(c[0], 1), ops.Add(c[1], ops.IndexSelect(table, 0, c[0]))), nil
			})
			return final[1]
		},
		// It would never end if it went on past the fault.
		"while": func(table, i node) node {
			return ops.While(-1, list(i, ops.Sum(table)), func(c []node) node { return ops.NotEqual(c[0], 4) }, func(c []node) []node {
				return list(ops.Add(c[0], 1), ops.Add(c[1], ops.IndexSelect(table, 0, c[0])))
			})[1]
		},
	} {
		d.run(name, func(d device) {
			table, sum := d.variable(array{[]int{1000}, make([]float64, 1000)}), d.variable(vector(0).shaped())
			f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
				old := g.Read(table)
				g.Assign(table, ops.CopyAt(old, 0, ops.Mod(in[0], 2), ops.Add(ops.Slice(old, 0, 0, 1), 1)))
				g.Assign(sum, loop(g.Read(table), in[0]))
				return list(g.Read(sum))
			})
			for round := 1.0; round <= 3; round++ {
				d.equal("the sum", d.call(f, d.index(0))[0], vector(2*round).shaped())
				out, err := f.Call(d.index(998))
				if err == nil { // the device reports it late, and in both places
					_, err = out[0].Item()
					d.failsWith(err, "index 1000 is out of range")
					_, err = f.Call(d.index(0))
				}
				d.failsWith(err, "index 1000 is out of range")
				d.equal("the sum after a fault", d.value(sum), vector(2*round).shaped())
				d.equal("the table after a fault", vector(d.value(table).data[:2]...), vector(round, 0))
			}
		})
	}
}

func endlessLoop(d device) {
	state := d.variable(array{[]int{1000}, make([]float64, 1000)})
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		old := g.Read(state)
		g.Assign(state, ops.CopyRegion(old, ops.Add(ops.Slice(old, 0, 0, 1), 1)))
		return ops.While(-1, list(ops.Sum(g.Read(state)), in[0]), func(c []node) node { return ops.NotEqual(c[1], 0) },
			func(c []node) []node { return list(ops.Add(c[0], 1), ops.Sub(c[1], 2)) })[:1]
	})
	d.equal("a loop that ends", d.call(f, d.index(4))[0], vector(3).shaped())
	ctx, cancel := context.WithTimeout(d.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := f.CallContext(ctx, d.index(1)); !errors.Is(err, context.DeadlineExceeded) {
		d.Fatalf("got %v, want the context's error", err)
	}
	d.equal("the next call", d.call(f, d.index(4))[0], vector(4).shaped())
}

// manySteps has more than a GPU captures in a graph.
func manySteps(d device) {
	const steps = 40_000
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		final, _ := ops.Scan(steps, in[:1], nil, func(c, _ []node) (_, _ []node) { return list(ops.Mul(c[0], in[1])), nil })
		return append(final, graph.Grad(final[0], in[1])...)
	}, d.tensor(storage.Float64, vector(2)), d.tensor(storage.Float64, vector(1+1.0/steps)))
	d.near("the power", got[0], vector(2*math.Pow(1+1.0/steps, steps)), 1e-10, 0)
	d.near("its derivative", got[1], vector(2*steps*math.Pow(1+1.0/steps, steps-1)), 1e-10, 0)
}

// loopOverChangingTensors has a GPU replay a loop's graph, and then moves what it reads and writes.
func loopOverChangingTensors(d device) {
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		final, sums := ops.Scan(3, in[:1], in[1:], func(c, x []node) (_, _ []node) {
			next := list(ops.Add(c[0], ops.CumSum(x[0], 0)))
			return next, next
		})
		return append(final, sums...)
	})
	for round := range 4 {
		r := float64(round)
		start, rows := d.tensor(storage.Float32, vector(r, 0, 0)), d.tensor(storage.Float32, vector(1, 2, 3, 4, 5, 6, 7, 8, r).shaped(3, 3))
		out, err := f.Call(start, rows)
		d.check(err)
		for range 6 * round {
			d.check(f.CallInto(out, start, rows))
		}
		d.equal("the carry", d.array(out[0]), vector(r+12, 27, 36+r))
		d.equal("the outputs", d.array(out[1]), vector(r+1, 3, 6, r+5, 12, 21, r+12, 27, 36+r).shaped(3, 3))
	}
}

// halfLoop sums a gradient over more steps than a half type can count.
func halfLoop(d device) {
	for _, dt := range []storage.DataType{storage.Float16, storage.BFloat16} {
		got := d.eval(func(_ *graph.Graph, in []node) []node {
			_, ys := ops.Scan(4096, nil, in[1:], func(_, x []node) (_, _ []node) { return nil, list(ops.Mul(x[0], in[0])) })
			return graph.Grad(ops.Sum(ys[0]), in[0])
		}, d.tensor(dt, vector(1, 2, 3)), d.tensor(dt, array{[]int{4096, 3}, slices.Repeat([]float64{1, 2, 0.5}, 4096)}))
		d.equal(dt.String(), got[0], vector(4096, 8192, 2048))
	}
}
