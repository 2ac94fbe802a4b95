package onnx

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func f32(values ...float64) *storage.Tensor {
	return tensortest.Of(storage.Float32, []int{len(values)}, values...)
}

func i64(values ...int) *storage.Tensor { return must(storage.FromInts(values)) }

func as(t *storage.Tensor, shape ...int) *storage.Tensor { return must(t.Reshape(shape...)) }

func expectRun(t *testing.T, m *Model, want *storage.Tensor, in ...*storage.Tensor) {
	t.Helper()
	got, err := m.Run(graph.CPU(), in...)
	if err == nil {
		err = compareTensors(got[0], want, 1e-6, 0)
	}
	if err != nil {
		t.Errorf("for %v: %v", in, err)
	}
}

func forward(m *Model, in ...*storage.Tensor) ([]*storage.Tensor, error) {
	return graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node { return m.Forward(in...) }, in...)
}

func expectError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v, want one with %q", err, word)
		}
	}
}

// halving reshapes by arithmetic on its input's shape, through a float initializer, and then applies a layer.
func halving() message {
	return model(17, graphOf("x", "y",
		initializer("half", f32(0.5)), initializer("two", i64(2)), initializer("power", storage.Scalar[float32](2)),
		initializer("fc.weight", as(f32(1, 2), 2, 1)), initializer("fc.bias", f32(1)),
		op("Shape", "x", "n"), op("Cast", "n", "f", attr("to", 1)), op("Mul", "f half", "h"), op("Cast", "h", "rows", attr("to", 7)),
		op("Concat", "rows two", "shape", attr("axis", 0)), op("Reshape", "x shape", "pairs"),
		op("MatMul", "pairs fc.weight", "product"), op("Add", "product fc.bias", "sum"), op("Pow", "sum power", "y")))
}

func TestOneModelServesEveryLength(t *testing.T) {
	m := load(t, halving())
	var callers sync.WaitGroup
	for i := range 24 {
		callers.Go(func() {
			n := i % 6
			expectRun(t, m, as(f32(slices.Repeat([]float64{16}, n)...), n, 1), f32(slices.Repeat([]float64{1}, 2*n)...))
		})
	}
	callers.Wait()
	if n := len(m.runners[graph.CPU()].byKey); n != 6 {
		t.Errorf("6 lengths made %d stages", n)
	}
}

func TestFuncOptionsReachRun(t *testing.T) {
	product := model(17, graphOf("x", "y", initializer("w", as(f32(1, 1, 0, 1), 2, 2)), op("MatMul", "x w", "y")))
	x := as(f32(1+0x1p-12, 2), 1, 2)
	expectRun(t, load(t, product), as(f32(1+0x1p-12, 3+0x1p-12), 1, 2), x)
	expectRun(t, load(t, product, FuncOptions(graph.MixedPrecision())), as(f32(1, 3), 1, 2), x)
}

func TestWeightsTrain(t *testing.T) {
	m := load(t, halving())
	params := nn.Params(m)
	if len(params) != 2 || params[0].Name != "fc.bias" || params[1].Name != "fc.weight" {
		t.Fatalf("the parameters are %v", params)
	}
	expectRun(t, m, as(f32(144), 1, 1), f32(3, 4))
	grads := tensortest.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
		return graph.Grad(ops.Sum(m.Forward(in...)[0]), params.Read(g)...)
	}, f32(3, 4)))
	tensortest.Equal(t, "the bias's gradient", grads[0], f32(24))
	tensortest.Equal(t, "the weight's gradient", grads[1], as(f32(72, 96), 2, 1))
	raise(m.Weights["fc.bias"].Set(f32(-1)))
	expectRun(t, m, as(f32(100), 1, 1), f32(3, 4))
}

func TestSettingsAreNotTrained(t *testing.T) {
	long := f32(make([]float64, smallConstant+1)...)
	m := load(t, model(17, graphOf("x", "y", initializer("w", long), initializer("power", long), op("Mul", "x w", "h"), op("Pow", "h power", "y"))))
	if params := nn.Params(m); len(params) != 1 || params[0].Name != "w" || !m.Weights["power"].Frozen() {
		t.Errorf("the parameters are %v, of %v", params, m.Weights)
	}
}

