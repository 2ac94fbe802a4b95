package graph_test

import (
	"errors"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
)

func dense(data ...float32) *tensor.Dense { return tensor.New(tensor.WithBacking(data)) }

func wantValue(t *testing.T, v gorgonia.Value, want any) {
	t.Helper()
	if v == nil || !reflect.DeepEqual(v.Data(), want) {
		t.Errorf("got %v, want %v", v, want)
	}
}

func newMachine(eg *gorgonia.ExprGraph, opts ...graph.Option) *graph.Machine {
	return must(graph.NewMachine(eg, graph.CPU(), opts...))
}

func runAll(m gorgonia.VM) {
	must(0, m.RunAll())
	m.Reset()
}

// squares is the graph of Σx².
func squares(data ...float32) (eg *gorgonia.ExprGraph, x, cost *gorgonia.Node) {
	eg = gorgonia.NewGraph()
	x = stockInput(eg, "x", data, len(data))
	cost = must(gorgonia.Sum(must(gorgonia.Square(x))))
	must(gorgonia.Grad(cost, x))
	return eg, x, cost
}

func TestMachineRunsOncePerReset(t *testing.T) {
	eg, x, cost := squares(1, 2)
	m := newMachine(eg)
	must(0, m.RunAll())
	first, firstGrad := cost.Value(), must(x.Grad())
	must(0, m.Let(x, dense(3, 4)))
	must(0, m.RunAll())
	wantValue(t, cost.Value(), float32(5))
	m.Reset()
	runAll(m)
	wantValue(t, cost.Value(), float32(25))
	wantValue(t, first, float32(5))
	wantValue(t, firstGrad, []float32{2, 4})

	x.Value().Data().([]float32)[0] = 0
	runAll(m)
	must(0, m.Close())
	wantValue(t, must(x.Grad()), []float32{0, 8})
	wantError(t, m.RunAll(), "the machine is closed")
	wantError(t, m.Let(x, dense(3, 4)), "the machine is closed")
}

func TestDualValuesAddUpUntilAStep(t *testing.T) {
	for _, stock := range []bool{true, false} {
		eg, x, _ := squares(1, 2)
		var m gorgonia.VM = newMachine(eg, graph.BindDualValues(x))
		if stock {
			m = gorgonia.NewTapeMachine(eg, gorgonia.BindDualValues(x))
		}
		runAll(m)
		runAll(m)
		wantValue(t, must(x.Grad()), []float32{4, 8})
		must(0, gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(1)).Step([]gorgonia.ValueGrad{x}))
		runAll(m)
		wantValue(t, must(x.Grad()), []float32{-6, -12})
	}
}

func TestMachineGivesEachInputItsOwnGradient(t *testing.T) {
	eg := gorgonia.NewGraph()
	a, b := stockInput(eg, "a", []float32{1, 2}, 2), stockInput(eg, "b", []float32{3, 4}, 2)
	c := gorgonia.NewScalar(eg, tensor.Float32, gorgonia.WithName("c"), gorgonia.WithValue(float32(5)))
	must(gorgonia.Grad(must(gorgonia.Add(must(gorgonia.Sum(must(gorgonia.Add(a, b)))), c)), a, b, c))
	m, solver := newMachine(eg), gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(1))
	for range 2 {
		runAll(m)
		must(0, solver.Step([]gorgonia.ValueGrad{a, b, c}))
	}
	wantValue(t, a.Value(), []float32{-1, 0})
	wantValue(t, b.Value(), []float32{1, 2})
	wantValue(t, c.Value(), float32(3))
}

