package mem

import "github.com/reef-ml/reef/internal/kernel"

// Afford returns an error if the process cannot have that much more host memory.
// Go's own allocator would end it instead.
func Afford(bytes int) error { return kernel.Afford(bytes, func() {}) }

func fromHeap(size int) (host []byte, err error) {
	err = kernel.Afford(size, func() { host = kernel.Aligned(size) })
	return host, err
}
