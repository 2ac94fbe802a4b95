package onnx

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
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
