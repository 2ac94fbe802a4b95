package cuda

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// recurrence maps [steps, rows, units] to some results, and also returns what they depend on.
type recurrence func(g *graph.Graph, x *graph.Node) (results, weights []*graph.Node)

// ownCell is a Scan of a function that may multiply by two matrices, with so many times the units for their rows and columns.
func ownCell(a, b [2]int, cell func(h, x *graph.Node, a, b func(*graph.Node) *graph.Node) *graph.Node) func(storage.DataType, int) recurrence {
	return func(dt storage.DataType, units int) recurrence {
		var variables []*graph.Variable
		for i, parts := range [][2]int{a, b} {
			variables = append(variables, graph.NewVariable(filled(dt, normal(uint64(i+2), 0.7/math.Sqrt(float64(parts[0]*units))), parts[0]*units, parts[1]*units)))
		}
		return func(g *graph.Graph, x *graph.Node) (_, weights []*graph.Node) {
			weights = []*graph.Node{g.Read(variables[0]), g.Read(variables[1])}
			by := func(w *graph.Node) func(*graph.Node) *graph.Node {
				return func(h *graph.Node) *graph.Node { return ops.MatMul(h, w) }
			}
			final, all := ops.Scan(x.Shape()[0], []*graph.Node{ops.Mean(x, 0)}, []*graph.Node{x}, func(h, x []*graph.Node) (_, _ []*graph.Node) {
				next := []*graph.Node{cell(h[0], x[0], by(weights[0]), by(weights[1]))}
				return next, next
			})
			return append(final, all...), weights
		}
	}
}

var recurrences = map[string]func(dt storage.DataType, units int) recurrence{
	"lstm": func(_ storage.DataType, units int) recurrence {
		l := nn.NewLSTM(rand.New(rand.NewPCG(1, 2)), units, units)
		return func(g *graph.Graph, x *graph.Node) (_, _ []*graph.Node) {
			y, h, c := l.ForwardWith(ops.SwapAxes(x, 0, 1), nil, nil, nil)
			return []*graph.Node{y, h, c}, nn.Params(l).Read(g)
		}
	},
	"padded gru": func(_ storage.DataType, units int) recurrence {
		l := nn.NewGRU(rand.New(rand.NewPCG(1, 2)), units, units, nn.Bidirectional())
		return func(g *graph.Graph, x *graph.Node) (_, _ []*graph.Node) {
			lengths := ops.Minimum(ops.Add(ops.Arange(g, storage.Int64, x.Shape()[1]), 2), x.Shape()[0])
			y, h := l.ForwardWith(ops.SwapAxes(x, 0, 1), lengths, nil)
			return []*graph.Node{y, h}, nn.Params(l).Read(g)
		}
	},
	"two products": ownCell([2]int{1, 2}, [2]int{2, 1}, func(h, x *graph.Node, a, b func(*graph.Node) *graph.Node) *graph.Node {
		return ops.Tanh(ops.Add(x, b(ops.Sin(a(h)))))
	}),
	"joined input, weights used twice": ownCell([2]int{2, 1}, [2]int{1, 1}, func(h, x *graph.Node, a, b func(*graph.Node) *graph.Node) *graph.Node {
		return b(ops.Tanh(b(ops.Tanh(a(ops.Concat(1, x, h))))))
	}),
	"no product": func(storage.DataType, int) recurrence {
		return func(_ *graph.Graph, x *graph.Node) (_, _ []*graph.Node) {
			final, all := ops.Scan(x.Shape()[0], []*graph.Node{ops.Mean(ops.Concat(2, x, ops.Neg(x)), 0)}, []*graph.Node{x}, func(h, x []*graph.Node) (_, _ []*graph.Node) {
				units := x[0].Shape()[1]
				both := ops.Split(h[0], 1, units, units)
				return []*graph.Node{ops.Concat(1, ops.Mul(both[1], ops.Sigmoid(x[0])), ops.Tanh(ops.Sub(x[0], both[0])))}, both[:1]
			})
			return append(final, all...), nil
		}
	},
	"flipped": ownCell([2]int{1, 1}, [2]int{1, 1}, func(h, x *graph.Node, a, b func(*graph.Node) *graph.Node) *graph.Node {
		return ops.Tanh(ops.Add(b(x), ops.Flip(a(h), 1)))
	}),
}

func gradientsOf(r recurrence, opts ...graph.Option) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			results, weights := r(g, in[0])
			loss := ops.Sum(ops.Sin(results[0]))
			for _, y := range results[1:] {
				loss = ops.Add(loss, ops.Sum(ops.Sin(y)))
			}
			return append(results, graph.Grad(loss, append(weights, in[0])...)...)
		}, opts...)
	}
}

// cellsOf returns the kernels that each run a whole loop on an H100, and counts the other loops.
func cellsOf(p *plan.Plan, general bool) (kernels []codegen.Source, others int) {
	program := must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132, CooperativeBytes: 227 << 10, Libraries: new(offline), General: general}))
	for _, s := range program.Steps {
		if s.Loop == nil && strings.HasPrefix(s.Source.Entry(), "cells") {
			kernels = append(kernels, s.Source)
		}
	}
	return kernels, len(loopsOf(program))
}

