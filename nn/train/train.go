// Package train has a training loop, with progress, evaluation, early stopping and
// checkpoints. It is optional: a loop of your own needs only a graph.Func, an
// optimizer and a data.Loader. Package curves draws the [History] of a run.
package train

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/internal/applied"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/optim"
)

// Loop describes a training run. The first six fields are required.
//
// With an Optimizer from dist.Wrap, every rank runs the same Loop. It shards Data and
// Validation, gives all ranks the same scores, and prints and saves only on rank 0.
// An error or a cancellation on one rank ends the run on all.
type Loop struct {
	Device graph.Device
	// Model is what checkpoints and early stopping save. It must hold all the
	// state that Objective uses, random state included, in exported fields. Progress
	// gets a warning if the loss depends on a trainable variable that it does not hold.
	Model     any
	Optimizer optim.Optimizer
	Objective Objective
	Data      *data.Loader
	Epochs    int // in all, those before a resumed checkpoint included

	// Validation is evaluated after each epoch, in batches of Data's size.
	Validation data.Source
	// Patience, if above 0, ends the run after that many epochs in a row that do not
	// beat the best score on Validation. The model ends as it was after its best epoch,
	// also if the run fails, but not if it is cancelled.
	Patience int
	// Monitor names the metric that Patience watches, "loss" by default. Lower is
	// better, unless Maximize is set. It is an error if that metric is NaN.
	Monitor  string
	Maximize bool

	// Checkpoint is the path of a file that is written after each epoch and on
	// cancellation. If it exists, Run resumes from it, with the learning rate that it
	// holds, and ends with the same bits as a run that never stopped.
	// nn.Load reads the latest weights from it with nn.Prefix("model"). With Patience,
	// which a resumed run can neither add nor drop, nn.Prefix("best") reads the best.
	Checkpoint string
	// CheckpointEvery, if above 0, also writes it after every so many batches of an epoch.
	CheckpointEvery int

	// AfterEpoch is called after each epoch, before its checkpoint. It may change the
	// learning rate, or freeze and thaw variables, and a resumed run keeps those changes.
	// An error ends the run.
	AfterEpoch func(h History) error
	// Progress gets a line per epoch, and in between a bar if it is a terminal, or else a
	// line now and then. It is standard error by default; io.Discard silences it.
	Progress io.Writer
	// Options apply to training and to validation, as graph.MixedPrecision() might.
	// The loop sets graph.Training() itself, and never for validation.
	Options []graph.Option
}

// History is the record of a run.
type History struct {
	Epochs []Epoch
	// Best is the number of the best epoch, from 1. It is 0 without Patience.
	Best int
}

// Epoch has the scores of one pass over the data.
type Epoch struct {
	Train      Scores // of each batch as it was trained on
	Validation Scores // at the end, or nil
}

// ErrNotFinite is wrapped by the error of a run whose loss, gradients or weights became NaN or infinite, or whose monitored metric is NaN.
var ErrNotFinite = errors.New("NaN or infinite")

// Run trains until Epochs are done, Patience runs out, ctx is cancelled or
// something fails. It returns the finished epochs even with an error, which after a
// cancellation wraps ctx.Err().
//
// A step whose loss or gradients are not finite changes nothing and ends the run, and
// weights that are not finite never replace a checkpoint. Metrics are summed on the
// device, and the loop reads them only a few times a second, to show progress.
func (l Loop) Run(ctx context.Context) (History, error) {
	if walk.IsNil(l.Optimizer) {
		l.Optimizer = nil
	}
	ranks := teamOf(l.Optimizer)
	history, err := l.run(ctx, ranks)
	if err := ranks.leave(err); err != nil {
		return history, fmt.Errorf("train: %w", err)
	}
	return history, nil
}

func (l Loop) run(ctx context.Context, ranks *team) (History, error) {
	if err := l.check(); err != nil {
		return History{}, err
	}
	r := newRun(l, ranks)
	if err := r.begin(); err != nil {
		return History{}, err
	}
	defer r.progress.close()
	for len(r.history.Epochs) < l.Epochs && !r.outOfPatience() {
		number := len(r.history.Epochs) + 1
		if err := r.epoch(ctx); err != nil {
			if ctx.Err() == nil && !ranks.isCancellation(ctx, err) {
				err = errors.Join(err, r.restoreBest())
			}
			return r.history, fmt.Errorf("epoch %d: %w", number, err)
		}
	}
	if r.history.Best == len(r.history.Epochs) {
		return r.history, nil
	}
	return r.history, r.restoreBest()
}

