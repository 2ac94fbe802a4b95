package cuda

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func (o *offline) Host(*lower.Host) driver.Operation { return o }

// publishingGPU is a mockGPU that does what the kernel "publish" would.
type publishingGPU struct{ *mockGPU }

func (m publishingGPU) Launch(s driver.Stream, l *driver.Launch) error {
	if m.kernels[l.Function] == "publish" {
		ring, faults, order := m.memory[0], m.memory[1], binary.LittleEndian
		number := order.Uint64(faults) + 1
		order.PutUint64(ring[24*number+16:], uint64(order.Uint32(faults[16:])))
		order.PutUint64(ring[24*number:], number)
		clear(faults)
		order.PutUint64(faults, number)
	}
	return m.mockGPU.Launch(s, l)
}

func TestGoCodeRunsBetweenLaunches(t *testing.T) {
	_, log := openMock(t, t.TempDir())
	m := &mockGPU{log: log.log}
	dev := deviceOf(must(exec.New(publishingGPU{m}, 0, newCompiler(loadNVRTC(t), exec.OldestArch), nil)))
	const row = 32 // aligned, since the mock would not run a kernel that copies it
	rows := func(a, b, c float64) []float64 {
		return slices.Concat(slices.Repeat([]float64{a}, row), slices.Repeat([]float64{b}, row), slices.Repeat([]float64{c}, row))
	}
	errNegative, calls := errors.New("a negative number"), 0
	double := func(x *graph.Node) *graph.Node {
		return ops.Host([]*graph.Node{x}, []int{row}, func(x [][]float64) ([]float64, error) {
			if calls++; x[0][0] < 0 {
				return nil, errNegative
			}
			return slices.Repeat([]float64{2 * x[0][0]}, row), nil
		}, nil)
	}
	f := graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		_, ys := ops.Scan(3, nil, in, func(_, x []*graph.Node) (_, _ []*graph.Node) {
			return nil, []*graph.Node{double(double(double(double(x[0]))))}
		})
		return []*graph.Node{ops.Cholesky(ops.Reshape(ys[0], -1, 1, 1))}
	})
	for range 3 {
		out := must(f.Call(must(storage.FromSlice(rows(1, 4, 9), 3, row))))
		if got := must(storage.ToSlice[float64](out[0])); !slices.Equal(got, rows(4, 8, 12)) {
			t.Errorf("got %v", got)
		}
		calls = 0
		if _, err := f.Call(must(storage.FromSlice(rows(1, -4, 9), 3, row))); !errors.Is(err, errNegative) || calls != 5 {
			t.Errorf("got %v after %d calls of the function, want its error after 5", err, calls)
		}
	}
	if len(m.graphs) > 0 {
		t.Errorf("these were captured: %v", m.graphs)
	}
}

func TestTheKernelsAroundGoCodeCompile(t *testing.T) {
	sourceOfPlan(planOfBuild(func(in []*graph.Node) []*graph.Node {
		logDet, _ := ops.LogDet(ops.Lgamma(in[0]))
		return []*graph.Node{graph.Hessian(logDet, in[0]), ops.Lgamma(ops.Cast(in[0], storage.Float64))}
	}, must(storage.New(storage.Float32, 3, 3)))).expectCompiles(t, "science", 90)
}
