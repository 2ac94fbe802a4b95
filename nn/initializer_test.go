package nn_test

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

func TestInitializers(t *testing.T) {
	const in, out = 40 * 9, 100 * 9
	xavier, unbounded := 2*math.Sqrt(2.0/(in+out)), math.Inf(1)
	for name, c := range map[string]struct {
		init             nn.Initializer
		mean, std, bound float64
	}{
		"Constant":        {nn.Constant(2), 2, 0, 2},
		"Uniform":         {nn.Uniform(1, 3), 2, 1 / math.Sqrt(3), 3},
		"Normal":          {nn.Normal(1, 0.02), 1, 0.02, unbounded},
		"TruncatedNormal": {nn.TruncatedNormal(0, 2, -4, 4), 0, 2 * 0.8796, 4},
		"half a normal":   {nn.TruncatedNormal(1, 1, 1, unbounded), 1 + math.Sqrt(2/math.Pi), math.Sqrt(1 - 2/math.Pi), unbounded},
		"XavierUniform":   {nn.XavierUniform(2), 0, xavier, xavier * math.Sqrt(3)},
		"XavierNormal":    {nn.XavierNormal(2), 0, xavier, unbounded},
		"KaimingUniform":  {nn.KaimingUniform(math.Sqrt2, nn.FanIn), 0, math.Sqrt(2.0 / in), math.Sqrt(6.0 / in)},
		"KaimingNormal":   {nn.KaimingNormal(math.Sqrt2, nn.FanOut), 0, math.Sqrt(2.0 / out), unbounded},
	} {
		conv := nn.NewConv2D(source(1), 40, 100, 3)
		bias := restored(conv.Bias)
		mustWork(t, nn.Init(source(2), nn.Sequential{conv, nn.NewBatchNorm(100)}, c.init))
		w := restored(conv.Weight)
		mean, std := stat.PopMeanStdDev(w, nil)
		largest := max(slices.Max(w), -slices.Min(w))
		if math.Abs(mean-c.mean) > 0.02*c.std || math.Abs(std-c.std) > 0.02*c.std || largest > c.bound*(1+1e-6) || c.bound == unbounded && largest < 3*c.std {
			t.Errorf("%s: the mean is %v, the std %v and the largest %v; want %v, %v and %v", name, mean, std, largest, c.mean, c.std, c.bound)
		}
		if !slices.Equal(restored(conv.Bias), bias) {
			t.Errorf("%s changed the bias", name)
		}
	}
}

func TestOrthogonal(t *testing.T) {
	for _, shape := range [][]int{{5, 5}, {3, 2, 4}, {200, 150}, {1, 1}} {
		v := graph.NewVariable(tensortest.Must(storage.New(storage.Float64, shape...)))
		mustWork(t, nn.Init(source(1), v, nn.Orthogonal(2)))
		w := restored(v)
		count, length, between, along := shape[0], len(w)/shape[0], len(w)/shape[0], 1
		if count > length {
			count, length, between, along = length, count, 1, between
		}
		for pair := range count * count {
			i, j, dot := pair/count, pair%count, 0.0
			for k := range length {
				dot += w[i*between+k*along] * w[j*between+k*along]
			}
			if i == j && math.Abs(dot-4) > 1e-12 || i != j && math.Abs(dot) > 1e-12 {
				t.Fatalf("%v: vectors %d and %d have the product %v", shape, i, j, dot)
			}
		}
	}
}

func TestInitRefuses(t *testing.T) {
	rng := source(1)
	layer := nn.NewLinear(rng, 2, 2)
	for words, err := range map[string]error{
		"needs two or more axes":  nn.Init(rng, layer.Bias, nn.XavierNormal(1)),
		"has no trainable weight": nn.Init(rng, nn.NewLayerNorm(2), nn.Constant(0)),
		"must be of floats":       nn.Init(rng, graph.NewVariable(storage.Int(1)), nn.Constant(0)),
		"bounds in order":         nn.Init(rng, layer, nn.Uniform(1, 0)),
		"next to nothing":         nn.Init(rng, layer, nn.TruncatedNormal(0, 0.02, 1, 2)),
		"FanIn or FanOut":         nn.Init(rng, layer, nn.KaimingNormal(1, 7)),
		"is not set":              nn.Init(rng, layer, nn.Initializer{}),
		"random source is nil":    nn.Init(nil, layer, nn.Normal(0, 1)),
		"NewLinear":               nn.Init(rng, nn.NewLinear(rng, -1, 2), nn.Normal(0, 1)),
	} {
		mustSay(t, err, words)
	}
}
