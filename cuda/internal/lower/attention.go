package lower

import (
	"slices"

	"github.com/reef-ml/reef/cuda/internal/codegen"
	"github.com/reef-ml/reef/cuda/internal/driver"
	"github.com/reef-ml/reef/internal/compile/ir"
	"github.com/reef-ml/reef/internal/compile/plan"
	"github.com/reef-ml/reef/internal/dtype"
	"github.com/reef-ml/reef/internal/layout"
)

func init() { routines[ir.Attention{}.Name()] = (*builder).attend }

// tensorCoreArch is the first with the instructions of tensor_cores.cu.
const tensorCoreArch = 80

// attentionThreads is the Threads of attention.cu and attention_half.cu.
const attentionThreads = 128

// AttentionTarget says where a GPU has the routine: up to the width for which the kernels have the registers.
func AttentionTarget(gpu driver.Properties) ir.AttentionTarget {
	t := ir.AttentionTarget{MaxWidth: 128, MinBytes: 256 << 20, MinRatio: 1, RecomputedBytes: gpu.Memory / 32, FewQueries: 16}
	if gpu.Arch == warpgroupArch {
		t.MaxHalfWidth = 256
	} else if gpu.Arch >= tensorCoreArch {
		t.MaxHalfWidth = 128
	}
	return t
}

func (b *builder) attend(k *plan.Kernel) error {
	r, t := k.Value.Routine.(ir.Attention), k.Value.Type
	params := []codegen.Param{b.Pointer(k.Out.Buffer)}
	for _, in := range k.In {
		params = append(params, b.Pointer(in.Buffer))
	}
	if r.Decodes {
		b.decode(r, t, params)
		return nil
	}
	element, stored := params[0].Type, params[2].Type
	sizes := func() *codegen.Sizes { return b.attentionSizes(r, element, stored) }
	launch := func(pass attentionPass) {
		switch {
		case t != dtype.BFloat16:
			b.launch(b.attendInFloats(sizes, r, t, pass, params))
		case b.options.Arch == warpgroupArch && r.Width >= leastGroupWidth && !r.Unrounded:
			b.launch(b.attendInGroups(sizes(), r, pass, params))
		default:
			const owned = 64
			g, step := sizes(), 64
			if r.Width > 64 {
				step = 32
			}
			g.Fixed("int", "Owned", owned)
			g.Fixed("int", "Step", step)
			g.Printf("  static constexpr bool Unrounded = %t;\n", r.Unrounded)
			b.launch(g.Call("attention_half.cu", "HalfAttention<G>::"+string(pass), b.attentionTasks(g, r, pass, owned), attentionThreads, params...))
		}
	}
	if !r.Backward {
		launch(forwardPass)
		return nil
	}
	params = slices.Insert(params, 1, b.Pointer(b.scratch(dtype.Compute(t), r.Batch*r.Queries)))
	launch(queryPass)
	launch(keyPass)
	return nil
}

// attendInFloats returns a kernel of attention.cu. Where whole tiles would leave multiprocessors
// idle, as for a short prompt, a block of the forward pass owns a quarter of one.
func (b *builder) attendInFloats(sizes func() *codegen.Sizes, r ir.Attention, t dtype.Type, pass attentionPass, params []codegen.Param) codegen.Kernel {
	write := func(owned int) codegen.Kernel {
		g := sizes()
		g.Fixed("int", "Owned", owned)
		k := g.Call("attention.cu", "Attention<G>::"+string(pass), b.attentionTasks(g, r, pass, owned), attentionThreads, params...)
		k.Resident = 2
		return k
	}
	side := 256 / t.Size()
	if pass != forwardPass {
		return write(side)
	}
	owned, other := side, side/4
	if r.Batch*layout.CeilDiv(r.Queries, side) < b.Multiprocessors {
		owned, other = other, owned
	}
	k := write(owned)
	k.Sibling = func() codegen.Kernel { return write(other) }
	return k
}

// attentionPass is the name of one of the three kernels of a file.
type attentionPass string

