package cuda

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// encoder returns the maker of Funcs over one transformer, which take tokens and labels. Token 0 is padding.
func encoder(layers, width int, trains bool, opts ...graph.Option) func(graph.Device) *graph.Func {
	rng := rand.New(rand.NewPCG(1, 2))
	m := struct {
		Words, Places *nn.Embedding
		Blocks        []*nn.TransformerBlock
		Head          *nn.Linear
	}{Words: nn.NewEmbedding(rng, 1000, width), Places: nn.NewEmbedding(rng, 512, width), Head: nn.NewLinear(rng, width, 2)}
	for range layers {
		m.Blocks = append(m.Blocks, nn.NewTransformerBlock(rng, width, width/32, 4*width, nn.Activation(ops.GELU)))
	}
	opt := optim.NewAdamW(nn.Params(m), 1e-3)
	if trains {
		opts = append(opts, graph.Training())
	}
	return func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			x := ops.Add(m.Words.Forward(in[0]), m.Places.Forward(ops.Arange(g, storage.Int64, in[0].Shape()[1])))
			for _, block := range m.Blocks {
				x = block.ForwardWith(x, nn.PaddingMask(ops.Equal(in[0], 0)))
			}
			y := m.Head.Forward(ops.Mean(x, 1))
			if trains {
				opt.Minimize(nn.CrossEntropy(y, in[1]))
			}
			return []*graph.Node{y}
		}, opts...)
	}
}

func sentences(batch, length int) []*storage.Tensor {
	return []*storage.Tensor{
		filled(storage.Int64, func(i int) float64 { return float64((i*i + 1) % 97) }, batch, length),
		filled(storage.Int64, func(i int) float64 { return float64(i % 2) }, batch),
	}
}

func TestOneLengthCompilesForAll(t *testing.T) {
	for name, c := range map[string]struct {
		newFunc     func(graph.Device) *graph.Func
		batch, arch int
	}{
		"inference":          {encoder(1, 384, false), 1, 80},
		"inference in tiles": {encoder(1, 384, false), 1, 90},
		"training":           {encoder(1, 384, true), 16, 80},
		"mixed training":     {encoder(1, 384, true, graph.MixedPrecision()), 16, 80},
	} {
		known, stalls := map[codegen.Source]bool{}, []int{}
		for _, n := range rand.New(rand.NewPCG(3, 4)).Perm(510)[:100] {
			launched, siblings := kernelsFor(c.arch, planOf(c.newFunc, sentences(c.batch, n+2)...), true)
			if slices.ContainsFunc(launched, func(s codegen.Source) bool { return !known[s] }) {
				stalls = append(stalls, n+2)
				for _, s := range slices.Concat(launched, siblings) {
					known[s] = true
				}
			}
		}
		if len(stalls) > 1 {
			t.Errorf("%s compiles at the lengths %v", name, stalls)
		}
	}
}

func TestVaryingLengthsTrainAsFixedOnesDo(t *testing.T) {
	for name, opt := range map[string]graph.Option{"float32": nil, "mixed": graph.MixedPrecision()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The twins compare all weights and moments after each step.
			step := encoder(1, 128, true, opt)(openTwice(t))
			for _, length := range []int{5, 64, 130, 67} {
				must(step.Call(sentences(16, length)...))
			}
		})
	}
}

func softmaxOn(dev graph.Device) *graph.Func {
	return graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{ops.Softmax(in[0], 1)} })
}

// compiles returns how many kernels a call takes to the compiler, siblings aside.
func compiles(dev *Device, f *graph.Func, shape ...int) int64 {
	before := dev.gpu.Compiled.Load()
	must(f.Call(must(storage.New(storage.Float32, shape...))))
	return dev.gpu.Compiled.Load() - before
}

func await(t *testing.T, what string, done func() bool) {
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("%s never happens", what)
		}
	}
}

