package cuda

import (
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// countingContext counts calls on their way to the driver.
type countingContext struct {
	driver.Context
	bytesMoved, launches, replays, modules, graphs atomic.Int64
}

func (c *countingContext) Upload(s driver.Stream, dst uint64, src []byte) error {
	c.bytesMoved.Add(int64(len(src)))
	return c.Context.Upload(s, dst, src)
}

func (c *countingContext) Download(s driver.Stream, dst []byte, src uint64) error {
	c.bytesMoved.Add(int64(len(dst)))
	return c.Context.Download(s, dst, src)
}

func (c *countingContext) Launch(s driver.Stream, l *driver.Launch) error {
	c.launches.Add(1)
	return c.Context.Launch(s, l)
}

func (c *countingContext) LaunchReplay(s driver.Stream, r driver.Replay) error {
	c.replays.Add(1)
	return c.Context.LaunchReplay(s, r)
}

func (c *countingContext) Load(image []byte) (driver.Module, error) {
	c.modules.Add(1)
	return c.Context.Load(image)
}

func (c *countingContext) Unload(m driver.Module) error {
	c.modules.Add(-1)
	return c.Context.Unload(m)
}

func (c *countingContext) Instantiate(g driver.Graph) (driver.Replay, error) {
	c.graphs.Add(1)
	return c.Context.Instantiate(g)
}

func (c *countingContext) DestroyReplay(r driver.Replay) error {
	c.graphs.Add(-1)
	return c.Context.DestroyReplay(r)
}

func openCounting(t *testing.T) (*Device, *countingContext) {
	counts := &countingContext{Context: open(t).gpu.Context}
	return inForm(deviceOf(must(exec.Open(counts, 0, kernelFiles))), exec.Exact), counts
}

// trainer is a perceptron's training step. All with the same sizes start alike.
type trainer struct {
	*graph.Func
	layers []*nn.Linear
	sizes  []int
}

func newTrainer(dev graph.Device, sizes ...int) *trainer {
	t, rng := &trainer{sizes: sizes}, rand.New(rand.NewPCG(1, 2))
	for i, size := range sizes[1:] {
		t.layers = append(t.layers, nn.NewLinear(rng, sizes[i], size))
	}
	opt := optim.NewAdamW(nn.Params(t.layers), 1e-3)
	t.Func = graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		x := t.layers[0].Forward(in[0])
		for _, layer := range t.layers[1:] {
			x = layer.Forward(ops.ReLU(x))
		}
		loss := nn.CrossEntropy(x, in[1])
		opt.Minimize(loss)
		return []*graph.Node{loss}
	}, graph.Training())
	return t
}

func (t *trainer) batch(dev graph.Device, seed, rows int) (x, labels *storage.Tensor) {
	x = filled(storage.Float32, normal(uint64(seed), 1), rows, t.sizes[0])
	labels = filled(storage.Int64, func(i int) float64 { return float64((i*i + seed) % t.sizes[len(t.sizes)-1]) }, rows)
	return must(x.To(dev)), must(labels.To(dev))
}

func (t *trainer) weights() []float64 { return values(must(t.layers[0].Weight.Value())) }

// train changes the addresses of the results, labels and inputs at different rates, and now and then the shape.
func (t *trainer) train(dev graph.Device) (losses []float64) {
	var x, labels *storage.Tensor
	var results, kept []*storage.Tensor
	for step := range 48 {
		nextX, nextLabels := t.batch(dev, step, 32<<(step/12%2*3))
		if step%2 == 0 {
			labels = nextLabels
		}
		if step%4 == 0 {
			x = nextX
		}
		results, kept = append(results, must(t.Call(x, labels))[0]), append(kept, x, labels)
	}
	for _, loss := range results {
		losses = append(losses, must(loss.Item()))
	}
	runtime.KeepAlive(kept)
	return losses
}

func TestReplayFollowsMovingTensors(t *testing.T) {
	dev := open(t)
	want := newTrainer(graph.CPU(), 16, 32, 10).train(graph.CPU())
	runs := make([][]float64, 8)
	var group sync.WaitGroup
	for i := range runs {
		group.Go(func() { runs[i] = newTrainer(dev, 16, 32, 10).train(dev) })
	}
	group.Wait()
	expectNear(t, "the losses", runs[0], want, func(int) float64 { return 1e-5 })
	for _, run := range runs[1:] {
		expectEqual(t, "the losses of another goroutine", run, runs[0])
	}
}

