package conformance

import (
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["known draws"] = knownDraws
	suites["random streams"] = randomStreams
	suites["concurrent draws"] = concurrentDraws
	suites["random statistics"] = randomStatistics
	suites["categorical"] = categorical
	suites["dropout"] = dropout
}

// knownDraws pins the streams, which checkpoints and published seeds rely on.
func knownDraws(d device) {
	// Philox4x32-10's published block for a key and a counter of zero.
	words := []uint64{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}
	each := func(n int, f func(i int) float64) array { return generated(f, n) }
	first := func(draw func(*graph.Graph, *graph.RNG, storage.DataType, ...int) node, dt storage.DataType, n int) array {
		rng := graph.NewRNG(0)
		return d.eval(func(g *graph.Graph, _ []node) []node { return []node{draw(g, rng, dt, n)} })[0]
	}
	for _, dt := range floatTypes[1:] {
		step := epsilon[dt] / 2
		d.equal(fmt.Sprint("uniform ", dt), first(ops.Uniform, dt, 4), each(4, func(i int) float64 {
			return math.Floor(float64(words[i])*0x1p-32/step) * step
		}))
		cdf := first(ops.Normal, dt, 4)
		d.near(fmt.Sprint("the distribution function of normal ", dt), each(4, func(i int) float64 { return normalCDF(cdf.data[i]) }),
			each(4, func(i int) float64 { return float64(words[i]) * 0x1p-32 }), 0, step)
	}
	const many = 100_000
	uniform, normals := first(ops.Uniform, storage.Float64, many), first(ops.Normal, storage.Float32, 2*many)
	d.near("normal float32", each(many, func(i int) float64 { return normals.data[2*i] }), each(many, func(i int) float64 {
		return math.Sqrt2 * math.Erfinv((math.Floor(uniform.data[i]*0x1p32)+0.5)*0x1p-31-1)
	}), 4*epsilon[storage.Float32], 0)
	doubles := each(2, func(i int) float64 { return float64((words[2*i]<<32|words[2*i+1])>>11) * 0x1p-53 })
	d.equal("uniform float64", first(ops.Uniform, storage.Float64, 2), doubles)
	normal := first(ops.Normal, storage.Float64, 2)
	d.near("the distribution function of normal float64", each(2, func(i int) float64 { return normalCDF(normal.data[i]) }), doubles, 0, 1e-15)

	// Every op, with all halves of the seed and the stream in use, against the CPU.
	build := func(rng *graph.RNG) func(g *graph.Graph, _ []node) []node {
		d.check(rng.UnmarshalBinary([]byte("philox:\x01\x23\x45\x67\x89\xab\xcd\xef\xfe\xff\xff\xff\x07\x00\x00\x80")))
		return func(g *graph.Graph, _ []node) []node {
			x := ops.Uniform(g, rng, storage.Float32, 301, 67)
			return []node{
				x, ops.Transpose(ops.Uniform(g, rng, storage.Float64, 33, 7)), ops.Dropout(x, 0.3, rng), ops.Categorical(x, rng),
				ops.Normal(g, rng, storage.Float64, 9999),
			}
		}
	}
	got := d.call(graph.NewFunc(d.dev, build(graph.NewRNG(0)), graph.Training()))
	want := d.call(graph.NewFunc(graph.CPU(), build(graph.NewRNG(0)), graph.Training()))
	for i := range 4 {
		d.equal(fmt.Sprint("draw ", i), got[i], want[i])
	}
	d.near("normal", got[4], want[4], 1e-14, 0)
}

func normalCDF(x float64) float64 { return math.Erfc(-x/math.Sqrt2) / 2 }

func randomStreams(d device) {
	rng, builds := graph.NewRNG(7), 0
	pair := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node {
		builds++
		return []node{ops.Uniform(g, rng, storage.Float64, 9), ops.Uniform(g, rng, storage.Float64, 9)}
	})
	draws := d.call(pair)
	saved, err := rng.MarshalBinary()
	d.check(err)
	draws = append(draws, d.call(pair)...)
	var all []float64
	for _, a := range draws {
		all = append(all, a.data...)
	}
	if slices.Sort(all); len(slices.Compact(all)) != 36 {
		d.Errorf("the draws of two calls repeat numbers: %v", draws)
	}

	d.check(rng.UnmarshalBinary(saved))
	d.equal("the draw after restoring", d.call(pair)[0], draws[2])
	if builds != 1 {
		d.Errorf("the Func was built %d times", builds)
	}

	twin := graph.NewRNG(7)
	single := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node { return []node{ops.Uniform(g, twin, storage.Float64, 9)} })
	for i, want := range draws {
		d.equal(fmt.Sprint("draw ", i, " in a call of its own"), d.call(single)[0], want)
	}
}

