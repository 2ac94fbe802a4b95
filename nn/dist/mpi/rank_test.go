package mpi_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/disttest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/dist/mpi"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// TestRank is what each rank of a job runs.
func TestRank(t *testing.T) {
	if comm == nil {
		t.Skip("the other tests run this one under mpiexec")
	}
	t.Run("all", func(t *testing.T) {
		disttest.Collectives(t, comm, storage.Bool, storage.Float16, storage.BFloat16)
		disttest.Misuse(t, comm)
		disttest.FollowsOneRank(t, comm)
		disttest.FaultsCommitNowhere(t, comm)
		disttest.SparseFollowsOneRank(t, comm)
		for _, test := range []func(*testing.T){
			processIsSound, wholeRanges, disagreements, differentModels, failuresEndTheLoop, cancelsAndResumes, buffersAndNoise, twoOptimizers,
		} {
			test(t)
		}
	})
	t.Run("killed", killed)
	t.Run("resumed", resumed)
	t.Run("hangs", hangs)
	t.Run("freezes", freezes)
	t.Run("gives_up", givesUp)
}

func isLast() bool { return comm.Rank() == comm.Size()-1 }

// onLast returns special on the last rank, and usual on the others.
func onLast[T any](special, usual T) T {
	if isLast() {
		return special
	}
	return usual
}

var nowhere *int

func processIsSound(t *testing.T) {
	_, err := mpi.Init()
	disttest.Refused(t, err, "only once")
	if threads := runtime.GOMAXPROCS(0); os.Getenv("GOMAXPROCS") == "" && threads > max(runtime.NumCPU()/comm.Size(), 1) {
		t.Errorf("each of %d ranks has %d threads for %d cores", comm.Size(), threads, runtime.NumCPU())
	}
	defer func() {
		if recover() == nil {
			t.Error("a nil pointer should panic")
		}
	}()
	*nowhere = 1
}

// wholeRanges has sums that overflow and bytes above 127, on both sides of the size at which calls block.
func wholeRanges(t *testing.T) {
	for _, width := range []int{7, 5000} {
		integers[uint8](t, width)
		integers[int8](t, width)
		integers[int16](t, width)
		integers[int32](t, width)
		integers[int64](t, width)
	}
}

func integers[T uint8 | int8 | int16 | int32 | int64](t *testing.T, width int) {
	reduces(t, dist.Sum, width, func(a, b T) T { return a + b })
	reduces(t, dist.Product, width, func(a, b T) T { return a * b })
	reduces(t, dist.Min, width, func(a, b T) T { return min(a, b) })
	reduces(t, dist.Max, width, func(a, b T) T { return max(a, b) })
}

// reduces compares the three reductions with fold, on random elements.
func reduces[T uint8 | int8 | int16 | int32 | int64](t *testing.T, op dist.Op, width int, fold func(a, b T) T) {
	rng, size := rand.New(rand.NewPCG(1, 2)), comm.Size()
	own, all := make([]T, size*width), make([]T, size*width)
	for i := range all {
		for rank := range size {
			v := T(rng.Uint64())
			if rank == comm.Rank() {
				own[i] = v
			}
			if rank > 0 {
				v = fold(all[i], v)
			}
			all[i] = v
		}
	}
	input := func() *storage.Tensor {
		return disttest.Must(disttest.Must(storage.FromSlice(slices.Clone(own))).Reshape(size, width))
	}
	expect := func(name string, x *storage.Tensor, want []T) {
		if got := disttest.Must(storage.ToSlice[T](x)); !slices.Equal(got, want) {
			t.Errorf("%s of %v%v by %v begins with %v, want %v", name, x.DataType(), x.Shape(), op, got[:7], want[:7])
		}
	}
	expect("ReduceScatter", disttest.Must(comm.ReduceScatter(input(), op)), all[comm.Rank()*width:][:width])
	x, y := input(), input()
	disttest.Check(comm.AllReduce(x, op))
	expect("AllReduce", x, all)
	disttest.Check(comm.Reduce(y, op, size-1))
	expect("Reduce", y, onLast(all, own))
}

func disagreements(t *testing.T) {
	zeros := func(dt storage.DataType, shape ...int) *storage.Tensor {
		return disttest.Must(storage.New(dt, shape...))
	}
	x, last := zeros(storage.Float32, 2, 3), fmt.Sprintf("rank %d is in ", comm.Size()-1)
	disttest.Refused(t, comm.AllReduce(onLast(zeros(storage.Float32, 3, 2), x), dist.Sum),
		"rank 0 is in AllReduce of float32[2 3]", last+"AllReduce of float32[3 2]")
	disttest.Refused(t, comm.Broadcast(onLast(zeros(storage.Int32, 2, 3), x), 0), last+"Broadcast of int32[2 3]")
	disttest.Refused(t, comm.AllReduce(x, onLast(dist.Max, dist.Sum)), "by Sum", "by Max")
	disttest.Refused(t, comm.Broadcast(x, onLast(1, 0)), "from rank 0", "from rank 1")
	disttest.Refused(t, onLast(comm.Barrier, func() error { return comm.AllReduce(x, dist.Sum) })(), last+"Barrier")
}

