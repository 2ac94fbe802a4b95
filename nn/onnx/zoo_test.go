package onnx

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

func TestZoo(t *testing.T) { runZoo(t, graph.CPU()) }

// zoo returns a folder that testdata/zoo.py has filled: that of REEF_TEST_ZOO, or else the committed one.
func zoo(t testing.TB) string {
	if root := os.Getenv("REEF_TEST_ZOO"); root != "" {
		return root
	}
	return unzipped(t, "testdata/zoo.zip")
}

// runZoo compares exported architectures with ONNX Runtime.
func runZoo(t *testing.T, dev graph.Device) {
	root := zoo(t)
	for _, entry := range tensortest.Must(os.ReadDir(root)) {
		t.Run(entry.Name(), func(t *testing.T) {
			if err := compareCase(dev, filepath.Join(root, entry.Name()), 1e-4, 2e-5); err != nil {
				t.Error(err)
			}
		})
	}
}

// A detector runs in stages, whose programs and folded values all callers share.
func TestDetectorServesManyGoroutines(t *testing.T) {
	folder := filepath.Join(zoo(t), "mask_rcnn_script")
	m := tensortest.Must(Load(filepath.Join(folder, "model.onnx")))
	var callers sync.WaitGroup
	for i := range 6 {
		callers.Go(func() {
			set := filepath.Join(folder, fmt.Sprint("test_data_set_", i%2))
			got, err := m.Run(graph.CPU(), readTensors(set, "input", m.inputs)...)
			for i, want := range readTensors(set, "output", m.outputs) {
				if err == nil {
					err = compareTensors(got[i], want, 1e-4, 2e-5)
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

func TestExportedAttentionIsRecognised(t *testing.T) {
	for _, name := range []string{"bert_script", "bert_dynamo", "llama_script", "llama_dynamo", "t5_script", "t5_dynamo"} {
		folder := filepath.Join(zoo(t), name)
		m, pieces := tensortest.Must(Load(filepath.Join(folder, "model.onnx"))), 0
		tensortest.Must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []node) []node {
			tracer := m.tracer(g)
			tracer.block(m.main, valuesOf(in))
			for _, s := range m.main.steps {
				if weights := tracer.value(s.outputs[0]).of("MatMul"); weights.of("Softmax") != nil || weights.of("Where") != nil {
					pieces++
				}
			}
			return in
		}, readTensors(filepath.Join(folder, "test_data_set_0"), "input", m.inputs)...))
		if pieces > 0 {
			t.Errorf("%s has %d attentions in pieces", name, pieces)
		}
	}
}

// To keep a new head, the user exports an imported model again.
func TestZooExportsAgain(t *testing.T) {
	root := unzipped(t, "testdata/zoo.zip")
	for _, name := range []string{"bert_script", "bert_dynamo", "lstm_script", "t5_script"} {
		folder := filepath.Join(root, name)
		m := tensortest.Must(Load(filepath.Join(folder, "model.onnx")))
		inputs := m.Inputs()
		for i, example := range readTensors(filepath.Join(folder, "test_data_set_0"), "input", inputs) {
			inputs[i].Shape = example.Shape()
		}
		err := Export(filepath.Join(folder, "model.onnx"), m, nil, inputs)
		if err == nil {
			err = compareCase(graph.CPU(), folder, 1e-4, 2e-5)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestResizingExportsAgainWithDynamicAxes(t *testing.T) {
	for _, c := range []struct {
		mode, source string
		scale        float64
	}{{"nearest", "asymmetric", 3}, {"linear", "half_pixel", 2}, {"cubic", "pytorch_half_pixel", 2}, {"linear", "align_corners", 1.5}} {
		m := load(t, model(17, graphOf("x", "y", initializer("s", f32(1, 1, c.scale, 2)),
			op("Resize", "x _ s", "y", attr("mode", c.mode), attr("coordinate_transformation_mode", c.source), attr("nearest_mode", "floor")))))
		path, x := filepath.Join(t.TempDir(), "again.onnx"), normals(rand.New(rand.NewPCG(1, 2)), 1, 2, 37, 29)
		err := Export(path, m, nil, []Info{{"x", storage.Float32, []int{1, 2, 4, 5}, []string{"", "", "height", "width"}}})
		if err == nil {
			got := tensortest.Must(tensortest.Must(Load(path)).Run(graph.CPU(), x))
			err = compareTensors(got[0], tensortest.Must(m.Run(graph.CPU(), x))[0], 1e-5, 1e-5)
		}
		if err != nil {
			t.Errorf("%v: %v", c, err)
		}
	}
}
