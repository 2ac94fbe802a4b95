package graph

import (
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/cpu"
	"github.com/reef-ml/reef/storage"
)

// Device is a place that holds tensors and runs Funcs. CPU and cuda.Open return one.
type Device interface {
	storage.Device
	backend.Owner
	// Synchronize waits for the calls made so far. It returns a fault that an
	// assigning call met, unless a later Call has returned it already.
	Synchronize() error
}

// CPU returns the host, which computes on GOMAXPROCS threads, or on fewer
// if the affinity mask or the CPU quota that the process started with allows no more.
func CPU() Device { return host }

var host = &cpuDevice{backend.NewHandle(cpu.Backend{}, nil)}

type cpuDevice struct{ backend.Handle }

func (*cpuDevice) String() string     { return "cpu" }
func (*cpuDevice) Synchronize() error { return nil }