func recurrentPlan(name string, dt storage.DataType, steps, rows, units int, opts ...graph.Option) *plan.Plan {
	return planOf(gradientsOf(recurrences[name](dt, units), opts...), must(storage.New(dt, steps, rows, units)))
}

func TestARecurrentLoopIsOneKernel(t *testing.T) {
	for name := range recurrences {
		for _, size := range [][3]int{{200, 32, 256}, {5, 1, 67}} {
			for _, opts := range [][]graph.Option{nil, {graph.MixedPrecision()}} {
				p := recurrentPlan(name, storage.Float32, size[0], size[1], size[2], opts...)
				if kernels, others := cellsOf(p, false); (len(kernels) == 0) != (name == "flipped") || (others > 0) != (name == "flipped") {
					t.Errorf("%s of %v has %d loops in one kernel, and %d others:\n%v", name, size, len(kernels), others, p)
				}
			}
		}
	}
}

func TestCellsThatTheDeviceCannotHoldAreQueuedByStep(t *testing.T) {
	for _, size := range [][2]int{{4096, 256}, {2, 1000}} {
		if kernels, _ := cellsOf(recurrentPlan("lstm", storage.Float32, 3, size[0], size[1]), false); len(kernels) > 0 {
			t.Errorf("%d rows of %d units take one kernel", size[0], size[1])
		}
	}
}

// sumsPlan is a Scan that adds a row of its own to each carry, and stacks the sums.
func sumsPlan(dt storage.DataType, carries, steps, units int) *plan.Plan {
	var inputs []*storage.Tensor
	for range carries {
		inputs = append(inputs, must(storage.New(dt, steps, 1)))
	}
	return planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, rows []*graph.Node) []*graph.Node {
			first := slices.Repeat([]*graph.Node{ops.Zeros(g, dt, units)}, carries)
			final, all := ops.Scan(steps, first, rows, func(h, x []*graph.Node) (next, _ []*graph.Node) {
				for i := range h {
					next = append(next, ops.Add(h[i], x[i]))
				}
				return next, next
			})
			return append(final, all...)
		})
	}, inputs...)
}

func TestLoopsThatAreTooMuchForOneKernelAreQueuedByStep(t *testing.T) {
	for _, c := range []struct {
		dt                             storage.DataType
		carries, steps, units, kernels int
	}{
		{storage.Float32, 100, 3, 5, 1},
		{storage.Float32, 200, 3, 5, 0}, // for its parameters
		{storage.Float32, 1, 1 << 12, 1 << 20, 1},
		{storage.Float64, 1, 1 << 12, 1 << 20, 0}, // for its time
	} {
		if kernels, others := cellsOf(sumsPlan(c.dt, c.carries, c.steps, c.units), false); len(kernels) != c.kernels || others != 1-c.kernels {
			t.Errorf("%+v has %d loops in one kernel, and %d others", c, len(kernels), others)
		}
	}
}

func TestGeneralCellsServeOtherLengthsAndBatches(t *testing.T) {
	a, _ := cellsOf(recurrentPlan("padded gru", storage.Float32, 9, 5, 40), true)
	if b, _ := cellsOf(recurrentPlan("padded gru", storage.Float32, 70, 33, 40), true); len(a) == 0 || !slices.Equal(a, b) {
		t.Errorf("the kernels differ:\n%s\n%s", codegen.Module(a...), codegen.Module(b...))
	}
}

func TestCellsCompile(t *testing.T) {
	for dt, name := range map[storage.DataType]string{storage.Float32: "two products", storage.BFloat16: "two products", storage.Float64: "no product"} {
		p := recurrentPlan(name, dt, 3, 9, 21)
		exact, _ := cellsOf(p, false)
		general, _ := cellsOf(p, true)
		source{codegen.Module(exact...), codegen.Module(general...)}.expectCompiles(t, dt.String(), 80, 90)
	}
}

func TestCellsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for name, build := range recurrences {
		for i, size := range [][3]int{{2, 1, 5}, {7, 13, 67}, {20, 32, 256}, {4, 250, 144}} {
			run := func(kind string, dt storage.DataType, tolerance float64, opts ...graph.Option) {
				t.Run(fmt.Sprint(name, "/", kind, size), func(t *testing.T) {
					t.Parallel()
					expectFuncAsOnTheCPU(t, name, dev, gradientsOf(build(dt, size[2]), opts...), tolerance, filled(dt, normal(1, 1), size[:]...))
				})
			}
			run("float32", storage.Float32, 1e-5)
			if run("mixed", storage.Float32, 0x1p-5, graph.MixedPrecision()); i == 1 && name == "two products" {
				run("float16", storage.Float16, 0x1p-7)
			}
		}
	}
}

// Each call has new tensors, for which the graph is patched.
func TestCellsRepeatTheirBits(t *testing.T) {
	dev := open(t)
	f, x := gradientsOf(recurrences["lstm"](storage.Float32, 200), graph.MixedPrecision())(dev), filled(storage.Float32, normal(1, 1), 300, 20, 200)
	first := must(f.Call(x))
	for call := range 8 {
		for i, y := range must(f.Call(x)) {
			if !slices.Equal(values(y), values(first[i])) {
				t.Fatalf("result %d differs in call %d", i, call)
			}
		}
	}
}
