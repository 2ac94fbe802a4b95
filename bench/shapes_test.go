package main

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/reef-ml/reef/bench/internal/models"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/storage"
)

// counted is a layer that counts how often it is traced.
type counted struct {
	nn.Layer
	traces int
}

func (c *counted) Forward(x node) node {
	c.traces++
	return c.Layer.Forward(x)
}

func timedCall(b *testing.B, f *graph.Func, in []*storage.Tensor) time.Duration {
	begin := time.Now()
	if _, err := f.Call(in...); err != nil {
		b.Fatal(err)
	}
	return time.Since(begin)
}

// BenchmarkNewLength gives minilm the lengths of the streams, each for the first time, on the CPU.
// "compile" traces and plans, and runs nothing. "Plan" also prints the plan. "call" runs
// twice, and its extra-ns/op is what the first call takes beyond the second.
func BenchmarkNewLength(b *testing.B) {
	for _, w := range realWorkloads(trueShapes, false) {
		if !w.Stream {
			continue
		}
		var batches [][]*storage.Tensor
		for i := range w.Calls {
			in, err := w.batch(i)
			if err != nil {
				b.Fatal(err)
			}
			if !slices.ContainsFunc(batches, func(seen []*storage.Tensor) bool { return seen[0].Len() == in[0].Len() }) {
				batches = append(batches, in)
			}
		}
		run := func(name string, use func(b *testing.B, f *graph.Func, in []*storage.Tensor) time.Duration) {
			b.Run(w.name[len("real/stream/"):]+"/"+name, func(b *testing.B) {
				net := &counted{Layer: w.model(rand.New(rand.NewPCG(1, 2)))}
				var f *graph.Func
				var extra time.Duration
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if i%len(batches) == 0 {
						b.StopTimer()
						f = w.newFunc(graph.CPU(), net)
						b.StartTimer()
					}
					extra += use(b, f, batches[i%len(batches)])
				}
				if _, err := f.Plan(batches[(b.N-1)%len(batches)]...); err != nil || net.traces != b.N {
					b.Fatalf("%d new lengths took %d traces (%v)", b.N, net.traces, err)
				}
				if extra != 0 {
					b.ReportMetric(float64(extra)/float64(b.N), "extra-ns/op")
				}
			})
		}
		run("compile", func(_ *testing.B, f *graph.Func, in []*storage.Tensor) time.Duration {
			_ = f.CallInto(nil, in...) // compiles, and then misses a tensor for the result
			return 0
		})
		run("Plan", func(b *testing.B, f *graph.Func, in []*storage.Tensor) time.Duration {
			if _, err := f.Plan(in...); err != nil {
				b.Fatal(err)
			}
			return 0
		})
		run("call", func(b *testing.B, f *graph.Func, in []*storage.Tensor) time.Duration {
			first := timedCall(b, f, in)
			return first - timedCall(b, f, in)
		})
	}
}

// BenchmarkManyShapes cycles through 400 shapes of a small transformer, all of which the Func has
// seen before. It calls each twice: the first call comes after 399 other shapes, and the second is warm.
func BenchmarkManyShapes(b *testing.B) {
	shape := models.BERT{Vocabulary: 1000, Positions: 100, Layers: 2, Width: 64, Heads: 4, Hidden: 256}
	f := realWorkload{}.newFunc(graph.CPU(), shape.Embedder(rand.New(rand.NewPCG(1, 2))))
	batches := make([][]*storage.Tensor, 400)
	for i, j := range rand.New(rand.NewPCG(3, 4)).Perm(len(batches)) {
		ids, err := tokens(shape.Vocabulary, 1+j%4, 1+j/4)(i)
		if err != nil {
			b.Fatal(err)
		}
		batches[i] = []*storage.Tensor{ids}
		timedCall(b, f, batches[i])
	}
	var cycling, warm time.Duration
	for b.Loop() {
		for _, in := range batches {
			cycling += timedCall(b, f, in)
			warm += timedCall(b, f, in)
		}
	}
	calls := float64(b.N * len(batches))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(cycling)/calls, "cycling-ns/call")
	b.ReportMetric(float64(warm)/calls, "warm-ns/call")
	b.ReportMetric(float64(cycling)/float64(warm), "cycling/warm")
}

// BenchmarkCompileLoop traces and compiles a training step of the ODE solver.
func BenchmarkCompileLoop(b *testing.B) {
	all := realWorkloads(trueShapes, false)
	w := all[slices.IndexFunc(all, func(w realWorkload) bool { return w.name == "real/ode/train" })]
	in, err := w.batch(0)
	if err != nil {
		b.Fatal(err)
	}
	b.ReportAllocs()
	for net := w.model(rand.New(rand.NewPCG(1, 2))); b.Loop(); {
		if _, err := w.newFunc(graph.CPU(), net).Plan(in...); err != nil {
			b.Fatal(err)
		}
	}
}
