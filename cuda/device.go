// Package cuda runs Reef on NVIDIA GPUs.
//
// It needs no cgo and no toolkit to build. At run time it loads the driver, NVRTC
// and cuBLAS of CUDA 12 or 13, and cuDNN 9 if there is one, looking first in the
// directories that the environment variable REEF_CUDA_PATH lists. See docs/cuda.md.
package cuda

import (
	"embed"
	"fmt"
	"sync"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/mem"
)

// Device is one GPU. It is a graph.Device, which any goroutine may use, and many at once.
type Device struct {
	handle
	gpu *exec.GPU
}

type handle = backend.Handle

var opened = struct {
	sync.Mutex
	devices map[int]*Device
}{devices: map[int]*Device{}}

// Open returns the GPU with the given number, counted from 0. All calls for one
// GPU return the same Device, which needs no closing. If there is no such GPU, or
// a library is missing, the error says so and how to get it.
func Open(ordinal int) (*Device, error) {
	opened.Lock()
	defer opened.Unlock()
	if d := opened.devices[ordinal]; d != nil {
		return d, nil
	}
	context, err := driver.Open(ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	g, err := exec.Open(context, ordinal, kernelFiles)
	if err != nil {
		return nil, fmt.Errorf("cuda: %s: %w", context.Properties().Name, err)
	}
	opened.devices[ordinal] = deviceOf(g)
	return opened.devices[ordinal], nil
}

//go:embed kernels/*.cu
var kernelFiles embed.FS

func deviceOf(g *exec.GPU) *Device { return &Device{backend.NewHandle(g, g.Space()), g} }

// String returns the device's number and model, such as "cuda:0 (NVIDIA H100 80GB HBM3)".
func (d *Device) String() string {
	if mem.CheckDevice(d) != nil {
		return "cuda (not opened)"
	}
	return fmt.Sprintf("cuda:%d (%s)", d.gpu.Ordinal, d.gpu.Properties().Name)
}

// Synchronize waits for the calls made so far. It returns a fault that an
// assigning call met, unless a later Call has returned it already.
func (d *Device) Synchronize() error {
	if err := mem.CheckDevice(d); err != nil {
		return wrap(err)
	}
	return d.gpu.Finish()
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cuda: %w", err)
}