func concurrentDraws(d device) {
	rng := graph.NewRNG(1)
	f := graph.NewFunc(d.dev, func(g *graph.Graph, _ []node) []node { return []node{ops.Uniform(g, rng, storage.Float64)} })
	got := make([]float64, 100)
	var wg sync.WaitGroup
	for share := range slices.Chunk(got, 25) {
		spawn(&wg, func() {
			for i := range share {
				out, err := f.Call()
				if err == nil {
					share[i], err = out[0].Item()
				}
				if err != nil {
					d.Error(err)
				}
			}
		})
	}
	wg.Wait()
	state, err := graph.NewRNG(1).MarshalBinary()
	d.check(err)
	d.check(rng.UnmarshalBinary(state))
	want := make([]float64, len(got))
	for i := range want {
		want[i] = d.call(f)[0].data[0]
	}
	slices.Sort(got)
	slices.Sort(want)
	d.equal("the draws of four goroutines", vector(got...), vector(want...))
}

// distributed requires counts to be within five standard deviations of what the probabilities give.
func (d device) distributed(what string, counts, probabilities []float64) {
	d.Helper()
	n := 0.0
	for _, count := range counts {
		n += count
	}
	for i, p := range probabilities {
		if math.Abs(counts[i]-n*p) > 5*math.Sqrt(n*p*(1-p)) {
			d.Errorf("%s: bin %d has %v of %v draws, want about %v", what, i, counts[i], n, n*p)
		}
	}
}

func randomStatistics(d device) {
	const n, side = 1 << 16, 8
	flat := slices.Repeat([]float64{1.0 / (side * side)}, side*side)
	// independent bins pairs, which tests each one's distribution as well.
	independent := func(what string, a, b []float64) {
		counts := make([]float64, side*side)
		for i := range min(len(a), len(b)) {
			counts[int(a[i]*side)*side+int(b[i]*side)]++
		}
		d.distributed(what, counts, flat)
	}
	for _, dt := range floatTypes {
		rng, next := graph.NewRNG(1), graph.NewRNG(2)
		got := d.eval(func(g *graph.Graph, _ []node) []node {
			return []node{ops.Uniform(g, rng, dt, n), ops.Uniform(g, rng, dt, n), ops.Uniform(g, next, dt, n), ops.Normal(g, rng, dt, n)}
		})
		if u := got[0].data; slices.Min(u) < 0 || slices.Max(u) >= 1 {
			d.Fatalf("uniform %v reaches from %v to %v", dt, slices.Min(u), slices.Max(u))
		}
		independent(fmt.Sprint(dt, " neighbours"), got[0].data, got[0].data[1:])
		independent(fmt.Sprint(dt, " successive draws"), got[0].data, got[1].data)
		independent(fmt.Sprint(dt, " successive seeds"), got[0].data, got[2].data)

		edges := []float64{math.Inf(-1), -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, math.Inf(1)}
		counts, probabilities := make([]float64, len(edges)-1), make([]float64, len(edges)-1)
		for _, x := range got[3].data {
			above, _ := slices.BinarySearch(edges, x)
			counts[above-1]++
		}
		for i := range probabilities {
			probabilities[i] = normalCDF(edges[i+1]) - normalCDF(edges[i])
		}
		d.distributed(fmt.Sprint("normal ", dt), counts, probabilities)
	}
}

func categorical(d device) {
	rng, inf := graph.NewRNG(3), math.Inf(1)
	f := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node {
		return []node{ops.Categorical(ops.Broadcast(in[0], 100, 200, 4), rng)}
	})
	total := 1 + math.E + math.Exp(-3)
	for _, c := range []struct {
		dt            storage.DataType
		logits        array
		probabilities []float64
	}{
		{storage.Float32, vector(0, -inf, 1, -3), []float64{1 / total, 0, math.E / total, math.Exp(-3) / total}},
		{storage.BFloat16, vector(1e30, 1e30, -1e30, 1e30), []float64{1.0 / 3, 1.0 / 3, 0, 1.0 / 3}},
	} {
		counts := make([]float64, 4)
		for _, class := range d.call(f, d.tensor(c.dt, c.logits))[0].data {
			counts[int(class)]++
		}
		d.distributed(fmt.Sprint(c.logits.data), counts, c.probabilities)
	}
	draw := graph.NewFunc(d.dev, func(_ *graph.Graph, in []node) []node { return []node{ops.Categorical(in[0], rng)} })
	for _, bad := range []float64{math.NaN(), inf, -inf} {
		d.fails("row 1 of the logits", draw, d.tensor(storage.Float32, vector(0, 0, bad, -inf).shaped(2, 2)))
	}
}

func dropout(d device) {
	const n = 20001
	rng := graph.NewRNG(4)
	for _, dt := range floatTypes {
		x := d.tensor(dt, vector(slices.Repeat([]float64{3}, n)...))
		for _, p := range []float64{0, 0.25, 1} {
			build := func(_ *graph.Graph, in []node) []node {
				y := ops.Dropout(in[0], p, rng)
				return []node{y, graph.VJP(y, in[0], in[0])[0]}
			}
			d.equal("outside training", d.eval(build, x)[0], d.array(x))
			got := d.call(graph.NewFunc(d.dev, build, graph.Training()), x)
			d.equal("the gradient", got[1], got[0])
			counts := make([]float64, 2)
			for _, y := range got[0].data {
				if y != 0 && y != 3/(1-p) {
					d.Fatalf("%v dropout with p = %v turned 3 into %v", dt, p, y)
				}
				counts[int(min(y, 1))]++
			}
			d.distributed(fmt.Sprint(dt, " p = ", p), counts, []float64{p, 1 - p})
		}
	}
}
