package cuda

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/cuda/internal/lower"
	"github.com/reef-ml/reef/graph"
	"github.com/reef-ml/reef/internal/compile/backend"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/nn"
	"github.com/reef-ml/reef/ops"
	"github.com/reef-ml/reef/storage"
)

// withAttention is a planner that has the routine.
type withAttention struct {
	*planner
	attention ir.AttentionTarget
}

func (w withAttention) Target() ir.Target {
	t := lower.Target
	t.Attention = w.attention
	return t
}

// planOfAttention is planOf for Hopper's routine.
func planOfAttention(build func(*graph.Graph, []*graph.Node) []*graph.Node, opts []graph.Option, in ...*storage.Tensor) *plan.Plan {
	p := withAttention{new(planner), lower.AttentionTarget(driver.Properties{Arch: 90})}
	must(graph.NewFunc(&Device{handle: backend.NewHandle(p, nil)}, build, opts...).Plan(in...))
	return p.plan
}

// attentionSource reaches all three kernels, with all optional arguments.
func attentionSource(dt storage.DataType) source {
	return sourceOf(func(in []*ir.Value) []*ir.Value {
		r, x := ir.Attention{Group: 1, Scale: 0.25, Causal: true, Dropout: 0.1}, in[0]
		return []*ir.Value{r.Gradient(append([]*ir.Value{x, x}, in...), x, 1)}
	}, like(dt, 2, 70, 16), like(storage.Bool, 2, 1, 70), like(storage.Int64, 2), like(dt, 70, 70))
}

// spanSource reaches all five kernels with groups, a window and spans, over keys of a type of their own.
func spanSource(dt, stored storage.DataType, width int) source {
	return sourceOf(func(in []*ir.Value) []*ir.Value {
		r, q, k := ir.Attention{Group: 2, Sequences: 2, Window: 9, Scale: 0.25}, in[0], in[1]
		all := []*ir.Value{q, k, k, in[2], in[3]}
		out := r.Gradient(all, q, 1)
		q.Builder().Target.Attention.FewQueries = 5
		all[0] = q.Cast(dtype.Compute(q.Type))
		return []*ir.Value{out, r.Output(all)}
	}, like(dt, 2, 4, 5, width), like(stored, 2, 2, 70, width), like(storage.Int32, 2, 3), like(storage.Bool, 4, 1, 70))
}

func TestAttentionOverSpansCompiles(t *testing.T) {
	spanSource(storage.Float32, storage.BFloat16, 128).expectCompiles(t, "bfloat16 keys", 75, 90)
	spanSource(storage.Float64, storage.Float16, 37).expectCompiles(t, "an odd width", 90)
	spanSource(storage.BFloat16, storage.Float32, 32).expectCompiles(t, "float32 keys", 80)
}

func TestAttentionCompilesForWarpgroups(t *testing.T) {
	for _, width := range []int{80, 256} {
		p, _ := primitives(func(in []*ir.Value) []*ir.Value {
			r := ir.Attention{Group: 1, Scale: 0.25, Causal: true}
			return []*ir.Value{r.Gradient([]*ir.Value{in[0], in[0], in[0]}, in[0], 1)}
		}).plan(lower.Target, like(storage.BFloat16, 2, 700, width))
		var kernels []codegen.Source
		for _, s := range must(lower.Build(p, lower.Options{Arch: 90, Multiprocessors: 132})).All() {
			kernels = append(kernels, s.Source)
		}
		module := codegen.Module(kernels...)
		if strings.Count(module, "GroupAttention") != 3 {
			t.Errorf("a width of %d does not reach warpgroups.cu", width)
		}
		source{module, module}.expectCompiles(t, fmt.Sprint(width), 90)
	}
}

func TestACachedStepCopiesNoCache(t *testing.T) {
	const capacity, size = 1 << 15, 64
	l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 4*size, 4, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(100))
	single, shared := l.NewCache(1, capacity), nn.NewCache(1, 2, size, nn.DataType(storage.Float16))
	must(0, shared.Reserve(2, capacity))
	for tokens, function := range map[int]string{1: "Decode<G>::split", 40: "HalfAttention<G>::forward"} {
		p := planOfAttention(func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			x := l.ForwardWith(in[0], in[0], in[0], nn.Cached(single))
			return []*graph.Node{l.ForwardWith(x, x, x, nn.InCache(shared.Extend(x, nil, nil, nil), 0))}
		}, []graph.Option{graph.MixedPrecision()}, must(storage.New(storage.Float32, 1, tokens, 4*size)))
		for _, b := range p.Buffers {
			if b.Slot == plan.Arena && b.Len >= capacity*size {
				t.Errorf("%d tokens need a temporary of %d elements", tokens, b.Len)
			}
		}
		if !strings.Contains(sourceOfPlan(p).exact, function) {
			t.Errorf("%d tokens do not reach %s", tokens, function)
		}
	}
}

func TestShortAndLongPromptsCompileEachOthersAttention(t *testing.T) {
	l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 576, 9, nn.Causal())
	cache := l.NewCache(1, 2048)
	kernels := func(tokens int) (launched, siblings []codegen.Source) {
		p := planOfAttention(func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{l.ForwardWith(in[0], in[0], in[0], nn.Cached(cache))}
		}, nil, must(storage.New(storage.Float32, 1, tokens, 576)))
		launched, siblings = kernelsFor(80, p, true)
		isOther := func(s codegen.Source) bool { return !strings.HasPrefix(s.Entry(), "attention") }
		return slices.DeleteFunc(launched, isOther), slices.DeleteFunc(siblings, isOther)
	}
	short, afterShort := kernels(100)
	long, afterLong := kernels(2000)
	if slices.Equal(short, long) || !slices.Equal(afterShort, long) || !slices.Equal(afterLong, short) {
		t.Errorf("the short prompt has %d siblings and the long one %d, which are not the other's own kernel", len(afterShort), len(afterLong))
	}
}

