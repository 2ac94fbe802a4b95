package cuda

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/exec"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// mockGPU has the host's memory and runs no kernel. It notes launches in the log of the mock NCCL.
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

func (m *mockGPU) Function(_ driver.Module, name string) (driver.Function, error) {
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

// openMock compiles the mock NCCL against the header that lies beside a directory of libraries.
func openMock(t *testing.T) (*Device, *mockGPU) {
	dirs, folder := filepath.SplitList(os.Getenv(driver.PathVariable)), t.TempDir()
	i := slices.IndexFunc(dirs, func(dir string) bool { _, err := os.Stat(dir + "/../include/nccl.h"); return err == nil })
	if i < 0 {
		require(t, "REEF_REQUIRE_NCCL_HEADER", errors.New("no directory of "+driver.PathVariable+" has ../include/nccl.h"))
	}
	if out, err := osexec.Command("cc", "-shared", "-fPIC", "-Werror", "-Itestdata/nccl", "-I"+dirs[i]+"/../include",
		fmt.Sprintf("-DLOG=%q", folder+"/log"), "-o", folder+"/libnccl.so.2", "testdata/nccl/mock.c").CombinedOutput(); err != nil {
		require(t, "REEF_REQUIRE_NCCL_HEADER", fmt.Errorf("the mock does not compile: %w\n%s", err, out))
	}
	m := &mockGPU{log: must(os.OpenFile(folder+"/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))}
	t.Cleanup(func() { m.log.Close() })
	g := must(exec.New(m, 0, newCompiler(loadNVRTC(t), exec.OldestArch), nil))
	t.Setenv(driver.PathVariable, folder)
	return deviceOf(g), m
}

func TestCallsMatchTheNCCLHeader(t *testing.T) {
	dev, m := openMock(t)
	_, err := dev.gpu.Connect(collective.ID{}, 0, 1)
	disttest.Refused(t, err, "ncclCommInitRank: invalid argument: the mock refuses")
	engine := must(dev.gpu.Connect(must(dev.gpu.NewID()), 3, 5))
	want := []string{"InitRank 3 of 5"}
	for _, c := range []struct {
		collective.Request
		call string
	}{
		{collective.Request{Kind: collective.Broadcast, Type: dtype.Uint8, Root: 4}, "Broadcast # Uint8 op= root=4"},
		{collective.Request{Kind: collective.AllGather, Type: dtype.Int8}, "AllGather # Int8 op= root=0"},
		{collective.Request{Kind: collective.Reduce, Type: dtype.Int32, Op: collective.Min, Root: 2}, "Reduce # Int32 op=Min root=2"},
		{collective.Request{Kind: collective.ReduceScatter, Type: dtype.Int64, Op: collective.Max}, "ReduceScatter # Int64 op=Max root=0"},
		{collective.Request{Kind: collective.AllReduce, Type: dtype.Float16, Op: collective.Product}, "AllReduce # Float16 op=Prod root=0"},
		{collective.Request{Kind: collective.AllReduce, Type: dtype.BFloat16}, "AllReduce # Bfloat16 op=Sum root=0"},
		{collective.Request{Kind: collective.AllReduce, Type: dtype.Float32}, "AllReduce # Float32 op=Sum root=0"},
		{collective.Request{Kind: collective.AllReduce, Type: dtype.Float64}, "AllReduce # Float64 op=Sum root=0"},
	} {
		c.Count = 5_000_000_000
		check(engine.Run(c.Request, mem.Ref{Device: 200}, mem.Ref{Device: 100}))
		want = append(want, strings.Replace(c.call, "#", "5000000000", 1)+" stream=71 100>200")
	}
	check(engine.Close(true))
	if got := m.calls(); !slices.Equal(got, append(want, "CommDestroy")) {
		t.Errorf("NCCL got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestJointStepVotesBeforeItCommits(t *testing.T) {
	dev, m := openMock(t)
	group := collective.NewGroup(must(dev.gpu.Connect(must(dev.gpu.NewID()), 1, 2)), 1, 2)
	comm := collective.Open[dist.Communicator, graph.Device]().New(group, dev)
	disttest.Refused(t, comm.AllReduce(storage.Scalar(1.0), dist.Sum), "is on the host", "NCCL")

	weight := graph.NewVariable(must(storage.New(storage.Float32, 300, 200)))
	opt := must(dist.Wrap(comm, nil, optim.NewSGD(nn.Parameters{{Name: "weight", Variable: weight}}, 1)))
	step := graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		opt.Minimize(nn.CrossEntropy(ops.Softmax(ops.CumSum(g.Read(weight), 0), 0), in[0]))
		return nil
	})
	m.calls()
	order := regexp.MustCompile(`^AllReduce 5 Int64 op=Max .*stream=71 .*\n([a-z_]+\n){4,}AllReduce 60000 Float32 op=Sum .*stream=71 .*\n` +
		`vote\nAllReduce 1 Int32 op=Max .*stream=71 .*\nadopt\npublish(\n(map|bundle))+$`)
	for call := range uint64(3) {
		must(step.Call(must(storage.New(storage.Int64, 300))))
		if got := strings.Join(m.calls(), "\n"); !order.MatchString(got) {
			t.Errorf("call %d queued\n%s", call, got)
		}
		binary.LittleEndian.PutUint64(m.memory[0][24*(call+1):], call+1) // the ring of verdicts
	}
	if len(m.graphs) != 1 {
		t.Errorf("%d graphs were captured, want one of the work before the total", len(m.graphs))
	}
}
