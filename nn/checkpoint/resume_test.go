package checkpoint_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/reef-ml/reef/graph"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/checkpoint"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

const (
	trainerPath = "REEF_TEST_CHECKPOINT" // makes the test binary a training process
	totalSteps  = 40
)

type training struct {
	Model  nn.Sequential
	Opt    *optim.AdamW
	Loader *data.Loader
	Step   int
}

func newTraining() *training {
	rng := rand.New(rand.NewPCG(1, 2))
	inputs, labels := make([]float32, 50*4), make([]int, 50)
	for i := range inputs {
		inputs[i], labels[i/4] = rng.Float32(), rng.IntN(3)
	}
	source := tt.Must(data.Tensors(tt.Must(storage.FromSlice(inputs, 50, 4)), tt.Must(storage.FromInts(labels))))
	model := nn.Sequential{nn.NewLinear(rng, 4, 16), nn.NewBatchNorm(16), nn.LayerFunc(ops.ReLU), nn.NewDropout(rng, 0.25), nn.NewLinear(rng, 16, 3)}
	return &training{
		Model:  model,
		Opt:    optim.NewAdamW(nn.Params(model), 0.01, optim.Warmup(4), optim.Cosine(12, 0), optim.Accumulate(2)),
		Loader: tt.Must(data.NewLoader(source, 8, data.Shuffle(4))),
	}
}

// train resumes from path if it can, and saves there after every third step and the last.
func train(path string, afterStep func(step int)) error {
	s := newTraining()
	if err := checkpoint.Load(path, s); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	step := graph.NewFunc(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		s.Opt.Minimize(nn.CrossEntropy(s.Model.Forward(in[0]), in[1]))
		return nil
	}, graph.Training())
	for {
		for batch, err := range s.Loader.Batches() {
			if err == nil {
				_, err = step.Call(batch...)
			}
			if err != nil {
				return err
			}
			s.Step++
			afterStep(s.Step)
			if s.Step == totalSteps {
				return checkpoint.Save(path, s)
			}
			if s.Step%3 == 0 {
				if err := checkpoint.Save(path, s); err != nil {
					return err
				}
			}
		}
	}
}

func TestKilledRunEndsWithTheSameBits(t *testing.T) {
	if runtime.GOOS == "js" {
		t.Skip("no process can be started there")
	}
	if path := os.Getenv(trainerPath); path != "" {
		// Each step waits for a byte, so that the process cannot outrun its killer.
		t.Fatal(train(path, func(step int) {
			fmt.Println(step)
			tt.Must(io.ReadFull(os.Stdin, make([]byte, 1)))
		}))
	}
	steady, killed := filepath.Join(t.TempDir(), "steady"), filepath.Join(t.TempDir(), "killed")
	if err := train(steady, func(int) {}); err != nil {
		t.Fatal(err)
	}
	// The kills come before the first save, between saves, at the end of an epoch, and as saves begin.
	for _, last := range []int{2, 5, 9, 14, 21, 23, 30} {
		trainer := exec.CommandContext(t.Context(), tt.Must(os.Executable()), "-test.run=^"+t.Name()+"$")
		trainer.Env, trainer.Stderr = append(os.Environ(), trainerPath+"="+killed), os.Stderr
		proceed, steps := tt.Must(trainer.StdinPipe()), bufio.NewScanner(tt.Must(trainer.StdoutPipe()))
		if err := trainer.Start(); err != nil {
			t.Fatal(err)
		}
		for steps.Text() != fmt.Sprint(last) {
			if !steps.Scan() {
				t.Fatalf("the trainer ended before step %d: %v", last, trainer.Wait())
			}
			tt.Must(proceed.Write([]byte{0}))
		}
		if err := trainer.Process.Kill(); err != nil || trainer.Wait() == nil {
			t.Fatalf("the trainer was not killed: %v", err)
		}
	}
	left := 0
	if err := train(killed, func(int) { left++ }); err != nil || left != 10 && left != 13 {
		t.Fatalf("%d steps were left, %v", left, err)
	}
	if !bytes.Equal(tt.Must(os.ReadFile(killed)), tt.Must(os.ReadFile(steady))) {
		t.Error("the two runs ended in different states")
	}
}