func (l *Loop) check() error {
	switch {
	case l.Device == nil || l.Model == nil || l.Optimizer == nil || l.Objective == nil || l.Data == nil:
		return errors.New("a Loop needs a Device, a Model, an Optimizer, an Objective and Data")
	case l.Epochs < 1:
		return fmt.Errorf("the number of Epochs must be at least 1, but is %d", l.Epochs)
	case l.Patience < 0 || l.CheckpointEvery < 0:
		return errors.New("neither Patience nor CheckpointEvery may be negative")
	case l.Patience > 0 && l.Validation == nil:
		return errors.New("early stopping with Patience needs Validation")
	case l.Patience == 0 && (l.Monitor != "" || l.Maximize):
		return errors.New("without Patience, Monitor and Maximize have no effect")
	case l.CheckpointEvery > 0 && l.Checkpoint == "":
		return errors.New("CheckpointEvery needs the path of a Checkpoint")
	}
	if _, err := l.Optimizer.Steps(); err != nil {
		return err
	}
	return l.checkModel()
}

// checkModel refuses a Model of which a part would silently go untrained or unsaved.
func (l *Loop) checkModel() error {
	if err := walk.CheckExported(l.Model); err != nil {
		return err
	}
	inModel := map[*graph.Variable]bool{}
	for _, v := range variables(l.Model) {
		inModel[v] = true
	}
	if len(inModel) == 0 {
		return fmt.Errorf("the Model, a %T, has no variables in its exported fields", l.Model)
	}
	for _, p := range l.Optimizer.Params() {
		if !inModel[p.Variable] {
			if name, ok := nameIn(l.Model, p.Variable); ok {
				return fmt.Errorf("two variables of the Model are called %q; give one of their fields another name with a tag, as in `nn:\"head\"`", name)
			}
			return fmt.Errorf("the Optimizer trains a variable %q that is not in the Model; make the Optimizer from nn.Params of that model, "+
				"after replacing any of its layers", p.Name)
		}
	}
	return nil
}

// run is a Loop in progress.
type run struct {
	Loop
	team         *team
	step, finite *graph.Func
	params       nn.Parameters // that finite checks
	tally        tally
	validator    *evaluator
	progress     *progress

	history History
	trained bool // the current epoch has had all its batches
	best    map[string]*graph.Variable
	frozen  map[string]bool // the variables that AfterEpoch froze or thawed, and how it left them
}

func newRun(l Loop, ranks *team) *run {
	r := &run{
		Loop: l, team: ranks, tally: tally{team: ranks}, frozen: map[string]bool{},
		validator: newEvaluator(l.Device, l.Objective, append(slices.Clone(l.Options), graph.EvalMode()), ranks),
	}
	r.Progress = ranks.output(r.Progress)
	if r.Monitor == "" {
		r.Monitor = lossName
	}
	objective := r.warningOfUnheld(l.Objective)
	r.step = graph.NewFunc(l.Device, func(g *graph.Graph, batch []*graph.Node) []*graph.Node {
		metrics, wholes := objective.trace(g, batch)
		loss := metrics[lossName]
		if _, ok := wholes[lossName]; ok {
			panic(graphs.Error("Objective", nil, "a metric of the whole set has no gradient, and cannot be the loss; Monitor it under another name"))
		} else if loss == nil {
			panic(graphs.Error("Objective", nil, "no metric is called %q; there are %q", lossName, sortedNames(metrics)))
		}
		step := r.tally.add(g, batch, metrics, loss)[0]
		return []*graph.Node{requireFinite(step, r.minimize(g, loss)...)}
	}, append(slices.Clone(l.Options), graph.Training())...)
	if l.Patience > 0 {
		r.best = copies(l.Model)
	}
	return r
}

