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

	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// openMockNCCL compiles the mock NCCL against the header that lies beside a directory of libraries.
func openMockNCCL(t *testing.T) (*Device, *mockGPU) {
	dirs, folder := filepath.SplitList(os.Getenv(driver.PathVariable)), t.TempDir()
	i := slices.IndexFunc(dirs, func(dir string) bool { _, err := os.Stat(dir + "/../include/nccl.h"); return err == nil })
	if i < 0 {
		require(t, "REEF_REQUIRE_NCCL_HEADER", errors.New("no directory of "+driver.PathVariable+" has ../include/nccl.h"))
	}
	if out, err := osexec.Command("cc", "-shared", "-fPIC", "-Werror", "-Itestdata/nccl", "-I"+dirs[i]+"/../include",
		fmt.Sprintf("-DLOG=%q", folder+"/log"), "-o", folder+"/libnccl.so.2", "testdata/nccl/mock.c").CombinedOutput(); err != nil {
		require(t, "REEF_REQUIRE_NCCL_HEADER", fmt.Errorf("the mock does not compile: %w\n%s", err, out))
	}
	dev, m := openMock(t, folder)
	t.Setenv(driver.PathVariable, folder)
	return dev, m
}

func TestCallsMatchTheNCCLHeader(t *testing.T) {
	dev, m := openMockNCCL(t)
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
	check(must(dev.gpu.Connect(must(dev.gpu.NewID()), 0, 2)).(collective.Aborter).Abort())
	if got := m.calls(); !slices.Equal(got, append(want, "CommDestroy", "InitRank 0 of 2", "CommAbort")) {
		t.Errorf("NCCL got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestJointStepVotesBeforeItCommits(t *testing.T) {
	dev, m := openMockNCCL(t)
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
	order := regexp.MustCompile(`^AllReduce 5 Int64 op=Max .*stream=71 .*\n([a-z_]+\n){4,}Follow 73\nAllReduce 60000 Float32 op=Sum .*stream=73 .*\n` +
		`Follow 71\nvote\nFollow 73\nAllReduce 1 Int32 op=Max .*stream=73 .*\nFollow 71\nadopt\npublish(\n(map|bundle))+$`)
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

func TestABucketCrossesWhileTheBackwardPassGoesOn(t *testing.T) {
	dev, _ := openMockNCCL(t)
	group := collective.NewGroup(must(dev.gpu.Connect(must(dev.gpu.NewID()), 1, 2)), 1, 2)
	comm := collective.Open[dist.Communicator, graph.Device]().New(group, dev)
	var params nn.Parameters
	for i := range 6 { // of 16 MiB each, so that no two share a bucket
		params = append(params, nn.Parameter{Name: fmt.Sprint(i), Variable: graph.NewVariable(must(storage.New(storage.Float32, 2048, 2048)))})
	}
	opt := must(dist.Wrap(comm, nil, optim.NewSGD(params, 1)))
	p := planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			x := in[0]
			for _, w := range params.Read(g) {
				x = ops.Tanh(ops.MatMul(x, w))
			}
			opt.Minimize(ops.Mean(x))
			return nil
		})
	}, must(storage.New(storage.Float32, 64, 2048)))
	order := ""
	for _, l := range schedule.New(p, everyEpilogue).Launches {
		if l.Awaits {
			order += "await "
		}
		if task := l.Tasks[0]; task.IsTotal() {
			order += "total "
		} else if task.Kernel != nil && task.Kernel.Op == ir.MatMul {
			order += "product "
		}
	}
	if !regexp.MustCompile(`^((product )+total ){6}await $`).MatchString(order) {
		t.Errorf("the launches are %s", order)
	}
}
