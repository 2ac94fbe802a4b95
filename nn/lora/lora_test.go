package lora_test

import (
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/lora"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// net is the Net of testdata/fixtures.py.
type net struct {
	Blocks     []block
	Norm       *nn.LayerNorm
	Classifier *nn.Linear
}

type block struct{ Query, CrossQuery, Up, Down *nn.Linear }

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 2)) }

func newNet(t *testing.T, dt storage.DataType) *net {
	linear := func(in, out int) *nn.Linear { return nn.NewLinear(seeded(), in, out, nn.DataType(dt)) }
	m := &net{Norm: nn.NewLayerNorm(4, nn.DataType(dt)), Classifier: linear(4, 3)}
	for range 2 {
		m.Blocks = append(m.Blocks, block{linear(4, 4), linear(4, 4), linear(4, 6), linear(6, 4)})
	}
	check(t, nn.Load("testdata/base.safetensors", m))
	return m
}

func (m *net) Forward(x *graph.Node) *graph.Node {
	x = ops.Cast(x, m.Norm.Weight.DataType())
	for _, b := range m.Blocks {
		x = ops.Add(ops.Add(x, b.Query.Forward(x)), ops.Tanh(b.CrossQuery.Forward(x)))
		x = ops.Add(x, b.Down.Forward(ops.Tanh(b.Up.Forward(x))))
	}
	return m.Classifier.Forward(m.Norm.Forward(x))
}

var input = tensortest.Of(storage.Float32, []int{3, 4}, 1, -2, 0.5, 0, 0, 1, 1, -1, 2, 0.25, -1, 1)

// compiled returns calls of one Func.
func compiled(layer nn.Layer, x *storage.Tensor) func() []float64 {
	f := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{layer.Forward(in[0])} })
	return func() []float64 { return tensortest.Values(tensortest.Must(f.Call(x))[0]) }
}

func check(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func near(t *testing.T, what string, got, want []float64, tolerance float64) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float64) bool { return math.Abs(a-b) <= tolerance*max(1, math.Abs(b)) }) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t *testing.T, err error, want string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func trainable(model any) (names []string) {
	for _, p := range nn.Params(model) {
		names = append(names, p.Name)
	}
	return names
}

func tensors(t *testing.T, path ...string) map[string]*storage.Tensor {
	all, _, err := safetensors.Load(filepath.Join(path...))
	check(t, err)
	return all
}

// disturb gives all that trains new values.
func disturb(t *testing.T, model any) {
	rng := seeded()
	for _, p := range nn.Params(model) {
		values := tensortest.Values(tensortest.Must(p.Variable.Value()))
		for i := range values {
			values[i] = rng.NormFloat64() / 2
		}
		check(t, p.Variable.Set(tensortest.Of(p.Variable.DataType(), p.Variable.Shape(), values...)))
	}
}

func TestMatchesPEFT(t *testing.T) {
	for _, name := range []string{"plain", "patterns"} {
		dir, m := filepath.Join("testdata", name), newNet(t, storage.Float32)
		want := tensors(t, dir, "expected.safetensors")
		nn.SetFrozen(m, true) // so that only the layers' change can tell the Func
		call := compiled(m, want["x"])
		call()
		check(t, lora.Load(dir, m))
		near(t, name, call(), tensortest.Values(want["y"]), 1e-5)

		params := nn.Params(m)
		grads := tensortest.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			return graph.Grad(ops.Sum(ops.Pow(m.Forward(in[0]), 2)), params.Read(g)...)
		}, want["x"]))
		if len(params) != len(want)-2 {
			t.Fatalf("%s trains %q, and PEFT %q", name, trainable(m), slices.Sorted(maps.Keys(want)))
		}
		for i, p := range params {
			near(t, p.Name, tensortest.Values(grads[i]), tensortest.Values(want[p.Name]), 1e-4)
		}

		saved, again := t.TempDir(), newNet(t, storage.Float32)
		check(t, lora.Save(saved, m, lora.Base{}))
		ours, theirs := tensors(t, saved, "adapter_model.safetensors"), tensors(t, dir, "adapter_model.safetensors")
		if !maps.EqualFunc(ours, theirs, func(a, b *storage.Tensor) bool { return slices.Equal(tensortest.Values(a), tensortest.Values(b)) }) {
			t.Errorf("%s: saved %q, and PEFT %q", name, slices.Sorted(maps.Keys(ours)), slices.Sorted(maps.Keys(theirs)))
		}
		check(t, lora.Load(saved, again))
		near(t, "saved again", compiled(again, want["x"])(), call(), 0)

		check(t, lora.Merge(m))
		near(t, "merged", call(), tensortest.Values(want["y"]), 1e-5)
		if lora.Attached(m) || strings.Contains(nn.Summary(m), "lora") {
			t.Errorf("after Merge the model is\n%s", nn.Summary(m))
		}
	}
}

