package cuda

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// planner is a device that only keeps the plan it would run on a GPU.
type planner struct {
	backend.Program
	plan *plan.Plan
}

func (*planner) Target() ir.Target               { return lower.Target }
func (p *planner) NewExecutor() backend.Executor { return p }
func (*planner) Bytes() int                      { return 0 }
func (p *planner) Compile(_ context.Context, q *plan.Plan) (backend.Program, error) {
	p.plan = q
	return p, nil
}

func planOf(newFunc func(graph.Device) *graph.Func, in ...*storage.Tensor) *plan.Plan {
	p := new(planner)
	must(newFunc(&Device{handle: backend.NewHandle(p, nil)}).Plan(in...))
	return p.plan
}

func planOfBuild(build func(in []*graph.Node) []*graph.Node, in ...*storage.Tensor) *plan.Plan {
	return planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return build(in) })
	}, in...)
}

// rowPrograms take two matrices of one shape.
var rowPrograms = map[string]struct {
	launches int // for 4096 rows of 384
	build    func(x, g *graph.Node) []*graph.Node
}{
	"std":     {1, func(x, _ *graph.Node) []*graph.Node { return []*graph.Node{ops.Std(x, 1, 1)} }},
	"softmax": {1, func(x, g *graph.Node) []*graph.Node { y := ops.Softmax(x, 1); return append(graph.VJP(y, g, x), y) }},
	"layer norm": {2, func(x, g *graph.Node) []*graph.Node {
		y := ops.Standardize(x, 1e-5, 1)
		grad := graph.VJP(y, g, x)[0]
		return []*graph.Node{y, grad, ops.Sum(ops.Abs(grad), 0)}
	}},
	"columns": {1, func(x, g *graph.Node) []*graph.Node {
		y := ops.Exp(ops.Mul(x, g))
		return []*graph.Node{y, ops.Sum(y, 0), ops.Neg(y)}
	}},
	"two column sums": {1, func(x, g *graph.Node) []*graph.Node {
		y := ops.Mul(ops.Add(x, ops.Slice(g, 0, 0, 1)), g)
		return []*graph.Node{ops.Mean(y, 0), ops.Sum(ops.Abs(g), 0)}
	}},
	"one of each": {1, func(x, g *graph.Node) []*graph.Node {
		top := ops.Max(x, 1)
		return []*graph.Node{ops.Broadcast(ops.Unsqueeze(top, 1), x.Shape()...), ops.ArgMax(x, 1), ops.Norm(ops.Add(x, g), 2.5, 1), ops.Norm(x, 0, 1)}
	}},
}

func rowFunc(name string) func(graph.Device) *graph.Func {
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return rowPrograms[name].build(in[0], in[1]) })
	}
}

func TestRowProgramsTakeFewLaunches(t *testing.T) {
	x := must(storage.New(storage.Float32, 4096, 384))
	for name, c := range rowPrograms {
		p := planOf(rowFunc(name), x, x)
		if s := schedule.New(p, everyEpilogue); len(s.Launches) != c.launches || s.Arena != 0 {
			t.Errorf("%s takes %d launches and %d bytes, want %d and none, for\n%v", name, len(s.Launches), s.Arena, c.launches, p)
		}
	}
}

// expectFuncAsOnTheCPU takes a tolerance relative to the largest element of each result.
func expectFuncAsOnTheCPU(t *testing.T, name string, dev *Device, newFunc func(graph.Device) *graph.Func, tolerance float64, in ...*storage.Tensor) {
	t.Helper()
	got := must(newFunc(dev).Call(in...))
	for i, result := range must(newFunc(graph.CPU()).Call(in...)) {
		want := values(result)
		bound := tolerance * max(slices.Max(want), -slices.Min(want))
		expectNear(t, fmt.Sprint(name, ", result ", i), values(got[i]), want, func(int) float64 { return bound })
	}
}

func TestRowProgramsMatchTheCPU(t *testing.T) {
	dev := openTwice(t)
	for dt, tolerance := range map[storage.DataType]float64{storage.Float32: 2e-6, storage.Float64: 1e-13, storage.BFloat16: 0x1p-7} {
		for _, shape := range [][]int{{7, 5}, {9001, 8}, {4099, 384}, {301, 1001}, {5, 6000}, {3, 16384}} {
			t.Run(fmt.Sprint(dt, shape), func(t *testing.T) {
				t.Parallel()
				x, g := filled(dt, normal(1, 1), shape...), filled(dt, normal(2, 1), shape...)
				for name := range rowPrograms {
					expectFuncAsOnTheCPU(t, name, dev, rowFunc(name), tolerance, x, g)
				}
			})
		}
	}
}

func TestMixedLogitsAreNotStoredInFloat32(t *testing.T) {
	p := planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return graph.Grad(nn.CrossEntropy(ops.MatMul(in[0], in[1]), in[2]), in[1])
		}, graph.MixedPrecision())
	}, must(storage.New(storage.Float32, 64, 8)), must(storage.New(storage.Float32, 8, 30_000)), must(storage.New(storage.Int64, 64)))
	if slices.ContainsFunc(p.Buffers, func(b plan.Buffer) bool { return b.Bytes() > 2*64*30_000 }) {
		t.Errorf("they are, in\n%v", p)
	}
}

// trainingPlan is that of a perceptron with many equal layers.
func trainingPlan(layers int) *plan.Plan {
	sizes := slices.Repeat([]int{16}, layers+1)
	return planOf(func(dev graph.Device) *graph.Func { return newTrainer(dev, sizes...).Func },
		must(storage.New(storage.Float32, 32, 16)), must(storage.New(storage.Int64, 32)))
}

func TestAssignmentsShareLaunchesAndComeLast(t *testing.T) {
	launches := schedule.New(trainingPlan(40), everyEpilogue).Launches
	commits := (*schedule.Task).Commits
	first := slices.IndexFunc(launches, func(l *schedule.Launch) bool { return slices.ContainsFunc(l.Tasks, commits) })
	assignments := 0
	for _, l := range launches[first:] {
		for _, task := range l.Tasks {
			if assignments++; !commits(task) {
				t.Fatal("other work runs beside an assignment, or after one")
			}
		}
	}
	if n := len(launches) - first; assignments != 81 || n > 3 {
		t.Errorf("%d assignments take %d launches, want 81 in at most 3", assignments, n)
	}
}

func TestDeepTrainingMatchesTheCPU(t *testing.T) {
	train := func(dev graph.Device) []float64 {
		step := newTrainer(dev, append(slices.Repeat([]int{16}, 40), 10)...)
		for seed := range 3 {
			must(step.Call(step.batch(dev, seed, 32)))
		}
		var weights []float64
		for _, p := range nn.Params(step.layers[35:]) {
			weights = append(weights, values(must(p.Variable.Value()))...)
		}
		return weights
	}
	expectNear(t, "the last layers", train(openTwice(t)), train(graph.CPU()), func(int) float64 { return 1e-5 })
}

func TestProfile(t *testing.T) {
	dev := open(t)
	step, twin := newTrainer(dev, 16, 32, 10), newTrainer(dev, 16, 32, 10)
	for seed := range 6 {
		x, labels := step.batch(dev, seed, 32)
		if must(twin.Call(x, labels)); seed%3 != 0 {
			must(step.Call(x, labels))
			continue
		}
		for _, k := range must(step.Profile(x, labels)) {
			if k.Time <= 0 {
				t.Errorf("%s took %v", k.Kernel, k.Time)
			}
		}
	}
	expectEqual(t, "the weights after a profiled step", step.weights(), twin.weights())
}
