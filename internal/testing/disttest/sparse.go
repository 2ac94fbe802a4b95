package disttest

import (
	"io"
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

// TableRows is the size of the tables of NewSparseLoop.
const TableRows = 1009

type recommender struct {
	Users, Items *nn.Embedding
	Out          *nn.Linear
}

// NewSparseLoop is NewLoop for a model with two sparse embeddings, whose examples are a user and two items.
// Its weight decay shows every row that a step updates.
func NewSparseLoop(comm dist.Communicator, opts ...optim.Option) train.Loop {
	rng := rand.New(rand.NewPCG(uint64(comm.Rank()), 1))
	m := &recommender{
		nn.NewEmbedding(rng, TableRows, 4, nn.Sparse()), nn.NewEmbedding(rng, TableRows, 4, nn.Sparse(), nn.PaddingIndex(7)), nn.NewLinear(rng, 4, 1),
	}
	const examples = 3*9 + 1
	rng, ids := rand.New(rand.NewPCG(3, 4)), make([]int64, 3*examples)
	for i := range ids {
		ids[i] = 1 + rng.Int64N(30)
	}
	opt := optim.NewSGD(nn.Params(m), 0.1, append(opts, optim.Momentum(0.9), optim.WeightDecay(0.1), optim.ClipNorm(1))...)
	return train.Loop{
		Device: comm.Device(), Model: m, Optimizer: Must(dist.Wrap(comm, m, opt)), Epochs: 2, Progress: io.Discard,
		Data: Must(data.NewLoader(Must(data.Tensors(Must(storage.FromSlice(ids, examples, 3)))), 9, data.Shuffle(1))),
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			ids := ops.Split(batch[0], 1, 1, 2)
			return train.Metrics{"loss": ops.Mean(ops.Pow(m.Out.Forward(ops.Mul(m.Users.Forward(ids[0]), m.Items.Forward(ids[1]))), 2))}
		},
	}
}

// SparseFollowsOneRank is FollowsOneRank for sparse embeddings. It then gives the ranks batches of very
// different sizes, an empty one too, and has one meet a fault.
func SparseFollowsOneRank(t *testing.T, comm dist.Communicator) {
	for _, steps := range []int{1, 3} {
		alone, together := NewSparseLoop(dist.Single(), optim.Accumulate(steps)), NewSparseLoop(comm, optim.Accumulate(steps))
		alone.Device = comm.Device()
		state := slices.Concat(nn.Params(together.Model), together.Optimizer.State())
		compare := func(what string) {
			Near(t, what, Weights(nn.Params(together.Model)), Weights(nn.Params(alone.Model)))
			if !Identical(comm, Weights(state)) {
				t.Errorf("%s: the ranks differ", what)
			}
		}
		start := Weights(state)
		Must(alone.Run(t.Context()))
		Must(together.Run(t.Context()))
		if compare("the loop"); !slices.Equal(Weights(state)[:4], start[:4]) || slices.Equal(Weights(state)[:4*TableRows], start[:4*TableRows]) {
			t.Error("training must change the rows that are used, and only those")
		}

		whole, part := Step(alone), Step(together)
		for call, last := range []int{1, 40, 2, 0, 40, 1} {
			var all, own []int64
			for rank := range comm.Size() {
				examples := 2
				if rank == comm.Size()-1 {
					examples = max(last, 2-comm.Size())
				}
				for i := range 3 * examples {
					all = append(all, int64(100+(call+rank)*7+i))
				}
				if rank == comm.Rank() {
					own = all[len(all)-3*examples:]
				}
			}
			Check(together.Optimizer.(*dist.Optimizer).SetShare(float64(len(own)) / float64(len(all))))
			Must(whole.Call(Must(storage.FromSlice(all, len(all)/3, 3))))
			Must(part.Call(Must(storage.FromSlice(own, len(own)/3, 3))))
			compare("uneven batches")
		}

		before, ids, want := Weights(state), []int64{1, 2, 3}, "failed"
		if comm.Rank() == comm.Size()-1 {
			ids[2], want = 7777, "7777"
		}
		_, err := part.Call(Must(storage.FromSlice(ids, 1, 3)))
		if err == nil {
			err = comm.Device().Synchronize()
		}
		if Refused(t, err, want); !slices.Equal(Weights(state), before) {
			t.Error("a step with a fault has changed something")
		}
	}
}