func TestAttachChoosesLayers(t *testing.T) {
	const head = " classifier.weight classifier.bias"
	for want, c := range map[string]lora.Config{
		"0.query 1.query" + head:                  {Targets: []string{"query"}},
		"1.up norm.weight norm.bias" + head:       {Targets: []string{"blocks.1.up"}, Keep: []string{"norm"}},
		"0.query 0.cross_query" + head:            {Pattern: `.*0\..*query|up`},
		"0.up 0.down 1.up" + head:                 {Exclude: []string{"query", "cross_query", "1.down"}},
		"0.down.weight 0.down.bias 1.down" + head: {Targets: []string{"down"}, Keep: []string{"0.down"}},
		"classifier": {Targets: []string{"classifier"}},
	} {
		m := newNet(t, storage.Float32)
		call, all := compiled(m, input), trainable(m)
		before := call()
		check(t, lora.Attach(seeded(), m, c))
		names := slices.DeleteFunc(trainable(m), func(name string) bool { return strings.Contains(name, "lora_B") })
		if got := strings.NewReplacer("blocks.", "", ".lora_A.weight", "").Replace(strings.Join(names, " ")); got != want {
			t.Errorf("%+v trains %s, want %s", c, got, want)
		}
		near(t, "a new adapter", call(), before, 0)

		disturb(t, m)
		dir, loaded := t.TempDir(), newNet(t, storage.Float32)
		check(t, lora.Save(dir, m, lora.Base{}))
		check(t, lora.Load(dir, loaded))
		near(t, "loaded", compiled(loaded, input)(), call(), 0)
		if check(t, lora.Merge(m)); !slices.Equal(trainable(m), all) {
			t.Errorf("after Merge %q train", trainable(m))
		}
	}
}

// tuning is a run that makes the net tell the rows of input apart.
func tuning(t *testing.T, m *net, epochs int, checkpoint string) train.History {
	source := tensortest.Must(data.Tensors(input, tensortest.Must(storage.FromInts([]int{2, 0, 1}))))
	history, err := train.Loop{
		Device: graph.CPU(), Model: m, Optimizer: optim.NewAdamW(nn.Params(m), 0.02), Data: tensortest.Must(data.NewLoader(source, 3)),
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": nn.CrossEntropy(m.Forward(batch[0]), batch[1])}
		},
		Epochs: epochs, Checkpoint: checkpoint, Progress: io.Discard,
	}.Run(t.Context())
	check(t, err)
	return history
}

func TestTrainsAndResumes(t *testing.T) {
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64, storage.BFloat16, storage.Float16} {
		adapted := func() *net {
			m := newNet(t, dt)
			check(t, lora.Attach(seeded(), m, lora.Config{Rank: 2, Alpha: 2, Dropout: 0.1}))
			return m
		}
		m, resumed, path := adapted(), adapted(), filepath.Join(t.TempDir(), "run")
		for _, p := range nn.Params(m) {
			if p.Variable.DataType().Size() != max(4, dt.Size()) {
				t.Errorf("over %v, %s is %v", dt, p.Name, p.Variable.DataType())
			}
		}
		if h := tuning(t, m, 30, "").Epochs; h[29].Train["loss"] > h[0].Train["loss"]/5 {
			t.Errorf("over %v the loss goes from %v to %v", dt, h[0].Train, h[29].Train)
		}
		tensortest.Equal(t, "a base weight", tensortest.Must(m.Blocks[0].Up.Weight.Value()), tensortest.Must(resumed.Blocks[0].Up.Weight.Value()))
		tuning(t, adapted(), 4, path)
		tuning(t, resumed, 30, path)
		tuned := compiled(m, input)()
		near(t, "resumed", compiled(resumed, input)(), tuned, 0)

		check(t, lora.Merge(m))
		near(t, "merged", compiled(m, input)(), tuned, map[bool]float64{true: 0.05, false: 1e-5}[dt.Size() == 2])
		if m.Classifier.Weight.DataType() != dt || lora.Attached(m) || m.Classifier.Weight.Frozen() {
			t.Errorf("after Merge the model is\n%s", nn.Summary(m))
		}
	}
}

