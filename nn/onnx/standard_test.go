package onnx

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

// exceptions has each case that does not pass, a tab, and the reason.
const exceptions = "testdata/exceptions.txt"

func TestStandard(t *testing.T) { runStandard(t, graph.CPU()) }

// runStandard runs the node cases of the Python package onnx, whose folder REEF_TEST_ONNX names.
func runStandard(t *testing.T, dev graph.Device) {
	root := os.Getenv("REEF_TEST_ONNX")
	if root == "" {
		t.Skip("set REEF_TEST_ONNX to onnx/backend/test/data/node of the Python package onnx")
	}
	listed := map[string]string{}
	for line := range strings.Lines(string(tensortest.Must(os.ReadFile(exceptions)))) {
		name, reason, _ := strings.Cut(strings.TrimSpace(line), "\t")
		listed[name] = reason
	}
	passed := 0
	for _, entry := range tensortest.Must(os.ReadDir(root)) {
		t.Run(entry.Name(), func(t *testing.T) {
			err, reason := runCase(dev, filepath.Join(root, entry.Name())), listed[entry.Name()]
			refused, isRefused := errors.AsType[unsupportedError](err)
			switch {
			case isRefused && os.Getenv("REEF_TEST_UPDATE") != "":
				listed[entry.Name()] = refused.Error()
			case err == nil && os.Getenv("REEF_TEST_UPDATE") != "":
				delete(listed, entry.Name())
			case (err == nil) != (reason == ""), isRefused && refused.Error() != reason, !isRefused && strings.HasPrefix(reason, "unsupported"):
				t.Fatalf("got %v, but %s says %q; REEF_TEST_UPDATE=1 rewrites its refusals", err, exceptions, reason)
			}
			if err == nil {
				passed++
			}
		})
	}
	t.Logf("%d cases pass", passed)
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if _, err := os.Stat(filepath.Join(root, name)); err != nil {
			t.Errorf("%s lists a case that does not exist: %v", exceptions, err)
		}
		text = fmt.Appendf(text, "%s\t%s\n", name, listed[name])
	}
	if os.Getenv("REEF_TEST_UPDATE") != "" {
		raise(os.WriteFile(exceptions, text, 0o600))
	}
}

// runCase has the standard's default tolerance, since no node case has a data.json.
func runCase(dev graph.Device, folder string) error { return compareCase(dev, folder, 1e-3, 1e-7) }

func compareCase(dev graph.Device, folder string, relative, absolute float64) error {
	m, err := Load(filepath.Join(folder, "model.onnx"))
	if err != nil {
		return err
	}
	sets := tensortest.Must(filepath.Glob(filepath.Join(folder, "test_data_set_*")))
	if len(sets) == 0 {
		return errors.New("it has no data")
	}
	for _, set := range sets {
		var in, want []*storage.Tensor
		if err := attempt(func() { in, want = readTensors(set, "input", m.inputs), readTensors(set, "output", m.outputs) }); err != nil {
			return err
		}
		got, err := m.Run(dev, in...)
		if err != nil {
			return err
		}
		for i := range want {
			if err := compareTensors(got[i], want[i], relative, absolute); err != nil {
				return fmt.Errorf("output %d: %w", i, err)
			}
		}
	}
	return nil
}

func readTensors(folder, kind string, infos []Info) (tensors []*storage.Tensor) {
	for i, info := range infos {
		data := message(tensortest.Must(os.ReadFile(filepath.Join(folder, fmt.Sprintf("%s_%d.pb", kind, i)))))
		var t *storage.Tensor
		if attempt(func() { _, t = newReader("", len(data)).tensor(data) }) != nil || t == nil {
			_, t = newReader("", len(data)).tensor(data.part(3)) // an OptionalProto
		}
		if t == nil {
			refuse("cannot read the %s %v", kind, info)
		}
		tensors = append(tensors, t)
	}
	return tensors
}

func compareTensors(got, want *storage.Tensor, relative, absolute float64) error {
	if got.DataType() != want.DataType() || !slices.Equal(got.Shape(), want.Shape()) {
		return fmt.Errorf("got %v%v, want %v%v", got.DataType(), got.Shape(), want.DataType(), want.Shape())
	}
	if !want.DataType().IsFloat() {
		relative, absolute = 0, 0
	}
	values := tensortest.Values(got)
	for i, w := range tensortest.Values(want) {
		g := values[i]
		if isSame := g == w || math.IsNaN(g) && math.IsNaN(w); !isSame && (math.IsInf(w, 0) || !(math.Abs(g-w) <= absolute+relative*math.Abs(w))) {
			return fmt.Errorf("element %d is %v, want %v", i, g, w)
		}
	}
	return nil
}
