package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/kernel"
	"github.com/reef-ml/reef/internal/mem"
)

func TestAMapAfterAProductHasTheBitsThatItHasAlone(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	defer kernel.SetThreads(3)()
	for range 150 {
		pick := func() int { return []int{1, 2, 3, 8, 17, 64, 100, 130, 600}[rng.IntN(9)] }
		batch, m, k, n, turned, keeps := 1+rng.IntN(2), pick(), 1+rng.IntN(70), pick(), rng.IntN(2) == 0, rng.IntN(2) == 0
		shape := []int{batch, m, n}
		var slots []mem.Ref
		tensor := func(n int) []float32 {
			data := make([]float32, n)
			for i := range data {
				data[i] = rng.Float32() - 0.5
			}
			slots = append(slots, mem.Ref{Host: kernel.Pointer(data)})
			return data
		}
		build := func() *plan.Plan {
			b := ir.NewBuilder(Backend{}.Target())
			param := func(shape ...int) *ir.Value { return b.Param(nil, dtype.Float32, shape) }
			x, w := param(batch, m, k), param(batch, k, n)
			if turned {
				w = w.Reshape(batch, n, k).Permute(0, 2, 1)
			}
			y := x.MatMul(w).Map(ir.Add, param(n).Broadcast(shape))
			z := y.Map(ir.Mul, param(m, 1).Broadcast(shape)).Map(ir.Tanh).Map(ir.Add, param(shape...))
			outputs := []plan.Binding{{Slot: 5, Value: z}, {Slot: 6, Value: y}}
			if !keeps {
				outputs = outputs[:1]
			}
			return plan.Build(Backend{}.Target(), outputs, nil)
		}
		for _, size := range []int{batch * m * k, batch * k * n, n, m, batch * m * n} {
			tensor(size)
		}
		z, y := tensor(batch*m*n), tensor(batch*m*n)
		run := func(p *program) []float32 {
			clear(z)
			clear(y)
			if _, err := p.Run(t.Context(), slots); err != nil {
				t.Fatal(err)
			}
			return slices.Concat(z, y)
		}
		apart := build()
		apart.Arena = plan.Place(apart.Buffers, apart.Kernels)
		alone, err := new(executor).compile(t.Context(), apart, new(mem.Idle[frame]))
		if err != nil {
			t.Fatal(err)
		}
		joined := compiled(t, build())
		if !strings.Contains(joined.plan.Kernels[0].String(), " then map") {
			t.Fatalf("the map is not joined: %v", joined.plan)
		}
		if !slices.Equal(run(joined), run(alone)) {
			t.Fatalf("the results differ: %v", joined.plan)
		}
	}
}

// counter is a form that says how many were made before it.
type counter struct{ made int64 }

func (c *counter) fill(_ *frame, dst unsafe.Pointer) { c.made++; *(*int64)(dst) = c.made }

func TestAFormIsKeptFromItsSecondUseUntilAWrite(t *testing.T) {
	block, c := mem.NewBlock(64, nil), new(counter)
	use := func(mode mem.Mode, key any) int64 {
		ref, err := block.Acquire(nil, mode, 64)
		if err != nil {
			t.Fatal(err)
		}
		defer block.Release(nil)
		ref.Forms = block.Forms()
		f := &frame{slots: []mem.Ref{ref}, buffers: []unsafe.Pointer{ref.Host}}
		return *(*int64)(f.derived(0, key, 8, c))
	}
	got := []int64{use(mem.Read, 1), use(mem.Read, 1), use(mem.Read, 1), use(mem.Read, 2), use(mem.Read, 1), use(mem.Update, 1), use(mem.Read, 1), use(mem.Read, 1)}
	if _, err := block.Share(64); err != nil {
		t.Fatal(err)
	}
	got = append(got, use(mem.Read, 1), use(mem.Read, 1), use(mem.Read, 1))
	if want := []int64{1, 2, 2, 3, 2, 4, 5, 5, 6, 7, 8}; !slices.Equal(got, want) {
		t.Errorf("got the forms %v, want %v", got, want)
	}
}

func TestAnAffineEpilogueHasTheBitsThatItHasAlone(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	odd := []float32{0, float32(math.Copysign(0, -1)), float32(math.Inf(1)), float32(math.NaN()), 1e-40}
	for steps := range 128 {
		m, n := 1+rng.IntN(40), []int{8, 24, 50, 64, 600}[rng.IntN(5)]
		b, slots := ir.NewBuilder(Backend{}.Target()), []mem.Ref(nil)
		param := func(shape ...int) *ir.Value {
			v := b.Param(nil, dtype.Float32, shape)
			data := make([]float32, v.Len())
			for i := range data {
				if data[i] = float32(4 * rng.NormFloat64()); rng.IntN(3) == 0 {
					data[i] = odd[rng.IntN(len(odd))]
				}
			}
			slots = append(slots, mem.Ref{Host: kernel.Pointer(data)})
			return v
		}
		y := param(1, m, 1).MatMul(param(1, 1, n))
		operands := []*ir.Value{y.Like(0.3), param(n), param(n), param(n), param(1, m, n), y.Like(0), y.Like(6)}
		for i, fn := range []*ir.Fn{ir.Mul, ir.Sub, ir.Mul, ir.Add, ir.Add, ir.Max, ir.Min} {
			if steps>>i&1 != 0 {
				y = y.Map(fn, operands[i])
			}
		}
		build := func() *plan.Plan { return plan.Build(b.Target, []plan.Binding{{Slot: len(slots), Value: y}}, nil) }
		run := func(p *program) []float32 {
			out := make([]float32, m*n+kernel.Lanes)
			if _, err := p.Run(t.Context(), append(slices.Clip(slots), mem.Ref{Host: kernel.Pointer(out)})); err != nil {
				t.Fatal(err)
			}
			return out
		}
		apart, joined := build(), compiled(t, build())
		apart.Arena = plan.Place(apart.Buffers, apart.Kernels)
		alone, err := new(executor).compile(t.Context(), apart, new(mem.Idle[frame]))
		if err != nil {
			t.Fatal(err)
		}
		if s, _ := joined.steps[0].(*finishedStep); steps&0b1110 != 0 && m > 1 && kernel.Vectorized() && (s == nil || s.affine == nil) {
			t.Fatalf("it is not affine: %v", joined.plan)
		}
		if !slices.EqualFunc(run(joined), run(alone), func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b }) {
			t.Fatalf("the results differ: %v", joined.plan)
		}
	}
}
