package sparse

import (
	"sync"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// Backlog sums the sparse gradients of a table over the steps between two updates. The sum has the
// table's shape, but is zero outside a list of rows, and a step reads and writes only those and its own.
//
// A program goes through a fixed length of the list, which must hold the rows of the earlier steps
// whatever their sizes. So the length only grows, and the programs for a shorter one are built again.
type Backlog struct {
	sum   *graph.Variable
	rows  *graph.Variable // Int64 [R,1]: each row plus one, and then zeros
	saved *graph.Variable // Int64 [2]: the room as of the latest step
	steps int

	mu   sync.Mutex
	room room
}

type room struct {
	step, list int    // the most rows of one step, and the length of the list
	sets       uint64 // of saved, when it was last read
}

// whole is the length of the list once a step has had a dense gradient. From then on the sum is dense too.
const whole = -1

// NewBacklog returns nil unless table is the weight of a sparse embedding. It makes its variables with state.
func NewBacklog(table, sum *graph.Variable, steps int, state func(name string, dt storage.DataType, shape ...int) *graph.Variable) *Backlog {
	if !graphs.Notes(table).Sparse.Load() || len(table.Shape()) != 2 || table.Shape()[0] == 0 {
		return nil
	}
	return &Backlog{sum: sum, rows: state("grad_rows", storage.Int64, table.Shape()[0], 1), saved: state("grad_room", storage.Int64, 2), steps: steps}
}

// Add adds a step's gradient to the sum, and returns that as Split would. The gradient is as from Split,
// or nil. The Bool scalars say whether the sum has begun, and whether this step ends it.
// If the sum is dense, Add leaves it to the caller, and returns nil.
func (b *Backlog) Add(g *graph.Graph, r *Rows, packed, begun, due node) (*Rows, node) {
	if b == nil {
		return nil, nil
	}
	length := b.reserve(g, r, packed)
	if length == whole {
		return nil, nil
	}
	sum, count, listed := g.Read(b.sum), b.sum.Shape()[0], ops.Slice(g.Read(b.rows), 0, 0, length)
	damaged := graphs.Fault("Apply", nil, "the optimizer's state is damaged: its grad_rows have the row %d")
	keys := apply("Below", func(in []*ir.Value) *ir.Value { return in[0].Below(count, damaged).Reshape(length) }, ops.Maximum(ops.Sub(listed, 1), 0))
	used := ops.And(ops.Greater(listed, 0), begun)
	if r != nil {
		own := r.used
		if own == nil {
			own = ops.Ones(g, storage.Bool, r.Len(), 1)
		}
		keys, used = ops.Concat(0, keys, r.Keys), ops.Concat(0, used, own)
	}
	all := list(keys, count)
	m := all.Len()
	uses := addRows(m, all.first, ops.Cast(used, storage.Int64))
	all.used = ops.Greater(all.Spread(uses), 0)
	isPacked := ops.Greater(uses, 0)

	// The rows of a table that was frozen when its sum ended are still there.
	total := ops.Where(begun, all.Take(sum), 0)
	if r != nil {
		total = ops.Add(total, all.Spread(addRows(m, ops.Slice(all.first, 0, length, m), packed)))
	}
	g.Assign(b.sum, putRows(sum, keys, ops.Where(due, 0, total)))

	stays := ops.Cast(ops.And(isPacked, ops.Not(due)), storage.Int64)
	places := ops.Clamp(ops.Sub(ops.CumSum(ops.Reshape(stays, m), 0), 1), 0, length-1)
	listed = addRows(length, places, ops.Mul(stays, ops.Add(ops.Unsqueeze(keys, 1), 1)))
	g.Assign(b.rows, putRows(g.Read(b.rows), ops.Arange(g, storage.Int64, length), listed))
	return all, ops.Where(isPacked, total, 0)
}

// reserve makes room for a gradient, and returns the length of the list.
func (b *Backlog) reserve(g *graph.Graph, r *Rows, grad node) int {
	now, notes, count := b.current(), graphs.Notes(b.saved), b.sum.Shape()[0]
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.sets == b.room.sets {
		now = b.room
	}
	if r != nil {
		now.step = max(now.step, min(Room(r.Len()), count))
	}
	if now.list == whole || r == nil && grad != nil {
		now.list = whole
	} else {
		now.list = max(now.list, min(min(b.steps-1, count)*now.step, count), 1)
	}
	b.room = now
	graphs.Assume(g, bridge.Assumption{Holds: func() bool {
		b.mu.Lock()
		defer b.mu.Unlock()
		return b.room == now && notes.Sets.Load() == now.sets
	}})
	saved, _ := storage.FromSlice([]int64{int64(now.step), int64(now.list)}) // with no shape it cannot fail
	g.Assign(b.saved, ops.Const(g, saved))
	return now.list
}

// current returns the saved room, which a checkpoint may have set.
func (b *Backlog) current() room {
	sets, count := graphs.Notes(b.saved).Sets.Load(), int64(b.sum.Shape()[0])
	if sets == 0 {
		return room{}
	}
	value, err := b.saved.Value()
	var saved []int64
	if err == nil {
		saved, err = storage.ToSlice[int64](value)
	}
	if err != nil {
		panic(graphs.Error("Apply", nil, "%v", err))
	}
	if saved[0] < 0 || saved[1] < whole || max(saved[0], saved[1]) > count {
		panic(graphs.Error("Apply", nil, "the optimizer's state is damaged: a table of %d rows has the grad_room %v", count, saved))
	}
	return room{int(saved[0]), int(saved[1]), sets}
}
