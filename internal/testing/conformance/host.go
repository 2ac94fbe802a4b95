package conformance

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["host functions"] = hostFunctions
	suites["host functions in loops"] = hostLoops
	suites["host functions that fail"] = hostFaults
	suites["science: larger matrices"] = largerMatrices
	suites["science: refused matrices"] = refusedMatrices
}

var errNegative = errors.New("a negative number")

// hostRoot is the square root of a scalar, and fails for a negative one.
func hostRoot(x node) node {
	return ops.Host([]node{x}, nil, func(x [][]float64) ([]float64, error) {
		if x[0][0] < 0 {
			return nil, errNegative
		}
		return []float64{math.Sqrt(x[0][0])}, nil
	}, func(_ [][]float64, y, dy []float64) ([][]float64, error) { return [][]float64{{dy[0] / 2 / y[0]}}, nil })
}

func hostFunctions(d device) {
	scaled := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		y := ops.Host(in, []int{3}, func(x [][]float64) ([]float64, error) {
			for i := range x[0] {
				x[0][i] *= x[1][0] // in a copy
			}
			return x[0], nil
		}, func(x [][]float64, _, dy []float64) ([][]float64, error) {
			return [][]float64{{dy[0] * x[1][0], dy[1] * x[1][0], dy[2] * x[1][0]}, nil, nil}, nil
		})
		return append(graph.Grad(ops.Sum(ops.Mul(y, y)), in[0]), y, in[0])
	})
	for _, dt := range floatTypes {
		in := []*storage.Tensor{d.tensor(dt, vector(1, 2, 3)), d.tensor(storage.Int32, vector(2)), d.tensor(dt, vector().shaped(0))}
		for range 3 {
			for i, got := range d.call(scaled, in...) {
				d.equal(dt.String(), got, []array{vector(8, 16, 24), vector(2, 4, 6), vector(1, 2, 3)}[i])
			}
		}
	}
	d.check(graph.CheckGrad(d.dev, func(_ *graph.Graph, in []node) []node {
		y := ops.HostMap(ops.Transpose(in[0]), math.Sinh, math.Cosh, math.Sinh)
		return append(graph.Grad(ops.Sum(ops.Mul(y, y)), in[0]), y)
	}, d.tensor(storage.Float64, vector(1, -2, 0.3, 0.5).shaped(2, 2))))
}

func hostLoops(d device) {
	build := func(root func(node) node) *graph.Func {
		return graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
			x := ops.Reshape(in[0])
			final, _ := ops.Scan(5, []node{ops.Abs(x)}, nil, func(h, _ []node) (_, _ []node) { return []node{root(ops.Add(h[0], 3))}, nil })
			// For a negative x neither of these may take its root, not even ahead of the loop.
			shrunk := ops.While(20, []node{x}, func(h []node) node { return ops.Greater(h[0], 2) }, func(h []node) []node { return []node{ops.Sub(h[0], root(x))} })
			either := ops.Cond(ops.Greater(x, 0), func() []node { return []node{root(x)} }, func() []node { return []node{root(ops.Neg(x))} })
			out := slices.Concat(final, shrunk, either)
			for _, y := range out {
				out = append(out, graph.Grad(y, x)...)
			}
			return out
		})
	}
	hosted, plain := build(hostRoot), build(ops.Sqrt)
	for _, x := range []float64{30, -4, 1, 30} {
		in := d.tensor(storage.Float64, vector(x))
		got, want := d.call(hosted, in), d.call(plain, in)
		for i := range want {
			if !math.IsNaN(want[i].data[0]) { // the root of ops does not fail, so it does run ahead
				d.near("a result", got[i], want[i], 1e-14, 0)
			} else {
				d.equal("the gradient of a loop without steps", got[i], vector(1).shaped())
			}
		}
	}
}

// failure returns the error of a call, which a GPU may report only when a result is read.
func (d device) failure(f *graph.Func, in ...*storage.Tensor) error {
	out, err := f.Call(in...)
	if err == nil {
		_, err = out[0].To(graph.CPU())
	}
	return err
}