func TestAWarmStepIsOneLaunch(t *testing.T) {
	dev, counts := openCounting(t)
	step := newTrainer(dev, 16, 32, 10)
	x, labels := step.batch(dev, 1, 32)
	out := must(step.Call(x, labels))
	check(step.CallInto(out, x, labels))
	moved, launches, replays := counts.bytesMoved.Load(), counts.launches.Load(), counts.replays.Load()
	const runs = 3 * lower.VerdictRing
	allocs := testing.AllocsPerRun(runs-1, func() { check(step.CallInto(out, x, labels)) })
	if allocs > 0 && !isRaceBuild() {
		t.Errorf("a step allocates %v times", allocs)
	}
	must(step.Call(x, labels))
	check(dev.Synchronize())
	moved, launches, replays = counts.bytesMoved.Load()-moved, counts.launches.Load()-launches, counts.replays.Load()-replays
	if moved != 0 || launches != 0 || replays != runs+1 {
		t.Errorf("%d steps took %d graph launches and %d other launches, and moved %d bytes", runs+1, replays, launches, moved)
	}
}

func TestMemoryIsFlatOverManySteps(t *testing.T) {
	dev, counts := openCounting(t)
	step := newTrainer(dev, 16, 32, 10)
	x, labels := must(storage.FromSlice(make([]float32, 32*16), 32, 16)), must(storage.FromSlice(make([]int64, 32))) // uploaded each time
	out := must(step.Call(x, labels))
	check(step.CallInto(out, x, labels))
	before, modules := dev.MemoryStats(), counts.modules.Load()
	for range 100_000 {
		check(step.CallInto(out, x, labels))
	}
	if after := dev.MemoryStats(); after.Reserved != before.Reserved || counts.modules.Load() != modules || counts.graphs.Load() != 1 {
		t.Errorf("memory went from %+v to %+v, with %d modules and %d graphs", before, after, counts.modules.Load(), counts.graphs.Load())
	}
	runtime.KeepAlive(step)
}

func TestDroppedProgramsAreUnloaded(t *testing.T) {
	dev, counts := openCounting(t)
	step := newTrainer(dev, 16, 32, 10)
	for range 2 {
		must(step.Call(step.batch(dev, 1, 32)))
	}
	if counts.modules.Load() == 0 || counts.graphs.Load() != 1 {
		t.Fatalf("one program has %d modules and %d graphs", counts.modules.Load(), counts.graphs.Load())
	}
	runtime.KeepAlive(step)
	for start := time.Now(); counts.modules.Load()+counts.graphs.Load() > 0; time.Sleep(time.Millisecond) {
		if runtime.GC(); time.Since(start) > 10*time.Second {
			t.Fatalf("%d modules and %d graphs are left", counts.modules.Load(), counts.graphs.Load())
		}
	}
}

func TestLateFaults(t *testing.T) {
	dev, _ := openCounting(t)
	step := newTrainer(dev, 16, 32, 10)
	x, good := step.batch(dev, 1, 32)
	bad := filled(storage.Int64, func(i int) float64 { return float64(i / 31 * 1234) }, 32)
	expectFault := func(what string, err error) {
		if t.Helper(); err == nil || !strings.Contains(err.Error(), "1234") {
			t.Errorf("%s returned %v, want the error for label 1234", what, err)
		}
	}
	for round := range 4 { // the first is launched directly
		before := step.weights()
		out := must(step.Call(x, bad))
		if round%2 == 0 {
			_, err := step.Call(x, good)
			expectFault("the next call", err)
		} else {
			expectFault("Synchronize", dev.Synchronize())
		}
		check(dev.Synchronize())
		expectEqual(t, "the weights after a fault", step.weights(), before)
		for range lower.VerdictRing + 1 {
			must(step.Call(x, good))
		}
		_, err := out[0].Item()
		expectFault("reading the result", err)
		if step.weights()[0] == before[0] {
			t.Error("the calls after a fault assign nothing")
		}
	}
}

// isRaceBuild reports whether the race detector is on, under which a sync.Pool drops items.
func isRaceBuild() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
