package conformance

import (
	"fmt"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["control flow"], divided["control flow"] = controlFlow, true }

// flow is control flow, either in the graph or written out with every step and both branches.
type flow struct {
	scan  func(steps int, carry, xs []node, body func(carry, x []node) (next, y []node)) (final, ys []node)
	while func(limit int, carry []node, cond func([]node) node, body func([]node) []node) []node
	cond  func(pred node, then, otherwise func() []node) []node
}

var (
	looped   = flow{ops.Scan, ops.While, ops.Cond}
	unrolled = flow{unrolledScan, unrolledWhile, bothBranches}
)

func unrolledScan(steps int, carry, xs []node, body func(carry, x []node) (next, y []node)) (final, ys []node) {
	var outputs [][]node
	for t := range steps {
		var x, y []node
		for _, all := range xs {
			x = append(x, ops.Squeeze(ops.Slice(all, 0, t, t+1), 0))
		}
		if carry, y = body(append([]node{}, carry...), x); t == 0 {
			outputs = make([][]node, len(y))
		}
		for i := range y {
			outputs[i] = append(outputs[i], y[i])
		}
	}
	for _, rows := range outputs {
		ys = append(ys, ops.Stack(0, rows...))
	}
	return carry, ys
}

func unrolledWhile(limit int, carry []node, cond func([]node) node, body func([]node) []node) []node {
	for range limit {
		carry = bothBranches(cond(carry), func() []node { return body(append([]node{}, carry...)) }, func() []node { return carry })
	}
	return carry
}

func bothBranches(pred node, then, otherwise func() []node) (out []node) {
	taken, others := then(), otherwise()
	for i := range taken {
		out = append(out, ops.Where(ops.Reshape(pred), taken[i], others[i]))
	}
	return out
}

func list(nodes ...node) []node { return nodes }

// flowCase makes results from a state h [b, n], inputs xs [steps, b, n], a matrix w [n, n] and a bias [n].
type flowCase func(f flow, rng *graph.RNG, h, xs, w, bias node) []node

func stepsOf(xs node) int { return xs.Shape()[0] }

func recur(h, x, w, bias node) node { return ops.Tanh(ops.Add(ops.Add(ops.MatMul(h, w), bias), x)) }