func differentModels(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	layer := nn.NewLinear(rng, 2, onLast(4, 3))
	_, err := dist.Wrap(comm, layer, optim.NewSGD(nn.Params(layer), 1))
	disttest.Refused(t, err, `"weight", which is float32[3 2]`, "float32[4 2]")

	l := disttest.NewLoop(comm)
	l.Model.(*disttest.Model).Out.Bias.SetFrozen(isLast())
	_, err = disttest.Step(l).Call(disttest.Batch(0)...)
	disttest.Refused(t, err, "gradients of 4 parameters", "gradients of 3 parameters")
}

// watched is a source that has a say before each batch.
type watched struct {
	data.Source
	batches int
	before  func(batch int) error
}

func (w *watched) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if w.batches++; isLast() {
		if err := w.before(w.batches); err != nil {
			return nil, err
		}
	}
	return w.Source.Batch(rng, indices)
}

// interrupted returns a loop with checkpoints, whose last rank calls act as it fetches the third batch of the second epoch.
func interrupted(checkpoint string, act func() error) train.Loop {
	l := disttest.NewLoop(comm)
	source := &watched{Source: disttest.Examples(4*13 + 1), before: func(batch int) error {
		if batch == 5+3 {
			return act()
		}
		return nil
	}}
	l.Data, l.Checkpoint = disttest.Must(data.NewLoader(source, 13, data.Shuffle(1), data.Prefetch(0))), checkpoint
	return l
}

func failuresEndTheLoop(t *testing.T) {
	trouble := errors.New("the disk is gone")
	inSource, inCallback, inValidation := interrupted("", func() error { return trouble }), disttest.NewLoop(comm), disttest.NewLoop(comm)
	inCallback.AfterEpoch = func(train.History) error { return onLast(trouble, nil) }
	inValidation.Validation = &watched{Source: inValidation.Validation, before: func(batch int) error { return []error{nil, trouble}[batch/3%2] }}
	for _, l := range []train.Loop{inSource, inCallback, inValidation} {
		_, err := l.Run(t.Context())
		disttest.Refused(t, err, onLast("", fmt.Sprintf("rank %d failed", comm.Size()-1)), trouble.Error())
	}
	l := disttest.NewLoop(comm)
	l.Epochs = onLast(2, 3)
	_, err := l.Run(t.Context())
	disttest.Refused(t, err, "the same settings", "of 2 epochs", "of 3 epochs")
}

func cancelsAndResumes(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	l := interrupted(inFolder("checkpoint"), func() error { cancel(); return nil })
	if _, err := l.Run(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("the cancelled run returned %v", err)
	}
	cancel()
	if comm.Rank() == 0 {
		disttest.Check(os.Link(l.Checkpoint, inFolder("copy")))
	}
	want := resumes(t, "after 1 epochs and 4 batches")
	if comm.Rank() == 0 {
		alone := disttest.NewLoop(dist.Single())
		alone.Checkpoint = inFolder("copy")
		disttest.Must(alone.Run(t.Context()))
		disttest.Near(t, "resumed on one rank", disttest.Weights(nn.Params(alone.Model)), want)
	}
}

// resumes requires the weights of a run that never stopped, and returns them.
func resumes(t *testing.T, from string) []float64 {
	var printed strings.Builder
	whole, rest := disttest.NewLoop(comm), disttest.NewLoop(comm)
	rest.Checkpoint, rest.Progress = inFolder("checkpoint"), &printed
	disttest.Near(t, "scores", disttest.Scores(disttest.Must(rest.Run(t.Context()))), disttest.Scores(disttest.Must(whole.Run(t.Context()))))
	want := disttest.Weights(nn.Params(whole.Model))
	if !slices.Equal(disttest.Weights(nn.Params(rest.Model)), want) {
		t.Error("the resumed run ends with other weights")
	}
	if text := printed.String(); comm.Rank() == 0 && !strings.Contains(text, from) || comm.Rank() > 0 && text != "" {
		t.Errorf("rank %d printed %q", comm.Rank(), text)
	}
	return want
}

func killed(t *testing.T) {
	l := interrupted(inFolder("checkpoint"), func() error {
		disttest.Check(os.WriteFile(inFolder("killed"), nil, 0o600))
		return disttest.Must(os.FindProcess(os.Getpid())).Kill()
	})
	l.CheckpointEvery = 1
	_, err := l.Run(t.Context())
	t.Errorf("the run returned %v", err)
}

