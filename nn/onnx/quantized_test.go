package onnx

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The numbers are small and whole, so every path is exact.
func TestQuantizedWeightsAreMultipliedAsTheyAre(t *testing.T) {
	const m, n, k = 3, 70, 128
	rng := rand.New(rand.NewPCG(1, 2))
	draw := func(dt storage.DataType, least, most int, shape ...int) (*storage.Tensor, []float64) {
		drawn := wholes(rng, dt, least, most, shape...)
		return drawn, tensortest.Values(drawn)
	}
	check := func(routine string, x *storage.Tensor, zero float64, weight func(col, i int) float64, parts ...message) {
		t.Helper()
		want, xs := make([]float64, m*n), tensortest.Values(x)
		for j := range want {
			for i := range k {
				want[j] += (xs[j/n*k+i] - zero) * weight(j%n, i)
			}
		}
		net := load(t, model(21, graphOf("x", "y", parts...)))
		f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return net.Forward(in...) })
		got := tensortest.Must(f.Call(x))[0]
		tensortest.Equal(t, routine, got, tensortest.Of(got.DataType(), []int{1, m, n}, want...))
		if plan := tensortest.Must(f.Plan(x)); !strings.Contains(plan, routine) {
			t.Errorf("no %s in\n%s", routine, plan)
		}
	}

	for dt, least := range map[storage.DataType]int{storage.Uint8: 0, storage.Int8: -128} {
		a, _ := draw(dt, least, least+255, 1, m, k)
		w, ws := draw(dt, least, least+255, k, n)
		zeros, zs := draw(dt, least, least+255, n)
		check("byte_product", a, 9, func(col, i int) float64 { return ws[i*n+col] - zs[col] },
			initializer("w", w), initializer("az", tensortest.Of(dt, nil, 9)), initializer("wz", zeros), op("MatMulInteger", "x w az wz", "y"))
	}

	x, _ := draw(storage.Float32, -4, 4, 1, m, k)
	w, ws := draw(storage.Int8, -128, 127, k, n)
	for _, shape := range [][]int{{}, {n}} {
		scales, ss := draw(storage.Float32, 1, 5, shape...)
		check("quantized_product", x, 0, func(col, i int) float64 { return ws[i*n+col] * ss[col%len(ss)] },
			initializer("w", w), initializer("s", scales), op("DequantizeLinear", "w s", "floats"), op("MatMul", "x floats", "y"))
	}

	nibble := func(bytes []float64, i int) float64 { return float64(int(bytes[i/2]) >> (i % 2 * 4) & 15) }
	for _, block := range []int{32, 64} {
		codes, cs := draw(storage.Uint8, 0, 255, n, k/block, block/2)
		scales, ss := draw(storage.Float32, -3, 3, n*k/block)
		zeros, zs := draw(storage.Uint8, 0, 255, n*k/block/2)
		for inputs, zero := range map[string]func(i int) float64{"x w s": func(int) float64 { return 8 }, "x w s z": func(i int) float64 { return nibble(zs, i) }} {
			check("quantized_product", x, 0, func(col, i int) float64 { return (nibble(cs, col*k+i) - zero((col*k+i)/block)) * ss[(col*k+i)/block] },
				initializer("w", codes), initializer("s", scales), initializer("z", zeros),
				op("com.microsoft.MatMulNBits", inputs, "y", attr("K", k), attr("N", n), attr("block_size", block)))
		}
	}
}

// A copy of a direction's weights would be packed again in every step.
func TestQuantizedLSTMReadsConstantWeightsInPlace(t *testing.T) {
	const depth, units = 12, 48
	rng := rand.New(rand.NewPCG(1, 2))
	x, w, r := normals(rng, 5, 3, depth), wholes(rng, storage.Int8, -128, 127, 2, depth, units), wholes(rng, storage.Int8, -128, 127, 2, depth, units)
	parts := []message{
		initializer("s", f32(0.01, 0.02)), initializer("z", tensortest.Of(storage.Int8, []int{2}, 0, 3)),
		op("com.microsoft.DynamicQuantizeLSTM", "x w r _ _ _ _ _ s z s z", "y", attr("direction", "bidirectional")),
	}
	want := tensortest.Must(load(t, model(21, graphOf("x w r", "y", parts...))).Run(graph.CPU(), x, w, r))[0]
	fixed := load(t, model(21, graphOf("x", "y", append([]message{initializer("w", w), initializer("r", r)}, parts...)...)))
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return fixed.Forward(in...) })
	tensortest.Equal(t, "the outputs", tensortest.Must(f.Call(x))[0], want)
	if plan := tensortest.Must(f.Plan(x)); strings.Count(plan, "byte_product") != 4 || strings.Contains(plan, fmt.Sprintf("map [%d]", depth*units)) {
		t.Errorf("want four products of bytes and no copy of their weights in\n%s", plan)
	}
}

func TestGradientsPassRoundingButNotSaturation(t *testing.T) {
	m := load(t, model(21, graphOf("x", "y", initializer("w", f32(0.3, -63.9, 63.7, 64, -70)), initializer("s", storage.Scalar[float32](0.5)),
		initializer("z", storage.Scalar[int8](0)), op("QuantizeLinear", "w s z", "q"), op("DequantizeLinear", "q s z", "d"), op("Mul", "d x", "y"))))
	got := tensortest.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
		return graph.Grad(ops.Sum(m.Forward(in...)[0]), g.Read(m.Weights["w"]), in[0])
	}, f32(1, 2, 3, 4, 5)))
	tensortest.Equal(t, "the weight's", got[0], f32(1, 2, 3, 0, 0))
	tensortest.Equal(t, "the input's", got[1], f32(0.5, -64, 63.5, 63.5, -64))
}
