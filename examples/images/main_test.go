package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/families"
)

func TestLearnsDigits(t *testing.T) {
	if accuracy, err := (job{epochs: 2}).run(t.Context(), graph.CPU(), io.Discard); accuracy < 0.9 || err != nil {
		t.Errorf("the accuracy is %v: %v", accuracy, err)
	}
}

func TestFineTunes(t *testing.T) {
	all, two := t.TempDir(), t.TempDir()
	if err := writeDigits(all); err != nil {
		t.Fatal(err)
	}
	for _, class := range []string{"0", "1"} {
		if err := os.Rename(filepath.Join(all, class), filepath.Join(two, class)); err != nil {
			t.Fatal(err)
		}
	}
	if accuracy, err := (job{two, families.Folder(t, "images"), 12, 0.01}).run(t.Context(), graph.CPU(), io.Discard); accuracy < 0.8 || err != nil {
		t.Errorf("the accuracy is %v: %v", accuracy, err)
	}
}
