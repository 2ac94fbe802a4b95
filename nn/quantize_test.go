package nn_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

var quantizations = []nn.Quantization{nn.Int8, nn.Int4, nn.Int8Activations}

// tiedModel has a tied head, and a layer whose inputs are no multiple of 32.
type tiedModel struct {
	Words          *nn.Embedding
	Up, Down, Head *nn.Linear
}

func newTied(rng *rand.Rand) *tiedModel {
	words := nn.NewEmbedding(rng, 20, 64)
	return &tiedModel{words, nn.NewLinear(rng, 64, 50), nn.NewLinear(rng, 50, 64), &nn.Linear{Weight: words.Weight}}
}

func source(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

func (m *tiedModel) Forward(ids *graph.Node) *graph.Node {
	return m.Head.Forward(m.Down.Forward(ops.Tanh(m.Up.Forward(m.Words.Forward(ids)))))
}

var someIDs = tensortest.Of(storage.Int64, []int{4}, 3, 19, 0, 7)

func (m *tiedModel) logits() *graph.Func {
	return graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{m.Forward(in[0])} })
}

func resultOf(f *graph.Func) []float64 { return tensortest.Values(tensortest.Must(f.Call(someIDs))[0]) }

func restored(v *graph.Variable) []float64 { return tensortest.Values(tensortest.Must(v.Value())) }

func mustWork(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func mustSay(t *testing.T, err error, words string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("the error is %v, want one with %q", err, words)
	}
}

func relativeError(got, want []float64) float64 {
	var off, size float64
	for i, w := range want {
		off, size = math.Hypot(off, got[i]-w), math.Hypot(size, w)
	}
	return off / size
}

func TestQuantizeStaysNearAndRebuilds(t *testing.T) {
	for format, bound := range map[nn.Quantization]float64{nn.Int8: 0.015, nn.Int4: 0.09, nn.Int8Activations: 0.03} {
		m := newTied(source(1))
		f := m.logits()
		want := resultOf(f)
		mustWork(t, nn.Quantize(m, format))
		if off := relativeError(resultOf(f), want); off == 0 || off > bound {
			t.Errorf("%v is off by %v, want up to %v", format, off, bound)
		}
		routine := map[bool]string{false: "quantized_product", true: "byte_product"}[format == nn.Int8Activations]
		if plan := tensortest.Must(f.Plan(someIDs)); strings.Count(plan, routine) < 2 || strings.Contains(plan, "[1280]") {
			t.Errorf("%v does not use its routine, or restores the whole table:\n%s", format, plan)
		}
		nn.SetFrozen(m, false)
		if params := nn.Params(m); len(params) != 2 || !slices.Equal(m.Up.Weight.Shape(), []int{50, 64}) || !strings.Contains(nn.Summary(m), "float32 as "+format.String()) {
			t.Errorf("%v leaves\n%s", format, nn.Summary(m))
		}
	}
}

func TestQuantizeCoversAttention(t *testing.T) {
	path := filepath.Join(t.TempDir(), "narrow")
	for _, keySize := range []int{64, 32} {
		attention := func(seed uint64) *nn.MultiheadAttention {
			return nn.NewMultiheadAttention(source(seed), 64, 4, nn.KeyValueHeads(2), nn.KeyValueSizes(keySize, keySize))
		}
		attend := func(l *nn.MultiheadAttention) *graph.Func {
			return graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
				x := ops.Reshape(ops.Sin(ops.Arange(g, storage.Float32, 3*64)), 1, 3, 64)
				memory := ops.Reshape(ops.Cos(ops.Arange(g, storage.Float32, 5*keySize)), 1, 5, keySize)
				return []*graph.Node{l.ForwardWith(x, memory, memory)}
			})
		}
		for _, format := range quantizations {
			l, floats, loaded := attention(1), attention(2), attention(2)
			f := attend(l)
			resultOf(f)
			mustWork(t, errors.Join(nn.Quantize(l, format), nn.Copy(floats, l), nn.Save(path, l), nn.Load(path, loaded)))
			if plan := tensortest.Must(f.Plan(someIDs)); len(nn.Params(l)) != 2 || strings.Contains(plan, "[8192]") {
				t.Errorf("%v leaves weights as floats, or restores them:\n%s%s", format, nn.Summary(l), plan)
			}
			bound := map[bool]float64{false: 1e-5, true: 0.05}[format == nn.Int8Activations]
			if got := resultOf(f); !(relativeError(got, resultOf(attend(floats))) < bound) || !slices.Equal(got, resultOf(attend(loaded))) {
				t.Errorf("%v with keys of %d differs from its restored or its loaded copy", format, keySize)
			}
		}
	}
}

func TestQuantizeKeepsTheRangeOfFloats(t *testing.T) {
	for _, format := range quantizations {
		for _, size := range []float64{0, 1e-30, 1e30} {
			want := make([]float64, 64)
			for i := range want {
				want[i] = size * math.Sin(float64(i))
			}
			l := &nn.Linear{Weight: graph.NewVariable(tensortest.Of(storage.Float32, []int{2, 32}, want...))}
			mustWork(t, nn.Quantize(l, format))
			if got := restored(l.Weight); !slices.Equal(got, want) && !(relativeError(got, want) < 0.08) {
				t.Errorf("%v makes %v of %v", format, got, want)
			}
		}
	}
}

