package ops_test

import (
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

// A balance that earns interest and takes a deposit each year, and how it depends on the rate.
func ExampleScan() {
	show(func(g *graph.Graph) []*graph.Node {
		start, rate, deposits := vector(g, 100), vector(g, 0.5), vector(g, 10, 20, 30)
		final, history := ops.Scan(3, []*graph.Node{start}, []*graph.Node{deposits}, func(carry, x []*graph.Node) (next, y []*graph.Node) {
			balance := ops.Add(ops.Mul(carry[0], ops.Add(rate, 1)), x[0])
			return []*graph.Node{balance}, []*graph.Node{ops.Squeeze(balance, 0)}
		})
		return []*graph.Node{history[0], graph.Grad(final[0], rate)[0]}
	})
	// Output:
	// float32[3] [160 260 420]
	// float32[1] [725]
}

// Newton's method for a square root, for as many steps as it needs.
func ExampleWhile() {
	show(func(g *graph.Graph) []*graph.Node {
		a := vector(g, 16)
		root := ops.While(20, []*graph.Node{a},
			func(x []*graph.Node) *graph.Node { return ops.Greater(ops.Abs(ops.Sub(ops.Mul(x[0], x[0]), a)), 1e-6) },
			func(x []*graph.Node) []*graph.Node {
				return []*graph.Node{ops.Mul(ops.Add(x[0], ops.Div(a, x[0])), 0.5)}
			})
		return append(root, graph.Grad(root[0], a)...)
	})
	// Output:
	// float32[1] [4]
	// float32[1] [0.125]
}

// The index is out of range, which would fail the call under Where.
func ExampleCond() {
	show(func(g *graph.Graph) []*graph.Node {
		table, index := vector(g, 7, 8, 9), ints(g, 5)
		return ops.Cond(ops.Less(index, 3),
			func() []*graph.Node { return []*graph.Node{ops.IndexSelect(table, 0, index)} },
			func() []*graph.Node { return []*graph.Node{vector(g, -1)} })
	})
	// Output:
	// float32[1] [-1]
}
