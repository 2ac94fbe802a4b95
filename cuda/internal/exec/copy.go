package exec

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
)

const copySource = `#include "copy.cu"` + "\n"

// copier launches the kernel of copy.cu, which it compiles on first use.
type copier struct {
	mu       sync.Mutex
	launch   driver.Launch
	dst, src copyView
	n        uint64
}

// copyView is View of copy.cu.
type copyView struct {
	first          uint64
	dataType, rank int32
	axes           [layout.MaxRank]struct{ size, stride int64 }
}

func firstAddress(v mem.Strided) uint64 { return v.Base + uint64(v.Layout.Offset*v.Type.Size()) }

// set coalesces the axes as it goes, which Layout.Coalesced would allocate for.
func (c *copyView) set(v mem.Strided) {
	c.first, c.dataType, c.rank = firstAddress(v), int32(v.Type), 0
	for i, size := range slices.Backward(v.Layout.Shape) {
		stride := int64(v.Layout.Strides[i] * v.Type.Size())
		switch inner := &c.axes[max(c.rank-1, 0)]; {
		case size == 1:
		case c.rank > 0 && inner.size*inner.stride == stride:
			inner.size *= int64(size)
		default:
			c.axes[c.rank].size, c.axes[c.rank].stride = int64(size), stride
			c.rank++
		}
	}
	c.rank = max(c.rank, 1) // the only element has index 0, whatever the stride
}

func (c *copier) copy(g *GPU, dst, src mem.Strided) error {
	n := dst.Layout.Len()
	switch {
	case n == 0:
		return nil
	case dst.Type == src.Type && dst.Layout.IsContiguous() && src.Layout.IsContiguous():
		return g.Copy(g.stream, firstAddress(dst), firstAddress(src), n*dst.Type.Size())
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.launch.Function == 0 {
		if err := c.start(g); err != nil {
			return err
		}
	}
	c.dst.set(dst)
	c.src.set(src)
	c.n = uint64(n)
	c.launch.Blocks = min((n-1)/c.launch.Threads+1, 64*g.Properties().Multiprocessors)
	return g.Launch(g.stream, &c.launch)
}

func (c *copier) start(g *GPU) error {
	image, err := g.compiler.Compile(copySource)
	if err != nil {
		return err
	}
	module, err := allocated(g, func() (driver.Module, error) { return g.Load(image) })
	if err != nil {
		return err
	}
	c.launch.Threads, c.launch.TakesStructs = 256, true
	c.launch.Args = []unsafe.Pointer{unsafe.Pointer(&c.dst), unsafe.Pointer(&c.src), unsafe.Pointer(&c.n)}
	return g.allocating(func() (err error) {
		c.launch.Function, err = g.Function(module, "copy", 0)
		return err
	})
}
