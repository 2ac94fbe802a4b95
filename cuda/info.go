package cuda

import (
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/mem"
)

// Count returns the number of GPUs that the driver finds, which Open numbers from 0.
// If there is none, or no driver, the error says so.
func Count() (int, error) {
	n, err := driver.Count()
	return n, wrap(err)
}

// Properties describes a GPU.
type Properties struct {
	Name            string
	Major, Minor    int // the compute capability
	Multiprocessors int
	Memory          int // in bytes
}

// Properties describes the device.
func (d *Device) Properties() Properties {
	if mem.CheckDevice(d) != nil {
		return Properties{}
	}
	p := d.gpu.Properties()
	return Properties{Name: p.Name, Major: p.Arch / 10, Minor: p.Arch % 10, Multiprocessors: p.Multiprocessors, Memory: p.Memory}
}

// MemoryStats counts the bytes of a GPU that hold tensors and the working memory
// of Funcs. What the driver and NVIDIA's libraries take is not included.
type MemoryStats struct {
	InUse    int // includes unreachable tensors until the garbage collector finds them
	Peak     int // the largest InUse so far
	Reserved int // InUse, and what is kept for reuse
}

// MemoryStats returns the current counts.
func (d *Device) MemoryStats() MemoryStats {
	if mem.CheckDevice(d) != nil {
		return MemoryStats{}
	}
	return MemoryStats(d.gpu.Pool.Stats())
}

// ReleaseMemory runs the garbage collector and gives all unused memory back to the driver,
// for other libraries and processes. Reef does that by itself when it finds the GPU full.
func (d *Device) ReleaseMemory() error {
	if err := mem.CheckDevice(d); err != nil {
		return wrap(err)
	}
	return wrap(d.gpu.Pool.Collect())
}