func TestMachineKeepsTheValuesThatProgramsUse(t *testing.T) {
	eg := gorgonia.NewGraph()
	x, w := stockInput(eg, "x", []float32{1, -2}, 2), stockInput(eg, "w", []float32{1, 0, 0, 2}, 2, 2)
	fused := must(gorgonia.Mul(w, x))
	named := must(gorgonia.Neg(fused))
	gorgonia.WithName("named")(named)
	hidden := must(gorgonia.Abs(named))
	prediction := must(gorgonia.Mul(w, hidden))
	cost := must(gorgonia.Sum(must(gorgonia.Square(prediction))))
	must(gorgonia.Grad(cost, w))

	runAll(newMachine(eg, graph.Watch(fused)))
	wantValue(t, fused.Value(), []float32{1, -4})
	wantValue(t, must(fused.Grad()), []float32{2, -32})

	runAll(gorgonia.NewTapeMachine(eg))
	runAll(newMachine(eg))
	wantValue(t, named.Value(), []float32{-1, 4})
	wantValue(t, hidden.Value(), []float32{1, 4})
	wantValue(t, prediction.Value(), []float32{1, 8})
	wantValue(t, cost.Value(), float32(65))
	if fused.Value() != nil {
		t.Errorf("a fused node has the value %v from another machine", fused.Value())
	}

	m := newMachine(eg.SubgraphRoots(prediction))
	must(0, m.Let(x, dense(2, 1)))
	runAll(m)
	wantValue(t, prediction.Value(), []float32{2, 4})
}

func TestMachineCarriesStateBetweenRuns(t *testing.T) {
	eg := gorgonia.NewGraph()
	state := stockInput(eg, "state", []float32{1, 2}, 2)
	next := must(gorgonia.Mul(stockInput(eg, "swap", []float32{0, 2, 1, 0}, 2, 2), state))
	m := newMachine(eg)
	for range 3 {
		runAll(m)
		must(0, gorgonia.Let(state, next.Value()))
	}
	wantValue(t, next.Value(), []float32{8, 2})
}

func TestMachineFollowsASliceThatMoves(t *testing.T) {
	eg := gorgonia.NewGraph()
	table := stockInput(eg, "table", []float32{1, 2, 3, 4, 5, 6}, 3, 2)
	row := must(gorgonia.Slice(table, gorgonia.S(0)))
	cost := must(gorgonia.Sum(must(gorgonia.Square(row))))
	must(gorgonia.Grad(cost, table))
	m := newMachine(eg)
	for i, want := range []float32{5, 25, 61} {
		must(0, gorgonia.UnsafeLet(row, gorgonia.S(i)))
		runAll(m)
		wantValue(t, cost.Value(), want)
	}
	wantValue(t, must(table.Grad()), []float32{0, 0, 0, 0, 10, 12})
}

func TestMachineDrawsRandomNodesAnew(t *testing.T) {
	eg := gorgonia.NewGraph()
	noise := gorgonia.UniformRandomNode(eg, tensor.Float32, 1, 2, 8)
	y := must(gorgonia.Neg(noise))
	m := newMachine(eg)
	runAll(m)
	first := y.Value().Data().([]float32)
	time.Sleep(2 * time.Millisecond) // Gorgonia seeds each draw from the clock, which counts milliseconds in WebAssembly
	if runAll(m); slices.Max(first) > -1 || slices.Equal(first, y.Value().Data().([]float32)) || !slices.Equal(m.HostOps(), gorgonia.Nodes{noise}) {
		t.Errorf("got %v and then %v, with %v on the host", first, y.Value(), m.HostOps())
	}
}

func TestMachineTakesViewsAndIntegers(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := gorgonia.NewMatrix(eg, tensor.Float32, gorgonia.WithName("x"), gorgonia.WithShape(2, 2))
	at := gorgonia.NodeFromAny(eg, tensor.New(tensor.WithBacking([]int{0, -1})), gorgonia.WithName("at"))
	rows := must(gorgonia.ByIndices(x, must(gorgonia.Add(at, gorgonia.NewConstant(tensor.New(tensor.WithBacking([]int{1, 1}))))), 0))
	mask := must(gorgonia.Gt(rows, gorgonia.NewConstant(float32(2)), false))
	m := newMachine(eg)
	must(0, m.Let(x, must(tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float32{1, 2, 3, 4, 5, 6})).Slice(nil, gorgonia.S(1, 3)))))
	runAll(m)
	wantValue(t, rows.Value(), []float32{5, 6, 2, 3})
	wantValue(t, mask.Value(), []bool{true, true, false, true})
	at.Value().Data().([]int)[0] = 1
	wantError(t, m.RunAll(), "index 2 is out of range for an axis of size 2")
}

