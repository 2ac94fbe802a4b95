package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

func init() {
	suites["a loop resumes exactly"] = loopResumes
	suites["a loop stops at a loss that is not finite"] = loopStopsAtNaN
	suites["a loop stops at a gradient that is not finite"] = loopStopsAtGradient
	suites["evaluation weighs batches by size"] = evaluation
}

// hooked is a source that calls a function before each batch.
type hooked struct {
	data.Source
	before func() error
}

func (h hooked) Batch(rng *rand.Rand, indices []int) ([]*storage.Tensor, error) {
	if err := h.before(); err != nil {
		return nil, err
	}
	return h.Source.Batch(rng, indices)
}

func (d device) source(tensors ...*storage.Tensor) data.Source {
	source, err := data.Tensors(tensors...)
	d.check(err)
	return source
}

// newLoop has every kind of state. Its epochs fetch 4 batches for training and 4 for validation.
func newLoop(d device, beforeBatch func() error) train.Loop {
	rng := rand.New(rand.NewPCG(5, 6))
	x, labels := make([]float64, 15*3), make([]float64, 15)
	for i := range x {
		x[i], labels[i/3] = rng.NormFloat64()+float64(i/3%2), float64(i/3%2)
	}
	onDevice, err := d.tensor(storage.Float32, vector(x...).shaped(15, 3)).To(d.dev)
	d.check(err)
	source := hooked{d.source(onDevice, d.tensor(storage.Int64, vector(labels...))), beforeBatch}
	loader, err := data.NewLoader(source, 4, data.Shuffle(1), data.Prefetch(0))
	d.check(err)
	model := nn.Sequential{nn.NewLinear(rng, 3, 8), nn.NewBatchNorm(8), nn.NewDropout(rng, 0.25), nn.NewLinear(rng, 8, 2)}
	return train.Loop{
		Device: d.dev, Model: model, Data: loader, Validation: source, Epochs: 3, Patience: 5, Progress: io.Discard,
		Optimizer: optim.NewAdamW(nn.Params(model), 0.05, optim.Warmup(2), optim.Cosine(4, 0.1), optim.Accumulate(3), optim.ClipNorm(1)),
		Objective: func(_ *graph.Graph, batch []node) train.Metrics {
			logits := model.Forward(batch[0])
			return train.Metrics{"loss": nn.CrossEntropy(logits, batch[1]), "accuracy": train.Accuracy(logits, batch[1])}
		},
	}
}

func loopResumes(d device) {
	never := func() error { return nil }
	whole := newLoop(d, never)
	want, err := whole.Run(d.Context())
	d.check(err)
	crash := errors.New("crash")
	// The first fetch is for compiling. These are within an epoch, its last, in validation, and the next's first.
	for _, fetch := range []int{11, 13, 15, 18} {
		for _, stop := range []error{context.Canceled, crash} {
			path := filepath.Join(d.TempDir(), "run")
			ctx, cancel := context.WithCancel(d.Context())
			fetches := 0
			first := newLoop(d, func() error {
				if fetches++; fetches == fetch && errors.Is(stop, crash) {
					return crash
				} else if fetches == fetch {
					cancel()
				}
				return nil
			})
			first.Checkpoint, first.CheckpointEvery = path, 2
			h, err := first.Run(ctx)
			if cancel(); !errors.Is(err, stop) || len(h.Epochs) != fetch/18+1 {
				d.Fatalf("got %v after %d epochs, want %v at fetch %d", err, len(h.Epochs), stop, fetch)
			}
			fetches = 0
			second := newLoop(d, func() error { fetches++; return nil })
			second.Checkpoint = path
			got, err := second.Run(d.Context())
			if d.check(err); !reflect.DeepEqual(got, want) || fetches > 17 {
				d.Errorf("after %v at fetch %d, %d more gave the history\n%v, want\n%v", stop, fetch, fetches, got, want)
			}
			for i, p := range nn.Params(second.Model) {
				d.equal(fmt.Sprintf("%s after %v at fetch %d", p.Name, stop, fetch), d.value(p.Variable), d.value(nn.Params(whole.Model)[i].Variable))
			}
		}
	}
}

