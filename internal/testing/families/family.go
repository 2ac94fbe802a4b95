package families

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// family adds the suite of a fixture that has the files of fixtures/README.md.
func family(name string, head models.Head) {
	suites[name] = func(d device) {
		f := d.fixture(name, head)
		f.matches()
		f.runsIn("float16", storage.Float16, 0.02)
		f.runsIn("bfloat16", storage.BFloat16, 0.12)
		f.runsIn("mixed precision", storage.Float32, 0.12, graph.MixedPrecision())
		f.saves()
	}
}

type fixture struct {
	device
	dir      string
	head     models.Head
	expected map[string]*storage.Tensor
}

func (d device) fixture(name string, head models.Head) fixture {
	dir := Folder(d, name)
	expected, _, err := safetensors.Load(filepath.Join(dir, "expected.safetensors"))
	d.check(err)
	return fixture{d, dir, head, expected}
}

// load returns the model with the values of one of the fixture's files.
func (f fixture) load(file string, dt storage.DataType) models.Model {
	f.Helper()
	config, err := os.ReadFile(filepath.Join(f.dir, "config.json"))
	f.check(err)
	m, err := models.New(nn.Lazy(rand.New(rand.NewPCG(1, 2))), config, f.head, dt)
	f.check(err)
	f.check(nn.Load(filepath.Join(f.dir, file), m, m.FileOptions()...))
	return m
}

// run returns the output, with zeros at padding, and then the gradient of each parameter.
func (f fixture) run(m models.Model, dt storage.DataType, opts ...graph.Option) (results [][]float64) {
	f.Helper()
	names := slices.DeleteFunc([]string{"weights", "ids", "lengths", "type_ids", "pixels"}, func(name string) bool { return f.expected[name] == nil })
	var tensors []*storage.Tensor
	for _, name := range names {
		tensors = append(tensors, f.expected[name])
	}
	out, err := graph.NewFunc(f.dev, func(g *graph.Graph, nodes []*graph.Node) []*graph.Node {
		in := map[string]*graph.Node{}
		for i, name := range names {
			in[name] = nodes[i]
		}
		y := m.Forward(models.Input{IDs: in["ids"], Lengths: in["lengths"], TypeIDs: in["type_ids"], Pixels: in["pixels"]})
		y = ops.Where(ops.Equal(in["weights"], 0), 0, ops.Cast(y, storage.Float32))
		return append([]*graph.Node{y}, graph.VJP(y, in["weights"], nn.Params(m).Read(g)...)...)
	}, opts...).Call(tensors...)
	f.check(err)
	if got, want := out[0].Shape(), f.expected["output"].Shape(); !slices.Equal(got, want) {
		f.Fatalf("the output in %v is %v, want %v", dt, got, want)
	}
	for _, t := range out {
		results = append(results, tensortest.Values(t))
	}
	return results
}

func (f fixture) output() []float64 {
	want := tensortest.Values(f.expected["output"])
	for i, w := range tensortest.Values(f.expected["weights"]) {
		if w == 0 {
			want[i] = 0
		}
	}
	return want
}

func (f fixture) matches() {
	got, want := f.run(f.load("model.safetensors", storage.Float32), storage.Float32), f.output()
	Near(f, "the output", got[0], want, 2e-5*largest(want))
	// A gradient that is zero in theory, as that of the keys' bias, is the rounding of larger terms.
	floor := largest(slices.Concat(got[1:]...)) / 50
	for i, p := range nn.Params(f.load("gradients.safetensors", storage.Float32)) {
		want := tensortest.Values(tensortest.Must(p.Variable.Value()))
		Near(f, "the gradient of "+p.Name, got[1+i], want, 1e-4*max(largest(want), floor))
	}
}

// runsIn checks the output in a lower precision, and that the gradients are numbers.
func (f fixture) runsIn(what string, dt storage.DataType, tolerance float64, opts ...graph.Option) {
	got, want := f.run(f.load("model.safetensors", dt), dt, opts...), f.output()
	Near(f, "the output in "+what, got[0], want, tolerance*largest(want))
	if size := largest(slices.Concat(got[1:]...)); !(0 < size && size < 1e6) {
		f.Errorf("the largest gradient in %s is %v", what, size)
	}
}

// saves checks that nn.Save writes the file that transformers wrote.
func (f fixture) saves() {
	m, path := f.load("model.safetensors", storage.Float32), filepath.Join(f.dir, "saved.safetensors")
	f.check(nn.Save(path, m, m.FileOptions()...))
	got, _, err := safetensors.Load(path)
	f.check(err)
	want, _, err := safetensors.Load(filepath.Join(f.dir, "model.safetensors"))
	f.check(err)
	for name, t := range got {
		if want[name] == nil {
			f.Errorf("Save wrote %s, which transformers does not", name)
		} else {
			tensortest.Equal(f, "the saved "+name, t, want[name])
		}
	}
	if len(got) < len(want) {
		f.Errorf("Save wrote %d tensors, and transformers %d", len(got), len(want))
	}
}
