package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// markedAtRandom returns the Func of a program's results and their derivatives of two orders. Its parts nest.
func (p program) markedAtRandom(seed uint64, mark marker) *graph.Func {
	var opts []graph.Option
	if seed%4 == 3 {
		opts = append(opts, graph.MixedPrecision())
	}
	return graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		rng, nodes := rand.New(rand.NewPCG(seed, 8)), slices.Clone(in)
		var run func(steps []programStep)
		run = func(steps []programStep) {
			for len(steps) > 0 {
				n := 1 + rng.IntN(len(steps))
				if rng.IntN(3) == 0 {
					mark(g, func() { run(steps[:n]) })
				} else {
					n, nodes = 1, append(nodes, steps[0].op(nodes[steps[0].a], nodes[steps[0].b]))
				}
				steps = steps[n:]
			}
		}
		run(p.steps)
		total := func(terms []node) node {
			sum := ops.Sum(ops.Sin(terms[0]))
			for _, term := range terms[1:] {
				sum = ops.Add(sum, ops.Sum(ops.Sin(term)))
			}
			return sum
		}
		var results, first []node
		for _, i := range p.results {
			results = append(results, nodes[i])
		}
		differentiate := func() { first = graph.Grad(total(results), in...) }
		if rng.IntN(4) == 0 {
			mark(g, differentiate)
		} else {
			differentiate()
		}
		if rng.IntN(2) == 0 {
			return append(first, total(results))
		}
		return slices.Concat(first, graph.Grad(total(first), in...), results)
	}, opts...)
}

func TestRecomputationRepeatsNoHostOp(t *testing.T) {
	d := device{t, graph.CPU()}
	run := func(mark marker) (grad array, calls int) {
		sine := symbolicSin{usersOp{"sine", func(x float64) float64 { calls++; return math.Sin(x) }}}
		grad = d.eval(func(g *graph.Graph, in []node) []node {
			y := in[0]
			mark(g, func() { y = ops.Sum(ops.Tanh(g.Adopt(must(gorgonia.ApplyOp(sine, ops.Exp(y).Gorgonia()))))) })
			return append(graph.Grad(y, in[0]), y)
		}, d.tensor(storage.Float64, vector(1, 2, 3)))[0]
		return grad, calls
	}
	want, _ := run(unmarked)
	got, calls := run(marked)
	if d.equal("the gradient", got, want); calls != 3 {
		t.Errorf("the op computed %d elements, want 3", calls)
	}
}

func TestRandomPartsKeepTheBits(t *testing.T) {
	device{t, graph.CPU()}.forSeeds(60, func(d device, seed uint64) {
		p := newProgram(d, seed)
		want := d.call(p.markedAtRandom(seed, unmarked), p.values[:3]...)
		for i, got := range d.call(p.markedAtRandom(seed, marked), p.values[:3]...) {
			d.equal(fmt.Sprint("result ", i), got, want[i])
			if !slices.EqualFunc(got.data, want[i].data, func(a, b float64) bool { return math.Signbit(a) == math.Signbit(b) }) {
				d.Errorf("result %d differs in a sign", i)
			}
		}
	})
}