func TestCut(t *testing.T) {
	m := load(t, halving(), Outputs("product"))
	if len(m.Weights) != 1 || m.Outputs()[0].Name != "product" {
		t.Errorf("the cut has the weights %v and the outputs %v", m.Weights, m.Outputs())
	}
	out := tensortest.Must(m.RunNamed(graph.CPU(), map[string]*storage.Tensor{"x": f32(3, 4)}))
	tensortest.Equal(t, "product", out["product"], as(f32(11), 1, 1))
	_, err := Load(fileOf(t, halving()), Outputs("logits"))
	expectError(t, err, `no value named "logits"`)
	load(t, model(17, graphOf("x", "z", op("Neg", "x", "y"), op("Mystery", "y", "z"))), Outputs("y"))
}

func TestShapesFollowValues(t *testing.T) {
	m := load(t, model(17, graphOf("x k", "y", initializer("zero", storage.Int(0)), initializer("one", storage.Int(1)),
		op("NonZero", "x", "places"), op("Gather", "x places", "kept"), op("ReduceSum", "k", "n", attr("keepdims", 0)),
		op("Range", "zero n one", "first"), op("Gather", "kept first", "y", attr("axis", 1)))))
	for range 2 {
		expectRun(t, m, as(f32(5, 7), 1, 2), f32(0, 5, 7, 9), i64(1, 1))
		expectRun(t, m, as(f32(3), 1, 1), f32(3, 0, 7, 9), i64(1, 0))
		expectRun(t, m, as(f32(), 1, 0), f32(0, 0, 0, 0), i64(0, 0))
	}
	_, err := forward(m, f32(0, 5), i64(1))
	expectError(t, err, "NonZero node", "use Run")
}

func TestInputsAreNotKept(t *testing.T) {
	m := load(t, model(17, graphOf("x shape", "y shape", op("Reshape", "x shape", "y"))))
	sizes := []int64{1, 2}
	shape := must(storage.FromSlice(sizes))
	out := tensortest.Must(m.Run(graph.CPU(), f32(1, 2), shape))
	raise(storage.Copy(out[1], i64(7, 7)))
	slices.Reverse(sizes)
	expectRun(t, m, as(f32(1, 2), 2, 1), f32(1, 2), shape)
	expectRun(t, m, as(f32(1, 2, 3, 4), 2, 2), f32(1, 2, 3, 4), i64(2, 2))
	expectRun(t, m, as(f32(1, 2), 1, 2), f32(1, 2), i64(1, 2))
}

func TestStagesAreBounded(t *testing.T) {
	m := load(t, model(17, graphOf("x mask", "y", op("Compress", "x mask", "y"))))
	for i := range 12 {
		mask := make([]bool, 2<<20)
		mask[i] = true
		expectRun(t, m, f32(float64(i)), f32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11), must(storage.FromSlice(mask)))
	}
	if r := m.runners[graph.CPU()]; len(r.byKey) >= 12 {
		t.Errorf("%d stages are kept, with %d bytes", len(r.byKey), r.bytes)
	}
}

func TestIf(t *testing.T) {
	choice := func(otherwise message) *Model {
		return load(t, model(17, graphOf("x c", "z", initializer("k", f32(2)), initializer("one", storage.Scalar[float32](1)),
			op("If", "c", "y", attr("then_branch", graphOf("", "a", op("Mul", "x k", "m"), op("Mul", "m one", "a"))), attr("else_branch", graphOf("", "a", otherwise))),
			op("Mul", "y one", "z"))))
	}
	yes, no := storage.Scalar(true), storage.Scalar(false)
	alike, unlike := choice(op("Neg", "x", "a")), choice(op("Concat", "x k", "a", attr("axis", 0)))
	expectRun(t, alike, f32(6), f32(3), yes)
	expectRun(t, alike, f32(-3), f32(3), no)
	tensortest.Equal(t, "Forward", tensortest.Must(forward(alike, f32(3), no))[0], f32(-3))
	expectRun(t, unlike, f32(6), f32(3), yes)
	expectRun(t, unlike, f32(3, 2), f32(3), no)
}

