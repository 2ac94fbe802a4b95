package onnx

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func wholes(rng *rand.Rand, dt storage.DataType, least, most int, shape ...int) *storage.Tensor {
	values := make([]float64, count(shape))
	for i := range values {
		values[i] = float64(least + rng.IntN(most-least+1))
	}
	return tensortest.Of(dt, shape, values...)
}

// expectExactConv compares ConvInteger with Conv in Float64, in which these sums are exact. It returns the plan of the first.
func expectExactConv(t *testing.T, dev graph.Device, x, w, xZero, wZero *storage.Tensor, settings ...message) string {
	t.Helper()
	floats := load(t, model(21, graphOf("x w", "y", op("Conv", "x w", "y", settings...))))
	want := tensortest.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		centred := func(v, zero node) node {
			return ops.Sub(ops.Cast(v, storage.Float64), ops.Reshape(ops.Cast(zero, storage.Float64), onAxis(-1, 0, rank(v))...))
		}
		return []node{ops.Cast(floats.Forward(centred(in[0], in[2]), centred(in[1], in[3]))[0], storage.Int32)}
	}, x, w, xZero, wZero))[0]
	step, what := op("ConvInteger", "x w xz wz", "y", settings...), fmt.Sprint(x.DataType(), x.Shape(), " by ", w.DataType(), w.Shape())
	given := load(t, model(21, graphOf("x w xz wz", "y", step)))
	tensortest.Equal(t, what+", given", tensortest.Must(given.Run(dev, x, w, xZero, wZero))[0], want)
	fixed := load(t, model(21, graphOf("x", "y", initializer("w", w), initializer("xz", xZero), initializer("wz", wZero), step)))
	var f *graph.Func
	for _, option := range []graph.Option{graph.MixedPrecision(), graph.TF32Convolutions()} { // neither may round a sum
		f = graph.NewFunc(dev, func(_ *graph.Graph, in []node) []node { return fixed.Forward(in...) }, option)
		for range 3 { // the packed weights are kept from the second call on
			tensortest.Equal(t, what, tensortest.Must(f.Call(x))[0], want)
		}
	}
	return tensortest.Must(f.Plan(x))
}

func TestConvolutionsOfBytesAreExactProducts(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	sizes := func(n, least, most int) (list []int) {
		for range n {
			list = append(list, least+rng.IntN(most-least+1))
		}
		return list
	}
	draw := func(isSigned bool, shape ...int) *storage.Tensor {
		if isSigned {
			return wholes(rng, storage.Int8, -128, 127, shape...)
		}
		return wholes(rng, storage.Uint8, 0, 255, shape...)
	}
	for i := range 72 {
		axes, channels, filters, xSigned, wSigned := 1+i%3, 4+4*rng.IntN(3), 1+rng.IntN(20), i/3%2 == 0, i/6%2 == 0
		x := draw(xSigned, slices.Concat([]int{1 + rng.IntN(2), channels}, sizes(axes, 5, 9))...)
		w := draw(wSigned, slices.Concat([]int{filters, channels}, sizes(axes, 1, 3))...)
		wZero := []*storage.Tensor{draw(wSigned), draw(wSigned, filters), wholes(rng, w.DataType(), 0, 0)}[i/12%3]
		padding := []message{attr("pads", sizes(2*axes, 0, 2)), attr("auto_pad", "SAME_LOWER")}[i/36]
		plan := expectExactConv(t, graph.CPU(), x, w, draw(xSigned), wZero, padding, attr("strides", sizes(axes, 1, 3)), attr("dilations", sizes(axes, 1, 2)))
		if !strings.Contains(plan, "byte_product") {
			t.Errorf("no byte_product in\n%s", plan)
		}
	}
}

func TestConvolutionsOfLargeBytesAreExact(t *testing.T) { runLargeBytes(t, graph.CPU()) }

func runLargeBytes(t *testing.T, dev graph.Device) {
	rng, zero := rand.New(rand.NewPCG(1, 2)), storage.Scalar[uint8](0)
	for _, c := range []struct{ groups, channels, side int }{{1, 16, 3}, {2, 16, 3}, {16, 1, 3}, {1, 3, 7}, {1, 512, 3}, {1, 4, 9}} {
		x, w := wholes(rng, storage.Uint8, 250, 255, 1, c.groups*c.channels, 18, 18), wholes(rng, storage.Uint8, 250, 255, 32, c.channels, c.side, c.side)
		expectExactConv(t, dev, x, w, zero, zero, attr("group", c.groups))
	}
}

// The pool, the sum and the concatenation get images whose channels are last.
func TestLayersOfBytesMatchThoseOfFloats(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	x, w := wholes(rng, storage.Uint8, 0, 3, 2, 8, 9, 7), wholes(rng, storage.Int8, -1, 1, 8, 8, 3, 3)
	const steps = "a=%[1]s x w pads:1,1,1,1,; r=Cast a to:1; p=MaxPool r kernel_shape:2,2,; q=Cast p to:2; b=Cast q to:%[2]d;" +
		"c=%[1]s b w pads:1,1,1,1,; f=Cast c to:1; s=Add f p; y=Concat s p axis:1"
	floats := tensortest.Must(load(t, program(21, "x w", fmt.Sprintf(steps, "Conv", 1))).Run(graph.CPU(), must(converted(x, storage.Float32)), must(converted(w, storage.Float32))))
	expectRun(t, load(t, program(21, "x w", fmt.Sprintf(steps, "ConvInteger", 2))), floats[0], x, w)
}
