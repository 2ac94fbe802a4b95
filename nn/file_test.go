package nn_test

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// torchModel mirrors testdata/make_state_dict.py.
type torchModel struct {
	Embed  *nn.Linear
	Blocks [2]struct {
		QKVProj *nn.Linear
		BN1     struct {
			Weight, Bias                               *graph.Variable
			RunningMean, RunningVar, NumBatchesTracked *graph.Variable `nn:",buffer"`
		}
	}
	LMHead *nn.Linear
}

func newTorchModel(dt storage.DataType) *torchModel {
	rng := rand.New(rand.NewPCG(1, 2))
	zeros := func() *graph.Variable { return graph.NewVariable(tt.Must(storage.New(dt, 3))) }
	m := &torchModel{Embed: nn.NewLinear(rng, 3, 3, nn.NoBias(), nn.DataType(dt))}
	m.LMHead = &nn.Linear{Weight: m.Embed.Weight}
	for i := range m.Blocks {
		m.Blocks[i].QKVProj = nn.NewLinear(rng, 3, 3, nn.DataType(dt))
		bn := &m.Blocks[i].BN1
		bn.Weight, bn.Bias, bn.RunningMean, bn.RunningVar = zeros(), zeros(), zeros(), zeros()
		bn.NumBatchesTracked = graph.NewVariable(storage.Int(0))
	}
	return m
}

func TestLoadPyTorchStateDict(t *testing.T) {
	result, _, err := safetensors.Load("testdata/state_dict_result.safetensors")
	if err != nil {
		t.Fatal(err)
	}
	for _, dt := range []storage.DataType{storage.Float32, storage.Float64} {
		m := newTorchModel(dt)
		if err := nn.Load("state_dict.safetensors", m, nn.FromFS(os.DirFS("testdata"))); err != nil {
			t.Fatal(err)
		}
		got := tt.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			x := m.Embed.Forward(ops.Cast(in[0], dt))
			for _, b := range m.Blocks {
				x = ops.Div(ops.Sub(b.QKVProj.Forward(x), g.Read(b.BN1.RunningMean)), ops.Sqrt(ops.Add(g.Read(b.BN1.RunningVar), 1e-5)))
				x = ops.Add(ops.Mul(x, g.Read(b.BN1.Weight)), g.Read(b.BN1.Bias))
			}
			return []*graph.Node{m.LMHead.Forward(x)}
		}, result["x"]))[0]
		if !slices.EqualFunc(tt.Values(got), tt.Values(result["y"]), func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }) {
			t.Errorf("got %v, want %v", got, result["y"])
		}
	}
}

func TestSaveWritesTheStateDict(t *testing.T) {
	m, path := newTorchModel(storage.Float32), filepath.Join(t.TempDir(), "m")
	m.Blocks[0].QKVProj.Bias.SetFrozen(true)
	if err := errors.Join(nn.Load("testdata/state_dict.safetensors", m), nn.Save(path, m), nn.Load(path, m)); err != nil {
		t.Fatal(err)
	}
	got, _, _ := safetensors.Load(path)
	want, _, _ := safetensors.Load("testdata/state_dict.safetensors")
	want["lm_head.weight"] = want["embed.weight"]
	if len(got) != 16 || len(want) != 16 {
		t.Errorf("saved %v", slices.Sorted(maps.Keys(got)))
	}
	for name := range want {
		tt.Equal(t, name, got[name], want[name])
	}
	var trained []string
	for _, p := range nn.Params(m)[:4] {
		trained = append(trained, p.Name)
	}
	if want := "embed.weight blocks.0.qkv_proj.weight blocks.0.bn1.weight blocks.0.bn1.bias"; strings.Join(trained, " ") != want || len(nn.Params(m)) != 8 {
		t.Errorf("Params has %d, from %v on", len(nn.Params(m)), trained)
	}
}

type variableMap map[string]*graph.Variable

// filledWith returns variables of one element.
func filledWith(value float32, names ...string) variableMap {
	m := variableMap{}
	for _, name := range names {
		m[name] = graph.NewVariable(storage.Scalar(value))
	}
	return m
}

