package cuda

import (
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func lstmGradients(hidden int) func(graph.Device) *graph.Func {
	lstm := nn.NewLSTM(rand.New(rand.NewPCG(1, 2)), hidden, hidden)
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			return graph.Grad(ops.Mean(ops.Sin(lstm.Forward(in[0]))), nn.Params(lstm).Read(g)...)
		})
	}
}

func loopsOf(p *lower.Program) (loops []*lower.Loop) {
	for _, s := range p.Steps {
		if s.Loop != nil {
			loops = append(loops, s.Loop)
		}
	}
	return loops
}

func TestTheLaunchesOfAnLSTMStep(t *testing.T) {
	loops := loopsOf(lowered(planOf(lstmGradients(256), must(storage.New(storage.Float32, 32, 200, 256))), new(offline)))
	for i, want := range []int{2, 2} {
		if l := loops[i]; len(l.Body.Steps) != want || l.Cancelled != 0 {
			t.Errorf("loop %d has %d launches in a step, want %d in one graph:\n%v", i, len(l.Body.Steps), want, l.Loop.Body)
		}
	}
}

// The rows of these loops are not aligned for vector loads.
func TestTheKernelsOfLoopsCompile(t *testing.T) {
	sourceOfPlan(planOf(lstmGradients(67), must(storage.New(storage.Float32, 1031, 3, 67)))).expectCompiles(t, "lstm", 90)
	sourceOfPlan(planOfBuild(func(in []*graph.Node) []*graph.Node {
		root := ops.While(9, in, func(c []*graph.Node) *graph.Node { return ops.Less(ops.Sum(c[0]), 9) }, func(c []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Softmax(ops.CumSum(c[0], 0), 1)}
		})
		return graph.Grad(ops.Norm(root[0], 2), in...)
	}, must(storage.New(storage.Float32, 1031, 67)))).expectCompiles(t, "while", 90)
}

// Rows that are not aligned take single elements, of which a thread has more in flight than of packs.
func TestSumsOfUnalignedRowsHaveRoomForTheirLoads(t *testing.T) {
	sourceOfPlan(planOfBuild(func(in []*graph.Node) []*graph.Node {
		final, _ := ops.Scan(3, []*graph.Node{ops.Sum(in[0], 0, 1)}, in, func(c, x []*graph.Node) (_, _ []*graph.Node) {
			return []*graph.Node{ops.Mul(ops.Add(c[0], ops.Sum(x[0], 0)), ops.Sum(x[0]))}, nil
		})
		return final
	}, must(storage.New(storage.Float32, 3, 1031, 67)))).expectCompiles(t, "sums", 90)
}

func TestALoopIsQueuedAndThenReplayed(t *testing.T) {
	dev, m := openMock(t, t.TempDir())
	f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		final, _ := ops.Scan(7, in, nil, func(c, _ []*graph.Node) (_, _ []*graph.Node) { return []*graph.Node{ops.Sin(c[0])}, nil })
		return final
	})
	x := must(must(storage.New(storage.Float32, 3)).To(dev))
	out := must(f.Call(x))
	for call := range 4 {
		if launches := m.calls(); len(launches) != 1+7 || len(m.graphs) != min(call, 1) {
			t.Errorf("call %d launched %v, and %d graphs have been captured", call, launches, len(m.graphs))
		}
		check(f.CallInto(out, x))
	}
}

// All that this loop takes from outside are the caller's tensors, but its body has values in the arena.
func TestALoopIsCapturedAgainWhenTheArenaMoves(t *testing.T) {
	dev, m := openMock(t, t.TempDir())
	f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		final, _ := ops.Scan(3, in, nil, func(c, _ []*graph.Node) (_, _ []*graph.Node) {
			return []*graph.Node{ops.Sin(ops.Flip(c[0], 0))}, nil
		})
		return final
	})
	small := must(must(storage.New(storage.Float32, 3)).To(dev))
	out := must(f.Call(small))
	check(f.CallInto(out, small))
	must(f.Call(must(must(storage.New(storage.Float32, 1<<20)).To(dev))))
	for range 4 {
		check(f.CallInto(out, small))
	}
	if len(m.graphs) != 2 {
		t.Errorf("%d graphs were captured, want one for each arena", len(m.graphs))
	}
}
