//go:build gorgoniacu

package cuda

import (
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The list in internal/testing/released lacks what needs a build tag, so this holds Wrap to its signature.
var _ func(*Device, cu.DevicePtr, storage.DataType, ...int) (*storage.Tensor, error) = (*Device).Wrap

// allocate does as a program that uses cu would.
func allocate(t *testing.T, data []float32) cu.DevicePtr {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	check(cu.SetCurrentContext(must(cu.Device(0).RetainPrimaryCtx())))
	p := must(cu.MemAlloc(int64(4 * len(data))))
	t.Cleanup(func() { check(cu.MemFree(p)) })
	check(cu.MemcpyHtoD(p, unsafe.Pointer(&data[0]), int64(4*len(data))))
	return p
}

func TestWrapSharesMemory(t *testing.T) {
	dev := open(t)
	negate := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node { return []*graph.Node{ops.Neg(in[0])} })
	for skipped, want := range [][]float64{{-1, -2, -3, -4, 5, 6}, {1, -2, -3, -4, -5, 6}} {
		data := []float32{1, 2, 3, 4, 5, 6}
		p := allocate(t, data)
		x := []*storage.Tensor{must(dev.Wrap(p+cu.DevicePtr(4*skipped), storage.Float32, 2, 2))}
		check(negate.CallInto(x, x...))
		expectEqual(t, "the tensor", values(x[0]), want[skipped:skipped+4])
		check(x[0].Storage().Close())
		check(cu.MemcpyDtoH(unsafe.Pointer(&data[0]), p, 24))
		expectEqual(t, "the allocation", values(must(storage.FromSlice(data))), want)
	}
}

func TestWrapRefusesBadMemory(t *testing.T) {
	dev := open(t)
	p := allocate(t, make([]float32, 256))
	expect := func(want string, p cu.DevicePtr, shape ...int) {
		if _, err := dev.Wrap(p, storage.Float32, shape...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	expect("not in a live allocation", 0, 1)
	expect("ends after 1020", p+4, 256)
	expect("not a multiple of 4", p+2, 1)
	expect("negative", p, -2)

	other := must(cu.Device(0).MakeContext(cu.SchedAuto))
	expect("primary context", must(cu.MemAlloc(4)), 1)
	check(other.Destroy())
	check(cu.SetCurrentContext(must(cu.Device(0).RetainPrimaryCtx())))
}