func TestShapesAndFuncsShareKernels(t *testing.T) {
	dev, _ := openMock(t, t.TempDir())
	f, other := softmaxOn(dev), softmaxOn(dev)
	if n := compiles(dev, f, 7, 5); n != 1 {
		t.Errorf("the first shape compiles %d kernels", n)
	}
	compiles(dev, f, 9, 6)
	await(t, "compiling the general kernel and its sibling", func() bool { return dev.gpu.Compiled.Load() == 3 })
	for _, shape := range [][]int{{300, 11}, {2, 1000}, {4000, 64}, {7, 5}} {
		if n := compiles(dev, other, shape...) + compiles(dev, f, shape...); n != 0 {
			t.Errorf("the shape %v compiles %d kernels", shape, n)
		}
	}
	for i := range 20 * exec.SettlingRuns {
		compiles(dev, f, 300, 20+i%8)
	}
	for range exec.SettlingRuns {
		compiles(dev, f, 300, 11)
		compiles(dev, f, 300, 11)
		compiles(dev, f, 9, 6)
	}
	await(t, "compiling the exact kernel of the usual shape", func() bool { return dev.gpu.Compiled.Load() >= 4 })
	if n := dev.gpu.Compiled.Load(); n != 4 {
		t.Errorf("%d kernels were compiled, want an exact one for only the first shape and the usual one", n)
	}
	runtime.KeepAlive(f)
}

func TestFuncsOfOneShapeEachStopCompiling(t *testing.T) {
	dev, _ := openMock(t, t.TempDir())
	var funcs []*graph.Func
	for length := range 20 {
		funcs = append(funcs, softmaxOn(dev))
		compiles(dev, funcs[length], 3, length+2)
	}
	if n := dev.gpu.Compiled.Load(); n > 5 {
		t.Errorf("%d Funcs compile %d kernels", len(funcs), n)
	}
	runtime.KeepAlive(funcs)
}

func TestAContextEndsACompileAndARun(t *testing.T) {
	dev, m := openMock(t, t.TempDir())
	p := planOf(softmaxOn, must(storage.New(storage.Float32, 7, 5)))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	executor := dev.gpu.NewExecutor()
	if _, err := executor.Compile(ended, p); !errors.Is(err, context.Canceled) {
		t.Errorf("compiling returned %v", err)
	}
	program := must(executor.Compile(t.Context(), p))
	if n := dev.gpu.Compiled.Load(); n != 1 {
		t.Errorf("two tries compile %d kernels", n)
	}
	if _, err := program.Run(ended, make([]mem.Ref, 2)); !errors.Is(err, context.Canceled) || m.calls()[0] != "" {
		t.Errorf("running returned %v, or launched a kernel", err)
	}
}

func TestASettledShapeKeepsItsBits(t *testing.T) {
	dev := openOwn(t)
	f, in := encoder(1, 64, false)(dev), sentences(3, 50)
	must(f.Call(sentences(3, 7)...))
	want := values(must(f.Call(in...))[0])
	for start := time.Now(); time.Since(start) < 3*time.Second && !t.Failed(); {
		expectEqual(t, "a later call", values(must(f.Call(in...))[0]), want)
	}
}

// BenchmarkLowering times what a new length costs on the host, after its plan and before cuBLASLt's heuristic.
func BenchmarkLowering(b *testing.B) {
	for _, trains := range []bool{false, true} {
		p := planOf(encoder(6, 384, trains), sentences(1, 57)...)
		b.Run(fmt.Sprint("trains=", trains), func(b *testing.B) {
			for b.Loop() {
				must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132, Libraries: new(offline), General: true, Has: func(codegen.Source) bool { return true }}))
			}
		})
	}
}

func TestAKernelWithTooManySizesStaysExact(t *testing.T) {
	p, _ := primitives(func(in []*ir.Value) []*ir.Value {
		window := func(i int) *ir.Value { return slice(slice(in[0], 1, i, 3, 1), 2, i, 3, 2) }
		sum := window(0)
		for i := range 59 {
			sum = sum.Map(ir.Add, window(i+1))
		}
		return []*ir.Value{sum}
	}).plan(lower.Target, like(storage.Float32, 2, 70, 70))
	exact, _ := kernelsOf(p, false)
	if general, _ := kernelsOf(p, true); len(exact) != 1 || !slices.Equal(general, exact) {
		t.Errorf("its %d general kernels are not its %d exact ones", len(general), len(exact))
	}
}
