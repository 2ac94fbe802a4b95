package cpu_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// cachedSteps return a Func that decodes position 32 again and again.
var cachedSteps = map[string]func(capacity int, opts ...graph.Option) *graph.Func{
	"KVCache": func(capacity int, opts ...graph.Option) *graph.Func {
		l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 128, 4, nn.Causal())
		cache := l.NewCache(1, capacity)
		return graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
			g.Assign(cache.Length, ops.Full(g, storage.Int64, 32))
			return []node{l.ForwardWith(in[0], in[0], in[0], nn.Cached(cache))}
		}, opts...)
	},
	"Cache": func(capacity int, opts ...graph.Option) *graph.Func {
		l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 128, 4, nn.Causal(), nn.KeyValueHeads(2))
		cache := nn.NewCache(1, 2, 32, nn.DataType(storage.Float16))
		must(0, cache.Reserve(3, capacity))
		return graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
			g.Assign(cache.Lengths, ops.Full(g, storage.Int64, 32, 3))
			return []node{l.ForwardWith(in[0], in[0], in[0], nn.InCache(cache.Extend(in[0], nil, nil, nil), 0))}
		}, opts...)
	},
}

func TestACachedStepCopiesNoCache(t *testing.T) {
	const capacity = 1 << 13
	x := normal(storage.Float32, 1, 1, 1, 128)
	for name, step := range cachedSteps {
		for _, mode := range []graph.Option{nil, graph.MixedPrecision()} {
			f := step(capacity, mode)
			listing, kernels, arena := must(f.Plan(x)), 0, 0
			if must(fmt.Sscanf(listing, "%d kernels, %d bytes", &kernels, &arena)); arena > 64*capacity {
				t.Errorf("%s has this plan:\n%s", name, listing)
			}
			out := must(f.Call(x))
			if n := testing.AllocsPerRun(10, func() { must(0, f.CallInto(out, x)) }); n != 0 {
				t.Errorf("%s: %v allocations per call", name, n)
			}
		}
	}
}

func BenchmarkCachedStep(b *testing.B) {
	for _, name := range []string{"KVCache", "Cache"} {
		for _, capacity := range []int{64, 8192} {
			b.Run(fmt.Sprintf("%s/capacity=%d", name, capacity), func(b *testing.B) {
				f, x := cachedSteps[name](capacity), normal(storage.Float32, 1, 1, 1, 128)
				out := must(f.Call(x))
				for b.Loop() {
					must(0, f.CallInto(out, x))
				}
			})
		}
	}
}

// BenchmarkDecode reads the keys and values of 32 sequences once, which outgrow the caches. A sum of them shows the memory's speed.
func BenchmarkDecode(b *testing.B) {
	for _, dt := range []storage.DataType{storage.Float32, storage.BFloat16} {
		q, k, v := normal(storage.Float32, 1, 32, 9, 1, 64), must(storage.New(dt, 32, 3, 4096, 64)), must(storage.New(dt, 32, 3, 4096, 64))
		must(0, storage.Copy(k, normal(dt, 2, 4096, 64)))
		must(0, storage.Copy(v, normal(dt, 3, 4096, 64)))
		for name, build := range map[string]build{
			"sum": func(_ *graph.Graph, in []node) []node { return []node{ops.Sum(in[1]), ops.Sum(in[2])} },
			"attention": func(g *graph.Graph, in []node) []node {
				k, v := ops.Cast(in[1], storage.Float32), ops.Cast(in[2], storage.Float32)
				return []node{ops.Attention(in[0], k, v, ops.GroupedHeads(), ops.KeyLengths(ops.Full(g, storage.Int64, 4096)))}
			},
		} {
			b.Run(fmt.Sprintf("%v/%s", dt, name), func(b *testing.B) {
				f := graph.NewFunc(graph.CPU(), build)
				out := must(f.Call(q, k, v))
				b.SetBytes(int64(2 * k.Len() * dt.Size()))
				for b.Loop() {
					must(0, f.CallInto(out, q, k, v))
				}
			})
		}
	}
}
