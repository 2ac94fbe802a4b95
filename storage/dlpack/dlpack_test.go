package dlpack

import (
	"math"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/ebitengine/purego"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func TestLayoutIsTheHeaders(t *testing.T) {
	var m Managed
	var l Legacy
	var d description
	got := []uintptr{ // in the order of testdata/layout.c
		unsafe.Sizeof(m), unsafe.Offsetof(m.major), unsafe.Offsetof(m.minor), unsafe.Offsetof(m.context),
		unsafe.Offsetof(m.deleter), unsafe.Offsetof(m.flags), unsafe.Offsetof(m.tensor),
		unsafe.Sizeof(l), unsafe.Offsetof(l.tensor), unsafe.Offsetof(l.context), unsafe.Offsetof(l.deleter),
		unsafe.Sizeof(d), unsafe.Offsetof(d.data), unsafe.Offsetof(d.deviceType), unsafe.Offsetof(d.deviceID), unsafe.Offsetof(d.rank),
		unsafe.Offsetof(d.dataType), unsafe.Offsetof(d.shape), unsafe.Offsetof(d.strides), unsafe.Offsetof(d.byteOffset),
		unsafe.Offsetof(d.dataType.code), unsafe.Offsetof(d.dataType.bits), unsafe.Offsetof(d.dataType.lanes),
		majorVersion, flagReadOnly, deviceCPU, deviceCUDA, deviceCUDAHost, deviceCUDAManaged,
		codeInt, codeUint, codeFloat, codeBFloat, codeComplex, codeBool, codeFirstSmallFloat, codeLastSmallFloat,
	}
	want := strings.Fields(string(tt.Must(os.ReadFile("testdata/layout.txt"))))
	if len(want) != 2*len(got) {
		t.Fatalf("%d numbers here and %d in the file", len(got), len(want)/2)
	}
	for i, n := range got {
		if strconv.Itoa(int(n)) != want[2*i+1] {
			t.Errorf("%s is %d, want %s", want[2*i], n, want[2*i+1])
		}
	}
}

// producer stands in for another library, with the Float32 values 0 to 11.
type producer struct {
	Managed
	dev     storage.Device
	memory  []float32
	deleted atomic.Int32
}

var producerDeleter = purego.NewCallback(func(p *producer) uintptr { p.deleted.Add(1); return 0 })

func produce(dev storage.Device, first int, shape, strides []int64) *producer {
	p := &producer{dev: dev, memory: make([]float32, 12)}
	p.Managed = Managed{major: 1, minor: 3, deleter: producerDeleter, tensor: description{
		data: uintptr(kernel.Pointer(p.memory)), deviceType: deviceCPU, rank: int32(len(shape)), dataType: dataTypes[storage.Float32],
		shape: unsafe.SliceData(shape), strides: unsafe.SliceData(strides), byteOffset: uint64(4 * first),
	}}
	if gpu, ok := dev.(*tt.Device); ok {
		address := tt.Must(gpu.Alloc(48)).Address()
		p.memory = kernel.Slice[float32](kernel.Pointer(gpu.At(address)), 12)
		p.tensor.data, p.tensor.deviceType, p.tensor.deviceID = uintptr(address), deviceCUDA, int32(gpu.Ordinal())
	}
	for i := range p.memory {
		p.memory[i] = float32(i)
	}
	return p
}

func (p *producer) take() (*storage.Tensor, error) { return Import(&p.Managed, p.dev) }

func (p *producer) expectDeleted(t *testing.T, want int32) {
	t.Helper()
	if got := p.deleted.Load(); got != want {
		t.Errorf("the deleter ran %d times, want %d", got, want)
	}
}

func onBoth(t *testing.T, test func(*testing.T, storage.Device)) {
	for _, dev := range []storage.Device{graph.CPU(), tt.NewDevice(1)} {
		t.Run(dev.String(), func(t *testing.T) { test(t, dev) })
	}
}

