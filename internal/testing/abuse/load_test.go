package abuse_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type node = *graph.Node

func newModel() nn.Sequential {
	rng := rand.New(rand.NewPCG(1, 2))
	return nn.Sequential{nn.NewLinear(rng, 4, 64), nn.LayerFunc(ops.Sigmoid), nn.NewLinear(rng, 64, 2)}
}

func inference(model nn.Layer) *graph.Func {
	return graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{ops.Softmax(model.Forward(in[0]), 1)} })
}

func training(model nn.Layer) *graph.Func {
	opt := optim.NewAdamW(nn.Params(model), 1e-2)
	return graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		loss := ops.Norm(ops.Sub(model.Forward(in[0]), 1), 2)
		opt.Minimize(loss)
		return []node{loss}
	}, graph.Training())
}

func batch(rows int) *storage.Tensor {
	rng, data := rand.New(rand.NewPCG(3, uint64(rows))), make([]float32, 4*rows)
	for i := range data {
		data[i] = rng.Float32()
	}
	return tt.Must(storage.FromSlice(data, rows, 4))
}

func first(f *graph.Func, in ...*storage.Tensor) []float32 {
	return tt.Must(storage.ToSlice[float32](tt.Must(f.Call(in...))[0]))
}

// There are more shapes than the cache holds, and the larger batches use the workers.
func TestSixtyFourGoroutinesShareOneFunc(t *testing.T) {
	model := newModel()
	alone, shared := inference(model), inference(model)
	want := make([][]float32, 80)
	for i := range want {
		want[i] = first(alone, batch(1+i*i/4+i))
	}
	var wg sync.WaitGroup
	for g := range 64 {
		wg.Go(func() {
			for call := range 10 {
				if i := (g*7 + call/2*13) % len(want); !slices.Equal(first(shared, batch(1+i*i/4+i)), want[i]) {
					t.Errorf("goroutine %d got other results for batch %d", g, i)
				}
			}
		})
	}
	wg.Wait()
}

func TestInferenceDuringTrainingSeesWholeSteps(t *testing.T) {
	const steps = 200
	x, states := batch(3), map[[6]float32]int{}
	replica := newModel()
	for i, predict, step := 0, inference(replica), training(replica); i <= steps; i++ {
		states[[6]float32(first(predict, x))] = i
		first(step, x)
	}

	model := newModel()
	predict, step := inference(model), training(model)
	var done atomic.Bool
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for last := 0; !done.Load(); runtime.Gosched() {
				now, ok := states[[6]float32(first(predict, x))]
				if !ok || now < last {
					t.Errorf("after step %d, inference saw weights that no later step had", last)
					return
				}
				last = now
			}
		})
	}
	for range steps {
		first(step, x)
		runtime.Gosched()
	}
	done.Store(true)
	wg.Wait()
}

// staysFlat runs work n times, and compares the end with the state after a tenth.
func staysFlat(t *testing.T, n int, work func(i int)) {
	if testing.Short() {
		n /= 10
	}
	state := func() (heap, goroutines int) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc), runtime.NumGoroutine()
	}
	var heap, goroutines int
	for i := range n {
		if work(i); i == n/10 {
			heap, goroutines = state()
		}
	}
	if h, g := state(); h > heap+256<<10 || g > goroutines {
		t.Errorf("the heap went from %d to %d bytes, and the goroutines from %d to %d", heap, h, goroutines, g)
	}
	runtime.KeepAlive(work)
}

func TestMemoryIsFlatOverSteps(t *testing.T) {
	step, x := training(newModel()), batch(2)
	staysFlat(t, 100_000, func(int) { first(step, x) })
}

func TestMemoryIsFlatOverShapes(t *testing.T) {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return graph.Grad(ops.Norm(ops.Sigmoid(in[0]), 3), in[0]) },
		graph.CacheBytes(256<<10))
	staysFlat(t, 10_000, func(i int) { first(f, tt.Must(storage.New(storage.Float32, 100-i/100, 1+i%100))) })
}
