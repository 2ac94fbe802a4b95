package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/nn/data"
	"github.com/reef-ml/reef/nn/dist"
	"github.com/reef-ml/reef/nn/internal/walk"
	"github.com/reef-ml/reef/nn/optim"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// distributed is a *dist.Optimizer, or a type that embeds one.
type distributed interface {
	Communicator() dist.Communicator
	SetShare(share float64) error
}

// team is the ranks that run a Loop together. It is nil if there is only one.
type team struct {
	distributed
	*collective.Group
	share float64 // of the current batch
}

func teamOf(opt optim.Optimizer) *team {
	d, ok := opt.(distributed)
	if !ok || d.Communicator().Size() == 1 {
		return nil
	}
	return &team{distributed: d, Group: collective.Open[dist.Communicator, graph.Device]().Group(d.Communicator())}
}

// leads reports whether this rank is the one that prints and saves.
func (t *team) leads() bool { return t == nil || t.Rank == 0 }

// output returns where this rank's progress goes. It hides that a file is a
// terminal, since Open MPI gives each rank one even if the job writes to a log.
func (t *team) output(w io.Writer) io.Writer {
	if !t.leads() {
		return io.Discard
	}
	if file, ok := w.(*os.File); ok && t != nil {
		return struct{ io.Writer }{file}
	}
	return w
}

func (t *team) shard(l *data.Loader) error {
	if t == nil {
		return nil
	}
	return l.Shard(t.Rank, t.Size)
}

// weigh prepares the step for the batch that the loader has just handed out.
func (t *team) weigh(l *data.Loader) error {
	if t == nil {
		return nil
	}
	t.share = l.Share()
	return t.SetShare(t.share)
}

// counted returns the number of examples in a batch, or zero if that only stands in for an empty share.
func (t *team) counted(g *graph.Graph, examples int) *graph.Node {
	if t == nil {
		return ops.Full(g, storage.Float64, examples)
	}
	return graphs.Apply(g, bridge.Fed[*graph.Node]("Examples", func() float64 { return math.Ceil(t.share) * float64(examples) }))
}

// agree returns an error on all ranks if one has a failure, or is doing something else.
func (t *team) agree(doing string, failure error) error {
	if t == nil {
		return failure
	}
	return t.Agree(doing, failure)
}

// leave ends the run on all ranks, wherever the others are.
func (t *team) leave(failure error) error {
	if t == nil {
		return failure
	}
	// What follows the loop finds the optimizer as it was.
	return t.Leave("at the end of the loop", cmp.Or(failure, t.SetShare(1/float64(t.Size))))
}

// stopped is a cancellation that all ranks have heard of at the same step.
type stopped struct{ error }

func (s stopped) Unwrap() error { return s.error }

// cancelled is ctx.Err, except that a team stops one step later, when all ranks know.
func (t *team) cancelled(ctx context.Context) error {
	if t == nil {
		return ctx.Err()
	}
	if !t.Stopping(ctx.Err() != nil) {
		return nil
	}
	return stopped{cmp.Or(ctx.Err(), fmt.Errorf("on another rank: %w", context.Canceled))}
}

// isCancellation reports whether an error leaves the run in a state to save.
func (t *team) isCancellation(ctx context.Context, err error) bool {
	if t == nil {
		return ctx.Err() != nil && errors.Is(err, ctx.Err())
	}
	return errors.As(err, new(stopped))
}

// total returns a tally's sums over all ranks.
func (t *team) total(sums []float64) ([]float64, error) {
	if t == nil || sums == nil {
		return sums, nil
	}
	comm := t.Communicator()
	all, _ := storage.FromSlice(sums[examplesAt:]) // with no shape it cannot fail
	all, err := all.To(comm.Device())
	if err == nil {
		err = comm.AllReduce(all, dist.Sum)
	}
	if err != nil {
		return nil, err
	}
	totals, err := storage.ToSlice[float64](all)
	return append(sums[:examplesAt], totals...), err
}

// join returns the values of all batches end to end, with the parts of each in the order of the ranks.
func (t *team) join(batches [][]float64) (joined []float64, err error) {
	own := slices.Concat(batches...)
	if t == nil {
		return own, nil
	}
	var lengths []float64
	for _, batch := range batches {
		lengths = append(lengths, float64(len(batch)))
	}
	lengthsOf, err := t.gather(append(lengths, float64(len(own))))
	if err != nil {
		return nil, err
	}
	room := 1
	for _, lengths := range lengthsOf {
		room = max(room, int(lengths[len(batches)]))
	}
	valuesOf, err := t.gather(append(own, make([]float64, room-len(own))...))
	if err != nil {
		return nil, err
	}
	for batch := range batches {
		for rank, values := range valuesOf {
			n := int(lengthsOf[rank][batch])
			joined, valuesOf[rank] = append(joined, values[:n]...), values[n:]
		}
	}
	return joined, nil
}

// gather returns the values of each rank. All have equally many, and at least one.
func (t *team) gather(values []float64) ([][]float64, error) {
	comm := t.Communicator()
	all, _ := storage.FromSlice(values) // with no shape it cannot fail
	all, err := all.To(comm.Device())
	if err == nil {
		all, err = comm.AllGather(all)
	}
	if err != nil {
		return nil, err
	}
	flat, err := storage.ToSlice[float64](all)
	return slices.Collect(slices.Chunk(flat, len(values))), err
}

// spreadBuffers gives all ranks the running statistics of rank 0, which are those that are saved.
func (t *team) spreadBuffers(model any) (err error) {
	if t == nil {
		return nil
	}
	walk.Root(model).All(func(n walk.Node) {
		if v := n.Variable(); v != nil && n.Buffer && err == nil {
			err = t.Spread(n.Name, v)
		}
	})
	return err
}
