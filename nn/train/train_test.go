package train_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/nn/train"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// The conformance suite tests resuming, evaluation and losses that are not finite, on every device.

func must[T any](v T, err error) T { return tensortest.Must(v, err) }

type walker struct {
	W    *graph.Variable
	Seen *graph.Variable `nn:",buffer"`
}

// walk returns a loop in which W rises by 1 at each of an epoch's 2 steps, and is best at 4.
func walk() (train.Loop, *walker) {
	m := &walker{graph.NewVariable(storage.Scalar(0.0)), graph.NewVariable(storage.Int(0))}
	source := must(data.Tensors(must(storage.New(storage.Float32, 4))))
	return train.Loop{
		Device: graph.CPU(), Model: m, Optimizer: optim.NewSGD(nn.Params(m), 1), Epochs: 10, Progress: io.Discard,
		Data: must(data.NewLoader(source, 2)), Validation: source,
		Objective: func(g *graph.Graph, _ []*graph.Node) train.Metrics {
			w := g.Read(m.W)
			if g.Training() {
				g.Assign(m.Seen, ops.Add(g.Read(m.Seen), 1))
				return train.Metrics{"loss": ops.Neg(w)}
			}
			return train.Metrics{"loss": ops.Abs(ops.Sub(w, 4)), "capped": ops.Minimum(w, 6), "late": ops.Sqrt(ops.Sub(w, 3))}
		},
	}, m
}

func item(v *graph.Variable) float64 { return must(must(v.Value()).Item()) }

func TestEarlyStopping(t *testing.T) {
	for _, c := range []struct {
		patience     int
		monitor      string
		maximize     bool
		epochs, best int
	}{
		{0, "", false, 10, 0}, {3, "", false, 5, 2}, {20, "", false, 10, 2}, {1, "capped", true, 4, 3},
	} {
		path := filepath.Join(t.TempDir(), "run")
		for range 2 { // the second run finds its work done
			l, m := walk()
			l.Patience, l.Monitor, l.Maximize, l.Checkpoint = c.patience, c.monitor, c.maximize, path
			h := must(l.Run(t.Context()))
			want := float64(2 * c.best)
			if c.best == 0 {
				want = 20
			}
			if len(h.Epochs) != c.epochs || h.Best != c.best || item(m.W) != want || item(m.Seen) != want {
				t.Errorf("%+v: %d epochs, the best %d, the weight %v and the buffer %v", c, len(h.Epochs), h.Best, item(m.W), item(m.Seen))
			}
			if _, m = walk(); c.patience > 0 && must(item, nn.Load(path, m, nn.Prefix("best")))(m.W) != want {
				t.Errorf("%+v: the best weight in the checkpoint is %v", c, item(m.W))
			}
		}
	}
}

func TestValidationIsNeverTraining(t *testing.T) {
	l, m := walk()
	l.Epochs, l.Options = 1, []graph.Option{graph.Training()}
	if h := must(l.Run(t.Context())); h.Epochs[0].Validation["loss"] != 2 || item(m.Seen) != 2 {
		t.Errorf("got %v, and the buffer counted %v steps", h, item(m.Seen))
	}
}

func TestAccuracyLeavesOutPadding(t *testing.T) {
	logits := must(storage.FromSlice([]float32{1, 0, 0, 1, 1, 0, 0, 1}, 2, 2, 2))
	for want, labels := range map[string][]int32{"0.75": {0, 1, 0, 0}, "1": {0, -1, 0, -100}, "0.5": {0, -1, 1, -1}, "NaN": {-1, -1, -1, -1}} {
		out := must(graph.Eval(graph.CPU(), func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{train.Accuracy(in[0], in[1])}
		}, logits, must(storage.FromSlice(labels, 2, 2))))
		if got := must(out[0].Item()); fmt.Sprint(got) != want {
			t.Errorf("the labels %v gave %v, want %s", labels, got, want)
		}
	}
}

