package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

func TestOnlyEqualLayersShareTheirBands(t *testing.T) {
	const rows, cols = 203, 64
	type layer struct {
		fold         ir.Reduction
		factor       float64
		gain, offset int  // which of two tensors each is
		keepsTotals  bool // as an output
	}
	mean := ir.Reduction{Kind: ir.Sum, Divisor: cols}
	layers := []layer{
		{mean, 2, 0, 1, false}, {mean, 2, 1, 0, false}, {mean, 3, 0, 1, false}, {mean, 2, 1, 1, false}, {mean, 2, 0, 1, true},
		{ir.Reduction{Kind: ir.Sum, Divisor: 9}, 2, 0, 1, false}, {ir.Reduction{Kind: ir.Largest, Divisor: 1}, 2, 0, 1, false}, {mean, 3, 1, 0, false},
	}
	build := func() *plan.Plan {
		b, shape := ir.NewBuilder(Backend{}.Target()), []int{rows, cols}
		x, w := b.Param(nil, dtype.Float32, []int{1, rows, cols}), b.Param(nil, dtype.Float32, []int{1, cols, cols})
		vectors := []*ir.Value{b.Param(nil, dtype.Float32, shape[1:]).Broadcast(shape), b.Param(nil, dtype.Float32, shape[1:]).Broadcast(shape)}
		var outputs []plan.Binding
		for _, l := range layers {
			x = x.MatMul(w).Reshape(shape...)
			totals := x.Reduce(l.fold, []int{1}, dtype.Float32).Reshape(rows, 1)
			if l.keepsTotals {
				outputs = append(outputs, plan.Binding{Slot: 4, Value: totals})
			}
			x = x.Map(ir.Sub, totals.Broadcast(shape)).Map(ir.Mul, b.Float(dtype.Float32, l.factor).Broadcast(shape))
			x = x.Map(ir.Mul, vectors[l.gain]).Map(ir.Add, vectors[l.offset]).Reshape(1, rows, cols)
		}
		return plan.Build(Backend{}.Target(), append(outputs, plan.Binding{Slot: 5, Value: x.MatMul(w)}), nil)
	}
	run := func(p *program) []float32 {
		rng, data := rand.New(rand.NewPCG(1, 2)), make([]float32, 6*rows*cols)
		for i := range data {
			data[i] = rng.Float32() - 0.5
		}
		var slots []mem.Ref
		for part := range slices.Chunk(data, rows*cols) {
			slots = append(slots, mem.Ref{Host: kernel.Pointer(part)})
		}
		if _, err := p.Run(t.Context(), slots); err != nil {
			t.Fatal(err)
		}
		return data
	}
	apart := build()
	apart.Arena = plan.Place(apart.Buffers, apart.Kernels)
	alone, err := new(executor).compile(t.Context(), apart, new(mem.Idle[frame]))
	if err != nil {
		t.Fatal(err)
	}
	banded := compiled(t, build())
	var firsts []bool
	for _, s := range banded.steps {
		if s, ok := s.(*bandStep); ok {
			firsts = append(firsts, s.isFirst)
		}
	}
	if !slices.Equal(firsts, []bool{true, false, true, true, true, true, true, false}) {
		t.Errorf("these bands have programs of their own: %v\n%v", firsts, banded.plan)
	}
	if !slices.Equal(run(banded), run(alone)) {
		t.Error("the results are not those of the kernels alone")
	}
}
