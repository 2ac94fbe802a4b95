package cpu_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestHalfWeightsAreNeverWidenedAsAWhole(t *testing.T) {
	const side = 320
	for _, dt := range []storage.DataType{storage.BFloat16, storage.Float16} {
		for _, rows := range []int{1, 8, 40} {
			// The gradient reads the weights in the other layout.
			build := func(g *graph.Graph, in []node) []node {
				y := ops.MatMul(in[0], ops.Transpose(ops.Cast(in[1], storage.Float32)))
				return []node{y, graph.Grad(ops.Sum(ops.Mul(y, y)), in[0])[0]}
			}
			x, narrow, wide := normal(storage.Float32, 1, rows, side), normal(dt, 2, side, side), must(storage.New(storage.Float32, side, side))
			must(0, storage.Copy(wide, narrow))
			f := graph.NewFunc(graph.CPU(), build)
			var kernels, bytes int
			must(fmt.Sscanf(must(f.Plan(x, narrow)), "%d kernels, %d bytes", &kernels, &bytes))
			if bytes >= 2*side*side {
				t.Errorf("%d rows with weights of %v take %d bytes", rows, dt, bytes)
			}
			want := must(f.Call(x, wide))
			for i, got := range must(f.Call(x, narrow)) {
				if !slices.Equal(must(storage.ToSlice[float32](got)), must(storage.ToSlice[float32](want[i]))) {
					t.Errorf("%d rows with weights of %v: result %d is not that of the same weights in Float32", rows, dt, i)
				}
			}
		}
	}
}

// These products are cut into slabs, stream their weights, read a packed copy from the second call on, or make one in each.
func TestProductsGiveTheSameBitsInEveryCall(t *testing.T) {
	for _, size := range [][3]int{{1, 512, 520}, {2, 1031, 171}, {5, 256, 300}, {16, 500, 384}, {31, 900, 1000}, {100, 400, 90}, {770, 130, 131}} {
		x, weights := normal(storage.Float32, 1, size[0], size[1]), graph.NewVariable(normal(storage.Float32, 2, size[1], size[2]))
		f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
			exact := ops.MatMul(ops.Cast(in[0], storage.Float64), ops.Cast(g.Read(weights), storage.Float64))
			y := ops.Neg(ops.MatMul(in[0], g.Read(weights)))
			return []node{y, ops.Max(ops.Abs(ops.Add(ops.Cast(y, storage.Float64), exact)))}
		})
		for seed := range uint64(2) {
			var first []float32
			for threads := 1; threads <= 3; threads++ {
				restore := kernel.SetThreads(threads)
				out := must(f.Call(x))
				restore()
				got := must(storage.ToSlice[float32](out[0]))
				if threads == 1 {
					first = got
				}
				if off := must(out[1].Item()); off > 2e-4 || !slices.Equal(got, first) {
					t.Errorf("%v, call %d: it is off by %v, and as in the first call: %t", size, threads, off, slices.Equal(got, first))
				}
			}
			must(0, weights.Set(normal(storage.Float32, 3+seed, size[1], size[2])))
		}
	}
}

func TestViewsOfOneWeightKeepTheirOwnPackedCopies(t *testing.T) {
	const side = 160
	x, weights := normal(storage.Float32, 1, 40, side), graph.NewVariable(normal(storage.Float32, 2, 2*side, side))
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		top, bottom := ops.Slice(g.Read(weights), 0, 0, side), ops.Slice(g.Read(weights), 0, side, 2*side)
		return []node{ops.MatMul(in[0], top), ops.MatMul(in[0], ops.Transpose(top)), ops.MatMul(in[0], bottom)}
	})
	want := must(f.Call(x))
	for range 2 {
		for i, got := range must(f.Call(x)) {
			if !slices.Equal(must(storage.ToSlice[float32](got)), must(storage.ToSlice[float32](want[i]))) {
				t.Errorf("result %d is not that of the first call", i)
			}
		}
	}
}

// What a processor that multiplies pairs remembers of the first weights must not hide that the second are subnormal.
func TestBFloat16ProductsKeepSubnormalWeights(t *testing.T) {
	const rows, side = 40, 128
	filled := func(v float32, shape ...int) *storage.Tensor {
		narrow := must(storage.New(storage.BFloat16, shape...))
		must(0, storage.Copy(narrow, must(storage.FromSlice(slices.Repeat([]float32{v}, narrow.Len()), shape...))))
		return narrow
	}
	x, weights := filled(-0x1p30, rows, side), graph.NewVariable(filled(1, side, side))
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		x, w := ops.Abs(in[0]), g.Read(weights)
		return []node{ops.Cast(ops.MatMul(x, w), storage.Float32), ops.Cast(ops.MatMul(x, ops.Transpose(w)), storage.Float32)}
	})
	for _, w := range []float32{3, 0x1p-131, 5} {
		must(0, weights.Set(filled(w, side, side)))
		for call := range 3 {
			for _, y := range must(f.Call(x)) {
				if got := must(storage.ToSlice[float32](y)); slices.Min(got) != w*0x1p37 || slices.Max(got) != w*0x1p37 {
					t.Errorf("call %d with weights of %v gives %v", call, w, got[0])
				}
			}
		}
	}
}