func TestAfterEpochAndMoreEpochs(t *testing.T) {
	path, enough := filepath.Join(t.TempDir(), "run"), errors.New("enough")
	l, _ := walk()
	l.Checkpoint = path
	l.AfterEpoch = func(train.History) error { return errors.Join(enough, l.Optimizer.SetLR(10)) }
	if h, err := l.Run(t.Context()); !errors.Is(err, enough) || len(h.Epochs) != 1 {
		t.Fatalf("got %v after %d epochs", err, len(h.Epochs))
	}
	l, m := walk()
	var log strings.Builder
	l.Checkpoint, l.Epochs, l.Progress = path, 2, &log
	h := must(l.Run(t.Context()))
	if got := []train.Scores{h.Epochs[0].Train, h.Epochs[1].Train}; !reflect.DeepEqual(got, []train.Scores{{"loss": -0.5}, {"loss": -7}}) || item(m.W) != 22 {
		t.Errorf("got the scores %v and the weight %v", got, item(m.W))
	}
	if !strings.Contains(log.String(), "after 1 epochs and 0 batches, at learning rate 10\n") {
		t.Errorf("the log is %q", &log)
	}
	_, m = walk()
	if err := nn.Load(path, m, nn.Prefix("model")); err != nil || item(m.W) != 22 {
		t.Errorf("loading the weights gave %v and %v", err, item(m.W))
	}
}

func TestWeightsThatAreNotFiniteSpareTheCheckpoint(t *testing.T) {
	l, m := walk()
	l.Checkpoint, l.Validation = filepath.Join(t.TempDir(), "run"), nil
	l.Objective = func(g *graph.Graph, _ []*graph.Node) train.Metrics {
		w := g.Read(m.W) // at 3, in the last step of epoch 2, the loss and its gradient are finite, but the update overflows
		return train.Metrics{"loss": ops.Mul(w, ops.Where(ops.Less(w, 3), -0x1p-1000, ops.Mul(ops.StopGradient(w), -0x1p100)))}
	}
	must(0, l.Optimizer.SetLR(0x1p1000))
	_, err := l.Run(t.Context())
	if !errors.Is(err, train.ErrNotFinite) || !strings.Contains(err.Error(), `epoch 2: parameter "w" has become NaN or infinite`) || !math.IsInf(item(m.W), 1) {
		t.Errorf("got %v", err)
	}
	if must(0, nn.Load(l.Checkpoint, m, nn.Prefix("model"))); item(m.W) != 2 {
		t.Errorf("the checkpoint has the weight %v", item(m.W))
	}
}

func TestResumeKeepsWhatAfterEpochFroze(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run")
	for i, want := range []float64{2, 2, 2, 4, 6} { // one more epoch in each run
		l, m := walk()
		l.Checkpoint, l.Epochs = path, i+1
		l.AfterEpoch = func(h train.History) error {
			if n := len(h.Epochs); n == 1 || n == 3 {
				nn.SetFrozen(m, n == 1)
			}
			return nil
		}
		if must(l.Run(t.Context())); item(m.W) != want {
			t.Errorf("after %d epochs the weight is %v, want %v", l.Epochs, item(m.W), want)
		}
	}
}

func TestThawedWeightsMustBeFiniteToo(t *testing.T) {
	l, m := walk()
	l.Epochs, l.Validation = 3, nil
	l.Objective = func(g *graph.Graph, _ []*graph.Node) train.Metrics {
		w := g.Read(m.W) // at 3, in the very last step, the gradient is NaN
		return train.Metrics{"loss": ops.Sub(ops.Mul(ops.Sqrt(ops.Sub(3, w)), 0), w)}
	}
	nn.SetFrozen(m, true)
	l.AfterEpoch = func(train.History) error { nn.SetFrozen(m, false); return nil }
	if _, err := l.Run(t.Context()); !errors.Is(err, train.ErrNotFinite) {
		t.Errorf("got %v with the weight at %v", err, item(m.W))
	}
}

