package cuda

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/storage"
)

// fakeMachine is a driver with several GPUs in one address space, which notes what they are asked.
type fakeMachine struct {
	memory *tensortest.Device
	links  map[[2]int]bool
	calls  []string
}

type fakeContext struct {
	driver.Context
	*fakeMachine
	ordinal int
}

func (m *fakeMachine) open(ordinal int) *Device {
	g := must(exec.New(&fakeContext{fakeMachine: m, ordinal: ordinal}, ordinal, nil, nil))
	return deviceOf(g)
}

func (*fakeContext) Properties() driver.Properties     { return driver.Properties{} }
func (*fakeContext) NewStream() (driver.Stream, error) { return 1, nil }

func (c *fakeContext) note(call string) { c.calls = append(c.calls, fmt.Sprint(c.ordinal, " ", call)) }

func (*fakeContext) NewEvent() (driver.Event, error)   { return 1, nil }
func (*fakeContext) Free(uint64) error                 { return nil }
func (c *fakeContext) Synchronize(driver.Stream) error { c.note("waits"); return nil }

func (c *fakeContext) Alloc(bytes int) (uint64, error) {
	return must(c.memory.Alloc(bytes)).Address(), nil
}

func (*fakeContext) AllocPinned(bytes int) ([]byte, uint64, error) {
	return make([]byte, bytes), 0, nil
}

func (c *fakeContext) Upload(_ driver.Stream, dst uint64, src []byte) error {
	c.note("uploads")
	return c.memory.Upload(dst, src)
}

func (c *fakeContext) Download(_ driver.Stream, dst []byte, src uint64) error {
	c.note("downloads")
	return c.memory.Download(dst, src)
}

func (c *fakeContext) Copy(_ driver.Stream, dst, src uint64, bytes int) error {
	c.note("copies")
	return c.memory.Upload(dst, c.memory.At(src)[:bytes])
}

func (c *fakeContext) EnablePeer(other driver.Context) error {
	if c.note("probes"); !c.links[[2]int{c.ordinal, other.(*fakeContext).ordinal}] {
		return errors.New("no link")
	}
	return nil
}

func TestCopiesBetweenGPUs(t *testing.T) {
	m := &fakeMachine{memory: tensortest.NewDevice(0), links: map[[2]int]bool{{1, 0}: true}}
	gpus := []*Device{m.open(0), m.open(1), m.open(2)}
	x := filled(storage.Float32, normal(1, 1), 3, 5)
	for _, c := range []struct {
		from, to int
		want     []string
	}{
		{0, 1, []string{"1 probes", "0 waits", "1 copies", "1 waits"}},
		{0, 1, []string{"0 waits", "1 copies", "1 waits"}},
		{0, 2, []string{"2 probes", "0 downloads", "2 uploads", "2 copies"}},
		{0, 2, []string{"0 downloads", "2 uploads", "2 copies"}},
		{1, 0, []string{"0 probes", "1 downloads", "0 uploads", "0 copies"}},
		{1, 1, []string{"1 copies"}},
	} {
		src := must(x.To(gpus[c.from]))
		m.calls = nil
		dst := must(src.To(gpus[c.to]))
		if !slices.Equal(m.calls, c.want) {
			t.Errorf("a copy from GPU %d to %d made the calls %q, want %q", c.from, c.to, m.calls, c.want)
		}
		expectEqual(t, "the copy", values(dst), values(x))
	}
}

func TestMemoryStats(t *testing.T) {
	dev := (&fakeMachine{memory: tensortest.NewDevice(0)}).open(0)
	x := must(storage.FromSlice(make([]byte, 1024)))
	kept, closed := must(x.To(dev)), must(x.To(dev))
	check(closed.Storage().Close())
	if got, want := dev.MemoryStats(), (MemoryStats{InUse: 1024, Peak: 2048, Reserved: 2048}); got != want {
		t.Errorf("with one of two tensors closed, got %+v, want %+v", got, want)
	}
	check(dev.ReleaseMemory())
	if got, want := dev.MemoryStats(), (MemoryStats{InUse: 1024, Peak: 2048, Reserved: 1024}); got != want {
		t.Errorf("after ReleaseMemory, got %+v, want %+v", got, want)
	}
	check(kept.Storage().Close())
}