func TestLoop(t *testing.T) {
	loop := func(step string, more ...message) *Model {
		body := graphOf("i go v", "more next", op(step, "v x", "next", more...), op("ReduceSum", "next", "sum", attr("keepdims", 0)), op("Less", "sum limit", "more"))
		return load(t, model(17, graphOf("x n", "y", initializer("limit", storage.Scalar[float32](7)), initializer("yes", storage.Scalar(true)),
			op("Loop", "n yes x", "y", attr("body", body)))))
	}
	adding, growing := loop("Add"), loop("Concat", attr("axis", 0))
	expectRun(t, adding, f32(6), f32(2), storage.Int(2))
	expectRun(t, adding, f32(8), f32(2), storage.Int(100))
	tensortest.Equal(t, "Forward", tensortest.Must(forward(adding, f32(2), storage.Int(100)))[0], f32(8))
	expectRun(t, growing, f32(2), f32(2), storage.Int(0))
	expectRun(t, growing, f32(2, 2, 2, 2), f32(2), storage.Int(100))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	for _, m := range []*Model{adding, growing} {
		if _, err := m.RunContext(ctx, graph.CPU(), f32(0), storage.Int(math.MaxInt)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("an endless loop gave %v", err)
		}
	}
}

func TestLoopOutputsDifferentiate(t *testing.T) {
	body := graphOf("i go v", "go next v", op("Mul", "v x", "next"))
	m := load(t, model(17, graphOf("x", "last all", initializer("n", storage.Int(3)), initializer("yes", storage.Scalar(true)), op("Loop", "n yes x", "last all", attr("body", body)))))
	tensortest.Equal(t, "the steps", tensortest.Must(forward(m, f32(2)))[1], as(f32(2, 4, 8), 3, 1))
	if err := graph.CheckGrad(graph.CPU(), func(_ *graph.Graph, in []node) []node { return m.Forward(in...) }, storage.Scalar(1.5)); err != nil {
		t.Error(err)
	}
}

func TestSequenceGrowsInLoop(t *testing.T) {
	body := graphOf("i go list", "go longer", op("Gather", "x i", "item"), op("Neg", "item", "negative"), op("SequenceInsert", "list negative zero", "longer"))
	m := load(t, model(17, graphOf("x", "y", initializer("zero", storage.Int(0)), op("SequenceEmpty", "", "empty"), op("Size", "x", "n"),
		op("Loop", "n _ empty", "full", attr("body", body)), op("ConcatFromSequence", "full", "y", attr("axis", 0), attr("new_axis", 1)))))
	expectRun(t, m, f32(-3, -2, -1), f32(1, 2, 3))
	tensortest.Equal(t, "Forward", tensortest.Must(forward(m, f32(1, 2)))[0], f32(-2, -1))
	long := f32(make([]float64, maxUnrolled+1)...)
	expectRun(t, m, long, long)
	_, err := forward(m, long)
	expectError(t, err, "only Run", "model_test.go")
}

// function is one in the domain "my", whose nodes come from op.
func function(name, inputs, outputs string, nodes ...message) message {
	m := slices.Concat(putNames(1, name), putNames(10, "my"), putNames(4, inputs), putNames(5, outputs), put(9, putInts(2, 17)))
	for _, n := range nodes {
		m = append(m, put(7, n.part(1))...)
	}
	return put(25, m)
}

func TestFunctions(t *testing.T) {
	scale := function("Scale", "x", "y", op("Constant", "", "k", put(5, putNames(1, "value_float"), putNames(21, "by"))), op("Mul", "x k", "y"))
	twice := function("Twice", "x", "y", op("my.Scale", "x", "k", attr("by", 2.0)), op("my.Scale", "k", "y", attr("by", 5.0)))
	expectRun(t, load(t, model(17, graphOf("k", "x", op("my.Twice", "k", "x")), twice, scale)), f32(30), f32(3))
}

