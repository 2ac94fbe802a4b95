package pretrained

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"slices"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/layout"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/nn/pretrained/models"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// batcher runs a model of texts on rows of any lengths.
type batcher struct {
	model *Model
	f     *graph.Func
	slack int // the tokens of padding that cost about as much as one more call
}

// textOptions are those that apply to every task with a batcher.
var textOptions = []string{"FuncOptions", "MaxLength", "BatchBytes"}

// openText is open for a task with a batcher.
func openText(ctx context.Context, dev graph.Device, model string, opts []Option, more ...string) (*source, error) {
	if err := mem.CheckDevice(dev); err != nil {
		return nil, err
	}
	return open(ctx, model, opts, slices.Concat(textOptions, more)...)
}

// newBatcher gives finish the model's result in Float32, the lengths, and the extra inputs of run. Its result begins with the batch axis.
func newBatcher(dev graph.Device, m *Model, finish func(y, lengths *graph.Node, extra []*graph.Node) *graph.Node) (batcher, error) {
	if m.Tokenizer == nil {
		return batcher{}, errors.New("it is not a model of texts")
	}
	b := batcher{model: m, slack: 1024}
	if dev == graph.CPU() {
		b.slack = 48
	}
	b.f = graph.NewFunc(dev, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		y := m.Forward(models.Input{IDs: in[0], Lengths: in[1], TypeIDs: in[2]})
		return []*graph.Node{finish(ops.Cast(y, storage.Float32), in[1], in[3:])}
	}, m.source.funcs...)
	return b, nil
}

// ready refuses a call that cannot begin.
func (b *batcher) ready(ctx context.Context) error {
	switch {
	case b.f == nil:
		return errors.New("the task was not made by its constructor")
	case ctx == nil:
		return errNilContext
	}
	return ctx.Err()
}

// name is that of the model, for errors.
func (b *batcher) name() string {
	if b.f == nil {
		return ""
	}
	return b.model.source.repo.String()
}

// inputsAtOnce bounds how many inputs of a call are held as tokens.
const inputsAtOnce = 4096

// each returns the elements of the result for each of n inputs, whose rows come from encode.
func (b *batcher) each(ctx context.Context, n int, encode func(i int) (row, error), extra ...*storage.Tensor) ([][]float32, error) {
	if err := b.ready(ctx); err != nil {
		return nil, err
	}
	results := make([][]float32, 0, n)
	for first := 0; first < n; first += inputsAtOnce {
		rows, err := encodeAll(ctx, first, min(first+inputsAtOnce, n), encode)
		if err != nil {
			return nil, err
		}
		some, err := b.run(ctx, rows, extra...)
		if err != nil {
			return nil, err
		}
		results = append(results, some...)
	}
	return results, nil
}

// run returns the elements of the result for each row. Rows of about the same length go together.
func (b *batcher) run(ctx context.Context, rows []row, extra ...*storage.Tensor) ([][]float32, error) {
	order := make([]int, len(rows))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(len(rows[j].ids), len(rows[i].ids)) })
	sorted, results := make([]row, len(rows)), make([][]float32, len(rows))
	for k, i := range order {
		sorted[k] = rows[i]
	}
	for len(sorted) > 0 {
		batch, time := b.next(sorted)
		ids, lengths, types, err := b.model.pad(sorted[:batch], time)
		if err != nil {
			return nil, err
		}
		out, err := b.f.CallContext(ctx, append([]*storage.Tensor{ids, lengths, types}, extra...)...)
		if err != nil {
			return nil, err
		}
		values, err := storage.ToSlice[float32](out[0])
		if err != nil {
			return nil, err
		}
		for k, i := range order[:batch] {
			size := len(values) / batch
			results[i] = slices.Clone(values[k*size : (k+1)*size])
		}
		sorted, order = sorted[batch:], order[batch:]
	}
	return results, nil
}

// next returns the shape of the first batch of rows that are sorted longest first. So that few programs are compiled,
// the time is rounded up to a multiple of 4 with four significant bits, and the batch down to three.
func (b *batcher) next(rows []row) (batch, time int) {
	s, longest := b.model.Sizes(), max(len(rows[0].ids), 1)
	step := max(4, 1<<max(0, bits.Len(uint(longest))-4))
	time = min(layout.RoundUp(longest, step), s.Positions)
	// Attention stores its weights only for short texts.
	perToken := max(4, b.model.source.dataType.Size()) * (6*s.Hidden + 2*s.FeedForward + 2*s.Heads*min(time, 1024))
	most, padding := min(b.model.source.batchBytes/perToken/time, len(rows)), 0
	for batch = 1; batch < most; batch++ {
		if padding += longest - len(rows[batch].ids); padding > b.slack+batch*longest/32 {
			break
		}
	}
	spare := max(0, bits.Len(uint(batch))-3)
	return batch >> spare << spare, time
}