func TestProgress(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: `^epoch 1/2  loss -?0.0000  \S+ steps/s  \S+ left  \(step 1\)\nepoch 1/2  loss -1.0000 .*\n` +
			`epoch 1/2  loss -0.5000  \| validation loss 2.0000  capped 2.0000  late NaN  \| \S+ steps/s  \S+ left\n(epoch 2/2 [^\r]*\n){3}$`,
		true: `(?s)\r +25% \|█+ +\| +epoch 1/2  loss -?0.0000  \S+ steps/s  \S+ left.*\repoch 1/2  loss -0.5000  \| validation.* 75% .*\repoch 2/2 [^\r]*\n[\r ]*$`,
	} {
		train.ShowEveryStep(t, terminal)
		var log strings.Builder
		l, _ := walk()
		l.Epochs, l.Progress = 2, &log
		if must(l.Run(t.Context())); !regexp.MustCompile(want).MatchString(log.String()) {
			t.Errorf("on a terminal (%v) the progress is %q", terminal, &log)
		}
	}
}

// Showing the loss is what waits for a GPU, so it must be rare.
func TestShowsOnlyEpochsThatAreQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // in which no time passes
		var log strings.Builder
		l, m := walk()
		l.Epochs, l.Progress, l.Data = 1, &log, must(data.NewLoader(must(data.Tensors(must(storage.New(storage.Float32, 200)))), 1))
		if must(l.Run(t.Context())); strings.Count(log.String(), "\n") != 1 || item(m.W) != 200 {
			t.Errorf("%v steps showed %q", item(m.W), &log)
		}
	})
}