func loopStopsAtNaN(d device) {
	for step, x := range map[int]array{3: vector(1, 1, math.NaN(), 1, 1), 5: vector(1, 1, 1, 1, math.Inf(1))} {
		w := d.variable(vector(10))
		loader, err := data.NewLoader(d.source(d.tensor(storage.Float32, x)), 1)
		d.check(err)
		_, err = train.Loop{
			Device: d.dev, Model: w, Optimizer: optim.NewSGD(nn.Params(w), 1), Data: loader, Epochs: 2, Progress: io.Discard,
			Objective: func(g *graph.Graph, batch []node) train.Metrics {
				return train.Metrics{"loss": ops.Mul(g.Read(w), batch[0])}
			},
		}.Run(d.Context())
		if want := fmt.Sprintf("epoch 1: the loss of step %d is NaN or infinite", step); !errors.Is(err, train.ErrNotFinite) || !strings.Contains(err.Error(), want) {
			d.Errorf("got %v, want %s", err, want)
		}
		d.equal("the weight", d.value(w), vector(float64(11-step)))
	}
}

// loopStopsAtGradient has a third step whose loss is finite, while one element of one gradient is not.
func loopStopsAtGradient(d device) {
	for _, c := range []struct {
		size, at int
		factor   float64 // of the root of zero, whose gradient is then infinite or NaN
		options  []optim.Option
	}{
		{1, 0, 1, nil},
		{37, 36, 0, []optim.Option{optim.ClipNorm(1)}},
		{70001, 40000, 0, []optim.Option{optim.Accumulate(2)}},
		{70001, 0, -1, nil},
	} {
		run := func(steps int) (state nn.Parameters, err error) {
			x := make([]float64, steps*c.size)
			for i := range x {
				if i != 2*c.size+c.at {
					x[i] = 1
				}
			}
			ones := func() *graph.Variable { return d.variable(vector(slices.Repeat([]float64{1}, c.size)...)) }
			m := struct{ First, Root, Last *graph.Variable }{ones(), ones(), ones()}
			loader, err := data.NewLoader(d.source(d.tensor(storage.Float32, vector(x...).shaped(steps, c.size))), 1)
			d.check(err)
			opt := optim.NewAdam(nn.Params(m), 0.01, c.options...)
			_, err = train.Loop{
				Device: d.dev, Model: m, Optimizer: opt, Data: loader, Epochs: 1, Progress: io.Discard,
				Objective: func(g *graph.Graph, batch []node) train.Metrics {
					w := g.Read(m.Root)
					root := ops.Mul(ops.Sqrt(ops.Where(ops.Equal(batch[0], 0), ops.Sub(w, ops.StopGradient(w)), w)), c.factor)
					return train.Metrics{"loss": ops.Mean(ops.Add(root, ops.Mul(g.Read(m.First), g.Read(m.Last))))}
				},
			}.Run(d.Context())
			return append(nn.Params(m), opt.State()...), err
		}
		want, err := run(2)
		d.check(err)
		got, err := run(5)
		if want := `epoch 1: the gradient for parameter "root" of step 3 is NaN or infinite`; !errors.Is(err, train.ErrNotFinite) || !strings.Contains(err.Error(), want) {
			d.Errorf("%+v: got %v, want %s", c, err, want)
		}
		for i, p := range got {
			d.equal(p.Name, d.value(p.Variable), d.value(want[i].Variable))
		}
	}
}

func evaluation(d device) {
	source := d.source(d.tensor(storage.Float32, vector(1, 0, 0, 2, 3, 3, 0, 4, 5, 0).shaped(5, 2)), d.tensor(storage.Uint8, vector(0, 1, 1, 0, 0)))
	scores, err := train.Evaluate(d.Context(), d.dev, func(_ *graph.Graph, batch []node) train.Metrics {
		return train.Metrics{"accuracy": train.Accuracy(batch[0], batch[1]), "mean": ops.Mean(batch[0])}
	}, source, 4)
	d.check(err)
	d.near("the scores", vector(scores["accuracy"], scores["mean"]), vector(0.6, 1.8), 1e-15, 0)
}
