package cuda

import (
	"context"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/conformance"
	"github.com/reef-ml/reef/internal/testing/families"
	"github.com/reef-ml/reef/storage"
)

func TestConformance(t *testing.T) { conformance.Run(t, openTwice(t)) }

func TestFamilies(t *testing.T) { families.Run(t, open(t)) }

func TestOpen(t *testing.T) {
	dev := open(t)
	if again := must(Open(0)); again != dev {
		t.Error("Open made a second Device for one GPU")
	}
	if !strings.HasPrefix(dev.String(), "cuda:0 (") {
		t.Errorf("the device prints as %q", dev)
	}
	if p := dev.Properties(); !strings.Contains(dev.String(), p.Name) || p.Major < 7 || p.Multiprocessors < 1 || p.Memory < 1<<30 {
		t.Errorf("its properties are %+v", p)
	}
	for _, ordinal := range []int{-1, must(Count())} {
		if _, err := Open(ordinal); err == nil || !strings.Contains(err.Error(), "there is no GPU") {
			t.Errorf("Open(%d) returned %v", ordinal, err)
		}
	}
}

func open(t testing.TB) *Device {
	t.Helper()
	dev, err := Open(0)
	require(t, "REEF_REQUIRE_CUDA", err)
	return dev
}

// openOwn returns a device whose settings and statistics no other test shares.
func openOwn(t testing.TB) *Device {
	return deviceOf(must(exec.Open(open(t).gpu.Context, 0, kernelFiles)))
}

// openWithoutTiles returns a device that multiplies and convolves as those without tiles do.
func openWithoutTiles(t testing.TB) *Device {
	dev := openOwn(t)
	dev.gpu.NoTiles = true
	return dev
}

// require skips the test for a missing prerequisite, unless the variable is 1.
func require(t testing.TB, variable string, err error) {
	if t.Helper(); err != nil && os.Getenv(variable) == "1" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%v (%s=1 makes this a failure)", err, variable)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// filled returns a tensor on the host whose elements are cast from those that next gives.
func filled(dt storage.DataType, next func(i int) float64, shape ...int) *storage.Tensor {
	t := must(storage.New(dt, shape...))
	data := make([]float64, t.Len())
	for i := range data {
		data[i] = next(i)
	}
	check(storage.Copy(t, must(must(storage.FromSlice(data)).Reshape(shape...))))
	return t
}

func normal(seed uint64, scale float64) func(int) float64 {
	rng := rand.New(rand.NewPCG(seed, 0))
	return func(int) float64 { return scale * rng.NormFloat64() }
}

// values downloads t as it is and casts it on the host.
func values(t *storage.Tensor) []float64 {
	data := make([]float64, t.Len())
	check(storage.Copy(must(must(storage.FromSlice(data)).Reshape(t.Shape()...)), must(t.To(graph.CPU()))))
	return data
}

// expectNear requires |got[i]-want[i]| <= bound(i). NaN and infinities must match.
func expectNear(t *testing.T, what string, got, want []float64, bound func(i int) float64) {
	t.Helper()
	for i, w := range want {
		if g := got[i]; g != w && (!math.IsNaN(g) || !math.IsNaN(w)) && (math.IsInf(w, 0) || !(math.Abs(g-w) <= bound(i))) {
			t.Errorf("%s: element %d is %.17g, want %.17g", what, i, g, w)
			return
		}
	}
}

func expectEqual(t *testing.T, what string, got, want []float64) {
	t.Helper()
	expectNear(t, what, got, want, func(int) float64 { return 0 })
}

// primitives is a program below the level of ops, where every kernel can be reached directly.
type primitives func(in []*ir.Value) []*ir.Value

func (p primitives) plan(target ir.Target, in ...*ir.Value) (*plan.Plan, []*ir.Value) {
	b := ir.NewBuilder(target)
	params := make([]*ir.Value, len(in))
	for i, v := range in {
		params[i] = b.Param(i, v.Type, v.Shape)
	}
	results := p(params)
	outputs := make([]plan.Binding, len(results))
	for i, v := range results {
		outputs[i] = plan.Binding{Slot: len(in) + i, Value: v}
	}
	return plan.Build(target, outputs, nil), results
}

func like(dt storage.DataType, shape ...int) *ir.Value {
	return &ir.Value{Type: dtype.Type(dt), Shape: shape}
}

// compile returns the function that runs p on dev.
func (p primitives) compile(dev graph.Device, in ...*ir.Value) func(in ...*storage.Tensor) []*storage.Tensor {
	planned, results := p.plan(backend.Of(dev).Target(), in...)
	program := must(backend.Of(dev).NewExecutor().Compile(context.Background(), planned))
	return func(in ...*storage.Tensor) (out []*storage.Tensor) {
		var slots []mem.Ref
		for _, v := range results {
			out = append(out, must(storage.New(storage.DataType(v.Type), v.Shape...)))
		}
		for _, t := range append(in[:len(in):len(in)], out...) {
			mode := mem.Read
			if len(slots) >= len(in) {
				mode = mem.Update
			}
			slots = append(slots, must(mem.ViewOf(t).Acquire(mem.SpaceOf(dev), mode)))
			defer mem.ViewOf(t).Block.Release(nil)
		}
		must(program.Run(context.Background(), slots))
		return out
	}
}
