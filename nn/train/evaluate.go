package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/nn/data"
)

// Evaluate returns the scores of the objective's metrics over all of source, with
// layers such as dropout as they are outside training, and a data.Augmented source
// in its plain form. No metric needs to be "loss".
func Evaluate(ctx context.Context, dev graph.Device, objective Objective, source data.Source, batchSize int, opts ...graph.Option) (Scores, error) {
	if ctx == nil || objective == nil {
		return nil, errors.New("train.Evaluate: the context or the objective is nil")
	}
	scores, err := newEvaluator(dev, objective, opts, nil).run(ctx, source, batchSize)
	if err != nil {
		return nil, fmt.Errorf("train.Evaluate: %w", err)
	}
	return scores, nil
}

// evaluator keeps its compiled programs from one run to the next.
type evaluator struct {
	tally
	collector
	step *graph.Func
}

func newEvaluator(dev graph.Device, objective Objective, opts []graph.Option, ranks *team) *evaluator {
	e := &evaluator{tally: tally{team: ranks}}
	e.step = graph.NewFunc(dev, func(g *graph.Graph, batch []*graph.Node) []*graph.Node {
		means, wholes := objective.trace(g, batch)
		e.watch(wholes)
		return e.add(g, batch, means, nil)
	}, opts...)
	return e
}

func (e *evaluator) loader(source data.Source, batchSize int, opts ...data.LoaderOption) (*data.Loader, error) {
	if augmented, ok := source.(data.Augmented); ok {
		source = augmented.Plain()
	}
	loader, err := data.NewLoader(source, batchSize, opts...)
	if err != nil {
		return nil, err
	}
	return loader, e.team.shard(loader)
}

// compile prepares the program for the first batch, which gives the names of the metrics.
func (e *evaluator) compile(source data.Source, batchSize int) error {
	loader, err := e.loader(source, batchSize, data.Prefetch(0))
	if err != nil {
		return err
	}
	for batch, err := range loader.Batches() {
		if err == nil {
			_, err = e.step.Plan(batch...)
		}
		return err
	}
	return nil
}

func (e *evaluator) run(ctx context.Context, source data.Source, batchSize int) (Scores, error) {
	defer e.forget()
	if err := e.team.agree("evaluating", e.sum(ctx, source, batchSize)); err != nil {
		return nil, err
	}
	scores, err := e.scores()
	if err == nil {
		err = e.score(e.team, scores)
	}
	if err != nil {
		return nil, err
	}
	return scores, nil
}

// sum tallies this rank's part of the source.
func (e *evaluator) sum(ctx context.Context, source data.Source, batchSize int) error {
	loader, err := e.loader(source, batchSize)
	if err != nil {
		return err
	}
	if err := e.reset(); err != nil {
		return err
	}
	for batch, err := range loader.Batches() {
		if err == nil {
			err = ctx.Err()
		}
		if err == nil {
			err = e.call(e.step, loader, batch)
		}
		if err == nil {
			err = e.keep(loader)
		}
		if err != nil {
			return err
		}
	}
	_, err = e.read()
	return err
}
