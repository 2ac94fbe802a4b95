package abuse_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/testing/abuse"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var graphs = bridge.Open[*graph.Graph, node, *graph.Variable, *graph.RNG]()

func floats(shape ...int) *storage.Tensor {
	x := tt.Must(storage.New(storage.Float32, shape...))
	return tt.Must(x, storage.Copy(x, storage.Scalar[float32](1)))
}

// shrinksTo waits for the live heap to be within a bound.
func shrinksTo(t *testing.T, bound int) {
	t.Helper()
	for range 200 {
		if live, _ := abuse.HeapBytes(); live <= bound {
			return
		}
		time.Sleep(kernel.Linger / 5)
	}
	live, _ := abuse.HeapBytes()
	t.Errorf("%d bytes stay, want at most %d", live, bound)
}

// stem has one large intermediate value, of 1 KiB for each pixel.
func stem() *graph.Func {
	weight := graph.NewVariable(floats(256, 3, 7, 7))
	return graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		return []node{ops.Mean(ops.Conv2D(in[0], g.Read(weight), ops.Padding(3)), 2, 3)}
	})
}

func TestABurstOfGoroutinesGivesItsMemoryBack(t *testing.T) {
	defer kernel.SetThreads(3)()
	const side = 128
	const each = side*side<<10 + 2<<20
	f, x := stem(), floats(1, 3, side, side)
	before, total := abuse.HeapBytes()
	out := tt.Must(f.Call(x))
	abuse.Together(16, func(int) { tt.Must(f.Call(x)) })
	if _, after := abuse.HeapBytes(); after-total > 3*each {
		t.Errorf("the burst took %d bytes, more than its 3 threads need", after-total)
	}
	shrinksTo(t, before+each)
	_, total = abuse.HeapBytes()
	tt.Must(0, f.CallInto(out, x))
	if _, after := abuse.HeapBytes(); after-total > each/8 {
		t.Errorf("the next call took %d bytes", after-total)
	}
}

func TestWorkersGiveTheirMemoryBack(t *testing.T) {
	defer kernel.SetThreads(4)()
	before, _ := abuse.HeapBytes()
	tt.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node {
		_, order := ops.Sort(in[0], 1)
		return []node{order}
	}, floats(8, 1<<19)))
	shrinksTo(t, before+4<<20)
}

// product is long enough to queue for a place.
func product(x node) node { return ops.Sum(ops.MatMul(x, x)) }

func TestGoroutinesMayCallFuncsFromTapsAndFeeds(t *testing.T) {
	defer kernel.SetThreads(1)()
	x := floats(200, 200)
	inner := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{product(in[0])} })
	callInner := func() float64 { return tt.Must(tt.Must(inner.Call(x))[0].Item()) }
	for _, build := range []builder{
		func(_ *graph.Graph, in []node) []node {
			return []node{ops.Tap(product(in[0]), func(*storage.Tensor) { callInner() })}
		},
		func(g *graph.Graph, in []node) []node {
			return []node{product(in[0]), graphs.Apply(g, bridge.Fed[node]("Inner", callInner))}
		},
	} {
		outer := graph.NewFunc(graph.CPU(), build)
		abuse.Together(4, func(int) { tt.Must(outer.Call(x)) })
	}
}

// longKernels each take seconds or more in one step, on the ones that they ask for.
var longKernels = map[string]func(ones func(shape ...int) node) node{
	"product": func(ones func(...int) node) node { return ops.MatMul(ones(4096, 1<<13), ones(1<<13, 4096)) },
	"convolution": func(ones func(...int) node) node {
		return ops.Conv2D(ones(1, 64, 256, 256), ones(64, 64, 31, 31))
	},
	"its gradients": func(ones func(...int) node) node {
		x, w := ones(1, 64, 256, 256), ones(64, 64, 31, 31)
		grads := graph.Grad(ops.Sum(ops.Conv2D(x, w)), x, w)
		return ops.Add(ops.Sum(grads[0]), ops.Sum(grads[1]))
	},
	"attention": func(ones func(...int) node) node {
		x := ones(1, 4, 1<<12, 2048)
		return ops.Attention(x, x, x)
	},
	"pooling":   func(ones func(...int) node) node { return ops.MaxPool2D(ones(1, 1, 1024, 1024), 101, ops.Stride(1)) },
	"reduction": func(ones func(...int) node) node { return ops.Sin(ops.Add(ones(1<<18, 1), ones(1<<18))) },
	"sort": func(ones func(...int) node) node {
		x := ones(1 << 24)
		values, _ := ops.Sort(ops.Sin(ops.Add(x, ops.Arange(x.Graph(), storage.Float32, 1<<24))), 0)
		return values
	},
}

