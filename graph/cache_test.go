package graph_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"testing"
	"weak"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestCacheIsKeyedOnShapesAndBounded(t *testing.T) {
	builds := 0
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		builds++
		return []node{ops.Sum(in[0])}
	}, graph.CacheBytes(64<<10))
	for _, shape := range [][]int{{3}, {3, 1}, {1, 3}, {3}, {3, 1}} {
		must(f.Call(zeros(shape...)))
	}
	if must(f.Call(must(storage.New(storage.Float64, 3)))); builds != 4 {
		t.Fatalf("built %d times for 4 signatures", builds)
	}
	for n := range 100 {
		must(f.Call(zeros(10 + n)))
		must(f.Call(zeros(3)))
	}
	if must(f.Call(zeros(3, 1))); builds != 105 {
		t.Errorf("built %d times; only the least recently used should be dropped", builds)
	}
}

func TestCacheBytesMustBePositive(t *testing.T) {
	for _, n := range []int{0, -1} {
		_, err := graph.NewFunc(graph.CPU(), rowNorms, graph.CacheBytes(n)).Call(zeros(2, 2))
		wantError(t, err, "CacheBytes", "must be positive")
		_, err = graph.NewMachine(gorgonia.NewGraph(), graph.CPU(), graph.CacheBytes(n))
		wantError(t, err, "CacheBytes", "must be positive")
	}
}

func encoderOf(layers, width, heads int) (model nn.Sequential) {
	for range layers {
		model = append(model, nn.NewTransformerBlock(rand.New(rand.NewPCG(1, 2)), width, heads, 4*width))
	}
	return model
}

func forward(model nn.Layer) func(*graph.Graph, []node) []node {
	return func(_ *graph.Graph, in []node) []node { return []node{model.Forward(in[0])} }
}

func adamStep(model nn.Layer) func(*graph.Graph, []node) []node {
	opt := optim.NewAdamW(nn.Params(model), 1e-3)
	return func(_ *graph.Graph, in []node) []node {
		opt.Minimize(ops.Mean(model.Forward(in[0])))
		return nil
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools hold
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAFullCacheKeepsAboutItsBound(t *testing.T) {
	const bound = 1 << 20
	for name, c := range map[string]struct {
		batch, shapes int
		build         func(*graph.Graph, []node) []node
	}{
		"tiny":      {1, 1500, rowNorms},
		"inference": {1, 60, forward(encoderOf(2, 32, 2))},
		"bands":     {512, 40, forward(encoderOf(2, 32, 2))},
		"training":  {1, 20, adamStep(encoderOf(1, 32, 2))},
		"constants": {1, 30, func(g *graph.Graph, _ []node) []node { return []node{ops.Sum(ops.Const(g, zeros(25_000)))} }},
		"own variables": {1, 30, func(g *graph.Graph, _ []node) []node {
			return []node{g.Read(graph.NewVariable(vector(make([]float32, 25_000)...)))}
		}},
		"windows": {1, 60, func(_ *graph.Graph, in []node) []node {
			return []node{ops.AdaptiveAvgPool1D(ops.Reshape(in[0], 1, 1, -1), 23*in[0].Shape()[1])}
		}},
	} {
		f := graph.NewFunc(graph.CPU(), c.build, graph.CacheBytes(bound))
		must(graph.NewFunc(graph.CPU(), c.build).Plan(zeros(1, 2, 32))) // for what the first build leaves in the model
		before := liveBytes()
		for n := range c.shapes {
			must(f.Plan(zeros(c.batch, 20+n, 32)))
		}
		ratio := float64(liveBytes()-before) / bound
		if t.Logf("%s: %.2f times the bound", name, ratio); ratio < 0.6 || ratio > 1.5 {
			t.Fail()
		}
		runtime.KeepAlive(f)
	}
}

func TestAProgramLetsGoOfItsGraph(t *testing.T) {
	var built weak.Pointer[graph.Graph]
	v, rng := graph.NewVariable(zeros(1, 2, 2, 2)), graph.NewRNG(1)
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		built = weak.Make(g)
		x, ones := ops.Add(g.Read(v), ops.Normal(g, rng, storage.Float32, 2)), ops.Const(g, zeros(1, 2, 1, 1)).Gorgonia()
		onHost := g.Adopt(must(gorgonia.GroupNorm(x.Gorgonia(), ones, ones, 1, 2, 1e-5)))
		g.Assign(v, ops.Tap(onHost, func(*storage.Tensor) {}))
		return []node{nn.CrossEntropy(ops.Reshape(x, -1), in[0])}
	})
	must(f.Call(storage.Int(1)))
	if liveBytes(); built.Value() != nil {
		t.Error("the graph is still alive")
	}
	must(f.Call(storage.Int(1)))
}

func TestKnownShapesAllocateNothingInAnyOrder(t *testing.T) {
	model, rng := encoderOf(1, 16, 2), graph.NewRNG(1)
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		return []node{ops.Add(model.Forward(in[0]), ops.Uniform(g, rng, storage.Float32))}
	})
	var views [][]*storage.Tensor
	for n := range 80 {
		views = append(views, []*storage.Tensor{must(zeros(2, 1+n*37%80, 20).Slice(2, 0, 16))})
	}
	if n := testing.AllocsPerRun(2, func() {
		for _, x := range views {
			if err := f.CallInto(x, x...); err != nil {
				t.Fatal(err)
			}
		}
	}); n > 0 {
		t.Errorf("a round allocates %v times", n)
	}
}

// slowCompiler is the CPU, with a call of before ahead of each compile.
type slowCompiler struct {
	backend.Backend
	backend.Executor
	before func(ctx context.Context)
}

func (s slowCompiler) NewExecutor() backend.Executor {
	s.Executor = s.Backend.NewExecutor()
	return s
}

func (s slowCompiler) Compile(ctx context.Context, p *plan.Plan) (backend.Program, error) {
	s.before(ctx)
	return s.Executor.Compile(ctx, p)
}

type otherDevice struct{ backend.Handle }

func (otherDevice) String() string     { return "other" }
func (otherDevice) Synchronize() error { return nil }

func TestACompileHoldsUpNoOtherAndEndsWithItsLastCaller(t *testing.T) {
	compiling := make(chan context.Context, 1)
	slow := make(chan bool, 1)
	slow <- true
	f := graph.NewFunc(otherDevice{backend.NewHandle(slowCompiler{Backend: backend.Of(graph.CPU()), before: func(ctx context.Context) {
		select {
		case <-slow:
			compiling <- ctx
			<-ctx.Done()
		default:
		}
	}}, nil)}, rowNorms)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := f.CallContext(ctx, zeros(1, 2))
		ended <- err
	}()
	compile := <-compiling
	must(f.Call(zeros(2, 2)))
	cancel()
	wantError(t, <-ended, context.Canceled.Error())
	<-compile.Done()
	must(f.Call(zeros(1, 2)))
}