func TestOpsAtTheirEdges(t *testing.T) {
	type tensors = []*storage.Tensor
	bytesOf := func(v float64, shape ...int) *storage.Tensor {
		return tensortest.Of(storage.Uint8, shape, slices.Repeat([]float64{v}, count(shape))...)
	}
	for _, c := range []struct {
		op         string
		in         tensors
		want       *storage.Tensor
		attributes []message
	}{
		{"Div", tensors{i64(-7, 7, -7, 6), i64(2, -2, -2, -2)}, i64(-3, -3, 3, -3), nil},
		{"Mod", tensors{f32(0x1p100, -5.5, 3), f32(7, 2, math.Inf(1))}, f32(2, -1.5, 3), []message{attr("fmod", 1)}},
		{"Slice", tensors{f32(1, 2, 3), i64(-9), i64(-9), i64(0), i64(-1)}, f32(1), nil},
		{"ScatterND", tensors{f32(1, 2, 3), as(i64(2, 0, -1), 3, 1), f32(7, 8, 9)}, f32(8, 2, 9), nil},
		{"ScatterElements", tensors{i64(1, 2), i64(1, 1), i64(3, 1<<53+1)}, i64(1, 1<<53+1), nil},
		{"ScatterElements", tensors{must(storage.FromSlice([]bool{true, true, false})), i64(1, 2, 1), must(storage.FromSlice([]bool{true, true, false}))},
			must(storage.FromSlice([]bool{true, false, true})), nil},
		{"ScatterElements", tensors{f32(1, 2), i64(1, 1, 1), f32(3, 4, 5)}, f32(1, 120), []message{attr("reduction", "mul")}},
		{"MatMulInteger", tensors{bytesOf(255, 1, 1001), bytesOf(255, 1001, 1)}, as(storage.Scalar[int32](255*255*1001), 1, 1), nil},
		{"Det", tensors{as(f32(0, 2, 0, 0, 0, 3, 5, 0, 0), 3, 3)}, storage.Scalar[float32](30), nil},
		{"com.microsoft.MatMulNBits", tensors{as(f32(1, 10, 100), 1, 3), bytesOf(0xa7, 1, 1, 8), f32(2)}, as(f32(2*(-1+20-100)), 1, 1),
			[]message{attr("K", 3), attr("N", 1), attr("block_size", 16)}},
	} {
		t.Run(c.op, func(t *testing.T) {
			inputs := strings.Trim(fmt.Sprint(span(0, len(c.in))), "[]")
			expectRun(t, load(t, model(18, graphOf(inputs, "y", op(c.op, inputs, "y", c.attributes...)))), c.want, c.in...)
		})
	}
}

func TestRandomOpsDrawAnew(t *testing.T) {
	const n = 4000
	for name, mean := range map[string]float64{"Bernoulli": 0.25, "RandomUniformLike": 0.5, "RandomNormalLike": 0} {
		m := load(t, model(18, graphOf("", "y", initializer("p", f32(slices.Repeat([]float64{0.25}, n)...)), op(name, "p", "r"), op("ReduceMean", "r", "y"))))
		draw := func() float64 { return tensortest.Values(tensortest.Must(m.Run(graph.CPU()))[0])[0] }
		if a, b := draw(), draw(); a == b || math.Abs(a-mean) > 0.06 {
			t.Errorf("%s has the means %v and %v, want two near %v", name, a, b, mean)
		}
	}
}

func TestRandomOpsFollowTheSeed(t *testing.T) {
	draw := func(seed uint64) []float64 {
		m := load(t, model(18, graphOf("", "y", op("RandomNormal", "", "y", attr("shape", []int{4})))), RNG(graph.NewRNG(seed)))
		return tensortest.Values(tensortest.Must(m.Run(graph.CPU()))[0])
	}
	if a, again, b := draw(1), draw(1), draw(2); !slices.Equal(a, again) || slices.Equal(a, b) {
		t.Errorf("one seed gives %v and %v, and another %v", a, again, b)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	declared := put(11, putNames(1, "x"), put(2, put(1, putInts(1, 1), put(2, put(1, putNames(2, "batch")), put(1, putInts(1, 2))))))
	m := load(t, model(17, graphOf("i", "y", declared, op("GatherND", "x i", "y", putNames(3, "pick")))))
	x := as(f32(1, 2, 3, 4), 2, 2)
	run := func(in ...*storage.Tensor) error { _, err := m.Run(graph.CPU(), in...); return err }
	expectError(t, run(x), "takes 2 inputs")
	expectError(t, run(x, nil), `"i" is nil`)
	expectError(t, run(f32(1), i64(0)), "x float32[batch 2], not float32[1]")
	expectError(t, run(x, i64(0, 2)), "index 2 is out of range", `GatherND node "pick"`)
	expectError(t, run(x, storage.Int(0)), `GatherND node "pick"`)
	_, err := m.RunNamed(graph.CPU(), map[string]*storage.Tensor{"z": x})
	expectError(t, err, `no input "z"`)
}