func expect(t *testing.T, x *storage.Tensor, want ...float64) {
	t.Helper()
	if got := tt.Values(x); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// collect runs the collector until done, and reports whether that came.
func collect(done func() bool) bool {
	for range 2000 {
		if runtime.GC(); done() {
			return true
		}
		time.Sleep(time.Millisecond)
	}
	return false
}

func TestImportLayouts(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		for _, c := range []struct {
			first          int
			shape, strides []int64
			want           []float64
		}{
			{0, []int64{2, 2}, nil, []float64{0, 1, 2, 3}},
			{7, nil, nil, []float64{7}},
			{1, []int64{2, 2}, []int64{1, 4}, []float64{1, 5, 2, 6}},
			{11, []int64{2, 2}, []int64{-5, -1}, []float64{11, 10, 6, 5}},
			{5, []int64{2, 1, 2}, []int64{0, math.MinInt64, 1}, []float64{5, 6, 5, 6}},
		} {
			p := produce(dev, c.first, c.shape, c.strides)
			x := tt.Must(p.take())
			expect(t, x, c.want...)
			doubled := tt.Must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
				return []*graph.Node{ops.Sub(ops.Add(in[0], in[0]), in[0])}
			}, x))
			expect(t, doubled[0], c.want...)
			if gpu, ok := dev.(*tt.Device); ok {
				if ref := tt.Must(mem.ViewOf(x).Acquire(gpu, mem.Read)); ref.Device%mem.Alignment != 0 {
					t.Errorf("the block begins at %#x", ref.Device)
				}
				mem.ViewOf(x).Block.Release(nil)
			}
			x.Storage().Close()
			p.expectDeleted(t, 1)
		}
	})
}

func TestImportShares(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		p := produce(dev, 0, []int64{2}, nil)
		x := tt.Must(p.take())
		expect(t, x, 0, 1)
		p.memory[1] = 9
		expect(t, x, 0, 9) // the first read must not have been kept
		if err := storage.Copy(x, storage.Int(7)); err != nil || !slices.Equal(p.memory[:3], []float32{7, 7, 2}) {
			t.Errorf("the producer has %v, %v", p.memory, err)
		}
		expect(t, tt.Must(x.To(tt.NewDevice(2))), 7, 7)
		if x.Storage().Resize(5) == nil {
			t.Error("borrowed memory was resized")
		}
		p.expectDeleted(t, 0)
		x.Storage().Close()
		x.Storage().Close()
		runtime.GC()
		p.expectDeleted(t, 1)
	})
}

func TestTwoImportsOverlap(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		a, b := produce(dev, 0, []int64{2}, nil), produce(dev, 1, []int64{2}, nil)
		b.tensor.data = a.tensor.data
		if !mem.Overlaps(mem.ViewOf(tt.Must(a.take())), mem.ViewOf(tt.Must(b.take()))) {
			t.Error("the overlap is not seen")
		}
		runtime.KeepAlive(a)
	})
}

func TestCollectorCallsTheDeleter(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		p := produce(dev, 0, []int64{4}, nil)
		view := tt.Must(tt.Must(p.take()).Slice(0, 2, 4))
		runtime.GC()
		runtime.GC()
		p.expectDeleted(t, 0)
		expect(t, view, 2, 3)
		collect(func() bool { return p.deleted.Load() > 0 })
		p.expectDeleted(t, 1)
	})
}

func TestImportsThatShareNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		readOnly, empty := produce(dev, 2, []int64{2}, nil), produce(dev, 0, []int64{3, 0}, nil)
		readOnly.flags, empty.tensor.data = flagReadOnly, 0
		x := tt.Must(readOnly.take())
		clear(readOnly.memory)
		expect(t, x, 2, 3)
		tt.Equal(t, "empty", tt.Must(empty.take()), tt.Must(storage.New(storage.Float32, 3, 0)))
		readOnly.expectDeleted(t, 1)
		empty.expectDeleted(t, 1)
	})
}

