package conformance

import (
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["layer decoding"] = cachedDecoding
	suites["layer padding"] = recurrentPadding
	suites["layer statistics"] = runningStatistics
	suites["layer dropout"] = layerDropout
	suites["layers in half types"] = halfLayers
}

func forwardFunc(d device, l nn.Layer, opts ...graph.Option) *graph.Func {
	return graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{l.Forward(in[0])} }, opts...)
}

func cachedDecoding(d device) {
	const steps, size = 5, 8
	rng := seeded("decoding")
	block := nn.NewTransformerBlock(rng, size, 2, 16, nn.Causal(), nn.NormFirst())
	x := floats(1, steps, size).draw(rng)
	whole := d.call(forwardFunc(d, block), d.tensor(storage.Float32, x))[0]
	token := func(a array, t int) array { return array{[]int{1, 1, size}, a.data[t*size : (t+1)*size]} }

	cache, builds := block.SelfAttn.NewCache(1, steps), 0
	next := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		builds++
		return []node{block.ForwardWith(in[0], nn.Cached(cache))}
	})
	for range 2 {
		d.call(next, d.tensor(storage.Float32, array{[]int{1, 1, size}, slices.Repeat([]float64{nan}, size)}))
	}
	d.check(cache.Reset())
	for t := range steps {
		d.near("token", d.call(next, d.tensor(storage.Float32, token(x, t)))[0], token(whole, t), 1e-5, 1e-5)
	}
	if builds != 1 {
		d.Errorf("built %d times, want once", builds)
	}
	keys := d.value(cache.Keys)
	d.fails("the cache holds 5 of 5 positions", next, d.tensor(storage.Float32, token(x, 0)))
	d.equal("keys of the full cache", d.value(cache.Keys), keys)
	d.equal("its length", d.value(cache.Length), vector(steps).shaped())
}

func recurrentPadding(d device) {
	rng, opts := seeded("padding"), layerOptions{nn.Layers(2), nn.Bidirectional()}
	lstm, gru := nn.NewLSTM(rng, 2, 3, opts...), nn.NewGRU(rng, 2, 3, opts...)
	f := graph.NewFunc(d.dev, func(g *graph.Graph, in []node) []node {
		y, h := gru.ForwardWith(in[0], in[1], ops.Ones(g, storage.Float32, 4, 3, 3))
		all := joined(y, h, joined(lstm.ForwardWith(in[0], in[1], nil, nil)))
		wrt := append(nn.Params([]any{lstm, gru}).Read(g), in[0])
		return []node{all, joined(graph.VJP(all, weights(all), wrt...)...), ops.Slice(h, 1, 2, 3)}
	})
	x, lengths := floats(3, 3, 2).draw(rng), d.tensor(storage.Int32, vector(3, 1, 0))
	want := d.call(f, d.tensor(storage.Float32, x), lengths)
	d.equal("final state of an empty sequence", want[2], array{[]int{4, 1, 3}, slices.Repeat([]float64{1}, 12)})
	for i := 8; i < len(x.data); i++ {
		x.data[i] = []float64{nan, inf, 1e30}[i%3]
	}
	for i, got := range d.call(f, d.tensor(storage.Float32, x), lengths) {
		d.equal([]string{"results", "gradients", "state"}[i], got, want[i])
	}
	d.fails("length 4 is out of range for 3 steps", f, d.tensor(storage.Float32, x), d.tensor(storage.Int32, vector(3, 4, 1)))
	d.fails("length -1 is out of range", f, d.tensor(storage.Float32, x), d.tensor(storage.Int32, vector(3, -1, 1)))
}

func runningStatistics(d device) {
	l := nn.NewBatchNorm(2)
	train, evaluate := forwardFunc(d, l, graph.Training()), forwardFunc(d, l)
	// The variance of the second channel overflows, but its share of the running one fits.
	x := d.tensor(storage.Float32, vector(1, 3e19, 3, -3e19).shaped(2, 2))
	d.near("training", d.call(train, x)[0], vector(-1, 1, 1, -1).shaped(2, 2), 1e-5, 0)
	d.call(evaluate, x)
	d.near("running mean", d.value(l.RunningMean), vector(0.2, 0), 1e-6, 0)
	d.near("running variance", d.value(l.RunningVar), vector(1.1, 1.8e38), 1e-6, 0)
	d.equal("batches", d.value(l.NumBatchesTracked), vector(1).shaped())

	d.check(l.RunningMean.Set(d.tensor(storage.Float32, vector(-3e38, 0))))
	d.check(l.RunningVar.Set(d.tensor(storage.Float32, vector(1e38, 4))))
	d.near("evaluation", d.call(evaluate, d.tensor(storage.Float32, vector(3e38, 1).shaped(1, 2)))[0], vector(6e19, 0.5).shaped(1, 2), 2e-6, 0)
}

func layerDropout(d device) {
	for name, build := range map[string]func(p float64) nn.Layer{
		"Dropout":   func(p float64) nn.Layer { return nn.NewDropout(seeded(""), p) },
		"attention": func(p float64) nn.Layer { return nn.NewMultiheadAttention(seeded(""), 4, 2, nn.DropoutRate(p)) },
		"GRU":       func(p float64) nn.Layer { return nn.NewGRU(seeded(""), 4, 4, nn.Layers(2), nn.DropoutRate(p)) },
		"block": func(p float64) nn.Layer {
			l := nn.NewTransformerBlock(seeded(""), 4, 2, 4, nn.DropoutRate(0))
			l.Dropout = nn.NewDropout(seeded(""), p)
			return l
		},
	} {
		d.run(name, func(d device) {
			x := d.tensor(storage.Float32, floats(4, 3, 4).draw(seeded(name)))
			plain := d.call(forwardFunc(d, build(0), graph.Training()), x)[0]
			d.near("evaluation", d.call(forwardFunc(d, build(0.5)), x)[0], plain, 1e-6, 1e-6)
			train := forwardFunc(d, build(0.5), graph.Training())
			first, second := d.call(train, x)[0], d.call(train, x)[0]
			if slices.Equal(first.data, plain.data) || slices.Equal(first.data, second.data) {
				d.Error("training does not drop other elements on each call")
			}
			d.equal("the same seed", d.call(forwardFunc(d, build(0.5), graph.Training()), x)[0], first)
		})
	}
}

// halfLayers compares the layers that round many times with their Float32 twins.
func halfLayers(d device) {
	x := small(2, 4, 8).draw(seeded("halves"))
	for name, build := range map[string]func(dt nn.LayerOption) nn.Layer{
		"BatchNorm": func(dt nn.LayerOption) nn.Layer { return nn.NewBatchNorm(4, dt) },
		"block":     func(dt nn.LayerOption) nn.Layer { return nn.NewTransformerBlock(seeded(""), 8, 2, 16, nn.Causal(), dt) },
		"LSTM":      func(dt nn.LayerOption) nn.Layer { return nn.NewLSTM(seeded(""), 8, 4, dt) },
		"GRU":       func(dt nn.LayerOption) nn.Layer { return nn.NewGRU(seeded(""), 8, 4, dt) },
	} {
		d.run(name, func(d device) {
			run := func(dt storage.DataType) array {
				return d.call(forwardFunc(d, build(nn.DataType(dt))), d.tensor(dt, x))[0]
			}
			want := run(storage.Float32)
			for _, dt := range []storage.DataType{storage.Float16, storage.BFloat16} {
				d.near(dt.String(), run(dt), want, 0, 4*epsilon[dt]*want.largest())
			}
		})
	}
}