var flowCases = map[string]flowCase{
	"a recurrent net": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		final, ys := f.scan(stepsOf(xs), list(h), list(xs), func(c, x []node) (_, _ []node) {
			next := recur(c[0], x[0], ops.Transpose(w), bias)
			return list(next), list(next, ops.Mean(ops.Mul(next, c[0])))
		})
		return append(final, ys...)
	},
	"carries that swap, stay and are constant": func(f flow, _ *graph.RNG, h, xs, _, bias node) []node {
		final, ys := f.scan(stepsOf(xs), list(h, ops.Sin(h), bias, h), nil, func(c, _ []node) (_, _ []node) {
			return list(c[1], ops.Mul(ops.Flip(c[0], 0), ops.Cos(c[2])), c[2], ops.Cos(h)), list(c[3], bias, ops.Flip(c[1], 1))
		})
		return append(final, ys...)
	},
	"no carry": func(f flow, _ *graph.RNG, h, xs, w, _ node) []node {
		_, ys := f.scan(stepsOf(xs), nil, list(xs, ops.Flip(xs, 0)), func(_, x []node) (_, _ []node) {
			return nil, list(ops.Softmax(ops.MatMul(ops.Mul(x[0], x[1]), w), 1), x[1], ops.Add(ops.MatMul(h, w), x[0]))
		})
		return ys
	},
	"work that is the same in each step": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		final, _ := f.scan(stepsOf(xs), list(h), nil, func(c, _ []node) (_, _ []node) {
			return list(recur(c[0], ops.MatMul(h, w), ops.Div(w, ops.Norm(w, 2)), ops.Sigmoid(bias))), nil
		})
		return final
	},
	"a row read and written in each step": func(f flow, _ *graph.RNG, h, xs, w, _ node) []node {
		g, n := h.Graph(), w.Shape()[0]
		final, _ := f.scan(stepsOf(xs), list(xs), list(ops.Arange(g, storage.Int64, stepsOf(xs))), func(c, t []node) (_, _ []node) {
			before := ops.SliceAt(c[0], 0, ops.Maximum(ops.Sub(t[0], 1), 0), 1)
			row := ops.Add(ops.Mul(before, ops.IndexSelect(w, 0, ops.Mod(t[0], n))), ops.SliceAt(xs, 0, t[0], 1))
			return list(ops.CopyAt(c[0], 0, t[0], ops.Tanh(row))), nil
		})
		return final
	},
	"nested scans": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		final, ys := f.scan(stepsOf(xs), list(h), list(xs), func(c, x []node) (_, _ []node) {
			last, rows := f.scan(h.Shape()[0], list(bias), list(c[0]), func(inner, row []node) (_, _ []node) {
				next := recur(inner[0], ops.Mean(x[0], 0), w, row[0])
				return list(next), list(next)
			})
			return rows, last
		})
		return append(final, ys...)
	},
	"random numbers": func(f flow, rng *graph.RNG, h, xs, w, bias node) []node {
		g := h.Graph()
		final, ys := f.scan(stepsOf(xs), list(ops.Dropout(h, 0.25, rng)), list(xs), func(c, x []node) (_, _ []node) {
			inner, _ := f.scan(2, list(ops.Dropout(c[0], 0.25, rng)), nil, func(c, _ []node) (_, _ []node) {
				return list(recur(c[0], x[0], ops.Dropout(w, 0.5, rng), bias)), nil
			})
			return inner, list(ops.Uniform(g, rng, h.DataType(), 3))
		})
		return list(final[0], ys[0], ops.Uniform(g, rng, h.DataType(), 3))
	},
	"a gradient in each step": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		scaled := ops.Mul(bias, bias)
		final, _ := f.scan(stepsOf(xs), list(w), list(xs), func(c, x []node) (_, _ []node) {
			ofCarry, ofCaptured := graph.Grad(ops.Mean(recur(h, x[0], c[0], scaled)), c[0]), graph.Grad(ops.Mean(recur(h, x[0], w, scaled)), bias)
			return list(ops.Sub(c[0], ops.Add(ofCarry[0], ofCaptured[0]))), nil
		})
		return final
	},
	"a custom gradient": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		final, _ := f.scan(stepsOf(xs), list(h), list(xs), func(c, x []node) (_, _ []node) {
			in := recur(c[0], x[0], w, bias)
			return list(ops.Custom(ops.Sin(in), list(in), func(_, grad node) []node { return list(ops.Mul(grad, ops.Cos(in))) })), nil
		})
		return final
	},
	"recomputed steps": func(f flow, rng *graph.RNG, h, xs, w, bias node) []node {
		final, _ := f.scan(stepsOf(xs), list(h), list(xs), func(c, x []node) (next, _ []node) {
			h.Graph().Recompute(func() { next = list(recur(ops.Dropout(recur(c[0], x[0], w, bias), 0.25, rng), x[0], w, bias)) })
			return next, nil
		})
		return final
	},
	"a recomputed scan": func(f flow, _ *graph.RNG, h, xs, w, bias node) (out []node) {
		h.Graph().Recompute(func() {
			_, ys := f.scan(stepsOf(xs), list(h), list(xs), func(c, x []node) (_, _ []node) {
				next := recur(c[0], x[0], w, bias)
				return list(next), list(next)
			})
			out = list(ops.Mean(ops.Sin(ys[0]), 0))
		})
		return out
	},
	"while": func(f flow, _ *graph.RNG, h, xs, w, bias node) (out []node) {
		for _, until := range []int{0, 3, 99} { // no step, some, and the limit
			final := f.while(stepsOf(xs), list(h, ops.Zeros(h.Graph(), storage.Int32)), func(c []node) node { return ops.Less(c[1], until) }, func(c []node) []node {
				return list(recur(c[0], ops.IndexSelect(xs, 0, c[1]), w, bias), ops.Add(c[1], 1))
			})
			out = append(out, final[0], ops.Cast(final[1], h.DataType()))
		}
		return out
	},
	"branches": func(f flow, _ *graph.RNG, h, xs, w, bias node) (out []node) {
		for _, bound := range []float64{-9, 9} {
			out = append(out, f.cond(ops.Less(ops.Mean(h), bound),
				func() []node { return list(recur(h, h, w, bias), bias, ops.Mean(xs)) },
				func() []node { return list(h, ops.Mean(ops.Sin(w), 0), ops.Ones(h.Graph(), h.DataType())) })...)
		}
		return out
	},
	"branches and whiles in a scan": func(f flow, _ *graph.RNG, h, xs, w, bias node) []node {
		g := h.Graph()
		final, ys := f.scan(stepsOf(xs), list(h), list(xs, ops.Arange(g, storage.Int64, stepsOf(xs))), func(c, x []node) (_, _ []node) {
			next := f.cond(ops.Equal(ops.Mod(x[1], 3), 1), func() []node { return list(ops.Mul(c[0], x[0])) }, func() []node {
				return f.while(3, list(c[0], x[1]), func(c []node) node { return ops.Greater(c[1], 0) }, func(c []node) []node {
					return list(recur(c[0], x[0], w, bias), ops.Sub(c[1], 1))
				})[:1]
			})
			return next, next
		})
		return append(final, ys...)
	},
}

