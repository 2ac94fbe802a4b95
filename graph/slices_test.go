package graph_test

import (
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestGradientOfASplitWritesEachPartOnce(t *testing.T) {
	text, kernels, arena := planOf(func(_ *graph.Graph, x node) []node {
		p := ops.Split(x, 1, 32, 32, 32)
		return graph.Grad(ops.Sum(ops.Mul(ops.Mul(p[0], p[1]), p[2])), x)
	}, zeros(64, 96))
	if kernels != 3 || arena != 0 {
		t.Errorf("want 3 kernels and no arena, got %s", text)
	}
}

// Mixed precision joins the results of products in BFloat16, which must not round a part that is not one.
func TestMixedPrecisionJoinsPartsExactly(t *testing.T) {
	const fine = 3 + 0x1p-10
	x := must(storage.FromSlice([]float32{fine, 2, 5}, 1, 3))
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		p := ops.Split(in[0], 1, 1, 1, 1)
		a, b := ops.MatMul(p[0], p[1]), ops.MatMul(p[2], p[2])
		return []node{
			ops.Concat(1, a, b), ops.Concat(1, a, p[0]),
			graph.Grad(ops.Sum(ops.Add(a, b)), in[0])[0], graph.Grad(ops.Sum(ops.Add(a, ops.Mul(p[2], fine))), in[0])[0],
		}
	}, graph.MixedPrecision())
	out := must(f.Call(x))
	for i, want := range [][]float32{{6, 25}, {6, fine}, {2, 3, 10}, {2, 3, fine}} {
		wantElements(t, out[i], want...)
	}
}

func TestGradientOfManySlices(t *testing.T) {
	const n = 600
	want := make([]float32, n)
	out := must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
		sum := ops.Zeros(g, storage.Float32)
		for i := range n - 1 {
			length := 1
			if i%290 == 0 {
				length = 2 // overlaps the next
			}
			for j := range length {
				want[i+j] += float32(i)
			}
			sum = ops.Add(sum, ops.Mul(ops.Sum(ops.Slice(in[0], 0, i, i+length)), i))
		}
		return graph.Grad(sum, in[0])
	}, zeros(n)))
	wantElements(t, out[0], want...)
}

func TestCacheIsUpdatedInPlace(t *testing.T) {
	cache := graph.NewVariable(zeros(4, 512, 64))
	for _, length := range []int{1, 8} {
		text, _, arena := planOf(func(g *graph.Graph, x node) []node {
			g.Assign(cache, ops.CopyAt(g.Read(cache), 1, ops.ArgMax(x), x))
			return []node{ops.MatMul(ops.Slice(x, 1, 0, 1), ops.Transpose(g.Read(cache), 0, 2, 1))}
		}, zeros(4, length, 64))
		if arena >= 4*512*64 {
			t.Errorf("writing %d positions needs memory like the cache's: %s", length, text)
		}
	}
}
