package onnx

import (
	"archive/zip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

func unzipped(t testing.TB, path string) (root string) {
	archive, root := tensortest.Must(zip.OpenReader(path)), t.TempDir()
	defer archive.Close()
	if err := os.CopyFS(root, archive); err != nil {
		t.Fatal(err)
	}
	return root
}

func TestVariants(t *testing.T) { runVariants(t, graph.CPU()) }

// runVariants compares with ONNX Runtime on the settings that the standard's cases leave out. testdata/variants.py writes its cases.
func runVariants(t *testing.T, dev graph.Device) {
	root := unzipped(t, "testdata/variants.zip")
	for _, entry := range tensortest.Must(os.ReadDir(root)) {
		if err := runCase(dev, filepath.Join(root, entry.Name())); err != nil {
			t.Errorf("%s: %v", entry.Name(), err)
		}
	}
}

func TestUnknownAttributeValuesAreNamed(t *testing.T) {
	x := tensortest.Must(storage.New(storage.Float32, 1, 1, 2, 2))
	for name, attribute := range map[string]string{
		"Conv": "auto_pad", "Resize": "coordinate_transformation_mode", "GridSample": "padding_mode", "Gelu": "approximate", "LSTM": "direction",
	} {
		_, err := load(t, model(20, graphOf("x", "y", op(name, "x x", "y", attr(attribute, "novel"))))).Run(graph.CPU(), x)
		if want := attribute + ` "novel" is not supported`; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", name, err, want)
		}
	}
}
