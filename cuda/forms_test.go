package cuda

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// withExecutors is a GPU whose Funcs get other executors.
type withExecutors struct {
	*exec.GPU
	next func() backend.Executor
}

func (w withExecutors) NewExecutor() backend.Executor { return w.next() }

func (d *Device) with(next func() backend.Executor) *Device {
	return &Device{backend.NewHandle(withExecutors{d.gpu, next}, d.gpu.Space()), d.gpu}
}

func inForm(dev *Device, form exec.Form) *Device {
	return dev.with(func() backend.Executor { return dev.gpu.NewExecutorIn(form) })
}

// inBothForms returns a device that runs each call with general kernels and then with exact ones,
// and fails the call unless their results have the same bits. A benchmark gets only the exact ones.
func inBothForms(t testing.TB, dev *Device) *Device {
	if _, ok := t.(*testing.B); ok {
		return inForm(dev, exec.Exact)
	}
	return dev.with(func() backend.Executor { return twinExecutor{dev.gpu, dev.gpu.NewExecutorIn(exec.Exact)} })
}

func openTwice(t testing.TB) *Device { return inBothForms(t, open(t)) }

type twinExecutor struct {
	gpu   *exec.GPU
	exact backend.Executor
}

type twins struct {
	backend.Program // the exact one
	general         backend.Program
	space           mem.Space
	written         []plan.Buffer
	commits         bool
	mu              sync.Mutex
}

func (e twinExecutor) Compile(ctx context.Context, p *plan.Plan) (_ backend.Program, err error) {
	t := &twins{space: e.gpu.Space()}
	for _, k := range p.Kernels {
		for _, b := range k.Writes() {
			if buffer := p.Buffers[b]; buffer.Slot != plan.Arena && !slices.Contains(t.written, buffer) {
				t.written = append(t.written, buffer)
			}
		}
		t.commits = t.commits || k.Commit
	}
	if t.general, err = e.gpu.NewExecutorIn(exec.General).Compile(ctx, p); err == nil {
		t.Program, err = e.exact.Compile(ctx, p)
	}
	return t, err
}

func (t *twins) read(slots []mem.Ref) (all [][]byte) {
	for _, b := range t.written {
		all = append(all, make([]byte, b.Bytes()))
		check(t.space.Download(all[len(all)-1], slots[b.Slot].Device))
	}
	return all
}

func (t *twins) Profile(ctx context.Context, slots []mem.Ref, times []time.Duration) (mem.Outcome, error) {
	return t.Program.(backend.Profiler).Profile(ctx, slots, times)
}

func (t *twins) Run(ctx context.Context, slots []mem.Ref) (mem.Outcome, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := t.read(slots)
	first, err := t.general.Run(ctx, slots)
	if err != nil {
		return nil, err
	}
	failed := first != nil && first.Wait() != nil
	if failed && t.commits {
		_, _ = t.general.Run(context.Background(), slots) // only takes the fault, which Synchronize would report again
	}
	general := t.read(slots)
	for i, b := range t.written {
		check(t.space.Upload(slots[b.Slot].Device, before[i]))
	}
	outcome, err := t.Program.Run(ctx, slots)
	if err != nil {
		return nil, err
	}
	if failed != (outcome != nil && outcome.Wait() != nil) {
		return nil, fmt.Errorf("only one form meets a fault; the general one: %t", failed)
	}
	for i, exact := range t.read(slots) {
		if at := firstDifference(t.written[i].Type, exact, general[i]); at >= 0 && !failed {
			size := t.written[i].Type.Size()
			return nil, fmt.Errorf("element %d of %+v is %x in the exact form and %x in the general one", at, t.written[i], exact[at*size:][:size], general[i][at*size:][:size])
		}
	}
	return outcome, nil
}

// firstDifference returns -1 if there is none. NaNs are equal, since the compiler chooses whose payload a sum keeps.
func firstDifference(t dtype.Type, a, b []byte) int {
	if bytes.Equal(a, b) {
		return -1
	}
	isNaN := func(x []byte) bool {
		var wide float64
		kernel.Cast(dtype.Float64, t)(&kernel.Args{Dst: unsafe.Pointer(&wide), N: 1, Src: [3]kernel.Operand{{Ptr: kernel.Pointer(x), Mask: kernel.Varying}}})
		return math.IsNaN(wide)
	}
	for at, size := 0, t.Size(); at < len(a); at += size {
		if x, y := a[at:at+size], b[at:at+size]; !bytes.Equal(x, y) && (!isNaN(x) || !isNaN(y)) {
			return at / size
		}
	}
	return -1
}
