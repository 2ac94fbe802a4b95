package disttest

import (
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const features, classes = 8, 3

// Model is a perceptron with a layer that it does not use.
type Model struct{ Hidden, Out, Unused *nn.Linear }

// NewModel returns a model whose weights depend on the seed.
func NewModel(seed int) *Model {
	rng := rand.New(rand.NewPCG(uint64(seed), 1))
	return &Model{nn.NewLinear(rng, features, 32), nn.NewLinear(rng, 32, classes), nn.NewLinear(rng, 2, 2)}
}

// Objective is a train.Objective.
func (m *Model) Objective(_ *graph.Graph, batch []*graph.Node) train.Metrics {
	logits := m.Out.Forward(ops.Sigmoid(m.Hidden.Forward(batch[0])))
	inOrder := func(values [][]float64) (sum float64) { // shows an example that is lost, repeated or out of place
		for i, x := range values[0] {
			sum += float64(i+1) * x
		}
		return sum
	}
	return train.Metrics{
		"loss": nn.CrossEntropy(logits, batch[1]), "accuracy": train.Accuracy(logits, batch[1]),
		"auc": train.AUC(logits, batch[1]), "f1": train.F1(logits, batch[1]), "order": train.Whole(inOrder, batch[0]),
	}
}

// Examples returns n random examples for a Model.
func Examples(n int) data.Source {
	rng, x, labels := rand.New(rand.NewPCG(uint64(n), 2)), make([]float32, n*features), make([]int64, n)
	for i := range x {
		x[i], labels[i/features] = float32(rng.NormFloat64()), rng.Int64N(classes)
	}
	return Must(data.Tensors(Must(storage.FromSlice(x, n, features)), Must(storage.FromSlice(labels))))
}

// NewLoop returns a run of a Model on a communicator. Each rank starts from other weights.
// Its batches do not split evenly, and the last of an epoch has one example.
func NewLoop(comm dist.Communicator) train.Loop {
	m := NewModel(comm.Rank())
	// Adam would hide a gradient of the wrong scale.
	opt := optim.NewSGD(nn.Params(m), 0.1, optim.Momentum(0.9), optim.WeightDecay(0.01), optim.ClipNorm(1))
	return train.Loop{
		Device: comm.Device(), Model: m, Optimizer: Must(dist.Wrap(comm, m, opt)), Objective: m.Objective,
		Data: Must(data.NewLoader(Examples(4*13+1), 13, data.Shuffle(1))), Validation: Examples(14), Epochs: 3, Progress: io.Discard,
	}
}

// Weights returns all the elements of some parameters.
func Weights(params nn.Parameters) (all []float64) {
	for _, p := range params {
		all = append(all, Values(Must(p.Variable.Value()))...)
	}
	return all
}

// Identical reports whether all ranks have the same numbers.
func Identical(comm dist.Communicator, values []float64) bool {
	all := Values(Must(comm.AllGather(Tensor(comm, storage.Float64, values, len(values)))))
	return slices.Equal(all, slices.Repeat(values, comm.Size()))
}

// Scores returns all the numbers of a history.
func Scores(h train.History) (all []float64) {
	for _, e := range h.Epochs {
		all = append(all, e.Train["loss"], e.Train["accuracy"], e.Validation["loss"], e.Validation["accuracy"],
			e.Validation["auc"], e.Validation["f1"], e.Validation["order"])
	}
	return all
}

// Near requires numbers that differ only by the rounding of Float32.
func Near(t *testing.T, what string, got, want []float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: there are %d numbers, want %d", what, len(got), len(want))
	}
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= 2e-6) {
			t.Errorf("%s: number %d of %d is %v, want %v", what, i, len(want), got[i], want[i])
			return
		}
	}
}

// FollowsOneRank checks that the ranks train as one process does on whole batches, and stay identical.
func FollowsOneRank(t *testing.T, comm dist.Communicator) {
	alone, together := NewLoop(dist.Single()), NewLoop(comm)
	alone.Device = comm.Device()
	start := Weights(nn.Params(alone.Model))
	want, got := Must(alone.Run(t.Context())), Must(together.Run(t.Context()))
	weights := Weights(nn.Params(together.Model))
	Near(t, "weights", weights, Weights(nn.Params(alone.Model)))
	Near(t, "scores", Scores(got), Scores(want))
	if !Identical(comm, slices.Concat(weights, Weights(together.Optimizer.State()), Scores(got))) {
		t.Error("the ranks differ")
	}
	if unused := len(start) - 6; weights[0] == start[0] || !slices.Equal(weights[unused:], start[unused:]) {
		t.Error("training must change the layers that are used, and only those")
	}
}

// Step returns a training step of the loop's model, which returns the loss.
func Step(l train.Loop) *graph.Func {
	return graph.NewFunc(l.Device, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		loss := l.Objective(g, in)["loss"]
		l.Optimizer.Minimize(loss)
		return []*graph.Node{loss}
	}, graph.Training())
}

// Batch returns four examples, with the given label for the first.
func Batch(label int64) []*storage.Tensor {
	batch := Must(Examples(4).Batch(nil, []int{0, 1, 2, 3}))
	Check(storage.Write(batch[1].Storage(), func(labels []int64) { labels[0] = label }))
	return batch
}

// FaultsCommitNowhere checks a fault on the last rank, before the gradients cross and after.
func FaultsCommitNowhere(t *testing.T, comm dist.Communicator) {
	l := NewLoop(comm)
	calls := graph.NewVariable(Must(storage.New(storage.Float32, 300))) // updated in place, before the faults
	state := slices.Concat(nn.Params(l.Model), l.Optimizer.State(), nn.Parameters{{Name: "calls", Variable: calls}})
	late := graph.NewFunc(l.Device, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		g.Assign(calls, ops.CopyRegion(g.Read(calls), ops.Add(ops.Slice(g.Read(calls), 0, 0, 1), 1)))
		l.Optimizer.Minimize(l.Objective(g, []*graph.Node{in[0], ops.Mul(in[1], 0)})["loss"])
		return []*graph.Node{l.Objective(g, in)["loss"], ops.Sum(g.Read(calls))}
	})
	for i, step := range []*graph.Func{Step(l), late} {
		// On a GPU the first call is direct, the second is captured, and the others are replayed.
		for call, faults := range []bool{true, false, true, false, false, true, false} {
			label, want, before := int64(0), "failed", Weights(state)
			if faults && comm.Rank() == comm.Size()-1 {
				label, want = 77, "77"
			}
			_, err := step.Call(Batch(label)...)
			if err == nil {
				err = l.Device.Synchronize()
			}
			if faults {
				Refused(t, err, want)
			} else {
				Check(err)
			}
			if after := Weights(state); slices.Equal(before, after) != faults || !Identical(comm, after) {
				t.Errorf("step %d, call %d: with a fault: %v; unchanged: %v; or the ranks differ", i, call, faults, slices.Equal(before, after))
			}
		}
	}
}
