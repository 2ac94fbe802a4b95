package ops_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"gorgonia.org/gorgonia"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type nodes = []*graph.Node

// repeated is a Scan with one carry.
func repeated(steps int, x *graph.Node, step func(*graph.Node) *graph.Node) *graph.Node {
	final, _ := ops.Scan(steps, nodes{x}, nil, func(c, _ nodes) (_, _ nodes) { return nodes{step(c[0])}, nil })
	return final[0]
}

func TestMisuseOfControlFlow(t *testing.T) {
	v := graph.NewVariable(tensortest.Of(storage.Float32, []int{2}, 1, 2))
	same := func(c nodes) nodes { return c }
	positive := func(c nodes) *graph.Node { return ops.All(ops.Greater(c[0], 0)) }
	for want, misuse := range map[string]func(g *graph.Graph, x *graph.Node){
		"Scan(float32[2]): node 0 of the carry is float32[2], but that of the next is float32[4]": func(_ *graph.Graph, x *graph.Node) {
			repeated(3, x, func(x *graph.Node) *graph.Node { return ops.Concat(0, x, x) })
		},
		"but that of the next is float64[2]": func(_ *graph.Graph, x *graph.Node) {
			repeated(3, x, func(x *graph.Node) *graph.Node { return ops.Cast(x, storage.Float64) })
		},
		"but that of the next is int8[2]": func(_ *graph.Graph, x *graph.Node) {
			state := nodes{x}
			ops.Scan(3, state, nil, func(c, _ nodes) (_, _ nodes) { state[0] = ops.Cast(c[0], storage.Int8); return state, nil })
		},
		"but that of the next is float32[]": func(_ *graph.Graph, x *graph.Node) {
			state := nodes{x}
			ops.While(3, state, positive, func(c nodes) nodes { state[0] = ops.Sum(c[0]); return state })
		},
		"While(float32[2]): the carry has 1 nodes, but the next has 0": func(_ *graph.Graph, x *graph.Node) {
			ops.While(3, nodes{x}, positive, func(nodes) nodes { return nil })
		},
		"a node is nil": func(_ *graph.Graph, x *graph.Node) { repeated(3, x, func(*graph.Node) *graph.Node { return nil }) },
		"Assign(float32[2]): it cannot be used inside Scan": func(g *graph.Graph, x *graph.Node) {
			repeated(3, x, func(x *graph.Node) *graph.Node { g.Assign(v, x); return x })
		},
		"Tap(float32[2]): it cannot be used inside Cond": func(_ *graph.Graph, x *graph.Node) {
			ops.Cond(positive(nodes{x}), func() nodes { return nodes{ops.Tap(x, func(*storage.Tensor) {})} }, func() nodes { return nodes{x} })
		},
		"Adopt(): it cannot be used inside Scan": func(g *graph.Graph, x *graph.Node) {
			repeated(3, x, func(x *graph.Node) *graph.Node { return g.Adopt(gorgonia.Must(gorgonia.Sin(x.Gorgonia()))) })
		},
		"Sin(float32[2]): a node was made inside Scan": func(_ *graph.Graph, x *graph.Node) {
			repeated(3, x, func(c *graph.Node) *graph.Node { x = ops.Neg(c); return c })
			ops.Sin(x)
		},
		"a node was made inside Cond": func(_ *graph.Graph, x *graph.Node) {
			ops.Cond(positive(nodes{x}), func() nodes { x = ops.Neg(x); return nodes{x} }, func() nodes { return nodes{x} })
		},
		"node 0 of the first branch is float32[2], but that of the second is float32[]": func(_ *graph.Graph, x *graph.Node) {
			ops.Cond(positive(nodes{x}), func() nodes { return nodes{x} }, func() nodes { return nodes{ops.Sum(x)} })
		},
		"the condition must be one bool, not bool[2]": func(_ *graph.Graph, x *graph.Node) {
			ops.While(3, nodes{x}, func(c nodes) *graph.Node { return ops.Greater(c[0], 0) }, same)
		},
		"a While needs a limit to be differentiated": func(_ *graph.Graph, x *graph.Node) {
			graph.Grad(ops.Sum(ops.While(-1, nodes{x}, positive, func(c nodes) nodes { return nodes{ops.Sub(c[0], 1)} })[0]), x)
		},
		"xs[0] must have a first axis of 3": func(_ *graph.Graph, x *graph.Node) {
			ops.Scan(3, nil, nodes{x}, func(_, x nodes) (_, _ nodes) { return nil, x })
		},
		"above the limit": func(_ *graph.Graph, x *graph.Node) {
			ops.Scan(1<<39, nodes{x}, nil, func(c, _ nodes) (_, _ nodes) { return c, c })
		},
		"it cannot take -1 steps":    func(_ *graph.Graph, x *graph.Node) { repeated(-1, x, ops.Sin) },
		"it needs at least one node": func(*graph.Graph, *graph.Node) { ops.While(3, nil, positive, same) },
		"a callback is nil":          func(_ *graph.Graph, x *graph.Node) { ops.Scan(3, nodes{x}, nil, nil) },
	} {
		_, err := graph.Eval(graph.CPU(), func(g *graph.Graph, in nodes) nodes { misuse(g, in[0]); return nil }, tensortest.Must(v.Value()))
		if e, ok := errors.AsType[*graph.Error](err); !ok || !strings.Contains(err.Error(), want) || !strings.HasSuffix(e.File, "control_test.go") {
			t.Errorf("got %v, want an error in this file with %q", err, want)
		}
	}
}

