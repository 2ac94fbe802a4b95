package cpu_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The same convolutions are no chain if their inner images are results too.
func TestAChainOfConvolutionsHasTheBitsOfItsLinks(t *testing.T) {
	rng, chains := rand.New(rand.NewPCG(1, 2)), map[int]int{}
	pick := func(of ...int) int { return of[rng.IntN(len(of))] }
	for i := range uint64(60) {
		restore := kernel.SetThreads(pick(1, 2, 3))
		dt := []storage.DataType{storage.Float32, storage.Float64}[pick(0, 0, 0, 1)]
		batch, height, width, in, wide, out := pick(1, 1, 2, 7), pick(23, 40, 61), pick(9, 30), pick(3, 8, 20), pick(44, 96, 400), pick(5, 16)
		first, size, last, stride, dilation, padding, more := pick(1, 1, 3), pick(1, 3, 3, 5), pick(1, 1, 2), pick(1, 1, 2, 3), pick(1, 1, 2), pick(0, 1, 4), pick(1, 1, 1, 2)
		if wide > 100 {
			batch, width = 1, 9
		}
		inputs := []*storage.Tensor{
			normal(dt, i, batch, in, height, width), normal(dt, 1, wide, in, first, first), normal(dt, 2, more*wide, 1, size, size),
			normal(dt, 3, out, more*wide, last, 1), normal(dt, 4, wide, 1, 1), normal(dt, 5, height, 1),
		}
		activation := []func(x node, in []node) node{
			func(x node, _ []node) node { return x },
			func(x node, in []node) node { return ops.Clamp(ops.Add(x, in[4]), 0, 6) },
			func(x node, in []node) node { return ops.SiLU(ops.Mul(x, in[4])) },
			func(x node, in []node) node { return ops.Add(x, in[5]) }, // which differs from row to row
		}[pick(0, 1, 1, 2, 3)]
		run := func(results int) (plan string, y []float64) {
			f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
				a := activation(ops.Conv2D(in[0], in[1], ops.Padding(first/2)), in)
				b := ops.Tanh(ops.Conv2D(a, in[2], ops.Groups(wide), ops.Stride(stride), ops.Dilation(dilation), ops.Padding(padding)))
				return []node{ops.Cast(ops.Conv2D(b, in[3]), storage.Float64), a, b}[:results]
			})
			return must(f.Plan(inputs...)), must(storage.ToSlice[float64](must(f.Call(inputs...))[0]))
		}
		apart, want := run(3)
		plan, got := run(pick(1, 1, 1, 2))
		if restore(); strings.Contains(apart, "rows of {") || !slices.Equal(got, want) {
			t.Fatalf("this plan:\n%s\ngives other results than this:\n%s", plan, apart)
		}
		if _, chain, ok := strings.Cut(plan, "rows of {"); ok {
			chains[1+strings.Count(chain[:strings.Index(chain, "}")], ";")]++
		}
	}
	if chains[2] < 8 || chains[3] < 8 {
		t.Errorf("the counts of chains by their links are only %v", chains)
	}
}

// The tiles cannot do the Map if the convolution is a result too.
func TestAMapInTheTilesOfAConvolutionHasItsOwnBits(t *testing.T) {
	for _, groups := range []int{1, 32} {
		inputs := []*storage.Tensor{
			normal(storage.Float32, 1, 2, 32, 9, 20), normal(storage.Float32, 2, 32, 32/groups, 1, 3),
			normal(storage.Float32, 3, 3, 32, 1, 1), normal(storage.Float32, 4, 20),
		}
		for steps := range 32 {
			run := func(results int) []float32 {
				f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
					x := ops.Conv2D(in[0], in[1], ops.Groups(groups), ops.Padding(0, 1))
					y, row := ops.Mul(x, 0.3), func(i int) node { return ops.Slice(in[2], 0, i, i+1) }
					for i, next := range []func() node{
						func() node { return ops.Sub(y, row(0)) }, func() node { return ops.Mul(y, row(1)) }, func() node { return ops.Add(y, row(2)) },
						func() node { return ops.Add(y, in[3]) }, func() node { return ops.Clamp(y, 0, 0.5) },
					} {
						if steps>>i&1 != 0 {
							y = next()
						}
					}
					return []node{ops.Transpose(y, 0, 2, 3, 1), ops.Transpose(x, 0, 2, 3, 1)}[:results]
				})
				return must(storage.ToSlice[float32](must(f.Call(inputs...))[0]))
			}
			if !slices.Equal(run(1), run(2)) {
				t.Errorf("the steps %b differ with %d groups", steps, groups)
			}
		}
	}
}
