package abuse_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/bridge"
	"github.com/reef-ml/reef/internal/collective"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
	"github.com/reef-ml/reef/internal/testing/abuse"
	tt "github.com/reef-ml/reef/internal/testing/tensortest"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// pair is the engine of one of two ranks in this process. It gathers, and reduces Int64.
type pair struct {
	collective.Engine
	rank  int
	inbox [2]chan []byte
}

func (pair) Space() mem.Space { return nil }

func (p pair) Run(r collective.Request, dst, src mem.Ref) error {
	size := r.Count * r.Type.Size()
	var parts [2][]byte
	parts[p.rank] = kernel.Aligned(size)
	copy(parts[p.rank], kernel.Slice[byte](src.Host, size))
	p.inbox[1-p.rank] <- parts[p.rank]
	if parts[1-p.rank] = <-p.inbox[p.rank]; r.Kind == collective.AllGather {
		out := kernel.Slice[byte](dst.Host, 2*size)
		copy(out[copy(out, parts[0]):], parts[1])
		return nil
	}
	a, b := kernel.Slice[int64](kernel.Pointer(parts[0]), r.Count), kernel.Slice[int64](kernel.Pointer(parts[1]), r.Count)
	for i, out := 0, kernel.Slice[int64](dst.Host, r.Count); i < len(out); i++ {
		if out[i] = a[i] + b[i]; r.Op == collective.Max {
			out[i] = max(a[i], b[i])
		}
	}
	return nil
}

func TestRanksOnGoroutinesAreCancelledTogether(t *testing.T) {
	defer kernel.SetThreads(1)() // fewer places than ranks
	inbox, x := [2]chan []byte{make(chan []byte, 1), make(chan []byte, 1)}, floats(200, 200)
	var steps [2]*graph.Func
	var sums [2]*graph.Variable
	for rank := range steps {
		total := collective.Total{Group: collective.NewGroup(pair{rank: rank, inbox: inbox}, rank, 2), What: "counting"}
		sums[rank] = graph.NewVariable(storage.Int(0))
		steps[rank] = graph.NewFunc(graph.CPU(), func(g *graph.Graph, in []node) []node {
			two := graphs.Apply(g, bridge.Op[node]{Name: "Total", Lower: func(b *ir.Builder, in []*ir.Value) *ir.Value {
				return b.Call(total, dtype.Int64, in[0].Shape, in[0])
			}}, ops.Cast(ops.Div(product(in[0]), 8e6), storage.Int64))
			g.Assign(sums[rank], ops.Add(g.Read(sums[rank]), two))
			return []node{product(ops.Mul(in[0], ops.Cast(two, storage.Float32)))}
		})
	}
	want := 0.0
	for i := range 60 {
		var errs [2]error
		abuse.Together(2, func(rank int) {
			ctx, cancel := t.Context(), func() {}
			if i > 0 && rank == i%2 {
				ctx, cancel = context.WithTimeout(ctx, time.Duration(i/4)*100*time.Microsecond)
			}
			defer cancel()
			_, errs[rank] = steps[rank].CallContext(ctx, x)
		})
		if own, other := errs[i%2], errs[1-i%2]; own == nil && other == nil {
			want += 2
		} else if !errors.Is(own, context.DeadlineExceeded) || other == nil || !strings.Contains(other.Error(), "deadline") {
			t.Fatalf("step %d: the cancelled rank got %v, and the other %v", i, own, other)
		}
		for rank, sum := range sums {
			if got := tt.Must(tt.Must(sum.Value()).Item()); got != want {
				t.Fatalf("step %d: rank %d has %v, want %v", i, rank, got, want)
			}
		}
	}
}