func TestExtendRefusesControlFlow(t *testing.T) {
	err := graph.Extend(gorgonia.NewGraph(), func(g *graph.Graph) { repeated(3, vector(g, 1), ops.Sin) })
	if err == nil || !strings.Contains(err.Error(), "use a Func") {
		t.Errorf("got %v", err)
	}
}

// planSize returns the lines of a plan, and the bytes of its intermediate values.
func planSize(t *testing.T, build func(g *graph.Graph, in nodes) nodes, shape ...int) (lines, bytes int) {
	t.Helper()
	listing, err := graph.NewFunc(graph.CPU(), build).Plan(tensortest.Must(storage.New(storage.Float32, shape...)))
	if err == nil {
		_, err = fmt.Sscanf(listing, "%d kernels, %d bytes", new(int), &bytes)
	}
	if err != nil {
		t.Fatal(err)
	}
	return strings.Count(listing, "\n"), bytes
}

func TestAPlanDoesNotGrowWithTheSteps(t *testing.T) {
	lstm := nn.NewLSTM(rand.New(rand.NewPCG(1, 2)), 3, 4, nn.Layers(2), nn.Bidirectional())
	build := func(g *graph.Graph, in nodes) nodes {
		return graph.Grad(ops.Mean(lstm.Forward(in[0])), nn.Params(lstm).Read(g)...)
	}
	short, _ := planSize(t, build, 2, 10, 3)
	if long, _ := planSize(t, build, 2, 1000, 3); long != short {
		t.Errorf("the plan has %d lines for 10 steps, and %d for 1,000", short, long)
	}
}

func TestWhatAGradientKeepsOfEachStep(t *testing.T) {
	const steps, carryBytes = 100, 64 * 64 * 4
	for recompute, want := range map[bool]int{false: 4 * steps * carryBytes, true: steps * carryBytes} {
		_, bytes := planSize(t, func(g *graph.Graph, in nodes) nodes {
			layers := func(x *graph.Node) *graph.Node {
				for range 3 {
					x = ops.Tanh(ops.MatMul(x, in[0]))
				}
				return x
			}
			return graph.Grad(ops.Sum(repeated(steps, in[0], func(x *graph.Node) *graph.Node {
				if !recompute {
					return layers(ops.Sin(x))
				}
				g.Recompute(func() { x = layers(ops.Sin(x)) })
				return x
			})), in[0])
		}, 64, 64)
		if bytes < want || bytes > want+20*carryBytes {
			t.Errorf("with recomputation %t it takes %d bytes, want a little over %d", recompute, bytes, want)
		}
	}
}