func (m variableMap) firsts() (values []float64) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		values = append(values, tt.Values(tt.Must(m[name].Value()))[0])
	}
	return values
}

func savedTo(t *testing.T, model any, opts ...nn.FileOption) string {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	return tt.Must(path, nn.Save(path, model, opts...))
}

func TestLoadReportsEverythingAndChangesNothing(t *testing.T) {
	path := savedTo(t, filledWith(1, "a", "count", "shape", "x", "y"))
	m := filledWith(0, "a", "b", "c")
	m["count"], m["shape"] = graph.NewVariable(storage.Int(0)), graph.NewVariable(tt.Must(storage.New(storage.Float32, 1)))
	check := func(e *nn.MismatchError, values ...float64) {
		t.Helper()
		want := "the file does not fit:\n\tmissing from the file: b, c\n\tunexpected in the file: x, y\n" +
			"\tcount: the file has float32[], the variable is int64[]\n\tshape: the file has float32[], the variable is float32[1]"
		if e == nil || e.Error() != want || !slices.Equal(m.firsts(), values) {
			t.Errorf("the model has %v after %v", m.firsts(), e)
		}
	}
	mismatch, _ := errors.AsType[*nn.MismatchError](nn.Load(path, m))
	check(mismatch, 0, 0, 0, 0, 0)
	var report nn.MismatchError
	if err := nn.Load(path, m, nn.Partial(&report)); err != nil {
		t.Fatal(err)
	}
	check(&report, 1, 0, 0, 0, 0)
}

func TestSkipAndPrefix(t *testing.T) {
	m := filledWith(0, "body.w", "head.new", "head.w", "header.w")
	if err := nn.Load(savedTo(t, filledWith(1, "body.w", "head.old", "head.w", "header.w", "pooler.w")), m, nn.Skip("head", "pooler")); err != nil {
		t.Fatal(err)
	}
	if got := m.firsts(); !slices.Equal(got, []float64{1, 0, 0, 1}) {
		t.Errorf("after Skip: %v", got)
	}
	path := savedTo(t, filledWith(2, "body.w", "head.w", "headless.w"), nn.Prefix("module"), nn.Skip("body"))
	if got, _, _ := safetensors.Load(path); len(got) != 2 || got["module.head.w"] == nil {
		t.Errorf("saved %v", got)
	}
	head := filledWith(0, "w")
	if err := nn.Load(path, head, nn.Prefix("module.head.")); err != nil || head.firsts()[0] != 2 {
		t.Errorf("after Prefix: %v, %v", head.firsts(), err)
	}
}

func TestLoadRoundsToHalf(t *testing.T) {
	v := graph.NewVariable(tt.Must(tt.Must(storage.New(storage.BFloat16)).To(tt.NewDevice(0))))
	if err := nn.Load(savedTo(t, graph.NewVariable(storage.Scalar(1+0x1p-8+0x1p-30))), v); err != nil {
		t.Fatal(err)
	}
	tt.Equal(t, "value", tt.Must(v.Value()), storage.Scalar(storage.NewBF16(1.0078125)))
}