// derivatives returns the results of a case, and then their first and second derivatives.
func (c flowCase) derivatives(f flow) func(*graph.Graph, []node) []node {
	rng := graph.NewRNG(5)
	sum := func(nodes []node) (total node) {
		total = ops.Mean(ops.Sin(nodes[0]))
		for _, n := range nodes[1:] {
			total = ops.Add(total, ops.Mean(ops.Sin(n)))
		}
		return total
	}
	return func(_ *graph.Graph, in []node) []node {
		out := c(f, rng, in[0], in[1], ops.Mul(in[2], 1/float64(in[2].Shape()[0])), in[3])
		first := graph.Grad(sum(out), in...)
		return append(append(out, first...), graph.Grad(sum(first), in...)...)
	}
}

// controlFlow holds loops and branches against the same steps written out, which the CPU computes.
func controlFlow(d device) {
	for name, c := range flowCases {
		if !isMine(name) {
			continue
		}
		// The rows of the first are not aligned for vector loads, and the last has bands on the CPU.
		for _, size := range []struct {
			dt          storage.DataType
			steps, b, n int
		}{{storage.Float64, 5, 3, 5}, {storage.Float32, 1, 1, 3}, {storage.Float32, 4, 1031, 67}} {
			if size.b > 100 && (name == "nested scans" || testing.Short()) {
				size.b = 8
			}
			d.run(fmt.Sprint(name, size), func(d device) {
				rng := seeded(name)
				var in []*storage.Tensor
				for _, shape := range [][]int{{size.b, size.n}, {size.steps, size.b, size.n}, {size.n, size.n}, {size.n}} {
					in = append(in, d.tensor(size.dt, small(shape...).draw(rng)))
				}
				f, reference := graph.NewFunc(d.dev, c.derivatives(looped), graph.Training()), graph.NewFunc(graph.CPU(), c.derivatives(unrolled), graph.Training())
				for call := range 4 { // a GPU replays the later ones
					want := d.call(reference, in...)
					for i, got := range d.call(f, in...) {
						d.near(fmt.Sprint("call ", call, ", result ", i), got, want[i], 0, 1000*epsilon[size.dt]*max(want[i].largest(), 1e-3))
					}
				}
			})
		}
	}
}