func TestTiedWeightsStayApart(t *testing.T) {
	for _, c := range []lora.Config{{Targets: []string{"0.query"}}, {Targets: []string{"up"}, Keep: []string{"0.query"}}} {
		m := newNet(t, storage.Float32)
		m.Blocks[1].Query.Weight = m.Blocks[0].Query.Weight
		before := tensortest.Must(m.Blocks[1].Query.Weight.Value())
		check(t, lora.Attach(seeded(), m, c))
		disturb(t, m)
		call := compiled(m, input)
		want := call()
		check(t, lora.Merge(m))
		near(t, "merged", call(), want, 1e-4)
		tensortest.Equal(t, "the other layer's weight", tensortest.Must(m.Blocks[1].Query.Weight.Value()), before)
	}
}

func TestACopyOfALayerHasItsAdapter(t *testing.T) {
	model := &struct{ L nn.Linear }{*nn.NewLinear(seeded(), 4, 2)}
	check(t, lora.Attach(seeded(), model, lora.Config{}))
	if params := nn.Params(*model); len(params) != 2 || params[0].Name != "l.lora_A.weight" {
		t.Errorf("the parameters are %v", params)
	}
}

func TestMisuseChangesNothing(t *testing.T) {
	m := newNet(t, storage.BFloat16)
	before, call := nn.Summary(m), compiled(m, input)
	output := call()
	for want, c := range map[string]lora.Config{
		`"uery"; their names end in ["classifier" "cross_query"`: {Targets: []string{"up", "uery"}}, `no Linear is called "norm"`: {Targets: []string{"norm"}},
		"the Pattern": {Pattern: "("}, "no Linear is chosen": {Pattern: "query"}, "not both": {Pattern: ".*", Targets: []string{"up"}},
		`"head" to keep`: {Keep: []string{"head"}}, "is -1": {Rank: -1}, "is 1000000": {Rank: 1e6}, "alpha": {Alpha: math.NaN()}, "dropout": {Dropout: 2},
	} {
		mentions(t, lora.Attach(seeded(), m, c), want)
	}
	mentions(t, lora.Attach(nil, m, lora.Config{}), "random source")
	mentions(t, lora.Attach(seeded(), nil, lora.Config{}), "no nn.Linear")
	mentions(t, lora.Attach(seeded(), struct{ L nn.Linear }{*m.Classifier}, lora.Config{}), "give a pointer")
	mentions(t, lora.Attach(seeded(), nn.NewLinear(seeded(), -1, 2), lora.Config{}), "NewLinear")
	mentions(t, lora.Merge(m), "no adapter")
	mentions(t, lora.Save(t.TempDir(), m, lora.Base{}), "no adapter")
	mentions(t, lora.Load(t.TempDir(), m), "adapter_config.json")
	mentions(t, lora.Load("testdata/patterns", m.Blocks), `no Linear "blocks.0.cross_query"`)

	for setting, want := range map[string]string{
		`"use_dora": true`: "use_dora = true", `"lora_bias": true`: "lora_bias", `"layer_replication": [[0, 2]]`: "layer_replication",
		`"init_lora_weights": "pissa"`: "pissa", `"peft_type": "IA3"`: "IA3", `"future_variant": {"a": 1}`: "future_variant",
		`"r": 3`: "lora_A.weight", `"r": "two"`: "adapter_config.json", `"alpha_pattern": {"(": 1}`: "alpha_pattern",
		`"alpha_pattern": {"` + strings.Repeat("a{999}", 150) + `": 1}`: "instructions in all", `"revision": "` + strings.Repeat("a", 1<<20) + `"`: "limit of 1 MiB",
		`"modules_to_save": [` + strings.Repeat(`"a", `, 1024) + `"a"]`: "1024 names",
		`"modules_to_save": ["down"]`:                                   "missing from the file: base_model.model.blocks.0.down.weight",
	} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS("testdata/plain")))
		check(t, os.WriteFile(filepath.Join(dir, "adapter_config.json"), []byte(`{"peft_type": "LORA", "r": 2, `+setting+"}"), 0o600))
		mentions(t, lora.Load(dir, m), want)
	}
	if near(t, "the output", call(), output, 0); nn.Summary(m) != before {
		t.Errorf("the model has become\n%s", nn.Summary(m))
	}

	check(t, lora.Attach(seeded(), m.Blocks, lora.Config{}))
	mentions(t, lora.Attach(seeded(), m, lora.Config{}), "already")
	mentions(t, lora.Save(t.TempDir(), m, lora.Base{}), "other names")
}