func TestLargeFloat32AttentionKeepsTheWeightsOfNoLayer(t *testing.T) {
	const layers, weights = 8, 4 * 8 * 4096 * 4096
	for memory, routines := range map[int]bool{80 << 30: false, 8 << 30: true} {
		p := withAttention{new(planner), lower.AttentionTarget(driver.Properties{Arch: 90, Memory: memory})}
		listing := must(graph.NewFunc(&Device{handle: backend.NewHandle(p, nil)}, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			x := in[0]
			for range layers {
				x = ops.Attention(x, x, x)
			}
			return graph.Grad(ops.Mean(ops.Sin(x)), in...)
		}).Plan(must(storage.New(storage.Float32, 8, 4096, 64))))
		if arena := lowered(p.plan, new(offline)).Arena; arena > 5*weights || strings.Contains(listing, "attention") != routines {
			t.Errorf("with %d bytes, it takes %d, and has the routine: %t", memory, arena, strings.Contains(listing, "attention"))
		}
	}
}

func TestFloat32WeightsThatAreSmallerThanTheirOperandsAreStored(t *testing.T) {
	for length, routine := range map[int]bool{256: false, 1024: true} {
		p := withAttention{new(planner), lower.AttentionTarget(driver.Properties{Arch: 90})}
		listing := must(graph.NewFunc(&Device{handle: backend.NewHandle(p, nil)}, func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			x := ops.Broadcast(in[0], 1024, length, 128)
			return []*graph.Node{ops.Attention(x, x, x, ops.Causal())}
		}).Plan(must(storage.New(storage.Float32, length, 128))))
		if strings.Contains(listing, "attention") != routine {
			t.Errorf("a length of %d has the plan\n%s", length, listing)
		}
	}
}

func TestAPromptInBFloat16TakesTensorCoresAndMovesNoHeads(t *testing.T) {
	half := nn.DataType(storage.BFloat16)
	l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 512, 4, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(100), half)
	cache := l.NewCache(1, 256)
	p := planOfAttention(func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{l.ForwardWith(in[0], in[0], in[0], nn.Cached(cache))}
	}, nil, must(storage.New(storage.BFloat16, 1, 100, 512)))
	if !strings.Contains(sourceOfPlan(p).exact, "Unrounded = true") {
		t.Errorf("it does not reach attention_half.cu, for\n%v", p)
	}
	expectProductReadsAttention(t, p)
	sourceOfPlan(p).expectCompiles(t, "the layer", 80, 90)
}

func TestAttentionOfBFloat16InTrainingHasOneForwardPass(t *testing.T) {
	p := planOfAttention(func(g *graph.Graph, in []*graph.Node) []*graph.Node {
		y := ops.Attention(in[0], in[0], in[0], ops.KeyLengths(ops.Full(g, storage.Int64, 90)))
		return append(graph.VJP(y, in[0], in[0]), y)
	}, []graph.Option{graph.Training()}, must(storage.New(storage.BFloat16, 2, 4, 100, 64)))
	if n := strings.Count(p.String(), "attention"); n != 2 {
		t.Errorf("it has %d calls, in\n%v", n, p)
	}
}

func TestAttentionWithoutHeadsSharesItsKernelsAmongBatches(t *testing.T) {
	kernels := func(batch int) []codegen.Source {
		launched, _ := kernelsFor(90, planOfAttention(func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
			return []*graph.Node{ops.Attention(in[0], in[0], in[0], ops.KeyLengths(in[1]))}
		}, nil, must(storage.New(storage.BFloat16, batch, 100, 64)), must(storage.New(storage.Int64, batch))), true)
		return slices.DeleteFunc(launched, func(s codegen.Source) bool { return !strings.HasPrefix(s.Entry(), "attention") })
	}
	if few := kernels(3); len(few) != 1 || !slices.Equal(few, kernels(7)) {
		t.Errorf("a batch of 3 has %d kernels, and one of 7 others", len(few))
	}
}

func TestRotatedHeadsStayJoined(t *testing.T) {
	l := nn.NewMultiheadAttention(rand.New(rand.NewPCG(1, 2)), 256, 4, nn.Causal(), nn.KeyValueHeads(2), nn.Rotary(100))
	expectProductReadsAttention(t, planOfAttention(func(_ *graph.Graph, in []*graph.Node) []*graph.Node {
		return []*graph.Node{l.Forward(in[0])}
	}, []graph.Option{graph.MixedPrecision()}, must(storage.New(storage.Float32, 2, 100, 256))))
}

func expectProductReadsAttention(t *testing.T, p *plan.Plan) {
	attention := p.Kernels[slices.IndexFunc(p.Kernels, func(k *plan.Kernel) bool { return k.Op == ir.Call && k.Value.Routine.Name() == "attention" })]
	if !slices.ContainsFunc(p.Kernels, func(k *plan.Kernel) bool { return k.Op == ir.MatMul && k.In[0].Buffer == attention.Out.Buffer }) {
		t.Errorf("the heads are copied before the last product, in\n%v", p)
	}
}
