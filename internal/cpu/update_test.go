package cpu

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

// rowPuts is a variable [6,2] in slot 0, which gets rows twice, at the indices of slot 1. Its sum goes to slot 2.
func rowPuts() (outputs, assignments []plan.Binding) {
	b := ir.NewBuilder(Backend{}.Target())
	x, rows := b.Param(nil, dtype.Int64, []int{6, 2}), b.Param(nil, dtype.Int64, []int{3})
	for round := range 2 {
		own := ir.FirstOfEach(rows, 6).Map(ir.Add, x.Like(float64(10*round)))
		x, rows = x.Put(rows, own.Reshape(3, 1).Broadcast([]int{3, 2})), rows.Map(ir.Add, x.Like(1))
	}
	return []plan.Binding{{Slot: 2, Value: x.Reduce(ir.Reduction{Kind: ir.Sum}, []int{0, 1}, dtype.Int64)}}, []plan.Binding{{Slot: 0, Value: x}}
}

func runRowPuts(ctx context.Context, p *program) (x []int64, sum int64, err error) {
	x, out := slices.Repeat([]int64{-1}, 12), make([]int64, 1)
	_, err = p.Run(ctx, []mem.Ref{{Host: kernel.Pointer(x)}, {Host: kernel.Pointer([]int64{3, 2, 3})}, {Host: kernel.Pointer(out)}})
	return x, out[0], err
}

func compiled(t *testing.T, p *plan.Plan) *program {
	out, err := Backend{}.NewExecutor().Compile(t.Context(), p)
	if err != nil {
		t.Fatal(err)
	}
	return out.(*program)
}

// followed is a step after which something happens.
type followed struct {
	step
	then func()
}

func (s followed) run(f *frame) { s.step.run(f); s.then() }

func TestACallThatIsCancelledAfterAnyStepIsUndone(t *testing.T) {
	outputs, assignments := rowPuts()
	p := compiled(t, plan.Build(Backend{}.Target(), outputs, assignments))
	if len(p.undos) != 2 {
		t.Fatalf("want 2 updates in place, got %v", p.plan)
	}
	for i, s := range p.steps[:p.firstCommit] {
		ctx, cancel := context.WithCancel(t.Context())
		p.steps[i] = followed{s, cancel}
		if x, _, err := runRowPuts(ctx, p); !errors.Is(err, context.Canceled) || slices.Max(x) != -1 || slices.Min(x) != -1 {
			t.Errorf("cancelled after step %d: got %v and %v", i, x, err)
		}
		p.steps[i] = s
	}
}

func TestUpdatesWithoutUndo(t *testing.T) {
	outputs, assignments := rowPuts()
	p := compiled(t, plan.BuildBody(Backend{}.Target(), outputs, assignments))
	if slices.ContainsFunc(p.plan.Kernels, func(k *plan.Kernel) bool { return k.Commit || k.Op == ir.Map && k.N == 12 }) {
		t.Errorf("want no undo and no copy, got %v", p.plan)
	}
	want := []int64{-1, -1, -1, -1, 1, 1, 11, 11, 10, 10, -1, -1}
	if x, sum, err := runRowPuts(t.Context(), p); err != nil || sum != 38 || !slices.Equal(x, want) {
		t.Errorf("got %v with the sum %d and %v, want %v", x, sum, err, want)
	}
}

func TestLongRowsArePutAndPutBackWhole(t *testing.T) {
	const rows, width = 40, 48 // so that some cross the end of a tile
	b := ir.NewBuilder(Backend{}.Target())
	x := b.Param(nil, dtype.Int64, []int{2 * rows, width}).Put(b.Param(nil, dtype.Int64, []int{rows}), b.Iota(rows*width).Reshape(rows, width))
	sum := x.Reduce(ir.Reduction{Kind: ir.Sum}, []int{0, 1}, dtype.Int64)
	p := compiled(t, plan.Build(Backend{}.Target(), []plan.Binding{{Slot: 2, Value: sum}}, []plan.Binding{{Slot: 0, Value: x}}))
	old, places := make([]int64, 2*rows*width), make([]int64, rows)
	for i := range old {
		old[i] = int64(-i)
	}
	want := slices.Clone(old)
	for r := range places {
		places[r] = int64(r * 7 % (2 * rows))
		for c := range width {
			want[int(places[r])*width+c] = int64(r*width + c)
		}
	}
	for _, want := range [][]int64{want, old} {
		got := slices.Clone(old)
		ctx, cancel := context.WithCancel(t.Context())
		if last := &p.steps[p.firstCommit-1]; slices.Equal(want, old) {
			*last = followed{*last, cancel}
		}
		_, _ = p.Run(ctx, []mem.Ref{{Host: kernel.Pointer(got)}, {Host: kernel.Pointer(places)}, {Host: kernel.Pointer(make([]int64, 1))}})
		if cancel(); !slices.Equal(got, want) {
			t.Errorf("got other rows from %v", p.plan)
		}
	}
}
