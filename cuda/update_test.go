package cuda

import (
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/schedule"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// updateRows is enough for an update to take packs, and for a sort to go by digits.
const updateRows = 3001

// everyUpdate takes updateRows Int64 keys below 50,000, and a matrix of 50,000 by 16.
func everyUpdate(in []*ir.Value) (out []*ir.Value) {
	keys := in[0]
	for _, t := range []dtype.Type{dtype.Bool, dtype.BFloat16, dtype.Float32, dtype.Int64} {
		x := in[1].Cast(t)
		rows := keys.Reshape(updateRows, 1).Cast(t).Broadcast([]int{updateRows, 16})
		block := slice(slice(x, 0, 0, 4096, 1), 1, 0, 12, 1)
		place := slice(slice(x, 0, 5000, 4096, -1), 1, 1, 12, 1).Layout
		out = append(out, x.Put(keys, rows).Update(place, nil, block).Update(place, slice(keys, 0, 1, 1, 1), block))
	}
	return append(out, ir.FirstOfEach(keys, 50_000), ir.FirstOfEach(slice(keys, 0, 0, 3000, 1).Reshape(100, 30), 1<<31-1))
}

func TestUpdatesMatchTheCPU(t *testing.T) {
	expectAsOnTheCPU(t, openTwice(t), 0, everyUpdate,
		filled(storage.Int64, func(i int) float64 { return float64(i * i % 997 * 49) }, updateRows), filled(storage.Float32, normal(1, 100), 50_000, 16))
}

// decodingPlan writes a row of each cache and reads the cache. If it is checked, the position comes at run time.
func decodingPlan(caches int, checked bool) *plan.Plan {
	return planOf(func(dev graph.Device) *graph.Func {
		return graph.NewFunc(dev, func(g *graph.Graph, in []*graph.Node) []*graph.Node {
			x := in[0]
			for range caches {
				v := graph.NewVariable(must(storage.New(storage.Float32, 4, 512, 64)))
				if checked {
					g.Assign(v, ops.CopyAt(g.Read(v), 1, in[1], x))
				} else {
					g.Assign(v, ops.CopyRegion(g.Read(v), x, 0, 7))
				}
				x = ops.Unsqueeze(ops.Sum(g.Read(v), 1), 1)
			}
			return []*graph.Node{x}
		})
	}, must(storage.New(storage.Float32, 4, 1, 64)), storage.Int(7))
}

func TestUpdateKernelsCompile(t *testing.T) {
	sourceOf(everyUpdate, like(storage.Int64, updateRows), like(storage.Float32, 50_000, 16)).expectCompiles(t, "updates", 75, 120)
	sourceOfPlan(decodingPlan(2, true)).expectCompiles(t, "undos", 75, 120)
}

func TestUndosShareALaunchAfterTheVerdict(t *testing.T) {
	undoes := func(task *schedule.Task) bool { return task.Commits() && task.Kernel.Undoes != nil }
	launches := schedule.New(decodingPlan(20, true), everyEpilogue).Launches
	last := launches[len(launches)-1].Tasks
	if len(last) != 20 || slices.ContainsFunc(last, func(task *schedule.Task) bool { return !undoes(task) }) {
		t.Errorf("the last launch has %d tasks, want the 20 undos", len(last))
	}
	if text := sourceOfPlan(decodingPlan(1, true)).general; !strings.Contains(text, "->failed) map") || strings.Contains(text, "if (!p") {
		t.Errorf("want a kernel that runs after a fault, and none that must not:\n%s", text)
	}
	for _, l := range schedule.New(decodingPlan(2, false), everyEpilogue).Launches {
		if slices.ContainsFunc(l.Tasks, undoes) {
			t.Error("a call that cannot fail has an undo")
		}
	}
}