func hostFaults(d device) {
	total := graph.NewVariable(d.tensor(storage.Float64, vector(0).shaped()))
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		_, roots := ops.Scan(2, nil, in, func(_, x []node) (_, _ []node) { return nil, []node{hostRoot(x[0])} })
		sum := ops.Add(g.Read(total), ops.Sum(roots[0]))
		g.Assign(total, sum)
		return []node{sum}
	})
	for round := range 3 {
		err := d.failure(f, d.tensor(storage.Float64, vector(1, -1)))
		if located, ok := errors.AsType[*graph.Error](err); !ok || located.Op != "Host" || !errors.Is(err, errNegative) {
			d.Fatalf("got %v, want the function's error in a graph.Error", err)
		}
		d.equal("the total", d.call(f, d.tensor(storage.Float64, vector(4, 9)))[0], vector(float64(5*round+5)).shaped())
	}
}

func refusedMatrices(d device) {
	second := func(_, y node) node { return y }
	slope := func(a node) node { y, _ := ops.LogDet(a); return graph.Grad(y, a)[0] }
	for _, c := range []struct {
		op   func(node) node
		a    array
		want string
	}{
		{ops.Cholesky, vector(1, 0, 0, 1, 1, 2, 2, 1).shaped(2, 2, 2), "Cholesky(float64[2 2 2]): matrix 1 of the batch is not positive definite: its leading minor of order 2 has the pivot -3"},
		{ops.Cholesky, vector(math.NaN()).shaped(1, 1), "the matrix is not positive definite"},
		{ops.Inverse, vector(1, 2, 2, 4).shaped(2, 2), "Inverse(float64[2 2]): the matrix is singular"},
		{ops.Inverse, vector(1, 2, 3, 4, 5, 6, 7, 8, 9).shaped(3, 3), "the matrix is singular"},
		{slope, vector(1, 2, 2, 4).shaped(2, 2), "LogDet(float64[2 2]): the matrix is singular"},
		{func(a node) node { return ops.SolveTriangular(a, a, true) }, vector(1, 2, 3, 0).shaped(2, 2), "element 1 of its triangle's diagonal is zero"},
		{func(a node) node { return second(ops.Eigh(a)) }, vector(1, 0, math.Inf(1), 1).shaped(2, 2), "NaN or infinite"},
		{ops.SVDVals, vector(1, math.NaN()).shaped(1, 2), "NaN or infinite"},
	} {
		err := d.failure(graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{c.op(in[0])} }), d.tensor(storage.Float64, c.a))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			d.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

// largerMatrices checks the defining identities at sizes that are cut into blocks.
func largerMatrices(d device) {
	for _, n := range []int{9, 41, 150} {
		rng := seeded("larger")
		a, b := small(2, n, n).draw(rng), small(2, n+47, n).draw(rng)
		sides := d.eval(func(g *graph.Graph, in []node) []node {
			a, b, eye := in[0], in[1], ops.Broadcast(ops.Eye(g, storage.Float64, n), 2, n, n)
			t := func(x node) node { return ops.SwapAxes(x, -1, -2) }
			s := spd(a)
			lower := ops.Tril(s, 0)
			l, inverse := ops.Cholesky(lower), ops.Inverse(a)
			logDet, _ := ops.LogDet(a)
			q, r := ops.QR(b)
			w, v := ops.Eigh(lower)
			u, values, vt := ops.SVD(b)
			column := ops.Slice(a, -1, 0, 1)
			return []node{
				ops.MatMul(l, t(l)), s, ops.MatMul(s, ops.CholeskySolve(l, t(b))), t(b), ops.MatMul(s, ops.CholeskySolve(l, column)), column,
				graph.Grad(ops.Sum(ops.Mul(ops.MatMul(l, t(l)), ops.Sin(s))), lower)[0], ops.Sin(s),
				ops.MatMul(a, inverse), eye, graph.Grad(ops.Sum(logDet), a)[0], t(inverse), logDet, ops.Sum(ops.Log(ops.SVDVals(a)), -1),
				ops.MatMul(q, ops.Triu(r, 0)), b, ops.MatMul(t(q), q), eye,
				ops.MatMul(ops.Mul(v, ops.Unsqueeze(w, -2)), t(v)), s, ops.MatMul(t(v), v), eye, ops.Eigvalsh(s), w,
				ops.MatMul(ops.Mul(u, ops.Unsqueeze(values, -2)), vt), b, ops.MatMul(t(u), u), eye, ops.MatMul(vt, t(vt)), eye,
			}
		}, d.tensor(storage.Float64, a), d.tensor(storage.Float64, b))
		for i := 0; i < len(sides); i += 2 {
			d.near("identity "+string(rune('a'+i/2)), sides[i], sides[i+1], 0, 1e-11*sides[i+1].largest())
		}
	}
}