func TestAWarmLoopAllocatesNothing(t *testing.T) {
	x := tensortest.Of(storage.Float32, []int{2}, 1, 2)
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		return graph.Grad(ops.Sum(repeated(5, in[0], func(x *graph.Node) *graph.Node {
			return ops.Cond(ops.Less(ops.Sum(x), 1), func() nodes { return nodes{ops.Cos(x)} }, func() nodes { return nodes{ops.Sin(x)} })[0]
		})), in[0])
	})
	out, in := tensortest.Must(f.Call(x)), []*storage.Tensor{x}
	if n := testing.AllocsPerRun(10, func() { _ = f.CallInto(out, in...) }); n > 0 {
		t.Errorf("a call allocates %v times", n)
	}
}

func TestBranchesWriteTheirResultInPlace(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in nodes) nodes {
		x := in[0]
		return ops.Cond(ops.Less(ops.Sum(x), 0), func() nodes { return nodes{ops.Neg(x)} }, func() nodes { return nodes{ops.Mul(x, 2)} })
	})
	for sign, want := range map[float64]string{-1: "[1 3]", 1: "[2 6]"} {
		x := tensortest.Of(storage.Float32, []int{2}, sign, 3*sign)
		if got := fmt.Sprint(tensortest.Must(storage.ToSlice[float32](tensortest.Must(f.Call(x))[0]))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
		if plan := fmt.Sprint(tensortest.Must(f.Plan(x))); strings.Contains(plan, "where") || !strings.Contains(plan, "branch") {
			t.Errorf("the plan chooses between the results:\n%s", plan)
		}
	}
}

func TestAStepCostsTheRowsThatItTouches(t *testing.T) {
	const rows, width = 1000, 8
	row := func(x, i *graph.Node) *graph.Node { return ops.SliceAt(x, 0, i, 1) }
	for name, step := range map[string]func(table, carry, i *graph.Node) *graph.Node{
		"SliceAt": func(table, carry, i *graph.Node) *graph.Node {
			return ops.CopyAt(carry, 0, i, ops.Mul(row(table, i), row(table, ops.FloorDiv(i, 2))))
		},
		"the past": func(_, carry, i *graph.Node) *graph.Node {
			return ops.CopyAt(carry, 0, i, ops.Sin(row(carry, ops.FloorDiv(i, 2))))
		},
		"IndexSelect": func(table, carry, i *graph.Node) *graph.Node {
			return ops.IndexAdd(carry, 0, i, ops.Mul(ops.IndexSelect(table, 0, i), ops.IndexSelect(carry, 0, ops.FloorDiv(i, 2))))
		},
		"a branch": func(table, carry, i *graph.Node) *graph.Node {
			return ops.CopyAt(carry, 0, i, ops.Cond(ops.Less(i, 9), func() nodes { return nodes{row(table, i)} },
				func() nodes { return nodes{ops.IndexSelect(table, 0, ops.Reshape(i, 1))} })[0])
		},
		"a view": func(table, carry, i *graph.Node) *graph.Node {
			return ops.CopyAt(carry, 0, i, ops.Mul(row(carry, i), row(ops.Flip(ops.StopGradient(table), 1), i)))
		},
		"CopyRegion": func(table, carry, _ *graph.Node) *graph.Node {
			return ops.CopyRegion(carry, ops.Mul(ops.Slice(carry, 0, 1, 2), ops.Slice(table, 0, 2, 3)), 1)
		},
	} {
		listing := tensortest.Must(graph.NewFunc(graph.CPU(), func(g *graph.Graph, in nodes) nodes {
			final, _ := ops.Scan(rows, in, nodes{ops.Arange(g, storage.Int64, rows)}, func(c, i nodes) (_, _ nodes) { return nodes{step(in[0], c[0], i[0])}, nil })
			return graph.Grad(ops.Sum(ops.Sin(final[0])), in...)
		}).Plan(tensortest.Must(storage.New(storage.Float32, rows, width))))
		// The kernels of a body are indented, and name their sizes.
		if whole := regexp.MustCompile(`(?m)^ +\d+: .*(\[8000|1000 8\]).*`).FindString(listing); whole != "" {
			t.Errorf("%s: each step has the kernel %s\n%s", name, whole, listing)
		}
	}
}