func TestFileErrors(t *testing.T) {
	source := filledWith(1, "a", "b")
	source["c"] = graph.NewVariable(storage.Scalar[float32](2))
	path, m := savedTo(t, source), filledWith(0, "a", "b", "c")
	whole, cut := tt.Must(os.ReadFile(path)), filepath.Join(t.TempDir(), "cut")
	if err := os.WriteFile(cut, whole[:len(whole)-1], 0o600); err != nil {
		t.Fatal(err)
	}
	for want, err := range map[string]error{
		"b and c are tied":          nn.Load(path, variableMap{"a": m["a"], "b": m["b"], "c": m["b"]}),
		"truncated":                 nn.Load(cut, m),
		"not a regular file":        nn.Load(t.TempDir(), m),
		`no part "z"`:               nn.Load(path, m, nn.Skip("z")),
		"missing from the file: ":   nn.Load(path, filledWith(0, "z"), nn.Partial(nil)),
		"has no variables":          nn.Save(path, struct{ hidden variableMap }{m}),
		`two parts are named "a.b"`: nn.Save(path, map[string]any{"a": filledWith(0, "b"), "a.b": m["a"]}),
		"bad: graph.NewVariable":    nn.Save(path, variableMap{"bad": graph.NewVariable(nil)}),
		"are for Load":              nn.Save(path, m, nn.Partial(nil)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := nn.Load(path+"x", m); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	if !slices.Equal(m.firsts(), []float64{0, 0, 0}) || !slices.Equal(tt.Must(os.ReadFile(path)), whole) {
		t.Errorf("a failure changed the file or the model, which has %v", m.firsts())
	}
}

func TestFilesAndCallsSeeOneState(t *testing.T) {
	if runtime.GOOS == "js" {
		t.Skip("no file is read there while a goroutine runs")
	}
	m, ones := filledWith(0, "a", "b"), savedTo(t, filledWith(1, "a", "b"))
	step := graph.NewFunc(graph.CPU(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		for _, name := range []string{"a", "b"} {
			g.Assign(m[name], ops.Add(g.Read(m[name]), 1))
		}
		return []*graph.Node{ops.Sub(g.Read(m["a"]), g.Read(m["b"]))}
	})
	var trainer sync.WaitGroup
	defer trainer.Wait()
	done := make(chan struct{})
	defer close(done)
	trainer.Go(func() {
		for gap := 0.0; gap == 0; gap = tt.Must(tt.Must(step.Call())[0].Item()) {
			select {
			case <-done:
				return
			default:
			}
		}
		t.Error("a call saw half of a Load")
	})
	for range 20 {
		copied := filledWith(0, "a", "b")
		if err := errors.Join(nn.Load(ones, m), nn.Load(savedTo(t, m), copied)); err != nil || copied.firsts()[0] != copied.firsts()[1] {
			t.Fatalf("saved %v, %v", copied.firsts(), err)
		}
	}
}

func TestLoadSaysWhatToDo(t *testing.T) {
	path, pickle := savedTo(t, map[string]any{"module": filledWith(1, "a", "b")}), filepath.Join(t.TempDir(), "net.pt")
	if err := os.WriteFile(pickle, []byte("\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."), 0o600); err != nil {
		t.Fatal(err)
	}
	m := filledWith(0, "a", "b")
	for want, err := range map[string]error{
		"torch.save: it is truncated":           nn.Load(pickle, m),
		`has module.a, so try Prefix("module")`: nn.Load(path, m),
		`try Prefix("module")`:                  nn.Load(path, m, nn.Prefix("model")),
		"to load the rest, use Skip or Partial": nn.Load(path, filledWith(0, "a", "c"), nn.Prefix("module")),
		"if only the names differ":              nn.Load(path, filledWith(0, "a", "c"), nn.Prefix("module")),
		`"A" to skip; the model has ["a" "b"]`:  nn.Load(path, m, nn.Skip("A")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestSummaryNamesUnexportedLayers(t *testing.T) {
	type net struct {
		Out, hidden, alias, unset *nn.Linear
		body                      nn.Sequential
		teacher                   *nn.Linear `nn:"-"`
		names                     map[string]int
	}
	layer := func() *nn.Linear { return nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 1, 1) }
	out := layer()
	got := nn.Summary(net{Out: out, hidden: layer(), alias: out, unset: nil, body: nn.Sequential{layer()}, teacher: layer(), names: map[string]int{"a": 1}})
	if !strings.HasSuffix(got, "neither trained nor saved: net.hidden, net.body\n") {
		t.Errorf("got %s", got)
	}
}

func TestLoadNamesUnexportedLayers(t *testing.T) {
	type net struct{ Out, hidden *nn.Linear }
	layer := func() *nn.Linear { return nn.NewLinear(rand.New(rand.NewPCG(1, 2)), 1, 1) }
	path := savedTo(t, struct{ Out, Hidden *nn.Linear }{layer(), layer()})
	if err := nn.Load(path, net{layer(), layer()}); err == nil || !strings.HasSuffix(err.Error(), "so export net.hidden") {
		t.Errorf("loading gave %v", err)
	}
	if err := nn.Load(savedTo(t, net{layer(), layer()}), struct{ Out *nn.Linear }{layer()}); err != nil {
		t.Error(err)
	}
}
