package dist

import (
	"fmt"
	"sync/atomic"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/nn/internal/sparse"
	"github.com/reef-ml/reef/ops"
)

// table is this rank's gradient of a sparse embedding.
type table struct {
	param  int
	rows   *sparse.Rows
	values *graph.Node
}

// exchangeRows replaces the gradients of the tables by their averages, which are sparse too.
// Every rank gets the rows of all, and adds them up in the same order.
func (o *Optimizer) exchangeRows(grads []*graph.Node, tables []table, share *graph.Node) {
	if len(tables) == 0 {
		return
	}
	g := share.Graph()
	for j, room := range o.agreeOnRooms(g, tables) {
		t, dt := tables[j], o.crossing(tables[j].param)
		// A key of -1 is for no row: it fills the room, or belongs to a batch that only stands in.
		keys := ops.Where(ops.Greater(share, 0), t.rows.Keys, -1)
		values := ops.Mul(ops.Cast(t.values, dt), ops.Cast(share, dt))
		what := fmt.Sprintf("exchanging %d rows of %q", room, o.params[t.param].Name)
		spare := int(room) - t.rows.Len()
		keys, values = o.gather(what, ops.Pad(keys, 0, 0, spare, -1)), o.gather(what, ops.Pad(values, 0, 0, spare, 0))
		// Their zeros go to a row that is updated anyway.
		keys = ops.Where(ops.Less(keys, 0), ops.Maximum(ops.Max(keys), 0), keys)
		grads[t.param] = ops.IndexAdd(ops.Zeros(g, dt, grads[t.param].Shape()...), 0, keys, values)
	}
}

// gather joins the x of all ranks along its first axis.
func (o *Optimizer) gather(what string, x *graph.Node) *graph.Node {
	routine, shape := collective.Total{Group: o.comm.group(), What: fmt.Sprintf("%s (%v)", what, x), Gathers: true}, x.Shape()
	shape[0] *= o.comm.Size()
	return graphs.Apply(x.Graph(), bridge.Op[*graph.Node]{Name: "AllGather", Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
		return b.Call(routine, in[0].Type, shape, in[0])
	}}, x)
}

// agreeOnRooms returns how many rows of each table every rank sends: enough for the one that has the most.
//
// A rank may build a program while the others run one that they have, so it cannot ask them. It assumes
// the rooms of the latest step, and before each run the ranks compare. If the rooms have changed, all choose again.
func (o *Optimizer) agreeOnRooms(g *graph.Graph, tables []table) []int64 {
	own, rooms, agreed := make([]int64, len(tables)), make([]int64, len(tables)), make([]int64, len(tables))
	var names []string
	for j, t := range tables {
		own[j], names = int64(sparse.Room(t.rows.Len())), append(names, o.params[t.param].Name)
	}
	key := exchange{tables: fmt.Sprintf("%q", names)}
	largest := o.comm.group().Largest("counting the rows of the sparse gradients "+key.tables, len(own))
	var latest []atomic.Int64
	key.place = graphs.Assume(g, bridge.Assumption{
		Holds: func() bool {
			for j, room := range rooms {
				if room != max(own[j], latest[j].Load()) {
					return false
				}
			}
			return true
		},
		Confirm: func() (same bool, err error) {
			copy(agreed, own)
			if err := largest(agreed); err != nil {
				return false, named("Apply", err)
			}
			same = true
			for j, room := range agreed {
				same = latest[j].Swap(room) == room && same
			}
			return same, nil
		},
	})
	kept, _ := o.rooms.LoadOrStore(key, make([]atomic.Int64, len(tables)))
	latest = kept.([]atomic.Int64)
	for j := range rooms {
		rooms[j] = max(own[j], latest[j].Load())
	}
	return rooms
}

// exchange tells apart the calls of exchangeRows in one graph, and those for other tables.
type exchange struct {
	place  int
	tables string
}