func TestHostOpsTakeViews(t *testing.T) {
	transposed := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{5, 6, 0, 0}))
	must(0, transposed.T())
	columns := must(tensor.New(tensor.WithShape(2, 3), tensor.WithBacking([]float32{9, 5, 0, 9, 6, 0})).Slice(nil, gorgonia.S(1, 3)))
	for _, view := range []tensor.Tensor{transposed, columns} {
		eg := gorgonia.NewGraph()
		y := must(gorgonia.Sparsemax(gorgonia.NodeFromAny(eg, view)))
		runAll(newMachine(eg))
		wantValue(t, y.Value(), []float32{1, 0, 1, 0})
	}
}

func TestMachineRunsReefOps(t *testing.T) {
	eg := gorgonia.NewGraph()
	x, rng := stockInput(eg, "x", slices.Repeat([]float32{1}, 64), 64), graph.NewRNG(1)
	var y *gorgonia.Node
	must(0, graph.Extend(eg, func(g *graph.Graph) {
		g.WithTraining(true, func() { y = ops.Dropout(g.Adopt(x), 0.5, rng).Gorgonia() })
	}))
	must(gorgonia.Grad(must(gorgonia.Sum(y)), x))
	m := newMachine(eg)
	runAll(m)
	first := y.Value().Data().([]float32)
	runAll(m)
	if wantValue(t, must(x.Grad()), y.Value().Data()); slices.Equal(first, y.Value().Data().([]float32)) {
		t.Error("two runs have the same mask")
	}
}

func TestMachineWatchesForNaN(t *testing.T) {
	for bad, option := range map[float32]graph.Option{-1: graph.WatchNaN(), 0: graph.WatchInf()} {
		eg := gorgonia.NewGraph()
		x := stockInput(eg, "x", []float32{1, 2}, 2)
		must(gorgonia.Sum(must(gorgonia.Log(x))))
		m := newMachine(eg, option)
		runAll(m)
		must(0, m.Let(x, dense(1, bad)))
		wantError(t, m.RunAll(), "node ln(")
		must(0, newMachine(eg).RunAll())
	}
}

func TestMachineErrors(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := gorgonia.NewScalar(eg, tensor.Float32, gorgonia.WithName("x"))
	y := must(gorgonia.Exp(x))
	_, other, _ := squares(1, 2)
	_, err := graph.NewMachine(nil, graph.CPU())
	wantError(t, err, "the graph is nil")
	_, err = graph.NewMachine(eg, nil)
	wantError(t, err, "the device is nil")
	_, err = graph.NewMachine(eg, graph.CPU(), graph.Watch(other))
	wantError(t, err, "a watched node is not a value of the graph")

	var none *graph.Machine
	none.Reset()
	wantError(t, errors.Join(none.Close(), none.RunAll()), "is not from NewMachine")

	m := newMachine(eg)
	wantError(t, m.RunAll(), "node x: it has no value; bind one with gorgonia.Let")
	wantError(t, m.Let(other, dense(1, 2)), "not in the machine's graph")
	must(0, m.Let(x, 1.0))
	wantError(t, m.RunAll(), "node x: the value is float64[], but its node is float32[]")
	must(0, m.Let(x, float32(1)))
	runAll(m)
	wantValue(t, y.Value(), float32(math.E))
	runAll(newMachine(gorgonia.NewGraph()))
}