// minimize refuses a step that would leave the model as it is. It returns what must be finite: the
// gradients or, where an optimizer of the user's keeps those to itself, the new weights.
func (r *run) minimize(g *graph.Graph, loss *graph.Node) (suspects []suspect) {
	params := nn.Params(r.Model)
	before := params.Read(g)
	grads := applied.During(g, func() { r.Optimizer.Minimize(loss) })
	after := params.Read(g)
	if len(params) > 0 && slices.Equal(before, after) {
		panic(graphs.Error("Loop", nil, "the step changes no parameter of the Model; make the Optimizer from nn.Params of that model, "+
			"and the loss from its output, and do not call Minimize in the Objective"))
	}
	// A bad gradient spreads toward the first layers, so the last parameter that has one is nearest to the cause.
	for i, p := range slices.Backward(params) {
		for _, grad := range grads[p.Variable] {
			suspects = append(suspects, suspect{grad, fmt.Sprintf("the gradient for parameter %q", p.Name), gradientAdvice})
		}
		if len(grads) == 0 && after[i] != before[i] {
			suspects = append(suspects, suspect{after[i], fmt.Sprintf("the update for parameter %q", p.Name), gradientAdvice})
		}
	}
	return suspects
}

func (r *run) begin() error {
	if err := r.team.shard(r.Data); err != nil {
		return err
	}
	if r.Validation != nil {
		// A mistake here should not wait for the end of an epoch.
		if err := r.validator.compile(r.Validation, r.Data.BatchSize()); err != nil {
			return fmt.Errorf("validation: %w", err)
		}
		if names := slices.Concat(r.validator.names, sortedNames(r.validator.kept)); r.Patience > 0 && !slices.Contains(names, r.Monitor) {
			return fmt.Errorf("cannot Monitor %q: the metrics are %q", r.Monitor, names)
		}
	}
	resumed, err := r.resume()
	if err != nil {
		return err
	}
	_, done := r.Data.Position()
	if r.trained {
		done = r.Data.Len()
	}
	epochs := len(r.history.Epochs)
	start := fmt.Sprintf("starting after %d epochs and %d batches, with %d batches of %d in each of %d epochs",
		epochs, done, r.Data.Len(), r.Data.BatchSize(), r.Epochs)
	if err := r.team.agree(start, nil); err != nil {
		return fmt.Errorf("all ranks need the same settings, data and checkpoint file: %w", err)
	}
	r.progress = newProgress(r.Progress, r.Epochs, float64(r.Epochs-epochs)*float64(r.Data.Len())-float64(done))
	if !resumed {
		return nil
	}
	lr, err := r.Optimizer.LR()
	r.progress.line("resuming from %s after %d epochs and %d batches, at learning rate %.4g", r.Checkpoint, epochs, done, lr)
	return err
}

func (r *run) epoch(ctx context.Context) (err error) {
	var e Epoch
	if !r.trained {
		err = r.trainBatches(ctx)
	}
	if err == nil {
		e.Train, err = r.tally.scores()
	}
	if r.team.isCancellation(ctx, err) {
		return errors.Join(err, r.save())
	} else if err != nil {
		return err
	}
	if err := r.team.spreadBuffers(r.Model); err != nil {
		return err
	}
	if r.Validation != nil {
		if e.Validation, err = r.validator.run(ctx, r.Validation, r.Data.BatchSize()); err != nil {
			return errors.Join(fmt.Errorf("validation: %w", err), r.save())
		}
	}
	if err := errors.Join(r.checkWeights(), r.tally.reset()); err != nil {
		return err
	}
	r.history.Epochs, r.trained = append(r.history.Epochs, e), false
	r.progress.endEpoch(len(r.history.Epochs), e)
	if err := r.keepBest(); err != nil {
		return err
	}
	return errors.Join(r.afterEpoch(), r.save())
}

// trainBatches stops only between steps, where the loader's position agrees with the weights.
func (r *run) trainBatches(ctx context.Context) error {
	if err := r.team.cancelled(ctx); err != nil {
		return err
	}
	for batch, err := range r.Data.Batches() {
		if err == nil {
			err = r.tally.call(r.step, r.Data, batch)
		}
		if err == nil {
			err = r.progress.step(len(r.history.Epochs)+1, &r.tally)
		}
		if _, next := r.Data.Position(); err == nil && next > 0 {
			if err = r.team.cancelled(ctx); err == nil && r.CheckpointEvery > 0 && next%r.CheckpointEvery == 0 {
				err = r.save()
			}
		}
		if err != nil {
			return err
		}
	}
	r.trained = true
	return nil
}
