package optim_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

type sparseRun struct {
	Table *nn.Embedding
	Opt   *optim.AdamW
}

func newSparseRun(rows int, layer []nn.LayerOption, opts ...optim.Option) (*sparseRun, *graph.Func) {
	r := &sparseRun{Table: nn.NewEmbedding(rand.New(rand.NewPCG(1, 2)), rows, 8, layer...)}
	r.Opt = optim.NewAdamW(nn.Params(r.Table), 0.1, append(opts, optim.ClipNorm(1))...)
	return r, graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		loss := ops.Sum(ops.Mul(ops.Sin(r.Table.Forward(in[0])), r.Table.Forward(ops.Flip(in[0], 0))))
		grads := graph.Grad(loss, g.Read(r.Table.Weight))
		r.Opt.Apply([]*graph.Node{ops.Clamp(ops.Mul(grads[0], 0.5), -3, 3)})
		return []*graph.Node{optim.GradNorm(grads)}
	})
}

var sparseLayer = []nn.LayerOption{nn.Sparse(), nn.PaddingIndex(1)}

func someIDs(seed uint64, n, below int) *storage.Tensor {
	rng, ids := rand.New(rand.NewPCG(seed, 0)), make([]int, n)
	for i := range ids {
		ids[i] = rng.IntN(below)
	}
	return must(storage.FromInts(ids))
}

func TestSparseStepsHaveTheSameBitsOnAnyThreads(t *testing.T) {
	defer kernel.SetThreads(1)()
	var want []float32
	for _, threads := range []int{1, 2, 7} {
		kernel.SetThreads(threads)
		r, step := newSparseRun(5000, sparseLayer, optim.Accumulate(2))
		for call := range uint64(4) {
			must(step.Call(someIDs(call, 8000, 3000)))
		}
		if got := values(r.Table.Weight); want == nil {
			want = got
		} else if !slices.Equal(got, want) {
			t.Errorf("%d threads give other weights than one", threads)
		}
	}
}

func TestSparseCheckpoints(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.safetensors")
	first, step := newSparseRun(500, sparseLayer, optim.Accumulate(3))
	second, resumed := newSparseRun(500, sparseLayer, optim.Accumulate(3))
	for call, size := range []int{5, 70, 3, 2, 60, 1, 4, 9, 1} {
		if call == 5 {
			must(0, checkpoint.Save(path, first))
			must(0, checkpoint.Load(path, second))
		}
		if must(step.Call(someIDs(uint64(call), size, 500))); call >= 5 {
			must(resumed.Call(someIDs(uint64(call), size, 500)))
		}
	}
	if !slices.Equal(values(second.Table.Weight), values(first.Table.Weight)) {
		t.Error("the resumed run differs")
	}

	dense, _ := newSparseRun(500, nil)
	sparse, _ := newSparseRun(500, sparseLayer)
	must(0, checkpoint.Save(path, dense))
	must(0, checkpoint.Load(path, sparse))
}

func TestDamagedSparseStateIsRefused(t *testing.T) {
	for name, value := range map[string]*storage.Tensor{
		"weight.grad_room": must(storage.FromInts([]int{1, 4})), "weight.grad_rows": must(storage.FromSlice([]int64{9, 0, 0}, 3, 1)),
	} {
		r, step := newSparseRun(3, sparseLayer, optim.Accumulate(2))
		state := r.Opt.State()
		must(0, state[slices.IndexFunc(state, func(p nn.Parameter) bool { return p.Name == name })].Variable.Set(value))
		if _, err := step.Call(someIDs(0, 2, 3)); err == nil || !strings.Contains(err.Error(), "state is damaged") {
			t.Errorf("a bad %s gives the error %v", name, err)
		}
	}
}

func TestGradNormOfRowsHasAGradient(t *testing.T) {
	out := must(graph.Eval(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		grad := ops.IndexAdd(ops.Zeros(g, storage.Float32, 9, 1), 0, in[0], in[1])
		norm := optim.GradNorm([]*graph.Node{grad})
		return []*graph.Node{norm, graph.Grad(norm, in[1])[0]}
	}, must(storage.FromInts([]int{2, 7, 2})), must(storage.FromSlice([]float32{1, 4, 2}, 3, 1))))
	if got := fmt.Sprintf("%.4g %.4g", must(out[0].Item()), must(storage.ToSlice[float32](out[1]))); got != "5 [0.6 0.8 0.6]" {
		t.Errorf("the norm and its gradient are %s", got)
	}
}

func TestSparseStepsDoNotDependOnTheTable(t *testing.T) {
	for _, steps := range []int{1, 3} {
		for _, dt := range []storage.DataType{storage.Float32, storage.BFloat16} {
			plan := func(rows int) string {
				_, step := newSparseRun(rows, append(sparseLayer, nn.DataType(dt)), optim.Accumulate(steps))
				return strings.ReplaceAll(must(step.Plan(someIDs(0, 16, 500))), fmt.Sprintf("int64 = %d\n", rows), "the limit\n")
			}
			if small, large := plan(5003), plan(20011); small != large {
				t.Errorf("%v with Accumulate(%d): the plans differ:\n%s\n%s", dt, steps, small, large)
			}
		}
	}
}

func TestManyLookupsAreOneSum(t *testing.T) {
	table := nn.NewEmbedding(rand.New(rand.NewPCG(1, 2)), 5000, 8, nn.Sparse())
	opt := optim.NewSGD(nn.Params(table), 0.1)
	step := graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		state := ops.Zeros(g, storage.Float32)
		for i := range 40 {
			state = ops.Tanh(ops.Add(state, table.Forward(ops.Slice(in[0], 0, 2*i, 2*i+2))))
		}
		opt.Minimize(ops.Sum(state))
		return nil
	})
	if plan := must(step.Plan(someIDs(0, 80, 5000))); strings.Count(plan, "scatter_add") != 1 || !strings.Contains(plan, "scatter_add [1 80 8]") {
		t.Errorf("the plan is\n%s", plan)
	}
}
