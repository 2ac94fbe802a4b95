package onnx

import (
	"os"
	"testing"

	"github.com/reef-ml/reef/cuda"
)

func TestOnGPU(t *testing.T) {
	gpu, err := cuda.Open(0)
	if err != nil && os.Getenv("REEF_REQUIRE_CUDA") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Run("Standard", func(t *testing.T) { runStandard(t, gpu) })
	t.Run("Variants", func(t *testing.T) { runVariants(t, gpu) })
	t.Run("LargeBytes", func(t *testing.T) { runLargeBytes(t, gpu) })
	t.Run("Zoo", func(t *testing.T) { runZoo(t, gpu) })
	t.Run("RealModels", func(t *testing.T) { runRealModels(t, gpu) })
}
