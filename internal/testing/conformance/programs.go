package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() { suites["random programs"], divided["random programs"] = randomPrograms, true }

// program is a random graph. Its first values are an input and two variables, and each step adds one.
type program struct {
	steps   []programStep
	values  []*storage.Tensor // computed one step at a time on the CPU, so without fusion
	results []int
	assigns [2]int
}

type programStep struct {
	op   func(a, b node) node
	a, b int
}

func newProgram(d device, seed uint64) program {
	rng := rand.New(rand.NewPCG(seed, 7))
	dt := []storage.DataType{storage.Float32, storage.Float32, storage.Float64}[seed%3]
	shape := [][]int{{4, 6, 4}, {5, 5}, {3, 17, 33}, {64, 64}, {2, 300, 256}, {1031, 3}, {6, 1, 6, 8}, {1031, 70}, {24, 60, 60}}[rng.IntN(9)]
	var p program
	for range 3 {
		p.values = append(p.values, d.tensor(dt, floats(shape...).draw(rng)))
	}
	for len(p.steps) < 25 {
		recent := func() int { return len(p.values) - 1 - rng.IntN(1+rng.IntN(len(p.values))) }
		s := programStep{a: recent(), b: recent()}
		s.op = randomOp(rng, p.values[s.a].Shape())
		if rng.IntN(5) == 0 {
			forward := s.op
			s.op = func(a, b node) node {
				a = ops.Copy(a) // so that b does not depend on it
				y := forward(a, b)
				return graph.VJP(y, ops.Sin(y), a)[0]
			}
		}
		// Ops that do not suit the shapes fail, and are left out.
		out, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
			y := s.op(in[0], in[1])
			if n := layout.Count(y.Shape()); n == 0 || n > 200_000 || len(y.Shape()) > 5 {
				return nil
			}
			return []node{y}
		}, p.values[s.a], p.values[s.b])
		if err == nil && len(out) == 1 && d.array(out[0]).largest() < 50 {
			p.steps, p.values = append(p.steps, s), append(p.values, out[0])
		}
	}
	for i, t := range p.values {
		if rng.IntN(5) == 0 || i == len(p.values)-1 {
			p.results = append(p.results, i)
		}
		if slices.Equal(t.Shape(), shape) && rng.IntN(2) == 0 {
			p.assigns[rng.IntN(2)] = i
		}
	}
	return p
}

// randomOp returns an op for a first operand of the given shape. It and its gradient
// are continuous, so that a difference in rounding stays small.
func randomOp(rng *rand.Rand, shape []int) func(a, b node) node {
	rank := len(shape)
	axis, perm := rng.IntN(max(rank, 1)), rng.Perm(rank)
	axes, size := perm[:rng.IntN(rank+1)], append(shape, 1)[axis]
	start, p := rng.IntN(size), []float64{2, 2.5, 3, 8}[rng.IntN(4)]
	regrouped := []int{-1, append(shape, 1)[rng.IntN(rank+1)]}
	all := []func(a, b node) node{
		ops.Add[node, node], ops.Sub[node, node], ops.Mul[node, node], ops.Add[node, node], ops.Mul[node, node],
		func(a, b node) node { return ops.Div(a, ops.Add(ops.Mul(b, b), 1)) },
		func(a, _ node) node { return ops.Sigmoid(a) },
		func(a, _ node) node { return ops.Tanh(a) },
		func(a, _ node) node { return ops.Pow(ops.Sigmoid(a), p) },
		func(a, _ node) node { return ops.Pow(ops.ReLU(a), 2) },
		func(a, _ node) node { return ops.Mul(a, 0.5) },
		func(a, _ node) node { return ops.Transpose(a, perm...) },
		func(a, b node) node { return ops.Add(ops.Reshape(ops.Transpose(a, perm...), a.Shape()...), b) },
		func(a, _ node) node { return ops.Reshape(a, regrouped...) },
		func(a, _ node) node { return ops.Slice(a, axis, start, size) },
		func(a, _ node) node { return ops.Broadcast(a, append([]int{2}, a.Shape()...)...) },
		func(a, _ node) node { return ops.Mean(a, axes...) },
		func(a, _ node) node { return ops.Sub(a, ops.Unsqueeze(ops.Mean(a, axis), axis)) },
		func(a, _ node) node { return ops.Unsqueeze(ops.Norm(ops.Exp(ops.Tanh(a)), p, axis), axis) },
		func(a, _ node) node { return ops.StopGradient(ops.Max(a, axes...)) },
		func(a, _ node) node { return ops.Softmax(a, axis) },
		func(a, b node) node { return ops.Concat(axis, a, b) },
		func(a, _ node) node { return ops.Flip(a, axis) },
		func(a, _ node) node {
			return ops.IndexSelect(a, axis, ops.Mod(ops.Mul(ops.Arange(a.Graph(), storage.Int64, size), 2), max(size, 1)))
		},
		func(a, b node) node {
			return ops.Mul(ops.MatMul(a, ops.SwapAxes(b, -1, -2)), 1/float64(append([]int{1}, shape...)[rank]))
		},
	}
	return all[rng.IntN(len(all))]
}

// run returns the results of the whole program as one Func, and then the variables.
func (p program) run(d device) []array {
	variables := []*graph.Variable{graph.NewVariable(p.values[1]), graph.NewVariable(p.values[2])}
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) (out []node) {
		nodes := []node{in[0], g.Read(variables[0]), g.Read(variables[1])}
		for _, s := range p.steps {
			nodes = append(nodes, s.op(nodes[s.a], nodes[s.b]))
		}
		for i, v := range variables {
			g.Assign(v, nodes[p.assigns[i]])
		}
		for _, i := range p.results {
			out = append(out, nodes[i])
		}
		return out
	})
	listing, err := f.Plan(p.values[0])
	d.check(err)
	d.Cleanup(func() {
		if d.Failed() {
			d.Log(listing)
		}
	})
	got := d.call(f, p.values[0])
	return append(got, d.value(variables[0]), d.value(variables[1]))
}

// randomPrograms holds fused, planned programs against their step-by-step evaluation.
func randomPrograms(d device) {
	d.forSeeds(60, func(d device, seed uint64) {
		p := newProgram(d, seed)
		for i, got := range p.run(d) {
			index := slices.Concat(p.results, p.assigns[:])[i]
			want := d.array(p.values[index])
			d.near(fmt.Sprint("value ", index), got, want, 0, 100*tolerance[p.values[0].DataType()]*max(want.largest(), 1))
		}
	})
}
