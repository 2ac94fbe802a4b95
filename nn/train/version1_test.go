package train_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/storage"
	"github.com/reef-ml/reef/storage/safetensors"
)

// version1Loop returns a run that has every kind of state: three epochs of four batches.
func version1Loop(optimizer string, seed uint64) train.Loop {
	rng, wide := rand.New(rand.NewPCG(seed, 2)), nn.DataType(storage.Float64)
	inputs, labels := make([]float64, 16*2), make([]int, 16)
	for i := range inputs {
		inputs[i], labels[i/2] = float64(i*i%11)/4, i/2%3%2
	}
	source := must(data.Tensors(must(storage.FromSlice(inputs, 16, 2)), must(storage.FromInts(labels))))
	model := nn.Sequential{nn.NewBatchNorm(2, wide), nn.NewDropout(rng, 0.25), nn.NewLinear(rng, 2, 2, wide)}
	params := nn.Params(model)
	return train.Loop{
		Device: graph.CPU(), Model: model, Epochs: 3, Validation: source, Patience: 3, Progress: io.Discard,
		Data: must(data.NewLoader(source, 4, data.Shuffle(seed))),
		Optimizer: map[string]optim.Optimizer{
			"adamw":   optim.NewAdamW(params, 0.1, optim.Warmup(2), optim.Cosine(6, 0.1), optim.Accumulate(2)),
			"sgd":     optim.NewSGD(params, 0.1, optim.Momentum(0.9), optim.StepDecay(3, 0.5)),
			"rmsprop": optim.NewRMSProp(params, 0.01, optim.Momentum(0.5), optim.Centered()),
		}[optimizer],
		Objective: func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": nn.CrossEntropy(model.Forward(batch[0]), batch[1])}
		},
		AfterEpoch: func(train.History) error { nn.SetFrozen(model[0], true); return nil },
	}
}

// The files stand for those that users hold, so they must never be made again. Each is
// version1Loop with seed 1, cancelled after the first batch of its second epoch. The
// losses, of training and validation in each epoch, are those of a run that never stopped.
func TestResumesVersion1(t *testing.T) {
	for optimizer, want := range map[string][3][2]float64{
		"adamw":   {{0.82523697160197, 0.85179654201385}, {0.79711631884482, 0.68216792199067}, {0.69576237089529, 0.63507537148331}},
		"sgd":     {{0.80786714491578, 0.86326758998135}, {0.78582946795943, 0.65263595622563}, {0.68200031086990, 0.60370751927494}},
		"rmsprop": {{0.69534696256536, 0.61169028643534}, {0.67384805512410, 0.55009365324728}, {0.63752511676461, 0.57419181787442}},
	} {
		file, path := must(os.ReadFile("testdata/v1-"+optimizer+".safetensors")), filepath.Join(t.TempDir(), "run")
		must(0, os.WriteFile(path, file, 0o600))
		resume := func(ctx context.Context) (train.History, error) {
			l := version1Loop(optimizer, 9) // another seed, so that all must come from the file
			l.Checkpoint = path
			return l.Run(ctx)
		}
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := resume(cancelled); !errors.Is(err, context.Canceled) || !bytes.Equal(withoutChecksums(path), file) {
			t.Errorf("%s: loading and saving did not give the same file: %v", optimizer, err)
		}
		h := must(resume(t.Context()))
		for i, losses := range want {
			if e := h.Epochs[i]; !(math.Hypot(e.Train["loss"]-losses[0], e.Validation["loss"]-losses[1]) < 1e-12) {
				t.Errorf("%s: epoch %d has %v, want %v", optimizer, i+1, e, losses)
			}
		}
	}
}

// withoutChecksums returns a file as the first release wrote it.
func withoutChecksums(path string) []byte {
	tensors, metadata, err := safetensors.Load(path)
	delete(metadata, "reef.crc32c")
	var file bytes.Buffer
	return must(&file, errors.Join(err, safetensors.Write(&file, tensors, metadata))).Bytes()
}
