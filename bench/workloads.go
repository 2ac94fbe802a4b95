package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

// workload is one computation that every peer runs on the same data.
type workload struct {
	name  string
	torch string // an expression over x, or the constructor of a model, in peer.py
	// bytes and flops are the least traffic and arithmetic. The larger share of its limit is reported.
	bytes, flops float64
	writes       bool // whether half of the bytes are written
	mixed        bool // whether products are in bfloat16
	convolves    bool // whether it has convolutions, for which a GPU may use TF32
	compiled     bool // whether PyTorch always uses torch.compile
	fromHost     bool // whether each step takes its batch from pageable host memory
	onMachine    bool // whether Reef runs the stock program, on a graph.Machine
	noSolver     bool // whether that program only computes its gradients

	data  func() ([]*storage.Tensor, error) // on the host
	op    func(x node) node                 // of a kernel
	model func(rng *rand.Rand) model        // of a training step
	stock stockBuilder                      // nil if stock Gorgonia cannot express it
}

// sizes are those of one run of the suite.
type sizes struct {
	gpu, odd     bool
	side, matmul int
	batch, scale int // scale multiplies the batches of the tiny and gpt steps
	wide, narrow int // the mlp's layers
}

func sizesFor(gpu, odd bool, scale int) sizes {
	s := sizes{gpu: gpu, odd: odd, side: 4096, matmul: 1024, batch: 128, wide: 512, narrow: 256}
	if gpu {
		s.side, s.matmul = 16384, 8192
	}
	s.side, s.matmul = int(float64(s.side)*math.Sqrt(float64(scale)))&^7, int(float64(s.matmul)*math.Cbrt(float64(scale)))&^7
	s.batch, s.scale = s.batch*scale, scale
	if odd {
		s.side, s.matmul, s.batch, s.wide, s.narrow = s.side+3, s.matmul+3, s.batch*100/128, 500, 250
	}
	return s
}

// numbers is a vector that is drawn on first use. Kernels share it, as that takes a while.
type numbers func() (*storage.Tensor, error)

func normals(dt storage.DataType, n int, magnitudes bool) numbers {
	return sync.OnceValues(func() (*storage.Tensor, error) {
		data := make([]float32, n)
		var wg sync.WaitGroup
		for first := 0; first < n; first += 1 << 22 {
			wg.Go(func() {
				rng := rand.New(rand.NewPCG(1, uint64(first)))
				for i := first; i < min(first+1<<22, n); i++ {
					if data[i] = float32(rng.NormFloat64()); magnitudes {
						data[i] = max(data[i], -data[i])
					}
				}
			})
		}
		wg.Wait()
		drawn, drawnErr := storage.FromSlice(data)
		t, err := storage.New(dt, n)
		return t, errors.Join(drawnErr, err, storage.Copy(t, drawn))
	})
}

// shaped is the data function for a view of the leading numbers.
func (n numbers) shaped(shape ...int) func() ([]*storage.Tensor, error) {
	return func() ([]*storage.Tensor, error) {
		t, err := n()
		if err == nil {
			t, err = t.Slice(0, 0, layout.Count(shape))
		}
		if err == nil {
			t, err = t.Reshape(shape...)
		}
		return []*storage.Tensor{t}, err
	}
}

func workloads(s sizes) (all []workload) {
	numbers := normals(storage.Float32, s.side*s.side, false)
	all = kernels(s, storage.Float32, numbers)
	if s.gpu {
		all = append(all, kernels(s, storage.BFloat16, normals(storage.BFloat16, s.side*s.side, false))...)
	}
	k := float64(s.matmul)
	chain := workload{
		name: "chain", torch: "gradient(chain, x)", bytes: 8 * float64(s.side*s.side), writes: true,
		data: numbers.shaped(s.side, s.side),
		op: func(x node) node {
			return graph.Grad(ops.Mean(ops.Norm(ops.Pow(ops.Sigmoid(x), 2.5), 3, 1)), x)[0]
		},
	}
	if all = append(all, chain); s.gpu {
		chain.name, chain.compiled = "chain/compiled", true
		all = append(all, chain)
	}
	all = append(all, workload{
		name: "matmul", torch: "x @ x", flops: 2 * k * k * k, data: normals(storage.Float32, s.matmul*s.matmul, false).shaped(s.matmul, s.matmul),
		op: func(x node) node { return ops.MatMul(x, x) }, stock: stockMatMul,
	})
	return append(all, trainingSteps(s)...)
}

func kernels(s sizes, dt storage.DataType, numbers numbers) (all []workload) {
	n := s.side * s.side
	for _, l := range []struct {
		name        string
		shape, axes []int
	}{
		{"all", []int{n}, []int{0}},
		{"rows", []int{s.side, s.side}, []int{1}},
		{"cols", []int{s.side, s.side}, []int{0}},
		{"short", []int{n / 8, 8}, []int{1}},
		{"tall", []int{n / 8, 8}, []int{0}},
		{"middle", []int{n >> 16, 64, 1024}, []int{1}},
	} {
		w := workload{bytes: float64(n * dt.Size()), data: numbers.shaped(l.shape...)}
		for _, p := range []float64{0, 1, 2, 2.5, math.Inf(1)} {
			text := fmt.Sprint(p)
			if math.IsInf(p, 1) {
				text = "inf"
			}
			w.name, w.torch = fmt.Sprintf("norm/%v/%s/p=%s", dt, l.name, text), fmt.Sprintf("norm(x, %s, dim=%d)", text, l.axes[0])
			if w.op = func(x node) node { return ops.Norm(x, p, l.axes...) }; l.name == "rows" {
				w.stock = stockRowNorm(p)
			}
			all = append(all, w)
		}
		w.name, w.torch = fmt.Sprintf("mean/%v/%s", dt, l.name), fmt.Sprintf("x.mean(%d)", l.axes[0])
		if w.op = func(x node) node { return ops.Mean(x, l.axes...) }; l.name == "rows" {
			w.stock = stockRowMean
		}
		all = append(all, w)
	}

	square, positive := numbers.shaped(s.side, s.side), normals(dt, n, true).shaped(s.side, s.side)
	bytes := float64(n * dt.Size())
	all = append(all, workload{
		name: fmt.Sprintf("std/%v/rows", dt), torch: "x.std(1)", bytes: bytes, data: square, op: func(x node) node { return ops.Std(x, 1, 1) },
	})
	for _, w := range []workload{
		{name: "sigmoid", torch: "torch.sigmoid(x, out=y)", data: square, op: ops.Sigmoid, stock: stockSigmoid},
		{name: "pow2.5", torch: "torch.pow(x, 2.5, out=y)", data: positive, op: func(x node) node { return ops.Pow(x, 2.5) }, stock: stockPow},
		{name: "copy", torch: "y.copy_(x)", data: square, op: ops.Copy},
		{name: "copyT", torch: "y.copy_(x.t())", data: square, op: func(x node) node { return ops.Copy(ops.Transpose(x)) }},
	} {
		w.name, w.bytes, w.writes = fmt.Sprintf("%s/%v", w.name, dt), 2*bytes, true
		all = append(all, w)
	}
	return all
}
