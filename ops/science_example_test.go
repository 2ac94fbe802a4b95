package ops_test

import (
	"math"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

func ExampleSolve() {
	show(func(g *graph.Graph) []*graph.Node {
		a, b := matrix(g, 4, 2, 2, 10), vector(g, 8, 22)
		return []*graph.Node{ops.Solve(a, b), ops.CholeskySolve(ops.Cholesky(a), b)}
	})
	// Output:
	// float32[2] [1 2]
	// float32[2] [1 2]
}

func ExampleRFFT() {
	show(func(g *graph.Graph) []*graph.Node {
		re, im := ops.RFFT(vector(g, 1, 2, 3, 4), 0)
		return []*graph.Node{re, im, ops.IRFFT(re, im, 0, 4)}
	})
	// Output:
	// float32[3] [10 -2 -2]
	// float32[3] [0 2 0]
	// float32[4] [1 2 3 4]
}

func ExampleHost() {
	show(func(g *graph.Graph) []*graph.Node {
		sides := vector(g, 3, 4)
		diagonal := ops.Host([]*graph.Node{sides}, nil,
			func(x [][]float64) ([]float64, error) { return []float64{math.Hypot(x[0][0], x[0][1])}, nil },
			func(x [][]float64, y, dy []float64) ([][]float64, error) {
				return [][]float64{{dy[0] * x[0][0] / y[0], dy[0] * x[0][1] / y[0]}}, nil
			})
		return []*graph.Node{diagonal, graph.Grad(diagonal, sides)[0]}
	})
	// Output:
	// float32[] 5
	// float32[2] [0.6 0.8]
}