func TestModelMayHoldItsOptimizer(t *testing.T) {
	l, _ := walk()
	l.Model = struct{ Net, Optimizer any }{l.Model, l.Optimizer}
	l.Checkpoint = filepath.Join(t.TempDir(), "run")
	if _, err := l.Run(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestMistakes(t *testing.T) {
	objective := func(f func(x *graph.Node) train.Metrics) func(*train.Loop) {
		return func(l *train.Loop) {
			l.Objective = func(_ *graph.Graph, batch []*graph.Node) train.Metrics { return f(batch[0]) }
		}
	}
	for want, change := range map[string]func(l *train.Loop){
		"needs a Device, a Model":          func(l *train.Loop) { l.Data = nil },
		"Epochs must be at least 1":        func(l *train.Loop) { l.Epochs = 0 },
		"Patience needs Validation":        func(l *train.Loop) { l.Patience, l.Validation = 1, nil },
		"without Patience":                 func(l *train.Loop) { l.Maximize = true },
		"CheckpointEvery needs":            func(l *train.Loop) { l.CheckpointEvery = 1 },
		"has no variables":                 func(l *train.Loop) { l.Model = struct{}{} },
		"learning rate must be":            func(l *train.Loop) { l.Optimizer = optim.NewSGD(nn.Params(l.Model), -1) },
		`cannot Monitor "f1": the metrics`: func(l *train.Loop) { l.Patience, l.Monitor = 1, "f1" },
		"cannot write to the folder":       func(l *train.Loop) { l.Checkpoint = filepath.Join(t.TempDir(), "absent", "run") },
		"give the checkpoint another path": func(l *train.Loop) {
			l.Checkpoint = filepath.Join(t.TempDir(), "w")
			must(0, nn.Save(l.Checkpoint, l.Model))
		},
		"changes no parameter of the Model": objective(func(x *graph.Node) train.Metrics { return train.Metrics{"loss": ops.Sum(x)} }),
		`trains a variable "w" that is not in the Model`: func(l *train.Loop) {
			_, other := walk()
			l.Optimizer = optim.NewSGD(nn.Params(other), 1)
		},
		"the variables in teacher would be neither trained nor saved": func(l *train.Loop) {
			_, other := walk()
			l.Model = struct {
				Student any
				teacher *walker
			}{l.Model, other}
		},
		`two variables of the Model are called "w"`: func(l *train.Loop) {
			_, other := walk()
			l.Model = struct {
				A, B any `nn:",inline"`
			}{l.Model, other}
		},
		"do not call Minimize in the Objective": func(l *train.Loop) {
			inner := l.Objective
			l.Objective = func(g *graph.Graph, batch []*graph.Node) train.Metrics {
				metrics := inner(g, batch)
				l.Optimizer.Minimize(metrics["loss"])
				return metrics
			}
		},
		"cannot be the loss": objective(func(x *graph.Node) train.Metrics { return train.Metrics{"loss": train.AUC(x, x)} }),
		"or go with one logit each": objective(func(x *graph.Node) train.Metrics {
			return train.Metrics{"loss": train.Accuracy(ops.Stack(1, x, x), ops.Stack(1, x, x))}
		}),
		"a Model, an Optimizer":              func(l *train.Loop) { l.Optimizer = (*optim.AdamW)(nil) },
		"an Optimizer, an Objective":         func(l *train.Loop) { l.Optimizer = (*dist.Optimizer)(nil) },
		`no metric is called "loss"`:         objective(func(x *graph.Node) train.Metrics { return train.Metrics{"Loss": ops.Sum(x)} }),
		`the metric "loss" must be a scalar`: objective(func(x *graph.Node) train.Metrics { return train.Metrics{"loss": x} }),
		`Metrics["a"](nil): a node is nil`:   objective(func(*graph.Node) train.Metrics { return train.Metrics{"a": nil} }),
		"the labels must be integers":        objective(func(x *graph.Node) train.Metrics { return train.Metrics{"loss": train.Accuracy(ops.Stack(1, x, x), x)} }),
	} {
		l, m := walk()
		change(&l)
		if _, err := l.Run(t.Context()); err == nil || !strings.Contains(err.Error(), want) || item(m.W) != 0 {
			t.Errorf("got %v with the weight at %v, want %s before any step", err, item(m.W), want)
		}
	}
	l, _ := walk()
	_, err := train.Evaluate(t.Context(), l.Device, func(_ *graph.Graph, batch []*graph.Node) train.Metrics {
		return train.Metrics{fmt.Sprint(batch[0].Shape()): ops.Sum(batch[0])}
	}, l.Validation, 3)
	if err == nil || !strings.Contains(err.Error(), "earlier in this run") {
		t.Errorf("metrics that change gave %v", err)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := train.Evaluate(cancelled, l.Device, l.Objective, l.Validation, 3); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled evaluation gave %v", err)
	}
}

func TestNeedsNoPlottingLibrary(t *testing.T) {
	imports := string(must(exec.Command("go", "list", "-deps", ".").Output()))
	if !strings.Contains(imports, "nn/optim") || strings.Contains(imports, "gonum.org/v1/plot") {
		t.Errorf("the imports are\n%s", imports)
	}
}

// plain is an optimizer that shows nobody its gradients.
type plain struct{ optim.Optimizer }

func (p plain) Minimize(loss *graph.Node) {
	g, v := loss.Graph(), p.Params()[0].Variable
	g.Assign(v, ops.Sub(g.Read(v), graph.Grad(loss, g.Read(v))[0]))
}

func TestGradientThatIsNotFiniteLeavesTheBestEpoch(t *testing.T) {
	for _, c := range []struct {
		own      bool
		patience int
		at, want float64
		phrase   string
	}{
		{false, 0, 7, 7, `epoch 4: the gradient for parameter "w" of step 2 is NaN or infinite, so that step changed nothing`},
		{false, 5, 7, 4, "epoch 4: the gradient"},
		{false, 5, 5, 4, "epoch 3: the gradient"}, // the best epoch is the latest
		{true, 0, 6, 6, `epoch 4: the update for parameter "w" of step 1 is`},
	} {
		l, m := walk()
		sound := l.Objective
		l.Patience, l.Objective = c.patience, func(g *graph.Graph, batch []*graph.Node) train.Metrics {
			return train.Metrics{"loss": ops.Add(sound(g, batch)["loss"], ops.Mul(ops.Sqrt(ops.Sub(c.at, g.Read(m.W))), 0))}
		}
		if c.own {
			l.Optimizer = plain{l.Optimizer}
		}
		_, err := l.Run(t.Context())
		if !errors.Is(err, train.ErrNotFinite) || !strings.Contains(err.Error(), c.phrase) || item(m.W) != c.want || item(m.Seen) != c.want {
			t.Errorf("%+v: the weight is %v and the buffer %v after %v", c, item(m.W), item(m.Seen), err)
		}
	}
}