func TestQuantizeRefusesMisuse(t *testing.T) {
	m := newTied(source(1))
	mustSay(t, nn.Quantize(m, 0), "no format")
	mustSay(t, nn.Quantize(m, nn.Int8, "heed"), `no part "heed"`)
	mustSay(t, nn.Quantize(nn.NewLayerNorm(3), nn.Int8), "no Linear")
	broken := &nn.Linear{Weight: graph.NewVariable(tensortest.Of(storage.Float32, []int{1, 2}, 1, math.NaN()))}
	if mustSay(t, nn.Quantize(broken, nn.Int8), "NaN"); restored(broken.Weight)[0] != 1 {
		t.Error("the failure lost the weight")
	}
	mustWork(t, nn.Quantize(m, nn.Int4, "head"))
	if m.Words.Weight.Frozen() {
		t.Error("the table that is tied to the head was not left out")
	}
	mustSay(t, m.Up.Weight.Set(tensortest.Must(m.Up.Weight.Value())), "quantised")
}

func TestQuantizedModelsSaveAndLoad(t *testing.T) {
	dir := t.TempDir()
	floats, narrow, state := filepath.Join(dir, "floats"), filepath.Join(dir, "narrow"), filepath.Join(dir, "state")
	mustWork(t, nn.Save(floats, newTied(source(1))))
	for _, format := range quantizations {
		quantized := func(rng *rand.Rand) *tiedModel {
			m := newTied(rng)
			mustWork(t, nn.Quantize(m, format))
			return m
		}
		m := quantized(source(1))
		want := resultOf(m.logits())
		mustWork(t, nn.Save(narrow, m))
		mustWork(t, checkpoint.Save(state, m))
		for name, load := range map[string]func() (*tiedModel, error){
			"into floats":  func() (*tiedModel, error) { m := newTied(source(2)); return m, nn.Load(narrow, m) },
			"with Ignore":  func() (*tiedModel, error) { m := newTied(source(2)); return m, nn.Load(narrow, m, nn.Ignore("up")) },
			"into its own": func() (*tiedModel, error) { m := quantized(source(2)); return m, nn.Load(narrow, m) },
			"from floats":  func() (*tiedModel, error) { m := quantized(nn.Lazy(source(2))); return m, nn.Load(floats, m) },
			"a checkpoint": func() (*tiedModel, error) { m := quantized(source(2)); return m, checkpoint.Load(state, m) },
		} {
			m, err := load()
			if mustWork(t, err); !slices.Equal(resultOf(m.logits()), want) {
				t.Errorf("%v loaded %s gives other results", format, name)
			}
		}
		misfit := newTied(source(2))
		misfit.Down = nn.NewLinear(source(2), 50, 63)
		if mustSay(t, nn.Load(narrow, misfit), "down.weight"); misfit.Up.Weight.Frozen() {
			t.Error("a load that failed quantised a weight")
		}
		mustWork(t, nn.Load(narrow, misfit, nn.Skip("down.weight", "down.bias")))

		early, late := quantized(nn.Lazy(source(3))), newTied(nn.Lazy(source(3)))
		resultOf(late.logits())
		if mustWork(t, nn.Quantize(late, format)); !slices.Equal(resultOf(early.logits()), resultOf(late.logits())) {
			t.Errorf("%v of weights that were not yet drawn gives other results", format)
		}
	}
}

func TestQuantizeNeedsNoFloatModel(t *testing.T) {
	const side, floatBytes = 2048, 4 * 2048 * 2048
	held := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	path, l := filepath.Join(t.TempDir(), "floats"), nn.NewLinear(source(1), side, side)
	mustWork(t, nn.Save(path, l))
	before := held()
	if mustWork(t, nn.Quantize(l, nn.Int8)); before-held() < floatBytes*2/3 {
		t.Errorf("the heap went from %d to %d bytes", before, held())
	}
	runtime.KeepAlive(l)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	tensortest.AllocatesAtMost(t, floatBytes/2, func() {
		l := nn.NewLinear(nn.Lazy(source(1)), side, side)
		mustWork(t, nn.Quantize(l, nn.Int8))
		mustWork(t, nn.Load(path, l))
	})
}

func TestAdaptersTrainOverQuantizedWeights(t *testing.T) {
	for i, format := range quantizations {
		m := newTied(source(1))
		steps := []func() error{
			func() error { return nn.Quantize(m, format) },
			func() error { return lora.Attach(source(2), m, lora.Config{Targets: []string{"up"}}) },
		}
		mustWork(t, steps[i%2]())
		mustWork(t, steps[1-i%2]())
		opt := optim.NewAdam(nn.Params(m), 0.02)
		step := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			loss := nn.CrossEntropy(m.Forward(in[0]), in[0])
			opt.Minimize(loss)
			return []*graph.Node{loss}
		}, graph.Training())
		var losses []float64
		for range 30 {
			losses = append(losses, resultOf(step)...)
		}
		if len(nn.Params(m)) != 2 || !(losses[29] < losses[0]/10) {
			t.Errorf("over %v, %d parameters train, with the losses %v", format, len(nn.Params(m)), losses)
		}
		mustSay(t, lora.Merge(m), "up is quantised")
	}
}

func TestQuantizedWeightsServeLoops(t *testing.T) {
	l := nn.NewLinear(source(1), 32, 32)
	mustWork(t, nn.Quantize(l, nn.Int4))
	out := tensortest.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) (out []*graph.Node) {
		x := ops.Ones(g, storage.Float32, 2, 32)
		step := func(x *graph.Node) *graph.Node { return ops.Tanh(l.Forward(x)) }
		looped, _ := ops.Scan(3, []*graph.Node{x}, nil, func(carry, _ []*graph.Node) (next, outputs []*graph.Node) {
			return []*graph.Node{step(carry[0])}, nil
		})
		for _, y := range []*graph.Node{looped[0], step(step(step(x)))} {
			out = append(out, ops.Concat(0, y, graph.Grad(ops.Sum(y), x)[0]))
		}
		return out
	}))
	if off := relativeError(tensortest.Values(out[0]), tensortest.Values(out[1])); !(off < 1e-6) {
		t.Errorf("the loop is off by %v", off)
	}
}
