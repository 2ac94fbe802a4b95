package cuda

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/internal/kernel"
)

// mockGPU has the host's memory and runs no kernel. It notes launches in a log, which the mock NCCL shares.
type mockGPU struct {
	driver.Context
	log      *os.File
	memory   [][]byte
	kernels  []string
	captured []string
	graphs   [][]string
	streams  driver.Stream
}

const mockCapture = 72

func (m *mockGPU) NewStream() (driver.Stream, error) {
	m.streams++
	return 70 + m.streams, nil
}

func bytesAt(address uint64, n int) []byte {
	return kernel.Slice[byte](*(*unsafe.Pointer)(unsafe.Pointer(&address)), n)
}

func (m *mockGPU) AllocPinned(bytes int) ([]byte, uint64, error) {
	block := make([]byte, bytes)
	m.memory = append(m.memory, block)
	return block, uint64(uintptr(kernel.Pointer(block))), nil
}

func (m *mockGPU) Alloc(bytes int) (uint64, error) {
	_, address, err := m.AllocPinned(bytes)
	return address, err
}

func (*mockGPU) Zero(_ driver.Stream, dst uint64, bytes int) error {
	clear(bytesAt(dst, bytes))
	return nil
}

func (*mockGPU) Upload(_ driver.Stream, dst uint64, src []byte) error {
	copy(bytesAt(dst, len(src)), src)
	return nil
}

func (*mockGPU) Download(_ driver.Stream, dst []byte, src uint64) error {
	copy(dst, bytesAt(src, len(dst)))
	return nil
}

func (*mockGPU) Copy(_ driver.Stream, dst, src uint64, bytes int) error {
	copy(bytesAt(dst, bytes), bytesAt(src, bytes))
	return nil
}

func (m *mockGPU) Function(_ driver.Module, name string, _ int) (driver.Function, error) {
	m.kernels = append(m.kernels, name[:strings.LastIndex(name, "_")])
	return driver.Function(len(m.kernels) - 1), nil
}

func (m *mockGPU) Launch(s driver.Stream, l *driver.Launch) (err error) {
	if s == mockCapture {
		m.captured = append(m.captured, m.kernels[l.Function])
	} else {
		_, err = fmt.Fprintln(m.log, m.kernels[l.Function])
	}
	return err
}

func (m *mockGPU) EndCapture(driver.Stream) (driver.Graph, error) {
	m.graphs, m.captured = append(m.graphs, m.captured), nil
	return driver.Graph(len(m.graphs)), nil
}

func (m *mockGPU) LaunchReplay(_ driver.Stream, r driver.Replay) error {
	_, err := fmt.Fprintln(m.log, strings.Join(m.graphs[r-1], "\n"))
	return err
}

func (m *mockGPU) Follow(s driver.Stream, _ driver.Event) error {
	_, err := fmt.Fprintln(m.log, "Follow", s)
	return err
}

func (*mockGPU) Record(driver.Event, driver.Stream) error { return nil }
func (*mockGPU) DestroyEvent(driver.Event) error          { return nil }
func (*mockGPU) Properties() driver.Properties {
	return driver.Properties{Arch: exec.OldestArch, Multiprocessors: 40}
}
func (*mockGPU) Bind() error                                                { return nil }
func (*mockGPU) Unbind()                                                    {}
func (*mockGPU) Synchronize(driver.Stream) error                            { return nil }
func (*mockGPU) NewEvent() (driver.Event, error)                            { return 1, nil }
func (*mockGPU) Load([]byte) (driver.Module, error)                         { return 0, nil }
func (*mockGPU) BeginCapture(driver.Stream) error                           { return nil }
func (*mockGPU) LastNode(driver.Stream) (driver.Node, error)                { return 1, nil }
func (*mockGPU) Instantiate(g driver.Graph) (driver.Replay, error)          { return driver.Replay(g), nil }
func (*mockGPU) SetLaunch(driver.Replay, driver.Node, *driver.Launch) error { return nil }
func (*mockGPU) DestroyGraph(driver.Graph) error                            { return nil }
func (*mockGPU) DestroyReplay(driver.Replay) error                          { return nil }

// calls returns the lines of the log since the last time.
func (m *mockGPU) calls() []string {
	text := must(os.ReadFile(m.log.Name()))
	check(m.log.Truncate(0))
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func (*mockGPU) Unload(driver.Module) error { return nil }

// openMock compiles kernels, without a cache. Its log lies in the folder.
func openMock(t *testing.T, folder string) (*Device, *mockGPU) {
	m := &mockGPU{log: must(os.OpenFile(folder+"/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))}
	t.Cleanup(func() { m.log.Close() })
	return deviceOf(must(exec.New(m, 0, newCompiler(loadNVRTC(t), exec.OldestArch), nil))), m
}