// counting returns a Func that runs a long kernel, and then adds one to count.
func counting(name string, count *graph.Variable) *graph.Func {
	return graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []node) []node {
		g.Assign(count, ops.Add(g.Read(count), 1))
		return []node{ops.Sum(longKernels[name](func(shape ...int) node {
			return g.Read(graph.NewVariable(tt.Must(storage.New(storage.Float32, shape...))))
		}))}
	})
}

// interrupt cancels a call after some time, and returns how long the call then took to end.
func interrupt(tb testing.TB, f *graph.Func, after time.Duration) time.Duration {
	ctx, cancel := context.WithCancel(tb.Context())
	cancelled := make(chan time.Time, 1)
	time.AfterFunc(after, func() { cancelled <- time.Now(); cancel() })
	if _, err := f.CallContext(ctx); !errors.Is(err, context.Canceled) {
		tb.Errorf("got %v, want the context's error", err)
	}
	return time.Since(<-cancelled)
}

func TestAnInterruptedKernelCommitsNothing(t *testing.T) {
	for name := range longKernels {
		t.Run(name, func(t *testing.T) {
			count := graph.NewVariable(storage.Int(0))
			f := counting(name, count)
			tt.Must(f.Plan())
			if interrupt(t, f, 20*time.Millisecond); tt.Must(tt.Must(count.Value()).Item()) != 0 {
				t.Error("the call committed")
			}
		})
	}
}

func BenchmarkInterrupt(b *testing.B) {
	for name := range longKernels {
		b.Run(name, func(b *testing.B) {
			f, worst := counting(name, graph.NewVariable(storage.Int(0))), time.Duration(0)
			interrupt(b, f, 200*time.Millisecond)
			for i := 0; b.Loop(); i++ {
				worst = max(worst, interrupt(b, f, time.Duration(1+i%10)*20*time.Millisecond))
			}
			b.ReportMetric(worst.Seconds()*1e3, "worst-ms")
		})
	}
}

// Whenever the context ends, all assignments take effect or none does, and the next call is right.
func TestGoroutinesCancelledAtAnyTimeCommitAllOrNothing(t *testing.T) {
	a, b, x := graph.NewVariable(floats(1<<17)), graph.NewVariable(floats(1<<17+1)), floats(100, 100)
	f := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		one := ops.Div(product(in[0]), 1e6)
		g.Assign(a, ops.Add(g.Read(a), one))
		g.Assign(b, ops.Add(g.Read(b), one))
		return nil
	})
	var completed [3]int
	abuse.Together(len(completed), func(caller int) {
		for i := range 200 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i*i)*100*time.Nanosecond)
			if _, err := f.CallContext(ctx, x); err == nil {
				completed[caller]++
			} else if !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
			cancel()
		}
	})
	want := float32(1 + completed[0] + completed[1] + completed[2])
	for _, v := range []*graph.Variable{a, b} {
		for _, got := range tt.Must(storage.ToSlice[float32](tt.Must(v.Value()))) {
			if got != want {
				t.Fatalf("an element is %v, want %v", got, want)
			}
		}
	}
}

func TestAShortCallPassesGoroutinesWithLongOnes(t *testing.T) {
	defer kernel.SetThreads(1)()
	rng, x := graph.NewRNG(1), floats(1<<18)
	endless := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
		return []node{ops.Sum(ops.Sin(ops.Add(ops.Unsqueeze(in[0], 1), in[0]))), ops.Uniform(g, rng, storage.Float32)}
	})
	state := func() string { return string(tt.Must(rng.MarshalBinary())) }
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	idle := state()
	running.Go(func() { _, _ = endless.CallContext(ctx, x) })
	for state() == idle {
		time.Sleep(time.Millisecond)
	}

	drawn := state()
	brief, stop := context.WithTimeout(ctx, 20*time.Millisecond)
	defer stop()
	if _, err := endless.CallContext(brief, x); !errors.Is(err, context.DeadlineExceeded) || state() != drawn {
		t.Errorf("a call without a place got %v, or has drawn", err)
	}
	tt.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []node) []node { return []node{product(in[0])} }, floats(200, 200)))
}