func TestImportRefusals(t *testing.T) {
	for want, spoil := range map[string]func(*producer){
		"DLPack 2.3":         func(p *producer) { p.major = 2 },
		"complex64":          func(p *producer) { p.tensor.dataType = dataType{codeComplex, 64, 1} },
		"uint32":             func(p *producer) { p.tensor.dataType.code = codeUint },
		"float8":             func(p *producer) { p.tensor.dataType = dataType{10, 8, 1} },
		"float32 in 4 lanes": func(p *producer) { p.tensor.dataType.lanes = 4 },
		"int0":               func(p *producer) { p.tensor.dataType = dataType{} },
		"rank -1":            func(p *producer) { p.tensor.rank = -1 },
		"shape is null":      func(p *producer) { p.tensor.shape = nil },
		"negative":           func(p *producer) { *p.tensor.shape = -1 },
		"above the limit":    func(p *producer) { *p.tensor.strides = math.MinInt64 },
		"null":               func(p *producer) { p.tensor.data = 0 },
		"not aligned":        func(p *producer) { p.tensor.byteOffset = 2 },
		"type 10":            func(p *producer) { p.tensor.deviceType = 10 },
		"on cuda:0":          func(p *producer) { p.tensor.deviceID = 0 },
		"given is cpu":       func(p *producer) { p.dev = graph.CPU() },
		"needs a GPU":        func(p *producer) { p.tensor.deviceType, p.dev = deviceCUDAManaged, graph.CPU() },
		"device is nil":      func(p *producer) { p.dev = nil },
	} {
		p := produce(tt.NewDevice(1), 0, []int64{2}, []int64{1})
		spoil(p)
		if _, err := p.take(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		p.expectDeleted(t, 1)
	}
}

func TestManagedMemoryNamesNoGPU(t *testing.T) {
	p := produce(tt.NewDevice(1), 3, []int64{2}, []int64{1})
	p.tensor.deviceType, p.tensor.deviceID = deviceCUDAManaged, 0
	expect(t, tt.Must(p.take()), 3, 4)
}

func TestExportAndImportAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		tensors := tt.Views()
		for dt := storage.Bool; dt <= storage.Float64; dt++ {
			tensors[dt.String()] = tt.Sample(dt)
		}
		for name, x := range tensors {
			for _, again := range []*storage.Tensor{
				tt.Must(Import(tt.Must(Export(x, dev)), dev)), tt.Must(ImportLegacy(tt.Must(ExportLegacy(x, dev)), dev)),
			} {
				tt.Equal(t, name, again, x)
				again.Storage().Close()
			}
		}
		for _, l := range loans.Range {
			t.Errorf("a loan is left: %v", l)
		}
	})
}

func TestExportOutlivesTheTensor(t *testing.T) {
	onBoth(t, func(t *testing.T, dev storage.Device) {
		x := tt.Sample(storage.Int16)
		m, block := tt.Must(Export(tt.Must(x.Slice(1, 1, 3)), dev)), weak.Make(mem.ViewOf(x).Block)
		first := *(*unsafe.Pointer)(unsafe.Pointer(&m.tensor.data))
		if gpu, ok := dev.(*tt.Device); ok {
			first = kernel.Pointer(gpu.At(uint64(m.tensor.data)))
		}
		expect(t, x, 0, 1, -2, 3, 100, 127)
		*(*int16)(first) = 55
		expect(t, x, 0, 55, -2, 3, 100, 127)
		if x.Storage().Close() == nil {
			t.Fatal("lent memory was closed")
		}
		if runtime.GC(); block.Value() == nil {
			t.Fatal("lent memory was collected")
		}
		m.Delete()
		if !collect(func() bool { return block.Value() == nil }) {
			t.Error("the memory outlives its loan")
		}
	})
}

func TestDeviceMemoryStaysPut(t *testing.T) {
	gpu := tt.NewDevice(3)
	x := tt.Must(tt.Sample(storage.Float32).To(gpu))
	m := tt.Must(Export(x, gpu))
	if m.tensor.deviceType != deviceCUDA || m.tensor.deviceID != 3 {
		t.Errorf("exported %+v", m.tensor)
	}
	y := tt.Must(Import(m, gpu))
	if err := storage.Write(x.Storage(), func([]float32) {}); err == nil {
		t.Error("a write to the host side would be lost, but was allowed")
	}
	if _, err := Export(y, graph.CPU()); err == nil {
		t.Error("one storage was lent on two sides")
	}
	y.Storage().Close()
	if err := x.Storage().Close(); err != nil {
		t.Error(err)
	}
	// Each side waits once as it hands the memory over, and once as it lets go.
	got := []int32{gpu.Transfers.Load(), gpu.Synchronizations.Load(), gpu.Frees.Load()}
	if !slices.Equal(got, []int32{1, 4, 1}) {
		t.Errorf("transfers, waits and frees: %v", got)
	}
}
