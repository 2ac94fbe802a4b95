package graph_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// planOnly is a device that plans as the CPU does, and then ends the call with errPlanned.
type (
	planOnly    struct{ backend.Handle }
	noCompiling struct{}
)

var errPlanned = errors.New("planned")

func (planOnly) String() string     { return "plan only" }
func (planOnly) Synchronize() error { return nil }

func (noCompiling) Target() ir.Target             { return backend.Of(graph.CPU()).Target() }
func (noCompiling) NewExecutor() backend.Executor { return noCompiling{} }
func (noCompiling) Compile(context.Context, *plan.Plan) (backend.Program, error) {
	return nil, errPlanned
}

// encoder is a BERT of 6 layers with 12 heads.
type encoder struct {
	Words, Positions *nn.Embedding
	Norm             *nn.LayerNorm
	Layers           []encoderLayer
}

type encoderLayer struct {
	Query, Key, Value, Out, Up, Down *nn.Linear
	Norm1, Norm2                     *nn.LayerNorm
}

func newEncoder(size int) *encoder {
	rng := rand.New(rand.NewPCG(1, 2))
	square := func() *nn.Linear { return nn.NewLinear(rng, size, size) }
	e := &encoder{Words: nn.NewEmbedding(rng, 1000, size), Positions: nn.NewEmbedding(rng, 512, size), Norm: nn.NewLayerNorm(size)}
	for range 6 {
		e.Layers = append(e.Layers, encoderLayer{
			square(), square(), square(), square(), nn.NewLinear(rng, size, 4*size), nn.NewLinear(rng, 4*size, size),
			nn.NewLayerNorm(size), nn.NewLayerNorm(size),
		})
	}
	return e
}

func (e *encoder) embed(ids node) node {
	batch, length := ids.Shape()[0], ids.Shape()[1]
	heads := func(x node) node { return ops.SwapAxes(ops.Reshape(x, batch, length, 12, -1), 1, 2) }
	mask := ops.Mask(ops.Unsqueeze(ops.Greater(ids, 0), 1, 2))
	x := e.Norm.Forward(ops.Add(e.Words.Forward(ids), e.Positions.Forward(ops.Arange(ids.Graph(), storage.Int64, length))))
	for _, l := range e.Layers {
		y := ops.Attention(heads(l.Query.Forward(x)), heads(l.Key.Forward(x)), heads(l.Value.Forward(x)), mask)
		x = l.Norm1.Forward(ops.Add(x, l.Out.Forward(ops.Reshape(ops.SwapAxes(y, 1, 2), x.Shape()...))))
		x = l.Norm2.Forward(ops.Add(x, l.Down.Forward(ops.GELU(l.Up.Forward(x)))))
	}
	return ops.Mean(x, 1)
}

// tracers returns functions that trace and plan the inference and the training step of an encoder.
func tracers(t testing.TB, size int) (infer, train func()) {
	model := newEncoder(size)
	opt := optim.NewAdamW(nn.Params(model), 1e-3)
	tracer := func(build func(*graph.Graph, []node) []node, shape ...int) func() {
		f, ids := graph.NewFunc(planOnly{backend.NewHandle(noCompiling{}, nil)}, build), must(storage.New(storage.Int64, shape...))
		return func() {
			if _, err := f.Call(ids); !errors.Is(err, errPlanned) {
				t.Fatal(err)
			}
		}
	}
	return tracer(func(_ *graph.Graph, in []node) []node { return []node{model.embed(in[0])} }, 1, 32),
		tracer(func(_ *graph.Graph, in []node) []node {
			loss := ops.Mean(ops.Pow(model.embed(in[0]), 2))
			opt.Minimize(loss)
			return []node{loss}
		}, 16, 64)
}

func BenchmarkTraceAndPlan(b *testing.B) {
	infer, train := tracers(b, 384)
	run := func(name string, f func()) {
		b.Run(name, func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				f()
			}
		})
	}
	run("inference", infer)
	run("training", train)
}

// The bounds are a quarter above the counts, which are most of what a new shape costs.
func TestTracingAllocatesLittle(t *testing.T) {
	infer, train := tracers(t, 24)
	if n := testing.AllocsPerRun(2, infer); n > 8_000 {
		t.Errorf("inference takes %v allocations", n)
	}
	if n := testing.AllocsPerRun(2, train); n > 44_000 {
		t.Errorf("training takes %v allocations", n)
	}
}

// descend differentiates in each round, by the result of the round before.
func descend(x node) node { return ops.Sub(x, graph.Grad(ops.Sum(ops.Sin(x)), x)[0]) }

func TestGradSkipsEarlierRounds(t *testing.T) {
	inFunc(func(_ *graph.Graph, x node) {
		round := func() { x = descend(x) }
		early := testing.AllocsPerRun(100, round)
		for range 1000 {
			round()
		}
		if late := testing.AllocsPerRun(100, round); late > early+1 {
			t.Errorf("a round takes %v allocations at first, and later %v", early, late)
		}
	})
}

func BenchmarkNodeLimit(b *testing.B) {
	endless := func(round func(x node) node) func(x node) {
		return func(x node) {
			for {
				x = round(x)
			}
		}
	}
	eval := func(build func(x node)) func() error {
		return func() error {
			_, err := graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node { build(in[0]); return in }, zeros(2, 3))
			return err
		}
	}
	for name, run := range map[string]func() error{
		"loop":    eval(endless(ops.Sigmoid)),
		"numbers": eval(endless(func(x node) node { return ops.Add(x, 1) })),
		"descent": eval(endless(descend)),
		"gradient": eval(func(x node) {
			y := x
			for range 1_000_000 {
				y = ops.Sin(y)
			}
			graph.VJP(y, y, x)
		}),
		"extend": func() error {
			eg := gorgonia.NewGraph()
			return graph.Extend(eg, func(g *graph.Graph) { endless(ops.Sigmoid)(g.Adopt(stockInput(eg, "x", []float32{1, 2}, 2))) })
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				if err := run(); err == nil || !strings.Contains(err.Error(), "above the limit") {
					b.Fatal(err)
				}
			}
		})
	}
}
