package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

func TestASoftmaxHasTheBitsOfItsKernels(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	defer kernel.SetThreads(3)()
	for trial := range 84 {
		rows, cols := []int{67, 70, 97, 132}[rng.IntN(4)], []int{16, 17, 31, 64, 197, 700}[rng.IntN(6)]
		shape, factor := []int{rows, cols}, []float32{1, 0.17, 3e38, -2}[trial%4]
		isBiased, goesOn, keepsTerms := trial%3 == 0, trial%5 < 2, trial%7 == 0
		build := func() *plan.Plan {
			b := ir.NewBuilder(Backend{}.Target())
			number := func(v float32, shape ...int) *ir.Value {
				return b.Float(dtype.Float32, float64(v)).Broadcast(shape)
			}
			fold := func(x *ir.Value, kind ir.Reducer) *ir.Value {
				return x.Reduce(ir.Reduction{Kind: kind, Divisor: 1}, []int{1}, dtype.Float32).Reshape(rows, 1)
			}
			x, bias := b.Param(nil, dtype.Float32, shape), b.Param(nil, dtype.Float32, shape[1:]).Broadcast(shape)
			if x = x.Map(ir.Mul, number(factor, shape...)); isBiased {
				x = x.Map(ir.Add, bias)
			}
			terms := x.Map(ir.Sub, fold(x, ir.Largest).Broadcast(shape)).Map(ir.Exp)
			y := terms.Map(ir.Mul, number(1, rows, 1).Map(ir.Div, fold(terms, ir.Sum)).Broadcast(shape))
			if goesOn {
				y = y.Map(ir.Sub, bias)
			}
			outputs := []plan.Binding{{Slot: 2, Value: y}, {Slot: 3, Value: terms}}
			if !keepsTerms {
				outputs = outputs[:1]
			}
			return plan.Build(Backend{}.Target(), outputs, nil)
		}
		data := make([]float32, 4*rows*cols)
		var slots []mem.Ref
		for part := range slices.Chunk(data, rows*cols) {
			for i := range part {
				part[i] = float32(rng.NormFloat64() * 30)
			}
			slots = append(slots, mem.Ref{Host: kernel.Pointer(part)})
		}
		data[rng.IntN(cols)], data[cols+1], data[2*cols+2] = float32(math.NaN()), float32(math.Inf(1)), float32(math.Inf(-1))
		run := func(p *program) []float32 {
			clear(data[2*rows*cols:])
			if _, err := p.Run(t.Context(), slots); err != nil {
				t.Fatal(err)
			}
			return slices.Clone(data)
		}
		apart := build()
		apart.Arena = plan.Place(apart.Buffers, apart.Kernels)
		alone, err := new(executor).compile(t.Context(), apart, new(mem.Idle[frame]))
		if err != nil {
			t.Fatal(err)
		}
		joined := compiled(t, build())
		if strings.Contains(joined.plan.String(), "softmax") != (kernel.Vectorized() && !keepsTerms) {
			t.Errorf("trial %d has the plan %v", trial, joined.plan)
		}
		if !slices.EqualFunc(run(joined), run(alone), func(a, b float32) bool { return a == b || a != a && b != b }) {
			t.Errorf("trial %d differs: %v", trial, joined.plan)
		}
	}
}
