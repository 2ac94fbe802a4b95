package conformance

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["random views"], divided["random views"] = randomViews, true
	suites["flipped stack"] = flippedStack
}

// forSeeds runs a test for the usual number of seeds, or in the long form for as many as REEF_TEST_PROGRAMS says.
func (d device) forSeeds(usual int, test func(d device, seed uint64)) {
	if n, err := strconv.Atoi(os.Getenv("REEF_TEST_PROGRAMS")); err == nil {
		usual = n
	}
	for seed := range uint64(usual) {
		if isMine(fmt.Sprint(seed)) {
			d.run(fmt.Sprint(seed), func(d device) { test(d, seed) })
		}
	}
}

// flippedStack loads through negative strides at two neighbouring offsets, of which a compiler makes one address.
func flippedStack(d device) {
	rng := seeded("flipped stack")
	w, c := ints(-3, 3, 1, 3, 2, 2).draw(rng), ints(-3, 3, 2, 3, 2, 2).draw(rng)
	got := d.eval(func(_ *graph.Graph, in []node) []node {
		y := ops.CumSum(in[0], 0)
		return graph.Grad(ops.Sum(ops.Mul(ops.Mul(ops.Stack(3, y, y), in[1]), in[2])), in[0])
	}, d.tensor(storage.Float32, floats(2, 3, 2).draw(rng)), d.tensor(storage.Float32, w), d.tensor(storage.Float32, c))[0]
	d.equal("the gradient", got, generated(func(i int) (sum float64) {
		for j := i; j < 12; j += 6 {
			sum += w.data[2*j%12]*c.data[2*j] + w.data[2*j%12+1]*c.data[2*j+1]
		}
		return sum
	}, 2, 3, 2))
}

// randomViews tests index arithmetic. Its graphs move, add and multiply small whole numbers,
// so their values and gradients must equal those that the CPU has in Float64.
func randomViews(d device) {
	d.forSeeds(60, func(d device, seed uint64) {
		rng := rand.New(rand.NewPCG(seed, 8))
		shape := make([]int, 1+rng.IntN(3))
		for i := range shape {
			shape[i] = 1 + rng.IntN([]int{3, 3, 4, 9, 40}[rng.IntN(5)])
		}
		x, perm := ints(-2, 2, shape...).draw(rng), rng.Perm(len(shape))
		input := func(dt storage.DataType) *storage.Tensor {
			t, err := d.tensor(dt, x).Transpose(perm...)
			d.check(err)
			return t
		}
		build := func(_ *graph.Graph, in []node) []node {
			v := viewer{rand.New(rand.NewPCG(seed, 9)), d}
			y := in[0]
			for range 2 + v.IntN(6) {
				y = v.next(y)
			}
			return append(graph.Grad(ops.Sum(ops.Mul(y, v.constant(y, false))), in[0]), y)
		}
		want, got := d.call(graph.NewFunc(graph.CPU(), build), input(storage.Float64)), d.eval(build, input(storage.Float32))
		for i, what := range []string{"the gradient", "the value"} {
			d.near(what, got[i], want[i], 0, float64(int(want[i].largest())>>20)) // exact unless the numbers outgrow Float32
		}
	})
}

// viewer draws the ops of a graph.
type viewer struct {
	*rand.Rand
	d device
}

// constant returns whole numbers in the shape of x, or in one that broadcasts to it.
func (v viewer) constant(x node, broadcast bool) node {
	shape := x.Shape()
	for i := range shape {
		if broadcast && v.IntN(3) == 0 {
			shape[i] = 1
		}
	}
	return ops.Const(x.Graph(), v.d.tensor(x.DataType(), ints(-2, 2, shape...).draw(v.Rand)))
}

func (v viewer) next(x node) node {
	shape := x.Shape()
	axis, gap := v.IntN(len(shape)), v.IntN(len(shape)+1)
	choices := []func() node{
		func() node { return ops.Flip(x, axis) },
		func() node { return ops.Add(x, ops.Flip(x, v.Perm(len(shape))[:axis+1]...)) },
		func() node { return ops.CumSum(x, axis) },
		func() node { return ops.Mul(x, v.constant(x, true)) },
		func() node { return ops.Mul(x, v.constant(x, true)) },
		func() node { return ops.Transpose(x, v.Perm(len(shape))...) },
		func() node { return ops.Reshape(x, -1, shape[axis]) },
		func() node { return ops.SliceStep(x, axis, v.IntN(shape[axis]), shape[axis], 1+v.IntN(2)) },
		func() node { return ops.Pad(x, axis, v.IntN(3), v.IntN(3), 1) },
		func() node { return ops.Unsqueeze(ops.Sum(x, axis), axis) },
	}
	if len(shape) < 5 && layout.Count(shape) < 50_000 {
		choices = append(choices,
			func() node { return ops.Stack(gap, x, x) },
			func() node { return ops.Stack(len(shape), x, ops.Flip(x, axis)) },
			func() node { return ops.Concat(axis, x, ops.Flip(x, axis)) },
			func() node { return ops.Broadcast(ops.Unsqueeze(x, gap), slices.Insert(shape, gap, 2)...) })
	}
	return choices[v.IntN(len(choices))]()
}