func TestEvaluationStaysOutOfTheSums(t *testing.T) {
	for _, shared := range []bool{false, true} {
		eg := gorgonia.NewGraph()
		a, b := stockInput(eg, "a", []float32{1, 2}, 2), stockInput(eg, "b", []float32{0, 0}, 2)
		cost, weights := must(gorgonia.Sum(must(gorgonia.Square(must(gorgonia.Add(a, b)))))), gorgonia.Nodes{a}
		if shared {
			weights = append(weights, b)
		}
		must(gorgonia.Grad(cost, weights...))
		train := newMachine(eg, graph.BindDualValues(weights...))
		evaluate := func(data ...float32) {
			must(0, gorgonia.Let(b, dense(data...)))
			runAll(newMachine(eg))
			must(0, gorgonia.Let(b, dense(0, 0)))
		}
		evaluate(10, 10)
		evaluate(20, 20)
		wantValue(t, must(a.Grad()), []float32{42, 44})
		runAll(train)
		wantValue(t, must(a.Grad()), []float32{2, 4})
		evaluate(30, 30)
		runAll(train)
		wantValue(t, must(a.Grad()), []float32{4, 8})
	}
}

func TestMachineSetsWeightsFromTheGraph(t *testing.T) {
	eg, x, cost := squares(1, 2)
	next := must(gorgonia.Sub(x, must(gorgonia.Mul(x.Deriv(), gorgonia.NewConstant(float32(0.25))))))
	m := newMachine(eg.ExactSubgraphRoots(next))
	wantError(t, m.Set(x, next), "has no value; run the machine first")
	for range 2 {
		runAll(m)
		must(0, m.Set(x, next))
	}
	wantValue(t, x.Value(), []float32{0.25, 0.5})
	wantError(t, m.Set(x, cost), "not in the machine's graph")
	must(0, m.Close())
	wantError(t, m.Set(x, next), "the machine is closed")
}

func TestMachineKeepsInnerNodes(t *testing.T) {
	eg := gorgonia.NewGraph()
	x := stockInput(eg, "x", []float32{0, 0}, 2)
	reused := must(gorgonia.Sin(x)) // by the gradient of the cosine
	inner := must(gorgonia.Add(must(gorgonia.Cos(x)), reused))
	must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.HadamardProd(inner, gorgonia.NewConstant(dense(2, 3)))))), x))
	runAll(newMachine(eg, graph.BindDualValues(x, inner)))
	wantValue(t, reused.Value(), []float32{0, 0})
	wantValue(t, must(inner.Grad()), []float32{2, 3})
}

func TestMachineMendsOnlyTheGradientOfLog2(t *testing.T) {
	eg := gorgonia.NewGraph()
	x, a := stockInput(eg, "x", []float32{2, 8}, 2), stockInput(eg, "a", []float32{1, 1}, 2)
	alike := must(gorgonia.HadamardDiv(a, must(gorgonia.Div(x, gorgonia.NewConstant(float32(4))))))
	must(gorgonia.Grad(must(gorgonia.Sum(must(gorgonia.Add(must(gorgonia.Log2(x)), alike)))), x, a))
	runAll(newMachine(eg))
	wantValue(t, must(a.Grad()), []float32{2, 0.5})
}

func TestMachineAppliesABatchNormTwice(t *testing.T) {
	eg := gorgonia.NewGraph()
	scale, bias := stockInput(eg, "scale", []float32{1, 1}, 1, 2), stockInput(eg, "bias", []float32{8, 8}, 1, 2)
	y, _, _, op, err := gorgonia.BatchNorm(stockInput(eg, "x", []float32{3, 7, 5, 9}, 2, 2), scale, bias, 0.5, 0)
	must(gorgonia.ApplyOp(op, must(y, err)))
	runAll(newMachine(eg))
	mean, _ := op.Stats()
	wantValue(t, mean, []float32{4.0/4 + 8/2, 8.0/4 + 8/2})
}

func TestMachineRefusesAKernelLargerThanItsImage(t *testing.T) {
	eg := gorgonia.NewGraph()
	x, w := stockInput(eg, "x", make([]float32, 4), 1, 1, 2, 2), stockInput(eg, "w", make([]float32, 6), 1, 1, 3, 2)
	must(gorgonia.Mean(must(gorgonia.Conv2d(x, w, tensor.Shape{3, 2}, []int{0, 0}, []int{1, 1}, []int{1, 1}))))
	_, err := graph.NewMachine(eg, graph.CPU())
	wantError(t, err, "has the shape [1 0 1 6], but a stock op cannot have an empty result")
}