const (
	forwardPass attentionPass = "forward"
	queryPass   attentionPass = "query_gradient"
	keyPass     attentionPass = "key_gradients"
)

// attentionTasks adds what a Task of attention_extras.cu needs, for blocks of so many rows, and returns how many there are.
func (b *builder) attentionTasks(g *codegen.Sizes, r ir.Attention, pass attentionPass, owned int) int {
	const (
		cached     = 4 << 20 // elements of keys or queries that tasks pass over together, beside as many of values or gradients
		leastWaves = 2       // so that the short tasks fill the gaps between the long ones
	)
	matrices, blocks, together := r.Batch, layout.CeilDiv(r.Queries, owned), cached/(r.Keys*r.Width)*r.Group
	if pass == keyPass {
		matrices, blocks, together = r.Batch/r.Group, layout.CeilDiv(r.Keys, owned), cached/(r.Queries*r.Width*r.Group)
	}
	together = max(together, layout.CeilDiv(leastWaves*b.Multiprocessors, blocks), 1)
	g.Divisor("Blocks", blocks)
	g.Divisor("Together", layout.CeilDiv(matrices, max(matrices/together, 1)))
	g.Size("u32", "Tasks", matrices*blocks)
	return matrices * blocks
}

// decode launches the kernels of attention_decode.cu. params are the result and the arguments.
func (b *builder) decode(r ir.Attention, t dtype.Type, params []codegen.Param) {
	const (
		threads, mostRows, leastChunk = 128, 8, 16
		wantedBlocks, mostSplits      = 512, 64
	)
	blocks := layout.CeilDiv(r.Group*r.Queries, mostRows)
	groups := r.Batch / r.Group * blocks
	// The last bound leaves out only splits that could get no key, so it does not show in the result.
	splits := min(layout.CeilDiv(wantedBlocks, groups), mostSplits, layout.CeilDiv(r.Keys, leastChunk))
	launch := func(function string, grid int, own ...codegen.Param) {
		g := b.attentionSizes(r, params[0].Type, params[2].Type)
		g.Fixed("int", "Rows", layout.CeilDiv(r.Group*r.Queries, blocks))
		g.Divisor("Blocks", blocks)
		g.Divisor("Splits", splits)
		b.launch(g.Call("attention_decode.cu", "Decode<G>::"+function, grid, threads, own...))
	}
	partials := b.Pointer(b.scratch(t, r.Batch*r.Queries*splits*(r.ValueWidth+2)))
	launch("split", groups*splits, slices.Concat([]codegen.Param{partials}, params[1:])...)
	launch("merge", r.Batch*r.Queries, slices.Concat([]codegen.Param{params[0], partials}, params[4:])...)
}

// attentionSizes returns the struct G of the kernels.
func (b *builder) attentionSizes(r ir.Attention, element, stored string) *codegen.Sizes {
	g := b.Sizes("u32")
	g.Printf(`  using Element = %s;
  using Stored = %s;
  static constexpr i64 Heads = %d, Group = %d, Width = %d, ValueWidth = %d, Threshold = %d;
  static constexpr bool Causal = %t, Windowed = %t, Spans = %t;
  static constexpr double Scale = %x, Rescale = %x;
`, element, stored, r.Heads, r.Group, r.Width, r.ValueWidth, r.Dropout.Threshold(),
		r.Causal, r.Window > 0, r.Sequences > 0, r.Scale, r.Dropout.Rescale())
	g.Size("i64", "Batch", r.Batch)
	g.Size("i64", "Queries", r.Queries)
	g.Size("i64", "Keys", r.Keys)
	g.Size("i64", "Window", r.Window)
	g.Divisor("SpanEach", r.Batch/max(r.Sequences, 1))
	repeat := func(name string, m ir.Repetition) {
		g.Printf("  static constexpr Repetition %s = Repetition::%s;\n", name, [...]string{"None", "AllQueries", "EachQuery"}[min(m.Rows, 2)])
		g.Divisor(name+"Count", m.Count)
		g.Divisor(name+"Each", m.Each)
	}
	repeat("Mask", r.Mask)
	repeat("Bias", r.Bias)
	return g
}
