package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["quantized products"] = quantizedProducts
	suites["quantized layers"] = quantizedLayers
	suites["quantized byte sums"] = byteSums
}

func lowered(g *graph.Graph, lower func(in []*ir.Value) *ir.Value, in ...node) node {
	op := bridge.Op[node]{Name: "lowered", Lower: func(_ *ir.Builder, in []*ir.Value) *ir.Value { return lower(in) }}
	return bridge.Open[*graph.Graph, node, *graph.Variable, *graph.RNG]().Apply(g, op, in...)
}

func wholeNumbers(rng *rand.Rand, least, most int, shape ...int) array {
	a := floats(shape...).draw(rng)
	for i := range a.data {
		a.data[i] = float64(least + rng.IntN(most-least+1))
	}
	return a
}

// matrixProduct returns a·b or a·bᵀ, and the same of their magnitudes.
func matrixProduct(a, b array, transposed bool) (product, size array) {
	m, k := a.shape[0], a.shape[1]
	n, row, col := len(b.data)/k, len(b.data)/k, 1
	if transposed {
		row, col = 1, k
	}
	product, size = array{[]int{m, n}, make([]float64, m*n)}, array{[]int{m, n}, make([]float64, m*n)}
	for i := range product.data {
		for j, v := range a.data[i/n*k:][:k] {
			term := v * b.data[j*row+i%n*col]
			product.data[i], size.data[i] = product.data[i]+term, size.data[i]+math.Abs(term)
		}
	}
	return product, size
}

// quantizedProducts reads the two formats as ir.Quantized describes them, with every code and each type of scale.
func quantizedProducts(d device) {
	const f32, f16, bf16 = storage.Float32, storage.Float16, storage.BFloat16
	rng := seeded("quantized")
	for _, c := range []struct {
		m, n, k    int
		dt, scales storage.DataType
	}{
		{1, 70, 576, f32, bf16}, {1, 257, 2080, bf16, f32}, {2, 5, 32, f16, f16}, {3, 33, 96, f32, f32},
		{8, 40, 160, bf16, bf16}, {21, 37, 64, f32, f16}, {2, 6, 45, f32, f32}, {2, 3, 32, storage.Float64, bf16},
	} {
		for _, nibbles := range []bool{false, true} {
			if nibbles && c.k%32 != 0 {
				continue
			}
			codeType, codes, groups := storage.Int8, wholeNumbers(rng, -128, 127, c.n, c.k), 1
			if nibbles {
				codeType, codes, groups = storage.Uint8, wholeNumbers(rng, 0, 255, c.n, c.k/2), c.k/32
			}
			scales, w := d.rounded(c.scales, floats(c.n, groups).draw(rng)), floats(c.n, c.k).draw(rng)
			for i := range w.data {
				if nibbles {
					w.data[i] = float64(int(codes.data[i/32*16+i%16])>>(i%32/16*4)&15-8) * scales.data[i/32]
				} else {
					w.data[i] = codes.data[i] * scales.data[i/c.k]
				}
			}
			x, seed := d.rounded(c.dt, floats(c.m, c.k).draw(rng)), d.rounded(c.dt, floats(c.m, c.n).draw(rng))
			got := d.eval(func(g *graph.Graph, in []node) []node {
				w := lowered(g, func(in []*ir.Value) *ir.Value { return ir.Quantized{Codes: in[0], Scales: in[1]}.Restored(in[2].Type) }, in...)
				y := ops.MatMul(in[2], ops.Transpose(w))
				return []node{y, graph.VJP(y, in[3], in[2])[0], w}
			}, d.tensor(codeType, codes), d.tensor(c.scales, scales), d.tensor(c.dt, x), d.tensor(c.dt, seed))
			what, unit := fmt.Sprintf("%v with %v codes", c, codeType), max(epsilon[c.dt], epsilon[f32])
			want, size := matrixProduct(x, w, true)
			d.near(what, got[0], want, unit, (4*epsilon[f32]+unit/math.Sqrt(float64(c.k)))*size.largest())
			want, size = matrixProduct(seed, w, false)
			d.near("the gradient of "+what, got[1], want, unit, (4*epsilon[f32]+unit/math.Sqrt(float64(c.n)))*size.largest())
			d.equal("the matrix of "+what, got[2], d.rounded(c.dt, d.rounded(f32, w)))
		}
	}
}

// quantizedLayers compares a model with a float one that has the weights which its codes stand for.
func quantizedLayers(d device) {
	type model struct {
		Words        *nn.Embedding
		Hidden, Head *nn.Linear
	}
	build := func() model {
		rng := seeded("quantized layers")
		words := nn.NewEmbedding(rng, 50, 64)
		return model{words, nn.NewLinear(rng, 64, 64), &nn.Linear{Weight: words.Weight}}
	}
	run := func(m model) []array {
		return d.eval(func(_ *graph.Graph, in []node) []node {
			x := m.Words.Forward(in[0])
			y := m.Head.Forward(ops.Tanh(m.Hidden.Forward(x)))
			return []node{x, y, graph.VJP(y, weights(y), x)[0]}
		}, d.tensor(storage.Int32, vector(3, 49, 0, 3, 17, 8).shaped(2, 3)))
	}
	for format, tolerance := range map[nn.Quantization]float64{nn.Int8: 1e-5, nn.Int4: 1e-5, nn.Int8Activations: 0.02} {
		narrow, twin := build(), build()
		run(narrow) // which takes the weights to the device
		d.check(nn.Quantize(narrow, format))
		d.check(twin.Words.Weight.Set(d.tensor(storage.Float32, d.value(narrow.Words.Weight))))
		d.check(twin.Hidden.Weight.Set(d.tensor(storage.Float32, d.value(narrow.Hidden.Weight))))
		got, want := run(narrow), run(twin)
		d.equal("embeddings in "+format.String(), got[0], want[0])
		d.near("logits in "+format.String(), got[1], want[1], 0, tolerance*want[1].largest())
		d.near("gradient in "+format.String(), got[2], want[2], 0, tolerance*want[2].largest())
	}
}

// byteSums are exact past 2²⁴, also with MixedPrecision.
func byteSums(d device) {
	rng := seeded("byte sums")
	for _, k := range []int{7, 1028} {
		a, w := wholeNumbers(rng, 200, 255, 5, k), wholeNumbers(rng, 100, 127, k, 35)
		aZeros, wZeros := wholeNumbers(rng, 0, 9, 5, 1), wholeNumbers(rng, -128, -100, 35)
		f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
			sums := lowered(g, func(in []*ir.Value) *ir.Value { return ir.ByteProduct{}.Of(in[0], in[1], in[2], in[3]) }, in...)
			return []node{sums, ops.Cast(sums, storage.Float32)}
		}, graph.MixedPrecision())
		got := d.call(f, d.tensor(storage.Uint8, a), d.tensor(storage.Uint8, aZeros), d.tensor(storage.Int8, w), d.tensor(storage.Int8, wZeros))
		for i := range a.data {
			a.data[i] -= aZeros.data[i/k]
		}
		for i := range w.data {
			w.data[i] -= wZeros.data[i%35]
		}
		want, _ := matrixProduct(a, w, false)
		d.equal("sums", got[0], want)
		d.equal("sums as floats", got[1], d.rounded(storage.Float32, want))
	}
}