// hangs leaves what killed does. The last rank stays alive, and the first ends the job once all others have reported.
func hangs(*testing.T) {
	l := interrupted(inFolder("checkpoint"), func() error { time.Sleep(time.Hour); return nil })
	l.CheckpointEvery = 1
	_, err := l.Run(context.Background())
	if comm.Rank() > 0 {
		disttest.Check(os.WriteFile(inFolder("next"), fmt.Append(nil, err), 0o600))
		disttest.Check(os.Rename(inFolder("next"), inFolder("other")))
		time.Sleep(time.Hour)
	}
	disttest.Check(os.WriteFile(inFolder("killed"), fmt.Append(nil, err, errors.Is(err, os.ErrDeadlineExceeded)), 0o600))
	for _, err := os.Stat(inFolder("other")); err != nil; _, err = os.Stat(inFolder("other")) {
		time.Sleep(10 * time.Millisecond)
	}
}

// freezes has the last rank stay out of a large transfer, as if it had stopped right after the meeting.
func freezes(*testing.T) {
	if isLast() {
		time.Sleep(time.Hour)
	}
	data := make([]float32, 1<<16)
	at, engine := mem.Ref{Host: kernel.Pointer(data)}, collective.Open[dist.Communicator, graph.Device]().Group(comm).Engine
	err := engine.Run(collective.Request{Kind: collective.AllReduce, Type: dtype.Float32, Count: len(data)}, at, at)
	disttest.Check(os.WriteFile(inFolder("error"), fmt.Append(nil, err, "; then ", comm.Barrier()), 0o600))
}

// resumed takes any batch of the second epoch, since rank 0 may not have lived to save the last.
func resumed(t *testing.T) {
	disttest.Must(os.Stat(inFolder("killed")))
	resumes(t, "after 1 epochs")
}

// givesUp is a program in which one rank returns early, and closes its communicator on the way.
func givesUp(*testing.T) {
	step := disttest.Step(disttest.NewLoop(comm))
	if isLast() {
		_ = comm.Close()
		time.Sleep(time.Minute) // so that the job does not end before rank 0 has written
	}
	_, err := step.Call(disttest.Batch(0)...)
	disttest.Check(os.WriteFile(inFolder("error"), fmt.Append(nil, err), 0o600))
}

func buffersAndNoise(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	norm, dropout := nn.NewBatchNorm(8), nn.NewDropout(rng, 0.5)
	model := nn.Sequential{norm, dropout, nn.NewLinear(rng, 8, 3)}
	disttest.Must(train.Loop{
		Device: comm.Device(), Model: model, Optimizer: disttest.Must(dist.Wrap(comm, model, optim.NewAdamW(nn.Params(model), 0.01))),
		Data: disttest.Must(data.NewLoader(disttest.Examples(24), 12)), Epochs: 1, Progress: new(strings.Builder),
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": nn.CrossEntropy(model.Forward(batch[0]), batch[1])}
		},
	}.Run(t.Context()))
	if mean := disttest.Values(disttest.Must(norm.RunningMean.Value())); mean[0] == 0 || !disttest.Identical(comm, mean) {
		t.Errorf("the running mean is %v on rank %d", mean, comm.Rank())
	}
	mask := disttest.Must(graph.NewFunc(comm.Device(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		return []*graph.Node{dropout.Forward(ops.Ones(g, storage.Float32, 64))}
	}, graph.Training()).Call())
	if disttest.Identical(comm, disttest.Values(mask[0])) {
		t.Error("all ranks drop the same elements")
	}
	var saved []float64
	for _, b := range disttest.Must(dropout.RNG.MarshalBinary()) {
		saved = append(saved, float64(b))
	}
	if !disttest.Identical(comm, saved) {
		t.Error("the ranks would save different generators")
	}
}

// twoOptimizers has several buckets in one step, with the default shares.
func twoOptimizers(t *testing.T) {
	var all nn.Parameters
	for _, dt := range []storage.DataType{storage.BFloat16, storage.Float64, storage.Float32} {
		all = append(all, nn.Parameter{Name: dt.String(), Variable: graph.NewVariable(disttest.Must(storage.New(dt, 2)))})
	}
	first, second := disttest.Must(dist.Wrap(comm, nil, optim.NewSGD(all[:2], 1))), disttest.Must(dist.Wrap(comm, nil, optim.NewSGD(all[2:], 1)))
	disttest.Must(graph.Eval(comm.Device(), func(g *graph.Graph, _ []*graph.Node) []*graph.Node {
		grad := ops.Full(g, storage.Float32, 2*comm.Rank(), 2)
		first.Apply([]*graph.Node{grad, grad})
		second.Apply([]*graph.Node{g.Read(all[1].Variable)})
		return nil
	}))
	mean := float64(comm.Size() - 1)
	disttest.Near(t, "weights", disttest.Weights(all), []float64{-mean, -mean, -mean, -mean, mean, mean})
}
